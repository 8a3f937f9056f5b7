"""The processes that share the work of preparing. Without Ray, that is this one alone."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Protocol, TypeVar

from rec_dist.preparation.threads import usual_threads

Thing = TypeVar("Thing")


class Crew(Protocol):
    @property
    def scratch(self) -> Sequence[Path]:
        """For each rank, a folder on its own disk."""

    @property
    def threads(self) -> int:
        """That each rank should keep busy."""

    @property
    def elsewhere(self) -> bool:
        """Whether the ranks may have another working directory, or other disks."""

    def place(self, rank: int, kind: Callable[..., Thing], *arguments: Any) -> Thing:
        """Make an object that stays with that rank. Any rank can be given it, and call its methods."""

    def merged(self, streams: Sequence[Iterator[Thing]]) -> Iterator[Thing]:
        """Run generators of placed objects side by side, and yield what they do, in any order."""


Hire = Callable[[Path | None], AbstractContextManager[Crew]]
"""Takes the folder in which ranks on this machine have their scratch space, if not the usual temporary one."""


@dataclass(frozen=True)
class OwnProcess:
    scratch: Sequence[Path]
    threads: int
    elsewhere = False

    def place(self, rank: int, kind: Callable[..., Thing], *arguments: Any) -> Thing:
        return kind(*arguments)

    def merged(self, streams: Sequence[Iterator[Thing]]) -> Iterator[Thing]:
        return chain(*streams)


@contextmanager
def own_process(folder: Path | None) -> Iterator[Crew]:
    with TemporaryDirectory(dir=folder) as scratch:
        yield OwnProcess([Path(scratch)], usual_threads())
