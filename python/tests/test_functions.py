"""Each shipped function and its gradients, against PyTorch's in f64."""

import math
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

import warploom_torch as wl
from warploom_torch import _native


def rotated(x, cos, sin):
    a, b = x.chunk(2, -1)
    return torch.cat([a * cos - b * sin, b * cos + a * sin], -1)


def attended(q, k, v, sees=None, sinks=None, softcap=None):
    k, v = (it.repeat_interleave(q.shape[-3] // k.shape[-3], -3) for it in (k, v))
    scores = q @ k.mT / math.sqrt(q.shape[-1])
    scores = scores if softcap is None else softcap * (scores / softcap).tanh()
    scores = scores if sees is None else scores.masked_fill(~sees.to(q.device), -math.inf)
    sinks = torch.full(q.shape[-3:-2], -1e30).to(q) if sinks is None else sinks
    return torch.cat([scores, sinks[:, None, None].expand(*q.shape[:-1], 1)], -1).softmax(-1)[..., :-1] @ v


def ragged(q, k, v):
    parts = [attended(*(it[a:b].transpose(0, 1) for it in (q, k, v))).transpose(0, 1) for a, b in [(0, 5), (5, 14)]]
    return torch.cat([*parts, torch.zeros_like(q[14:])])


def offsets(q):
    return torch.tensor([0, 5, 5, 14], dtype=torch.int32, device=q.device)


def angles(x):
    turns = torch.arange(20.0, device=x.device).view(5, 4)
    return turns.cos(), turns.sin()


def targets(logits):
    return torch.tensor([[3, -100, 49], [0, 7, -100]], device=logits.device)


DISTANCE = torch.arange(9)[:, None] + 4 - torch.arange(13)
SEES = DISTANCE % 3 == 0
QKV = [(2, 4, 9, 32), (2, 2, 13, 32), (2, 2, 13, 16)]
ROWS, VECTOR = (3, 5, 40), (40,)

# The shapes of the inputs, our function, and the reference.
CASES = {
    "matmul": ([(9, 24), (24, 5)], wl.matmul, torch.matmul),
    "matmul by a matrix": ([(2, 3, 8), (8, 5)], wl.matmul, torch.matmul),
    "matmul of batches": ([(2, 1, 3, 8), (2, 8, 5)], wl.matmul, torch.matmul),
    "softmax": ([ROWS], wl.softmax, lambda x: x.softmax(-1)),
    "rms_norm": ([ROWS, VECTOR], wl.rms_norm, lambda x, w: F.rms_norm(x, VECTOR, w, 1e-6)),
    "layer_norm": ([ROWS, VECTOR, VECTOR], wl.layer_norm, lambda x, w, b: F.layer_norm(x, VECTOR, w, b)),
    "layer_norm with no bias": ([VECTOR, VECTOR], wl.layer_norm, lambda x, w: F.layer_norm(x, VECTOR, w)),
    "add_rms_norm": ([ROWS, ROWS, VECTOR], wl.add_rms_norm, lambda x, r, w: (x + r, F.rms_norm(x + r, VECTOR, w))),
    "add_layer_norm": (
        [ROWS, ROWS, VECTOR, VECTOR],
        wl.add_layer_norm,
        lambda x, r, w, b: (x + r, F.layer_norm(x + r, VECTOR, w, b)),
    ),
    "rope": ([(2, 3, 5, 8)], lambda x: wl.rope(x, *angles(x)), lambda x: rotated(x, *angles(x))),
    "swiglu": ([ROWS, ROWS], wl.swiglu, lambda gate, up: F.silu(gate) * up),
    "cross_entropy": (
        [(2, 3, 50)],
        lambda x: wl.cross_entropy(x, targets(x), label_smoothing=0.1),
        lambda x: F.cross_entropy(x.mT, targets(x), label_smoothing=0.1),
    ),
    "cross_entropy of each row": (
        [(2, 3, 50)],
        lambda x: wl.cross_entropy(x, targets(x), reduction="none"),
        lambda x: F.cross_entropy(x.mT, targets(x), reduction="none"),
    ),
    "attention": (QKV, lambda *qkv: wl.attention(*qkv, causal=True), lambda *qkv: attended(*qkv, DISTANCE >= 0)),
    "attention with a mask": (
        QKV,
        lambda *qkv: wl.attention(*qkv, mask=SEES.to(qkv[0].device)),
        lambda *qkv: attended(*qkv, SEES),
    ),
    "attention with sinks": (
        [*QKV, (4,)],
        lambda q, k, v, sinks: wl.attention(q, k, v, sinks=sinks, window=3, softcap=2.0),
        lambda q, k, v, sinks: attended(q, k, v, DISTANCE.abs() < 3, sinks, 2.0),
    ),
    "ragged_attention": ([(16, 2, 32)] * 3, lambda *qkv: wl.ragged_attention(*qkv, *[offsets(qkv[0])] * 2), ragged),
}


def results_and_gradients(function, inputs):
    inputs = [it.detach().requires_grad_() for it in inputs]
    results = function(*inputs)
    results = results if isinstance(results, tuple) else (results,)
    generator = torch.Generator().manual_seed(1)
    weights = [torch.randn(it.shape, generator=generator).bfloat16().to(it) for it in results]
    return [*results, *torch.autograd.grad(results, inputs, weights)]


def assert_matches(function, case, device, dtype, reverse=False):
    shapes, _, reference = CASES[case]
    inputs = [torch.randn(it[::-1]).permute(*range(len(it))[::-1]) if reverse else torch.randn(it) for it in shapes]
    inputs = [it.to(device, dtype) for it in inputs]
    expected = results_and_gradients(reference, [it.double() for it in inputs])
    for ours, exact in zip(results_and_gradients(function, inputs), expected, strict=True):
        assert ours.shape == exact.shape
        assert (ours - exact).norm() <= 4 * torch.finfo(dtype).eps * exact.norm()
    wl.synchronize()


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize(("dtype", "reverse"), [(torch.bfloat16, False), (torch.float16, True)])
def test_results_and_gradients(case, device, dtype, reverse):
    assert_matches(CASES[case][1], case, device, dtype, reverse)


@pytest.mark.parametrize("case", CASES)
def test_each_compiles_to_one_graph(case, device):
    compiled = torch.compile(CASES[case][1], fullgraph=True, dynamic=True, backend="aot_eager")
    assert_matches(compiled, case, device, torch.bfloat16)


def test_opcheck(device):
    def leaf(*shape):
        return torch.randn(shape, device=device, dtype=torch.bfloat16, requires_grad=True)

    ops, logits, q = torch.ops.warploom_torch, leaf(2, 3, 50), leaf(16, 2, 32)
    score = None, True, None, None, None, 0.0, 0, True
    for op, arguments in [
        (ops.matmul, (leaf(3, 8), leaf(8, 5))),
        (ops.softmax, (leaf(3, 8),)),
        (ops.rms_norm, (leaf(3, 8), leaf(8))),
        (ops.layer_norm, (leaf(3, 8), leaf(8))),
        (ops.add_rms_norm, (leaf(3, 8), leaf(3, 8), leaf(8))),
        (ops.add_layer_norm, (leaf(3, 8), leaf(3, 8), leaf(8), leaf(8))),
        (ops.rope, (leaf(2, 5, 8), *angles(q))),
        (ops.swiglu, (leaf(3, 8), leaf(3, 8))),
        (ops.cross_entropy, (logits, targets(logits), -100, 0.0)),
        (ops.attention, (leaf(1, 5, 2, 16), leaf(1, 5, 1, 16), leaf(1, 5, 1, 16), None, *score)),
        (ops.ragged_attention, (q, leaf(16, 1, 32), leaf(16, 1, 32), offsets(q), offsets(q), *score)),
    ]:
        torch.library.opcheck(op, arguments)


def test_a_residual_and_its_partner_get_gradients_of_their_own(device):
    x, residual, weight = (torch.randn(8, device=device, requires_grad=True) for _ in range(3))
    wl.add_rms_norm(x, residual, weight)[1].sum().backward()
    expected = residual.grad.clone()
    x.grad.zero_()
    assert_close(residual.grad, expected)


def test_dropout_follows_pytorchs_generator(device):
    x = torch.randn(1, 1, 16, 16, device=device).half()

    def dropped():
        return wl.attention(x, x, x, dropout=0.5)

    torch.manual_seed(3)
    first, second = dropped(), dropped()
    torch.manual_seed(3)
    assert torch.equal(dropped(), first) and not torch.equal(first, second)


def test_autocast_lowers_products(device):
    a = torch.randn(1, 1, 8, 16, device=device, requires_grad=True)
    with torch.autocast(device, dtype=torch.bfloat16):
        results = wl.matmul(a, a.mT), wl.attention(a, a, a), wl.softmax(a.bfloat16())
    assert [it.dtype for it in results] == [torch.bfloat16, torch.bfloat16, torch.float32]
    assert torch.autograd.grad(results[0].sum(), a)[0].dtype == torch.float32


def test_mistakes_name_their_cause():
    x = torch.ones(1, 1, 2, 8, dtype=torch.float16)
    for error, cause, call in [
        (ValueError, "matmul", lambda: wl.matmul(x, x)),
        (TypeError, "`q` holds f32", lambda: wl.attention(*[x.float()] * 3)),
        (TypeError, "`mask` must be bool", lambda: wl.attention(x, x, x, mask=x)),
        (ValueError, "`reduction`", lambda: wl.cross_entropy(x, x, reduction="batchmean")),
        (ValueError, "rms_norm", lambda: wl.rms_norm(x, x[0, 0, 0, 1:])),
        (RuntimeError, "out of range of the vocabulary", lambda: wl.cross_entropy(x[0, 0], torch.tensor([0, 8]))),
    ]:
        with pytest.raises(error, match=cause):
            call()


def test_the_stubs_are_current():
    assert _native.type_stubs() in Path(_native.__file__).with_name("_native.pyi").read_text()


def test_numpy_scalars_are_numbers(device):
    q, scale = torch.randn(1, 2, 4, 16, device=device).half(), 1 / np.sqrt(4)
    compiled = torch.compile(lambda q: wl.attention(q, q, q, scale=scale), fullgraph=True, backend="aot_eager")
    assert torch.equal(compiled(q), wl.attention(q, q, q, scale=0.5))
    assert torch.equal(*(wl.attention(q, q, q, dropout=0.5, seed=seed) for seed in (3, np.int64(3))))


def test_a_gradient_that_has_no_memory_is_zero(device):
    x = torch.randn(2, 8, device=device, requires_grad=True)
    wl.softmax(x).sgn().sum().backward()
    assert torch.equal(x.grad, torch.zeros_like(x))


def test_a_mask_for_no_batch_is_refused(device):
    q = torch.randn(1, 1, 4, 16, device=device).half()
    with pytest.raises((ValueError, RuntimeError), match="mask"):
        wl.attention(q, q, q, mask=torch.zeros(0, 1, 4, 4, dtype=torch.bool, device=device))
