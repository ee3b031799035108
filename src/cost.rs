//! The costs that the planner and the GEMMs share. `warploom fit` measures a GPU and writes its table.
//!
//! ```
//! use warploom::cost::{CostTable, Family, Step};
//!
//! let terms = CostTable::installed().of(Family::Wgmma);
//! let step = Step { products: terms.products(2.0, 128.0, 128.0), loading: 0.0, requests: 0.0 };
//! assert!(terms.step_time(step, 4) < terms.step_time(step, 2));
//! ```

pub use warploom_ops::cost::{CostTable, Family, Step, Terms};
#[doc(hidden)]
pub use warploom_ops::cost::{TERM_NAMES, p_norm};
