//! Moving tiles between registers and memory, with `ldmatrix` and `stmatrix` wherever the layouts allow.
//!
//! A TV layout that is a partition of the view moves as one view for each thread. Any other moves run by run, each run
//! being a masked tile of the view at a coordinate that the thread computes.

use rustc_hash::FxHashMap;
use warploom_codegen::ir::Scalar;
use warploom_codegen::lang::instr::Mbarrier;
use warploom_codegen::lang::untyped::{AnyTensor, Untyped};
use warploom_codegen::lang::{Fragment, Shared, Tensor, Val, instr, target};
use warploom_codegen::trace::Node;
use warploom_codegen::{Feature, trace};
use warploom_layout::DType;

use super::tv_layout::{Step, TvLayout, count_of, split_steps};
use super::{RegisterTile, select};
use crate::Group;
use crate::group::WARP;

/// The rows of a matrix that `ldmatrix` moves, and the lanes that share each.
const MATRIX_ROWS: usize = 8;
const LANES_IN_ROW: usize = 4;

/// A tile in shared memory as 8 by 8 matrices.
struct Matrices {
    /// The row that this lane gives to each instruction.
    rows: Shared<Untyped>,
    per_instruction: usize,
    is_transposed: bool,
}

/// How `ldmatrix` and `stmatrix` would move a tile with this TV layout, if they can.
fn matrices(group: &Group, tv_layout: &TvLayout, tensor: &AnyTensor) -> Option<Matrices> {
    let (shared, bits) = (tensor.in_own_shared()?, tensor.dtype().bits() as usize);
    let packed = Some(32 / bits).filter(|&packed| packed * bits == 32 && tensor.dtype() != DType::Bool)?;
    let (lanes, warps) = split_steps(&tv_layout.threads, WARP)?;
    let (register, rest) = split_steps(&tv_layout.values, packed)?;
    let &[across, down] = &lanes[..] else { return None };
    let row = Step::new(LANES_IN_ROW * packed, across.mode, 1);
    let is_matrix = across == Step::new(LANES_IN_ROW, across.mode, packed)
        && down == Step::new(MATRIX_ROWS, down.mode, 1)
        && register.iter().all(|&step| step == Step::new(packed, across.mode, 1));
    let is_transposed = shared.contiguous_mode()? == down.mode;
    let (contiguous, numbered) = if is_transposed { (down, row) } else { (row, down) };
    (is_matrix && (packed == 2 || !is_transposed)).then_some(())?;
    let (together, later) = [4, 2, 1].into_iter().find_map(|count| split_steps(&rest, count))?;
    let (per_instruction, instructions) = (count_of(&together), count_of(&later));
    let lanes = [numbered].into_iter().chain(together).chain([Step::repeating(4 / per_instruction)]);
    let addresses = TvLayout::new(tv_layout.shape.clone(), lanes.chain(warps), [contiguous].into_iter().chain(later));
    shared.composes_with(&addresses.layout()).then_some(())?;
    let rows = shared.partition(&addresses.layout(), group.thread()).reshape((contiguous.extent, instructions));
    (rows.vector_len(0) == contiguous.extent).then_some(Matrices { rows, per_instruction, is_transposed })
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Write {
    Overwrite,
    AddAtomically,
}

/// A tile of indices, which stand for the coordinates along a mode of a view.
#[derive(Clone, Copy)]
pub(crate) struct Indices<'a> {
    pub(crate) mode: usize,
    pub(crate) tile: &'a RegisterTile,
}

/// Consecutive values of a thread that are neighbours in the tile.
struct Run {
    values: std::ops::Range<usize>,
    /// Masked where the values are padding, or lie outside the tensor.
    view: AnyTensor,
    /// Its shape, and its place among the runs of the window.
    part: (Vec<usize>, Vec<Val<usize>>),
    /// Whether they lie in the window that the tensor stands for.
    is_inside: Val<bool>,
}

fn is_partition(tv_layout: &TvLayout, tensor: &AnyTensor) -> bool {
    !tv_layout.is_padded() && tensor.composes_with(&tv_layout.layout())
}

/// The index as a coordinate of a mode of `extent`. It is past the end for "none", and other ones there fail the launch.
pub(crate) fn checked(index: Node, exists: Val<bool>, tensor: &AnyTensor, mode: usize) -> Val<usize> {
    let (ty, coordinate) = (index.ty(), Val::<usize>::from_node(trace::pure(Scalar::Cast, DType::U64, &[index])));
    let is_none =
        if ty.is_signed() { coordinate.gt(i64::MAX as usize) } else { coordinate.eq(usize::MAX >> (64 - ty.bits())) };
    let is_inside = coordinate.lt(tensor.dim(mode)) & !is_none;
    trace::check((is_inside | is_none | !exists).node(), || format!("index out of range for {}", tensor.describe()));
    (is_inside & exists).select(coordinate.min(tensor.dim(mode)), tensor.dim(mode))
}

