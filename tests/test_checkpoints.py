"""Whatever befalls a job, resuming it ends with the weights of one that nothing befell."""

import json
import os
import shutil
import signal
import subprocess
import sys
from functools import partial
from pathlib import Path

import psutil
import pytest
import safetensors.torch
import torch
from rank_pool import make_job
from s3_server import lacks
from samples import contents, stored_state, write_data

from rec_dist import UserError, evaluate, prepare, train
from rec_dist.core.progress import Message, Progress, silent
from rec_dist.core.ranks import Ranks
from rec_dist.core.schema import WEIGHT, Field
from rec_dist.core.stopping import STOP, Stopped
from rec_dist.engine import keeper, loop
from rec_dist.engine.checkpoints import load_checkpoint, restore, saved_steps
from rec_dist.engine.learner import Learner
from rec_dist.engine.run_folders import new_run
from rec_dist.engine.runs import Run

# 19 steps an epoch. The rate drops, and the best model is not the last.
SETTINGS = {"hidden": [16], "dim": 6, "dropout": 0.3, "table_learning_rate": 0.05, "patience": 20, "epochs": 3}


@pytest.fixture(scope="module")
def unbroken(data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("unbroken")
    assert train(data, "deepfm", folder, **SETTINGS).best_step < 40
    return folder


def assert_same_run(found, expected):
    torch.testing.assert_close(stored_state(found), stored_state(expected), atol=0, rtol=0)
    assert Run.open(found).state.history == Run.open(expected).state.history
    assert evaluate(found).logloss == evaluate(expected).logloss


def resumed(data, run, model="deepfm", **settings):
    """What the job said."""
    events = []
    train(data, model, run, resume=True, report=events.append, **settings)
    return "\n".join(event.text for event in events if isinstance(event, Message))


@pytest.mark.parametrize("when", [{"checkpoint_steps": 4}, {"checkpoint_minutes": 1e-9}], ids=str)
def test_checkpoints_between_validations_change_nothing_and_are_pruned(data, unbroken, tmp_path, monkeypatch, when):
    monkeypatch.setattr(keeper, "_MOST_STEPS_PER_POLL", 1)
    best = train(data, "deepfm", tmp_path, keep_checkpoints=3, **SETTINGS, **when).best_step
    assert_same_run(tmp_path, unbroken)
    assert saved_steps(tmp_path) == [57, 56, 52 if "checkpoint_steps" in when else 55, best]
    assert len(list((tmp_path / "checkpoints").iterdir())) == 4


@pytest.mark.parametrize("room", [0, 1 << 30])
def test_the_best_model_is_kept_whether_or_not_it_waits_in_memory(data, tmp_path, monkeypatch, room):
    monkeypatch.setattr(keeper, "_TRAINING_PER_SAVING", 1e9)
    monkeypatch.setattr(keeper, "_HELD_BYTES", room)
    settings = SETTINGS | {"validations_per_epoch": 6, "keep_checkpoints": 99}
    result = train(data, "deepfm", tmp_path, **settings)
    losses = {entry.step: entry.metrics.logloss for entry in Run.open(tmp_path).state.history}
    gains = [step for step in losses if losses[step] == min(losses[earlier] for earlier in losses if earlier <= step)]
    assert (len(gains) > 2, gains[-1] < 57) == (True, True)
    assert saved_steps(tmp_path)[::-1] == ([gains[0], gains[-1], 57] if room else [*gains, 57])
    assert evaluate(tmp_path, split="valid").logloss == result.validation.logloss == min(losses.values())


def test_the_library_reads_the_files(unbroken):
    folder, stored = unbroken / "checkpoints" / "step-0000000057", {}
    for path in folder.glob("*.safetensors"):
        stored |= safetensors.torch.load_file(path)
    state = stored_state(unbroken)
    assert len(stored) == len(state)
    assert torch.equal(stored["accumulators/0/0/C3"], state["accumulators/C3"])


def cut_short(path):
    path.write_bytes(path.read_bytes()[:-9])


def flip_a_bit(path):
    content = bytearray(path.read_bytes())
    content[content.rindex(b"1")] ^= 2  # still a digit, so that JSON stays valid
    path.write_bytes(content)


@pytest.fixture(scope="module")
def paused(data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("paused")
    train(data, "deepfm", folder, checkpoint_steps=24, **SETTINGS | {"epochs": 2}, keep_checkpoints=2)
    assert saved_steps(folder)[0] == 38
    return folder


@pytest.mark.parametrize(
    ("name", "damage"),
    [
        ("tables-0-1.safetensors", cut_short),
        ("tables-0-0.safetensors", flip_a_bit),
        ("optimizer.safetensors", Path.unlink),
        ("state.json", cut_short),
        ("state.json", flip_a_bit),
        ("index.json", cut_short),
        ("index.json", flip_a_bit),
    ],
)
def test_a_damaged_checkpoint_gives_way_to_the_one_before(data, paused, unbroken, tmp_path, name, damage):
    run = shutil.copytree(paused, tmp_path / "run")
    damage(run / "checkpoints" / "step-0000000038" / name)
    said = resumed(data, run, epochs=3, checkpoint_steps=None)
    assert "step-0000000038: the checkpoint is damaged" in said
    assert f"falling back on that of step {saved_steps(paused)[1]}" in said
    assert_same_run(run, unbroken)


def test_a_run_with_no_sound_checkpoint_is_left_alone(data, paused, tmp_path):
    run = shutil.copytree(paused, tmp_path / "run")
    for path in run.glob("checkpoints/*/dense.safetensors"):
        cut_short(path)
    before = contents(run / "checkpoints")
    with pytest.raises(UserError, match=r"dense.safetensors has [\d,]+ bytes, not .* no other is sound"):
        resumed(data, run)
    assert contents(run / "checkpoints") == before


def test_sigterm_saves_and_ends_the_job(data, unbroken, tmp_path):
    def terminate(event):
        if isinstance(event, Progress) and event.done == 19:
            os.kill(os.getpid(), signal.SIGTERM)

    handler = signal.getsignal(signal.SIGTERM)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(keeper, "_MOST_STEPS_PER_POLL", 1)
        with pytest.raises(Stopped, match=r"saved step 20 .* --resume"):
            train(data, "deepfm", tmp_path, report=terminate, **SETTINGS)
    assert signal.getsignal(signal.SIGTERM) == handler
    assert "resuming after step 20" in resumed(data, tmp_path)
    assert_same_run(tmp_path, unbroken)


def test_a_stop_during_the_baseline_is_resumed(retrievers, tmp_path):
    settings = Run.open(retrievers / "kgat").file.recipe.portable_values
    with pytest.raises(Stopped, match="baseline"):
        train(retrievers / "data", "kgat", tmp_path, report=lambda _: STOP.set(), **settings)
    assert (saved_steps(tmp_path / "baseline"), saved_steps(tmp_path)) == ([1], [])
    resumed(retrievers / "data", tmp_path, "kgat")
    torch.testing.assert_close(stored_state(tmp_path), stored_state(retrievers / "kgat"), atol=0, rtol=0)


def until_stopped(job, run, asked_rank, ranks, report):
    if ranks.rank == asked_rank:
        STOP.set()
    with pytest.raises(Stopped) as stop:
        loop.train(job, run, ranks, report)
    return str(stop.value)


@pytest.mark.parametrize("asked_rank", [1, None], ids=["a worker", "the driver"])
def test_a_request_to_one_process_stops_all_ranks(pool, data, tmp_path, asked_rank):
    job = make_job(data, "lr", 2, epochs=10**6, patience=10**6, validations_per_epoch=0.01, backend="local")

    def ask_and_wait():
        with new_run(tmp_path, job, False, silent) as ready:
            if asked_rank is None:
                STOP.set()
            first, second = pool.run(2, partial(until_stopped, ready, tmp_path, asked_rank))
            assert first == second
            raise Stopped(first)

    with pytest.raises(Stopped) as stop:
        ask_and_wait()
    assert f"saved step {Run.open(tmp_path).state.step:,} in" in str(stop.value)


KILLED = """
import os, sys, json, rec_dist
from rec_dist.core import outputs
from rec_dist.engine import tensor_files

def dying(write, victim):
    def call(path, *chunks):
        write(path, *chunks[:1])
        if victim in str(path):
            os.kill(os.getpid(), 9)
        write(path, *chunks)
    return call

data, *jobs = json.loads(sys.argv[1])
for run, victim, settings in jobs:
    if not os.fork():
        outputs.write_durably = tensor_files.write_durably = dying(outputs.write_durably, victim)
        rec_dist.train(data, "deepfm", run, checkpoint_steps=5, **settings)
        os._exit(0)
    assert os.wait()[1] == 9
"""
VICTIMS = {
    "tables": "0030/tables-0-1",
    "commit": "0030/.state.json",
    "first": "0005/dense",
    "start": ".run.json",
    "early": "0005/dense",
    "overwriting": "0005/dense",
    "replacing": "0005/dense",
}


@pytest.fixture(scope="module")
def killed(data, run, tmp_path_factory):
    """Runs whose jobs got SIGKILL while they wrote a file."""
    folder = tmp_path_factory.mktemp("killed")
    shutil.copytree(run, folder / "overwriting")
    shutil.copytree(run, folder / "replacing")
    jobs = [(str(folder / name), victim, SETTINGS | {"overwrite": True}) for name, victim in VICTIMS.items()]
    script = f"import rec_dist.engine.loop, torch._dynamo\n{KILLED}"
    subprocess.run([sys.executable, "-c", script, json.dumps([str(data), *jobs])], check=True)
    return folder


@pytest.mark.parametrize("name", ["tables", "commit", "first", "overwriting"])
def test_a_kill_during_a_save_loses_only_steps(data, killed, unbroken, name):
    run = killed / name
    assert saved_steps(run)[:1] in ([[25], [29]] if name in ("tables", "commit") else [[]])
    assert "waiting" not in resumed(data, run)
    assert_same_run(run, unbroken)
    assert sorted(path.name for path in run.iterdir()) == sorted(path.name for path in unbroken.iterdir())
    assert len(list((run / "checkpoints").iterdir())) == len(saved_steps(run))


@pytest.mark.parametrize("name", ["start", "early"])
def test_a_run_killed_before_its_first_checkpoint_starts_again_unasked(data, killed, name):
    assert train(data, "lr", killed / name, max_steps=2).steps == 2


def test_the_run_that_a_killed_job_was_replacing_is_not_lost(data, run, killed):
    folder = killed / "replacing"
    with pytest.raises(UserError, match="--overwrite"):
        train(data, "lr", folder)
    with pytest.raises(UserError, match="no checkpoint had been written"):
        train(data, "fm", folder, overwrite=True, table_optimizer="sgd", table_learning_rate=1e30)
    assert contents(folder) == contents(run)


@pytest.mark.parametrize("moved", [["checkpoints", "schema.json"], None], ids=["in part", "whole"])
def test_a_run_that_a_killed_job_had_set_aside_is_kept(data, paused, unbroken, tmp_path, moved):
    (tmp_path / "run/.earlier").mkdir(parents=True)
    for entry in shutil.copytree(paused, tmp_path / "copy").iterdir():
        entry.rename(tmp_path / ("run" if moved and entry.name not in moved else "run/.earlier") / entry.name)
    with pytest.raises(UserError, match="--overwrite"):
        train(data, "lr", tmp_path / "run")
    assert "setting backend was auto, and is now local" in resumed(data, tmp_path / "run", epochs=3, backend="local")
    assert_same_run(tmp_path / "run", unbroken)


def test_pruning_leaves_a_users_copy(data, paused, tmp_path):
    folder = shutil.copytree(paused, tmp_path / "run") / "checkpoints/step-0000000038"
    copy = shutil.copytree(folder, folder.with_suffix(".keep"))
    resumed(data, tmp_path / "run", epochs=3, keep_checkpoints=1)
    assert contents(copy) == contents(paused / "checkpoints" / folder.name)


def test_ctrl_c_keeps_a_finished_baseline(retrievers, tmp_path):
    def interrupt(event):
        if isinstance(event, Message) and "the baseline" in event.text:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        train(retrievers / "data", "kgat", tmp_path, report=interrupt, bpr_mf_epochs=1)
    assert saved_steps(tmp_path / "baseline")


def test_prepare_leaves_what_came_to_its_folder_meanwhile(raw, tmp_path):
    def arrive(_):
        (tmp_path / "out").mkdir(exist_ok=True)
        (tmp_path / "out/notes.txt").write_text("mine")

    with pytest.raises(UserError, match=r"holds notes\.txt"):
        prepare("criteo", raw, tmp_path / "out", report=arrive)
    assert contents(tmp_path) == {"out/notes.txt": b"mine"}


def test_a_full_disk_leaves_the_previous_checkpoint(data, paused, unbroken, tmp_path):
    apart = ["unshare", "--map-root-user", "--mount"]
    if not shutil.which("unshare") or subprocess.run([*apart, "mount", "-t", "tmpfs", "x", tmp_path]).returncode:
        lacks("cannot mount a small file system")
    (tmp_path / "small").mkdir()
    script = """mount -t tmpfs x small && cp -r "$0" small/run &&
        mount -o remount,size=$(($(du -sk small | cut -f1) + 60))k small && "$@"
        status=$?; cp -r small/run run; exit $status"""
    words = ["-m", "rec_dist", "train", data, "--model", "deepfm", "--out", "small/run", "--resume", "--set=epochs=3"]
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[1])}
    command = [*apart, "sh", "-c", script, paused, sys.executable, *words]
    job = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert (job.returncode, "Traceback" in job.stderr) == (2, False), job.stderr
    assert "No space left on device); the checkpoint of step 38 is kept" in job.stderr
    assert contents(tmp_path / "run" / "checkpoints") == contents(paused / "checkpoints")
    resumed(data, tmp_path / "run")
    assert_same_run(tmp_path / "run", unbroken)


