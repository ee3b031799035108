//! Attention's results and gradients in bf16, written with their inputs for `check_error.py`, which holds their
//! error to PyTorch's.
//!
//! ```sh
//! cargo run --release --example attention_error -- cases.safetensors
//! ```
//!
//! Each tensor is `(tokens, heads, head size)` and is named `CASE/TENSOR`. The metadata describe each case in JSON.
//! `--tiny` makes the sequences short enough for the emulator.

mod cases;
mod passes;

use anyhow::{Context, Result, bail};
use safetensors::Dtype;
use safetensors::tensor::TensorView;
use warploom::Device;

fn main() -> Result<()> {
    let (flags, arguments): (Vec<_>, Vec<_>) = std::env::args().skip(1).partition(|argument| argument == "--tiny");
    let [path] = &arguments[..] else { bail!("usage: attention_error [--tiny] FILE.safetensors") };
    let device = Device::from_env()?;
    eprintln!("running on {device}");
    let cases = cases::all(if flags.is_empty() { 1 } else { 32 });
    let mut tensors = Vec::new();
    for case in &cases {
        for (name, tensor) in passes::run(&device, case).with_context(|| format!("the case {} fails", case.name))? {
            let bytes: Vec<_> = device.download(&tensor)?.into_iter().flat_map(|value| value.to_le_bytes()).collect();
            tensors.push((format!("{}/{name}", case.name), tensor.shape().to_vec(), bytes));
        }
    }
    let views =
        tensors.iter().map(|(name, shape, bytes)| Ok((name, TensorView::new(Dtype::BF16, shape.clone(), bytes)?)));
    let metadata = cases.iter().map(|case| (case.name.to_owned(), case.to_json())).collect();
    safetensors::serialize_to_file(views.collect::<Result<Vec<_>>>()?, Some(metadata), path.as_ref())
        .with_context(|| format!("cannot write {path}"))
}
