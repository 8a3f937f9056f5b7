import json
import re
from collections import defaultdict

import numpy as np
import pytest
from scipy.stats import entropy
from shop import HOSTILE_COLUMN, HOSTILE_VALUES, prepare_shop, scored_rows, shop_rows
from sklearn.metrics import log_loss, roc_auc_score

from rec_dist import UserError, evaluate, predict, prepare, train
from rec_dist.engine.runs import Run
from rec_dist.serving.evaluating import Trial


def plain(metric, rows):
    labels, scores, weights = ([row[name] for row in rows] for name in ("label", "score", "weight"))
    return metric(labels, scores, sample_weight=weights)


def divided(rows, key):
    parts = defaultdict(list)
    for row in rows:
        parts[key(row)].append(row)
    return parts


def test_gauc_goes_by_the_group_column_and_entropy_by_weighted_training_rows(shop, tmp_path):
    rows = scored_rows(shop / "fm", shop / "test.parquet", tmp_path)
    users = divided(rows, lambda row: row["user"])
    alone = users.pop(None)
    mixed = [own for own in users.values() if len({row["label"] for row in own}) == 2]
    gauc = np.average(
        [plain(roc_auc_score, own) for own in mixed], weights=[sum(r["weight"] for r in own) for own in mixed]
    )
    trained = shop_rows()[:2100]
    rate = np.average([row["label"] for row in trained], weights=[row["weight"] for row in trained])
    for metrics in (evaluate(shop / "fm"), evaluate(shop / "fm", data=shop / "test.parquet")):
        assert (metrics.rows, metrics.groups) == (len(rows), len(users) + len(alone))
        assert metrics.gauc == pytest.approx(gauc, abs=1e-6)
        assert metrics["normalised_entropy"] == pytest.approx(
            plain(log_loss, rows) / entropy([rate, 1 - rate]), abs=1e-6
        )


@pytest.mark.parametrize(("raw", "watch"), [(False, "(rare or unseen)"), (True, "watch")])
def test_slices_are_named_in_raw_values(shop, tmp_path, raw, watch):
    rows = scored_rows(shop / "fm", shop / "test.parquet", tmp_path)
    keys = {
        "device": lambda row: {None: "(missing)", "watch": watch}.get(row["device"], row["device"]),
        HOSTILE_COLUMN: lambda row: row[HOSTILE_COLUMN],
        "when_weekday": lambda row: f"{row['when']:%a}",
    } | ({"weight": lambda row: f"{row['weight']:g}"} if raw else {})
    metrics = evaluate(shop / "fm", by=list(keys), data=shop / "test.parquet" if raw else None)
    for column, key in keys.items():
        expected = divided(rows, key)
        assert {value: part.rows for value, part in metrics.slices[column]} == {v: len(r) for v, r in expected.items()}
        for value, part in metrics.slices[column]:
            one_class = column == "weight"
            assert part.auc == (None if one_class else pytest.approx(plain(roc_auc_score, expected[value]), abs=1e-6))


def holds(name, number):
    if number is None:
        return name.startswith("(missing)")
    ranges = re.findall(r"([(\[])(\S+), (\S+)([)\]])", name)
    return any(
        float(low) < number < float(high)
        or (number, opening) == (float(low), "[")
        or (number, closing) == (float(high), "]")
        for opening, low, high, closing in ranges
    )


@pytest.mark.parametrize("transform", ["quantile", "log", "squared_log", "none"])
def test_a_numbers_slices_are_the_ranges_that_they_name(tmp_path, transform):
    prepare_shop(tmp_path, tmp_path / "data", dense_transform=transform, min_count=1)
    train(tmp_path / "data", "lr", tmp_path / "run", max_steps=1)
    slices = evaluate(tmp_path / "run", split="train", by="price").slices["price"]
    prices = [row["price"] for row in shop_rows()[:2100] if row["weight"]]
    assert [part.rows for _, part in slices] == [sum(holds(name, price) for price in prices) for name, _ in slices]
    assert (holds(slices[0][0], min(filter(None, prices))), slices[-1][0]) == (True, "(missing)")


