//! Which thread of a group holds which element of a tile: a thread-value layout, taken apart by mode.
//!
//! A wgmma accumulator's threads are 4 steps of 2 columns, 8 of 1 row and 4 of 16 rows; its values are 2 steps of 1
//! column, 2 of 8 rows, and then steps of 8 columns. Reducing, cutting and matching tiles all work on those lists.
//!
//! The steps may reach past the shape. The values there are padding: they hold anything, and no operation shows them.

use rustc_hash::FxHashSet;
use warploom_codegen::lang::require;
use warploom_codegen::trace::or_fail;
use warploom_layout::Layout;
use warploom_layout::generic::{self, Scaled, Tree};

/// `extent` positions that are `by` apart along `mode`. With `by` zero, they all hold the same elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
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
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct TvLayout {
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

impl TvLayout {
    pub(crate) fn new(
        shape: Vec<usize>,
        threads: impl IntoIterator<Item = Step>,
        values: impl IntoIterator<Item = Step>,
    ) -> Self {
        TvLayout { shape, threads: merged(threads), values: merged(values) }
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
        TvLayout::new(shape.to_vec(), steps(threads), steps(values))
    }

    /// Every thread holds every element.
    pub(crate) fn replicated(shape: &[usize], thread_count: usize) -> Self {
        let values = shape.iter().enumerate().map(|(mode, &extent)| Step::new(extent, mode, 1));
        TvLayout::new(shape.to_vec(), [Step::repeating(thread_count)], values)
    }

    /// The extents with the padding.
    pub(crate) fn padded_shape(&self) -> Vec<usize> {
        let mut reach = vec![1; self.shape.len()];
        self.threads.iter().chain(&self.values).for_each(|step| reach[step.mode] += (step.extent - 1) * step.by);
        reach.iter().zip(&self.shape).map(|(&reach, &extent)| reach.max(extent)).collect()
    }

    pub(crate) fn is_padded(&self) -> bool {
        self.padded_shape() != self.shape
    }

    pub(crate) fn with_shape(&self, shape: &[usize]) -> Self {
        TvLayout { shape: shape.to_vec(), ..self.clone() }
    }

    pub(crate) fn value_count(&self) -> usize {
        count_of(&self.values)
    }

    /// The mode along which a thread's first values, or else neighbouring threads, are neighbours.
    pub(crate) fn fastest_mode(&self) -> usize {
        let first = self.values.first().into_iter().chain(&self.threads).find(|step| step.by == 1);
        first.map_or(self.shape.len() - 1, |step| step.mode)
    }

    /// The TV layout whose mode `i` is this one's mode `order[i]`, or a new one of extent 1. Modes that `order` leaves out
    /// must have no steps.
    pub(crate) fn reindexed(&self, order: &[Option<usize>]) -> Self {
        let shape = order.iter().map(|old| old.map_or(1, |old| self.shape[old])).collect();
        let moved = |step: &Step| {
            Step::new(step.extent, order.iter().position(|&old| old == Some(step.mode)).unwrap_or(0), step.by)
        };
        TvLayout::new(shape, self.threads.iter().map(moved), self.values.iter().map(moved))
    }

    /// With no steps along the modes, of extent 1, that `order` leaves out.
    pub(crate) fn without_padding_outside(&self, order: &[Option<usize>]) -> Self {
        let dropped = (0..self.shape.len()).filter(|&mode| !order.contains(&Some(mode)));
        dropped.fold(self.clone(), |tv_layout, mode| tv_layout.collapsed(mode))
    }

    /// The TV layout of a tile of `rank` modes that gives this one when it is reindexed by `order`.
    pub(crate) fn before_reindexing(&self, order: &[Option<usize>], rank: usize) -> Self {
        let back: Vec<_> = (0..rank).map(|old| order.iter().position(|&mode| mode == Some(old))).collect();
        self.without_padding_outside(&back).reindexed(&back)
    }

    /// For each step of the values, its extent within a part of `shape`, if the threads share such parts evenly.
    pub(crate) fn extents_in_part(&self, shape: &[usize]) -> Option<Vec<usize>> {
        let inside = |step: &Step| match step.by {
            0 => Some(step.extent),
            _ if shape[step.mode] == self.shape[step.mode] => Some(step.extent),
            by if by * step.extent <= shape[step.mode] => Some(step.extent),
            by if by.is_multiple_of(shape[step.mode]) => Some(1),
            by => Some(shape[step.mode] / by).filter(|&n| n * by == shape[step.mode] && step.extent.is_multiple_of(n)),
        };
        let is_even = self.threads.iter().all(|step| inside(step) == Some(step.extent));
        self.values.iter().map(inside).collect::<Option<Vec<_>>>().filter(|_| is_even)
    }

    /// The TV layout of the window of `shape` at `origin`, if the threads share it evenly.
    pub(crate) fn window(&self, origin: &[usize], shape: &[usize]) -> Option<Self> {
        let steps = self.values.iter().zip(self.extents_in_part(shape)?).map(|(step, extent)| Step { extent, ..*step });
        let window = TvLayout::new(shape.to_vec(), self.threads.clone(), steps);
        let mut covered = vec![1; shape.len()];
        window
            .threads
            .iter()
            .chain(&window.values)
            .filter(|step| step.by > 0)
            .for_each(|step| covered[step.mode] *= step.extent);
        let is_whole = |mode: usize| shape[mode] == self.shape[mode] || covered[mode] == shape[mode];
        (0..shape.len()).all(|mode| origin[mode].is_multiple_of(shape[mode]) && is_whole(mode)).then_some(window)
    }

    /// The inverse of [`TvLayout::of_layout`], for the padded shape.
    #[track_caller]
    pub(crate) fn layout(&self) -> Layout {
        let shape = self.padded_shape();
        let part = |steps: &[Step]| {
            let stride = |step: &Step| step.by * shape[..step.mode].iter().product::<usize>();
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

    /// The TV layout of a tile that has only one element along `mode`, held by every thread that held any.
    pub(crate) fn collapsed(&self, mode: usize) -> Self {
        let mut shape = self.shape.clone();
        shape[mode] = 1;
        let threads =
            self.threads.iter().map(|&step| if step.is_along(mode) { Step::repeating(step.extent) } else { step });
        TvLayout::new(shape, threads, self.values.iter().copied().filter(|step| !step.is_along(mode)))
    }

    /// The TV layout of a tile of `shape` that broadcasts to this one.
    #[track_caller]
    pub(crate) fn broadcast_from(&self, shape: &[usize]) -> Self {
        let fits = shape.len() == self.shape.len() && shape.iter().zip(&self.shape).all(|(&a, &b)| a == b || a == 1);
        require(fits, format_args!("the shape {shape:?} does not broadcast to {:?}", self.shape));
        let repeated = (0..shape.len()).filter(|&mode| shape[mode] != self.shape[mode]);
        repeated.fold(self.clone(), |tv_layout, mode| tv_layout.collapsed(mode))
    }

    /// Whether each thread finds among its own values those that it has in `wanted`, to which the shape broadcasts.
    pub(crate) fn has_values_of(&self, wanted: &TvLayout) -> bool {
        let needed = wanted.broadcast_from(&self.shape);
        let held: FxHashSet<_> = self.value_positions().into_iter().collect();
        let is_had = |position: Vec<usize>| held.contains(&position) || !self.contains(&position);
        needed.threads == self.threads && needed.value_positions().into_iter().all(is_had)
    }

    pub(crate) fn contains(&self, position: &[usize]) -> bool {
        position.iter().zip(&self.shape).all(|(index, extent)| index < extent)
    }
}
