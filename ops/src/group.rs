//! Groups of consecutive threads: the block, and the warps, warpgroups and roles within it.

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::BTreeMap;
use std::fmt;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::rc::Rc;

use warploom_codegen::Feature;
use warploom_codegen::lang::instr::{self, NamedBarriers};
use warploom_codegen::lang::stage::Named;
use warploom_codegen::lang::untyped::{Untyped, reused_smem, untyped_smem};
use warploom_codegen::lang::{Shared, Tensor, Val, require, target};
use warploom_codegen::trace::{self, or_fail};
use warploom_layout::{DType, Element, Layout, SwizzledLayout};

use crate::enter;

pub(crate) const WARP: usize = 32;
pub(crate) const WARPGROUP: usize = 128;

/// Consecutive threads of a block, as one of them sees them. Every thread of a group must reach each of its
/// operations.
#[derive(Clone)]
pub struct Group {
    thread: Val<usize>,
    index: Val<usize>,
    family: Rc<Family>,
    /// Which of its family's groups this is.
    member: Val<usize>,
}

/// All the groups of a block that one call made. They run the same code, so each needs resources of its own.
struct Family {
    size: usize,
    members: usize,
    is_block: bool,
    /// More than one for a whole cluster.
    blocks: usize,
    barriers: OnceCell<NamedBarriers>,
    parts: RefCell<BTreeMap<usize, Rc<Family>>>,
    /// Tells it from the kernel's other families.
    number: usize,
    /// How many of its temporaries are in use.
    temporaries: Cell<usize>,
    allocates_alone: Cell<bool>,
}

/// Launches `count` threads in each block, and returns the block.
#[track_caller]
pub fn threads(count: usize) -> Group {
    let _call = enter();
    Group::alone(instr::thread_index(count), count, true)
}

impl Family {
    fn new(size: usize, members: usize, is_block: bool) -> Self {
        let ((barriers, parts, temporaries, allocates_alone), number) = (Default::default(), trace::label().index());
        Family { size, members, is_block, blocks: 1, barriers, parts, number, temporaries, allocates_alone }
    }
}

impl Group {
    pub(crate) fn alone(thread: Val<usize>, size: usize, is_block: bool) -> Self {
        Group { thread, index: 0.into(), family: Family::new(size, 1, is_block).into(), member: 0.into() }
    }

    pub(crate) fn of_blocks(thread: Val<usize>, size: usize, blocks: usize) -> Self {
        let family = Family { blocks, ..Family::new(size * blocks, 1, false) }.into();
        Group { thread, index: 0.into(), family, member: 0.into() }
    }

    /// What each of the group's blocks has of a tensor in shared memory.
    #[track_caller]
    pub(crate) fn copies_of(&self, tensor: &Shared<Untyped>) -> Vec<Shared<Untyped>> {
        match self.family.blocks {
            1 => vec![tensor.clone()],
            blocks => (0..blocks).map(|rank| tensor.of_block(rank)).collect(),
        }
    }

    /// The number of threads.
    pub fn size(&self) -> usize {
        self.family.size
    }

    /// This thread's number in the group.
    pub fn thread(&self) -> Val<usize> {
        self.thread
    }

    /// This thread's number in its warp.
    #[track_caller]
    pub fn lane(&self) -> Val<usize> {
        self.thread % WARP
    }

    /// This group's number among those that its parent was split into.
    pub fn index(&self) -> Val<usize> {
        self.index
    }

    /// This thread's warp.
    #[track_caller]
    pub fn warp(&self) -> Group {
        self.split(WARP)
    }

    /// This thread's warpgroup: the four warps that issue a wgmma together.
    #[track_caller]
    pub fn warpgroup(&self) -> Group {
        self.split(WARPGROUP)
    }

    /// Splits the group into parts of `size` threads, in whole warps, and returns this thread's.
    #[track_caller]
    pub fn split(&self, size: usize) -> Group {
        let _call = enter();
        let divides = size > 0 && size.is_multiple_of(WARP) && self.size().is_multiple_of(size);
        require(divides, format_args!("{} threads do not split into groups of {size}, in whole warps", self.size()));
        let count = self.size() / size;
        if count == 1 {
            return Group { index: 0.into(), ..self.clone() };
        }
        let mut parts = self.family.parts.borrow_mut();
        let family =
            parts.entry(size).or_insert_with(|| Family::new(size, self.family.members * count, false).into()).clone();
        let index = if self.family.is_block && size > WARP { self.uniform_part(size) } else { self.thread / size };
        Group { thread: self.thread % size, index, family, member: self.member * count + index }
    }

