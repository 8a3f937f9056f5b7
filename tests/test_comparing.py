import json
import shutil
from functools import partial
from itertools import permutations

import numpy as np
import pytest
from samples import contents, stored_state
from scipy import stats
from scipy.special import expit
from shop import prepare_shop, shop_rows
from tables import save, without

from rec_dist import UserError, compare, evaluate, prepare, report, train
from rec_dist.core.progress import silent
from rec_dist.core.ranks import Ranks
from rec_dist.engine.runs import Run, RunFile
from rec_dist.metrics.estimates import Sample
from rec_dist.metrics.scores import ClickEstimates, Scores
from rec_dist.reports import comparing
from rec_dist.reports.differences import differences
from rec_dist.serving.evaluating import Trial


def rivals(rng, blurs):
    """Models that see the same signal through their own noise, part of which is the same within a group."""
    groups = np.arange(50).repeat(8)
    signal = rng.normal(size=len(groups))
    labels = rng.random(len(groups)) < expit(2 * signal)
    noises = (rng.normal(size=(len(blurs), 50))[:, groups] + rng.normal(size=(len(blurs), len(groups)))) / 2
    scores = [
        Scores(np.float32(signal + blur * noise), labels, None, groups)
        for blur, noise in zip(blurs, noises, strict=True)
    ]
    estimates = [dict(ClickEstimates.of(one, Ranks()).headline()) for one in scores]
    return {metric: {str(n): own[metric] for n, own in enumerate(estimates)} for metric in ("auc", "gauc", "logloss")}


def test_equally_good_models_differ_beyond_noise_5_times_in_100():
    rng = np.random.default_rng(0)
    trials = [rivals(rng, [1, 1, 1]) for _ in range(600)]
    for metric in trials[0]:
        of_two = np.mean(
            [differences(metric, dict(list(trial[metric].items())[:2]))[0].beyond_noise for trial in trials]
        )
        of_three = np.mean([any(gap.beyond_noise for gap in differences(metric, trial[metric])) for trial in trials])
        assert 0.025 < of_two < 0.07
        assert 0.02 < of_three < 0.07


def test_pairing_finds_a_difference_that_lies_within_both_intervals():
    estimates = rivals(np.random.default_rng(0), [0.7, 0])["auc"]
    [gap], [(_, high)], [(low, _)] = differences("auc", estimates), *(e.intervals(True) for e in estimates.values())
    assert low < high
    assert (gap.run, gap.against, gap.beyond_noise) == ("0", "1", True)


def test_means_are_tested_as_by_students_paired_test_and_holms_rule():
    rng = np.random.default_rng(1)
    values = {name: rng.uniform(size=400) + lead for name, lead in zip("abc", [0.06, 0.02, 0], strict=True)}
    gaps = differences("recall@5", {name: Sample(Ranks(), 400).ratio(own) for name, own in values.items()})
    tests = [stats.ttest_rel(values[gap.run], values[gap.against]) for gap in gaps]
    for gap, test in zip(gaps, tests, strict=True):
        assert gap.interval == pytest.approx(tuple(test.confidence_interval()), abs=1e-5)
    p = sorted(test.pvalue for test in tests)
    assert sorted(gap.p_value for gap in gaps) == pytest.approx(
        np.maximum.accumulate(np.multiply(p, [3, 2, 1])), rel=0.01
    )


def assert_same_differences(one, other):
    assert len(one.differences) == 3
    for gap, same in zip(one.differences, other.differences, strict=True):
        assert (gap.metric, gap.run, gap.against) == (same.metric, same.run, same.against)
        assert [gap.difference, *gap.interval] == pytest.approx([same.difference, *same.interval], abs=1e-5)


def test_rows_pair_whatever_their_order_encoding_and_ranks(pool, shop, tmp_path):
    prepare_shop(tmp_path, tmp_path / "data", hash_buckets=50, seed=3, group=None)
    train(tmp_path / "data", "lr", tmp_path / "hashed", epochs=1)
    runs = [tmp_path / "hashed", shop / "fm"]
    prepared = compare(runs)
    assert prepared.warnings == ["the runs' data differ in --group: all are grouped by user here"]
    assert_same_differences(prepared, compare(runs, data=shop / "test.parquet"))
    opened = comparing.named_runs(runs)
    trials = {name: Trial.of(run, None, None, [], 3, device="cpu", backend="local") for name, run in opened.items()}
    assert_same_differences(prepared, pool.run(3, partial(comparing.compare, trials))[0])


