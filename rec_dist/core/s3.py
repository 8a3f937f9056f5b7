"""Objects in an S3 store, with the part of `pathlib.Path` that makes sense for them."""

from __future__ import annotations

import errno
import os
import shutil
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path, PurePosixPath
from posixpath import normpath
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    import pyarrow as pa
    from pyarrow.fs import FileInfo, S3FileSystem

_RETRIES = 11  # each waits twice as long as the last, and all of them 51 s
_COPIES_AT_ONCE = 16
_LARGEST_COPY = 5 << 30  # that S3 makes by itself


class Stat(NamedTuple):
    st_size: int
    st_mtime: float


@dataclass(frozen=True, order=True)
class S3Path:
    """An object appears whole when it is closed. A folder is no more than a prefix."""

    key: PurePosixPath  # begins with the bucket

    def __str__(self) -> str:
        return f"s3://{self.key}"

    def __truediv__(self, name: str | PurePosixPath | Path) -> S3Path:
        return S3Path(self.key / name)

    @property
    def name(self) -> str:
        return self.key.name

    @property
    def stem(self) -> str:
        return self.key.stem

    @property
    def suffix(self) -> str:
        return self.key.suffix

    @property
    def suffixes(self) -> list[str]:
        return self.key.suffixes

    @property
    def parts(self) -> tuple[str, ...]:
        return self.key.parts

    @property
    def parent(self) -> S3Path:
        return self if self.is_mount() else S3Path(self.key.parent)

    def with_name(self, name: str) -> S3Path:
        return S3Path(self.key.with_name(name))

    def resolve(self) -> S3Path:
        return S3Path(PurePosixPath(normpath(self.key)))

    def is_mount(self) -> bool:
        """Whether it is a whole bucket."""
        return len(self.parts) == 1

    def exists(self) -> bool:
        return self._info().type.name != "NotFound"

    def is_file(self) -> bool:
        return bool(self._info().is_file)

    def is_dir(self) -> bool:
        return self._info().type.name == "Directory"

    def stat(self) -> Stat:
        if not (info := self._info()).is_file:
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), str(self))
        return Stat(info.size, info.mtime_ns / 1e9)

    def iterdir(self) -> Iterator[S3Path]:
        return self.glob("*")

    def glob(self, pattern: str) -> Iterator[S3Path]:
        """Without `**`, for which there is `files`."""
        first, _, rest = pattern.partition("/")
        for info in self._listing(recursive=False):
            if fnmatchcase(info.base_name, first) and not (rest and info.is_file):
                yield from (self / info.base_name).glob(rest) if rest else [self / info.base_name]

    def files(self) -> dict[S3Path, Stat]:
        """All objects under this folder, at any depth."""
        found = (info for info in self._listing(recursive=True) if info.is_file)
        return {S3Path(PurePosixPath(info.path)): Stat(info.size, info.mtime_ns / 1e9) for info in found}

    def open_input(self) -> pa.NativeFile:
        return self._store.open_input_file(str(self.key))

    def open_output(self) -> pa.NativeFile:
        return self._store.open_output_stream(str(self.key), compression=None)

    def read_bytes(self) -> bytes:
        with self.open_input() as file:
            return bytes(file.read())

    def read_text(self, encoding: str = "utf-8") -> str:
        return self.read_bytes().decode(encoding)

    def write_bytes(self, content: bytes) -> None:
        with self.open_output() as file:
            file.write(content)

    def write_text(self, text: str, encoding: str = "utf-8") -> None:
        self.write_bytes(text.encode(encoding))

    def mkdir(self, parents: bool = False, exist_ok: bool = False) -> None:
        """A prefix needs no making."""

    def copy(self, target: S3Path) -> None:
        if self.stat().st_size <= _LARGEST_COPY:
            self._store.copy_file(str(self.key), str(target.key))
            return
        with self.open_input() as source, target.open_output() as copy:
            shutil.copyfileobj(source, copy, 64 << 20)

    def unlink(self, missing_ok: bool = False) -> None:
        try:
            self._store.delete_file(str(self.key))
        except FileNotFoundError:
            if not missing_ok:
                raise

    def remove_folder(self) -> None:
        with suppress(FileNotFoundError):
            self._store.delete_dir(str(self.key))

    @property
    def _store(self) -> S3FileSystem:
        endpoint = os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL")
        return _connected(self.parts[0], endpoint, os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION"))

    def _info(self) -> FileInfo:
        return self._store.get_file_info(str(self.key))

    def _listing(self, recursive: bool) -> list[FileInfo]:
        from pyarrow.fs import FileSelector

        return list(self._store.get_file_info(FileSelector(str(self.key), allow_not_found=True, recursive=recursive)))


def copy_objects(targets: Mapping[S3Path, S3Path]) -> None:
    """Each source to its target, inside the store."""
    with ThreadPoolExecutor(_COPIES_AT_ONCE) as pool:
        list(pool.map(S3Path.copy, targets, targets.values()))


@cache
def _connected(bucket: str, endpoint: str | None, region: str | None) -> S3FileSystem:
    from pyarrow import fs  # slow to import, and `--help` has no use for it

    return fs.S3FileSystem(
        endpoint_override=endpoint,
        region=region or ("us-east-1" if endpoint else fs.resolve_s3_region(bucket)),
        retry_strategy=fs.AwsDefaultS3RetryStrategy(max_attempts=_RETRIES),
        allow_delayed_open=True,  # a small object then takes one request
    )