def test_slices_are_the_same_on_several_ranks(pool, shop):
    trial = Trial.of(Run.open(shop / "fm"), None, None, ["item"], 3, device="cpu", backend="local")
    shared, alone = pool.run(3, trial.evaluate)[0], evaluate(shop / "fm", by="item")
    assert shared.groups == alone.groups
    assert [(value, part.values) for value, part in shared.slices["item"]] == [
        (value, pytest.approx(part.values, abs=1e-6)) for value, part in alone.slices["item"]
    ]


def test_what_cannot_be_sliced_is_refused(shop, retrievers):
    for run, options, message in [
        (shop / "fm", {"by": "devise"}, "did you mean 'device'"),
        (shop / "fm", {"by": "tags"}, "it holds lists"),
        (shop / "fm", {"by": "when"}, "pass raw rows with --data"),
        (shop / "fm", {"by": "devise", "data": shop / "test.parquet"}, "no column devise"),
        (retrievers / "kgat", {"by": "item"}, "a retrieval model has none"),
    ]:
        with pytest.raises(UserError, match=message):
            evaluate(run, **options)


def test_a_retrieval_run_scores_no_raw_rows(raw, retrievers, tmp_path):
    with pytest.raises(UserError, match="use `rec-dist recommend`"):
        evaluate(retrievers / "kgat", data=raw)
    with pytest.raises(UserError, match="use `rec-dist recommend`"):
        predict(retrievers / "kgat", raw, tmp_path / "out.csv")


def test_a_split_in_which_no_user_has_a_new_item_is_refused(tmp_path):
    (tmp_path / "raw").mkdir()
    for name, text in {"train": "0 0 1 2\n1 1 2 3\n", "test": "0 1\n", "kg_final": "0 0 4\n"}.items():
        (tmp_path / "raw" / f"{name}.txt").write_text(text)
    prepare("kgat", tmp_path / "raw", tmp_path / "data")
    train(tmp_path / "data", "bpr-mf", tmp_path / "run", epochs=1)
    with pytest.raises(UserError, match="no user is left"):
        evaluate(tmp_path / "run")


def test_slices_reach_a_terminal_as_text_and_json_whole(cli, shop):
    text = cli("evaluate", shop / "fm", "--by", HOSTILE_COLUMN)[1]
    assert all(line.isprintable() for line in text.split("\n"))
    assert r"\x1b[31mred\u202e[bold]" in text
    slices = json.loads(cli("evaluate", shop / "fm", "--by", HOSTILE_COLUMN, "--json")[1])["slices"][HOSTILE_COLUMN]
    assert {part["value"] for part in slices} == set(HOSTILE_VALUES)
    assert all(part["intervals"]["auc"][0] < part["auc"] < part["intervals"]["auc"][1] for part in slices)


def test_every_result_names_its_split(cli, shop, tmp_path):
    runs, raw = [shop / "lr", shop / "fm"], shop / "test.parquet"
    training = ["train", shop / "data", "--model=lr", "--set=max_steps=1", "--overwrite", "--out", tmp_path / "run"]
    for words, text, origin in [
        (training, "valid (time split)", {"split": "valid", "split_name": "time"}),
        (["evaluate", runs[0]], "test (time split)", {"split": "test", "split_name": "time"}),
        (["evaluate", runs[0], "--data", raw], f"raw rows of {raw}", {"split": "raw", "file": str(raw)}),
        (["compare", *runs, "--split=valid"], "valid (time split)", {"split": "valid", "split_name": "time"}),
        (["report", *runs, "--overwrite", "--out", tmp_path / "a.html"], "test (time split)", {"split_name": "time"}),
    ]:
        assert text in cli(*words)[1]
        result = json.loads(cli(*words, "--json")[1])
        assert origin.items() <= result.get("comparisons", [result])[0].items()
