"""Checks `warploom prune` and `warploom gemm --ell-block` against SciPy, on the matrices of a safetensors file.

usage: python3 python/scripts/check_sparse.py WARPLOOM MODEL.safetensors [PATTERN]

PATTERN is a regular expression for the tensors' names. WARPLOOM_DEVICE picks the device.
"""

import math
import re
import subprocess
import sys
import tempfile
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np
import scipy.io
import scipy.sparse
from safetensors import safe_open

PERCENT = 90
KEPT_BLOCKS_PERCENT = 25
BLOCKS = (16, 32, 64, 128, 24)
COLUMNS = 16


def run(*command: object) -> None:
    subprocess.run([str(part) for part in command], check=True, stderr=subprocess.DEVNULL)


def check_pruning(warploom: str, operand: str, weights: Any, by_percent: bool, folder: Path) -> int:
    """Returns how many entries are kept."""
    magnitudes = np.abs(weights)
    rank = math.ceil(Fraction(weights.size * PERCENT, 100))
    threshold = np.partition(magnitudes, rank - 1, axis=None)[rank - 1] if by_percent else weights.dtype.type(0.25)
    rule = ("--percent", PERCENT) if by_percent else ("--threshold", 0.25)
    run(warploom, "prune", operand, *rule, "-o", folder / "pruned.mtx")
    ours = scipy.io.mmread(folder / "pruned.mtx")
    expected = scipy.sparse.csr_array(np.where(magnitudes > threshold, weights, 0).astype(np.float64)).tocoo()
    parts = ("shape", "row", "col", "data")
    if not all(np.array_equal(getattr(ours, part), getattr(expected, part)) for part in parts):
        sys.exit(f"{operand} pruned with {rule} differs from SciPy's")
    return int(expected.nnz)


def check_product(warploom: str, operand: str, weights: Any, block: int, folder: Path) -> float:
    """Returns the largest error, over the largest element of the result."""
    rows, columns = weights.shape
    a = np.pad(weights.astype(np.float16).astype(np.float64), ((0, -rows % block), (0, -columns % block)))
    blocks = a.reshape(-1, block, a.shape[1] // block, block)
    order = np.argsort(-np.square(blocks).sum(axis=(1, 3)), axis=1, kind="stable")
    is_kept = np.argsort(order, axis=1) < math.ceil(order.shape[1] * KEPT_BLOCKS_PERCENT / 100)
    sparse = scipy.sparse.bsr_array((blocks * is_kept[:, None, :, None]).reshape(a.shape), blocksize=(block, block))
    b = np.random.default_rng(0).standard_normal((columns, COLUMNS)).astype(np.float16)
    np.save(folder / "b.npy", b)
    options = ("--dtype", "f16", "--ell-block", block, "--keep", KEPT_BLOCKS_PERCENT)
    run(warploom, "gemm", operand, folder / "b.npy", *options, "-o", folder / "c.npy")
    expected = (sparse @ np.pad(b.astype(np.float64), ((0, -columns % block), (0, 0))))[:rows]
    error = float(np.abs(np.load(folder / "c.npy") - expected).max() / np.abs(expected).max())
    if not error < 1e-5:
        sys.exit(f"{operand} in blocks of {block} is {error:.1e} from SciPy's product")
    return error


def main() -> None:
    if len(sys.argv) not in (3, 4):
        sys.exit(__doc__)
    warploom, model, pattern = [*sys.argv[1:], ""][:3]
    with safe_open(model, "numpy") as tensors, tempfile.TemporaryDirectory() as folder:
        names = [name for name in list(tensors.keys()) if re.search(pattern, name)]
        matrices = [name for name in names if len(tensors.get_slice(name).get_shape()) == 2]
        if not matrices:
            sys.exit("no matrix has such a name")
        for number, name in enumerate(matrices):
            weights, operand, block = tensors.get_tensor(name), f"{model}:{name}", BLOCKS[number % len(BLOCKS)]
            kept = check_pruning(warploom, operand, weights, number % 3 != 0, Path(folder))
            error = check_product(warploom, operand, weights, block, Path(folder))
            print(f"{name} {weights.shape}: {kept} entries are equal; blocks of {block} are within {error:.1e}")


if __name__ == "__main__":
    main()
