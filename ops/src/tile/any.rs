//! A tile of any element type, at either level. Each operation runs now on registers, or joins a program's record.

use warploom_codegen::Error;
use warploom_codegen::ir::{self, MemoryOp, Op};
use warploom_codegen::lang::untyped::{AnyTensor, plain_extents};
use warploom_codegen::lang::{Coordinate, require};
use warploom_codegen::trace::{self, Node};
use warploom_layout::{DType, Operand};

use crate::Group;
use crate::group::WARP;
use crate::record::{self, Kind, Symbol};
use crate::register_tile::{Combine, Grain, Indices, Product, RegisterTile, Source, TvLayout, Visit, Write};

/// Four times the registers of a multiprocessor, for 32-bit elements.
const MAX_ELEMENTS: usize = 1 << 18;

/// A clone is a copy.
#[derive(Clone)]
#[expect(clippy::large_enum_variant, reason = "the tiles of one kernel are all of one kind")]
pub(crate) enum AnyTile {
    Registers(RegisterTile),
    Symbol(Symbol),
}

/// Tiles of one level. None at all count as a program's.
enum Level<'a> {
    Registers(Vec<&'a RegisterTile>),
    Symbols(Vec<&'a Symbol>),
}

#[track_caller]
fn level<'a>(tiles: impl IntoIterator<Item = &'a AnyTile>) -> Level<'a> {
    let (mut held, mut symbols) = (Vec::<&RegisterTile>::new(), Vec::new());
    for tile in tiles {
        match tile {
            AnyTile::Registers(tile) => held.push(tile),
            AnyTile::Symbol(symbol) => symbols.push(symbol),
        }
    }
    let is_one_group = held.iter().all(|tile| tile.group.size() == held[0].group.size());
    require(
        is_one_group && (held.is_empty() || symbols.is_empty()),
        "these tiles belong to different groups of threads",
    );
    if held.is_empty() { Level::Symbols(symbols) } else { Level::Registers(held) }
}

fn from_registers(tiles: Vec<RegisterTile>) -> Vec<AnyTile> {
    tiles.into_iter().map(AnyTile::Registers).collect()
}

#[track_caller]
fn recorded(kind: Kind, inputs: &[&Symbol], types: &[DType], shape: &[usize]) -> Vec<AnyTile> {
    record::operation(kind, inputs, types, checked(shape)).into_iter().map(AnyTile::Symbol).collect()
}

#[track_caller]
fn checked(shape: &[usize]) -> &[usize] {
    require(
        !shape.is_empty(),
        "a tile cannot have the shape []\n  help: `item()` makes a scalar of a tile of one element",
    );
    require(!shape.contains(&0), format_args!("a tile cannot have the shape {shape:?}"));
    if shape.iter().try_fold(1, |size: usize, &extent| size.checked_mul(extent)).is_none_or(|size| size > MAX_ELEMENTS)
    {
        let cause = format!("a tile of shape {shape:?} is too large for a block: the limit is {MAX_ELEMENTS} elements");
        trace::fail(Error::new(cause).with_help("loop over smaller tiles"));
    }
    shape
}

#[track_caller]
pub(crate) fn tile_shape(shape: impl Coordinate) -> Vec<usize> {
    checked(&plain_extents(shape)).to_vec()
}

/// As in NumPy: shapes line up at their last modes, and an extent of 1 repeats.
#[track_caller]
fn broadcast(a: &[usize], b: &[usize]) -> Vec<usize> {
    let rank = a.len().max(b.len());
    let extent = |shape: &[usize], mode: usize| (mode + shape.len()).checked_sub(rank).map_or(1, |mode| shape[mode]);
    let common = (0..rank).map(|mode| match (extent(a, mode), extent(b, mode)) {
        (1, extent) | (extent, 1) => Some(extent),
        (a, b) => (a == b).then_some(a),
    });
    common.collect::<Option<_>>().unwrap_or_else(|| {
        let help =
            "shapes line up at their last modes, where extents must be equal or 1; see `unsqueeze` and `transposed`";
        trace::fail(Error::new(format!("tiles of the shapes {a:?} and {b:?} do not broadcast")).with_help(help))
    })
}

fn has_effect(block: &ir::Block) -> bool {
    let mut found = false;
    ir::walk(block, &mut |statement| {
        let is_load = matches!(statement.op, Op::Memory(MemoryOp::Load { .. }));
        found |= !is_load && matches!(statement.op, Op::Memory(_) | Op::Print(_));
    });
    found
}