/// This thread's runs, when `tensor` stands for the window of the tile at `origin`.
fn runs(
    group: &Group,
    tv_layout: &TvLayout,
    tensor: &AnyTensor,
    origin: &[usize],
    indices: Option<Indices>,
) -> Vec<Run> {
    let (rank, mode) = (tv_layout.shape.len(), tv_layout.fastest_mode());
    let extents = if indices.is_some() { tv_layout.shape.clone() } else { tensor.extents() };
    let is_indexed = indices.is_some_and(|indices| indices.mode == mode || indices.tile.shape()[mode] > 1);
    let first = tv_layout.values.first().filter(|step| step.by == 1 && !is_indexed).map_or(1, |step| step.extent);
    let others = tv_layout.threads.iter().chain(tv_layout.values.iter().skip(1)).filter(|step| step.is_along(mode));
    let grains = others.map(|step| step.by).chain([first, extents[mode], origin[mode]]);
    let longest = 1 << grains.map(usize::trailing_zeros).min().unwrap_or(0);
    let len = if tensor.divides_into(mode, longest) { longest } else { 1 };
    let shape: Vec<_> = (0..rank).map(|other| if other == mode { len } else { 1 }).collect();

    let chosen = indices.map(|indices| (indices.mode, indices.tile.nodes_as(tv_layout)));
    let run = |(number, coordinate): (usize, Vec<Val<usize>>)| {
        let within = |m: usize| coordinate[m].ge(origin[m]) & coordinate[m].lt(origin[m] + extents[m]);
        let is_inside = (0..rank).fold(Val::from(true), |is_inside, m| is_inside & within(m));
        (is_inside.as_constant() != Some(false)).then_some(())?;
        let place = |m: usize| (coordinate[m] / shape[m]).max(origin[m] / shape[m]) - origin[m] / shape[m];
        let mut coord: Vec<_> = (0..rank).map(place).collect();
        let part = (shape.clone(), coord.clone());
        if let Some((mode, indices)) = &chosen {
            coord[*mode] = checked(indices[number], is_inside, tensor, *mode);
        }
        let view = tensor.tile(shape.clone(), coord).masked(is_inside);
        Some(Run { values: number..number + len, view, part, is_inside })
    };
    tv_layout.coordinates(group).into_iter().enumerate().step_by(len).filter_map(run).collect()
}

impl Write {
    fn apply(self, view: &AnyTensor, values: &[Node]) {
        match self {
            Write::Overwrite => view.store_nodes(values),
            Write::AddAtomically => view.add_nodes(values),
        }
    }
}

impl RegisterTile {
    /// With `fill` for the masked elements and the padding.
    #[track_caller]
    pub(crate) fn load(
        group: &Group,
        tv_layout: &TvLayout,
        tensor: &AnyTensor,
        fill: Node,
        indices: Option<Indices>,
    ) -> RegisterTile {
        let mut values = vec![fill; tv_layout.value_count()];
        if indices.is_some() || !is_partition(tv_layout, tensor) {
            for run in runs(group, tv_layout, tensor, &vec![0; tv_layout.shape.len()], indices) {
                values[run.values].copy_from_slice(&run.view.load_nodes(fill));
            }
        } else if let Some(Matrices { rows, per_instruction, is_transposed }) = matrices(group, tv_layout, tensor) {
            let load = |n| instr::ldmatrix(&rows.slice((.., n)), per_instruction, is_transposed).nodes();
            values = (0..rows.extents()[1]).flat_map(load).collect();
        } else {
            values = tensor.partition(&tv_layout.layout(), group.thread()).load_nodes(fill);
        }
        RegisterTile::of_nodes(group, tv_layout.clone(), &values)
    }

    /// Starts copying to `stage` what [`RegisterTile::load`] would give. The threads share it as `tv_layout` says.
    pub(crate) fn gather_async(
        group: &Group,
        tv_layout: &TvLayout,
        tensor: &AnyTensor,
        indices: Indices,
        stage: &Shared<Untyped>,
    ) {
        for Run { view, part: (shape, coord), is_inside, .. } in runs(group, tv_layout, tensor, &[0, 0], Some(indices))
        {
            let (place, mode) = (stage.tile(shape, coord), tv_layout.fastest_mode());
            let is_async =
                (view.vector_len(mode).min(place.vector_len(mode)) * view.dtype().bits() as usize).is_multiple_of(32);
            trace::when((is_inside & tv_layout.is_first_holder(group)).node(), || {
                match view.in_global().filter(|_| is_async) {
                    Some(view) => instr::cp_async(&view, &place),
                    None => place.store_nodes(&view.nodes()),
                }
            });
        }
    }

