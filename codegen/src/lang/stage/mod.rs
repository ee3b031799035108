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

pub use branch::{Arms, Boolean, Condition, Either, JoinArms, JoinMixed, JoinsWith, condition};
pub use compare::{
    AtLeast, AtMost, Cast, CastAny, CastPlain, Comparand, Compare, ComparePlain, CompareTiles, Comparison, Equal,
    Greater, Less, LiftPlain, Literal, NotEqual, Peel, PlainComparison, PlainSubject, Subject,
};
pub use effects::{Borrows, Operand, watch};

pub use crate::trace::WatchedCell;
pub use exit::{DropWatch, Exit, Flow, never, stay};
pub use index::{
    AtPlain, CellsSlot, IndexDevice, Indexed, Key, KeyMut, Load, Loaded, Position, Scatter, SlotOfCells, SlotOfPlain,
    Store, StoreSlot, UpdateCellsAt, UpdatePlainAt,
};
pub use iterator::DeviceIterator;
pub use local::{
    Copied, Current, Declared, DeclaredPlain, Initial, Loan, Local, Plain, PlainVariable, Reader, Reborrowed, declared,
    initial, unassigned, unassigned_as,
};
pub use loops::{DeviceLoop, For, Iteration, SharedItem, Unroll, While, repeat};
pub use name::{Named, Naming, Unnamed};
pub use place::{CellsPlace, CompoundAssign, PlaceOfCells, PlaceOfPlain, SetPlain, Slot, UpdatePlain, UpdateShared};
pub(crate) use print::print_on_device;
pub use print::{print, prints_where};
pub use range::{Bounds, DeviceRange, IntoDeviceRange, MixedBounds, RangeAdapters, rolled};
pub use returns::{KernelResult, Question, ReturnPlain, Returnable, Returning, Returns, block, call};
pub use value::{DeviceValue, Scalar, Staged, Whole};
pub use var::{Cells, Fixed, Var};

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
