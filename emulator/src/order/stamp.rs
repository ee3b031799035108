//! Who made an access, when, and of what kind it was.

use warploom_codegen::ir::{Scope, SiteId};

use super::{Agent, Fact};
use crate::lanes::Mask;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stamp {
    pub cluster: u32,
    pub agent: Agent,
    pub time: u32,
    pub lanes: Mask,
    pub site: SiteId,
    /// The warp that issued it, counted in the cluster.
    pub warp: u16,
    pub act: Act,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Act {
    Load,
    Store,
    AtomicLoad(Scope),
    AtomicStore(Scope),
    AtomicUpdate(Scope),
    /// A load from another block's shared memory, which a relaxed barrier overtakes unless its result has been used.
    RemoteLoad,
    /// The two sides of a `cp.async`.
    CopyRead,
    CopyWrite,
    /// An `st.async`.
    AsyncStore,
    BulkLoadRead,
    BulkLoadWrite,
    BulkStoreRead,
    BulkStoreWrite,
    BulkAdd,
    WgmmaRead,
    /// A `tcgen05.mma`, which only reads shared memory.
    TmemProduct,
    TmemLoad,
    TmemStore,
    TmemCommit,
    /// An operation on an mbarrier.
    Signal,
}

impl Act {
    pub fn writes(self) -> bool {
        use Act::*;
        matches!(
            self,
            Store
                | AtomicStore(_)
                | AtomicUpdate(_)
                | CopyWrite
                | AsyncStore
                | BulkLoadWrite
                | BulkStoreWrite
                | BulkAdd
        )
    }

    pub fn needs_contents(self) -> bool {
        !self.writes() || matches!(self, Act::AtomicUpdate(_) | Act::BulkAdd)
    }

    /// Whether it needs a proxy fence after the ordinary accesses that it conflicts with, reads included. The other
    /// direction needs none, since its completion brings one.
    pub fn uses_async_proxy(self) -> bool {
        use Act::*;
        matches!(
            self,
            BulkLoadRead | BulkLoadWrite | BulkStoreRead | BulkStoreWrite | BulkAdd | WgmmaRead | TmemProduct
        )
    }

    pub fn is_async(self) -> bool {
        self.uses_async_proxy() || matches!(self, Act::CopyRead | Act::CopyWrite | Act::AsyncStore)
    }

    pub fn atomic_scope(self) -> Option<Scope> {
        match self {
            Act::AtomicLoad(scope) | Act::AtomicStore(scope) | Act::AtomicUpdate(scope) => Some(scope),
            Act::BulkAdd => Some(Scope::Device),
            _ => None,
        }
    }

    /// What a later access must know of this one. What signals an mbarrier has landed once its phase is over.
    pub fn awaited_fact(self) -> Fact {
        if (self.writes() && !matches!(self, Act::BulkLoadWrite | Act::AsyncStore)) || self == Act::RemoteLoad {
            Fact::Visible
        } else {
            Fact::Done
        }
    }

    /// The words before a thread's name in a report.
    pub fn phrase(self) -> &'static str {
        match self {
            Act::Load | Act::RemoteLoad => "read by",
            Act::Store => "written by",
            Act::AtomicLoad(_) => "read atomically by",
            Act::AtomicStore(_) | Act::AtomicUpdate(_) => "written atomically by",
            Act::CopyRead => "read by a cp.async from",
            Act::CopyWrite => "written by a cp.async from",
            Act::AsyncStore => "written by an st.async from",
            Act::BulkLoadRead => "read by a TMA load from",
            Act::BulkLoadWrite => "written by a TMA load from",
            Act::BulkStoreRead => "read by a TMA store from",
            Act::BulkStoreWrite | Act::BulkAdd => "written by a TMA store from",
            Act::WgmmaRead => "read by a wgmma from",
            Act::TmemProduct => "used by a tcgen05.mma from",
            Act::TmemLoad => "read by a tcgen05.ld from",
            Act::TmemStore => "written by a tcgen05.st from",
            Act::TmemCommit => "signalled by a tcgen05.commit from",
            Act::Signal => "signalled by",
        }
    }
}
