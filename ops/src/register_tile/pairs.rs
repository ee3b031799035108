//! Taking a tile apart into its even and its odd elements along a mode.
//!
//! That is free where each thread holds both of a pair. Where two lanes do, they trade half of their values.

use warploom_codegen::ir::Shuffle;
use warploom_codegen::lang::{Val, instr};
use warploom_codegen::trace::Node;

use super::tv_layout::{Step, TvLayout, count_of, split_steps};
use super::{Grain, RegisterTile, select};
use crate::group::WARP;

fn holds_pairs(step: &Step, mode: usize) -> bool {
    step.is_along(mode) && step.by == 1 && step.extent.is_multiple_of(2)
}

impl TvLayout {
    /// How many threads apart the two of a pair are, if two threads hold them.
    fn distance_of_pairs(&self, mode: usize) -> Option<usize> {
        self.threads.iter().position(|step| holds_pairs(step, mode)).map(|at| count_of(&self.threads[..at]))
    }

    /// The TV layout of every other element along `mode`. Threads that shared a pair share their first two values instead.
    pub(crate) fn halved(&self, mode: usize) -> TvLayout {
        let mut shape = self.shape.clone();
        shape[mode] /= 2;
        let all = || self.threads.iter().chain(&self.values).filter(|step| step.is_along(mode));
        let is_regular = all().filter(|step| step.by % 2 == 1).map(|step| holds_pairs(step, mode)).eq([true]);
        let traded = if self.distance_of_pairs(mode).is_some() { 2 } else { 1 };
        let Some((traded, kept)) = split_steps(&self.values, traded).filter(|_| is_regular) else {
            return TvLayout::by_warps(&shape, count_of(&self.threads), Grain { mode: self.fastest_mode(), vector: 1 });
        };
        let nearer = |step: &Step| if step.is_along(mode) { Step { by: step.by / 2, ..*step } } else { *step };
        let halve = |step: &Step| match holds_pairs(step, mode) {
            true => traded.iter().map(nearer).chain([Step { extent: step.extent / 2, ..*step }]).collect(),
            false => vec![nearer(step)],
        };
        TvLayout::new(shape, self.threads.iter().flat_map(halve), kept.iter().flat_map(halve))
    }

    /// The TV layout with a pair along `mode`, as two neighbouring values, for each element of this one.
    fn doubled(&self, mode: usize) -> TvLayout {
        let mut shape = self.shape.clone();
        shape[mode] *= 2;
        let farther = |step: &Step| if step.is_along(mode) { Step { by: step.by * 2, ..*step } } else { *step };
        let values = [Step::new(2, mode, 1)].into_iter().chain(self.values.iter().map(farther));
        TvLayout::new(shape, self.threads.iter().map(farther), values)
    }

    /// This TV layout after the threads that lie `distance` apart have each traded one of every two values.
    fn traded(&self, distance: usize) -> Option<TvLayout> {
        let (inner, rest) = split_steps(&self.threads, distance)?;
        let ((pair, outer), (first, others)) = (split_steps(&rest, 2)?, split_steps(&self.values, 2)?);
        Some(TvLayout::new(self.shape.clone(), [inner, first, outer].concat(), [pair, others].concat()))
    }
}

impl RegisterTile {
    /// The elements at the even coordinates along `mode`, and those at the odd ones.
    pub(crate) fn deinterleaved(&self, mode: usize) -> Vec<RegisterTile> {
        let half = self.tv_layout.halved(mode);
        let pairs = half.doubled(mode);
        let is_trade = |&distance: &usize| {
            distance.is_power_of_two()
                && distance < WARP
                && self.group.size().is_multiple_of(WARP)
                && self.tv_layout.traded(distance).as_ref() == Some(&pairs)
        };
        let nodes = match self.tv_layout.distance_of_pairs(mode).filter(is_trade) {
            Some(distance) => self.traded(distance),
            None => self.nodes_as(&pairs),
        };
        let every_other = |first: usize| nodes[first..].iter().step_by(2).copied().collect::<Vec<_>>();
        (0..2).map(|first| RegisterTile::of_nodes(&self.group, half.clone(), &every_other(first))).collect()
    }

    /// The values under [`TvLayout::traded`].
    fn traded(&self, distance: usize) -> Vec<Node> {
        let is_second = (self.group.lane() & distance).ne(0);
        let trade = |own: &[Node]| {
            let other =
                instr::shuffle_node(Shuffle::Xor, select(is_second, own[0], own[1]), Val::from(distance as u32));
            [select(is_second, other, own[0]), select(is_second, own[1], other)]
        };
        self.values.nodes().chunks(2).flat_map(trade).collect()
    }
}
