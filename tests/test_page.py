"""The report, as a real browser shows it."""

import os
import shutil

import numpy as np
import pytest
from playwright.sync_api import sync_playwright
from shop import HOSTILE_COLUMN, HOSTILE_VALUES, shop_rows
from tables import save

from rec_dist import UserError, evaluate, prepare, report, train
from rec_dist.engine.runs import Run
from rec_dist.reports.charts import Axis, Point, thinned

OFFLINE = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND",
]
SECTIONS = ["Quality", "Learning", "Slices", "Audit", "Throughput", "Sharding", "Settings"]


@pytest.fixture(scope="module")
def browser():
    program = os.environ.get("REC_DIST_BROWSER") or shutil.which("chromium") or shutil.which("chromium-browser")
    if not program:
        pytest.skip("no Chromium on PATH: install it, or name one in REC_DIST_BROWSER")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=OFFLINE)


@pytest.fixture
def opened(browser, tmp_path):
    """Writes a report and shows it. The page must ask for nothing else, and raise no complaint."""
    context, out, seen = browser.new_context(offline=True), tmp_path / "report.html", []

    def show(runs, **options):
        report(runs, out, **options)
        page = context.new_page()
        page.on("request", lambda request: seen.append(request.url))
        for event in ("console", "pageerror", "dialog"):
            page.on(event, lambda complaint: seen.append(complaint))
        page.goto(out.as_uri())
        return page

    yield show
    context.close()
    assert seen == [out.as_uri()]


def drawn(page, title):
    """Each series of a plot, read off the screen against the plot's own labels."""
    figure = page.locator("figure", has=page.locator(f"svg[aria-label='{title}']"))
    found = figure.evaluate("""figure => {
        const ticks = (anchor, side) => [...figure.querySelectorAll(`text[text-anchor=${anchor}]`)]
            .filter(text => !isNaN(text.textContent)).map(text => [+text.getAttribute(side), +text.textContent]);
        const series = [...figure.querySelectorAll('.series')].map(group => [
            group.querySelector('title').textContent,
            [...group.querySelector('polyline').points].map(p => [p.x, p.y])]);
        return {axes: [ticks('middle', 'x'), ticks('end', 'y')], series};
    }""")
    scales = [np.polynomial.Polynomial.fit(*np.transpose(ticks), 1) for ticks in found["axes"]]
    return {
        name: [scale(side) for scale, side in zip(scales, np.transpose(points), strict=True)]
        for name, points in found["series"]
    }


def test_the_page_shows_the_runs_true_figures(opened, shop):
    page = opened([shop / "lr", shop / "fm"])
    assert page.locator("h2").all_inner_texts() == SECTIONS
    assert "test (time split)" in page.inner_text("header")
    roc, calibration, learning = (
        drawn(page, title) for title in ("ROC curve", "Calibration by decile", "Validation AUC")
    )
    for row, run in enumerate(["fm", "lr"]):
        metrics = evaluate(shop / run)
        assert metrics.text("auc") in page.locator(".comparison tbody tr").nth(row).inner_text()
        assert np.trapezoid(*roc[run][::-1]) == pytest.approx(metrics.auc, abs=0.003)
        np.testing.assert_allclose(np.transpose(calibration[run]), [part[2:] for part in metrics.deciles], atol=0.001)
        assert learning[run][1] == pytest.approx(
            [entry.metrics.auc for entry in Run.open(shop / run).state.history], abs=0.001
        )
    assert "worse" in page.inner_text(".comparison")
    page.click("nav >> text=Settings")
    assert page.locator("h2", has_text="Settings").bounding_box()["y"] < page.viewport_size["height"]
    for width in (1280, 380):
        page.set_viewport_size({"width": width, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") <= width


def test_hostile_names_and_ids_stay_text(opened, tmp_path):
    rows = [
        row | {HOSTILE_COLUMN: HOSTILE_VALUES[row["label"]] if n % 300 else HOSTILE_VALUES[2]}
        for n, row in enumerate(shop_rows())
    ]
    prepare("table", save(tmp_path / "log.parquet", rows), tmp_path / "data", min_count=1)
    run = tmp_path / "<b onmouseover='alert(3)'>&\"run"
    train(tmp_path / "data", "lr", run, max_steps=2)
    page = opened(run, by=[HOSTILE_COLUMN], split="train")
    assert page.locator("script, img, b, [onerror], [onmouseover]").count() == 0
    assert (page.inner_text("h1"), page.title()) == (run.name, f"{run.name}: rec-dist report")
    cells = page.locator(".slices .raw").all_inner_texts()
    assert set(cells) == {HOSTILE_COLUMN, *HOSTILE_VALUES[:2], r"\x1b[31mred\u202e[bold]"}
    assert HOSTILE_COLUMN in page.inner_text("#audit-1 .finding")
    assert HOSTILE_COLUMN in page.text_content("#sharding-1")
    assert "LEAKAGE (target)" in " ".join(page.locator(".notice").all_inner_texts())
    assert "undefined" in page.inner_text(".slices")


def test_runs_on_other_rows_get_parts_of_their_own(opened, shop, retrievers):
    page = opened([retrievers / "kgat", shop / "lr", retrievers / "bpr-mf"])
    assert "not all judged on the same rows" in page.inner_text(".notice")
    retrieval, clicks = page.locator("article").all()
    assert retrieval.locator("h2").all_inner_texts() == [name for name in SECTIONS if name != "Slices"]
    assert "ROC curve" not in retrieval.inner_text()
    assert evaluate(shop / "lr").value_text("auc") in clicks.locator(".tiles").inner_text()
    metrics, recalls = evaluate(retrievers / "kgat", cutoffs=[5, 10]), drawn(page, "recall@K by list length")
    for name, values in {f"{retrievers.name}/kgat": metrics, **metrics.baselines}.items():
        assert values.text("recall@5") in retrieval.locator(".metrics").inner_text()
        np.testing.assert_allclose(recalls[name], [[5, 10], [values["recall@5"], values["recall@10"]]], atol=0.002)


def test_a_page_replaces_nothing_unasked(shop, tmp_path):
    (tmp_path / "mine.html").write_text("mine")
    for name, message in [("mine.html", "--overwrite"), ("run.json", "ends in .html")]:
        with pytest.raises(UserError, match=message):
            report(shop / "lr", tmp_path / name)
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("mine.html", "mine")]


@pytest.mark.parametrize(
    "values", [[], [0], [0.5, 0.5], [-3, -3], [0.79312, 0.79319], [0, 1], [1e-7, 3e-7], [0, 2.7e6]]
)
def test_an_axis_encloses_its_values_with_distinct_labels(values):
    axis = Axis.over(values)
    assert all(0 <= axis.place(value, 0, 100) <= 100 for value in values)
    assert 2 <= len({axis.label(tick) for tick in axis.ticks}) == len(axis.ticks) <= 8


def test_long_curves_are_averaged():
    points = thinned([Point(n, n % 2) for n in range(100_000)])
    assert (len(points), {point.y for point in points}) == (250, {0.5})
