import json
import shutil
from itertools import pairwise
from pathlib import Path

import pytest
import torch
from samples import contents, stored_state

from rec_dist import UserError, evaluate, prepare, train
from rec_dist.core.schema import Schema
from rec_dist.core.settings import read_config, shipped_configs
from rec_dist.engine.checks import refuse_idle
from rec_dist.engine.schedule import Schedule, Validation
from rec_dist.engine.settings import Recipe, TrainSettings
from rec_dist.metrics.binary import BinaryMetrics
from rec_dist.models import MODELS
from rec_dist.models.base import CtrModel
from rec_dist.preparation.synthetic import write_synthetic_criteo

SMALL = {"hidden": [16], "dim": 6}


def history(run):
    return [json.loads(row) for row in (run / "metrics.jsonl").read_text().splitlines()]


def test_the_rate_drops_without_a_gain_and_patience_runs_out():
    schedule = Schedule(TrainSettings(learning_rate_drop=0.1, patience=2), [])
    seen = []
    for step, (logloss, scheduled) in enumerate(
        [(5, True), (6, True), (4, True), (1, False), (3, True), (3, True), (9, True)]
    ):
        schedule.history.append(
            Validation(step=step, metrics=BinaryMetrics(1, {"logloss": logloss}), scheduled=scheduled)
        )
        seen.append((round(schedule.rate_factor, 6), schedule.exhausted))
    assert seen == [(1, False), *[(0.1, False)] * 4, (0.01, False), (0.001, True)]
    assert schedule.best.step == 3


@pytest.mark.parametrize(("monitor", "pick"), [("logloss", min), ("auc", max)])
def test_early_stopping_keeps_the_best_and_the_latest(data, tmp_path, monitor, pick):
    settings = {
        "epochs": 50,
        "validations_per_epoch": 3,
        "patience": 2,
        "table_learning_rate": 0.1,
        "keep_checkpoints": 1,
    }
    result = train(data, "deepfm", tmp_path, monitor=monitor, **SMALL, **settings)
    entries = history(tmp_path)
    best = pick(entries, key=lambda entry: entry[monitor])
    assert result.stopped_early
    assert entries[-3] == best
    assert entries[2]["epoch"] == 1
    assert {b["step"] - a["step"] for a, b in pairwise(entries)} <= {6, 7}
    assert sorted(int(path.name[5:]) for path in (tmp_path / "checkpoints").iterdir()) == [best["step"], result.steps]
    again = evaluate(tmp_path, split="valid")
    assert (
        (again.auc, again.logloss)
        == (best["auc"], best["logloss"])
        == (result.validation.auc, result.validation.logloss)
    )


def test_a_resumed_run_equals_an_unbroken_one(data, tmp_path):
    settings = SMALL | {"dropout": 0.3, "table_learning_rate": 0.2, "patience": 20}
    train(data, "deepfm", tmp_path / "whole", epochs=4, **settings)
    losses = [entry["logloss"] for entry in history(tmp_path / "whole")]
    assert losses[:5] != sorted(losses[:5], reverse=True), "the rate should drop before the last pause"
    train(data, "deepfm", tmp_path / "parts", epochs=1, max_steps=7, **settings)
    train(data, "deepfm", tmp_path / "parts", resume=True, epochs=4, max_steps=51)
    train(data, "deepfm", tmp_path / "parts", resume=True, max_steps=None)
    torch.testing.assert_close(stored_state(tmp_path / "parts"), stored_state(tmp_path / "whole"), atol=0, rtol=0)
    events = []
    finished = train(data, "deepfm", tmp_path / "parts", resume=True, report=events.append)
    assert "raise epochs (now 4)" in events[-1].text
    assert (finished.steps, finished.rows_per_s) == (76, None)


def test_resuming_as_another_job_is_refused(raw, data, run, tmp_path):
    prepare("criteo", raw, tmp_path / "other", seed=1)
    before = contents(run)
    for folder, model, settings, message in [
        (data, "fm", {}, "it is a run of deepfm"),
        (data, "deepfm", {"dim": 8}, "dim=8: the run has dim=16"),
        (data, "deepfm", {"batch_size": 64}, "batch_size=64: the run has batch_size=128"),
        (tmp_path / "other", "deepfm", {}, "not the data that it trained on"),
    ]:
        with pytest.raises(UserError, match=message):
            train(folder, model, run, resume=True, **settings)
    assert contents(run) == before


