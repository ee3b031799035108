//! Functions for a [`BlockMask`](super::BlockMask), and examples of how to write one.
//!
//! ```
//! use warploom::prelude::*;
//! use warploom_kernels::{BlockMask, ScoreArgs, attention, masks};
//!
//! let device = Device::from_env()?;
//! let x = device.upload(&[[f16::ZERO; 8], [f16::ONE; 8]].concat(), (1, 1, 2, 8))?;
//! let mut out = device.zeros((1, 1, 2, 8))?;
//! let documents = device.upload(&[0, 1], (1, 2))?;
//! let mask = BlockMask::new(&device, masks::same_document, [&documents], [1, 1, 2, 2])?;
//! attention(&device, &x, &x, &x, &mut out, ScoreArgs::full().mask(&mask))?;
//! assert_eq!(device.download(&out)?, device.download(&x)?);
//! # Ok::<(), warploom::Error>(())
//! ```

use warploom::prelude::*;

use super::ScorePlace;

/// Keeps each query within its own document. `documents` is `(batch, keys)`, with a number for each position's.
#[device]
pub fn same_document(place: ScorePlace, [documents]: &[In<i32>; 1]) -> Val<bool> {
    documents[(place.batch, place.key as i32 + place.distance)] == documents[(place.batch, place.key)]
}

/// Every query sees its sequence's first `prefixes[batch]` keys, and the others up to its own position.
#[device]
pub fn prefix_lm(place: ScorePlace, [prefixes]: &[In<i32>; 1]) -> Val<bool> {
    ((place.key as i32) < prefixes[place.batch]) | (place.distance >= 0)
}
