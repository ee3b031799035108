"""Times a plain matmul loop in Triton, with its best of a few tiles, beside torch.mm. It needs a Hopper GPU.

python3 python/scripts/race_triton.py
"""

import torch
import triton
from race_torch import Multiply, microseconds, operands
from race_tuning import matmul

SIZE = 8192
TILES = [(128, 256, 3), (128, 256, 4), (256, 128, 3), (256, 128, 4)]


def with_tile(rows: int, columns: int, stages: int) -> Multiply:
    kernel, blocks = triton.jit(matmul), SIZE // rows * (SIZE // columns)
    return lambda a, b, d: kernel[(blocks,)](a, b, d, SIZE, rows, columns, 16, num_stages=stages, num_warps=8)


def main() -> None:
    inputs, contestants = [operands(SIZE, SIZE, SIZE) for _ in range(4)], [with_tile(*tile) for tile in TILES]
    for multiply in contestants:
        a, b, d = inputs[0]
        multiply(a, b, d.fill_(torch.nan))
        torch.testing.assert_close(d, a @ b, rtol=0.02, atol=1.0)
    *times, peer = microseconds([*contestants, lambda a, b, d: torch.mm(a, b, out=d)], inputs, graphed=True)
    print(f"Triton {triton.__version__}: {min(times):.0f} µs, torch.mm {peer:.0f} µs, speedup {peer / min(times):.2f}")


if __name__ == "__main__":
    main()
