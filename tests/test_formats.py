"""Folders that were written earlier still open. See kept_formats/write.py."""

import json
import re
import shutil

import pytest
import torch
from kept_formats.write import HERE, MODELS, STEPS, ad_rows, scores_of
from safetensors.torch import load_file
from samples import vocabulary

import rec_dist
from rec_dist.core.records import FORMAT_VERSION

RUNS = [(kind, model) for kind in MODELS for model in MODELS[kind]]


@pytest.fixture
def kept(tmp_path):
    return shutil.copytree(HERE / f"v{FORMAT_VERSION}", tmp_path / "kept")


@pytest.mark.parametrize(("kind", "model"), RUNS)
def test_a_kept_run_and_its_export_score_as_they_did_and_it_resumes(kept, kind, model):
    run = kept / kind / model
    expected = json.loads(run.with_suffix(".json").read_text())
    assert len(set(expected["scores"])) > 1
    for folder in (run, run.with_name(f"{model}-export")):
        found = scores_of(kind, folder)
        assert found["scores"] == pytest.approx(expected["scores"], abs=1e-5)
        assert found.get("items") == expected.get("items")
    figures = rec_dist.evaluate(run).as_dict()
    assert {name: figures[name] for name in expected["test"]} == pytest.approx(expected["test"], abs=1e-5)
    assert not rec_dist.audit(kept / kind / "data").findings

    events = []
    result = rec_dist.train(kept / kind / "data", model, run, resume=True, max_steps=STEPS + 2, report=events.append)
    assert result.steps == STEPS + 2
    assert f"resuming after step {STEPS}" in [getattr(event, "text", None) for event in events]


def test_kept_counts_carry_over(kept, tmp_path):
    schema = rec_dist.prepare("table", ad_rows("cde"), tmp_path / "next", like=kept / "days/data", extend=True)
    assert vocabulary(tmp_path / "next", "ad") == ["a", "b", "c"]
    assert schema.fields[0].first_size == 3


@pytest.mark.parametrize(("kind", "model"), RUNS)
def test_a_kept_run_starts_another(kept, tmp_path, kind, model):
    parent, run = kept / kind / model, tmp_path / "run"
    rec_dist.train(kept / kind / "data", model, run, init=parent, max_steps=1, table_learning_rate=1e-30)
    step = json.loads((run / "run.json").read_text())["parent"]["step"]
    stored = parent / f"checkpoints/step-{step:010}", run / f"checkpoints/step-{1:010}"
    before, now = (load_file(folder / "tables-0-0.safetensors") for folder in stored)
    assert all(name.startswith("values/") for name in before)
    torch.testing.assert_close(now, before, rtol=0, atol=1e-20)


@pytest.mark.parametrize(
    ("file", "command"),
    [
        ("data/schema.json", "train data --model fm --out new"),
        ("data/schema.json", "prepare table rows.csv --like data --out new"),
        ("deepfm/run.json", "evaluate deepfm"),
        ("deepfm/run.json", "train data --model deepfm --out new --init deepfm"),
        ("deepfm/run.json", "train data --model deepfm --out deepfm --resume"),
        ("deepfm/schema.json", "predict deepfm rows.csv --out scores.csv"),
        (f"deepfm/checkpoints/step-{STEPS:010}/index.json", "export deepfm --out new"),
        ("gbdt-lr/trees.json", "evaluate gbdt-lr"),
        ("deepfm-export/export.json", "predict deepfm-export rows.csv --out scores.csv"),
    ],
)
def test_a_newer_version_is_refused_by_name(cli, kept, monkeypatch, file, command):
    monkeypatch.chdir(kept / "clicks")
    path, newer = kept / "clicks" / file, FORMAT_VERSION + 1
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format_version": newer, "a new key": 1}))
    status, _, error = cli(*command.split())
    assert status == 2
    assert re.search(f"{file} has format version {newer}; this rec-dist reads up to {FORMAT_VERSION}", error), error
