//! How a kernel describes its own launch. The host evaluates these expressions of the arguments each time.

use super::view::{Index, check_below};
use super::{Coordinate, IntoVal, Val, instr, tensor};
use crate::ir::{DType, Facts, Input, Op, SyncOp, ValueId};
use crate::trace::{self, Builder};
use crate::{Arch, Error, Feature, Hints};

const MAX_BLOCKS: usize = i32::MAX as usize;
const MAX_THREADS: usize = 1024;
/// The largest cluster that every GPU with clusters can run.
const MAX_CLUSTER: usize = 8;

/// The architecture that the kernel is being specialised for.
pub fn target() -> Arch {
    trace::arch()
}

/// The number of streaming multiprocessors of the device.
pub fn sm_count() -> Val<usize> {
    host_count(Input::SmCount)
}

/// How many clusters of this kernel, or blocks if it has no clusters, the device runs at once.
pub fn resident_clusters() -> Val<usize> {
    host_count(Input::ResidentClusters)
}

fn host_count(input: Input) -> Val<usize> {
    Val::from_node(trace::input(input, DType::U64, Facts::between(1, u16::MAX.into())))
}

/// The value, which the host must be able to evaluate.
#[track_caller]
pub(super) fn from_host<T: warploom_layout::Element>(value: Val<T>, what: &str) -> ValueId {
    if !value.node().is_from_host() {
        let error = Error::new(format!("{what} depends on a value that only the device knows"));
        trace::fail(error.with_help("compute it from the kernel's scalar arguments and its tensors' extents"));
    }
    value.node().id()
}

/// Refuses, with `message`, to specialise or to launch the kernel unless `condition` holds for its arguments.
#[track_caller]
pub fn require(condition: impl IntoVal<Element = bool>, message: impl std::fmt::Display) {
    let condition = condition.into_val();
    match condition.as_constant() {
        Some(true) => {}
        Some(false) => trace::fail(Error::new(message)),
        None => {
            let (id, location) = (from_host(condition, "this requirement"), std::panic::Location::caller());
            let message = message.to_string();
            trace::with(|builder| {
                let failure = builder.failure(message, location);
                builder.kernel.launch.requirements.push((id, failure));
            });
            trace::learn(condition.node());
        }
    }
}

/// Marks a part of the launch as declared, which it may be once, for all threads.
#[track_caller]
fn declare(what: &str, flag: impl FnOnce(&mut Builder) -> &mut bool) {
    if !trace::is_top_level() {
        trace::fail(Error::new(format!("{what} is declared inside a device branch or loop")));
    }
    if trace::with(|builder| std::mem::replace(flag(builder), true)) {
        trace::fail(Error::new(format!("{what} is declared twice")));
    }
}

/// The extents of a [`grid`]: a `usize` of either stage, a `Val<u32>`, or a tuple of up to four.
pub trait GridShape: Coordinate {
    /// A `Val<usize>` for each extent.
    type Position;

    #[doc(hidden)]
    fn position(indices: &[Val<usize>]) -> Self::Position;
}

macro_rules! grid_shapes {
    (single: $($shape:ty),*) => {$(
        impl GridShape for $shape {
            type Position = Val<usize>;

            fn position(indices: &[Val<usize>]) -> Val<usize> {
                indices[0]
            }
        }
    )*};
    ($(($($part:ident $n:tt),*))*) => {$(
        impl<$($part: GridShape<Position = Val<usize>>),*> GridShape for ($($part,)*) {
            type Position = ($($part::Position,)*);

            fn position(indices: &[Val<usize>]) -> Self::Position {
                ($(indices[$n],)*)
            }
        }
    )*};
}

// With a second plain type, rustc would not know the position of `grid(2)` in time for `2 * i`.
grid_shapes!(single: usize, Val<usize>, Val<u32>);
grid_shapes!((A 0, B 1) (A 0, B 1, C 2) (A 0, B 1, C 2, D 3));

/// Launches one block for each coordinate of `shape`, and returns this block's. In a kernel with clusters, it counts
/// clusters. The first mode runs fastest, and there may be 2³¹ − 1 blocks in all. Without it, there is one.
#[track_caller]
pub fn grid<Shape: GridShape>(shape: Shape) -> Shape::Position {
    let _call = trace::enter();
    declare("the grid", |builder| &mut builder.declared.grid);
    let extents: Vec<_> = tensor::integers(shape).leaves().into_iter().map(|extent| extent.val()).collect();
    let cluster = cluster_size();
    // Capping each factor keeps the product from wrapping, and zero still wins.
    let capped = |count: Val<usize>| count.min(MAX_BLOCKS + 1);
    let blocks = extents.iter().fold(Val::from(cluster), |blocks, &extent| capped(blocks) * capped(extent));
    set_blocks(blocks);
    let mut rest = block_index() / cluster;
    let position = extents.iter().enumerate().map(|(mode, &extent)| {
        let divisor = capped(extent).max(1);
        let index = if mode + 1 < extents.len() { rest % divisor } else { rest };
        rest /= divisor;
        // SAFETY: the grid has exactly as many blocks as the extents' product.
        unsafe { index.assume_below(extent) }
    });
    Shape::position(&position.collect::<Vec<_>>())
}

