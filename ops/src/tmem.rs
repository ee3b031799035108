//! A group's use of Blackwell's tensor memory. Each operation here brings its own waits and fences, so that barriers
//! and pipelines order them as they do accesses to shared memory.

use warploom_codegen::lang::instr::{self, TmemAllocation};
use warploom_codegen::lang::stage::Named;
use warploom_codegen::lang::{Fragment, IntoVal, Shared, Tensor, TmemTensor, Val, require};
use warploom_codegen::trace;
use warploom_layout::Element;

use crate::gemm::sizes;
use crate::group::{WARP, WARPGROUP};
use crate::register_tile::{K_BITS, RegisterTile, TvLayout, tmem_tv_layout};
use crate::{Group, Tile, enter};

/// The lanes and the most columns that one instruction moves in the order of an accumulator.
const PART_LANES: usize = 16;
const MAX_PART_COLUMNS: usize = 256;

impl Group {
    /// Runs `body` with 128 lanes by `columns` of tensor memory, up to 512, with nothing written in them. Every thread
    /// of the block calls it, and the memory is released however little `body` does.
    #[track_caller]
    pub fn with_tmem<R>(&self, columns: usize, body: impl FnOnce(&TmemTensor<f32>) -> R) -> R {
        let _call = self.enter();
        require(self.size().is_multiple_of(WARP), "tensor memory needs whole warps");
        let (allocation, is_owner) = (TmemAllocation::new(columns), self.thread().lt(WARP));
        allocation.name("tmem_address");
        let sync = || {
            instr::tmem_fence_before_sync();
            self.sync();
            instr::tmem_fence_after_sync();
        };
        trace::when(is_owner.node(), || allocation.allocate_and_yield());
        sync();
        let memory = allocation.tensor();
        let result = body(&memory);
        sync();
        trace::when(is_owner.node(), || allocation.release_tensor(&memory));
        result
    }

    /// Loads as many lanes as the group has threads. Warp `w` of the block reaches only quarter `w % 4` of the lanes,
    /// so the group is a warpgroup, or a part of one with its own lanes.
    #[track_caller]
    pub fn load_tmem<T: Element>(&self, source: &TmemTensor<T>) -> Tile<T> {
        let _call = enter();
        let (tv_layout, parts) = self.tmem_parts(source);
        instr::tmem_fence_after_sync();
        let loaded: Vec<_> = parts.iter().map(instr::tmem_load).collect();
        instr::tmem_wait_for_loads();
        instr::tmem_fence_before_sync();
        RegisterTile::new(self, tv_layout, &Fragment::from_values(loaded.iter().flat_map(Fragment::values))).into()
    }

    /// How the group's threads hold `tensor`, and this warp's instructions' views of it in the order of the values.
    fn tmem_parts<T: Element>(&self, tensor: &TmemTensor<T>) -> (TvLayout, Vec<TmemTensor<T>>) {
        let [lanes, columns] = tensor.shape();
        require(
            lanes == self.size() && lanes <= WARPGROUP,
            format_args!("{} threads move as many lanes of tensor memory, not {lanes}", self.size()),
        );
        let warp = self.warp();
        require(
            columns > 0 && columns.is_multiple_of(8),
            format_args!("tensor memory moves in multiples of 8 columns, not {columns}"),
        );
        let (own, width) = (tensor.tile(WARP, warp.index()), MAX_PART_COLUMNS.min(1 << columns.trailing_zeros()));
        let coords = (0..WARP / PART_LANES).flat_map(|half| (0..columns / width).map(move |part| (half, part)));
        let parts = coords.map(|coord| own.tile((PART_LANES, width), coord)).collect();
        (tmem_tv_layout([lanes, columns], lanes), parts)
    }
}

impl<T: Element> Tile<T> {
    /// The reverse of [`Group::load_tmem`], for a tile of 16- or 32-bit elements that has the layout in which it would load them.
    #[track_caller]
    pub fn store_tmem(&self, destination: &TmemTensor<T>) {
        let _call = enter();
        let (tv_layout, parts) = self.held().group.tmem_parts(destination);
        let values: Vec<_> = self.held().nodes_as(&tv_layout).into_iter().map(Val::<T>::from_node).collect();
        instr::tmem_fence_after_sync();
        for (part, values) in parts.iter().zip(values.chunks(values.len() / parts.len())) {
            instr::tmem_store(&Fragment::from_values(values.iter().copied()), part);
        }
        instr::tmem_wait_for_stores();
        instr::tmem_fence_before_sync();
    }
}

/// Starts `accumulator = a * bᵀ` on Blackwell's tensor cores, added to the old value where `accumulate` holds. One
/// thread calls it. `a` is 128 by K in shared or tensor memory, and `b` is N by K.
///
/// Only that thread's further products may touch the accumulator, and nothing may overwrite the operands, until a wait
/// for its `instr::tmem_commit`. [`Pipeline`](crate::Pipeline) has both.
#[track_caller]
pub fn start_tmem_gemm<A, B, C, S, R>(
    accumulator: &TmemTensor<C>,
    a: &Tensor<A, S, R>,
    b: &Shared<B>,
    accumulate: impl IntoVal<Element = bool>,
) {
    let _call = enter();
    let ([m, n, k], depth) =
        (sizes(accumulator.shape(), a.shape(), b.shape(), a.dtype()), K_BITS / a.dtype().bits() as usize);
    instr::tmem_fence_after_sync();
    for step in 0..k / depth {
        let (a, b) = (a.tile((m, depth), (0, step)), b.tile((n, depth), (0, step)));
        instr::tmem_mma(accumulator, &a, &b, accumulate.into_val() | (step > 0));
    }
}