def restored(job, run, ranks, report):
    """What this rank goes on from: the state, its shards, the dense weights and optimizer, and the next rows."""
    learner = Learner(job, ranks)
    state = restore(run, learner, report)
    shards = [
        (f"{part.replace('values', 'table')}/{shard.table}", shard.first_row, shard.first_column, tensor.clone())
        for shard in learner.network.embeddings.shards()
        for part, tensor in ({"values": shard.values} | shard.states).items()
    ]
    dense = dict(learner.network.task.state_dict())
    for name, parameter in learner.network.parameters().items():
        dense |= {f"{key}/{name}": value for key, value in learner.optimizers["main"].state[parameter].items()}
    batches = learner.reader.batches(state.step, state.step + 30)
    return state, shards, dense, [batch["serial"][batch[WEIGHT] > 0].tolist() for batch in batches]


def test_two_three_and_one_workers_restore_the_same_state_and_rows(pool, tmp_path):
    data, run = write_data(tmp_path / "data", [500, 203]), tmp_path / "run"
    schema = make_job(data, "lr").schema
    schema.model_copy(update={"splits": schema.splits | {"valid": schema.splits["train"]}}).save(data)
    settings = {"dim": 11, "hidden": [5], "batch_size": 50, "validations_per_epoch": 5, "patience": 99}
    placements = {2: {"sharding": "table_wise"}, 3: {"sharding": "column_wise"}, 1: {}}
    order = [
        batch["serial"][batch[WEIGHT] > 0].tolist()
        for batch in Learner(make_job(data, "deepfm", **settings), Ranks()).reader.batches(0, 60)
    ]
    for writer, reader, step in [(2, 3, 7), (3, 1, 19), (1, 2, 26)]:
        pool.train(make_job(data, "deepfm", writer, max_steps=step, **settings, **placements[writer]), run)
        job = make_job(data, "deepfm", reader, **settings, **placements[reader])
        outcomes, expected = pool.run(reader, partial(restored, job, run)), stored_state(run)
        found = {name: torch.full_like(tensor, torch.nan) for name, tensor in expected.items()}
        for state, shards, dense, _ in outcomes:
            assert (state, state.step) == (Run.open(run).state, step)
            torch.testing.assert_close(dense, {name: expected[name] for name in dense}, atol=0, rtol=0)
            found |= dense
            for name, row, column, tensor in shards:
                found[name][row : row + len(tensor), column : column + tensor.shape[1]] = tensor
        torch.testing.assert_close(found, expected, atol=0, rtol=0)
        steps = zip(*(rows for *_, rows in outcomes), strict=True)
        assert [[row for part in parts for row in part] for parts in steps] == order[step : step + 30]
    history = Run.open(run).state.history
    assert [entry.step for entry in history if entry.scheduled] == list(range(3, 27, 3))


