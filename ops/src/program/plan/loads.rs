//! Which loads go through shared memory, in what layout, and by what means.
//!
//! Those are the loads that feed a product, or stand beside one in a loop. Any other goes straight to registers, where
//! the other blocks of the multiprocessor hide its latency.

use std::collections::BTreeMap;

use rustc_hash::{FxHashMap, FxHashSet};
use warploom_codegen::Feature;
use warploom_codegen::ir::Op;
use warploom_codegen::lang::untyped::{AnyTensor, Untyped, stand_in_smem};
use warploom_codegen::lang::{In, Shared, Tensor, Val, require, target};
use warploom_codegen::trace::{Node, or_fail};
use warploom_layout::{DType, Layout, Major, SwizzledLayout};

use crate::MulticastGroup;
use crate::group::last_mode_at;
use crate::operand::swizzled_layout;
use crate::pipeline::share_of;
use crate::program::dependence::Dependence;
use crate::program::outline::{Access, Outline, Position};
use crate::record::{Domain, Kind, TileId};
use crate::register_tile::{Grain, conflict_free};

const INDICES_DEPEND: &str = "its indices are not made element by element from `In` tensors and coordinates";
/// From a warp's lanes down to the lines of a swizzle.
const RUN_LENS: [usize; 3] = [32, 16, SHORTEST_RUN];
pub(crate) const SHORTEST_RUN: usize = 8;
pub(super) const MAX_CLUSTER: usize = 8;
const BAND_ROWS: usize = 16;
const VECTOR_BITS: usize = 128;
const STAGE_ALIGN_BITS: usize = 1024;
/// The widest swizzle repeats after this many elements or fewer, along either mode.
const WINDOW_GRAIN: usize = 128;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Loader {
    Tma,
    /// Each block of a cluster fetches a share for all.
    Multicast,
    /// `cp.async`, or loads and stores where the alignment is too poor for it.
    Copy,
    /// For a gather from pages, TMA of runs or of single lines, as the indices turn out.
    Runs(Runs),
}

/// Runs of `len` lines along the mode that is gathered.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Runs {
    pub(crate) mode: usize,
    pub(crate) len: usize,
}

impl Runs {
    /// The longest that TMA can fetch, for a gather of whole lines along a mode that is made of pages.
    fn of_gather(outline: &Outline, load: Position, view: &In<Untyped>, stage: &Shared<Untyped>) -> Option<Runs> {
        let Kind::Load { indexed_mode: Some(mode), .. } = *outline.kind(load) else { return None };
        let page = view.page_len(mode).filter(|_| outline.shape(outline.inputs(load)[0])[1 - mode] == 1)?;
        let fits = |runs @ &Runs { len, .. }: &Runs| {
            let can_load = |(lines, number): (usize, usize)| {
                runs.part(view, lines, 0.into()).tma_obstacle(&runs.part(stage, lines, number.into()), false).is_none()
            };
            page.is_multiple_of(len)
                && stage.extents()[mode].is_multiple_of(len)
                && [(len, 0), (1, 1)].into_iter().all(can_load)
        };
        RUN_LENS.map(|len| Runs { mode, len }).into_iter().find(fits).filter(|_| view.contiguous_mode() != Some(mode))
    }

    /// Part `number` of those of so many `lines`.
    pub(crate) fn part<T, S, A>(self, x: &Tensor<T, S, A>, lines: usize, number: Val<usize>) -> Tensor<T, S, A> {
        if self.mode == 0 { x.tile(lines, number) } else { x.tile((.., lines), (0, number)) }
    }
}

/// A stage's tensor. Two loads with equal ones can take turns in the same memory.
#[derive(Clone, PartialEq)]
pub(crate) struct Staged {
    pub(crate) ty: DType,
    pub(crate) shape: [usize; 2],
    pub(crate) contiguous: usize,
    pub(crate) loader: Loader,
}

pub(crate) struct Staging {
    /// Whether the plan may use it, and so has a role that loads ahead.
    pub(crate) has_tma: bool,
    /// Whether the lanes of each warp work out some of the program's scalars together.
    has_lanes: bool,
    pub(crate) loads: BTreeMap<Position, Staged>,
    /// The tiles that are views of a stage, each with its load and a stand-in for the view.
    views: FxHashMap<TileId, (Position, Shared<Untyped>)>,
}

