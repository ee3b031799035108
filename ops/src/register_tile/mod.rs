//! Tiles in the registers of a group's threads, of any element type.
//!
//! This is what an explicit kernel's `Tile` is, and what a tile program's operations are lowered to.

mod coalesce;
mod convert;
mod memory;
mod pairs;
mod product;
mod reduce;
mod scan;
mod tv_layout;

pub(crate) use coalesce::Grain;
pub(crate) use convert::{conflict_free, window_bytes};
pub(crate) use memory::{Indices, Write, checked};
pub(crate) use product::{K_BITS, Multiplier, Product, Source, tmem_tv_layout, wgmma_columns, widest_wgmma};
pub(crate) use tv_layout::{Step, TvLayout, count_of, split_steps};
use warploom_codegen::ir::Scalar;
use warploom_codegen::lang::untyped::Untyped;
use warploom_codegen::lang::{Fragment, Val};
use warploom_codegen::trace::{self, Node, Region};
use warploom_layout::DType;

use crate::Group;

/// Scalar code that gives the elements of some tiles from those of others.
pub(crate) type Combine<'a> = &'a mut dyn FnMut(&[Node]) -> Vec<Node>;

/// A clone is a copy.
#[derive(Clone)]
pub(crate) struct RegisterTile {
    pub(crate) group: Group,
    pub(crate) tv_layout: TvLayout,
    /// One mode, in the order of the TV layout's values.
    pub(crate) values: Fragment<Untyped>,
}

/// What [`RegisterTile::map`] gives its function, and where that runs.
#[derive(Clone, Copy, Default)]
pub(crate) struct Visit {
    /// Whether the coordinate follows the elements.
    pub(crate) is_indexed: bool,
    /// Whether only the first of the threads that hold an element visits it.
    pub(crate) is_once: bool,
}

pub(super) fn select(condition: Val<bool>, yes: Node, no: Node) -> Node {
    trace::pure(Scalar::Select, yes.ty(), &[condition.node(), yes, no])
}

/// The results of `code` where `condition` holds. Elsewhere they are anything, and it neither fails nor touches memory.
pub(crate) fn guarded(condition: Val<bool>, code: impl FnOnce() -> Vec<Node>) -> Vec<Node> {
    if condition.as_constant() == Some(true) {
        return code();
    }
    let mut then = Region::arm(condition.node(), true);
    let results = then.append(code);
    if then.is_empty() {
        return results;
    }
    let registers: Vec<_> = results.iter().map(|result| trace::declare(None, result.ty(), 1)).collect();
    let mut otherwise = Region::once();
    for (registers, &result) in registers.iter().zip(&results) {
        then.append(|| registers.write(0, result));
        otherwise.append(|| registers.write(0, trace::constant(result.ty(), 0)));
    }
    trace::emit_if(condition.node(), then, otherwise);
    registers.iter().map(|registers| registers.read(0)).collect()
}

impl TvLayout {
    /// Each step of the threads, and how far along it this thread is.
    fn thread_digits(&self, group: &Group) -> impl Iterator<Item = (Step, Val<usize>)> {
        self.threads.iter().scan(group.thread(), |rest, &step| {
            let digit = *rest % step.extent;
            *rest /= step.extent;
            Some((step, digit))
        })
    }

    /// Whether this thread is the first of those that hold the same elements.
    fn is_first_holder(&self, group: &Group) -> Val<bool> {
        let repeats = self.thread_digits(group).filter(|(step, _)| step.by == 0);
        repeats.fold(Val::from(true), |is_first, (_, digit)| is_first & digit.eq(0))
    }

    /// The coordinate of this thread's first value.
    fn first_coordinate(&self, group: &Group) -> Vec<Val<usize>> {
        let mut first = vec![Val::from(0); self.shape.len()];
        self.thread_digits(group).for_each(|(step, digit)| first[step.mode] += digit * step.by);
        first
    }

    /// The coordinate of each of this thread's values.
    fn coordinates(&self, group: &Group) -> Vec<Vec<Val<usize>>> {
        let first = self.first_coordinate(group);
        let moved = |position: Vec<usize>| first.iter().zip(position).map(|(&first, by)| first + by).collect();
        self.value_positions().into_iter().map(moved).collect()
    }

    /// Whether the value at `coordinate` is no padding.
    fn exists(&self, coordinate: &[Val<usize>]) -> Val<bool> {
        coordinate.iter().zip(&self.shape).fold(Val::from(true), |exists, (index, &extent)| exists & index.lt(extent))
    }
}

impl RegisterTile {
    /// The tile whose registers are `values`.
    pub(crate) fn new<T>(group: &Group, tv_layout: TvLayout, values: &Fragment<T>) -> Self {
        let values = if values.rank() == 1 { values.retyped() } else { values.reshape(values.size()).retyped() };
        RegisterTile { group: group.clone(), tv_layout, values }
    }

    pub(crate) fn of_nodes(group: &Group, tv_layout: TvLayout, values: &[Node]) -> Self {
        RegisterTile { group: group.clone(), tv_layout, values: Fragment::of_nodes(values[0].ty(), values) }
    }

    pub(crate) fn unwritten(group: &Group, tv_layout: TvLayout, ty: DType) -> Self {
        RegisterTile { group: group.clone(), values: Fragment::unwritten(ty, tv_layout.value_count()), tv_layout }
    }

    pub(crate) fn filled(group: &Group, tv_layout: TvLayout, value: Node) -> Self {
        let values = vec![value; tv_layout.value_count()];
        RegisterTile::of_nodes(group, tv_layout, &values)
    }

