"""cuDNN's attention, timed through PyTorch for `warploom bench`, which starts this and takes turns with it.

Each line of input is answered with the time of a lap:

    prepare TYPE CAUSAL BATCH HEADS LENGTH SIZE SETS   checks and captures one call for each set of inputs
    lap                                                microseconds per call, in a replay that follows another
"""

import sys
from collections.abc import Callable

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention

TYPES = {"bf16": torch.bfloat16, "f16": torch.float16}


def prepare(dtype: str, causal: str, *sizes: str) -> Callable[[], float]:
    """Returns the function that times a lap."""
    *shape, count = map(int, sizes)
    sets = [torch.randn(3, *shape, device="cuda", dtype=TYPES[dtype]) for _ in range(count)]

    def attend(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> torch.Tensor:
        with sdpa_kernel(SDPBackend.CUDNN_ATTENTION):
            return scaled_dot_product_attention(q, k, v, is_causal=causal == "true")

    # The last query sees every key, causal or not.
    q, k, v = sets[0][:, -1, -1].float()
    expected = torch.softmax((k * q[-1]).sum(1) / shape[-1] ** 0.5, 0)[:, None].mul(v).sum(0)
    if not (attend(*sets[0])[-1, -1, -1] - expected).norm() < 0.02 * expected.norm():
        raise RuntimeError("cuDNN's result is wrong")
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for inputs in sets:
            attend(*inputs)

    def lap() -> float:
        start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
        graph.replay()
        start.record()
        graph.replay()
        end.record()
        end.synchronize()
        return float(1e3 * start.elapsed_time(end) / len(sets))

    return lap


def main() -> None:
    laps: list[Callable[[], float]] = []
    for line in sys.stdin:
        command, *arguments = line.split()
        if command == "prepare":
            laps = [prepare(*arguments)]
        print(laps[0](), flush=True)


if __name__ == "__main__":
    main()