    /// The number of this thread's part of `size`, which ptxas can keep in a uniform register.
    pub(crate) fn uniform_part(&self, size: usize) -> Val<usize> {
        instr::warp_uniform(self.thread / size)
    }

    /// Begins an operation that all of the group's threads must reach.
    #[track_caller]
    pub(crate) fn enter(&self) -> trace::Call {
        let call = enter();
        if self.family.blocks == 1 {
            trace::require_whole("the group", self.size(), Some(self.thread.node()));
        }
        call
    }

    /// Waits for all of the group's threads, whose earlier writes are then visible.
    #[track_caller]
    pub fn sync(&self) {
        let _call = self.enter();
        match &*self.family {
            Family { is_block: true, .. } => instr::sync_block(),
            Family { blocks: 2.., .. } => {
                instr::cluster_arrive();
                instr::cluster_wait();
            }
            Family { size: WARP, .. } => instr::sync_warp(),
            family => family.barriers.get_or_init(|| NamedBarriers::new(family.members, family.size)).sync(self.member),
        }
    }

    /// True in one thread of the group, the same each time: the one that should issue TMA copies.
    #[track_caller]
    pub fn elect(&self) -> Val<bool> {
        let _call = enter();
        if !target().has(Feature::Elect) || !self.size().is_multiple_of(WARP) {
            return self.thread.eq(0);
        }
        instr::elect() & self.thread.lt(WARP)
    }

    /// A tensor in shared memory for this group alone: each warp or warpgroup that runs this line gets its own.
    #[track_caller]
    pub fn smem<T: Element>(&self, layout: impl Into<SwizzledLayout>) -> Shared<T> {
        let _call = enter();
        self.own_copy(T::DTYPE, layout.into(), untyped_smem).retyped()
    }

    #[track_caller]
    pub(crate) fn own_copy(
        &self,
        ty: DType,
        layout: SwizzledLayout,
        allocate: impl FnOnce(DType, SwizzledLayout) -> Shared<Untyped>,
    ) -> Shared<Untyped> {
        if self.family.members == 1 {
            return allocate(ty, layout);
        }
        // Each copy starts a period of the swizzle, and as aligned as TMA needs.
        let grain = (layout.swizzle().period() as usize).max(1024 / ty.bits().next_power_of_two() as usize);
        let pitch = or_fail(layout.storage_len()).next_multiple_of(grain);
        let copies = Layout::new(self.family.members, pitch);
        let all = copies.and_then(|copies| Layout::from_modes(layout.layout().modes().chain([copies])));
        let all = SwizzledLayout::new(layout.swizzle(), layout.offset(), or_fail(all));
        last_mode_at(&allocate(ty, all), self.member)
    }

    /// Promises that from here on only this group allocates shared memory, and that it uses what it allocates only
    /// within the enclosing block. Its temporaries then leave their memory to anything that follows.
    pub(crate) fn allocate_alone(&self) {
        self.family.allocates_alone.set(true);
    }

    /// Runs `body` with shared memory that the group's later temporaries use again, and then synchronises.
    #[track_caller]
    pub(crate) fn with_temporary<R>(
        &self,
        ty: DType,
        layout: SwizzledLayout,
        body: impl FnOnce(&Shared<Untyped>) -> R,
    ) -> R {
        let (family, top) = (&self.family, trace::shared_top());
        let depth = family.temporaries.replace(family.temporaries.get() + 1);
        // Members do not wait for each other, so they may share memory only where each gets the same bytes.
        let size = if family.members == 1 { 0 } else { or_fail(layout.storage_len()) * ty.bits() as usize };
        let buffer = self.own_copy(ty, layout, |ty, layout| match family.allocates_alone.get() {
            true => untyped_smem(ty, layout),
            false => reused_smem([family.number, depth, size], ty, layout),
        });
        buffer.name("exchange");
        let result = body(&buffer);
        self.sync();
        family.temporaries.set(depth);
        if family.allocates_alone.get() {
            trace::free_shared_from(top);
        }
        result
    }
}

/// The slice of `tensor` at `index` of its last mode.
#[track_caller]
pub(crate) fn last_mode_at<T, S, A>(tensor: &Tensor<T, S, A>, index: Val<usize>) -> Tensor<T, S, A> {
    tensor.slice((1..tensor.rank()).map(|_| None).chain([Some(index)]).collect::<Vec<_>>())
}

impl fmt::Debug for Group {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Group").field("size", &self.size()).finish_non_exhaustive()
    }
}

// Device code asks these traits whether a value may hold a `&mut`. A group's cells only remember its resources.
impl UnwindSafe for Group {}
impl RefUnwindSafe for Group {}