impl Staged {
    fn swizzled(&self, stages: usize) -> Option<SwizzledLayout> {
        let major = if self.contiguous == 0 { Major::Mn } else { Major::K };
        swizzled_layout(self.ty, major, &[self.shape[0], self.shape[1], stages])
    }

    /// Its last mode counts the stages.
    pub(crate) fn layout(&self, stages: usize) -> SwizzledLayout {
        self.swizzled(stages).unwrap_or_else(|| {
            let bits = self.ty.bits() as usize;
            // TMA writes lines with no gap between them.
            let one = match ((self.shape[self.contiguous] * bits).is_multiple_of(VECTOR_BITS), self.contiguous) {
                (true, 0) => Layout::col_major(self.shape),
                (true, _) => Layout::row_major(self.shape),
                _ => conflict_free(self.ty, &self.shape, self.contiguous),
            };
            let pitch = one.cosize().next_multiple_of(STAGE_ALIGN_BITS / bits);
            or_fail(Layout::new(stages, pitch).and_then(|stages| Layout::from_modes(one.modes().chain([stages]))))
                .into()
        })
    }

    pub(crate) fn bytes(&self) -> usize {
        or_fail(self.layout(1).storage_len()) * self.ty.bits() as usize / 8
    }

    fn stand_in(&self) -> Shared<Untyped> {
        last_mode_at(&stand_in_smem(self.ty, &self.layout(1)), 0.into())
    }
}

/// The view of a stage that the operation at `position` makes of `input`, if it is one.
pub(crate) fn derived_view(outline: &Outline, position: Position, input: &Shared<Untyped>) -> Option<Shared<Untyped>> {
    let shape = outline.shape(*outline.results(position).first()?);
    match outline.kind(position) {
        Kind::Reindex(order) if order.len() == 2 => {
            Some(input.permuted(&order.iter().copied().collect::<Option<Vec<_>>>()?))
        }
        Kind::Window { origin } => {
            let (whole, grain) = (input.extents(), WINDOW_GRAIN * 8 / input.dtype().bits() as usize);
            let unit = |mode: usize| if input.contiguous_mode() == Some(mode) { grain } else { 8 };
            let is_even = |mode: usize| {
                let is_aligned = shape[mode].is_multiple_of(unit(mode)) && origin[mode].is_multiple_of(shape[mode]);
                shape[mode] == whole[mode] || (is_aligned && whole[mode].is_multiple_of(shape[mode]))
            };
            (0..2).all(is_even).then(|| input.tile(shape.to_vec(), [0, 1].map(|mode| origin[mode] / shape[mode])))
        }
        _ => None,
    }
}

/// The tiles from which a product's operands are made element by element.
fn feeding_products(outline: &Outline) -> FxHashSet<TileId> {
    let mut pending: Vec<_> = outline.dots().flat_map(|dot| outline.inputs(dot)[..2].to_vec()).collect();
    let mut found = FxHashSet::default();
    while let Some(tile) = pending.pop() {
        let position = outline.definitions[tile];
        if found.insert(tile)
            && matches!(outline.kind(position), Kind::Map { .. } | Kind::Reindex(_) | Kind::Window { .. })
        {
            pending.extend(outline.inputs(position));
        }
    }
    found
}

pub(crate) fn view_of<'a>(outline: &'a Outline, load: Position) -> Option<&'a AnyTensor> {
    if let Kind::Load { view, .. } = outline.kind(load) { Some(view) } else { None }
}

