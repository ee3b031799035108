"""Holds the error of attention and its gradients against f64 to twice that of PyTorch's own attention in bf16.

cargo build --release --example attention_error
python3 examples/attention_error/check_error.py target/release/examples/attention_error

The arguments are any command that runs the example, such as `DIR/run example attention_error` after `./dev pack DIR`.
"""

import json
import subprocess
import sys
import tempfile
from dataclasses import dataclass

import torch
from safetensors import safe_open
from torch.nn.functional import scaled_dot_product_attention

MOST = 2.0
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"

Tensors = dict[str, torch.Tensor]


@dataclass
class Case:
    lengths: list[list[int]]
    is_causal: bool
    window: int | None

    def attend(self, q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> torch.Tensor:
        """The result for one sequence. All are (tokens, heads, head size)."""
        queries, keys, mask = len(q), len(k), None
        # PyTorch's causal mask is level at the first key, and any other mask keeps it from its flash kernels.
        if self.window is not None or (self.is_causal and queries != keys):
            distance = torch.arange(keys - queries, keys, device=DEVICE)[:, None] - torch.arange(keys, device=DEVICE)
            mask = distance.abs() < (keys + queries if self.window is None else self.window)
            if self.is_causal:
                mask &= distance >= 0
        out = scaled_dot_product_attention(
            *(x.transpose(0, 1)[None] for x in (q, k, v)),
            attn_mask=mask,
            is_causal=self.is_causal and mask is None,
            enable_gqa=q.shape[1] != k.shape[1],
        )
        return out[0].transpose(0, 1)

    def results(self, ours: Tensors, dtype: torch.dtype) -> Tensors:
        """PyTorch's result for our inputs, and its gradients if we have any."""
        q, k, v = (ours[name].to(dtype, copy=True).requires_grad_("d_out" in ours) for name in "qkv")
        queries, keys = zip(*self.lengths, strict=True)
        sequences = zip(q.split(queries), k.split(keys), v.split(keys), strict=True)
        out = torch.cat([self.attend(*sequence) for sequence in sequences])
        if "d_out" not in ours:
            return {"out": out}
        d_q, d_k, d_v = torch.autograd.grad(out, (q, k, v), ours["d_out"].to(dtype))
        return {"out": out.detach(), "d_q": d_q, "d_k": d_k, "d_v": d_v}


def errors(found: torch.Tensor, exact: torch.Tensor) -> tuple[float, float]:
    """The root mean square and the greatest."""
    difference = found.double() - exact
    return difference.square().mean().sqrt().item(), difference.abs().max().item()


def compare(name: str, case: Case, ours: Tensors) -> list[str]:
    """Prints a line for each result, and returns the names of those whose error is too large."""
    theirs, failed = case.results(ours, torch.bfloat16), []
    for result, exact in case.results(ours, torch.float64).items():
        pairs = list(zip(errors(ours[result], exact), errors(theirs[result], exact), strict=True))
        columns = "".join(f"{our:11.2e}{their:10.2e}{our / their:7.2f}" for our, their in pairs)
        print(f"{name:16}{result:4}{columns}")
        if not all(our <= MOST * their for our, their in pairs):
            failed.append(f"{result} of {name}")
    return failed


def main() -> None:
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    failed: list[str] = []
    with tempfile.TemporaryDirectory() as folder:
        path = f"{folder}/cases.safetensors"
        subprocess.run([*sys.argv[1:], path], check=True)
        print(f"PyTorch {torch.__version__} on {DEVICE}")
        print(" " * 20 + "".join(f"{'our ' + error:>11}{'PyTorch':>10}{'ratio':>7}" for error in ("RMS", "max")))
        with safe_open(path, framework="pt") as file:
            keys = file.keys()
            for name, description in sorted(file.metadata().items()):
                own = (key for key in keys if key.startswith(f"{name}/"))
                ours = {key.removeprefix(f"{name}/"): file.get_tensor(key).to(DEVICE) for key in own}
                failed += compare(name, Case(**json.loads(description)), ours)
    if failed:
        sys.exit(f"the error is more than {MOST:g} times PyTorch's in: {'; '.join(failed)}")


if __name__ == "__main__":
    main()
