"""Score random and clean splits of logs with ever stronger leaks: python benchmarks/leakage.py docs/leakage.svg"""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import rec_dist
from rec_dist.preparation.synthetic_log import write_synthetic_log
from rec_dist.reports.charts import Axis

ROWS = 100_000
STRENGTHS = (0, 0.5, 1, 1.5, 2)
PANELS = {"time": ("drift", "Drift: each day has new ads"), "session": ("session_effect", "Each session has a mood")}
WIDTH, HEIGHT = 400, 280  # of a panel
LEFT, RIGHT, TOP, BOTTOM = 60, 300, 40, 225


def score(folder, strength, column, split):
    raw, data, run = folder / "log.csv", folder / "data", folder / "run"
    write_synthetic_log(raw, ROWS, **{PANELS[column][0]: strength})
    rec_dist.prepare("table", raw, data, overwrite=True, split=split, **{column: column})
    rec_dist.train(data, "deepfm", run, overwrite=True, workers=1, dim=8, hidden=[64])
    auc = rec_dist.evaluate(run, workers=1).auc
    print(f"{PANELS[column][0]}={strength:<4} test AUC {auc:.4f}; {rec_dist.audit(data).verdict}", flush=True)
    return auc


def text(x, y, words, anchor="middle", more=""):
    return f'<text x="{x}" y="{y}" text-anchor="{anchor}" {more}>{words}</text>'


def panel(title, scores, y_axis):
    xs = [Axis(STRENGTHS).place(strength, LEFT, RIGHT) for strength in STRENGTHS]
    yield text(LEFT, 22, title, "start", 'font-weight="bold"')
    yield text((LEFT + RIGHT) / 2, BOTTOM + 42, "spread of the effect, in logits")
    yield text(-(TOP + BOTTOM) / 2, 16, "test AUC", more='transform="rotate(-90)"')
    yield from (text(x, BOTTOM + 20, strength) for x, strength in zip(xs, STRENGTHS, strict=True))
    for tick in y_axis.ticks:
        y = y_axis.place(tick, BOTTOM, TOP)
        yield f'<path d="M{LEFT} {y}H{RIGHT}" stroke="#ddd"/>' + text(LEFT - 8, y + 4, y_axis.label(tick), "end")
    for (split, aucs), colour in zip(scores.items(), ("#c2410c", "#1d4ed8"), strict=True):
        points = [(x, y_axis.place(auc, BOTTOM, TOP)) for x, auc in zip(xs, aucs, strict=True)]
        line = " ".join(f"{x},{y}" for x, y in points)
        yield f'<polyline points="{line}" fill="none" stroke="{colour}" stroke-width="2"/>'
        yield "".join(f'<circle cx="{x}" cy="{y}" r="3" fill="{colour}"/>' for x, y in points)
        yield text(RIGHT + 8, points[-1][1] + 4, f"{split} split", "start", f'fill="{colour}"')


def main(out):
    with TemporaryDirectory() as scratch:
        scores = {
            column: {split: [score(Path(scratch), s, column, split) for s in STRENGTHS] for split in ("random", column)}
            for column in PANELS
        }
    y_axis = Axis.over(auc for splits in scores.values() for aucs in splits.values() for auc in aucs)
    size = f'width="{WIDTH * len(PANELS)}" height="{HEIGHT}"'
    lines = [f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="13">']
    lines.append(f'<rect {size} fill="white"/>')
    for number, (column, (_, title)) in enumerate(PANELS.items()):
        lines += [f'<g transform="translate({number * WIDTH})">', *panel(title, scores[column], y_axis), "</g>"]
    out.write_text("\n".join([*lines, "</svg>\n"]))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