impl Staging {
    pub(super) fn new(
        outline: &Outline,
        dependence: &Dependence,
        has_tma: bool,
        is_spared: bool,
        obstacles: &mut FxHashMap<Position, String>,
    ) -> Self {
        let feeding = feeding_products(outline);
        let loops: FxHashSet<_> = outline.dots().filter_map(|dot| outline.sequential_loop_round(dot)).collect();
        let has_lanes = outline.positions().any(|position| matches!(outline.op(position), Op::Warp(_)));
        let mut staging = Staging { has_tma, has_lanes, loads: BTreeMap::new(), views: FxHashMap::default() };
        for position in outline.positions() {
            let (Kind::Load { view, fill, indexed_mode }, &[tile]) =
                (outline.kind(position), outline.results(position))
            else {
                continue;
            };
            let (ty, contiguous) = (view.dtype(), view.contiguous_mode().unwrap_or(1));
            let Ok(shape) = <[usize; 2]>::try_from(outline.shape(tile)) else { continue };
            let is_beside_product = outline.sequential_loop_round(position).is_some_and(|outer| loops.contains(&outer));
            let has_vectors = shape[contiguous] * ty.bits() as usize >= VECTOR_BITS;
            if !(has_vectors && (feeding.contains(&tile) || is_beside_product)) {
                continue;
            }
            let mut staged = Staged { ty, shape, contiguous, loader: Loader::Copy };
            let views = staging.add_views(outline, position, staged.stand_in());
            let last_use = staging.uses(outline, position).last().copied().unwrap_or(position);
            let obstacle = [
                (is_spared, "its stage does not fit in shared memory"),
                (Node::as_constant(*fill) != Some(0), "its fill is not zero"),
                (ty.bits() < 8 || ty == DType::Bool, "its elements are not whole bytes; load them as `u8`"),
                (!has_tma && indexed_mode.is_some() && dependence.has_load(outline, position), INDICES_DEPEND),
                (dependence.is_written(view), "the program writes this tensor, or acquires what others write to it"),
                (
                    has_tma && dependence.has_load(outline, position),
                    "its place depends on a reduction, a tile variable or memory that the program writes",
                ),
                (
                    has_tma && dependence.has_statement(position),
                    "a tile, or memory that the program writes, decides whether it runs",
                ),
                (outline.can_leave_between(position, last_use), "an exit lies between it and its last use"),
                (last_use == position, "nothing uses it"),
            ];
            if let Some((_, why)) = obstacle.into_iter().find(|&(blocks, _)| blocks) {
                views.iter().for_each(|tile| _ = staging.views.remove(tile));
                obstacles.insert(position, format!("it is not pipelined: {why}"));
                continue;
            }
            let global: In<Untyped> = view.retyped();
            let runs = has_tma.then(|| Runs::of_gather(outline, position, &global, &staged.stand_in())).flatten();
            staged.loader = runs.map_or(staged.loader, Loader::Runs);
            match has_tma.then(|| {
                indexed_mode.map(|_| "it is gathered").or_else(|| global.tma_obstacle(&staged.stand_in(), false))
            }) {
                _ if runs.is_some() => {}
                Some(None) => staged.loader = Loader::Tma,
                Some(Some(why)) => _ = obstacles.insert(position, format!("TMA cannot load it: {why}")),
                None if view.async_vector_len(contiguous) * (ty.bits() as usize) < VECTOR_BITS => {
                    obstacles.insert(position, "its lines do not start at multiples of 16 bytes".to_owned());
                }
                None => {}
            }
            staging.loads.insert(position, staged);
        }
        staging
    }

    /// Notes the load's tile and the views that are made of it, and gives them.
    fn add_views(&mut self, outline: &Outline, load: Position, stage: Shared<Untyped>) -> Vec<TileId> {
        let (mut pending, mut added) = (vec![(outline.results(load)[0], stage)], Vec::new());
        while let Some((tile, view)) = pending.pop() {
            let derived =
                |&user: &Position| Some((outline.results(user).first().copied()?, derived_view(outline, user, &view)?));
            pending.extend(outline.uses[tile].iter().filter_map(derived));
            self.views.insert(tile, (load, view));
            added.push(tile);
        }
        added
    }

    pub(crate) fn has_copies(&self) -> bool {
        self.loads.values().any(|load| load.loader == Loader::Copy)
    }

    /// Whether one thread is too few to load ahead.
    pub(crate) fn takes_warpgroup(&self) -> bool {
        self.has_lanes || self.loads.values().any(|load| matches!(load.loader, Loader::Copy | Loader::Runs(_)))
    }

    /// The load whose stage the tile is a view of.
    pub(crate) fn load_of(&self, tile: TileId) -> Option<Position> {
        self.views.get(&tile).map(|(load, _)| *load)
    }

    /// For a view of a stage, the mode that is contiguous, and whether the tensor cores can read its layout.
    pub(super) fn layout_of(&self, tile: TileId) -> Option<(Option<usize>, bool)> {
        self.views.get(&tile).map(|(load, view)| (view.contiguous_mode(), self.loads[load].swizzled(1).is_some()))
    }

    pub(crate) fn grain_of(&self, tile: TileId) -> Option<Grain> {
        self.views.get(&tile).map(|(_, view)| Grain::of(&view.untyped()))
    }

