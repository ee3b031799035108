"""Draws the speedups in the output of `warploom bench --json`, each beside its target.

warploom bench core gemm narrow --json | python3 python/scripts/chart.py > docs/pictures/gemm.svg
"""

import json
import math
import sys
from pathlib import Path
from xml.sax.saxutils import escape

CASES = Path(__file__).parents[2] / "cli/src/bench/cases.tsv"
WIDTH, LABELS, ROW, TOP = 820, 290, 18, 50
TICKS = (0.5, 1, 2, 4, 8)


def targets() -> dict[str, float]:
    rows = [line.split("\t") for line in CASES.read_text().splitlines()]
    return {row[1]: float(row[2]) for row in rows if len(row) == 3 and row[2][-1].isdigit()}


def place(speedup: float) -> float:
    """On a logarithmic axis, so that twice and half are equally far from level."""
    share = math.log(min(max(speedup, TICKS[0]), TICKS[-1]) / TICKS[0]) / math.log(TICKS[-1] / TICKS[0])
    return round(LABELS + share * (WIDTH - LABELS - 20), 1)


def bar(number: int, case: str, speedup: float, need: float | None) -> str:
    y, (left, right) = TOP + number * ROW, sorted([place(1), place(speedup)])
    colour = "#c0392b" if need is not None and speedup < need else "#2e7d9a"
    mark = "" if need is None else f'<path d="M{place(need)} {y + 1}v{ROW - 2}" stroke="#000" stroke-width="2"/>'
    return (
        f'<text x="{LABELS - 12}" y="{y + 13}" text-anchor="end">{escape(case)}</text>'
        f'<rect x="{left}" y="{y + 3}" width="{max(right - left, 1):.1f}" height="{ROW - 6}" fill="{colour}"/>{mark}'
        f'<text x="{max(right, place(need or 1)) + 6:.1f}" y="{y + 13}">{speedup:.2f}</text>'
    )


def main() -> None:
    results, needs = [json.loads(line) for line in sys.stdin], targets()
    if not results:
        sys.exit(__doc__)
    bottom = TOP + ROW * len(results)
    print(f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {bottom + 10}" font-family="sans-serif">')
    print('<rect width="100%" height="100%" fill="#fff"/><g font-size="12">')
    title = f"The peer's time over Warploom's on {results[0]['device']}. A black mark is the target."
    print(f'<text x="{WIDTH / 2}" y="20" text-anchor="middle" font-size="13">{escape(title)}</text>')
    for tick in TICKS:
        print(f'<path d="M{place(tick)} {TOP}V{bottom}" stroke="#ccc"/>')
        print(f'<text x="{place(tick)}" y="{TOP - 6}" text-anchor="middle">{tick}</text>')
    for number, result in enumerate(results):
        print(bar(number, result["case"], result["peer_us"] / result["ours_us"], needs.get(result["case"])))
    print("</g></svg>")


if __name__ == "__main__":
    main()
