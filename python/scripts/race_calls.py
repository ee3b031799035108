"""The host's time for a warm eager call of an operator, against a bare Triton launch. It needs a GPU."""

import statistics
import time
from collections.abc import Callable

import torch
import triton
import triton.language as tl

import warploom_torch

# Few enough that the driver's queue never fills.
CALLS = 200


@triton.jit  # type: ignore[untyped-decorator]
def swiglu(gate_pointer: tl.tensor, up_pointer: tl.tensor, y_pointer: tl.tensor, count: tl.tensor) -> None:
    at = tl.program_id(0) * 1024 + tl.arange(0, 1024)
    gate, up = tl.load(gate_pointer + at, at < count), tl.load(up_pointer + at, at < count)
    tl.store(y_pointer + at, gate * tl.sigmoid(gate) * up, at < count)


def main() -> None:
    gate, up, y = (torch.randn(4, 1024, device="cuda") for _ in range(3))
    weight = up[0]
    contestants: dict[str, Callable[[], object]] = {
        "Triton's launch, with no allocation": lambda: swiglu[(4,)](gate, up, y, 4096),
        "warploom_torch.swiglu": lambda: warploom_torch.swiglu(gate, up),
        "warploom_torch.rms_norm": lambda: warploom_torch.rms_norm(gate, weight),
        "torch.ops.warploom_torch.swiglu": lambda: torch.ops.warploom_torch.swiglu.default(gate, up),
        "torch.mul": lambda: torch.mul(gate, up),
    }
    samples: dict[str, list[float]] = {name: [] for name in contestants}
    for _ in range(31):
        for name, call in contestants.items():
            torch.cuda.synchronize()
            start = time.perf_counter()
            for _ in range(CALLS):
                call()
            samples[name].append(1e6 * (time.perf_counter() - start) / CALLS)
    torch.testing.assert_close(warploom_torch.swiglu(gate, up), y)
    for name, times in samples.items():
        print(f"{name}: {statistics.median(times):.1f} µs")


if __name__ == "__main__":
    main()
