"""Outputs that appear whole or not at all, and replace nothing unasked."""

import re
import secrets
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from rec_dist.core.errors import UserError


@contextmanager
def staged_file(out: Path, overwrite: bool) -> Iterator[Path]:
    """Yield a path to write, which becomes `out` if the block succeeds."""
    if out.exists() and not overwrite:
        raise UserError(f"{out} exists already: choose another name, or pass --overwrite")
    staging = hidden_sibling(out, "partial")
    try:
        yield staging
        staging.replace(out)
    finally:
        staging.unlink(missing_ok=True)


@contextmanager
def staged_folder(out: Path) -> Iterator[Path]:
    """Yield a folder to fill, which takes the place of `out` if the block succeeds."""
    out = out.resolve()
    staging, old = hidden_sibling(out, "partial"), hidden_sibling(out, "old")
    staging.mkdir()
    try:
        yield staging
        if out.exists():
            out.rename(old)
        staging.rename(out)
        shutil.rmtree(old, ignore_errors=True)
    finally:
        shutil.rmtree(staging, ignore_errors=True)


def local_path(out: str | Path) -> Path:
    if re.match(r"\w+:/", str(out)):
        raise UserError(f"--out {out}: only local paths are supported")
    return Path(out)


def check_replaceable(out: Path, overwrite: bool, marker: str, own_files: Iterable[str]) -> None:
    """Let `out` be absent or empty or, under `overwrite`, an earlier output that holds nothing of the user's.

    An earlier output has the file `marker`, and its other files match the glob patterns `own_files`.
    """
    if not out.exists():
        return
    if not out.is_dir():
        raise UserError(f"{out} is a file: --out names a folder")
    if out.resolve() == Path.cwd() or out.is_mount():
        raise UserError(f"--out {out} cannot be the working directory or a mount point: name a folder inside it")
    if not any(out.iterdir()):
        return
    own = {path for pattern in (marker, *own_files) for path in out.glob(pattern)} if (out / marker).exists() else set()
    foreign = next((path for path in out.rglob("*") if path not in own and not (own and path.is_dir())), None)
    if foreign:
        raise UserError(
            f"{out} holds {foreign.relative_to(out)}, which this command did not write: choose another folder"
        )
    if not overwrite:
        raise UserError(f"{out} exists already: choose another folder, or pass --overwrite")


def hidden_sibling(path: Path, purpose: str) -> Path:
    """A free name on the same file system, so that a rename is atomic."""
    path.parent.mkdir(parents=True, exist_ok=True)
    return path.with_name(f".{path.name}.{purpose}-{secrets.token_hex(4)}")
