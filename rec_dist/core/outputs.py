"""Outputs that appear whole or not at all, and replace nothing unasked."""

import secrets
import shutil
from collections.abc import Collection, Iterator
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


def check_replaceable(out: Path, overwrite: bool, marker: str, own_entries: Collection[str]) -> None:
    """Let `out` be absent or empty or, under `overwrite`, an earlier output that holds nothing of the user's."""
    if out.exists() and not out.is_dir():
        raise UserError(f"{out} is a file: --out names a folder")
    if out.resolve() == Path.cwd():
        raise UserError("--out cannot be the working directory: name a folder inside it")
    entries = {entry.name for entry in out.iterdir()} if out.exists() else set()
    if not entries:
        return
    foreign = entries - {marker, *own_entries} if marker in entries else entries
    if foreign:
        raise UserError(f"{out} holds {min(foreign)}, which this command did not write: choose another folder")
    if not overwrite:
        raise UserError(f"{out} exists already: choose another folder, or pass --overwrite")


def hidden_sibling(path: Path, purpose: str) -> Path:
    """A free name on the same file system, so that a rename is atomic."""
    path.parent.mkdir(parents=True, exist_ok=True)
    return path.with_name(f".{path.name}.{purpose}-{secrets.token_hex(4)}")
