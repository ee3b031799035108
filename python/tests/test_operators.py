"""The binding, through the operators of `samples.rs`."""

import ast
import inspect
import subprocess
import sys
import threading

import pytest
import samples
import torch
from torch.autograd import forward_ad
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode

ops = torch.ops.samples


def views(device, dtype):
    base = torch.randn(6, 5, 8, device=device).to(dtype)
    yield from (base, base.permute(2, 0, 1), base[1::2, :, 3:], base[0, 0].expand(3, 8), base[0, 0, 0], base[:0])
    yield torch.randn(1024, 1, device=device).to(dtype).T
    yield base.view(2, 3, 1, 5, 2, 2, 2, 1).transpose(0, 5)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32, torch.float64])
def test_any_strides_and_ranks(device, dtype):
    for x in views(device, dtype):
        w = torch.randn_like(x)
        for affine in (samples.affine, ops.affine):
            assert_close(affine(x, w), (x * w, x * x), rtol=0, atol=0)
            assert_close(affine(x, bias=x, w=w)[0], x * w + x, rtol=0, atol=0)


def test_a_lazily_negated_tensor_keeps_its_sign(device):
    x = torch.randn(4, dtype=torch.complex64, device=device).conj().imag
    assert x.is_neg()
    assert_close(samples.affine(x, torch.ones(4, device=device))[0], x)


def test_opcheck(device):
    x, w, bias = (torch.randn(3, 5, device=device) for _ in range(3))
    indices = torch.tensor([7, 2, 0], device=device)
    torch.library.opcheck(ops.axpy, (x[0], w[1], 2.0))
    torch.library.opcheck(ops.look_up, (x[0], indices, 3))
    torch.library.opcheck(ops.row_sums, (x.T,))
    torch.library.opcheck(ops.affine, (x.T.requires_grad_(), w.T))
    torch.library.opcheck(ops.affine, (x.requires_grad_(), w, bias.requires_grad_()))


def test_gradients(device):
    x, w, bias = (torch.randn(2, 3, device=device, dtype=torch.float64) for _ in range(3))
    assert torch.autograd.gradcheck(samples.affine, (x.requires_grad_(), w, bias.requires_grad_()))
    assert torch.autograd.gradcheck(lambda x: samples.affine(x, w)[1], (x,))


def test_a_gradient_that_would_be_wrong_is_an_error(device):
    x, w = torch.randn(2, 3, device=device, requires_grad=True), torch.randn(2, 3, device=device)
    with pytest.raises(RuntimeError, match="affine_backward gives no gradient for `w`"):
        samples.affine(w, x)
    with pytest.raises(RuntimeError, match="no autograd formula"):
        samples.row_sums(x).sum().backward()
    with pytest.raises(RuntimeError, match="writes in place"):
        samples.axpy(x[0], w[0])
    with pytest.raises(NotImplementedError, match="forward-mode"), forward_ad.dual_level():
        samples.affine(forward_ad.make_dual(w, w), w)
    for axpy in (samples.axpy, ops.axpy):
        y = (x * w).sum()
        axpy(w[0], w[1])
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            y.backward()


def test_interleaved_views_are_written_in_place(device):
    pairs = torch.tensor([[1.0, 10.0], [2.0, 20.0]], device=device)
    assert samples.axpy(pairs[:, 0], pairs[:, 1], a=3) is None
    with torch.inference_mode():
        samples.axpy(pairs[:, 0].clone(), pairs[:, 1])
    assert pairs.tolist() == [[1.0, 14.0], [2.0, 28.0]]


