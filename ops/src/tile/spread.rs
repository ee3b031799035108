//! Which thread of a group holds which element of a tile: a thread-value layout, taken apart by mode.
//!
//! A wgmma accumulator's threads are 4 steps of 2 columns, 8 of 1 row and 4 of 16 rows; its values are 2 steps of 1
//! column, 2 of 8 rows, and then steps of 8 columns. Reducing, cutting and matching tiles all work on those lists.

use warploom_codegen::lang::require;
use warploom_codegen::trace::or_fail;
use warploom_layout::Layout;
use warploom_layout::generic::{self, Scaled, Tree};

/// `extent` positions that are `by` apart along `mode`. With `by` zero, they all hold the same elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Step {
    pub(crate) extent: usize,
    pub(crate) mode: usize,
    pub(crate) by: usize,
}

impl Step {
    pub(crate) fn new(extent: usize, mode: usize, by: usize) -> Self {
        Step { extent, mode: if by == 0 { 0 } else { mode }, by }
    }

    pub(crate) fn repeating(extent: usize) -> Self {
        Step::new(extent, 0, 0)
    }

    pub(crate) fn is_along(self, mode: usize) -> bool {
        self.by != 0 && self.mode == mode
    }
}

/// The first step of each list runs fastest. No step has an extent of 1, and none continues the one before it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Spread {
    pub(crate) shape: Vec<usize>,
    pub(crate) threads: Vec<Step>,
    pub(crate) values: Vec<Step>,
}

fn merged(steps: impl IntoIterator<Item = Step>) -> Vec<Step> {
    let mut merged: Vec<Step> = Vec::new();
    for step in steps.into_iter().filter(|step| step.extent != 1) {
        match merged.last_mut() {
            Some(last) if last.mode == step.mode && last.by * last.extent == step.by => last.extent *= step.extent,
            _ => merged.push(step),
        }
    }
    merged
}

/// The steps that make up the first `count` positions and those that follow, if there is such a split.
pub(crate) fn split_steps(steps: &[Step], mut count: usize) -> Option<(Vec<Step>, Vec<Step>)> {
    let (mut inner, mut outer) = (Vec::new(), Vec::new());
    for &step in steps {
        let taken = step.extent.min(count);
        (step.extent.is_multiple_of(taken) && count.is_multiple_of(taken)).then_some(())?;
        count /= taken;
        inner.push(Step { extent: taken, ..step });
        outer.push(Step { extent: step.extent / taken, by: step.by * taken, ..step });
    }
    (count == 1).then(|| (merged(inner), merged(outer)))
}

pub(crate) fn count_of(steps: &[Step]) -> usize {
    steps.iter().map(|step| step.extent).product()
}

impl Spread {
    pub(crate) fn new(
        shape: Vec<usize>,
        threads: impl IntoIterator<Item = Step>,
        values: impl IntoIterator<Item = Step>,
    ) -> Self {
        Spread { shape, threads: merged(threads), values: merged(values) }
    }

    /// From the layout that maps `(thread, value)` to a column-major index into `shape`.
    #[track_caller]
    pub(crate) fn of_layout(shape: &[usize], thread_values: &Layout) -> Self {
        let size = Layout::col_major(shape).size();
        let is_inside = thread_values.cosize() <= size && thread_values.stride().leaves().iter().all(|&by| by >= 0);
        require(is_inside, format_args!("{thread_values} reaches outside the shape {shape:?}"));
        let positions = generic::Layout::identity(&Tree::flat(shape.iter().map(|&extent| extent as i64)));
        let composed = thread_values.as_generic().and_then(|layout| positions.compose(&layout.lift()));
        let (threads, values) = or_fail(composed.and_then(Tree::into_pair));
        let steps = |layout: generic::Layout<Scaled<i64>>| {
            let step = |leaf: &generic::Mode<Scaled<i64>>| {
                Step::new(*leaf.extent.value() as usize, leaf.stride.axis().unwrap_or(0), *leaf.stride.value() as usize)
            };
            layout.leaves().into_iter().map(step).collect::<Vec<_>>()
        };
        Spread::new(shape.to_vec(), steps(threads), steps(values))
    }

    /// Neighbouring threads take neighbouring vectors along `contiguous`. Threads that are left over repeat others.
    pub(crate) fn coalesced(shape: &[usize], mut thread_count: usize, contiguous: usize, vector: usize) -> Self {
        let (mut threads, mut values) = (Vec::new(), vec![Step::new(vector, contiguous, 1)]);
        for mode in [contiguous].into_iter().chain((0..shape.len()).filter(|&mode| mode != contiguous)) {
            let unit = if mode == contiguous { vector } else { 1 };
            let units = shape[mode] / unit;
            let divides_both = |count: &usize| units.is_multiple_of(*count) && thread_count.is_multiple_of(*count);
            let across = (1..=thread_count).rev().find(divides_both).unwrap_or(1);
            threads.push(Step::new(across, mode, unit));
            values.push(Step::new(units / across, mode, unit * across));
            thread_count /= across;
        }
        threads.push(Step::repeating(thread_count));
        Spread::new(shape.to_vec(), threads, values)
    }

    /// The inverse of [`Spread::of_layout`].
    #[track_caller]
    pub(crate) fn layout(&self) -> Layout {
        let part = |steps: &[Step]| {
            let stride = |step: &Step| step.by * self.shape[..step.mode].iter().product::<usize>();
            let (extents, strides): (Vec<_>, Vec<_>) = steps.iter().map(|step| (step.extent, stride(step))).unzip();
            or_fail(if steps.is_empty() { Layout::new(1, 0) } else { Layout::new(extents, strides) })
        };
        or_fail(Layout::from_modes([part(&self.threads), part(&self.values)]))
    }

    /// Where each of a thread's values lies, counted from its first.
    pub(crate) fn value_positions(&self) -> Vec<Vec<usize>> {
        let position = |mut number: usize| {
            let mut position = vec![0; self.shape.len()];
            for step in &self.values {
                position[step.mode] += number % step.extent * step.by;
                number /= step.extent;
            }
            position
        };
        (0..count_of(&self.values)).map(position).collect()
    }

    /// The spread of a tile that has only one element along `mode`, held by every thread that held any.
    pub(crate) fn collapsed(&self, mode: usize) -> Self {
        let mut shape = self.shape.clone();
        shape[mode] = 1;
        let threads =
            self.threads.iter().map(|&step| if step.is_along(mode) { Step::repeating(step.extent) } else { step });
        Spread::new(shape, threads, self.values.iter().copied().filter(|step| !step.is_along(mode)))
    }

    /// The spread of a tile of `shape` that broadcasts to this one.
    #[track_caller]
    pub(crate) fn broadcast_from(&self, shape: &[usize]) -> Self {
        let fits = shape.len() == self.shape.len() && shape.iter().zip(&self.shape).all(|(&a, &b)| a == b || a == 1);
        require(fits, format_args!("the shape {shape:?} does not broadcast to {:?}", self.shape));
        (0..shape.len()).filter(|&mode| shape[mode] == 1).fold(self.clone(), |spread, mode| spread.collapsed(mode))
    }
}