@pytest.mark.parametrize("intent", ["resume", "overwrite"])
def test_a_second_job_on_one_run_is_refused(data, tmp_path, intent):
    refusals = []

    def start_another(event):
        with pytest.raises(UserError, match="another job") as refusal:
            train(data, "lr", tmp_path, **{intent: True})
        refusals.append(refusal)

    assert train(data, "lr", tmp_path, epochs=1, report=start_another).steps == 19
    assert refusals


@pytest.mark.parametrize(
    "settings",
    [{"dense": "vector"}, {"dense": "raw", "dense_position": "last"}, {"dense": "drop"}, {"hash_buckets": 50},
     {"protocol": "bars"}, {"protocol": "autoint"}],
    ids=str,
)  # fmt: skip
def test_raw_rows_score_as_their_prepared_form_does(raw, tmp_path, settings):
    prepare("criteo", raw, tmp_path / "data", **settings)
    train(tmp_path / "data", "xdeepfm", tmp_path / "run", cin=[3, 3], epochs=1, **SMALL)
    splits = [evaluate(tmp_path / "run", split=split) for split in ("train", "valid", "test")]
    whole = evaluate(tmp_path / "run", data=raw)
    assert whole.rows == sum(split.rows for split in splits) == 3000
    assert whole.logloss == pytest.approx(sum(split.logloss * split.rows for split in splits) / 3000, abs=1e-6)


def test_deepfm_finds_the_planted_pairs_and_lr_cannot(tmp_path):
    write_synthetic_criteo(tmp_path / "rows.txt", 100_000)
    prepare("criteo", tmp_path / "rows.txt", tmp_path / "data")
    for model in ("lr", "deepfm"):
        train(tmp_path / "data", model, tmp_path / model, epochs=2)
    assert evaluate(tmp_path / "deepfm").auc > evaluate(tmp_path / "lr").auc + 0.15


def test_nan_stops_the_run_and_keeps_the_last_good_checkpoint(cli, data, tmp_path):
    diverging = {"table_optimizer": "sgd", "table_learning_rate": 300, "validations_per_epoch": 19, "patience": 99}
    settings = [
        f"--set={name}={value}"
        for name, value in (diverging | {"learning_rate_drop": 1, "checkpoint_steps": 1}).items()
    ]
    status, _, error = cli("train", data, "--model", "fm", "--out", tmp_path, *settings)
    assert status == 2
    assert "NaN" in error
    assert f"the checkpoint of step {history(tmp_path)[-1]['step']} is kept" in error
    assert all(tensor.isfinite().all() for tensor in stored_state(tmp_path).values())
    assert evaluate(tmp_path).rows == 300


def test_a_job_that_fails_at_once_leaves_the_earlier_run(data, run, tmp_path):
    shutil.copytree(run, tmp_path / "run")
    with pytest.raises(UserError, match="--overwrite"):
        train(data, "fm", tmp_path / "run")
    with pytest.raises(UserError, match="no checkpoint had been written"):
        train(data, "fm", tmp_path / "run", overwrite=True, table_optimizer="sgd", table_learning_rate=1e30)
    assert contents(tmp_path / "run") == contents(run)
    train(data, "fm", tmp_path / "run", overwrite=True, max_steps=1)
    assert [path.name for path in tmp_path.iterdir()] == ["run"]


def flip_a_byte(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)


