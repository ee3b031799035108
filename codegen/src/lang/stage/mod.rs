//! What `#[kernel]` and `#[device]` turn Rust's syntax into. This is no API.
//!
//! Most constructs become a method on a wrapper, such as `Condition(c).when(..)`. The wrapper has inherent methods for
//! some types and a trait in [`fallbacks`] for the rest, so rustc picks the stage by type. A device region takes `Fn`,
//! which makes it a compile error to change a plain value under a device condition.

#![allow(missing_docs, reason = "no API: items are documented where their names do not say it all")]

mod branch;
mod compare;
mod effects;
mod exit;
mod index;
mod iterator;
mod local;
mod loops;
mod name;
pub mod operator;
mod place;
mod print;
mod range;
mod returns;
mod value;
mod var;

pub use branch::*;
pub use compare::*;
pub use effects::{Borrows, Operand, watch};

pub use crate::trace::WatchedCell;
pub use exit::{DropWatch, Exit, Flow, never, stay};
pub use index::*;
pub use iterator::*;
pub use local::*;
pub use loops::*;
pub use name::*;
pub use place::*;
pub use print::*;
pub use range::*;
pub use returns::*;
pub use value::*;
pub use var::*;

pub use crate::trace::{Node, enter, enter_library};

/// The traits that every rewritten body imports.
pub mod fallbacks {
    pub use super::branch::{JoinArms as _, JoinMixed as _};
    pub use super::compare::CompareTiles as _;
    pub use super::compare::{CastAny as _, CastPlain as _, ComparePlain as _, LiftPlain as _};
    pub use super::compare::{Peel as _, PlainSubject as _};
    pub use super::effects::{AnyOperand as _, BorrowsAny as _, Mutably as _};
    pub use super::index::{AtPlain as _, IndexDevice as _, SlotOfCells as _, SlotOfPlain as _};
    pub use super::index::{UpdateCellsAt as _, UpdatePlainAt as _};
    pub use super::local::{Copied as _, DeclaredPlain as _, PlainVariable as _, Reborrowed as _};
    pub use super::loops::Unroll as _;
    pub use super::name::Unnamed as _;
    pub use super::place::{PlaceOfCells as _, PlaceOfPlain as _, SetPlain as _, UpdatePlain as _, UpdateShared as _};
    pub use super::range::{MixedBounds as _, RangeAdapters as _};
    pub use super::returns::ReturnPlain as _;
}

/// Leaves a block of a kernel or device function as plain Rust, which runs while the kernel is specialised.
///
/// A `let mut` whose value is a `host!` stays plain too.
#[macro_export]
macro_rules! host {
    ($($body:tt)*) => {{ $($body)* }};
}