def test_the_table_has_quality_speed_and_size(cli, shop):
    result = json.loads(cli("compare", shop / "lr", shop / "fm", "--json")[1])
    assert [entry["run"] for entry in result["runs"]] == ["fm", "lr"]
    text = cli("compare", shop / "lr", shop / "fm")[1]
    for entry in result["runs"]:
        run = shop / entry["run"]
        assert entry["auc"] == pytest.approx(evaluate(run).auc, abs=1e-12)
        weights = [tensor for name, tensor in stored_state(run).items() if name.startswith("table/") or "/" not in name]
        assert entry["bytes"] == 4 * entry["parameters"] == 4 * sum(tensor.numel() for tensor in weights)
        assert all(
            cell in text for cell in (f"{entry['auc']:.4f}", f"{entry['rows_per_s']:,.0f}", f"{entry['parameters']:,}")
        )
    gap = result["differences"][0]
    assert (gap["metric"], gap["run"], gap["beyond_noise"]) == ("auc", "lr", True)
    assert f"{gap['difference']:+.4f} worse" in text


def test_a_run_does_not_differ_from_its_copy(shop, tmp_path):
    shutil.copytree(shop / "lr", tmp_path / "copy")
    gaps = compare([shop / "lr", tmp_path / "copy"]).differences
    assert {(gap.difference, gap.p_value, gap.beyond_noise, str(gap)) for gap in gaps} == {(0, 1, False, "the same")}


def test_the_first_run_is_the_best_where_figures_tie(shop, tmp_path):
    two = save(tmp_path / "two.parquet", [shop_rows(3)[1] | {"label": label} for label in (0, 1)])
    for runs in permutations([shop / "lr", shop / "fm"]):
        comparison = compare(runs, data=two)
        assert [comparison.standing(entry, "auc") for entry in comparison.entries] == ["best", "the same"]


def test_retrieval_runs_are_paired_by_user_at_all_their_cutoffs(pool, retrievers):
    runs = [retrievers / "bpr-mf", retrievers / "kgat"]
    comparison, opened = compare(runs), comparing.named_runs(runs)
    assert {"recall@5", "recall@10"} <= comparison.lead.values.keys()

    def trials(workers):
        settings = {"device": "cpu", "backend": "local", "cutoffs": [5, 10]}
        return {name: Trial.of(run, None, None, [], workers, **settings) for name, run in opened.items()}

    by_user = {name: trial.score(Ranks(), silent).outcomes.values for name, trial in trials(1).items()}
    for gap in comparison.differences:
        test = stats.ttest_rel(by_user[gap.run][gap.metric], by_user[gap.against][gap.metric])
        assert gap.interval == pytest.approx(tuple(test.confidence_interval()), abs=0.05 * np.ptp(gap.interval))
    assert_same_differences(comparison, pool.run(2, partial(comparing.compare, trials(2)))[0])


def test_baselines_have_intervals_and_other_data_does_not_set_the_cutoffs(retrievers, tmp_path):
    by_user = Trial.of(Run.open(retrievers / "bpr-mf"), None, None, [], 1, device="cpu").score(Ranks(), silent).outcomes
    expected = stats.ttest_1samp(by_user.popularity["recall@10"], 0).confidence_interval()
    (tmp_path / "in.txt").write_text("".join(f"u{n} a b c d e{n % 2} f\n" for n in range(20)))
    prepare("sequences", tmp_path / "in.txt", tmp_path / "data", protocol="comirec")
    train(tmp_path / "data", "comirec-sa", tmp_path / "run", max_steps=1, cutoffs=[2])
    graph, sequences = report([retrievers / "bpr-mf", tmp_path / "run"], tmp_path / "page.html")
    assert (graph.lead.watched, sequences.lead.watched) == ("recall@10", "recall@2")
    found = graph.lead.as_dict()["popularity"]["intervals"]["recall@10"]
    assert found == pytest.approx(tuple(expected), abs=0.15 * np.ptp(expected))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"ratios": "6,1,3"}, "different test rows"),
        ({"split": "random"}, "different test rows"),
        ({"weight": None}, "differ in the labels or weights"),
    ],
)
def test_runs_with_other_test_rows_are_refused(shop, tmp_path, settings, message):
    prepare_shop(tmp_path, tmp_path / "data", **settings)
    train(tmp_path / "data", "lr", tmp_path / "run", max_steps=1)
    with pytest.raises(UserError, match=message):
        compare([shop / "lr", tmp_path / "run"])


def test_too_few_or_unlike_runs_are_refused(shop, retrievers):
    for runs, message in [
        ([shop / "lr"], "two runs or more"),
        ([shop / "lr", shop / "fm" / ".." / "lr"], "each run once"),
        ([shop / "lr", retrievers / "kgat"], "different test rows"),
    ]:
        with pytest.raises(UserError, match=message):
            compare(runs)