@pytest.mark.parametrize("damage", [flip_a_byte, Path.unlink, lambda path: path.write_bytes(path.read_bytes()[:-9])])
@pytest.mark.parametrize("name", ["train/00000.parquet", "valid/00000.parquet", "vocabularies/C2.parquet"])
def test_damaged_data_is_named(cli, data, tmp_path, name, damage):
    shutil.copytree(data, tmp_path / "data")
    damage(tmp_path / "data" / name)
    status, _, error = cli("train", tmp_path / "data", "--model", "lr", "--out", tmp_path / "run")
    assert status == 2
    assert str(tmp_path / "data" / name) in error
    assert [path.name for path in tmp_path.iterdir()] == ["data"]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--model deepfm --set learning_rat=1", "did you mean 'learning_rate'"),
        ("--model deepfm --set cin=4,4", "'cin' belongs to xdeepfm, not to deepfm"),
        ("--model lr --set dim=4", "'dim' belongs to fm, ffm, deepfm"),
        ("--model deepfn", "did you mean 'deepfm'"),
        ("--model fm --set dim=0", "setting dim=0"),
        ("--model fm --set dim", "expected KEY=VALUE"),
        ("--model fm --set out=x", "unknown setting 'out'"),
        ("--model fm --set learning_rate=.nan", "setting learning_rate=nan"),
        ("--model fm --set device=cpu --set sharding=table_row_wise", "cannot run it on cpu"),
        ("--model fm --set device=cpu --set table_sharding.C3=table_row_wise", "table_sharding.C3=table_row_wise"),
        ("--model fm --set device=cpu --set table_sharding.C27=table_wise", "unknown field in table_sharding 'C27'"),
        ("--model fm --set device=cpu --set backend=local --set sharding=table_wise", "does not shard"),
        ("--model fm --set optimizer=sgd --set epsilon=1", "no effect with optimizer=sgd"),
        ("--model fm --set table_optimizer=dense --set backend=sharded", "only backend=local has it"),
        ("--model fm --set device=cpu --set table_optimizer=adam --set sharding=table_wise", "only backend=local"),
        ("--model fm --set table_optimizer=rowwise_adagrad --set sharding=column_wise", "needs whole rows"),
        ("--model fm --set table_optimizer=rowwise_adagrad --set dim=2000", "needs whole rows"),
        ("--model fm --config absent.yaml", "absent.yaml"),
        ("--model fm --resume", "is not a run"),
    ],
)
def test_bad_settings_are_refused_before_any_worker_starts(cli, data, tmp_path, monkeypatch, words, message):
    monkeypatch.setattr("rec_dist.api.training.launch", lambda *_, **__: pytest.fail("workers were started"))
    status, out, error = cli("train", data, "--workers", 2, "--out", tmp_path / "run", *words.split())
    assert (status, out) == (2, "")
    assert message in error
    assert not list(tmp_path.iterdir())


def test_set_overrides_the_config_file(cli, data, tmp_path):
    (tmp_path / "mine.yaml").write_text("dim: 4\nlearning_rate: 1e-2\nhidden: [3]\nmax_steps: 1\n")
    words = ["--config", tmp_path / "mine.yaml", "--set", "hidden=5,6", "--json"]
    status, out, _ = cli("train", data, "--model", "deepfm", "--out", tmp_path / "run", *words)
    assert (status, json.loads(out)["steps"], json.loads(out)["rows"]) == (0, 1, 300)
    recipe = json.loads((tmp_path / "run" / "run.json").read_text())["recipe"]
    assert (recipe["model_values"]["dim"], recipe["model_values"]["hidden"]) == (4, [5, 6])
    assert recipe["train"]["learning_rate"] == 0.01


@pytest.mark.parametrize("name", [*MODELS, *(name for name in shipped_configs() if name.startswith("bars/"))])
def test_shipped_configs_are_valid(data, name):
    values = read_config(name)
    recipe = Recipe.parse(name.removeprefix("bars/").removesuffix("-plus"), values)
    if issubclass(MODELS[recipe.model], CtrModel):
        refuse_idle(recipe, Schema.load(data))
    assert values.items() <= recipe.values.items()


def test_default_batch_size_grows_with_the_data():
    default_batch_size = Recipe.parse("lr", {}).model_settings.default_batch_size
    assert [default_batch_size(rows) for rows in (1, 20_000, 160_000, 36_000_000)] == [128, 128, 1024, 4096]


@pytest.mark.parametrize(
    ("model", "settings", "rates"),
    [
        ("deepfm", {"batch_size": 128}, (0.0005, 0.02)),
        ("deepfm", {"batch_size": 1024}, (0.001, 0.014)),
        ("deepfm", {"batch_size": 65_536}, (0.002, 0.01)),
        ("deepfm", {"batch_size": 4096, "learning_rate": 0.3, "table_learning_rate": 0.4}, (0.3, 0.4)),
        ("dcn", {"batch_size": 4096}, (0.002, 0.02)),
        ("fm", {"batch_size": 4096}, (0.0005, 0.02)),
        ("din", {"batch_size": 4096}, (0.001, 0.2)),
    ],
)
def test_default_rates_follow_the_batch_size(data, model, settings, rates):
    resolved = Recipe.parse(model, settings).resolved(data, Schema.load(data)).train
    assert (resolved.learning_rate, resolved.table_learning_rate) == rates
