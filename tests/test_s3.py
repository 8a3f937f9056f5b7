"""Everything on a real S3 server, against the same on a disk."""

import json
import pickle
import threading

import pytest
import torch
from samples import stored_state

import rec_dist
from rec_dist import UserError
from rec_dist.core import s3 as objects
from rec_dist.core.outputs import check_replaceable, staged_file, staged_folder
from rec_dist.core.progress import Progress
from rec_dist.core.storage import files_under, locate, name_within
from rec_dist.engine.logs import read_log
from rec_dist.engine.runs import Run


def contents(folder):
    return {name_within(path, folder): path.read_bytes() for path in files_under(folder)}


def write_folder(out, files):
    with staged_folder(out, "marker") as staging:
        for name, content in files.items():
            (staging / name).write_bytes(content)


def test_names():
    path = locate("s3://bucket/a//b/../c d.csv.gz/")
    assert (str(path), path.suffixes, str(path.parent.parent.parent)) == (
        "s3://bucket/a/c d.csv.gz",
        [".csv", ".gz"],
        "s3://bucket",
    )
    assert pickle.loads(pickle.dumps(path)) == path
    for name in ("gs://bucket/a", "s3:/bucket/a", "s3://", "s3://bucket/.."):
        with pytest.raises(UserError, match="expected a local path"):
            locate(name)


def test_an_old_folder_is_lost_only_once_the_new_one_is_whole(s3, monkeypatch):
    out, old, new = locate(s3), {"marker": b"1", "part/a": b"a", "part/b": b"b"}, {"marker": b"2", "part/a": b"A"}
    write_folder(out, old)
    with pytest.raises(UserError, match="--overwrite"):
        check_replaceable(out, False, "marker", ["part/*"])
    with pytest.raises(TypeError):
        write_folder(out, new | {"part/c": None})
    assert contents(out) == old
    with monkeypatch.context() as patch:
        patch.setattr(objects.S3Path, "copy", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            write_folder(out, new)
    assert not (out / "marker").exists()
    assert [contents(marker.parent) for marker in out.glob(".partial-*/marker")] == [new]
    check_replaceable(out, False, "marker", ["part/*"])
    write_folder(out, new)
    assert contents(out) == new
    (out / "mine.txt").write_text("")
    with pytest.raises(UserError, match=r"holds mine\.txt"):
        check_replaceable(out, True, "marker", ["part/*"])


@pytest.mark.parametrize("largest_copy", [1, 1 << 30])
def test_a_file_appears_whole_or_not_at_all(s3, monkeypatch, largest_copy):
    monkeypatch.setattr(objects, "_LARGEST_COPY", largest_copy)

    def write(content, fail):
        with staged_file(locate(s3) / "a b+%.gz", overwrite=True) as staging:
            staging.write_bytes(content)
            assert not fail

    write(b"old", fail=False)
    with pytest.raises(AssertionError):
        write(b"new", fail=True)
    assert contents(locate(s3)) == {"a b+%.gz": b"old"}


def test_the_commands_give_on_s3_what_they_give_on_a_disk(cli, raw, s3, tmp_path):
    def outputs(root):
        (locate(root) / "rows.txt").write_bytes(raw.read_bytes())
        (locate(root) / "lines.txt").write_text("".join(f"u{n} {n % 9} {n % 7} {n % 5} {n % 4}\n" for n in range(99)))
        (locate(root) / "users.txt").write_text("u3\nu50\n")
        printed = []
        for line in [
            "prepare criteo @/rows.txt --out @/data",
            "train @/data --model fm --out @/run --set max_steps=3",
            "train @/data --model deepfm --out @/run --set hidden=8 --set max_steps=13 --overwrite",
            "train @/data --model deepfm --out @/run --resume --set max_steps=30",
            "evaluate @/run",
            "predict @/run @/rows.txt --out @/scores.csv",
            "report @/run --out @/report.html",
            "prepare sequences @/lines.txt --protocol comirec --set min_count=1 --out @/sequences",
            "train @/sequences --model comirec-sa --out @/retriever --set max_steps=3",
            "recommend @/retriever --users @/users.txt --top 3",
        ]:
            status, out, error = cli(*line.replace("@", root).split(), "--json")
            assert status == 0, (line, error)
            if line.startswith(("evaluate", "recommend")):
                printed.append(json.loads(out))
        files = contents(locate(root))
        assert b"deepfm" in files["report.html"]
        names = sorted(name for name in files if not ("tfevents" in name or "checkpoints" in name))
        exact = {name: files[name] for name in files if name.startswith(("data/", "sequences/", "scores"))}
        losses = [(entry["step"], entry["loss"]) for entry in read_log(locate(root) / "run", "train", 30)]
        return printed, names, exact, losses, sum("tfevents" in name for name in files)

    assert outputs(s3) == outputs(str(tmp_path))
    torch.testing.assert_close(stored_state(f"{s3}/run"), stored_state(tmp_path / "run"), atol=0, rtol=0)


def test_an_uploaded_run_seeks_its_data_in_no_other_bucket(run, data, s3, monkeypatch):
    opened, asked, is_file = Run.open(run), [], objects.S3Path.is_file
    monkeypatch.setattr(objects.S3Path, "is_file", lambda path: asked.append(str(path)) or is_file(path))
    for way in ("../data", "../" * len(locate(s3).parts) + "data"):
        assert (
            Run(locate(s3), opened.file.model_copy(update={"data_from_run": way}), opened.schema).find_data(None)
            == data
        )
    assert asked == [str(locate(s3).parent / "data/schema.json")]


def test_a_failed_overwrite_puts_the_earlier_run_back(data, s3):
    rec_dist.train(data, "lr", s3, max_steps=2)
    before = contents(locate(s3))
    with pytest.raises(UserError, match="no checkpoint had been written"):
        rec_dist.train(data, "fm", s3, overwrite=True, table_optimizer="sgd", table_learning_rate=1e30)
    assert contents(locate(s3)) == before


def test_a_job_outlasts_a_store_that_is_down_for_ten_seconds(raw, data, s3, s3_server, tmp_path):
    settings, back = {"epochs": 3, "checkpoint_steps": 10, "patience": 99}, threading.Timer(10, s3_server.start)

    def bring_down(event):
        if isinstance(event, Progress) and event.done == 19:
            s3_server.stop()
            back.start()

    rec_dist.prepare("criteo", raw, f"{s3}/data")
    try:
        rec_dist.train(f"{s3}/data", "fm", f"{s3}/run", report=bring_down, **settings)
    finally:
        back.join()
    rec_dist.train(data, "fm", tmp_path, **settings)
    torch.testing.assert_close(stored_state(f"{s3}/run"), stored_state(tmp_path), atol=0, rtol=0)
    assert Run.open(locate(f"{s3}/run")).state.history == Run.open(tmp_path).state.history
