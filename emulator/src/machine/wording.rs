//! Puts a faulty access into words.

use warploom_codegen::ir::{DType, Memory};

use super::{Place, SHARED_BASE, Turn};
use crate::memory::{Conflict, Disorder};
use crate::order::{Act, Stamp};
use crate::{Finding, FindingKind};

impl Turn<'_, '_> {
    pub fn tensor_name(&self, memory: Memory) -> &'static str {
        match memory {
            Memory::Global(buffer) => self.kernel[buffer].name,
            Memory::Shared(piece) => self.kernel[piece].name.unwrap_or("(unnamed)"),
        }
    }

    /// Names the element at a position, as in ``shared memory `staged`, element (3,17)``.
    pub fn element_name(&self, place: Place, at: u64) -> String {
        match place {
            Place::Global(buffer) => {
                let elements = &self.device.buffers[buffer.index()];
                let coordinate = elements.coordinate_at(at.wrapping_sub(elements.view.offset_bytes));
                format!("global memory `{}`, element {coordinate}", self.kernel[buffer].name)
            }
            Place::Shared { piece, rank } => {
                let (name, piece) = (self.tensor_name(Memory::Shared(piece)), &self.kernel[piece]);
                let owner =
                    if rank == self.rank { String::new() } else { format!(" of block {}", self.block_index(rank)) };
                match at.wrapping_sub(piece.offset_bytes.into()) {
                    byte if byte >= piece.bytes.into() => {
                        format!("shared memory `{name}`{owner}, byte {}", byte as i64)
                    }
                    byte if piece.holds_barriers => format!("mbarrier {} of `{name}`{owner}", byte / 8),
                    byte => format!("shared memory `{name}`{owner}, element {}", piece.coordinate_at(byte as u32)),
                }
            }
        }
    }

    #[cold]
    pub fn out_of_range(&self, place: Place, at: u64, lane: usize) -> Finding {
        let size = match place {
            Place::Global(buffer) => format!("its shape is {}", self.device.buffers[buffer.index()].shape()),
            Place::Shared { piece, .. } => format!("it has {} bytes", self.kernel[piece].bytes),
        };
        self.fault(
            FindingKind::OutOfRange,
            lane,
            format!("access out of range at {}; {size}", self.element_name(place, at)),
        )
        .help("mend the index, or mask the access at the tensor's edge")
    }

    #[cold]
    pub fn misaligned(&self, place: Place, at: u64, align: u64, lane: usize) -> Finding {
        let past = if matches!(place, Place::Global(_)) { at } else { at + SHARED_BASE } % align;
        let cause =
            format!("misaligned access at {}: {past} bytes past a multiple of {align}", self.element_name(place, at));
        self.fault(FindingKind::Misaligned, lane, cause)
            .help(format!("start the access at a multiple of {align} bytes"))
    }

    #[cold]
    pub fn note_unwritten(&mut self, place: Place, at: u64, stamp: &Stamp) {
        let ty: DType = match place {
            Place::Global(buffer) => self.kernel[buffer].ty,
            Place::Shared { piece, .. } => self.kernel[piece].ty,
        };
        // A sub-byte store reads the word that it changes.
        let is_merge = ty.bits() < 8 && matches!(stamp.act, Act::AtomicUpdate(_));
        if self.device.unwritten_read.is_none() && !is_merge {
            let finding =
                Finding::new(FindingKind::Unwritten, format!("nothing wrote {}", self.element_name(place, at)))
                    .at(&self.kernel[stamp.site], format!("{} {}", stamp.act.phrase(), self.author(stamp)))
                    .help("write it first: shared memory and scratch start with whatever was there before");
            self.device.unwritten_read = Some(finding);
        }
    }

    #[cold]
    pub fn too_early(&self, place: Place, at: u64, stamp: &Stamp) -> Finding {
        Finding::new(
            FindingKind::Race,
            format!("data race with the previous kernel on {}", self.element_name(place, at)),
        )
        .at(self.site(), format!("{} {}, while that may still be running", stamp.act.phrase(), self.author(stamp)))
        .help("call `wait_for_previous_kernel()` before touching global memory")
    }

    #[cold]
    pub fn conflict(&self, place: Place, &Conflict { earlier, byte, disorder }: &Conflict, later: &Stamp) -> Finding {
        let (kind, title) = match disorder {
            Disorder::Unfenced => (FindingKind::MissingProxyFence, "missing proxy fence for"),
            _ if earlier.act.is_async() || later.act.is_async() => (FindingKind::AsyncHazard, "asynchronous hazard on"),
            _ => (FindingKind::Race, "data race on"),
        };
        let gap = match disorder {
            Disorder::Unfenced => "with no proxy fence between",
            Disorder::OutOfScope => "outside the scope of one of them",
            Disorder::Unpublished => "with nothing between that publishes the write",
            Disorder::Unordered if earlier.act.is_async() => "while that may still be in flight",
            Disorder::Unordered => "with no barrier between",
        };
        let block = |stamp: &Stamp| (stamp.cluster, usize::from(stamp.warp) / self.program.agents.warps_per_block);
        let help = match (disorder, earlier.act, later.act) {
            (Disorder::Unfenced, act, _) if !act.writes() => {
                "run a proxy fence in the reading threads, after the read and before the barrier or the release"
            }
            (Disorder::Unfenced, ..) => {
                "run a proxy fence in the writing threads, after the write and before the barrier"
            }
            (Disorder::OutOfScope, ..) => "give both atomics a scope that holds both threads",
            (Disorder::Unpublished, Act::BulkStoreWrite | Act::BulkAdd, _) => {
                "wait for the store's writes, not only its reads"
            }
            (Disorder::Unpublished, ..) if block(&earlier) == block(later) => {
                "an arrival that follows copies or products publishes only those: have the writing thread arrive too"
            }
            (Disorder::Unpublished, ..) => "between blocks, both the arrival and the wait need cluster scope",
            (_, Act::BulkLoadWrite, Act::BulkLoadWrite) => "refill a stage only after its readers have released it",
            (_, Act::AsyncStore, _) => "wait for the store's mbarrier, in the right phase, first",
            (_, Act::BulkLoadWrite | Act::BulkLoadRead, _) => "wait for the load's mbarrier, in the right phase, first",
            (_, Act::WgmmaRead, _) => "commit the wgmma and wait for it before releasing or overwriting its operands",
            (_, Act::TmemProduct, _) => "release the operands of a tcgen05.mma with a commit, and wait for that",
            (_, Act::BulkStoreRead | Act::BulkStoreWrite | Act::BulkAdd | Act::CopyRead | Act::CopyWrite, _) => {
                "commit the copy and wait for its group; other threads then need a barrier too"
            }
            (.., Act::BulkLoadWrite) => "readers must wait for the load's mbarrier, and the load for their release",
            _ if block(&earlier) != block(later) => {
                "give each block its own elements, or order them with a release and an acquire whose scope holds both"
            }
            _ if earlier.act.writes() && later.act.writes() => {
                "let one thread write each element, use an atomic, or call `block.sync()` between the writes"
            }
            _ if earlier.warp == later.warp => "call `sync_warp()` or `block.sync()` between the two",
            _ => "call `block.sync()` between the two",
        };
        Finding::new(kind, format!("{title} {}", self.element_name(place, byte)))
            .at(&self.kernel[earlier.site], format!("{} {}", earlier.act.phrase(), self.author(&earlier)))
            .at(&self.kernel[later.site], format!("{} {}, {gap}", later.act.phrase(), self.author(later)))
            .help(help)
    }
}
