//! GPT-2's forward pass in bf16, with Warploom kernels only.
//!
//! ```sh
//! cargo run --release --example gpt2 -- model.safetensors 15496,11,616,1438,318 464,3139,286,4881,318
//! ```
//!
//! Each prompt is a list of token numbers. For each, it prints the likeliest next tokens and their logits, or with
//! `--all` every token's logit. `compare.py` holds these to Hugging Face transformers'.

mod model;
#[cfg(test)]
mod tests;
mod weights;

use anyhow::{Context, Result, bail};
use warploom::Device;

use model::Model;
use weights::Weights;

const SHOWN: usize = 5;

fn tokens_of(prompt: &str) -> Result<Vec<u32>> {
    let numbers = prompt.split([',', ' ', '[', ']']).filter(|number| !number.is_empty());
    numbers.map(|number| number.parse().with_context(|| format!("{number:?} is no token number"))).collect()
}

fn main() -> Result<()> {
    let (flags, arguments): (Vec<_>, Vec<_>) = std::env::args().skip(1).partition(|argument| argument == "--all");
    let Some((path, prompts @ [_, ..])) = arguments.split_first() else {
        bail!("usage: gpt2 MODEL.safetensors [--all] TOKEN,TOKEN,.. [TOKEN,TOKEN,..]...");
    };
    let prompts = prompts.iter().map(|prompt| tokens_of(prompt)).collect::<Result<Vec<_>>>()?;
    let device = Device::from_env()?;
    eprintln!("running on {device}");
    let weights = Weights::read(path).with_context(|| format!("cannot read {path}"))?;
    let model = Model::upload(&device, &weights).with_context(|| format!("{path} is no GPT-2"))?;
    for logits in model.next_token_logits(&device, &prompts)? {
        let mut ranked: Vec<_> = logits.into_iter().enumerate().collect();
        if flags.is_empty() {
            ranked.sort_by(|a, b| b.1.total_cmp(&a.1));
            ranked.truncate(SHOWN);
        }
        println!("{}", ranked.iter().map(|(token, logit)| format!("{token}:{logit}")).collect::<Vec<_>>().join(" "));
    }
    Ok(())
}
