import json
import sys

import pytest
from rank_pool import make_job
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from rec_dist import train
from rec_dist.core.findings import Audit
from rec_dist.engine import keeper
from rec_dist.engine.runs import Run

LOGS = {"train": "training.jsonl", "valid": "metrics.jsonl"}
SETTINGS = {"epochs": 2, "batch_size": 25, "checkpoint_steps": 48}  # 96 steps an epoch


def lines(run, kind):
    return [json.loads(line) for line in (run / LOGS[kind]).read_text().splitlines()]


def assert_tensorboard_shows_the_lines(run):
    board = EventAccumulator(str(run / "tensorboard"), purge_orphaned_data=False).Reload()
    for tag in ("train/loss", "train/rows_per_s", "valid/auc", "valid/logloss"):
        kind, name = tag.split("/")
        expected = [
            (line["step"], pytest.approx(line[name]), line["time"]) for line in lines(run, kind) if name in line
        ]
        assert [(point.step, point.value, point.wall_time) for point in board.Scalars(tag)] == expected


def test_a_crash_and_a_resume_neither_lose_nor_repeat_points(data, tmp_path, monkeypatch):
    whole, broken = tmp_path / "whole", tmp_path / "broken"
    train(data, "lr", whole, **SETTINGS)
    assert [line["step"] for line in lines(whole, "valid")] == [48, 96, 144, 192]
    assert_tensorboard_shows_the_lines(whole)

    def crash_in_the_third(run, contents, state, *rest, save=keeper.save_checkpoint):
        if state.step == 144:
            raise KeyboardInterrupt
        save(run, contents, state, *rest)

    with monkeypatch.context() as patch:
        patch.setattr(keeper, "save_checkpoint", crash_in_the_third)
        with pytest.raises(KeyboardInterrupt):
            train(data, "lr", broken, **SETTINGS)
    assert lines(broken, "valid")[-1]["step"] == 144
    before = [line for line in lines(broken, "train") if line["step"] <= 96]
    with (broken / LOGS["train"]).open("a") as file:
        file.write('{"step": 14')
    train(data, "lr", broken, resume=True)

    assert [line | {"time": 0} for line in lines(broken, "valid")] == [
        line | {"time": 0} for line in lines(whole, "valid")
    ]
    steps = [line["step"] for line in lines(broken, "train")]
    assert (lines(broken, "train")[: len(before)], steps) == (before, sorted(set(steps)))

    def summed_loss(run):
        points = lines(run, "train")
        return sum(b["loss"] * (b["step"] - a["step"]) for a, b in zip([{"step": 0}, *points], points, strict=False))

    assert summed_loss(broken) == pytest.approx(summed_loss(whole))
    assert_tensorboard_shows_the_lines(broken)
    assert [(stint.first_step, stint.last_step) for stint in Run.open(broken).state.stints] == [(1, 96), (97, 192)]


def test_a_run_trains_without_tensorboard_and_can_be_overwritten(data, tmp_path, monkeypatch):
    train(data, "lr", tmp_path, max_steps=2)
    monkeypatch.setitem(sys.modules, "tensorboardX.proto.event_pb2", None)
    events = []
    train(data, "lr", tmp_path, max_steps=3, overwrite=True, report=events.append)
    assert any("JSON lines only" in getattr(event, "text", "") for event in events)
    assert [line["step"] for line in lines(tmp_path, "train")] == [1, 3]
    assert not (tmp_path / "tensorboard").exists()


def test_a_run_records_its_audit_sharding_and_speed(pool, shop, tmp_path):
    shardings = {"user": "column_wise", "device": "data_parallel"}
    job = make_job(shop / "data", "fm", 2, dim=7, max_steps=3, sharding="table_wise", table_sharding=shardings)
    result = pool.train(job, tmp_path / "run")
    run = Run.open(tmp_path / "run")
    assert run.audit == Audit.load(shop / "data")
    assert [line["step"] for line in lines(run.folder, "train")] == [1, 3]
    [stint], layout = run.state.stints, run.state.layout
    assert (stint.workers, stint.backend, stint.rows_per_s) == (2, "sharded", result.rows_per_s)
    held = [0, 0]
    for table in layout.tables:
        assert (table.sharding, len(table.workers)) == (
            shardings.get(table.table, "table_wise"),
            1 + (table.table in shardings),
        )
        for worker in table.workers:
            held[worker] += 2 * 4 * table.rows * table.width // (2 if table.sharding == "column_wise" else 1)
    assert list(layout.worker_bytes) == held
