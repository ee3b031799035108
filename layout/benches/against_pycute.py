"""Runs the algebra benchmark, then times pycute (from the package nvidia-cutlass) on the same inputs.

Fails if the two disagree on a result, or if Warploom is less than 30 times as fast.
"""

import ast
import functools
import subprocess
import sys
import timeit
from pathlib import Path
from typing import Any

import pycute  # type: ignore[import-not-found,import-untyped,unused-ignore]

TARGET = 30
CALLS = 20


def parse(text: str) -> Any:
    return pycute.Layout(*map(ast.literal_eval, text.split(":")))


def main() -> int:
    command = ["cargo", "bench", "--quiet", "--package", "warploom-layout", "--bench", "algebra"]
    rows = subprocess.check_output(command, cwd=Path(__file__).parent, text=True).splitlines()
    print(f"{'operation':16}{'shape':28}{'Warploom, us':>14}{'pycute, us':>12}{'ratio':>8}")
    ratios = []
    for name, layout, tiler, result, nanoseconds in (row.split("\t") for row in rows):
        operation = functools.partial(getattr(pycute, name), parse(layout), parse(tiler))
        if operation() != parse(result):
            sys.exit(f"{name}({layout}, {tiler}) is {result}, but pycute gives {operation()}")
        ours = float(nanoseconds) / 1e3
        theirs = min(timeit.repeat(operation, number=CALLS, repeat=200)) / CALLS * 1e6
        ratios.append(theirs / ours)
        print(f"{name:16}{layout.split(':')[0]:28}{ours:14.2f}{theirs:12.1f}{ratios[-1]:8.0f}")
    return 0 if min(ratios) >= TARGET else 1


if __name__ == "__main__":
    sys.exit(main())
