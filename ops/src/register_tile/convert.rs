//! Giving a tile another TV layout: within each thread if it has the elements, and otherwise through shared memory.

use rustc_hash::FxHashMap;
use warploom_codegen::ir::Shuffle;
use warploom_codegen::lang::instr;
use warploom_codegen::lang::untyped::{from_byte, to_byte};
use warploom_codegen::trace::{self, Node, or_fail};
use warploom_layout::{DType, Layout};

use super::tv_layout::{TvLayout, split_steps};
use super::{Grain, RegisterTile, Write};
use crate::group::WARP;

/// A tile passes in windows of the first size, or of up to the second where that memory is there anyway.
const WINDOW_BYTES: (usize, usize) = (16 << 10, 64 << 10);
const VECTOR_BYTES: usize = 16;

pub(crate) fn window_bytes() -> usize {
    (trace::shared_slack() / 9 * 8).clamp(WINDOW_BYTES.0, WINDOW_BYTES.1)
}

/// A layout that is contiguous along `mode`, with its lines an odd number of vectors apart and so in different banks.
pub(crate) fn conflict_free(ty: DType, shape: &[usize], mode: usize) -> Layout {
    let vector = VECTOR_BYTES * 8 / ty.bits() as usize;
    let mut strides = vec![1; shape.len()];
    let mut pitch = if shape[mode] <= vector { shape[mode] } else { (shape[mode].div_ceil(vector) | 1) * vector };
    for other in (0..shape.len()).filter(|&other| other != mode) {
        (strides[other], pitch) = (pitch, pitch * shape[other]);
    }
    or_fail(Layout::new(shape.to_vec(), strides))
}

/// The origin and the shape of each of the windows, of at most `elements`, that cover `wanted`.
fn windows(source: &TvLayout, wanted: &TvLayout, elements: usize) -> Vec<(Vec<usize>, Vec<usize>)> {
    let (mut shape, fastest) = (wanted.shape.clone(), wanted.fastest_mode());
    while shape.iter().product::<usize>() > elements {
        let halved = |mode: usize| {
            let mut halved = shape.clone();
            halved[mode] = shape[mode].next_power_of_two() / 2;
            halved
        };
        let cost = |&mode: &usize| {
            let is_uneven = |tv_layout: &TvLayout| tv_layout.extents_in_part(&halved(mode)).is_none();
            (usize::from(is_uneven(source)) + usize::from(is_uneven(wanted)), mode == fastest)
        };
        shape = (0..shape.len()).filter(|&mode| shape[mode] > 1).min_by_key(cost).map_or(shape.clone(), halved);
    }
    (0..shape.len()).fold(vec![Default::default()], |windows, mode| {
        let (whole, extent) = (wanted.shape[mode], shape[mode]);
        let longer = |(origin, shape): &(Vec<usize>, Vec<usize>), start: usize| {
            ([&origin[..], &[start]].concat(), [&shape[..], &[extent.min(whole - start)]].concat())
        };
        windows.iter().flat_map(|window| (0..whole).step_by(extent).map(move |start| longer(window, start))).collect()
    })
}

impl RegisterTile {
    /// The tile, broadcast and moved to have the TV layout `wanted`.
    #[track_caller]
    pub(crate) fn arranged(&self, wanted: &TvLayout) -> RegisterTile {
        if self.tv_layout == *wanted {
            return self.aliased();
        }
        RegisterTile::of_nodes(&self.group, wanted.clone(), &self.nodes_as(wanted))
    }

    /// The values that this thread has of the tile under the TV layout `wanted`.
    #[track_caller]
    pub(crate) fn nodes_as(&self, wanted: &TvLayout) -> Vec<Node> {
        if self.tv_layout == *wanted {
            return self.values.nodes();
        }
        if !self.tv_layout.has_values_of(wanted) {
            let origin = vec![0; self.shape().len()];
            return self.through_shared(&wanted.broadcast_from(self.shape()), &origin).nodes_as(wanted);
        }
        let mine: FxHashMap<_, _> = self.tv_layout.value_positions().into_iter().zip(self.values.nodes()).collect();
        let find = |mut position: Vec<usize>| {
            (0..position.len()).filter(|&mode| self.shape()[mode] == 1).for_each(|mode| position[mode] = 0);
            mine.get(&position).copied().unwrap_or_else(|| trace::constant(self.ty(), 0))
        };
        wanted.value_positions().into_iter().map(find).collect()
    }

