//! `for coord in tiles_of(..)`: a loop whose iterations the blocks share.

use std::marker::PhantomData;

use warploom_codegen::Error;
use warploom_codegen::ir::Facts;
use warploom_codegen::lang::stage::{DeviceLoop, Flow, Iteration};
use warploom_codegen::lang::untyped::plain_extents;
use warploom_codegen::lang::{GridShape, In, Tensor, Val, require, rolled};
use warploom_codegen::trace::{self, Node};

use crate::record::{self, Domain, Kind};
use crate::scheduler::MAX_TILES;
use crate::{GroupTile, enter};

/// The tiles of a tensor, which a `for` deals out to the blocks. See [`tiles_of`].
pub struct Tiles<Shape> {
    counts: Vec<Val<usize>>,
    shape: PhantomData<Shape>,
}

/// The coordinates of the tiles of `shape` that cover the leading modes of `tensor`, for a tile program's `for`.
///
/// It declares the grid. The iterations run at the same time, in an order that suits the cache, so they share no variable,
/// and all of the program's stores are inside the loop.
#[track_caller]
pub fn tiles_of<T, S, A, Shape: GridShape>(tensor: &Tensor<T, S, A>, shape: Shape) -> Tiles<Shape> {
    let (_call, shape) = (enter(), plain_extents(shape));
    let fits = shape.len() <= tensor.rank() && !shape.contains(&0);
    require(fits, format_args!("{}, of {} modes, has no tiles of {shape:?}", tensor.describe(), tensor.rank()));
    let counts: Vec<_> = shape.iter().enumerate().map(|(mode, &extent)| tensor.dim(mode).div_ceil(extent)).collect();
    require_from_host(counts.iter().map(|count| count.node()));
    Tiles { counts, shape: PhantomData }
}

/// The tiles of groups of rows, which a `for` deals out to the blocks. See [`tiles_of_groups`].
pub struct GroupTiles {
    counts: In<u32>,
    shape: (Val<usize>, Val<usize>),
    tile: (usize, usize),
}

/// [`tiles_of`] for a matrix whose rows are groups of `counts` rows, one after another, such as the tokens of each expert.
/// Only the device reads the counts. Each group starts a new tile, and counts that add up to more rows than there are fail
/// the launch.
#[track_caller]
pub fn tiles_of_groups<T, S, A>(matrix: &Tensor<T, S, A>, counts: &In<u32>, tile: (usize, usize)) -> GroupTiles {
    let _call = enter();
    require(matrix.rank() == 2 && counts.rank() == 1, "groups are rows of a matrix, and their counts a vector");
    require(tile.0 > 0 && tile.1 > 0, format_args!("{} has no tiles of {tile:?}", matrix.describe()));
    let (shape, mut nodes) = ((matrix.dim(0), matrix.dim(1)), Vec::new());
    counts.untyped().with_nodes(&mut |node| {
        nodes.push(node);
        node
    });
    require_from_host(nodes.into_iter().chain([shape.0.node(), shape.1.node()]));
    GroupTiles { counts: counts.clone(), shape, tile }
}

#[track_caller]
fn require_from_host(nodes: impl IntoIterator<Item = Node>) {
    if !nodes.into_iter().all(Node::is_from_host) {
        let help = "pass the whole tensor, and `continue` where a tile has nothing to do";
        trace::fail(Error::new("only the device knows how many tiles this view has").with_help(help));
    }
}

/// Traces the loop. Each part of its coordinate is below one of `ends`.
#[track_caller]
fn trace_loop(
    name: &'static str,
    domain: Domain,
    ends: &[Val<usize>],
    body: impl Fn(&[Val<usize>], &Iteration<()>) -> Flow<()>,
) {
    let _call = enter();
    if !trace::is_top_level() || trace::has_grid() {
        let help = "a program has one `grid` or one `tiles_of`, outside its branches and loops; within a block, count with a range";
        trace::fail(Error::new("`tiles_of` cannot declare the grid here").with_help(help));
    }
    rolled(0..1usize).trace(name, |_, iteration| {
        let below = |end: &Val<usize>| Facts::between(0, (end.node().facts().max - 1).max(0));
        let nodes: Vec<_> = ends.iter().map(|end| trace::result_with(end.node().ty(), below(end))).collect();
        let coordinate: Vec<_> = nodes.iter().copied().map(Val::<usize>::from_node).collect();
        record::operation(
            Kind::NextTile { domain: domain.clone(), coordinate: trace::ids(&nodes).to_vec() },
            &[],
            &[],
            &[],
        );
        coordinate.iter().zip(ends).for_each(|(index, &end)| trace::learn(index.lt(end).node()));
        body(&coordinate, iteration)
    });
}

impl<Shape: GridShape> DeviceLoop for Tiles<Shape> {
    type Item = Shape::Position;

    fn trace(self, name: &'static str, body: impl Fn(Self::Item, &Iteration<()>) -> Flow<()>) {
        trace_loop(name, Domain::Dense(self.counts.clone()), &self.counts, |coordinate, iteration| {
            body(Shape::position(coordinate), iteration)
        });
    }
}

impl DeviceLoop for GroupTiles {
    type Item = GroupTile;

    fn trace(self, name: &'static str, body: impl Fn(GroupTile, &Iteration<()>) -> Flow<()>) {
        let GroupTiles { counts, shape, tile } = self;
        let rows = shape.0.min(MAX_TILES);
        let ends = [counts.dim(0), rows + 1, rows + 1, shape.1.div_ceil(tile.1)];
        trace_loop(name, Domain::Groups { counts, shape, tile }, &ends, |at, iteration| {
            body(GroupTile { group: at[0], end_row: at[1], first_row: at[2], column: at[3] }, iteration)
        });
    }
}

warploom_codegen::debug_by_name!(GroupTiles, Tiles<Shape>);
