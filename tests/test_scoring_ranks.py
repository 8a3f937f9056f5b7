"""Raw rows on several ranks with sharded tables, against one worker."""

import gzip
import json
import os
from functools import partial
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest
from shop import HOSTILE_COLUMN, shop_rows
from tables import save

import rec_dist
from rec_dist import UserError
from rec_dist.core.ranks import Ranks
from rec_dist.core.schema import Field, Source
from rec_dist.core.storage import files_under, locate
from rec_dist.engine.runs import Run
from rec_dist.preparation import text
from rec_dist.preparation.parsing import Parser
from rec_dist.reports import comparing
from rec_dist.serving import raw_rows, scoring
from rec_dist.serving.evaluating import Trial
from rec_dist.serving.raw_rows import RawRows

COUNTS = Path("/proc/self/io")


def in_small_blocks(work, ranks, report):
    with patch.object(text, "BLOCK_BYTES", 60_000), patch.object(raw_rows, "SCORING_BATCH_SIZE", 100):
        return work(ranks, report)


def prediction(run, raw, out, keep=(), workers=3, **settings):
    opened = Run.open(run)
    job = scoring.scoring_job(opened, opened.folder, workers, "cpu", **settings)
    work = partial(scoring.predict, opened, job, RawRows.find([raw], workers), out, out.suffix, keep)
    return partial(in_small_blocks, work)


def assert_same_scores(found, expected):
    assert found.drop_columns("score").equals(expected.drop_columns("score"))
    assert found["score"].to_pylist() == pytest.approx(expected["score"].to_pylist(), abs=1e-6)


@pytest.fixture(scope="module")
def mixed(tmp_path_factory):
    """A folder of files in each format and of very different sizes, one with values that span lines."""
    folder, rows = tmp_path_factory.mktemp("mixed"), shop_rows(2400, first_day=7)
    rows = [row | {"note": f'{n}, "as\nwritten"' if n % 3 else ""} for n, row in enumerate(rows)]
    for name, part in {"0.parquet": rows[:5], "1.csv": rows[5:1500], "2.csv.gz": rows[1500:2000]}.items():
        save(folder / name, [row | {"tags": []} for row in part] if "csv" in name else part)
    (folder / "3.csv").touch()
    save(folder / "4.jsonl", rows[2000:])
    return folder


def test_scores_and_kept_columns_are_one_workers(pool, shop, mixed, tmp_path):
    keep = ["note", "user"]
    written = rec_dist.predict(shop / "fm", mixed, tmp_path / "1.csv", keep=keep)
    assert (written.rows, written.unseen) == (2400, {"device": 25})
    assert pool.run(3, prediction(shop / "fm", mixed, tmp_path / "3.csv", keep, sharding="table_wise")) == [written] * 3
    options = pyarrow.csv.ParseOptions(newlines_in_values=True)
    found, expected = (pyarrow.csv.read_csv(tmp_path / f"{n}.csv", parse_options=options) for n in (3, 1))
    assert_same_scores(found, expected)
    assert found["note"].to_pylist()[-2:] == ['2398, "as\nwritten"', '2399, "as\nwritten"']


def test_ranks_without_rows_still_serve_their_tables(pool, tmp_path):
    (tmp_path / "log.txt").write_text("".join(f"u{n} a b c d e{n % 2} f\n" for n in range(20)))
    rec_dist.prepare("sequences", tmp_path / "log.txt", tmp_path / "data", protocol="din", min_count=1)
    rec_dist.train(tmp_path / "data", "dien", tmp_path / "run", max_steps=1, dim=8, table_optimizer="dense")
    raw = save(tmp_path / "in.parquet", [{"item": "f", "history": list("abc"[:n])} for n in range(4)])
    pool.run(3, prediction(tmp_path / "run", raw, tmp_path / "3.parquet", ["history"], sharding="table_wise"))
    rec_dist.predict(tmp_path / "run", raw, tmp_path / "1.parquet", keep=["history"])
    assert_same_scores(*(pq.read_table(tmp_path / f"{n}.parquet") for n in (3, 1)))


def test_metrics_slices_and_warnings_are_one_workers(pool, shop, mixed):
    runs, by = comparing.named_runs([shop / "lr", shop / "fm"]), [HOSTILE_COLUMN, "device", "price"]
    trials = {name: Trial.of(run, None, mixed, by, 3, device="cpu") for name, run in runs.items()}
    shared = pool.run(3, partial(in_small_blocks, partial(comparing.compare, trials)))[0]
    alone, metrics = (
        rec_dist.compare([shop / "lr", shop / "fm"], data=mixed),
        rec_dist.evaluate(shop / "fm", data=mixed, by=by),
    )
    assert shared.warnings == alone.warnings != []
    assert [gap.interval for gap in shared.differences] == [
        pytest.approx(gap.interval, abs=1e-5) for gap in alone.differences
    ]
    assert (shared.lead.rows, shared.lead.groups) == (metrics.rows, metrics.groups)
    assert shared.lead.values == pytest.approx(metrics.values, abs=1e-6)
    for column in by:
        assert [(value, part.values) for value, part in shared.lead.slices[column]] == [
            (value, pytest.approx(part.values, abs=1e-6)) for value, part in metrics.slices[column]
        ]


