"""A model's source text: running it, and tracing a fault to its line."""

import hashlib
import linecache
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from types import ModuleType
from typing import Self

from rec_dist.core.errors import UserError
from rec_dist.core.storage import Location


@dataclass(frozen=True)
class ModelSource:
    """Whoever holds one may run it, so only the user's own choice and `trust.trusted_source` hand one out."""

    name: str  # of the class
    text: str
    origin: str  # what messages call the file

    @classmethod
    def read(cls, file: Location, name: str) -> Self:
        if not file.is_file():
            raise UserError(f"{file}: no such file, which should define the model {name}")
        try:
            return cls(name, file.read_bytes().decode("utf-8-sig"), str(file))
        except UnicodeDecodeError as error:
            raise UserError(f"{file} is not Python source in UTF-8: {error}") from None

    def __str__(self) -> str:
        return self.name

    @property
    def sha256(self) -> str:
        return hashlib.sha256(self.text.encode()).hexdigest()

    def fault(self, problem: str, line: int | None = None) -> UserError:
        if not line:
            return UserError(f"{self.origin}: {problem}")
        code = "".join(self.text.split("\n")[line - 1 : line]).strip()
        return UserError(f"{self.origin}, line {line}: {problem}\n    {code}")

    @contextmanager
    def blamed(self, line: int | None = None) -> Iterator[None]:
        """An error in this block is told with the last line of the source that led to it, or else with `line`."""
        try:
            yield
        except MemoryError:
            raise
        except (Exception, SystemExit) as error:
            frames = list(traceback.walk_tb(error.__traceback__))
            if any(frame.f_globals.get("__name__") == "rec_dist.core.ranks" for frame, _ in frames):
                raise  # a batch norm has lost another worker, and the job may restart
            lines = [number for frame, number in frames if frame.f_code.co_filename == self.origin]
            problem = str(error) if isinstance(error, UserError) else f"{type(error).__name__}: {error}"
            if isinstance(error, SyntaxError) and error.filename == self.origin:
                problem, line = f"{type(error).__name__}: {error.msg}", error.lineno
            if isinstance(error, ImportError):
                problem += ". Only this file travels with the model: what it imports must be installed on every node"
            raise self.fault(problem, lines[-1] if lines else line) from error


@cache
def module_of(source: ModelSource) -> ModuleType:
    module = ModuleType(f"rec_dist_own_model_{hash(source) % 2**64:x}")
    if module.__name__ in sys.modules:
        raise UserError('loading the model would start a job: put this under `if __name__ == "__main__":`')
    # A worker has no such file, and the driver's may have changed since.
    linecache.cache[source.origin] = len(source.text), None, source.text.splitlines(keepends=True), source.origin
    sys.modules[module.__name__] = module  # pydantic and dataclasses look annotations up there
    try:
        with source.blamed():
            exec(compile(source.text, source.origin, "exec", dont_inherit=True), vars(module))
    except BaseException:
        del sys.modules[module.__name__]
        raise
    return module
