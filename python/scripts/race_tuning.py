"""Times tuning a GEMM from cold caches beside Triton, and checks the pick. It needs a Hopper GPU.

python3 python/scripts/race_tuning.py target/release/warploom
"""

import os
import re
import subprocess
import sys
import tempfile
import time

import torch
import triton
import triton.language as tl

SIZE = 4096
CASE = f"gemm/bf16/{SIZE}x{SIZE}x{SIZE}"


def matmul(
    a: tl.tensor,
    b: tl.tensor,
    d: tl.tensor,
    size: tl.tensor,
    rows: tl.constexpr,
    cols: tl.constexpr,
    band: tl.constexpr,
) -> None:
    """d = a @ b.T for square matrices that the tiles divide: no masks, which spares Triton compile time."""
    block = tl.program_id(0)
    per_band = band * (size // cols)
    i = (block // per_band * band + block % band) * rows + tl.arange(0, rows)
    j = block % per_band // band * cols + tl.arange(0, cols)
    k = tl.arange(0, 64)
    sums = tl.zeros((rows, cols), tl.float32)
    for start in range(0, size, 64):
        left = tl.load(a + i[:, None] * size + (start + k)[None, :])
        right = tl.load(b + j[None, :] * size + (start + k)[:, None])
        sums = tl.dot(left, right, sums)
    tl.store(d + i[:, None] * size + j[None, :], sums.to(tl.bfloat16))


def triton_seconds() -> float:
    """The first call of a kernel with 24 configs, once Triton itself has started."""
    a, b, d = (torch.randn(SIZE, SIZE, device="cuda", dtype=torch.bfloat16) for _ in range(3))
    kernel = triton.jit(matmul)
    kernel[(1,)](a, b, d, SIZE, 16, 16, 1)
    tiles = [(128, 256, 4), (256, 128, 4), (128, 128, 6), (128, 64, 6), (64, 256, 4), (64, 128, 8)]
    configs = [
        triton.Config({"rows": m, "cols": n, "band": band}, num_stages=stages - fewer, num_warps=min(m // 16, 8))
        for m, n, stages in tiles
        for fewer in (0, 1)
        for band in (8, 16)
    ]
    tuned = triton.autotune(configs, key=["size"])(kernel)
    torch.cuda.synchronize()
    start = time.perf_counter()
    tuned[lambda config: (SIZE // config["rows"] * (SIZE // config["cols"]),)](a, b, d, SIZE)
    torch.cuda.synchronize()
    seconds = time.perf_counter() - start
    torch.testing.assert_close(d, a @ b.T, rtol=0.02, atol=0.5)
    return seconds


def tune(command: str, *options: str) -> tuple[float, dict[str, float]]:
    """The time of the whole process, and each config's microseconds, best first."""
    start = time.perf_counter()
    output = subprocess.run([command, "tune", CASE, *options], check=True, stdout=subprocess.PIPE, text=True).stdout
    seconds = time.perf_counter() - start
    times = {config: float(micros) for micros, config in re.findall(r"([\d.]+) us +(.*)", output)}
    print(f"{output.splitlines()[-1]}; {len(times)} timed; {seconds:.2f} s as a process", flush=True)
    return seconds, times


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        os.environ.update(
            WARPLOOM_CACHE_DIR=f"{folder}/warploom",
            WARPLOOM_TUNING_DIR=f"{folder}/records",
            TRITON_CACHE_DIR=f"{folder}/triton",
            CUDA_CACHE_DISABLE="1",
        )
        ours, ranking = tune(sys.argv[1])
        tune(sys.argv[1])
        _, exhaustive = tune(sys.argv[1], "--exhaustive")
        pick, best = next(iter(ranking)), min(exhaustive.values())
        print(f"picked {pick}: {exhaustive[pick]:.1f} us, {exhaustive[pick] / best:.3f} of the best", flush=True)
        theirs = triton_seconds()
    print(f"Triton {triton.__version__}: {theirs:.2f} s; ours is {ours / theirs:.2f} of that on {os.cpu_count()} cores")


if __name__ == "__main__":
    main()
