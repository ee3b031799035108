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
mod workload;

use std::fmt;
use std::str::FromStr;

use warploom::cost::CostTable;
pub(crate) use warploom::cost::Family;
use warploom::{Error, Result};
pub(crate) use workload::Workload;

use super::GemmConfig;

/// A [`CostTable`] as it ranks GEMMs. It has the table's text and its default.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct CostModel(CostTable);

impl fmt::Display for CostModel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl FromStr for CostModel {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        text.parse().map(CostModel).map_err(Error::argument)
    }
}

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

    /// By the installed model.
    pub(crate) fn nanoseconds(&self) -> f32 {
        self.nanoseconds_by(CostTable::installed())
    }

    fn nanoseconds_by(&self, table: &CostTable) -> f32 {
        formula::time(table.of(self.workload.family), &self.workload, self.config)
    }
}

impl CostModel {
    /// Has every GEMM and every plan of this process choose by this model. Choices are remembered, so it must come before the first.
    pub fn install(self) -> Result<()> {
        self.0.install().map_err(|_| {
            Error::argument(
                "a cost model is installed once, before any GEMM chooses a config or any product is planned",
            )
        })
    }

    /// The candidate's time, which is meant for comparing the configs of one product.
    pub fn nanoseconds(&self, candidate: &Candidate) -> f32 {
        candidate.nanoseconds_by(&self.0)
    }
}

/// The candidates, fastest first by the installed model.
pub(crate) fn ranked(mut candidates: Vec<Candidate>) -> Vec<Candidate> {
    // The bits of floats that are not negative have the same order.
    candidates.sort_by_cached_key(|candidate| candidate.nanoseconds().to_bits());
    candidates
}