    /// The statements of the load's block that read its stage, in order.
    pub(super) fn uses(&self, outline: &Outline, load: Position) -> Vec<Position> {
        let (mut pending, mut uses) = (outline.results(load).to_vec(), Vec::new());
        while let Some(tile) = pending.pop() {
            for &user in &outline.uses[tile] {
                match outline.results(user) {
                    &[view] if self.load_of(view) == Some(load) => pending.push(view),
                    _ => uses.push(outline.beside(load, user)),
                }
            }
        }
        uses.sort_unstable();
        uses
    }

    /// Where tiles one above the other load the same views, the blocks that run together should cover several rows, so
    /// that L2 serves both of a product's operands.
    pub(super) fn band_rows(&self, outline: &Outline) -> usize {
        let Some(tiles) = &outline.tile_loop else { return 1 };
        let [.., row, _] = tiles.coordinate[..] else { return 1 };
        let by_row = Dependence::new(outline, outline.positions(), &[row]);
        let mut loads = self.loads.range(outline.span(tiles.position));
        if loads.any(|(&load, _)| !by_row.has_load(outline, load)) { BAND_ROWS } else { 1 }
    }

    /// Has the blocks of a cluster, which take tiles one above the other, share the loads that are the same for them.
    /// It gives the cluster's size.
    pub(super) fn share_in_cluster(&mut self, outline: &Outline, hint: Option<usize>) -> usize {
        let size = hint.unwrap_or(1);
        require((1..=MAX_CLUSTER).contains(&size), format_args!("a hint gives clusters of 1 to {MAX_CLUSTER} blocks"));
        if size == 1 {
            return 1;
        }
        match self.shared_loads(outline, size) {
            Ok(shared) => {
                self.loads
                    .iter_mut()
                    .filter(|(load, _)| shared.contains(load))
                    .for_each(|(_, it)| it.loader = Loader::Multicast);
                size
            }
            Err(why) => {
                require(hint.is_none(), format_args!("clusters are hinted, and {why}"));
                1
            }
        }
    }

    fn shared_loads(&self, outline: &Outline, size: usize) -> Result<Vec<Position>, String> {
        target().has(Feature::Multicast).then_some(()).ok_or_else(|| format!("{} has no fast multicast", target()))?;
        let tiles = outline
            .tile_loop
            .as_ref()
            .filter(|tiles| matches!(&tiles.domain, Domain::Dense(counts) if counts.len() > 1));
        let tiles = tiles.ok_or("only a loop over `tiles_of` with two modes or more has them")?;
        // A block past the last row repeats it with its stores masked.
        let accesses = outline.all_accesses();
        let is_read = |buffer| accesses.iter().any(|access| (access.1, access.2) == (buffer, Access::Read));
        let only_stores =
            outline.positions().all(|at| !outline.has_effect(at) || matches!(outline.kind(at), Kind::Store { .. }));
        let is_repeatable =
            only_stores && accesses.iter().all(|&(_, buffer, access)| access == Access::Read || !is_read(buffer));
        is_repeatable.then_some(()).ok_or("the program reads what it writes, or has effects besides storing tiles")?;
        self.loads
            .values()
            .all(|staged| staged.loader == Loader::Tma)
            .then_some(())
            .ok_or("not every load uses TMA")?;
        let by_row = Dependence::new(outline, outline.positions(), &tiles.coordinate[..tiles.coordinate.len() - 1]);
        let multicast = MulticastGroup { size, index: 0.into(), members: 0.into() };
        let is_shared = |(&load, staged): (&Position, &Staged)| {
            let view: In<Untyped> = view_of(outline, load).filter(|_| !by_row.has_load(outline, load))?.retyped();
            let cut = 1 - staged.contiguous;
            let splits = staged.shape[cut].is_multiple_of(8 * size) && view.divides_into(cut, staged.shape[cut] / size);
            (splits && outline.span(tiles.position).contains(&load) && !by_row.has_statement(load)).then_some(())?;
            let (share, stage) = share_of(multicast, &view, &staged.stand_in());
            share.tma_obstacle(&stage, false).is_none().then_some(load)
        };
        let shared: Vec<_> = self.loads.iter().filter_map(is_shared).collect();
        if shared.is_empty() {
            Err("no load is the same for tiles that lie one above the other".to_owned())
        } else {
            Ok(shared)
        }
    }
}
