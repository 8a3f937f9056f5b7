"""One job at a time writes a RUN, on a disk and in S3."""

import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest
from samples import contents

from rec_dist import UserError, train
from rec_dist.core.progress import Progress, silent
from rec_dist.core.storage import files_under, locate
from rec_dist.engine.claims import Claim, Holder, claimed


@pytest.fixture(params=["disk", "s3"])
def folder(request, tmp_path, monkeypatch):
    monkeypatch.setenv("REC_DIST_CLAIM_SECONDS", "3")
    return tmp_path if request.param == "disk" else locate(request.getfixturevalue("s3"))


def test_a_living_job_on_another_machine_keeps_its_claim(folder, monkeypatch):
    monkeypatch.setattr("socket.gethostname", lambda: "far")
    with claimed(folder, silent) as first:
        monkeypatch.setattr("socket.gethostname", lambda: "near")
        with pytest.raises(UserError, match=f"another job .* process {os.getpid()} on far"), claimed(folder, silent):
            pass
        assert first.holds
    assert not files_under(folder)


def test_a_dead_job_on_another_machine_is_waited_out(folder):
    (folder / "claims").mkdir()
    (folder / "claims" / "dead.json").write_text(Holder(host="far", process=1, seconds=2).model_dump_json())
    (folder / "claims" / "dead.alive").write_text("")
    events, start = [], time.monotonic()
    with claimed(folder, events.append) as claim:
        assert time.monotonic() - start > 0.9
        assert (claim.holds, Claim(folder, "dead").holds) == (True, False)
    assert "whether the job on far is still alive" in events[0].text


def test_of_jobs_that_start_at_once_at_most_one_goes_on(folder):
    start, tried = threading.Barrier(4), threading.Barrier(4, timeout=60)

    def wins(_):
        start.wait()
        with ExitStack() as stack:
            try:
                return bool(stack.enter_context(claimed(folder, silent)))
            except UserError:
                return False
            finally:
                tried.wait()

    with ThreadPoolExecutor(4) as pool:
        assert max(sum(pool.map(wins, range(4))) for _ in range(10)) <= 1


def test_a_job_that_has_lost_its_claim_stops_writing(data, tmp_path):
    left = {}

    def take_over(event):
        if isinstance(event, Progress) and event.done > 100 and not left:
            next(tmp_path.glob("claims/*.json")).unlink()
            left.update(contents(tmp_path / "checkpoints"))

    endless = {"epochs": 10**6, "patience": 10**6, "validations_per_epoch": 0.2}
    with pytest.raises(UserError, match="lost its claim"):
        train(data, "lr", tmp_path, report=take_over, **endless)
    assert left
    assert contents(tmp_path / "checkpoints") == left
