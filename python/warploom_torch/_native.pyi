# The functions are from `type_stubs()`.
import os
import torch

def synchronize() -> None:
    'Waits for each GPU that this module has used, and raises if a check failed in one of its kernels.'

def type_stubs() -> str:
    'The text of a `.pyi` file for this module.'

def add_layer_norm(x: torch.Tensor, residual: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None = None, eps: float = 1e-05) -> tuple[torch.Tensor, torch.Tensor]:
    '`x + residual`, and its `layer_norm`, from one kernel.'

def add_layer_norm_backward(sum: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None, eps: float, d_sum: torch.Tensor, d_y: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor | None]:
    ...

def add_rms_norm(x: torch.Tensor, residual: torch.Tensor, weight: torch.Tensor, eps: float = 1e-06) -> tuple[torch.Tensor, torch.Tensor]:
    '`x + residual`, and its `rms_norm`, from one kernel.'

def add_rms_norm_backward(sum: torch.Tensor, weight: torch.Tensor, eps: float, d_sum: torch.Tensor, d_y: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    ...

def attention(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, mask: torch.Tensor | None, sinks: torch.Tensor | None, causal: bool, scale: float | None, window: int | None, softcap: float | None, dropout: float, seed: int, deterministic: bool) -> tuple[torch.Tensor, torch.Tensor]:
    ...

def attention_backward(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, mask: torch.Tensor | None, sinks: torch.Tensor | None, causal: bool, scale: float | None, window: int | None, softcap: float | None, dropout: float, seed: int, deterministic: bool, out: torch.Tensor, lse: torch.Tensor, d_out: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor, torch.Tensor | None]:
    ...

def cross_entropy(logits: torch.Tensor, targets: torch.Tensor, ignore_index: int, label_smoothing: float) -> torch.Tensor:
    ...

def cross_entropy_backward(logits: torch.Tensor, targets: torch.Tensor, ignore_index: int, label_smoothing: float, d_losses: torch.Tensor) -> torch.Tensor:
    'A gradient kept from the forward pass would still have to be read and scaled. This costs the same, and rounds once.'

def layer_norm(x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None = None, eps: float = 1e-05) -> torch.Tensor:
    '`(x - mean) / sqrt(variance + eps) * weight + bias`, along the last dimension.'

def layer_norm_backward(x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None, eps: float, d_y: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor | None]:
    ...

def matmul(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    ...

def matmul_backward(a: torch.Tensor, b: torch.Tensor, d_d: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    ...

def ragged_attention(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, query_offsets: torch.Tensor, key_offsets: torch.Tensor, sinks: torch.Tensor | None, causal: bool, scale: float | None, window: int | None, softcap: float | None, dropout: float, seed: int, deterministic: bool) -> tuple[torch.Tensor, torch.Tensor]:
    ...

def ragged_attention_backward(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, query_offsets: torch.Tensor, key_offsets: torch.Tensor, sinks: torch.Tensor | None, causal: bool, scale: float | None, window: int | None, softcap: float | None, dropout: float, seed: int, deterministic: bool, out: torch.Tensor, lse: torch.Tensor, d_out: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor, torch.Tensor | None]:
    ...

def rms_norm(x: torch.Tensor, weight: torch.Tensor, eps: float = 1e-06) -> torch.Tensor:
    '`x / sqrt(mean(x²) + eps) * weight`, along the last dimension.'

def rms_norm_backward(x: torch.Tensor, weight: torch.Tensor, eps: float, d_y: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    ...

def rope(x: torch.Tensor, cos: torch.Tensor, sin: torch.Tensor) -> torch.Tensor:
    'Rotates each element of the first half of the last dimension with its partner in the second.\n\n`cos` and `sin` have one entry for each pair, and their other dimensions broadcast to those of `x`.'

def rope_backward(d_y: torch.Tensor, cos: torch.Tensor, sin: torch.Tensor) -> torch.Tensor:
    ...

def softmax(x: torch.Tensor) -> torch.Tensor:
    'The softmax along the last dimension. A row that is all −∞ gives zeros.'

def softmax_backward(y: torch.Tensor, d_y: torch.Tensor) -> torch.Tensor:
    ...

def swiglu(gate: torch.Tensor, up: torch.Tensor) -> torch.Tensor:
    '`silu(gate) * up`.'

def swiglu_backward(gate: torch.Tensor, up: torch.Tensor, d_y: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    ...

class BundleError(RuntimeError): ...

class Bundle:
    def __init__(self, folder: str | os.PathLike[str]) -> None: ...
    @property
    def names(self) -> list[str]: ...
    def launch(self, name: str, *arguments: torch.Tensor | float | None) -> None: ...
    def check(self) -> None: ...
