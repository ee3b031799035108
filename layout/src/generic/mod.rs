//! The algebra, generic over the integer at a leaf. This is plumbing for the compiler, and no API.
//!
//! With `i64` leaves it is the public algebra. With run-time leaves an operation gives the same
//! function as it would for any constants that fit the known facts, or names the missing fact.

mod cast;
mod complement;
mod compose;
mod inverse;
mod layout;
mod leaf;
mod product;
mod reshape;
mod scaled;
mod search;
mod tiler;
mod tree;

pub use layout::{Coord, Layout, Mode};
pub use leaf::{Leaf, Op};
pub use scaled::Scaled;
pub use tiler::Tiler;
pub use tree::Tree;
pub(crate) use tree::write_list;
