"""Draws some microseconds of the first block in a profile's trace.

warploom profile gemm/bf16/4096x4096x4096 --trace gemm.json
python3 python/scripts/draw_timeline.py gemm.json 42 54 > docs/pictures/timeline.svg
"""

import argparse
import json
from itertools import cycle
from pathlib import Path
from xml.sax.saxutils import escape

WIDTH, LABELS, ROW, TOP, LEGEND_COLUMNS = 820, 150, 30, 30, 4
WORK_COLOURS = {"product": "#2e7d9a", "load": "#4c9f70", "store": "#8e5ea2", "compute": "#555"}
WAIT_COLOURS = ["#e8c9a0", "#e07b39", "#c0392b", "#f2dc5d", "#d9a5b3", "#ccc"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trace", type=Path)
    parser.add_argument("start", type=int)
    parser.add_argument("end", type=int)
    options = parser.parse_args()
    if options.end <= options.start:
        parser.error("the end must follow the start")
    events = json.loads(options.trace.read_text(encoding="utf-8"))["traceEvents"]
    names = {it["tid"]: it["args"]["name"].split(", ", 2) for it in events if it["name"] == "thread_name"}
    tracks = [thread for thread, name in names.items() if name[:2] == names[1][:2]]
    slices = [it for it in events if it.get("cat") == "activity" and it["tid"] in tracks]
    slices = [it for it in slices if it["ts"] < options.end and it["ts"] + it["dur"] > options.start]
    waits = sorted({it["name"] for it in slices} - set(WORK_COLOURS))
    colours = WORK_COLOURS | dict(zip(waits, cycle(WAIT_COLOURS)))

    def place(micros: float) -> float:
        share = (micros - options.start) / (options.end - options.start)
        return LABELS + min(max(share, 0.0), 1.0) * (WIDTH - LABELS - 25)

    def box(x: float, y: float, width: float, height: float, name: str) -> str:
        return f'<rect x="{x:.1f}" y="{y}" width="{width:.1f}" height="{height}" fill="{colours[name]}"/>'

    legend = TOP + ROW * len(tracks) + 10
    height = legend + 20 * (len(colours) // LEGEND_COLUMNS + 1)
    print(f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {height}" font-family="sans-serif">')
    print('<rect width="100%" height="100%" fill="#fff"/><g font-size="12">')
    for tick in range(options.start, options.end + 1, (options.end - options.start) // 8 + 1):
        print(f'<text x="{place(tick):.1f}" y="{TOP - 8}" text-anchor="middle">{tick} µs</text>')
    for row, thread in enumerate(tracks):
        print(f'<text x="{LABELS - 8}" y="{TOP + row * ROW + 17}" text-anchor="end">{escape(names[thread][2])}</text>')
    for it in slices:
        left, right = place(it["ts"]), place(it["ts"] + it["dur"])
        print(box(left, TOP + tracks.index(it["tid"]) * ROW, right - left, ROW - 6, it["name"]))
    for number, name in enumerate(colours):
        x, y = 20 + number % LEGEND_COLUMNS * 200, legend + number // LEGEND_COLUMNS * 20
        print(f'{box(x, y, 12, 12, name)}<text x="{x + 18}" y="{y + 11}">{escape(name)}</text>')
    print("</g></svg>")


if __name__ == "__main__":
    main()
