//! Rotary position embedding.

mod append;
mod cache;
mod rotate;

pub use append::rope_append;
pub(crate) use append::rope_append_rows;
pub use cache::{PADDING_POSITION, RopeCache, RopeCacheArgs, RopeConfig};
pub use rotate::{rope, rope_backward, rope_tiles};
use warploom::DType;
use warploom::prelude::*;

/// The two halves of some heads, turned by the angles of these cosines and sines. f64 is computed in f64, and all else
/// in f32.
fn rotated<T: Element, A: Element>(halves: [&Tile<T>; 2], angles: [&Tile<A>; 2]) -> [Tile<T>; 2] {
    match T::DTYPE {
        DType::F64 => rotated_in::<T, A, f64>(halves, angles),
        _ => rotated_in::<T, A, f32>(halves, angles),
    }
}

#[device]
fn rotated_in<T: Element, A: Element, C: Real>(halves: [&Tile<T>; 2], angles: [&Tile<A>; 2]) -> [Tile<T>; 2] {
    let ([first, second], [cos, sin]) = (halves.map(Tile::cast::<C>), angles.map(Tile::cast::<C>));
    [(&(&first * &cos) - &(&second * &sin)).cast(), (&(&second * &cos) + &(&first * &sin)).cast()]
}