impl AnyTile {
    pub(crate) fn ty(&self) -> DType {
        match self {
            AnyTile::Registers(tile) => tile.ty(),
            AnyTile::Symbol(symbol) => symbol.ty,
        }
    }

    pub(crate) fn shape(&self) -> &[usize] {
        match self {
            AnyTile::Registers(tile) => tile.shape(),
            AnyTile::Symbol(symbol) => &symbol.shape,
        }
    }

    /// The same registers.
    pub(crate) fn aliased(&self) -> AnyTile {
        match self {
            AnyTile::Registers(tile) => AnyTile::Registers(tile.aliased()),
            AnyTile::Symbol(_) => self.clone(),
        }
    }

    #[track_caller]
    pub(crate) fn require_mode(&self, mode: usize) {
        require(mode < self.shape().len(), format_args!("a tile of shape {:?} has no mode {mode}", self.shape()));
    }

    /// Tiles with `f` of the elements of `inputs`, broadcast to each other and to `shape`.
    #[track_caller]
    pub(crate) fn map(inputs: &[&AnyTile], shape: &[usize], mut visit: Visit, f: Combine) -> Vec<AnyTile> {
        let shape = inputs.iter().fold(shape.to_vec(), |shape, input| broadcast(&shape, input.shape()));
        let inputs: Vec<_> = inputs.iter().map(|input| input.with_rank(shape.len())).collect();
        match level(&inputs) {
            Level::Registers(tiles) => {
                let (group, whole) = (&tiles[0].group, tiles.iter().find(|tile| tile.shape() == shape));
                let coalesced = || TvLayout::by_warps(checked(&shape), group.size(), Grain::last_mode(&shape));
                from_registers(RegisterTile::map(
                    group,
                    &whole.map_or_else(coalesced, |tile| tile.tv_layout.clone()),
                    &tiles,
                    visit,
                    f,
                ))
            }
            Level::Symbols(symbols) => {
                let function =
                    record::function(symbols.iter().map(|it| it.ty), if visit.is_indexed { &shape } else { &[] }, f);
                let types: Vec<_> = function.results().iter().map(|result| result.ty()).collect();
                visit.is_once = has_effect(function.body());
                recorded(Kind::Map { function, shape: shape.clone(), visit }, &symbols, &types, &shape)
            }
        }
    }

    /// A tile with no inputs: a group's, or else a program's.
    #[track_caller]
    pub(crate) fn generate(group: Option<&Group>, shape: &[usize], visit: Visit, f: Combine) -> AnyTile {
        let Some(group) = group else { return AnyTile::map(&[], shape, visit, f).remove(0) };
        let tv_layout = TvLayout::by_warps(shape, group.size(), Grain::last_mode(shape));
        AnyTile::Registers(RegisterTile::map(group, &tv_layout, &[], visit, f).remove(0))
    }

    /// With modes of extent 1 in front.
    #[track_caller]
    pub(crate) fn with_rank(&self, rank: usize) -> AnyTile {
        let own = self.shape().len();
        if own >= rank {
            self.aliased()
        } else {
            self.reindexed((0..rank).map(|mode| mode.checked_sub(rank - own)).collect())
        }
    }

    /// The tile whose mode `i` is this one's mode `order[i]`, or a new one of extent 1.
    #[track_caller]
    pub(crate) fn reindexed(&self, order: Vec<Option<usize>>) -> AnyTile {
        let shape: Vec<_> = order.iter().map(|old| old.map_or(1, |old| self.shape()[old])).collect();
        checked(&shape);
        match self {
            AnyTile::Registers(tile) => AnyTile::Registers(tile.reindexed(&order)),
            AnyTile::Symbol(symbol) => recorded(Kind::Reindex(order), &[symbol], &[symbol.ty], &shape).remove(0),
        }
    }

    #[track_caller]
    pub(crate) fn window(&self, origin: Vec<usize>, shape: &[usize]) -> AnyTile {
        match self {
            AnyTile::Registers(tile) => AnyTile::Registers(tile.window(&origin, shape)),
            AnyTile::Symbol(symbol) => recorded(Kind::Window { origin }, &[symbol], &[symbol.ty], shape).remove(0),
        }
    }

