//! The typed, structured IR that the language builds, the printer prints and the emulator runs. This is no API.
//!
//! A [`Kernel`] is a table of immutable [`Value`]s and a tree of [`Statement`]s. A value is a constant, an [`Input`],
//! a pure function of other values, or a statement's result. In a finished kernel, each pure value that the device
//! uses has one [`Op::Let`] that dominates its uses; constants and inputs have none. All mutable state is in
//! [`Registers`] or memory. Grids, blocks and clusters are one-dimensional.
//!
//! [`verify()`] checks the invariants, and a kernel displays as text.

#![allow(missing_docs, reason = "no API: items are documented where their names do not say it all")]

mod eval;
mod kernel;
mod op;
mod scalar;
mod site;
mod text;
mod timeline;
mod value;
mod verify;

pub use eval::{eval, is_defined};
pub use kernel::{
    Buffer, BufferSource, Kernel, Launch, Parameter, Registers, ScratchContents, Shared, TensorFacts, TensorMap,
};
pub use op::{
    Access, Address, Atomic, Atomicity, Block, BulkGlobal, CacheHint, CopyOp, InlinePtx, MatrixOp, Memory, MemoryOp,
    Mention, Mentions, Mma, Op, Printed, PtxModel, Register, Scope, Shuffle, Spaces, Statement, SyncOp, Tentative,
    TmemKind, TmemMma, TmemOp, TmemShape, WarpOp, Wgmma, WgmmaA, acc_type, retain, walk,
};
pub use scalar::{Approximate, Math, Paired, Scalar};
pub use site::{Failure, Note, Role, Site};
pub use timeline::{Activity, ActivityKind, TIMELINE, TIMELINE_SUMMARY_WORDS, role_of, threads_per_timeline_row};
pub use value::{Def, Facts, Input, Operands, Value, integer_of, raw_of};
pub use verify::verify;
pub use warploom_layout::DType;

/// Declares the index type of one of a kernel's tables.
macro_rules! table_index {
    ($($id:ident $(=> $table:ident: $item:ty)?;)*) => {$(
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
        pub struct $id(pub u32);

        impl $id {
            pub fn index(self) -> usize {
                self.0 as usize
            }
        }

        $(impl std::ops::Index<$id> for Kernel {
            type Output = $item;

            fn index(&self, id: $id) -> &$item {
                &self.$table[id.index()]
            }
        }

        impl std::ops::IndexMut<$id> for Kernel {
            fn index_mut(&mut self, id: $id) -> &mut $item {
                &mut self.$table[id.index()]
            }
        })?
    )*};
}

table_index! {
    ValueId => values: Value;
    RegistersId => registers: Registers;
    BufferId => buffers: Buffer;
    SharedId => shared: Shared;
    TensorMapId => tensor_maps: TensorMap;
    SiteId => sites: Site;
    FailureId => failures: Failure;
    Label;
}
