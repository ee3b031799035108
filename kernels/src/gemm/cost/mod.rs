//! The model that ranks a GEMM's configs: one formula, with a set of named terms for each family of kernels.
//!
//! `warploom fit` measures a GPU, and writes the terms that suit it.
//!
//! ```
//! use warploom::prelude::*;
//! use warploom_kernels::{Gemm, cost::CostModel};
//!
//! let model: CostModel = CostModel::default().to_string().parse()?; // or the text that `warploom fit` wrote
//! model.clone().install()?;
//!
//! let (a, mut d) = (Buffer::<f16>::stand_in((512, 512))?, Buffer::<f16>::stand_in((512, 512))?);
//! let ranked = Gemm::new(&a, &a, &mut d).all_candidates(&Device::from_env()?)?;
//! assert!(model.nanoseconds(&ranked[0]) <= model.nanoseconds(&ranked[1]));
//! # Ok::<(), warploom::Error>(())
//! ```

mod fit;
mod formula;
mod table;
mod terms;
mod workload;

use std::sync::OnceLock;

use terms::Terms;
use warploom::{Error, Result};
pub(crate) use workload::{Family, Workload};

use super::GemmConfig;

/// The terms of every family. Its text is a table with a row for each term, and its default was fitted to an H100.
#[derive(Clone, Debug, PartialEq)]
pub struct CostModel([Terms; Family::NAMES.len()]);

/// A config, with the product that it is for.
#[derive(Clone, Copy, Debug)]
pub struct Candidate {
    pub(crate) workload: Workload,
    pub(crate) config: GemmConfig,
}

impl Candidate {
    /// What to give the product's `config`.
    pub fn config(&self) -> GemmConfig {
        self.config
    }
}

static INSTALLED: OnceLock<CostModel> = OnceLock::new();

impl CostModel {
    /// Has every GEMM of this process choose by this model. Choices are remembered, so it must come before the first.
    pub fn install(self) -> Result<()> {
        INSTALLED
            .set(self)
            .map_err(|_| Error::argument("a cost model is installed once, before any GEMM chooses a config"))
    }

    pub(crate) fn installed() -> &'static Self {
        INSTALLED.get_or_init(Self::default)
    }

    /// The candidate's time. It leaves out what all configs of a product have in common.
    pub fn nanoseconds(&self, candidate: &Candidate) -> f32 {
        formula::time(&self.0[candidate.workload.family as usize], &candidate.workload, candidate.config)
    }

    /// The candidates, fastest first.
    pub(crate) fn ranked(&self, mut candidates: Vec<Candidate>) -> Vec<Candidate> {
        // The bits of floats that are not negative have the same order.
        candidates.sort_by_cached_key(|candidate| self.nanoseconds(candidate).to_bits());
        candidates
    }
}