#[track_caller]
fn set_blocks(blocks: Val<usize>) {
    let id = from_host(blocks, "the grid");
    require(blocks.le(MAX_BLOCKS), format_args!("the grid has more than {MAX_BLOCKS} blocks"));
    trace::with(|builder| builder.kernel.launch.blocks = id);
}

/// Gives each block of a recorded program's grid a cluster of its own. It returns how many they were, and what stands for the
/// index of one.
#[track_caller]
pub fn grid_of_clusters() -> [Val<usize>; 2] {
    let recorded = Val::from_node(trace::Node::of(trace::with(|builder| builder.kernel.launch.blocks)));
    set_blocks(recorded * cluster_size());
    [recorded, block_index()]
}

fn block_index() -> Val<usize> {
    Val::from_node(trace::input(Input::Block, DType::U64, Facts::between(0, MAX_BLOCKS as i128 - 1)))
}

/// Launches `count` threads in each block, and returns this one's index. `threads` is the same with a group.
#[track_caller]
pub fn thread_index(count: usize) -> Val<usize> {
    trace::refuse_in_program("threads of its own");
    declare("the number of threads", |builder| &mut builder.declared.threads);
    require((1..=MAX_THREADS).contains(&count), format_args!("a block has 1 to {MAX_THREADS} threads, not {count}"));
    trace::with(|builder| builder.kernel.launch.threads = count as u32);
    own_thread()
}

pub(super) fn own_thread() -> Val<usize> {
    let count = trace::with(|builder| builder.kernel.launch.threads);
    if count == 1 {
        return 0.into();
    }
    Val::from_node(trace::input(Input::Thread, DType::U64, Facts::between(0, i128::from(count) - 1)))
}

/// Launches the blocks in clusters of `size`, and returns this one's rank. `cluster` is the same with a handle.
#[track_caller]
pub fn cluster_rank(size: usize) -> Val<usize> {
    trace::refuse_in_program("a cluster of its own");
    declare("the cluster", |builder| &mut builder.declared.cluster);
    require((1..=MAX_CLUSTER).contains(&size), format_args!("a cluster has 1 to {MAX_CLUSTER} blocks, not {size}"));
    let is_in_order = trace::with(|builder| !builder.declared.grid || builder.declared.is_rehearsal);
    require(is_in_order, "the cluster must be declared before the grid");
    if size > 1 {
        instr::require_feature(Feature::Clusters, "a cluster");
    }
    trace::with(|builder| builder.kernel.launch.cluster = size as u32);
    block_index() % size
}

pub(super) fn cluster_size() -> usize {
    trace::with(|builder| builder.kernel.launch.cluster as usize)
}

/// A rank in this cluster. One out of range fails the launch and becomes zero.
#[track_caller]
pub(super) fn checked_rank(rank: Index) -> Val<usize> {
    check_below(rank, cluster_size().into(), || "the cluster".to_owned()).select(rank.val(), 0usize)
}

/// Limits each thread's registers so that `count` blocks fit on one multiprocessor, or as many as the target runs.
#[track_caller]
pub fn blocks_per_sm(count: usize) {
    require((1..=32).contains(&count), format_args!("a multiprocessor runs 1 to 32 blocks, not {count}"));
    trace::with(|builder| builder.kernel.launch.min_blocks_per_sm = Some(count as u32));
}

/// Gives a tile program [`Hints`] of its own. Those of the call, and of an earlier `hint`, come first.
pub fn hint(hints: Hints) {
    trace::add_hints(hints);
}

/// Lets everything before this line overlap the end of the stream's previous kernel, and the next kernel's start
/// overlap this one likewise (programmatic dependent launch). Before it, global memory may only be prefetched, but a tensor
/// that the host found settled may be read. Each role may call it at a place of its own. Before Hopper it does nothing.
#[track_caller]
pub fn wait_for_previous_kernel() {
    if target().has(Feature::DependentLaunch) {
        trace::with(|builder| builder.kernel.launch.starts_early = true);
        trace::emit(Op::Sync(SyncOp::WaitForPreviousKernel));
        trace::emit(Op::Sync(SyncOp::ReleaseNextKernel));
    }
}