def refusal(work, ranks, report):
    with pytest.raises(UserError) as refused:
        work(ranks, report)
    return str(refused.value)


def test_faults_name_their_file_and_line(pool, raw, run, shop, tmp_path):
    lines = raw.read_text().splitlines(keepends=True)
    (tmp_path / "bad.txt").write_text("".join([*lines[:2500], "1\t2\n", *lines[2500:]]))
    (tmp_path / "bad.txt.gz").write_bytes(gzip.compress((tmp_path / "bad.txt").read_bytes(), 1))
    (tmp_path / "empty.txt").touch()
    for trained, file, keep, message in [
        (run, tmp_path / "bad.txt", [], "bad.txt, line 2501, column I2"),
        (run, tmp_path / "bad.txt.gz", [], "bad.txt.gz, line 2501, column I2"),
        (run, tmp_path / "empty.txt", [], "empty.txt, line 1: the file has no rows"),
        (shop / "lr", save(tmp_path / "in.jsonl", shop_rows(900)), ["nte"], "no column nte"),
    ]:
        errors = pool.run(3, partial(refusal, prediction(trained, file, tmp_path / "out.csv", keep, backend="local")))
        assert [message in error for error in errors] == [True] * 3


@pytest.mark.skipif(not COUNTS.exists(), reason="only Linux counts the bytes that a process reads")
@pytest.mark.parametrize("name", ["in.txt", "in.parquet", "*.gz"])
def test_each_rank_reads_about_its_share(raw, tmp_path, name):
    if name == "in.txt":
        (tmp_path / name).write_bytes(raw.read_bytes() * 100)
    elif name == "in.parquet":
        pq.write_table(pa.table({"C1": np.random.default_rng(0).random(300_000)}), tmp_path / name, 10_000)
    else:
        for number in range(20):
            (tmp_path / f"{number}.gz").write_bytes(gzip.compress(raw.read_bytes() * 5, 0))
    rows, parser = RawRows.find([tmp_path / name], 3), Parser(Source(), [Field(name="C1", kind="category")], False)
    next(rows.own_blocks(parser, Ranks()))  # loads what reading needs
    for rank in range(3):
        before = int(COUNTS.read_text().split()[1])
        assert all(rows.own_blocks(parser, Ranks(rank, 3)))
        assert int(COUNTS.read_text().split()[1]) - before == pytest.approx(sum(rows.sizes) / 3, rel=0.25)


def test_runs_rows_and_outputs_may_be_in_an_object_store(s3, shop, mixed, tmp_path):
    for folder in (shop / "lr", shop / "fm", mixed):
        for path in files_under(folder):
            (locate(s3) / folder.name / path.relative_to(folder)).write_bytes(path.read_bytes())
    runs, raw = [f"{s3}/lr", f"{s3}/fm"], f"{s3}/{mixed.name}"
    assert rec_dist.predict(runs[1], raw, f"{s3}/out.csv", keep=["note"]).rows == 2400
    rec_dist.predict(shop / "fm", mixed, tmp_path / "out.csv", keep=["note"])
    assert locate(f"{s3}/out.csv").read_bytes() == (tmp_path / "out.csv").read_bytes()
    [comparison] = rec_dist.report(runs, f"{s3}/page.html", data=raw)
    assert [entry.run for entry in comparison.entries] == ["fm", "lr"]
    assert rec_dist.evaluate(shop / "fm", data=mixed).text("auc").split()[0] in locate(f"{s3}/page.html").read_text()
    assert {path.name for path in locate(s3).iterdir()} == {"lr", "fm", mixed.name, "out.csv", "page.html"}

    rows, parser = RawRows.find([locate(raw)], 3), Parser(Source(format="table"), [], False)
    blocks = [block for rank in range(3) for block in rows.own_blocks(parser, Ranks(rank, 3), ["note"])]
    notes = [note for block in blocks for note in block.kept(["note"])["note"].to_pylist() if note]
    assert [int(note.partition(",")[0]) for note in notes] == [n for n in range(2400) if n % 3]


def test_workers_find_files_from_another_working_directory(pool, raw, run, monkeypatch):
    monkeypatch.chdir(raw.parent)  # the pool's processes stay where they are
    trial = Trial.of(Run.open(run), None, Path(raw.name), [], 2, device="cpu", backend="local")
    monkeypatch.undo()
    metrics = pool.run(2, trial.evaluate)[0]
    assert (metrics.rows, metrics.origin.file) == (3000, raw.name)


def test_only_settings_of_tables_and_workers_are_taken(cli, run):
    sharded = json.loads(cli("evaluate", run, "--set=backend=sharded", "--json")[1])
    assert sharded["auc"] == pytest.approx(rec_dist.evaluate(run).auc, abs=1e-6)
    status, _, error = cli("evaluate", run, "--set=dim=4")
    assert (status, "unknown setting for scoring 'dim'" in error) == (2, True)


def test_workers_cannot_share_a_pipe(run, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(UserError, match="pass --workers 1"):
        rec_dist.predict(run, tmp_path / "pipe", tmp_path / "out.csv", workers=2)
