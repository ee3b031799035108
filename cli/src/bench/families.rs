//! From a case's name to the case. A family of cases is one file, one line of [`FAMILIES`] and its rows in `cases.tsv`.

use anyhow::{Result, bail};
use warploom::{Arch, Device};
use warploom_kernels::raw::Norm;

use super::attention::forward::Kind;
use super::case::{Case, Print};
use super::cases::Selected;
use super::results::Measurement;
use super::rows::Operation;
use super::{attention, compile, conv, gemm, launch, prune, rows, sample, sparse_gemm, training};
use crate::choices::Config;
use crate::search::{Ranked, Search};

/// Reads what follows the family's name and a slash.
type Family = fn(&str) -> Result<Box<dyn Case>>;

const FAMILIES: &[(&str, Family)] = &[
    ("gemm", gemm::parse),
    ("tile-gemm", gemm::tile::parse),
    ("tile-attention", |text| attention::forward::parse(text, Kind::TileProgram)),
    ("tile-conv", conv::parse),
    ("tile-softmax", |text| rows::parse(Operation::TileSoftmax, text)),
    ("grouped", gemm::parse_grouped),
    ("random", gemm::random::parse),
    ("prune", |text| prune::parse(text, false)),
    ("prune-once", |text| prune::parse(text, true)),
    ("ell", sparse_gemm::parse_ell),
    ("launch", launch::parse),
    ("compile", compile::parse),
    ("attention", |text| attention::forward::parse(text, Kind::Dense)),
    ("attention-paged", |text| attention::forward::parse(text, Kind::Paged)),
    ("attention-ragged", attention::ragged::parse),
    ("attention-backward", attention::backward::parse),
    ("decode", |text| attention::decode::parse(text, false)),
    ("decode-latent", |text| attention::decode::parse(text, true)),
    ("softmax", |text| rows::parse(Operation::Softmax, text)),
    ("rmsnorm", |text| rows::parse(Operation::Normalize(Norm::Rms), text)),
    ("layernorm", |text| rows::parse(Operation::Normalize(Norm::Layer), text)),
    ("transpose", |text| rows::parse(Operation::Transpose, text)),
    ("sample", sample::parse),
    ("cross-entropy", |text| training::parse(None, text)),
    ("rmsnorm-backward", |text| training::parse(Some(Norm::Rms), text)),
    ("layernorm-backward", |text| training::parse(Some(Norm::Layer), text)),
];

/// A case that uses only a lesser GPU's features and shared memory.
struct Held(Box<dyn Case>, Arch);

impl Case for Held {
    fn measure(&self, gpu: &Device, configs: &[Config]) -> Result<Vec<Measurement>> {
        self.0.measure(&gpu.held_to(self.1)?, configs)
    }

    fn report(&self, gpu: &Device, case: &Selected, configs: &[Config], print: &mut Print) -> Result<()> {
        self.0.report(&gpu.held_to(self.1)?, case, configs, print)
    }

    fn tune(&self, device: &Device, search: &Search) -> Result<Ranked> {
        self.0.tune(&device.held_to(self.1)?, search)
    }
}

/// Any case can have `-as-smN` among its options, as in `gemm/bf16-as-sm80/4096x4096x4096`.
pub fn parse(name: &str) -> Result<Box<dyn Case>> {
    if let Some((head, tail)) = name.split_once("-as-") {
        let (arch, rest) = tail.split_at(tail.find(['-', '/']).unwrap_or(tail.len()));
        return Ok(Box::new(Held(parse(&format!("{head}{rest}"))?, arch.parse()?)));
    }
    let (family, rest) = name.split_once('/').unwrap_or((name, ""));
    if let ("gemm", Some((precision, size))) = (family, rest.split_once("-2of4/")) {
        return sparse_gemm::parse_two_four(precision, size);
    }
    match FAMILIES.iter().find(|(known, _)| *known == family) {
        Some((_, parse)) => parse(rest),
        None => bail!("the families are {}", FAMILIES.iter().map(|family| family.0).collect::<Vec<_>>().join(", ")),
    }
}
