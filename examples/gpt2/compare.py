"""Holds the example's logits to Hugging Face transformers' in f32, beside transformers' own error in bf16.

cargo build --release --example gpt2
python3 examples/gpt2/compare.py target/release/examples/gpt2 FOLDER

FOLDER has the model.safetensors, config.json and tokenizer.json of openai-community/gpt2.
"""

import subprocess
import sys

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

PROMPTS = [
    "The Eiffel Tower stands in the city of",
    "One, two, three, four,",
    "Once upon a",
    "import numpy as",
    "The President of the United",
    "She poured the tea and handed him a",
    "Water is made of hydrogen and",
    "Monday, Tuesday, Wednesday,",
]


def main() -> None:
    example, folder = sys.argv[1:]
    tokenizer = AutoTokenizer.from_pretrained(folder)
    prompts = [tokenizer.encode(prompt) for prompt in PROMPTS]
    command = [example, f"{folder}/model.safetensors", "--all", *map(str, prompts)]
    lines = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout.splitlines()
    ours = torch.tensor([[float(pair.split(":")[1]) for pair in line.split()] for line in lines])

    def logits(dtype: torch.dtype) -> torch.Tensor:
        model = AutoModelForCausalLM.from_pretrained(folder, dtype=dtype)
        with torch.no_grad():
            return torch.stack([model(torch.tensor([prompt])).logits[0, -1].float() for prompt in prompts])

    exact, rounded = logits(torch.float32), logits(torch.bfloat16)
    for prompt, found, expected in zip(PROMPTS, ours.argmax(1), exact.argmax(1), strict=True):
        print(f"{prompt!r}: ours {tokenizer.decode(found)!r}, transformers {tokenizer.decode(expected)!r}")
    our_error, their_error = (((values - exact).norm() / exact.norm()).item() for values in (ours, rounded))
    print(f"relative error of the logits: ours {our_error:.1e}, transformers in bf16 {their_error:.1e}")
    if not (ours.argmax(1).equal(exact.argmax(1)) and our_error <= 1.5 * their_error):
        sys.exit("the logits differ")


if __name__ == "__main__":
    main()
