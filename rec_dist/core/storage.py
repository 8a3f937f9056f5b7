"""Where things are kept: on a local path, or under an S3 URI."""

from __future__ import annotations

import os
import re
import shutil
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, TypeAlias, cast

from rec_dist.core.errors import UserError
from rec_dist.core.s3 import S3Path, copy_objects

if TYPE_CHECKING:
    import pyarrow as pa

Location: TypeAlias = Path | S3Path


def locate(name: str | Location) -> Location:
    """What the user has named."""
    if isinstance(name, S3Path):
        return name
    if not isinstance(name, str | os.PathLike):
        raise UserError(f"expected a path, found {type(name).__name__}")
    uri = re.fullmatch(r"s3://(\w.*)", str(name))
    if uri and (path := S3Path(PurePosixPath(uri[1])).resolve()).parts[:1] == (uri[1].split("/")[0],):
        return path
    if re.match(r"\w\w+:/", str(name)):
        raise UserError(f"{name}: expected a local path, or s3://BUCKET/KEY as text")
    return Path(name)


def open_input(path: Location) -> pa.NativeFile:
    """A file to seek in and read, which Arrow does without the GIL."""
    import pyarrow as pa

    return path.open_input() if isinstance(path, S3Path) else pa.OSFile(str(path))


def open_output(path: Location) -> pa.NativeFile:
    import pyarrow as pa

    return path.open_output() if isinstance(path, S3Path) else pa.OSFile(str(path), "w")


def copy_file(source: Location, target: Location) -> None:
    """Between any two stores, a piece at a time."""
    with open_input(source) as reader, open_output(target) as writer:
        shutil.copyfileobj(reader, writer, 32 << 20)


def files_under(folder: Location) -> dict[Location, int]:
    """The files at any depth, sorted, with their sizes."""
    if isinstance(folder, S3Path):
        return {path: stat.st_size for path, stat in sorted(folder.files().items())}
    return {path: path.stat().st_size for path in sorted(folder.rglob("*")) if path.is_file()}


def is_inside(path: Location, folder: Location) -> bool:
    """Or the same."""
    inner, outer = path.resolve(), folder.resolve()
    return type(inner) is type(outer) and inner.parts[: len(outer.parts)] == outer.parts


def name_within(path: Location, folder: Location) -> str:
    """The `name` for which `folder / name` is `path`."""
    return "/".join(path.parts[len(folder.parts) :])


def remove_folder(folder: Location) -> None:
    """With all that it holds, if it exists."""
    if isinstance(folder, S3Path):
        folder.remove_folder()
    elif folder.exists():
        shutil.rmtree(folder)


def remove(path: Location) -> None:
    """A file or a folder."""
    if path.is_file():
        path.unlink()
    else:
        remove_folder(path)


def remove_if_empty(folder: Location) -> None:
    if isinstance(folder, Path):
        with suppress(OSError):
            folder.rmdir()


def move(source: Location, target: Location) -> None:
    """A file or a folder, within one store. S3 has no rename, so there all is copied before any is removed."""
    target.parent.mkdir(exist_ok=True)
    if isinstance(source, Path):
        source.replace(cast(Path, target))
        return
    files = [source] if source.is_file() else source.files()
    copy_objects({path: cast(S3Path, target) / name_within(path, source) for path in files})
    remove(source)


def write_durably(path: Location, *chunks: bytes | memoryview) -> None:
    """Return only once the content would outlast a power cut."""
    if isinstance(path, S3Path):
        with path.open_output() as stream:
            stream.writelines(chunks)
        return
    with path.open("wb") as file:
        file.writelines(chunks)
        file.flush()
        os.fsync(file.fileno())
