//! What a GPU's parts cost, in one table. The planner sizes its rings by it, and the GEMMs rank their configs by it.

mod step;
mod table;
mod terms;

use std::sync::OnceLock;

pub use step::{Step, p_norm};
pub use terms::{TERM_NAMES, Terms};

/// The kernels that share one set of terms.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each is named for its instructions, or for its weights")]
pub enum Family {
    Wgmma,
    FourBit,
    MmaSync,
    Fma,
    TensorMemory,
}

impl Family {
    /// In the order of the variants.
    const NAMES: [&str; 5] = ["wgmma", "4-bit", "mma.sync", "fma", "tensor-memory"];
}

/// The terms of each [`Family`], in the order of its variants. Its text has a row for each term, and its default was fitted to Hopper.
#[derive(Clone, Debug, PartialEq)]
pub struct CostTable(pub [Terms; Family::NAMES.len()]);

static INSTALLED: OnceLock<CostTable> = OnceLock::new();

impl CostTable {
    /// Makes it the table of this process. That fails, and gives it back, once anything has used another.
    pub fn install(self) -> Result<(), Box<Self>> {
        INSTALLED.set(self).map_err(Box::new)
    }

    /// The table of this process.
    pub fn installed() -> &'static Self {
        INSTALLED.get_or_init(Self::default)
    }

    /// The terms of one family.
    pub fn of(&self, family: Family) -> &Terms {
        &self.0[family as usize]
    }
}
