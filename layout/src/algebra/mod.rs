//! The operations of the algebra, under CuTe's names. Each obeys its law or returns an error.

mod domain;
mod offsets;
mod tileable;

pub use domain::*;
pub use offsets::*;
pub use tileable::Tileable;
