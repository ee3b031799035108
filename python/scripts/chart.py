"""Draws each chart that docs/performance.md shows, from the speedups in the tables of its section.

python3 python/scripts/chart.py
"""

import math
import re
from collections.abc import Iterator
from pathlib import Path
from xml.sax.saxutils import escape

DOCS = Path(__file__).parents[2] / "docs"
WIDTH, LABELS, ROW, TOP = 860, 400, 18, 50
TICKS = (0.25, 0.5, 1, 2, 4, 8)


def place(speedup: float) -> float:
    """On a logarithmic axis, so that twice and half are equally far from level."""
    share = math.log(min(max(speedup, TICKS[0]), TICKS[-1]) / TICKS[0]) / math.log(TICKS[-1] / TICKS[0])
    return round(LABELS + share * (WIDTH - LABELS - 50), 1)


def chart(speedups: list[tuple[str, str]]) -> Iterator[str]:
    bottom = TOP + ROW * len(speedups)
    yield f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {bottom + 10}" font-family="sans-serif">'
    yield '<rect width="100%" height="100%" fill="#fff"/><g font-size="12">'
    yield f'<text x="{place(1.4)}" y="20" text-anchor="middle">The peer\'s time over Warploom\'s</text>'
    for tick in TICKS:
        yield f'<path d="M{place(tick)} {TOP}V{bottom}" stroke="#ccc"/>'
        yield f'<text x="{place(tick)}" y="{TOP - 6}" text-anchor="middle">{tick}</text>'
    for number, (case, speedup) in enumerate(speedups):
        y, (left, right) = TOP + number * ROW, sorted([place(1), place(float(speedup))])
        colour = "#c0392b" if float(speedup) < 1 else "#2e7d9a"
        yield (
            f'<text x="{LABELS - 12}" y="{y + 13}" text-anchor="end">{escape(case)}</text>'
            f'<rect x="{left}" y="{y + 3}" width="{max(right - left, 1):.1f}" height="{ROW - 6}" fill="{colour}"/>'
            f'<text x="{right + 6:.1f}" y="{y + 13}">{speedup}</text>'
        )
    yield "</g></svg>\n"


def main() -> None:
    for section in (DOCS / "performance.md").read_text(encoding="utf-8").split("\n## "):
        for picture in re.findall(r"!\[.*\]\((.*)\)", section):
            speedups = re.findall(r"^\| `(.*?)` \|[^|]*\|[^|]*\| ([\d.]+) \|", section, re.MULTILINE)
            (DOCS / picture).write_text("\n".join(chart(speedups)), encoding="utf-8")


if __name__ == "__main__":
    main()
