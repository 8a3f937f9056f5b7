"""Making sure that every node sees the folders that the driver sees."""

import socket
from collections.abc import Mapping, Sequence
from functools import partial
from hashlib import sha256

from rec_dist.core.errors import UserError
from rec_dist.core.progress import Report
from rec_dist.core.ranks import Ranks
from rec_dist.core.storage import Location
from rec_dist.launchers.worker import Result, Work


def checked(work: Work[Result], files: Sequence[Location]) -> Work[Result]:
    """`work`, after each rank has found that `files` hold what they hold here."""
    return partial(_after_check, work, {file: _digest(file) for file in files})


def _after_check(work: Work[Result], digests: Mapping[Location, bytes], ranks: Ranks, report: Report) -> Result:
    for file, digest in digests.items():
        try:
            fault = None if _digest(file) == digest else f"it has another {file.name} there"
        except (OSError, UserError) as error:
            fault = str(error)
        if fault:
            raise UserError(
                f"worker {ranks.rank}, on {socket.gethostname()}, cannot see {file.parent} ({fault}). "
                "All nodes need the same folders: use s3:// URIs, or a file system that they all mount"
            )
    ranks.barrier()  # so that no rank writes unless all can
    return work(ranks, report)


def _digest(file: Location) -> bytes:
    return sha256(file.read_bytes()).digest()
