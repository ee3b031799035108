//! CuTe's notation, and expressions over it.

mod operations;
mod parse;
mod scan;
mod value;

use std::str::FromStr;

pub use value::Value;

use crate::{
    Coord, IntTuple, Layout, Swizzle, SwizzledLayout, Tiler,
    error::{Error, Result},
};

/// The longest text that is read as one expression.
pub const MAX_TEXT_BYTES: usize = 65536;

/// Works out an expression: a layout, an integer, a tuple, a tiler, or an operation on those.
///
/// What CuTe C++, CuTe DSL and pycute print reads as it is. Brackets may be nested
/// [`MAX_DEPTH`](crate::MAX_DEPTH) deep.
///
/// ```
/// # use warploom_layout::evaluate;
/// assert_eq!(evaluate("zipped_divide((_8,_6):(_6,_1), <4:1, 3>)")?.to_string(), "((4,3),(2,2)):((6,1),(24,3))");
/// assert_eq!(evaluate("(4,8):(8,1").unwrap_err().column(), Some(11));
/// # Ok::<(), warploom_layout::Error>(())
/// ```
pub fn evaluate(text: &str) -> Result<Value> {
    parse::whole(text)
}

macro_rules! from_str {
    ($($type:ty),*) => {$(
        impl FromStr for $type {
            type Err = Error;

            /// Reads anything that [`evaluate`] does, if its result is of this type.
            fn from_str(text: &str) -> Result<Self> {
                evaluate(text)?.try_into()
            }
        }
    )*};
}

from_str!(IntTuple, Coord, Tiler, Layout, Swizzle, SwizzledLayout);
