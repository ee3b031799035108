//! Llama from text to text, in bf16 or with 4-bit weights, on a GPU or on the emulator.
//!
//! `model` holds the weights, and `batch` is the forward pass.

mod batch;
mod bench;
mod checkpoint;
mod config;
mod generate;
mod model;
#[cfg(test)]
mod tests;

use std::io::{Write, stdout};

use anyhow::{Result, anyhow};
use clap::Parser;
use warploom::Device;
use warploom_kernels::Sampling;

use checkpoint::Checkpoint;
use config::Config;

/// Continues prompts with a Llama model. It decodes greedily unless an option of sampling is given.
#[derive(Parser)]
struct Args {
    /// A name on the Hugging Face hub, or a folder with config.json, tokenizer.json and .safetensors files
    #[arg(required_unless_present = "bench")]
    model: Option<String>,
    /// Text to continue. Several are one batch, of which the first is shown as it comes
    #[arg(long, required_unless_present = "bench", allow_hyphen_values = true)]
    prompt: Vec<String>,
    /// The most tokens to add to each prompt
    #[arg(long, default_value_t = 64)]
    tokens: usize,
    /// Round the layers' weights to 4 bits as they load
    #[arg(long)]
    int4: bool,
    /// Divide the logits by this
    #[arg(long, help_heading = "Sampling")]
    temperature: Option<f32>,
    /// Keep this many of the likeliest tokens
    #[arg(long, help_heading = "Sampling")]
    top_k: Option<usize>,
    /// Keep the likeliest tokens that together have this probability
    #[arg(long, help_heading = "Sampling")]
    top_p: Option<f32>,
    /// Keep the tokens that have at least this part of the likeliest's probability
    #[arg(long, help_heading = "Sampling")]
    min_p: Option<f32>,
    /// The first prompt's seed. Each later one has the next [default: random]
    #[arg(long, help_heading = "Sampling")]
    seed: Option<u64>,
    /// Print each step's tokens and logits as a line of JSON, in place of the text
    #[arg(long)]
    logits: bool,
    /// Time a model of this shape, with random weights
    #[arg(long, value_parser = ["llama-3-8b"], conflicts_with_all = ["model", "prompt"])]
    bench: Option<String>,
}

impl Args {
    fn sampling(&self, row: u64) -> Sampling {
        if self.temperature.or(self.top_p).or(self.min_p).is_none() && self.top_k.is_none() && self.seed.is_none() {
            return Sampling::greedy();
        }
        Sampling::seeded(self.seed.unwrap_or_else(|| fastrand::u64(..)).wrapping_add(row))
            .temperature(self.temperature.unwrap_or(1.0))
            .top_k(self.top_k.unwrap_or(0))
            .top_p(self.top_p.unwrap_or(1.0))
            .min_p(self.min_p.unwrap_or(0.0))
    }
}

fn run(args: &Args, device: &Device, out: &mut impl Write) -> Result<()> {
    let Some(name) = &args.model else { return bench::run(device, Config::llama_3_8b()?, args.int4) };
    let checkpoint = Checkpoint::open(name)?;
    let (config, tokenizer) = (checkpoint.config()?, checkpoint.tokenizer()?);
    let encode =
        |text: &String| Ok(tokenizer.encode(&**text, true).map_err(|cause| anyhow!(cause))?.get_ids().to_vec());
    let prompts = args.prompt.iter().map(encode).collect::<Result<Vec<_>>>()?;
    let samplings = Vec::from_iter((0..prompts.len() as u64).map(|row| args.sampling(row)));
    // Mistakes show before the weights load.
    generate::check_prompts(&config, &prompts, args.tokens)?;
    warploom_kernels::Sampler::new(device, &samplings)?;
    let model = checkpoint.load(device, config, args.int4)?;

    // A decoder that has seen the prompt knows whether the next token starts with a space.
    let mut decoders = Vec::from_iter(prompts.iter().map(|_| tokenizer.decode_stream(true)));
    for (decoder, prompt) in decoders.iter_mut().zip(&prompts) {
        prompt.iter().try_for_each(|&token| decoder.step(token).map(drop)).map_err(|cause| anyhow!(cause))?;
    }
    // It holds back a last U+FFFD, which may be the start of a character.
    let mut texts = Vec::from_iter(args.prompt.iter().map(|prompt| prompt.trim_end_matches('\u{fffd}').to_owned()));
    generate::generate(device, &model, (&prompts, &samplings), args.tokens, |batch, tokens| {
        if args.logits {
            return Ok(writeln!(
                out,
                "{}",
                serde_json::json!({ "tokens": tokens, "logits": device.download(&batch.logits)? })
            )?);
        }
        for ((text, decoder), token) in texts.iter_mut().zip(&mut decoders).zip(tokens) {
            let Some(token) = *token else { continue };
            text.extend(decoder.step(token).unwrap_or_else(|_| {
                // Bytes that are no UTF-8 have spoilt the text that the decoder had given.
                *decoder = tokenizer.decode_stream(true);
                Some(format!("\u{fffd}{}", decoder.step(token).ok().flatten().unwrap_or_default()))
            }));
        }
        write!(out, "{}", std::mem::take(&mut texts[0]))?;
        Ok(out.flush()?)
    })?;
    if !args.logits {
        writeln!(out, "{}", texts.join("\n\n"))?;
    }
    Ok(())
}

fn main() -> Result<()> {
    let (args, device) = (Args::parse(), Device::from_env()?);
    eprintln!("running on {device}");
    run(&args, &device, &mut stdout())
}
