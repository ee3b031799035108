//! TV layouts in which neighbouring threads take neighbouring vectors, so that memory moves in whole lines.

use warploom_codegen::lang::untyped::AnyTensor;

use super::tv_layout::{Step, TvLayout};
use crate::group::WARP;

/// The mode along which memory is contiguous, and how many elements of it one instruction moves.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Grain {
    pub(crate) mode: usize,
    pub(crate) vector: usize,
}

impl Grain {
    #[track_caller]
    pub(crate) fn of(tensor: &AnyTensor) -> Self {
        let mode = tensor.contiguous_mode().unwrap_or(0);
        Grain { mode, vector: tensor.vector_len(mode) }
    }

    /// For a view whose coordinates along a mode may come from indices.
    #[track_caller]
    pub(crate) fn indexed(tensor: &AnyTensor, indexed_mode: Option<usize>) -> Self {
        let grain = Grain::of(tensor);
        if indexed_mode == Some(grain.mode) { Grain { vector: 1, ..grain } } else { grain }
    }

    /// For a tile that no memory speaks for.
    pub(crate) fn last_mode(shape: &[usize]) -> Self {
        Grain { mode: shape.len() - 1, vector: 1 }
    }

    /// Each mode, the contiguous one first, with the elements that a thread takes of it at once.
    fn units(self, rank: usize) -> impl Iterator<Item = (usize, usize)> {
        [(self.mode, self.vector)]
            .into_iter()
            .chain((0..rank).filter(move |&mode| mode != self.mode).map(|mode| (mode, 1)))
    }
}

impl TvLayout {
    /// With no padding, unless that would leave a thread over a quarter more values.
    pub(crate) fn coalesced(shape: &[usize], thread_count: usize, grain: Grain) -> Self {
        let (exact, padded) =
            (TvLayout::exact(shape, thread_count, grain), TvLayout::by_warps(shape, thread_count, grain));
        if 4 * exact.value_count() <= 5 * padded.value_count() { exact } else { padded }
    }

    /// Threads that are left over repeat others.
    fn exact(shape: &[usize], mut thread_count: usize, grain: Grain) -> Self {
        let (mut threads, mut values) = (Vec::new(), vec![Step::new(grain.vector, grain.mode, 1)]);
        for (mode, unit) in grain.units(shape.len()) {
            let units = shape[mode] / unit;
            let divides_both = |count: &usize| units.is_multiple_of(*count) && thread_count.is_multiple_of(*count);
            let across = (1..=thread_count).rev().find(divides_both).unwrap_or(1);
            threads.push(Step::new(across, mode, unit));
            values.push(Step::new(units / across, mode, unit * across));
            thread_count /= across;
        }
        threads.push(Step::repeating(thread_count));
        TvLayout::new(shape.to_vec(), threads, values)
    }

    /// A warp's lanes run along the contiguous mode, and the warps take different lines while there are enough, so that
    /// reducing a line needs no shared memory.
    pub(crate) fn by_warps(shape: &[usize], thread_count: usize, grain: Grain) -> Self {
        let mut reach = vec![1; shape.len()];
        reach[grain.mode] = grain.vector;
        let (mut threads, mut left) = (Vec::new(), thread_count);
        while left > 1 {
            let factor = (2..=left).find(|factor| left.is_multiple_of(*factor)).unwrap_or(left);
            let rest = |mode: usize| shape[mode].div_ceil(reach[mode]);
            let mut modes: Vec<_> =
                grain.units(shape.len()).map(|(mode, _)| mode).filter(|&mode| rest(mode) > 1).collect();
            if thread_count / left >= WARP && modes.first() == Some(&grain.mode) {
                modes.rotate_left(1);
            }
            // Past an eighth, padding costs more than the order gains.
            let waste = |&mode: &usize| (8 * rest(mode).next_multiple_of(factor)).div_ceil(rest(mode)).max(9);
            let is_lane = thread_count / left < WARP;
            let mode = if is_lane { modes.first().copied() } else { modes.iter().copied().min_by_key(waste) };
            threads.push(mode.map_or(Step::repeating(factor), |mode| Step::new(factor, mode, reach[mode])));
            mode.into_iter().for_each(|mode| reach[mode] *= factor);
            left /= factor;
        }
        let rest =
            grain.units(shape.len()).map(|(mode, _)| Step::new(shape[mode].div_ceil(reach[mode]), mode, reach[mode]));
        TvLayout::new(shape.to_vec(), threads, [Step::new(grain.vector, grain.mode, 1)].into_iter().chain(rest))
    }

    /// Whether each bit of a coordinate along `mode` is one bit of the thread's number or of the value's.
    pub(crate) fn is_binary_along(&self, mode: usize) -> bool {
        let deciding = self.threads.iter().rposition(|step| step.is_along(mode)).map_or(0, |last| last + 1);
        let mut steps = self.threads[..deciding].iter().chain(self.values.iter().filter(|step| step.is_along(mode)));
        steps.all(|step| step.extent.is_power_of_two() && (!step.is_along(mode) || step.by.is_power_of_two()))
    }

    /// A TV layout like this one for which [`TvLayout::is_binary_along`] holds.
    pub(crate) fn binary_along(&self, mode: usize) -> Self {
        if self.is_binary_along(mode) {
            return self.clone();
        }
        let (thread_count, mut shape) = (super::tv_layout::count_of(&self.threads), self.shape.clone());
        shape[mode] = shape[mode].next_power_of_two();
        let used = 1 << thread_count.trailing_zeros();
        let TvLayout { threads, values, .. } = TvLayout::by_warps(&shape, used, Grain { mode, vector: 1 });
        TvLayout::new(self.shape.clone(), threads.into_iter().chain([Step::repeating(thread_count / used)]), values)
    }

    /// How many elements of such memory a thread moves at once.
    pub(crate) fn vector(&self, grain: Grain) -> usize {
        let first = self.values.iter().find(|step| step.by == 1 && step.mode == grain.mode);
        first.map_or(1, |step| grain.vector.min(1 << step.extent.trailing_zeros()))
    }

    /// How many neighbours in such memory the lanes of a warp hold.
    pub(crate) fn run_of_warp(&self, grain: Grain) -> usize {
        let first = self.values.iter().find(|step| step.by == 1 && step.mode == grain.mode);
        let (mut run, mut lanes) = (first.map_or(1, |step| step.extent), 1);
        for step in &self.threads {
            if lanes < WARP && step.is_along(grain.mode) && step.by == run {
                run *= step.extent.min(WARP / lanes);
            }
            lanes *= step.extent;
        }
        run
    }
}
