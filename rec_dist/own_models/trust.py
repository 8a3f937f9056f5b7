"""Which runs' code may be run. Anyone can write a RUN, so the record is kept in the user's own state folder."""

import os
import shlex
from pathlib import Path

from rec_dist.core.errors import UserError
from rec_dist.core.outputs import write_whole
from rec_dist.core.storage import Location
from rec_dist.own_models.source import ModelSource

SOURCE_FILE = "model_source.py"


def trust(source: ModelSource) -> None:
    record = _record(source)
    try:
        record.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        if not record.exists():
            record.write_text(f"{source.origin}\n")
    except OSError as error:
        raise UserError(
            f"cannot record that you trust {source.origin} ({error}): set XDG_STATE_HOME to a folder of your own"
        ) from None


def store(source: ModelSource, run: Location) -> None:
    write_whole(run / SOURCE_FILE, source.text.encode())


def trust_stored(run: Location, name: str, sha256: str) -> None:
    trust(_stored(run, name, sha256))


def trusted_source(run: Location, name: str, sha256: str) -> ModelSource:
    source = _stored(run, name, sha256)
    if not _record(source).is_file():
        raise UserError(
            f"{run} holds a model's own code, which you have neither trained with nor trusted on this machine. "
            f"Read {source.origin}, and if it may run as you: rec-dist trust {shlex.quote(str(run))}"
        )
    return source


def _stored(run: Location, name: str, sha256: str) -> ModelSource:
    source = ModelSource.read(run / SOURCE_FILE, name)
    if source.sha256 != sha256:
        raise UserError(f"{source.origin} has been changed since the run was trained: put the original back")
    return source


def _record(source: ModelSource) -> Path:
    named = Path(os.environ.get("XDG_STATE_HOME", ""))
    state = named if named.is_absolute() else Path.home() / ".local/state"  # XDG has a relative path ignored
    return state / "rec-dist/trusted" / source.sha256
