"""Warploom's kernels as differentiable functions. Tensors on the CPU run on the emulator, which is for tests.

`warploom_torch.llama.patch` makes a Llama of transformers use them, and `Bundle` launches exported kernels.
"""

from ._native import (
    Bundle,
    BundleError,
    add_layer_norm,
    add_rms_norm,
    layer_norm,
    rms_norm,
    rope,
    softmax,
    swiglu,
    synchronize,
)
from .functional import attention, cross_entropy, matmul, ragged_attention

__all__ = [
    "Bundle",
    "BundleError",
    "add_layer_norm",
    "add_rms_norm",
    "attention",
    "cross_entropy",
    "layer_norm",
    "matmul",
    "ragged_attention",
    "rms_norm",
    "rope",
    "softmax",
    "swiglu",
    "synchronize",
]
