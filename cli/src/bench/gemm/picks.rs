//! Our contestants in a GEMM's race, each with a config that is given or tuned.

use anyhow::{Result, ensure};
use warploom::{Device, Timer};
use warploom_kernels::GemmConfig;

use crate::bench::race::race;
use crate::bench::results::Measurement;
use crate::choices::Config;

/// How one of our contestants gets its config.
#[derive(Clone, Copy)]
pub enum Pick {
    /// With nothing fixed, this is the heuristic's.
    Given(Config),
    Tuned,
}

impl Pick {
    pub fn all(is_tuned: bool, configs: &[Config]) -> Vec<Pick> {
        if is_tuned { vec![Pick::Tuned] } else { configs.iter().copied().map(Pick::Given).collect() }
    }
}

/// One of our contestants: its label, its calls and its error.
pub type Entry = (Option<String>, Timer, f64);

pub fn enter_picks<I>(
    gpu: &Device,
    picks: &[Pick],
    inputs: &mut I,
    tune: impl Fn(&mut I, &Device) -> Result<GemmConfig>,
    enter: impl Fn(&mut I, &Device, Option<GemmConfig>) -> Result<(Timer, f64)>,
) -> Result<Vec<Entry>> {
    let mut ours = Vec::new();
    for &pick in picks {
        let (config, label) = match pick {
            Pick::Given(given) => (given.label().map(|_| given.gemm()), given.label()),
            Pick::Tuned => tune(inputs, gpu).map(|config| (Some(config), Some(format!("{config:?}"))))?,
        };
        match enter(inputs, gpu, config) {
            Ok((runner, error)) => ours.push((label, runner, error)),
            // Some combinations of the lists cannot be built. A wrong result is never skipped.
            Err(error) if picks.len() > 1 && label.is_some() && error.is::<warploom::Error>() => {
                remark!("skipping {}: {error}", label.unwrap_or_default());
            }
            Err(error) => return Err(error.context(label.unwrap_or("our kernel".to_owned()))),
        }
    }
    ensure!(!ours.is_empty(), "none of the configs can be built");
    Ok(ours)
}

/// Times each of ours against the fastest of the peers.
pub fn race_peers(
    ours: Vec<Entry>,
    peer: &'static str,
    peers: &[Timer],
    remark: impl Fn(f64) -> String,
) -> Result<Vec<Measurement>> {
    let times = race(&ours.iter().map(|(_, runner, _)| runner).chain(peers).collect::<Vec<_>>())?;
    let peer_us = times[ours.len()..].iter().copied().fold(f64::INFINITY, f64::min);
    let measurement = |((config, _, error), ours_us): (Entry, f64)| Measurement {
        peer,
        ours_us,
        peer_us,
        dense_us: None,
        error,
        config,
        remark: remark(ours_us),
    };
    Ok(ours.into_iter().zip(times).map(measurement).collect())
}
