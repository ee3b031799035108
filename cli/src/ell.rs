//! The options of `warploom gemm` that store A as Blocked-ELL.

use anyhow::Result;
use warploom::prelude::*;
use warploom_kernels::Epilogue;
use warploom_kernels::sparse::{BlockedEll, EllConfig, IndexBase, Keep, ell_gemm_with};

use crate::operand::{Operand, oriented, stored};

#[derive(clap::Args)]
pub struct EllChoice {
    /// Store A as Blocked-ELL, in blocks of S×S
    #[arg(long, value_name = "S", value_parser = clap::value_parser!(u32).range(1..=1 << 16))]
    ell_block: Option<u32>,
    /// Keep this percentage of each row's blocks, those of largest norm [default: every block that is not all zero]
    #[arg(long, value_name = "PERCENT", requires = "ell_block", allow_hyphen_values = true, value_parser = crate::choices::percentage)]
    keep: Option<f64>,
}

impl EllChoice {
    pub fn is_chosen(&self) -> bool {
        self.ell_block.is_some()
    }

    /// `c = a * b`, with only the chosen blocks of `a`.
    pub fn multiply<T: Real>(&self, device: &Device, [a, b]: [Operand; 2], c: &mut Buffer<f32>) -> Result<()> {
        let (a_stored, b_stored) = (stored::<T>(device, a)?, stored::<T>(device, b)?);
        let (a, b) = (oriented(&a_stored, a.0.column_major), oriented(&b_stored, b.0.column_major));
        let (block, keep) = (self.ell_block.unwrap_or(1) as usize, self.keep.map_or(Keep::NonZero, Keep::Percent));
        // Any block that holds all of A gives the same product.
        let block = block.min(a.shape()[0].max(a.shape()[1]).next_power_of_two());
        let ell = BlockedEll::<T>::from_dense(device, &a, block, keep, IndexBase::Zero)?;
        // Tuning would take far longer than the one product.
        let default = &EllConfig::candidates(block, device.arch())[..1];
        ell_gemm_with(device, ell.view(), &b, c, Epilogue::default(), default)?;
        let (slots, across) = (ell.view().indices().shape()[1], a.shape()[1].div_ceil(block));
        remark!("stored A as Blocked-ELL: {slots} of {across} blocks of {block}×{block} in each block row");
        Ok(())
    }
}
