"""PyTorch's attention and sampling, and cuDNN's convolution, timed for `warploom bench`, which takes turns with this.

Each line of input is answered with the time of a lap. All but `lap` check and capture one call for each set of inputs.

    attention TYPE BACKEND PASS CAUSAL WINDOW CAP BATCH HEADS LENGTH SIZE SETS   a window or a cap of 0 is none
    ragged TYPE CAUSAL HEADS SIZE SETS OFFSET...                                 FlashAttention-2
    conv TYPE IMAGES HEIGHT WIDTH CHANNELS SETS                                  a 3x3 convolution
    sample TOP_P TOP_K ROWS VOCABULARY SETS                                      a sort, and then multinomial
    lap                                                                          µs per call, in a second replay
"""

import sys
from collections.abc import Callable, Sequence
from typing import TypeVar

import torch
import torch._functorch.config
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import conv2d, scaled_dot_product_attention

TYPES = {"bf16": torch.bfloat16, "f16": torch.float16}
BACKENDS = {"cudnn": SDPBackend.CUDNN_ATTENTION, "flash": SDPBackend.FLASH_ATTENTION}
Inputs = TypeVar("Inputs")


def require_close(found: Tensor, expected: Tensor) -> None:
    if not (found - expected).norm() < 0.02 * expected.norm():
        raise RuntimeError("the peer's result is wrong")


def one_query(query: Tensor, keys: Tensor, values: Tensor, cap: float = 0) -> Tensor:
    scores = (keys.float() * query.float()).sum(1) / len(query) ** 0.5
    return torch.softmax(cap * torch.tanh(scores / cap) if cap else scores, 0)[:, None].mul(values).sum(0)


def flex(length: int, is_causal: bool, window: int, cap: float) -> Callable[[Tensor, Tensor, Tensor], Tensor]:
    from torch.nn.attention.flex_attention import create_block_mask, flex_attention

    def sees(_batch: Tensor, _head: Tensor, query: Tensor, key: Tensor) -> Tensor:
        return (key <= query) & (query - key < (window or length))

    def capped(score: Tensor, _batch: Tensor, _head: Tensor, _query: Tensor, _key: Tensor) -> Tensor:
        return cap * torch.tanh(score / cap)

    # The backward pass runs many times for one forward pass.
    torch._functorch.config.donated_buffer = False
    mask = create_block_mask(sees, None, None, length, length) if is_causal else None
    compiled = torch.compile(flex_attention, dynamic=False)
    return lambda q, k, v: compiled(q, k, v, capped if cap else None, mask)


def attention(
    dtype: str, backend: str, which: str, causal: str, window: str, cap: str, *sizes: str
) -> Callable[[], float]:
    """Returns the function that times a lap."""
    *shape, count = map(int, sizes)
    is_backward = which == "backward"
    sets = [
        [torch.randn(shape, device="cuda", dtype=TYPES[dtype], requires_grad=is_backward and n < 3) for n in range(4)]
        for _ in range(count)
    ]

    def built_in(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        with sdpa_kernel(BACKENDS[backend]):
            return scaled_dot_product_attention(q, k, v, is_causal=causal == "true")

    attend = flex(shape[2], causal == "true", int(window), float(cap)) if backend == "flex" else built_in
    # The last query sees every key of its window, causal or not.
    q, k, v, d_out = (x.detach()[-1, -1, -int(window) :] for x in sets[0])
    query = q[-1].float().requires_grad_()
    expected = one_query(query, k, v, float(cap))
    require_close(attend(*sets[0][:3])[-1, -1, -1], expected)
    if not is_backward:
        return captured(lambda inputs: attend(*inputs[:3]), sets)

    def backward(inputs: list[Tensor]) -> Tensor:
        return torch.autograd.grad(inputs[4], inputs[:3], inputs[3], retain_graph=True)[0]

    sets = [[*inputs, attend(*inputs[:3])] for inputs in sets]
    require_close(backward(sets[0])[-1, -1, -1], torch.autograd.grad(expected, query, d_out[-1].float())[0])
    return captured(backward, sets)


def ragged(dtype: str, causal: str, *sizes: str) -> Callable[[], float]:
    heads, size, count, *starts = map(int, sizes)
    sets = [torch.randn(3, starts[-1], heads, size, device="cuda", dtype=TYPES[dtype]) for _ in range(count)]
    offsets = torch.tensor(starts, device="cuda", dtype=torch.int32)
    longest = int(offsets.diff().max())

    def attend(inputs: Tensor) -> Tensor:
        forward = torch.ops.aten._flash_attention_forward
        return forward(*inputs, offsets, offsets, longest, longest, 0.0, causal == "true", False)[0]

    q, k, v = sets[0][:, starts[-2] :, -1]
    require_close(attend(sets[0])[-1, -1], one_query(q[-1], k, v))
    return captured(attend, sets)


def conv(dtype: str, *sizes: str) -> Callable[[], float]:
    """Channels last, with the fastest of cuDNN's algorithms."""
    *shape, channels, count = map(int, sizes)
    sets = [torch.randn(*shape, channels, device="cuda", dtype=TYPES[dtype]).permute(0, 3, 1, 2) for _ in range(count)]
    weights = torch.randn(channels, 3, 3, channels, device="cuda", dtype=TYPES[dtype]).permute(0, 3, 1, 2)
    torch.backends.cudnn.benchmark = True
    corner = sets[0][0, :, :2, :2].float()
    expected = (weights[:, :, 1 : 1 + corner.shape[1], 1 : 1 + corner.shape[2]].float() * corner).sum((1, 2, 3))
    require_close(conv2d(sets[0], weights, padding=1)[0, :, 0, 0], expected)
    return captured(lambda images: conv2d(images, weights, padding=1), sets)


def sample(top_p: str, *sizes: str) -> Callable[[], float]:
    top_k, rows, vocabulary, count = map(int, sizes)

    def draw(logits: Tensor) -> Tensor:
        ordered, tokens = logits.sort(descending=True)
        weights = ordered[:, :top_k].softmax(-1)
        if float(top_p) < 1:
            weights = weights.masked_fill(weights.cumsum(-1) - weights >= float(top_p), 0)
        return tokens.gather(1, torch.multinomial(weights, 1))

    sets = [torch.randn(rows, vocabulary, device="cuda") for _ in range(count)]
    likelier = sets[0] > sets[0].gather(1, draw(sets[0]))
    if (likelier.sum(1) >= top_k).any() or ((sets[0].softmax(-1) * likelier).sum(1) > float(top_p) + 1e-4).any():
        raise RuntimeError("the peer's result is wrong")
    return captured(draw, sets)


def captured(call: Callable[[Inputs], Tensor], sets: Sequence[Inputs]) -> Callable[[], float]:
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=torch.cuda.current_stream()):
        for inputs in sets:
            call(inputs)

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
    commands: dict[str, Callable[..., Callable[[], float]]] = {
        it.__name__: it for it in (attention, ragged, conv, sample)
    }
    # A backward pass runs on the stream of its forward pass, and the default stream cannot be captured.
    torch.cuda.set_stream(torch.cuda.Stream())
    for line in sys.stdin:
        command, *arguments = line.lower().split()
        if command != "lap":
            laps = [commands[command](*arguments)]
        print(laps[0](), flush=True)


if __name__ == "__main__":
    main()
