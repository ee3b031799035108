//! Ranking candidate configs, with a progress bar.

use std::fmt::Debug;

use anyhow::Result;
use indicatif::{ProgressBar, ProgressStyle};
use warploom::tune::Progress;
use warploom::{Constant, Device};

#[derive(clap::Args)]
pub struct Search {
    /// Tune again even if there is a record
    #[arg(long)]
    afresh: bool,
    /// Tune again, and time every candidate in full instead of dropping clear losers
    #[arg(long)]
    exhaustive: bool,
}

/// A ranking with its candidates' type erased.
pub struct Ranked {
    pub table: String,
    pub is_recalled: bool,
}

impl Search {
    /// Runs the tuner, with a progress bar if standard error is a terminal.
    pub fn rank<C: Constant + Debug>(
        &self,
        device: &Device,
        name: &str,
        key: impl Constant + Debug,
        candidates: &[C],
        work: impl FnMut(&Device, C) -> warploom::Result<()>,
    ) -> Result<Ranked> {
        let bar = ProgressBar::new(0).with_style(ProgressStyle::with_template("{msg:10} {bar:40} {pos}/{len}")?);
        let show = |progress: Progress| {
            bar.set_length(progress.total as u64);
            bar.set_position(progress.done as u64);
            bar.set_message(progress.stage);
        };
        let tuner = device.tuner(name).on_progress(&show);
        let tuner = match self {
            Search { exhaustive: true, .. } => tuner.exhaustive(),
            Search { afresh: true, .. } => tuner.afresh(),
            _ => tuner,
        };
        let ranking = tuner.rank(key, candidates, work);
        bar.finish_and_clear();
        Ok(ranking.map(|ranking| Ranked { table: ranking.to_string(), is_recalled: ranking.is_recalled() })?)
    }
}
