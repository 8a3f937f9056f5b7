"""Results as Markdown tables and as a chart. A line of a table is a dict from headings to cells."""

from html import escape
from math import log
from typing import NamedTuple

_WIDTH, _LEFT, _RIGHT, _TOP, _LINE = 720, 250, 50, 56, 20
_TICKS = (0.5, 1, 2, 5, 10, 20, 50, 100)


class Ratio(NamedTuple):
    """How many times better rec-dist is than the other side."""

    value: float
    target: float | None = None

    @property
    def missed(self):
        return bool(self.target) and self.value < self.target

    def __str__(self):
        text = f"{self.value:.{1 if self.value >= 2 else 2}f}x"
        return f"**{text}**" if self.missed else text


def with_target(value, target):
    return {"ratio": Ratio(value, target), "target": f"{target:g}x"}


def markdown(lines):
    headings = list(dict.fromkeys(heading for line in sorted(lines, key=len, reverse=True) for heading in line))
    rows = [headings, ["---"] * len(headings), *([line.get(heading, "") for heading in headings] for line in lines)]
    return "\n".join(f"| {' | '.join(map(str, row))} |" for row in rows)


def chart(lines):
    """An SVG with a bar for each line that has a `ratio`, named by the line's first cell."""
    ratios = {next(iter(line.values())): line["ratio"] for line in lines if "ratio" in line}
    numbers = [1, *(number for ratio in ratios.values() for number in ratio if number)]
    least, most, bottom = min(numbers) / 1.1, max(numbers) * 1.1, _TOP + _LINE * len(ratios)

    def x(number):
        return round(_LEFT + (_WIDTH - _LEFT - _RIGHT) * log(number / least) / log(most / least), 1)

    def text(left, top, words, anchor="start"):
        return f'<text x="{left}" y="{top}" text-anchor="{anchor}">{escape(words)}</text>'

    shapes = ['<rect width="100%" height="100%" fill="white"/>']
    shapes.append(
        text(_WIDTH / 2, 20, "Times as fast as the fastest peer or baseline. A black mark is the target.", "middle")
    )
    for tick in (tick for tick in _TICKS if least <= tick <= most):
        shapes += [
            f'<path d="M{x(tick)} {_TOP - 6}V{bottom}" stroke="#ddd"/>',
            text(x(tick), _TOP - 12, f"{tick}x", "middle"),
        ]
    for number, (name, ratio) in enumerate(ratios.items()):
        y, colour = _TOP + _LINE * number + _LINE // 2, "#d9822b" if ratio.missed else "#2b6cb0"
        shapes.append(f'<path d="M{x(1)} {y}H{x(ratio.value)}" stroke="{colour}" stroke-width="12"/>')
        if ratio.target:
            shapes.append(f'<path d="M{x(ratio.target)} {y - 8}v16" stroke="black" stroke-width="2"/>')
        shapes += [text(_LEFT - 8, y + 4, name, "end"), text(_WIDTH - 6, y + 4, str(ratio).strip("*"), "end")]
    frame = f'viewBox="0 0 {_WIDTH} {bottom + 10}" font-family="sans-serif" font-size="12"'
    return "\n".join([f'<svg xmlns="http://www.w3.org/2000/svg" {frame}>', *shapes, "</svg>\n"])
