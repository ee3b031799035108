//! Functions for a [`BlockMask`](super::BlockMask), and examples of how to write one.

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