    /// [`RegisterTile::load`] with zeros.
    #[track_caller]
    pub(crate) fn read<T, S, A>(group: &Group, tv_layout: &TvLayout, tensor: &Tensor<T, S, A>) -> RegisterTile {
        RegisterTile::load(group, tv_layout, &tensor.untyped(), trace::constant(tensor.dtype(), 0), None)
    }

    /// Replaces those of `values` that lie in the window at `origin`, which `tensor` holds.
    pub(super) fn read_window(
        group: &Group,
        tv_layout: &TvLayout,
        tensor: &AnyTensor,
        origin: &[usize],
        values: &mut [Node],
    ) {
        let Some(window) = tv_layout.window(origin, &tensor.extents()) else {
            for run in runs(group, tv_layout, tensor, origin, None) {
                let pairs = values[run.values].iter_mut().zip(run.view.nodes());
                pairs.for_each(|(value, loaded)| *value = select(run.is_inside, loaded, *value));
            }
            return;
        };
        let moved = |position: Vec<usize>| position.iter().zip(origin).map(|(at, origin)| at + origin).collect();
        let positions = window.value_positions().into_iter().map(moved);
        let loaded: FxHashMap<Vec<_>, _> =
            positions.zip(RegisterTile::read(group, &window, tensor).values.nodes()).collect();
        for (value, position) in values.iter_mut().zip(tv_layout.value_positions()) {
            *value = loaded.get(&position).copied().unwrap_or(*value);
        }
    }

    /// Writes the elements of `tensor` that are not masked. Of threads that hold the same element, the first writes it.
    #[track_caller]
    pub(crate) fn write(&self, tensor: &AnyTensor, write: Write, indices: Option<Indices>) {
        let origin = vec![0; self.shape().len()];
        if indices.is_some() || !is_partition(&self.tv_layout, tensor) {
            return self.write_runs(runs(&self.group, &self.tv_layout, tensor, &origin, indices), write);
        }
        let is_first_holder = self.tv_layout.is_first_holder(&self.group);
        let can_store_matrices = target().has(Feature::Stmatrix) && write == Write::Overwrite;
        trace::when(is_first_holder.node(), || {
            match matrices(&self.group, &self.tv_layout, tensor).filter(|_| can_store_matrices) {
                Some(Matrices { rows, is_transposed, .. }) => {
                    let instructions = rows.extents()[1];
                    let values = self.values.reshape((self.tv_layout.value_count() / instructions, instructions));
                    (0..instructions)
                        .for_each(|n| instr::stmatrix(&rows.slice((.., n)), &values.slice((.., n)), is_transposed));
                }
                None => {
                    write.apply(&tensor.partition(&self.tv_layout.layout(), self.group.thread()), &self.values.nodes())
                }
            }
        });
    }

    #[track_caller]
    pub(crate) fn store<T, S, A>(&self, tensor: &Tensor<T, S, A>) {
        self.write(&tensor.untyped(), Write::Overwrite, None);
    }

    /// [`RegisterTile::write`] of the window at `origin` that has the shape of `tensor`.
    pub(super) fn write_window(&self, tensor: &AnyTensor, origin: &[usize], write: Write) {
        match self.even_window(origin, &tensor.extents()) {
            Some(window) => window.write(tensor, write, None),
            None => self.write_runs(runs(&self.group, &self.tv_layout, tensor, origin, None), write),
        }
    }

    /// Starts writing the tile to `buffer` in each of the group's blocks, whose `barrier` counts the bytes.
    pub(crate) fn send(&self, buffer: &Shared<Untyped>, barrier: &Mbarrier) {
        let (values, origin) = (self.values.nodes(), vec![0; self.shape().len()]);
        trace::when(self.tv_layout.is_first_holder(&self.group).node(), || {
            for copy in self.group.copies_of(buffer) {
                for run in runs(&self.group, &self.tv_layout, &copy.untyped(), &origin, None) {
                    let own = Fragment::of_nodes(self.ty(), &values[run.values]).reshape(run.view.extents());
                    instr::store_async(&run.view.retyped(), &own, barrier);
                }
            }
        });
    }

    fn write_runs(&self, runs: Vec<Run>, write: Write) {
        let values = self.values.nodes();
        trace::when(self.tv_layout.is_first_holder(&self.group).node(), || {
            runs.into_iter().for_each(|run| write.apply(&run.view, &values[run.values]));
        });
    }
}
