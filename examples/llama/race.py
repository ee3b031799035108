"""Races the example's decoding step against PyTorch's, compiled with coordinate-descent tuning and in a graph.

cargo build --release -p warploom-llama
python3 examples/llama/race.py target/release/warploom-llama
"""

import re
import statistics
import subprocess
import sys
import time

import torch
import torch._inductor.config
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import linear, scaled_dot_product_attention, silu

VOCABULARY, WIDTH, HIDDEN, LAYERS, HEADS, KV_HEADS, SIZE = 128256, 4096, 14336, 32, 32, 8, 128
CONTEXT, STEPS, ROUNDS = 1024, 16, 9


def norm(x: Tensor, weight: Tensor) -> Tensor:
    wide = x.float()
    return (wide * torch.rsqrt(wide.square().mean(-1, keepdim=True) + 1e-5)).to(x.dtype) * weight


def rotated(x: Tensor, angles: Tensor) -> Tensor:
    (first, second), (cos, sin) = x.float().chunk(2, -1), angles[0]
    return torch.cat([first * cos - second * sin, second * cos + first * sin], -1).to(x.dtype)


def layer(x: Tensor, angles: Tensor, position: Tensor, weights: list[Tensor], cache: list[Tensor]) -> Tensor:
    """The cache is just as long as the context, so attention needs no mask."""
    first_norm, qkv, out, second_norm, gate, up, down = weights
    heads = linear(norm(x, first_norm), qkv).view(1, -1, 1, SIZE)
    q, k, v = heads.split([HEADS, KV_HEADS, KV_HEADS], 1)
    cache[0][:, :, position], cache[1][:, :, position] = rotated(k, angles[position]), v
    mixed = scaled_dot_product_attention(rotated(q, angles[position]), cache[0], cache[1], enable_gqa=True)
    x = x + linear(mixed.reshape(1, WIDTH), out)
    normed = norm(x, second_norm)
    return x + linear(silu(linear(normed, gate)) * linear(normed, up), down)


def choose(x: Tensor, weight: Tensor, head: Tensor) -> Tensor:
    return linear(norm(x, weight), head).argmax(-1)


def random(*shape: int) -> Tensor:
    return torch.empty(shape, device="cuda", dtype=torch.bfloat16).normal_(1 if len(shape) == 1 else 0, 0.02)


def pytorch_milliseconds() -> dict[str, float]:
    """With each of its fused attentions. The layers share one compiled function."""
    torch._inductor.config.coordinate_descent_tuning = True
    attention = [(WIDTH,), ((HEADS + 2 * KV_HEADS) * SIZE, WIDTH), (WIDTH, WIDTH)]
    shapes = [*attention, (WIDTH,), (HIDDEN, WIDTH), (HIDDEN, WIDTH), (WIDTH, HIDDEN)]
    layers = [[random(*shape) for shape in shapes] for _ in range(LAYERS)]
    caches = [[random(1, KV_HEADS, CONTEXT, SIZE) for _ in range(2)] for _ in range(LAYERS)]
    embeddings, last_norm, head = random(VOCABULARY, WIDTH), random(WIDTH), random(VOCABULARY, WIDTH)
    angles = torch.rand(CONTEXT, 2, SIZE // 2, device="cuda")
    token, position = (torch.tensor([value], device="cuda") for value in (0, CONTEXT - 1))
    compiled_layer, compiled_choice = (torch.compile(it, fullgraph=True, dynamic=False) for it in (layer, choose))

    def step() -> None:
        x = embeddings[token]
        for weights, cache in zip(layers, caches, strict=True):
            x = compiled_layer(x, angles, position, weights, cache)
        token.copy_(compiled_choice(x, last_norm, head))

    def milliseconds(backend: SDPBackend) -> float:
        torch._dynamo.reset()
        with torch.no_grad(), sdpa_kernel(backend):
            step()
            graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(graph):
                step()
        times = []
        for _ in range(ROUNDS):
            torch.cuda.synchronize()
            start = time.perf_counter()
            for _ in range(STEPS):
                graph.replay()
            torch.cuda.synchronize()
            times.append(1e3 * (time.perf_counter() - start) / STEPS)
        return statistics.median(times)

    return {it.name: milliseconds(it) for it in (SDPBackend.CUDNN_ATTENTION, SDPBackend.FLASH_ATTENTION)}


def main() -> None:
    theirs = pytorch_milliseconds()
    for backend, milliseconds in theirs.items():
        print(f"torch.compile with {backend}: {milliseconds:.3f} ms a token", flush=True)
    torch.cuda.empty_cache()
    for name, options in [("bf16", []), ("int4", ["--int4"])]:
        command = [sys.argv[1], "--bench", "llama-3-8b", *options]
        report = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
        ours = float(re.findall(r"([\d.]+) ms a token", report)[0])
        print(f"{report}Warploom in {name} is {min(theirs.values()) / ours:.3f} times as fast", flush=True)


if __name__ == "__main__":
    main()
