"""The operators that need more than a call to follow PyTorch's conventions."""

import math

import torch
from torch import Tensor

from . import _native


def matmul(a: Tensor, b: Tensor) -> Tensor:
    """`a @ b`, where each has at least two dimensions and the others broadcast. f32 is exact."""
    if min(a.dim(), b.dim()) < 2:
        raise ValueError(f"matmul takes matrices or batches of them, not {tuple(a.shape)} and {tuple(b.shape)}")
    if a.dim() == b.dim() == 2:
        return _native.matmul(a, b)
    if b.dim() == 2:
        return _native.matmul(a.flatten(0, -2), b).view(*a.shape[:-1], b.shape[-1])
    batch = torch.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    a, b = (it.expand(*batch, -1, -1).reshape(math.prod(batch), *it.shape[-2:]) for it in (a, b))
    return _native.matmul(a, b).view(*batch, a.shape[1], b.shape[2])


def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    *,
    causal: bool = False,
    mask: Tensor | None = None,
    scale: float | None = None,
    window: int | None = None,
    softcap: float | None = None,
    sinks: Tensor | None = None,
    dropout: float = 0.0,
    seed: int | None = None,
) -> Tensor:
    """Attention over `(batch, heads, length, head size)`. `k` and `v` may have fewer heads than `q`.

    The last query is level with the last key. `mask` is true where a query sees a key, and broadcasts to
    `(batch, heads, queries, keys)`. Dropout draws its seed from PyTorch's generator unless it is given one.
    """
    if not q.dim() == k.dim() == v.dim() == 4:
        raise ValueError(f"q, k and v must have 4 dimensions, not {q.dim()}, {k.dim()} and {v.dim()}")
    if mask is not None:
        if mask.dtype != torch.bool or mask.dim() > 4:
            raise TypeError(f"`mask` must be bool with up to 4 dimensions, not {mask.dtype} with {mask.dim()}")
        mask = mask.int()[(None,) * (4 - mask.dim())].expand(-1, -1, q.shape[2], k.shape[2])
    q, k, v = (it.transpose(1, 2) for it in (q, k, v))
    out, _ = _native.attention(q, k, v, mask, *_options(q, sinks, causal, scale, window, softcap, dropout, seed))
    return out.transpose(1, 2)


def ragged_attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    query_offsets: Tensor,
    key_offsets: Tensor,
    *,
    causal: bool = False,
    scale: float | None = None,
    window: int | None = None,
    softcap: float | None = None,
    sinks: Tensor | None = None,
    dropout: float = 0.0,
    seed: int | None = None,
) -> Tensor:
    """`attention` over `(tokens, heads, head size)`, for sequences that lie end to end.

    The offsets are int32: each sequence's first token, and then the end of the last. Other tokens give zeros.
    """
    options = _options(q, sinks, causal, scale, window, softcap, dropout, seed)
    return _native.ragged_attention(q, k, v, query_offsets, key_offsets, *options)[0]


def cross_entropy(
    logits: Tensor, targets: Tensor, *, ignore_index: int = -100, label_smoothing: float = 0.0, reduction: str = "mean"
) -> Tensor:
    """As PyTorch's, but the classes are the last dimension and the loss is always f32."""
    if reduction not in ("mean", "sum", "none"):
        raise ValueError(f"`reduction` is 'mean', 'sum' or 'none', not {reduction!r}")
    losses = _native.cross_entropy(logits, targets, ignore_index, label_smoothing)
    if reduction == "mean":
        return losses.sum() / (targets != ignore_index).sum()
    return losses.sum() if reduction == "sum" else losses


def _options(
    q: Tensor,
    sinks: Tensor | None,
    causal: bool,
    scale: float | None,
    window: int | None,
    softcap: float | None,
    dropout: float,
    seed: int | None,
) -> tuple[Tensor | None, bool, float | None, int | None, float | None, float, int, bool]:
    """The last arguments of both attention operators."""
    sinks, deterministic = None if sinks is None else sinks.float(), torch.are_deterministic_algorithms_enabled()
    return sinks, bool(causal), scale, window, softcap, dropout, _seed(dropout, seed, q), deterministic


def _seed(dropout: float, seed: int | None, q: Tensor) -> int:
    if dropout == 0 or seed is not None:
        # The dispatcher has only signed integers.
        return int(seed or 0) % 2**63
    if q.is_cuda and torch.cuda.is_current_stream_capturing():
        raise RuntimeError("each replay of a CUDA graph would drop the same weights; pass `seed` if that is meant")
    return int(torch.randint(2**62, (), device="cpu"))