def test_mistakes_are_exceptions_that_name_the_cause(device):
    x, indices = torch.ones(4, device=device), torch.tensor([0, 1], device=device)
    freed = torch.ones(12, device=device)[8:]
    freed.untyped_storage().resize_(0)
    for error, cause, function, arguments in [
        (ValueError, "axpy: `y` is written, but overlaps `x`", samples.axpy, (x[:3], x[1:])),
        (ValueError, "`y` is written, but may overlap itself", samples.axpy, (x[:2], x[3].expand(2))),
        (TypeError, "`y` holds f64, but must hold f32 as `x` does", samples.axpy, (x, x.double())),
        (TypeError, "`x` holds i32, but must hold f32 or f64", samples.axpy, (x.int(), x)),
        (TypeError, "`x` holds torch.complex64", samples.axpy, (x.cfloat(), x)),
        (TypeError, "`y` is missing", samples.axpy, (x,)),
        (TypeError, "it takes 3 arguments, not 4", samples.axpy, (x, x, 1, 2)),
        (TypeError, "`x` must be Tensor, not NoneType", samples.axpy, (None, x)),
        (TypeError, "`pairs` must be int, not float", samples.look_up, (x, indices, 1.5)),
        (ValueError, "`pairs` is u8, which cannot hold 256", samples.look_up, (x, indices, 256)),
        (ValueError, "`indices` needs more than its 0 dimensions", samples.look_up, (x, indices[0], 1)),
        (ValueError, "`x` cannot be used", samples.axpy, (x.to_sparse(), x)),
        (ValueError, "`x`: a tensor may have at most 8 modes", samples.affine, (x.view(*[1] * 8, 4), x)),
        (ValueError, "`x` cannot be used: it has no memory", samples.axpy, (freed, x)),
        (ValueError, "`x` is on .*, but `w` is on meta", samples.affine, (x, x.to("meta"))),
        (RuntimeError, "panicked: thirteen is unlucky", samples.look_up, (x, indices, 13)),
    ]:
        with pytest.raises(error, match=cause):
            function(*arguments)
    with pytest.raises(TypeError, match="`b` is given twice, or is no parameter"):
        samples.axpy(x, x, b=1)
    assert x.tolist() == [1.0] * 4


def test_a_failed_check_has_its_rust_line_and_spares_the_device(device):
    table = torch.arange(4.0, device=device)
    with pytest.raises(RuntimeError, match=r"(?s)look_up_elements.*samples\.rs:\d+"):
        samples.look_up(table, torch.tensor([0, 4], device=device), 1)
        samples.synchronize()
    assert samples.look_up(table, torch.tensor([9, 3], device=device), 1).tolist() == [[3.0, 3.0]]


def test_one_compile_serves_any_size(device):
    def program(x, indices):
        y, square = samples.affine(x, torch.full_like(x, 2.0))
        total = (y + square).detach().sum(0)
        samples.axpy(x.detach()[0], total, a=0.5)
        return y * square, samples.look_up(total, indices, pairs=x.shape[0])

    compiled = torch.compile(program, fullgraph=True, dynamic=True)
    for turn, (rows, columns, count) in enumerate([(3, 5, 4), (6, 7, 9)]):
        x = torch.randn(rows, columns, device=device, requires_grad=True)
        indices = torch.randint(columns, (count,), device=device)
        with torch.compiler.set_stance("fail_on_recompile" if turn else "default"):
            ours = compiled(x, indices)
        expected = program(x, indices)
        assert_close(ours, expected)
        assert_close(*(torch.autograd.grad(results[0].sum(), x) for results in (ours, expected)))


@pytest.mark.parametrize("prepare", [lambda f: f, torch.compile(fullgraph=True, backend="aot_eager")])
def test_autocast(device, prepare):
    def program(x, indices):
        with torch.autocast(device, dtype=torch.float16):
            return samples.look_up(x[0], indices, 1), samples.row_sums(x.half()), samples.affine(x.bfloat16(), x)[0]

    x = torch.randint(9, (2, 3), device=device).float()
    found, sums, y = prepare(program)(x, torch.tensor([0, 2], device=device))
    assert_close((found, sums, y), (x[0, 2].half().expand(1, 2), x.sum(1).double(), x * x))


def test_what_watches_the_dispatcher_sees_the_call():
    class Recorder(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, arguments=(), named=None):
            seen.append(function)
            return function(*arguments, **(named or {}))

    x, seen = torch.ones(2, 3), []
    with Recorder():
        samples.row_sums(x)
    assert seen == [ops.row_sums.default]
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        samples.row_sums(x)
    assert "samples::row_sums" in [event.name for event in profile.events()]
    assert_close(torch.vmap(samples.row_sums)(x.expand(2, 2, 3)), torch.full((2, 2), 3.0).double())
    assert samples.row_sums(x.to("meta")).shape == (2,)


