"""Launches the kernels of a Warploom bundle on PyTorch tensors. It needs a driver, and neither NVRTC nor Rust.

bundle = warploom_torch.Bundle("gemm-bundle")  # from `warploom export gemm --arch sm_90a -o gemm-bundle`
bundle.launch("gemm", a, b, d)                 # on the current stream
"""

from .bundle import Bundle
from .description import BundleError

__all__ = ["Bundle", "BundleError"]
