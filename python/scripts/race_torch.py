"""Checks an exported GEMM against torch.mm, and times the two in turns. It needs a Hopper GPU.

warploom export gemm --arch sm_90a -o gemm-bundle && python3 python/scripts/race_torch.py gemm-bundle
"""

import statistics
import sys
import time
from collections.abc import Callable

import torch

from warploom_torch import Bundle

Multiply = Callable[[torch.Tensor, torch.Tensor, torch.Tensor], object]


def operands(m: int, n: int, k: int, b_column_major: bool = True) -> tuple[torch.Tensor, ...]:
    """Random A and B, and an output full of NaN."""
    a, b = (torch.randn(rows, k, device="cuda", dtype=torch.bfloat16) for rows in (m, n))
    return a, b.T if b_column_major else b.T.contiguous(), a.new_full((m, n), torch.nan)


def microseconds(contestants: list[Multiply], inputs: list[tuple[torch.Tensor, ...]], graphed: bool) -> list[float]:
    """The median time of a call. The contestants take turns after equal pauses, since the card throttles on power."""

    def lap_of(multiply: Multiply) -> Callable[[], object]:
        def eager() -> None:
            for a, b, d in inputs:
                multiply(a, b, d)

        eager()
        if not graphed:
            return eager
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            eager()
        return lambda: graph.replay()

    laps = [lap_of(multiply) for multiply in contestants]
    samples: list[list[float]] = [[] for _ in laps]
    for _ in range(7):
        for lap, times in zip(laps, samples, strict=True):
            start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
            time.sleep(0.05)
            lap()
            start.record()
            lap()
            end.record()
            end.synchronize()
            times.append(1e3 * start.elapsed_time(end) / len(inputs))
    return [statistics.median(times) for times in samples]


def main() -> None:
    bundle = Bundle(sys.argv[1])

    def ours(a: torch.Tensor, b: torch.Tensor, d: torch.Tensor) -> None:
        bundle.launch("gemm", a, b, d)

    for sizes in [(4096, 4096, 4096), (1000, 520, 264), (3, 8, 8)]:
        for b_column_major in (True, False):
            a, b, d = operands(*sizes, b_column_major)
            ours(a, b, d)
            expected = torch.mm(a, b)
            # Two roundings to bf16 may fall on neighbouring values.
            torch.testing.assert_close(d, expected, rtol=2**-7, atol=2**-8 * sizes[2] ** 0.5)
            equal = (d == expected).float().mean().item()
            print(f"{sizes}, B strides {b.stride()}: matches torch.mm; {equal:.2%} of the elements are equal")
    bundle.check()

    print(torch.cuda.get_device_name())
    for size in (4096, 8192):
        inputs = [operands(size, size, size) for _ in range(8)]
        for graphed in (True, False):
            our_time, their_time = microseconds([ours, lambda a, b, d: torch.mm(a, b, out=d)], inputs, graphed)
            how = "graph replay" if graphed else "eager"
            print(
                f"{size}³, {how}: {our_time:.1f} µs, torch.mm {their_time:.1f} µs, speedup {their_time / our_time:.3f}"
            )


if __name__ == "__main__":
    main()