    /// The tile that `make` gives for the TV layout `wanted`. Where neighbouring lanes would all make the same elements, each
    /// makes a share, and they pass those round.
    pub(crate) fn made_by_lanes(wanted: &TvLayout, make: impl FnOnce(&TvLayout) -> RegisterTile) -> RegisterTile {
        let repeats = wanted.threads.first().filter(|step| step.by == 0).map_or(1, |step| step.extent);
        let sharers =
            1 << [repeats, wanted.value_count(), WARP].map(usize::trailing_zeros).into_iter().fold(u32::MAX, u32::min);
        let splits = split_steps(&wanted.values, sharers).zip(split_steps(&wanted.threads, sharers));
        let Some(((dealt, kept), (_, others))) = splits.filter(|_| sharers > 1) else { return make(wanted) };
        let shares = make(&TvLayout::new(wanted.shape.clone(), dealt.into_iter().chain(others), kept));
        let first_lane = (shares.group.lane() / sharers * sharers).cast::<u32>();
        let from_each =
            |node| (0..sharers as u32).map(move |lane| instr::shuffle_node(Shuffle::Index, node, first_lane + lane));
        RegisterTile::of_nodes(
            &shares.group,
            wanted.clone(),
            &shares.values.nodes().into_iter().flat_map(from_each).collect::<Vec<_>>(),
        )
    }

    /// The window of `shape` at `origin`, in the same registers if the threads share it evenly.
    pub(crate) fn window(&self, origin: &[usize], shape: &[usize]) -> RegisterTile {
        self.even_window(origin, shape).unwrap_or_else(|| {
            let grain = Grain { mode: self.tv_layout.fastest_mode(), vector: 1 };
            self.through_shared(&TvLayout::by_warps(shape, self.group.size(), grain), origin)
        })
    }

    /// The elements of the window of `shape` at `origin`, leftmost mode fastest, in every thread.
    pub(crate) fn elements(&self, origin: &[usize], shape: &[usize]) -> Vec<Node> {
        let everywhere = TvLayout::replicated(shape, self.group.size());
        if shape == self.shape() {
            self.nodes_as(&everywhere)
        } else {
            self.through_shared(&everywhere, origin).values.nodes()
        }
    }

    /// The window at `origin` that has the shape of `wanted`, with that TV layout.
    #[track_caller]
    pub(crate) fn through_shared(&self, wanted: &TvLayout, origin: &[usize]) -> RegisterTile {
        let (group, ty) = (&self.group, self.ty());
        if ty.bits() < 8 || ty == DType::Bool {
            return self.map_nodes(to_byte).through_shared(wanted, origin).map_nodes(|byte| from_byte(ty, byte));
        }
        let _call = group.enter();
        let mut values = vec![trace::constant(ty, 0); wanted.value_count()];
        for (start, shape) in windows(&self.tv_layout, wanted, window_bytes() * 8 / ty.bits() as usize) {
            group.with_temporary(ty, conflict_free(ty, &shape, wanted.fastest_mode()).into(), |buffer| {
                let from: Vec<_> = origin.iter().zip(&start).map(|(origin, start)| origin + start).collect();
                group
                    .copies_of(buffer)
                    .iter()
                    .for_each(|copy| self.write_window(&copy.untyped(), &from, Write::Overwrite));
                group.sync();
                RegisterTile::read_window(group, wanted, &buffer.untyped(), &start, &mut values);
            });
        }
        RegisterTile::of_nodes(group, wanted.clone(), &values)
    }
}
