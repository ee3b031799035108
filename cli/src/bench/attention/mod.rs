//! The attention cases, and the options that they share.

pub mod backward;
pub mod decode;
pub mod forward;
pub mod ragged;
mod reference;

use std::hash::{BuildHasher, RandomState};

use anyhow::{Context, Result, bail, ensure};
use clap::ValueEnum;
use warploom::Float;
use warploom::Timer;
use warploom::prelude::*;
use warploom_kernels::ScoreArgs;

use super::Measurement;
use super::data::random;
use super::peers::cudnn::{Backend, Cudnn, Scores};
use super::race::race_with;
use crate::choices::{Config, Precision, sizes};

/// That of Gemma 2.
const CAP: f32 = 50.0;

/// `TYPE[-causal][-windowN][-softcap]`, and any options of the family's own. A window looks back only.
#[derive(Clone, Copy, Default)]
pub struct Variant {
    pub precision: Precision,
    pub is_causal: bool,
    pub window: Option<usize>,
    pub cap: Option<f32>,
    is_deterministic: bool,
    page_size: Option<usize>,
}

impl Variant {
    /// `own` are the family's options, without their numbers.
    fn parse<const N: usize>(text: &str, own: &[&str]) -> Result<(Self, [usize; N])> {
        let (options, size) = text.split_once('/').context("the sizes follow the type and a slash")?;
        let mut options = options.split('-');
        let precision =
            Precision::from_str(options.next().unwrap_or_default(), true).ok().context("the type is bf16 or f16")?;
        let mut variant = Variant { precision, ..Variant::default() };
        for option in options {
            let (name, number) = option.split_at(option.trim_end_matches(|digit: char| digit.is_ascii_digit()).len());
            match (name, number) {
                ("causal", "") => variant.is_causal = true,
                _ if !own.contains(&name) => {
                    bail!("the options of this family are causal, {}, and not {option}", own.join(", "))
                }
                ("window", _) => (variant.is_causal, variant.window) = (true, Some(sizes::<1>(number)?[0])),
                ("page", _) => variant.page_size = Some(sizes::<1>(number)?[0]),
                ("softcap", "") => variant.cap = Some(CAP),
                ("deterministic", "") => variant.is_deterministic = true,
                _ => bail!("{name} takes no number"),
            }
        }
        let shape: [usize; N] = sizes(size)?;
        ensure!(
            shape[N - 1] <= 256 && shape[N - 1].is_multiple_of(8),
            "the head size must be a multiple of 8, up to 256"
        );
        Ok((variant, shape))
    }

    fn score(self) -> ScoreArgs<'static, 0> {
        let score = if self.is_causal { ScoreArgs::causal() } else { ScoreArgs::full() };
        let score = self.window.map_or(score, |window| score.window(window));
        self.cap.map_or(score, |cap| score.softcap(cap))
    }

    fn for_peer(self) -> Scores {
        Scores { precision: self.precision, is_causal: self.is_causal, window: self.window, cap: self.cap }
    }

    fn backend(self, gpu: &Device) -> Backend {
        match () {
            _ if self.window.is_some() || self.cap.is_some() => Backend::Flex,
            _ if gpu.arch().has(Feature::Wgmma) => Backend::Cudnn,
            _ => Backend::Flash,
        }
    }

    /// The operations of one product for each pair that is seen, in a sequence of `length` with heads of `size` in all.
    fn operations(self, length: usize, size: usize) -> f64 {
        let (length, reach) = (length as f64, self.window.unwrap_or(length).min(length) as f64);
        2.0 * size as f64 * if self.is_causal { reach * (length - reach / 2.0) } else { length * length }
    }
}

/// As many [`random`] values as `shape` holds, in one row.
fn random_flat<T: Float>(gpu: &Device, shape: &[usize], seed: u64) -> Result<Buffer<T>> {
    let len = shape.iter().try_fold(1usize, |len, &extent| len.checked_mul(extent));
    Ok(random(gpu, (1, len.ok_or_else(|| anyhow::anyhow!("{shape:?} is too large"))?), seed)?)
}

/// Sets of `N` tensors of [`random_flat`], enough of them to pass L2.
fn random_sets<T: Float, const N: usize>(gpu: &Device, shape: &[usize]) -> Result<Vec<[Buffer<T>; N]>> {
    let seed = super::data::fresh_seed();
    let set = |index: usize| {
        let tensors = (0..N).map(|which| random_flat(gpu, shape, seed ^ (N * index + which) as u64));
        tensors.collect::<Result<Vec<_>>>()?.try_into().ok().context("a set has N tensors")
    };
    let first: [Buffer<T>; N] = set(0)?;
    let count = super::race::rotation(gpu, N * first[0].len() * size_of::<T>())?;
    [Ok(first)].into_iter().chain((1..count).map(set)).collect()
}

/// A table for sequences of `columns` pages each. A server's pages lie in no order.
fn shuffled_pages(gpu: &Device, batch: usize, columns: usize) -> Result<Buffer<i32>> {
    let (mut pages, order) = ((0..i32::try_from(batch * columns)?).collect::<Vec<_>>(), RandomState::new());
    pages.sort_by_cached_key(|page| order.hash_one(page));
    Ok(gpu.upload(&pages, (batch, columns))?)
}

/// Races each config's runner, which comes with its error, against the peer that has been prepared.
fn measured(
    ours: &[(Config, (Timer, f64))],
    peer: Backend,
    cudnn: &mut Cudnn,
    operations: f64,
) -> Result<Vec<Measurement>> {
    let runners: Vec<_> = ours.iter().map(|(_, (runner, _))| runner).collect();
    let (times, peer_us) = race_with(&runners, || cudnn.lap())?;
    let measurement = |(&(config, (_, error)), ours_us): (&(Config, (Timer, f64)), f64)| {
        let remark = format!("{:.0} TFLOP/s", 1e-6 * operations / ours_us);
        Measurement { peer: peer.name(), ours_us, peer_us, dense_us: None, error, config: config.label(), remark }
    };
    Ok(ours.iter().zip(times).map(measurement).collect())
}