def bytes_read_to_load(job, run, with_states, ranks, report):
    learner = Learner(job, ranks)
    load = partial(load_checkpoint, run, 1, learner.network, learner.optimizers if with_states else None)
    load()  # imports read files too
    before = psutil.Process().io_counters().read_chars
    load()
    return psutil.Process().io_counters().read_chars - before


def test_a_rank_writes_and_reads_only_its_own_shards(pool, tmp_path):
    fields = [Field(name=f"f{n}", kind="category", size=20_000, hashed=True) for n in range(4)]
    data, run = write_data(tmp_path / "data", [100], fields=fields), tmp_path / "run"
    job = make_job(data, "fm", 2, dim=15, max_steps=1, sharding="table_wise")
    pool.train(job, run)
    share = 2 * 20_000 * 16 * 4 * 2
    written = [sum(path.stat().st_size for path in run.rglob(f"tables-{rank}-*")) for rank in range(2)]
    assert written == pytest.approx([share] * 2, rel=0.01)
    for with_states, expected in [(True, share), (False, share / 2)]:
        read = pool.run(2, partial(bytes_read_to_load, job, run, with_states))
        assert read == pytest.approx([expected] * 2, rel=0.01)


def test_resuming_on_other_data_names_the_difference(raw, run, tmp_path):
    lines = raw.read_text().splitlines(keepends=True)
    (tmp_path / "fewer.txt").write_text("".join(lines[:2000]))
    (tmp_path / "relabelled.txt").write_text("".join([str(1 - int(lines[0][0])) + lines[0][1:], *lines[1:]]))
    for source, settings, difference in [
        (raw, {"seed": 1}, "the preparation has seed=1, not 0"),
        (raw, {"hash_buckets": 50}, "the preparation has hash_buckets=50, not None"),
        (tmp_path / "fewer.txt", {}, r"split train has rows=1600, not 2400; .*; field I1 has size=\d+, not \d+; and"),
        (tmp_path / "relabelled.txt", {}, r"trained on: split \w+ has clicks=\d+, not \d+$"),
    ]:
        prepare("criteo", source, tmp_path / "data", overwrite=True, **settings)
        with pytest.raises(UserError, match=difference):
            train(tmp_path / "data", "deepfm", run, resume=True)