def test_raw_rows_from_a_period_that_a_run_has_learnt_from_get_a_warning(shop, tmp_path):
    runs = [shutil.copytree(shop / model, tmp_path / model) for model in ("lr", "fm")]
    later = save(tmp_path / "later.parquet", shop_rows(100, first_day=30))
    assert compare(runs, data=later).warnings == []
    warning = compare(runs, data=shop / "log.parquet").warnings[0]
    assert warning.startswith("2,400 of 3,000 rows are from the period that lr has learnt from")
    assert "(2024-03-01 00:00:00 to 2024-03-09 07:55:00)" in warning
    earlier = save(tmp_path / "earlier.parquet", shop_rows(100, first_day=0)[:1] + shop_rows(99, first_day=30))
    assert "1 of 100 rows are from" in compare(runs, data=earlier).warnings[1]

    # As if fm had started from a run on the later rows.
    file, month = RunFile.load(runs[1]), 30 * 86_400e6
    inherited = file.periods[0].model_copy(
        update={name: getattr(file.periods[0], name) + month for name in ("first", "last")}
    )
    file.model_copy(update={"periods": (*file.periods, inherited)}).save(runs[1])
    train(shop / "data", "fm", runs[1], resume=True)
    [warning] = compare(runs, data=later).warnings
    assert "100 of 100 rows are from the period that fm has" in warning
    [warning] = compare(runs, data=shop / "test.parquet").warnings
    assert "600 of 600 rows are older than the end of the period that fm has" in warning


def test_evaluate_warns_of_rows_that_the_run_has_learnt_from(cli, shop):
    status, _, error = cli("evaluate", shop / "lr", "--data", shop / "log.parquet")
    assert status == 0
    assert "warning: 2,400 of 3,000 rows are from the period that lr has learnt from" in error
    assert "warning" not in cli("evaluate", shop / "lr", "--data", shop / "test.parquet")[2]
    assert "warning" not in cli("evaluate", shop / "lr")[2]


def test_raw_rows_of_unknown_time_get_a_warning(raw, run, tmp_path):
    warnings = compare([run, shutil.copytree(run, tmp_path / "copy")], data=raw).warnings
    assert ["cannot tell whether" in warning for warning in warnings] == [True, True]


def test_raw_rows_without_their_times_are_scored_with_a_warning(tmp_path):
    rows = [{"label": row["label"], "item": row["item"], "tick": n} for n, row in enumerate(shop_rows(200))]
    prepare("table", save(tmp_path / "log.csv", rows), tmp_path / "data", time="tick")
    train(tmp_path / "data", "lr,fm", tmp_path, max_steps=1)
    comparison = compare([tmp_path / "lr", tmp_path / "fm"], data=save(tmp_path / "new.csv", without(rows, "tick")))
    assert comparison.lead.rows == 200
    assert all("cannot tell" in warning and "no column tick" in warning for warning in comparison.warnings[:2])
    assert len(comparison.warnings) == 2


def test_several_models_train_and_end_with_the_table(cli, shop, tmp_path):
    words = ["train", shop / "data", "--out", tmp_path, "--set=max_steps=2", "--set=dim=3", "--set=nfm.dim=5"]
    status, out, _ = cli(*words, "--model=fm,nfm")
    assert (status, out) == cli("compare", tmp_path / "fm", tmp_path / "nfm")[:2]
    assert [Run.open(tmp_path / model).file.recipe.values["dim"] for model in ("fm", "nfm")] == [3, 5]
    result = json.loads(cli(*words, "--model=fm,nfm,lr", "--resume", "--set=fm.max_steps=4", "--json")[1])
    assert {entry["run"]: Run.open(tmp_path / entry["run"]).state.step for entry in result["runs"]} == {
        "fm": 4,
        "nfm": 2,
        "lr": 2,
    }


@pytest.mark.parametrize(
    ("models", "out", "settings", "message"),
    [
        ("nfm,deepfn", "", {}, "did you mean 'deepfm'"),
        ("nfm,nfm", "", {}, "a model twice"),
        ("nfm,din", "", {}, "din needs histories"),
        ("nfm,poly2", "", {"cin": [2]}, "'cin' belongs to xdeepfm"),
        ("nfm,dcn", "", {"dcn": {"cross_layers": -1}}, "dcn: setting cross_layers=-1"),
        ("nfm,dcn", "", {"dcn": 1}, "as in --set dcn.epochs=2"),
        ("nfm,ffm", "", {"learning_rate": 0.1}, "ffm: setting learning_rate has no effect"),
        ("nfm,lr", "", {}, "lr exists already"),
        ("nfm,dcn", "lr", {}, "a run already"),
        ("nfm,dcn", "", {"resume": True}, "no run of nfm or dcn"),
    ],
)
def test_all_models_are_checked_before_any_trains(shop, models, out, settings, message):
    before = contents(shop)
    with pytest.raises(UserError, match=message):
        train(shop / "data", models, shop / out, **settings)
    assert contents(shop) == before
