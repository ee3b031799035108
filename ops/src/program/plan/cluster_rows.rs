//! Rows too long for one block's registers, which the blocks of a cluster then hold together.

use warploom_codegen::lang::target;
use warploom_codegen::{Arch, Feature, Hints};

use super::can_use;
use super::loads::MAX_CLUSTER;
use crate::group::WARP;
use crate::program::outline::Outline;
use crate::record::{Domain, Kind};

/// The 32-bit words of a row that a thread holds.
const THREAD_WORDS: usize = 64;
/// Several small blocks on an SM hide each other's waits.
const LEAST_THREADS: usize = 128;
const MAX_THREADS: usize = 512;
/// One block is as fast for a row of this many words.
const BLOCK_WORDS: usize = 1 << 14;

/// How many blocks hold each tile, and the warps of each, if that is more than one block.
pub(super) fn blocks_and_warps(outline: &Outline, hints: Hints) -> Option<(usize, usize)> {
    let is_local = |at| matches!(outline.kind(at), Kind::Dot | Kind::Scan { .. } | Kind::Sort { .. });
    let has_groups = outline.tile_loop.as_ref().is_some_and(|tiles| matches!(tiles.domain, Domain::Groups { .. }));
    (can_use(hints, Feature::Clusters) && !has_groups && !outline.positions().any(is_local)).then_some(())?;

    let size = |tile: usize| outline.shape(tile).iter().product::<usize>();
    let reduced = outline.positions().filter(|&at| matches!(outline.kind(at), Kind::Reduce { .. }));
    let words = |&tile: &usize| size(tile) * (outline.tiles[tile].ty.bits() as usize).div_ceil(32);
    let threads = reduced.map(|at| words(&outline.inputs(at)[0])).max()?.div_ceil(THREAD_WORDS).next_power_of_two();
    // Any other shape may have to change its TV layout, for which every block would get all of it.
    let is_row = |tile: usize| size(tile) <= BLOCK_WORDS || outline.shape(tile).contains(&size(tile));
    let are_rows = outline.positions().flat_map(|at| outline.results(at)).all(|&tile| is_row(tile));
    let is_long = threads * THREAD_WORDS > BLOCK_WORDS;
    let own = if are_rows && is_long && hints.warps.is_none() { (threads / LEAST_THREADS).min(MAX_CLUSTER) } else { 1 };
    let blocks = Some(hints.cluster.unwrap_or(own)).filter(|blocks| (2..=MAX_CLUSTER).contains(blocks))?;
    Some((blocks, hints.warps.unwrap_or(threads.div_ceil(blocks).min(MAX_THREADS).div_ceil(WARP))))
}

/// For threads that keep so many `words` of tiles. With no bound, ptxas takes more registers and leaves fewer rows in flight.
pub(super) fn blocks_per_sm(warps: usize, words: usize) -> usize {
    let threads = match words {
        69.. => 0,
        // The code for later targets needs more.
        _ if target() != Arch::Sm90 => 640,
        37.. => 768,
        _ if warps * WARP > LEAST_THREADS => 1024,
        _ => 896,
    };
    (threads / (warps * WARP).max(LEAST_THREADS)).max(1)
}
