//! Reducing tiles along a mode: in each thread, then across the warp, then through shared memory.
//!
//! Several tiles of one TV layout reduce together, as a tile of tuples. `combine` gets one tuple and then the other.

use warploom_codegen::ir::Shuffle;
use warploom_codegen::lang::{Val, instr};
use warploom_codegen::trace::Node;

use super::tv_layout::{Step, TvLayout, split_steps};
use super::{Combine, RegisterTile, guarded, select};
use crate::group::WARP;

/// Some elements of a line, combined.
#[derive(Clone)]
struct Partial {
    tuple: Vec<Node>,
    /// False if all of them were padding.
    exists: Val<bool>,
}

impl Partial {
    fn merge(self, other: Partial, line_exists: Val<bool>, combine: Combine) -> Partial {
        if other.exists.as_constant() == Some(false) {
            return self;
        }
        let both = self.exists & other.exists;
        let combined = guarded(both & line_exists, || combine(&[&self.tuple[..], &other.tuple].concat()));
        if self.exists.node() == other.exists.node() {
            return Partial { tuple: combined, ..self };
        }
        let pick = |n: usize| select(both, combined[n], select(self.exists, self.tuple[n], other.tuple[n]));
        Partial { tuple: (0..combined.len()).map(pick).collect(), exists: self.exists | other.exists }
    }
}

/// The TV layout with one element along `mode` for each of `threads` there that holds more than padding.
fn renumbered(old: &TvLayout, threads: Vec<Step>, mode: usize) -> TvLayout {
    let (mut firsts, mut shape) = (vec![0], old.shape.clone());
    let renumber = |step: Step| {
        if !step.is_along(mode) {
            return step;
        }
        let by = firsts.len();
        firsts = (0..step.extent).flat_map(|n| firsts.iter().map(move |first| first + n * step.by)).collect();
        Step { by, ..step }
    };
    let threads: Vec<_> = threads.into_iter().map(renumber).collect();
    shape[mode] = firsts.iter().filter(|&&first| first < old.shape[mode]).count();
    TvLayout::new(shape, threads, old.values.iter().copied().filter(|step| !step.is_along(mode)))
}

/// This thread's tuples, each with whether its line is no padding.
fn partials(tiles: &[RegisterTile], mode: usize) -> Vec<(Partial, Val<bool>)> {
    let RegisterTile { group, tv_layout, .. } = &tiles[0];
    let columns: Vec<_> = tiles.iter().map(|tile| tile.nodes_as(tv_layout)).collect();
    let partial = |(number, mut coordinate): (usize, Vec<Val<usize>>)| {
        let exists = std::mem::replace(&mut coordinate[mode], 0.into()).lt(tv_layout.shape[mode]);
        (
            Partial { tuple: columns.iter().map(|column| column[number]).collect(), exists },
            tv_layout.exists(&coordinate),
        )
    };
    tv_layout.coordinates(group).into_iter().enumerate().map(partial).collect()
}

/// One tile for each place in the tuples.
pub(super) fn tiles_of(model: &RegisterTile, tv_layout: &TvLayout, tuples: &[Vec<Node>]) -> Vec<RegisterTile> {
    let column = |n: usize| tuples.iter().map(|tuple| tuple[n]).collect::<Vec<_>>();
    (0..tuples[0].len()).map(|n| RegisterTile::of_nodes(&model.group, tv_layout.clone(), &column(n))).collect()
}

impl RegisterTile {
    /// Every thread that held an element of a line gets its result.
    pub(crate) fn reduce(tiles: &[RegisterTile], mode: usize, combine: Combine) -> Vec<RegisterTile> {
        RegisterTile::reduce_with(tiles, mode, combine, |partial, lines| {
            partial.iter().map(|tile| tile.arranged(lines)).collect()
        })
    }