    pub(crate) fn ty(&self) -> DType {
        self.values.dtype()
    }

    pub(crate) fn shape(&self) -> &[usize] {
        &self.tv_layout.shape
    }

    /// The same registers, as a tile of `tv_layout`.
    pub(crate) fn aliased_as(&self, tv_layout: TvLayout) -> Self {
        RegisterTile::new(&self.group, tv_layout, &self.values)
    }

    pub(crate) fn aliased(&self) -> Self {
        self.aliased_as(self.tv_layout.clone())
    }

    /// The same registers, as a tile that takes in the padding.
    pub(crate) fn with_padding(&self) -> Self {
        self.aliased_as(self.tv_layout.with_shape(&self.tv_layout.padded_shape()))
    }

    /// The tile whose mode `i` is this one's mode `order[i]`, or a new one of extent 1.
    pub(crate) fn reindexed(&self, order: &[Option<usize>]) -> Self {
        let kept = self.tv_layout.without_padding_outside(order);
        self.arranged(&kept).aliased_as(kept.reindexed(order))
    }

    pub(crate) fn transposed(&self) -> Self {
        self.reindexed(&[Some(1), Some(0)])
    }

    /// Overwrites every element with that of `other`.
    pub(crate) fn assign(&self, other: &RegisterTile) {
        self.values.store_nodes(&other.arranged(&self.tv_layout).values.nodes());
    }

    /// New tiles of `tv_layout`, with `f` of the elements of `inputs`, which broadcast to it.
    pub(crate) fn map(
        group: &Group,
        tv_layout: &TvLayout,
        inputs: &[&RegisterTile],
        visit: Visit,
        f: Combine,
    ) -> Vec<RegisterTile> {
        let columns: Vec<_> = inputs.iter().map(|input| input.nodes_as(tv_layout)).collect();
        let is_padded = tv_layout.is_padded();
        let coordinates = if visit.is_indexed || is_padded { tv_layout.coordinates(group) } else { Vec::new() };
        let visit_each = |is_visitor: Val<bool>, f: Combine| {
            let visit_one = |number: usize| {
                let coordinate = coordinates.get(number).map_or(&[][..], Vec::as_slice);
                let indices = coordinate.iter().filter(|_| visit.is_indexed).map(|index| index.node());
                let arguments: Vec<_> = columns.iter().map(|column| column[number]).chain(indices).collect();
                guarded(is_visitor & tv_layout.exists(coordinate), || f(&arguments))
            };
            (0..tv_layout.value_count()).flat_map(visit_one).collect()
        };
        let is_visitor = if visit.is_once { tv_layout.is_first_holder(group) } else { true.into() };
        let all = guarded(is_visitor, || visit_each(true.into(), f));
        let count = all.len() / tv_layout.value_count();
        let result = |number: usize| {
            let tile = RegisterTile::of_nodes(
                group,
                tv_layout.clone(),
                &all[number..].iter().step_by(count).copied().collect::<Vec<_>>(),
            );
            if is_visitor.as_constant().is_some() {
                tile
            } else {
                tile.through_shared(tv_layout, &vec![0; tv_layout.shape.len()])
            }
        };
        (0..count).map(result).collect()
    }

    /// A new tile with `f`, which has no effect, of each value.
    pub(crate) fn map_nodes(&self, f: impl FnMut(Node) -> Node) -> RegisterTile {
        RegisterTile::of_nodes(
            &self.group,
            self.tv_layout.clone(),
            &self.values.nodes().into_iter().map(f).collect::<Vec<_>>(),
        )
    }

    pub(crate) fn cast(&self, ty: DType) -> RegisterTile {
        self.map_nodes(|value| trace::pure(Scalar::Cast, ty, &[value]))
    }

    /// The tile with `value` for its padding along `mode`.
    pub(crate) fn padded_with(&self, mode: usize, value: Node) -> RegisterTile {
        let mut coordinates = self.tv_layout.coordinates(&self.group).into_iter();
        self.map_nodes(|own| coordinates.next().map_or(own, |at| select(at[mode].lt(self.shape()[mode]), own, value)))
    }

    /// The registers of the window of `shape` at `origin`, if the threads share it evenly.
    pub(crate) fn even_window(&self, origin: &[usize], shape: &[usize]) -> Option<RegisterTile> {
        let tv_layout = self.tv_layout.window(origin, shape)?;
        if tv_layout.values == self.tv_layout.values {
            return Some(self.aliased_as(tv_layout));
        }
        let extents = self.tv_layout.extents_in_part(shape)?;
        let index = |(step, &n): (&Step, &usize)| origin[step.mode] / (step.by * n).max(1) % (step.extent / n);
        let coord: Vec<_> = self.tv_layout.values.iter().zip(&extents).map(index).collect();
        let by_step = self.values.reshape(self.tv_layout.values.iter().map(|step| step.extent).collect::<Vec<_>>());
        Some(RegisterTile::new(&self.group, tv_layout, &by_step.tile(extents, coord)))
    }

    /// The part at `coord` of those of `shape`, which the threads share evenly.
    #[track_caller]
    pub(crate) fn part(&self, shape: [usize; 2], coord: [usize; 2]) -> RegisterTile {
        let part = self.even_window(&[coord[0] * shape[0], coord[1] * shape[1]], &shape);
        trace::or_fail(part.ok_or_else(|| format!("the threads do not share parts of shape {shape:?} evenly")))
    }
}
