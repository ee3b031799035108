//! Which stores leave in pieces through small buffers, which TMA empties where it can while the warps go on. What a loop
//! adds atomically leaves whole, through a buffer that TMA has an iteration to empty.

use rustc_hash::FxHashMap;
use warploom_codegen::lang::untyped::{Untyped, stand_in_smem};
use warploom_codegen::lang::{InOut, Shared};
use warploom_layout::Major;

use super::{SharedSavings, TvLayouts};
use crate::group::WARPGROUP;
use crate::program::outline::{Access, Outline, Place, Position};
use crate::record::Kind;
use crate::register_tile::{Step, TvLayout, Write, split_steps};
use crate::tile_store::Buffers;

const WARPGROUP_ROWS: usize = 64;

pub(crate) struct BufferedStore {
    /// Their number. Stores that are alike share them.
    pub(crate) buffers: usize,
    /// Why TMA does not empty them.
    pub(crate) obstacle: Option<&'static str>,
}

#[derive(PartialEq)]
pub(crate) struct StoreBuffers {
    /// For adds, the outermost loop round them. The others last as long as the kernel.
    pub(crate) owner: Option<Position>,
    /// How many threads share buffers: a warpgroup, which then waits for no other, or all.
    pub(crate) threads: usize,
    /// What they have of each slab of rows that goes out at once.
    pub(crate) slab: TvLayout,
    pub(crate) buffers: Buffers,
    pub(crate) bytes: usize,
}

/// The TV layout of one warpgroup's rows, if the warpgroups take 64 each in turn.
fn by_warpgroups(tv_layout: &TvLayout, threads: usize) -> Option<TvLayout> {
    let (inner, outer) = split_steps(&tv_layout.threads, WARPGROUP).filter(|_| threads > WARPGROUP)?;
    let slab = tv_layout.window(&[0, 0], &[threads / WARPGROUP * WARPGROUP_ROWS, tv_layout.shape[1]])?;
    (outer == [Step::new(threads / WARPGROUP, 0, WARPGROUP_ROWS)])
        .then(|| TvLayout::new(vec![WARPGROUP_ROWS, tv_layout.shape[1]], inner, slab.values))
}

/// Whether the statements are in the two arms of one branch.
fn exclude_each_other(outline: &Outline, a: Position, b: Position) -> bool {
    let are_arms = |(a, b): (&Place, &Place)| a.parent == b.parent && a.block != b.block;
    outline.ancestors(a).any(|a| outline.ancestors(b).any(|b| are_arms((&outline.places[a], &outline.places[b]))))
}

pub(super) fn buffered(
    outline: &Outline,
    tv_layouts: &TvLayouts,
    all_threads: usize,
    savings: SharedSavings,
) -> (FxHashMap<Position, BufferedStore>, Vec<StoreBuffers>) {
    let (accesses, releases, mut all) = (outline.all_accesses(), outline.releases(), Vec::new());
    let plan_one = |position: Position| {
        let Kind::Store { view, write, indexed_mode: None } = outline.kind(position) else { return None };
        let owner = outline.outermost_loop_round(position);
        let is_wanted = match write {
            Write::Overwrite => owner.is_none() && !savings.spares_store_buffers,
            Write::AddAtomically => {
                owner.is_some_and(|owner| !outline.can_skip_end_of(owner)) && !savings.spares_add_buffers
            }
        };
        // Nothing then has to wait until the store is complete.
        let is_alone = accesses.iter().all(|&(other, buffer, access)| {
            // A loop's iterations may take both arms of a branch in it.
            let may_meet = access != Access::Add && owner.is_some_and(|owner| outline.span(owner).contains(&other));
            let is_excluded = exclude_each_other(outline, position, other) && !may_meet;
            other == position || Some(buffer) != view.buffers()[0] || is_excluded
        });
        let tv_layout = tv_layouts
            .of(outline.inputs(position)[0])
            .filter(|tv_layout| tv_layout.shape.len() == 2 && !tv_layout.is_padded())?;
        (is_wanted && view.dtype().bits() >= 8).then_some(())?;
        let (threads, slab) =
            by_warpgroups(tv_layout, all_threads).map_or((all_threads, tv_layout.clone()), |slab| (WARPGROUP, slab));
        let major = if view.contiguous_mode()? == 0 { Major::Mn } else { Major::K };
        let buffers = match owner {
            None => Buffers::new(threads, view.dtype(), major, (slab.shape[0], slab.shape[1])),
            Some(_) => Buffers::for_adds(view.dtype(), major, [slab.shape[0], slab.shape[1]]),
        }?;
        let part = buffers.part;
        let divides = |mode: usize| {
            slab.shape[mode].is_multiple_of(part[mode])
                && view.divides_into(mode, slab.shape[mode])
                && view.divides_into(mode, part[mode])
        };
        ((0..2).all(divides) && slab.window(&[0, 0], &part).is_some()).then_some(())?;
        let (global, shared): (InOut<Untyped>, Shared<Untyped>) =
            (view.retyped(), stand_in_smem(view.dtype(), &buffers.layout));
        let obstacle = (!is_alone).then_some("the program has other uses of this tensor");
        let obstacle = obstacle.or(releases.then_some("the program has a fence, or an atomic that releases"));
        let obstacle = obstacle.or_else(|| global.tile(part, (0, 0)).tma_obstacle(&shared.slice((.., .., 0, 0)), true));
        (owner.is_none() || (obstacle.is_none() && global.can_tma_reduce_add())).then_some(())?;
        let bytes = buffers.layout.layout().size() * view.dtype().bits() as usize / 8 * (all_threads / threads);
        let own = StoreBuffers { owner, threads, slab, buffers, bytes };
        let number = all.iter().position(|other| *other == own).unwrap_or(all.len());
        all.extend((number == all.len()).then_some(own));
        Some((position, BufferedStore { buffers: number, obstacle }))
    };
    (outline.positions().filter_map(plan_one).collect(), all)
}