    /// See [`RegisterTile::deinterleaved`].
    #[track_caller]
    pub(crate) fn deinterleaved(&self, mode: usize) -> Vec<AnyTile> {
        self.require_mode(mode);
        let mut shape = self.shape().to_vec();
        require(shape[mode].is_multiple_of(2), format_args!("mode {mode} of the shape {shape:?} has no even extent"));
        shape[mode] /= 2;
        match self {
            AnyTile::Registers(tile) => from_registers(tile.deinterleaved(mode)),
            AnyTile::Symbol(symbol) => recorded(Kind::Deinterleave { mode }, &[symbol], &[symbol.ty; 2], &shape),
        }
    }

    /// The elements of a window, leftmost mode fastest.
    #[track_caller]
    pub(crate) fn elements(&self, origin: Vec<usize>, shape: &[usize]) -> Vec<Node> {
        match self {
            AnyTile::Registers(tile) => tile.elements(&origin, shape),
            AnyTile::Symbol(symbol) => {
                let nodes: Vec<_> = (0..shape.iter().product()).map(|_| trace::result(symbol.ty)).collect();
                let kind = Kind::Elements { origin, shape: shape.to_vec(), scalars: trace::ids(&nodes).to_vec() };
                record::operation(kind, &[symbol], &[], &[]);
                nodes
            }
        }
    }

    /// Reduces, or else scans, tiles that broadcast to one shape.
    #[track_caller]
    pub(crate) fn fold(tiles: &[&AnyTile], mode: usize, reduces: bool, combine: Combine) -> Vec<AnyTile> {
        let is_alike = tiles.iter().all(|tile| tile.shape() == tiles[0].shape());
        let tiles = match is_alike {
            true => tiles.iter().map(|tile| tile.aliased()).collect(),
            false => AnyTile::map(tiles, &[], Visit::default(), &mut |elements| elements.to_vec()),
        };
        tiles[0].require_mode(mode);
        match level(&tiles) {
            Level::Registers(held) => {
                let _call = held[0].group.enter();
                let held: Vec<_> = held.into_iter().map(RegisterTile::aliased).collect();
                from_registers(if reduces {
                    RegisterTile::reduce(&held, mode, combine)
                } else {
                    RegisterTile::scan(&held, mode, combine)
                })
            }
            Level::Symbols(symbols) => {
                let (types, mut shape): (Vec<_>, _) =
                    (symbols.iter().map(|it| it.ty).collect(), symbols[0].shape.clone());
                let combine = record::function(types.iter().chain(&types).copied(), &[], combine);
                let help = "it runs in no fixed order, and perhaps more than once for a pair";
                if has_effect(combine.body()) {
                    trace::fail(Error::new("a function that combines elements cannot store or print").with_help(help));
                }
                shape[mode] = if reduces { 1 } else { shape[mode] };
                let kind = if reduces { Kind::Reduce { mode, combine } } else { Kind::Scan { mode, combine } };
                recorded(kind, &symbols, &types, &shape)
            }
        }
    }

    /// See [`RegisterTile::sort`].
    #[track_caller]
    pub(crate) fn sort(&self, mode: usize) -> Vec<AnyTile> {
        self.require_mode(mode);
        match self {
            AnyTile::Registers(tile) => from_registers(tile.sort(mode)),
            AnyTile::Symbol(symbol) => {
                recorded(Kind::Sort { mode }, &[symbol], &[symbol.ty, DType::U32], &symbol.shape)
            }
        }
    }

    /// `self * b`, whose accumulators are of type `ty`.
    #[track_caller]
    pub(crate) fn dot(&self, b: &AnyTile, ty: DType) -> AnyTile {
        let shape = match (self.shape(), b.shape()) {
            (&[m, k], &[rows, n]) if k == rows => [m, n, k],
            (a, b) => {
                let cause = format!("a tile of shape {a:?} cannot be multiplied by one of shape {b:?}");
                let help = match [a.len(), b.len()] {
                    [2, 2] => "`dot` takes (M, K) and (K, N); for a B of (N, K), pass `b.transposed()`",
                    _ => "`dot` takes matrices: `unsqueeze` a vector, and loop over a batch",
                };
                trace::fail(Error::new(cause).with_help(help))
            }
        };
        checked(&shape[..2]);
        match level([self, b]) {
            Level::Registers(tiles) => {
                let group = &tiles[0].group;
                let _call = group.enter();
                require(group.size().is_multiple_of(WARP), "a product needs whole warps");
                let product = Product::synchronous(shape, self.ty(), group.size() / WARP);
                let acc = RegisterTile::filled(group, product.tv_layout(Operand::C), trace::constant(ty, 0));
                let (a, b) = (Source::Registers(tiles[0].aliased()), Source::Registers(tiles[1].transposed()));
                product.multiply(&acc, [&a, &b], None, &|_, _| ());
                AnyTile::Registers(acc)
            }
            Level::Symbols(symbols) => recorded(Kind::Dot, &symbols, &[ty], &shape[..2]).remove(0),
        }
    }