    /// [`RegisterTile::reduce`] where `arrange` gives the warps' results another TV layout.
    pub(crate) fn reduce_with(
        tiles: &[RegisterTile],
        mode: usize,
        combine: Combine,
        arrange: impl FnOnce(&[RegisterTile], &TvLayout) -> Vec<RegisterTile>,
    ) -> Vec<RegisterTile> {
        let in_warps = |tiles: &[RegisterTile], combine: Combine| {
            RegisterTile::reduce_in_warps(&RegisterTile::reduce_in_threads(tiles, mode, combine), mode, combine)
        };
        let partial = in_warps(tiles, combine);
        let tv_layout = &partial[0].tv_layout;
        if !tv_layout.threads.iter().any(|step| step.is_along(mode)) {
            return partial;
        }
        let (threads, count) = (tv_layout.collapsed(mode).threads, tv_layout.shape[mode]);
        // The lanes share a long line of results, if they all need the same.
        let warps = split_steps(&threads, WARP).filter(|(lanes, _)| count >= WARP && *lanes == [Step::repeating(WARP)]);
        let lanes = if warps.is_some() { WARP } else { 1 };
        let threads = [Step::new(lanes, mode, 1)].into_iter().chain(warps.map_or(threads, |(_, warps)| warps));
        let values = tv_layout.values.iter().copied().chain([Step::new(count.div_ceil(lanes), mode, lanes)]);
        in_warps(&arrange(&partial, &TvLayout::new(tv_layout.shape.clone(), threads, values)), combine)
    }

    pub(crate) fn reduce_in_threads(tiles: &[RegisterTile], mode: usize, combine: Combine) -> Vec<RegisterTile> {
        let tv_layout = &tiles[0].tv_layout;
        let result = renumbered(tv_layout, tv_layout.threads.clone(), mode);
        let mut lines = vec![Vec::new(); result.value_count()];
        for (number, partial) in partials(tiles, mode).into_iter().enumerate() {
            let (mut rest, mut line, mut weight) = (number, 0, 1);
            for step in &tv_layout.values {
                if !step.is_along(mode) {
                    (line, weight) = (line + rest % step.extent * weight, weight * step.extent);
                }
                rest /= step.extent;
            }
            lines[line].push(partial);
        }
        // In pairs, so that the chain of dependent operations is short.
        let total = |line: Vec<(Partial, Val<bool>)>| {
            let line_exists = line[0].1;
            let mut level: Vec<_> = line.into_iter().map(|(partial, _)| partial).collect();
            while level.len() > 1 {
                let pairs = level.chunks(2).map(|pair| pair.iter().cloned());
                level = pairs.filter_map(|pair| pair.reduce(|a, b| a.merge(b, line_exists, combine))).collect();
            }
            level.swap_remove(0).tuple
        };
        tiles_of(&tiles[0], &result, &lines.into_iter().map(total).collect::<Vec<_>>())
    }

    /// For tiles of which a thread holds one element of each line.
    fn reduce_in_warps(tiles: &[RegisterTile], mode: usize, combine: Combine) -> Vec<RegisterTile> {
        let RegisterTile { group, tv_layout, .. } = &tiles[0];
        let Some((lanes, warps)) = split_steps(&tv_layout.threads, WARP) else {
            return tiles.iter().map(RegisterTile::aliased).collect();
        };
        let (mut lines, mut first_lane) = (partials(tiles, mode), 1);
        let index = tv_layout.first_coordinate(group)[mode];
        let is_padded = tv_layout.padded_shape()[mode] > tv_layout.shape[mode];
        for step in &lanes {
            for bit in (0..step.extent.ilog2()).filter(|_| step.is_along(mode)) {
                // The other lane has combined a block of this width, which exists if its first element does.
                let width = step.by << bit;
                let exists = ((index ^ width) / width * width).lt(tv_layout.shape[mode]) | !is_padded;
                for (own, line_exists) in &mut lines {
                    let fetch =
                        |&node: &Node| instr::shuffle_node(Shuffle::Xor, node, Val::from((first_lane as u32) << bit));
                    let other = Partial { tuple: own.tuple.iter().map(fetch).collect(), exists };
                    *own = own.clone().merge(other, *line_exists, combine);
                }
            }
            first_lane *= step.extent;
        }
        let lanes = lanes.into_iter().map(|step| if step.is_along(mode) { Step::repeating(step.extent) } else { step });
        let result = renumbered(tv_layout, lanes.chain(warps).collect(), mode);
        tiles_of(&tiles[0], &result, &lines.into_iter().map(|(partial, _)| partial.tuple).collect::<Vec<_>>())
    }
}
