"""Outputs that appear whole or not at all, and replace nothing unasked.

A folder is whole if it has its marker file. On a disk a rename sees to that. S3 has none, so the marker comes last.
"""

import secrets
import shutil
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path, PurePosixPath
from typing import TypeVar, cast

from rec_dist.core.errors import UserError
from rec_dist.core.s3 import S3Path, copy_objects
from rec_dist.core.storage import Location, files_under, name_within, write_durably

_STAGING = ".partial-"

Place = TypeVar("Place", bound=Location)


@contextmanager
def staged_file(out: Place, overwrite: bool) -> Iterator[Place]:
    """Yield a path to write, which becomes `out` if the block succeeds."""
    if out.exists() and not overwrite:
        raise UserError(f"{out} exists already: choose another name, or pass --overwrite")
    staging = hidden_sibling(out, "partial")
    try:
        yield staging
        if isinstance(staging, S3Path):
            staging.copy(cast(S3Path, out))
        else:
            staging.replace(cast(Path, out))
    finally:
        staging.unlink(missing_ok=True)


def write_whole(path: Location, content: bytes) -> None:
    """A reader finds the earlier content or this, and never a part."""
    if isinstance(path, S3Path):
        path.write_bytes(content)
        return
    with staged_file(path, overwrite=True) as staging:
        write_durably(staging, content)


def staged_folder(out: Place, marker: str) -> AbstractContextManager[Place]:
    """Yield a folder to fill, `marker` included, which takes the place of `out` if the block succeeds."""
    staged = _staged_objects(out, marker) if isinstance(out, S3Path) else _staged_on_disk(out.resolve())
    return cast(AbstractContextManager[Place], staged)


@contextmanager
def _staged_on_disk(out: Path) -> Iterator[Path]:
    staging, old = hidden_sibling(out, "partial"), hidden_sibling(out, "old")
    staging.mkdir()
    try:
        yield staging
        if out.exists():
            out.rename(old)
        staging.rename(out)
        shutil.rmtree(old, ignore_errors=True)
    finally:
        if old.exists() and not out.exists():  # stopped between the two renames
            old.rename(out)
        shutil.rmtree(staging, ignore_errors=True)


@contextmanager
def _staged_objects(out: S3Path, marker: str) -> Iterator[S3Path]:
    """At every moment either `out` or the staging folder inside it is whole, if one of them ever was."""
    staging = out / f"{_STAGING}{secrets.token_hex(4)}"
    try:
        yield staging
    except BaseException:
        staging.remove_folder()
        raise
    if not (staging / marker).is_file():
        staging.remove_folder()
        raise UserError(f"another job has written {out} meanwhile")
    (out / marker).unlink(missing_ok=True)
    names = {name_within(path, staging) for path in staging.files()}
    for path in out.files():
        if (name := name_within(path, out)) not in names and not name.startswith(_STAGING):
            path.unlink()
    copy_objects({staging / name: out / name for name in names - {marker}})
    (staging / marker).copy(out / marker)
    for leftover in out.glob(f"{_STAGING}*"):
        leftover.remove_folder()


def check_replaceable(
    out: Location, overwrite: bool, marker: str, own_files: Iterable[str], busy: tuple[str, ...] = (_STAGING,)
) -> None:
    """Let `out` be absent or empty or, under `overwrite`, an earlier output that holds nothing of the user's.

    An earlier output has the file `marker`, and its other files match the glob patterns `own_files`. An unfinished
    one may lack the marker, but then has files whose names begin with one of `busy`.
    """
    if out.is_file():
        raise UserError(f"{out} is a file: --out names a folder")
    if out.resolve() == Path.cwd() or out.is_mount():
        raise UserError(
            f"--out {out} cannot be the working directory, a mount point or a bucket: name a folder inside it"
        )
    names = [name_within(path, out) for path in files_under(out)]
    patterns = [marker, *own_files] if marker in names or any(name.startswith(busy) for name in names) else []
    for name in names:
        if not (name.startswith(busy) or any(PurePosixPath("/", name).match(f"/{pattern}") for pattern in patterns)):
            raise UserError(f"{out} holds {name}, which this command did not write: choose another folder")
    if marker in names and not overwrite:
        raise UserError(f"{out} exists already: choose another folder, or pass --overwrite")


def hidden_sibling(path: Place, purpose: str) -> Place:
    """A free name on the same file system, so that a rename is atomic."""
    path.parent.mkdir(parents=True, exist_ok=True)
    return cast(Place, path.with_name(f".{path.name}.{purpose}-{secrets.token_hex(4)}"))