    /// Indices along `mode` of a view, with its rank, and the shape of the tile that they select.
    #[track_caller]
    fn as_indices(&self, view: &AnyTensor, mode: usize) -> (AnyTile, Vec<usize>) {
        let (rank, own) = (view.rank(), self.shape());
        require(mode < rank, format_args!("{} has {rank} modes, so there is no mode {mode}", view.describe()));
        let indices = match own.len() {
            1 => self.reindexed((0..rank).map(|other| (other == mode).then_some(0)).collect()),
            _ => self.aliased(),
        };
        let one_line: Vec<_> = (0..=mode).map(|other| (other == mode).then_some(1)).collect();
        let mut shape = view.tile(one_line, vec![0; mode + 1]).extents();
        let fits = indices.shape().len() == rank;
        shape[mode] = if fits { indices.shape()[mode] } else { 1 };
        require(
            fits && indices.shape().iter().zip(&shape).all(|(&own, &extent)| own == extent || own == 1),
            format_args!("indices of shape {own:?} need one mode, or a shape that broadcasts to {shape:?}"),
        );
        (indices, shape)
    }

    #[track_caller]
    pub(crate) fn load(view: AnyTensor, fill: Node, indices: Option<(usize, &AnyTile)>) -> AnyTile {
        let (indexed_mode, types) = (indices.map(|(mode, _)| mode), [view.dtype()]);
        let (indices, shape) = indices.map(|(mode, indices)| indices.as_indices(&view, mode)).unzip();
        let shape = shape.unwrap_or_else(|| view.extents());
        match level(&indices) {
            Level::Registers(tiles) => {
                let (tile, mode) = (tiles[0], indexed_mode.unwrap_or(0));
                let tv_layout =
                    TvLayout::by_warps(checked(&shape), tile.group.size(), Grain::indexed(&view, indexed_mode));
                AnyTile::Registers(RegisterTile::load(
                    &tile.group,
                    &tv_layout,
                    &view,
                    fill,
                    Some(Indices { mode, tile }),
                ))
            }
            Level::Symbols(symbols) => {
                require_recordable(&view);
                recorded(Kind::Load { view, fill, indexed_mode }, &symbols, &types, &shape).remove(0)
            }
        }
    }

    #[track_caller]
    pub(crate) fn store(&self, view: AnyTensor, write: Write, indices: Option<(usize, &AnyTile)>) {
        let indexed_mode = indices.map(|(mode, _)| mode);
        let (indices, shape) = indices.map(|(mode, indices)| indices.as_indices(&view, mode)).unzip();
        let (own, shape) = (self.shape(), shape.unwrap_or_else(|| view.extents()));
        let spare = own.len().saturating_sub(shape.len());
        let lines_up = own.iter().rev().zip(shape.iter().rev()).all(|(a, b)| a == b || *a == 1);
        if !lines_up || own[..spare].iter().any(|&extent| extent > 1) {
            let cause = format!("a tile of shape {own:?} cannot be stored to one of shape {shape:?}");
            trace::fail(
                Error::new(cause).with_help("shapes line up at their last modes; see `squeeze` and `unsqueeze`"),
            );
        }
        let mut value = if spare > 0 { self.reindexed((spare..own.len()).map(Some).collect()) } else { self.aliased() };
        if value.shape() != shape {
            value = AnyTile::map(&[&value], &shape, Visit::default(), &mut |element| element.to_vec()).remove(0);
        }
        match level([&value].into_iter().chain(&indices)) {
            Level::Registers(tiles) => {
                let _call = tiles[0].group.enter();
                tiles[0].write(&view, write, indexed_mode.map(|mode| Indices { mode, tile: tiles[1] }));
            }
            Level::Symbols(symbols) => {
                require_recordable(&view);
                record::operation(Kind::Store { view, write, indexed_mode }, &symbols, &[], &[]);
            }
        }
    }
}

/// Fails unless the view is of global memory, and all that it is made of exists here.
#[track_caller]
fn require_recordable(view: &AnyTensor) {
    if view.buffers().contains(&None) {
        let help = "to go through indices that the program has computed, use `gather` or `scatter` with a tile of them";
        trace::fail(Error::new("a tile program moves tiles only through views of global memory").with_help(help));
    }
    view.with_nodes(&mut |node| Node::of(node.id()));
}
