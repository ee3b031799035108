//! Tile programs: a `#[kernel(tiles)]` says what a block does with whole tiles, and the compiler plans the rest.
//!
//! ```
//! use warploom::prelude::*;
//! use warploom::tile::atomic_max;
//!
//! #[kernel(tiles)]
//! fn column_maxima(x: In<f32>, maxima: InOut<f32>) {
//!     let i = grid(x.dim(0).div_ceil(32));
//!     let rows = load_or(x.tile((32, 2), (i, 0)), f32::MIN);
//!     atomic_max(maxima.tile(2, 0), rows.max_along(0).squeeze(0));
//! }
//!
//! let device = Device::from_env()?;
//! let (x, mut maxima) = (device.upload(&[1.0, 5.0, 3.0, 2.0], (2, 2))?, device.zeros(2)?);
//! column_maxima(&x, &mut maxima).launch(&device)?;
//! assert_eq!(device.download(&maxima)?, [3.0, 5.0]);
//! # Ok::<(), warploom::Error>(())
//! ```

pub use warploom_codegen::Hints;
pub use warploom_codegen::lang::hint;
pub use warploom_ops::{
    GroupTiles, Tile, TileOperand, TileTuple, Tiles, arange, atomic_add, atomic_max, atomic_min, dot, dot_i32, full,
    gather, gather_or, load, load_or, random_bits, random_normal, random_uniform, scatter, scatter_add, store,
    tiles_of, tiles_of_groups, zeros,
};
