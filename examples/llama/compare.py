"""Holds the example's logits to those of Hugging Face transformers in f32, beside transformers' own error in bf16.

cargo build --release -p warploom-llama
python3 examples/llama/compare.py target/release/warploom-llama [MODEL]
"""

import json
import subprocess
import sys

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

PROMPTS = ["The Eiffel Tower stands in the city of", "One, two, three,", "import numpy as", "Once upon a"]
STEPS = 3


def main() -> None:
    example, name = [*sys.argv[1:], "HuggingFaceTB/SmolLM2-135M-Instruct"][:2]
    command = [example, name, "--logits", f"--tokens={STEPS}", *(f"--prompt={prompt}" for prompt in PROMPTS)]
    lines = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout.splitlines()
    steps = [json.loads(line) for line in lines]
    ours = torch.tensor([step["logits"] for step in steps]).view(STEPS, len(PROMPTS), -1).transpose(0, 1)
    tokenizer = AutoTokenizer.from_pretrained(name)
    sequences = [
        tokenizer.encode(prompt) + [step["tokens"][row] for step in steps] for row, prompt in enumerate(PROMPTS)
    ]

    def logits(dtype: torch.dtype) -> torch.Tensor:
        model = AutoModelForCausalLM.from_pretrained(name, dtype=dtype)
        with torch.no_grad():
            return torch.stack([model(torch.tensor([it[:-1]])).logits[0, -STEPS:].float() for it in sequences])

    exact, rounded = logits(torch.float32), logits(torch.bfloat16)
    print(*(tokenizer.decode(sequence) for sequence in sequences), sep="\n")
    our_error, their_error = (((values - exact).norm() / exact.norm()).item() for values in (ours, rounded))
    agree = int((ours.argmax(-1) == exact.argmax(-1)).sum())
    print(f"the likeliest token is that of f32 in {agree} of {STEPS * len(PROMPTS)} steps")
    print(f"relative error of the logits: ours {our_error:.2e}, transformers in bf16 {their_error:.2e}")
    if our_error > their_error:
        sys.exit("the logits differ")


if __name__ == "__main__":
    main()
