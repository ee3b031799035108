"""Holds the example's logits to those of Hugging Face transformers in f32, beside transformers' own error in bf16.

cargo build --release -p warploom-llama
python3 examples/llama/compare.py target/release/warploom-llama [MODEL]
"""

import json
import subprocess
import sys

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

# Over a few prompts, either side's error varies by half with how near ties happen to round.
PROMPTS = [
    "The Eiffel Tower stands in the city of",
    "One, two, three,",
    "import numpy as",
    "Once upon a",
    "Water boils at a temperature of",
    "def fibonacci(n):",
    "The opposite of cold is",
    "In 1969, astronauts first",
    "Dear Sir or Madam,",
    "To bake bread, first",
    "SELECT name FROM users WHERE",
    "Monday, Tuesday, Wednesday,",
    "The largest planet is",
    "She opened the door and",
    "Twelve times twelve equals",
    "Plants turn sunlight into",
    "Bonjour, je m'appelle",
    "#include <stdio.h>",
    "A triangle has three",
    "The committee decided to",
    "What is the capital of Japan?",
    "Shakespeare wrote a play called",
    "It was raining, so we",
    "The derivative of x squared is",
    "A loom is used to",
    "Prices rose sharply after",
    "fn main() {",
    "My favourite animal is the",
    "The patient was given",
    "Thank you very much for",
    "Rivers flow into the",
    "After the match, the coach",
]
STEPS = 3


def main() -> None:
    example, name = [*sys.argv[1:], "HuggingFaceTB/SmolLM2-135M-Instruct"][:2]
    command = [example, name, "--logits", f"--tokens={STEPS}", *(f"--prompt={prompt}" for prompt in PROMPTS)]
    lines = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout.splitlines()
    steps = [json.loads(line) for line in lines]
    unended = [row for row, token in enumerate(steps[-1]["tokens"]) if token is not None]
    ours = torch.tensor([step["logits"] for step in steps]).view(STEPS, len(PROMPTS), -1).transpose(0, 1)[unended]
    tokenizer = AutoTokenizer.from_pretrained(name)
    sequences = [tokenizer.encode(PROMPTS[row]) + [step["tokens"][row] for step in steps] for row in unended]

    def logits(dtype: torch.dtype) -> torch.Tensor:
        model = AutoModelForCausalLM.from_pretrained(name, dtype=dtype)
        with torch.no_grad():
            return torch.stack([model(torch.tensor([it[:-1]])).logits[0, -STEPS:].float() for it in sequences])

    exact, rounded = logits(torch.float32), logits(torch.bfloat16)
    print(*(tokenizer.decode(sequence) for sequence in sequences), sep="\n")
    our_error, their_error = (((values - exact).norm() / exact.norm()).item() for values in (ours, rounded))
    agree = int((ours.argmax(-1) == exact.argmax(-1)).sum())
    print(f"the likeliest token is that of f32 in {agree} of {STEPS * len(unended)} steps")
    print(f"relative error of the logits: ours {our_error:.2e}, transformers in bf16 {their_error:.2e}")
    if our_error > their_error:
        sys.exit("the logits differ")


if __name__ == "__main__":
    main()
