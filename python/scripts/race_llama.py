"""Trains a model of Llama-3.2-1B's shape three ways, and compares step times, memory and losses. It needs 80 GB.

python3 python/scripts/race_llama.py [--steps 100] [warploom eager compiled]
"""

import argparse
import gc
import statistics
import time
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention
from transformers import AttentionInterface, LlamaConfig, LlamaForCausalLM

import warploom_torch
from warploom_torch import llama

BATCH, TOKENS, VOCABULARY, HEADS, KV_HEADS, HEAD_SIZE = 4, 4096, 128256, 32, 8, 64
CONTESTANTS = ["warploom", "eager", "compiled"]
WARM_UP_STEPS = 3


def causal(_: object, q: Tensor, k: Tensor, v: Tensor, *__: object, **___: object) -> tuple[Tensor, None]:
    """Under torch.compile, the stock path would pass a mask, which rules out the fastest kernels."""
    return scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True).transpose(1, 2), None


def seconds(work: Callable[[], object]) -> float:
    """How long the GPU takes over it."""
    torch.cuda.synchronize()
    start = time.perf_counter()
    work()
    torch.cuda.synchronize()
    return time.perf_counter() - start


def fastest_attention() -> Any:
    """Of PyTorch's backends, for both passes at the model's sizes."""
    shapes = [(BATCH, TOKENS, heads, HEAD_SIZE) for heads in (HEADS, KV_HEADS, KV_HEADS)]
    q, k, v = (torch.randn(it, device="cuda").bfloat16().transpose(1, 2).requires_grad_() for it in shapes)

    def best_time(backend: Any) -> float:
        with sdpa_kernel(backend):
            return min(seconds(lambda: causal(None, q, k, v)[0].backward(q.transpose(1, 2))) for _ in range(4))

    return min([SDPBackend.CUDNN_ATTENTION, SDPBackend.FLASH_ATTENTION], key=best_time)


def batch(step: int) -> Tensor:
    """Tokens with Zipf's frequencies, of which every other follows from the one before, so there is much to learn."""
    uniform = torch.rand(BATCH, TOKENS // 2, device="cuda", generator=torch.Generator("cuda").manual_seed(step))
    first = (VOCABULARY**uniform).long().clamp(max=VOCABULARY - 1)
    return torch.stack([first, (first * 7 + 3) % VOCABULARY], -1).flatten(1)


def train(contestant: str, steps: int) -> tuple[list[float], float]:
    """Each step's loss, and the median step's time."""
    config = LlamaConfig(
        vocab_size=VOCABULARY,
        hidden_size=HEADS * HEAD_SIZE,
        intermediate_size=8192,
        num_hidden_layers=16,
        num_attention_heads=HEADS,
        num_key_value_heads=KV_HEADS,
        tie_word_embeddings=True,
        max_position_embeddings=TOKENS,
        use_cache=False,
    )
    torch.manual_seed(0)
    with torch.device("cuda"):
        model = LlamaForCausalLM._from_config(config, dtype=torch.bfloat16, attn_implementation="causal")
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4, betas=(0.9, 0.95), fused=True)
    # At a higher rate, training in bf16 is chaotic, and no two implementations keep to one curve.
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, start_factor=0.02, total_iters=100)

    def loss_of(tokens: Tensor) -> Any:
        return model(input_ids=tokens, labels=tokens).loss

    if contestant == "warploom":
        llama.patch(model)
    forward = torch.compile(loss_of, fullgraph=True) if contestant == "compiled" else loss_of
    losses: list[Tensor] = []

    def step() -> None:
        loss = forward(batch(len(losses)))
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        schedule.step()
        losses.append(loss.detach())

    times = [seconds(step) for _ in range(steps)]
    warploom_torch.synchronize()
    return [loss.item() for loss in losses], statistics.median(times[min(WARM_UP_STEPS, steps - 1) :])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=100)
    parser.add_argument("contestants", nargs="*", default=CONTESTANTS)
    options = parser.parse_args()
    if unknown := set(options.contestants) - set(CONTESTANTS):
        parser.error(f"{unknown} is not among {CONTESTANTS}")
    AttentionInterface.register("causal", causal)
    backend = fastest_attention()
    print(f"{torch.cuda.get_device_name()}; PyTorch's fastest attention is {backend.name}", flush=True)

    results = {}
    for name in options.contestants:
        gc.collect()
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats()
        with sdpa_kernel(backend):
            results[name] = train(name, options.steps)
        losses, step_time = results[name]
        print(f"{name}: {1e3 * step_time:.1f} ms a step, {torch.cuda.max_memory_allocated() / 2**30:.1f} GiB at most")
        print("  every tenth loss:", *(f"{loss:.3f}" for loss in losses[::10]), f"and the last: {losses[-1]:.3f}")
        for other, (other_losses, other_time) in list(results.items())[:-1]:
            gaps = [abs(theirs / own - 1) for theirs, own in zip(other_losses, losses, strict=True)]
            print(f"  {other} is {step_time / other_time:.3f} times as fast")
            print(f"  its losses differ by {statistics.mean(gaps):.3%} on average, and {max(gaps):.3%} at most")


if __name__ == "__main__":
    main()