def test_threads_hear_only_of_their_own_failures():
    def work(index):
        for _ in range(20):
            try:
                outcomes[index].add(samples.look_up(torch.ones(2), torch.tensor([0, index]), 1).sum().item())
            except RuntimeError:
                outcomes[index].add("failed")

    outcomes = [set() for _ in range(4)]
    threads = [threading.Thread(target=work, args=(index,)) for index in range(4)]
    [thread.start() for thread in threads]
    [thread.join() for thread in threads]
    assert outcomes == [{2.0}, {2.0}, {"failed"}, {"failed"}]


def test_signatures_and_stubs():
    assert str(inspect.signature(samples.axpy)) == "(x: torch.Tensor, y: torch.Tensor, a: float = 1.0) -> None"
    assert str(ops.axpy.default._schema) == "samples::axpy(Tensor x, Tensor(a1!) y, float a=1.) -> ()"
    stubs = {it.name: it for it in ast.parse(samples.type_stubs()).body[1:]}
    assert sorted(stubs) == sorted(samples.__all__)
    assert ast.get_docstring(stubs["axpy"]) == r"""`y += a * x`, with a "quote" and a \ in its documentation."""
    assert ast.unparse(stubs["affine_backward"].returns) == "tuple[torch.Tensor | None, torch.Tensor]"


def test_tensors_on_two_devices_are_refused(gpu):
    with pytest.raises(ValueError, match="`x` is on the CPU, but `y` is on GPU 0"):
        samples.axpy(torch.ones(2), torch.ones(2, device=gpu))


def test_work_goes_to_the_current_stream(gpu):
    x, stream = torch.zeros(1 << 20, device=gpu), torch.cuda.Stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        samples.affine(x.fill_(0.0), x)
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        torch.cuda._sleep(100_000_000)
        x.fill_(3.0)
        y, _ = samples.affine(x, x)
    assert torch.cuda.default_stream().query() and not stream.query()
    stream.synchronize()
    assert bool((y == 9.0).all())


def test_temporaries_come_from_pytorch_and_go_back(gpu):
    x = torch.ones(1 << 22, device=gpu)
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    samples.affine(x, x)
    assert torch.cuda.max_memory_allocated() - before >= 3 * x.nbytes
    assert torch.cuda.memory_allocated() == before


def test_cuda_graphs(gpu):
    x, indices = torch.ones(1000, device=gpu), torch.tensor([0, 1], device=gpu)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        found = samples.look_up(samples.affine(x, x, x)[0], indices, 1)
    for value in (2.0, 3.0):
        x.fill_(value)
        graph.replay()
        assert found.tolist() == [[value * value + value] * 2]
    indices.fill_(1000)
    graph.replay()
    torch.cuda.synchronize()
    with pytest.raises(RuntimeError, match="look_up_elements"):
        samples.affine(x, x)

    compiled = torch.compile(lambda x: samples.affine(x + 1, x)[0], mode="reduce-overhead", fullgraph=True)
    for value in range(4):
        assert_close(compiled(x.fill_(value)), (x + 1) * x)


def test_a_failure_that_nobody_asked_about_is_printed_at_exit(gpu):
    program = "import torch, samples; torch.set_default_device('cuda'); x, i = torch.ones(2), torch.tensor([0, 2])\n"
    program += "samples.look_up(x, i * 0, 1); torch.cuda._sleep(100_000_000); samples.look_up(x, i, 1)"
    assert "look_up_elements" in subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stderr


def test_no_way_of_calling_gets_past_the_refusal_of_a_wrong_derivative(device):
    x = torch.randn(2, 3, device=device)
    with pytest.raises(RuntimeError, match="writes in place"):
        ops.axpy(x[0].clone().requires_grad_(), x[1])
    with pytest.raises(RuntimeError, match="negated view"):
        samples.axpy(x[0], torch.ones(3, dtype=torch.cfloat, device=device).conj().imag)

    def nested(outer):
        return torch.func.jvp(lambda inner: samples.affine(outer, outer)[0] * inner, (x,), (x,))[1]

    for function in (nested, lambda x: ops.affine(x, x)[0]):
        with pytest.raises(NotImplementedError, match="forward-mode"):
            torch.func.jvp(function, (x,), (x,))
    compiled = torch.compile(lambda x: samples.affine(x, x)[0], backend="aot_eager")
    with pytest.raises(NotImplementedError, match="forward-mode"), forward_ad.dual_level():
        compiled(forward_ad.make_dual(x, x))
