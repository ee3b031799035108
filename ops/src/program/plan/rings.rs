//! When stages are filled, waited for and given back.
//!
//! With TMA a warpgroup of its own runs ahead and fills rings. Without it, a loop is multistage: each iteration starts the copies
//! of a later one.

use rustc_hash::FxHashMap;
use warploom_codegen::ir::Op;
use warploom_codegen::lang::target;
use warploom_codegen::trace::Node;

use super::{Overlap, Staging};
use crate::program::dependence::Dependence;
use crate::program::outline::{Outline, Position};
use crate::record::Kind;

const SMALL_BYTES: usize = 1 << 10;
/// A ring of up to one part in so many of shared memory can have a second stage.
const MAX_DOUBLED_SHARE: usize = 12;

/// Loads of one block that arrive together and are given back together. All its positions are in that block.
pub(crate) struct Batch {
    pub(crate) loads: Vec<Position>,
    pub(crate) first_use: Position,
    pub(crate) last_use: Position,
    pub(crate) ring: Option<usize>,
}

/// The stages of some batches whose lives do not overlap.
pub(crate) struct Ring {
    /// The loads of one of them.
    pub(crate) model: Vec<Position>,
    /// Whether a stage is wanted so soon after the last that one would not do.
    pub(crate) is_streamed: bool,
    /// Whether it is small, and filled in each iteration of an outer loop. With one stage, the loads of the inner loop could not
    /// start until the iteration before had ended.
    pub(crate) is_doubled: bool,
}

pub(crate) struct Multistage {
    /// A counted loop with no exit.
    pub(crate) position: Position,
    pub(crate) loads: Vec<Position>,
    /// The loads again, in groups each of which is finished with before the next is first used.
    pub(crate) phases: Vec<Batch>,
    /// Within the loop, on its earlier iterations.
    pub(crate) dependence: Dependence,
}

impl Batch {
    /// Where its copies start.
    pub(crate) fn start(&self) -> Position {
        self.loads[self.loads.len() - 1]
    }
}

/// Whether no loop within this one has a staged load.
fn is_innermost(outline: &Outline, staging: &Staging, position: Position) -> bool {
    staging.loads.range(outline.span(position)).all(|(&load, _)| outline.loop_round(load) == Some(position))
}

pub(super) fn multistages(
    outline: &Outline,
    staging: &Staging,
    obstacles: &mut FxHashMap<Position, String>,
) -> Vec<Multistage> {
    let mut multistages = Vec::new();
    let loops = outline.positions().filter(|&at| outline.op(at).is_loop() && !outline.is_tile_loop(at));
    for position in loops.filter(|&at| !staging.has_tma && is_innermost(outline, staging, at)) {
        let body = position + 1..outline.places[position].end + 1;
        let is_counted =
            matches!(*outline.op(position), Op::For { step, .. } if Node::of(step).facts().max <= u32::MAX.into());
        let (dependence, mut loads) = (Dependence::new(outline, body.clone(), &[]), Vec::new());
        for (&load, _) in staging.loads.range(body) {
            let why = match () {
                _ if !is_counted || outline.has_exit(position) => "its loop is not a `for` that counts up with no exit",
                _ if outline.places[load].parent != Some(position) => "it is inside a branch",
                _ if dependence.has_load(outline, load) => "its place depends on earlier iterations",
                _ => {
                    loads.push(load);
                    continue;
                }
            };
            obstacles.insert(load, format!("it is not pipelined: {why}"));
        }
        let phases = phases(outline, staging, &loads);
        multistages.extend((!loads.is_empty()).then_some(Multistage { position, loads, phases, dependence }));
    }
    multistages
}

fn batch_of(outline: &Outline, staging: &Staging, load: Position) -> Batch {
    let uses = staging.uses(outline, load);
    Batch { loads: vec![load], first_use: uses[0], last_use: uses[uses.len() - 1], ring: None }
}

fn phases(outline: &Outline, staging: &Staging, loads: &[Position]) -> Vec<Batch> {
    let mut phases: Vec<_> = loads.iter().map(|&load| batch_of(outline, staging, load)).collect();
    phases.sort_by_key(|phase| phase.first_use);
    phases.dedup_by(|next, open| {
        let overlaps = next.first_use <= open.last_use;
        if overlaps {
            open.loads.append(&mut next.loads);
            open.last_use = open.last_use.max(next.last_use);
        }
        overlaps
    });
    phases
}

/// Moves each wait for a ring up over the arithmetic before it. A wait is a branch, which ptxas schedules nothing across.
/// That same branch keeps the wait for a product that was put off below the arithmetic that hides it.
pub(super) fn wait_early(outline: &Outline, batches: &mut [Batch], overlaps: &[Overlap]) {
    let ends: Vec<_> = batches.iter().flat_map(|batch| [batch.first_use, batch.last_use]).collect();
    for batch in batches.iter_mut().filter(|batch| batch.ring.is_some()) {
        if let Some(overlap) = overlaps.iter().find(|overlap| batch.loads == [overlap.load]) {
            batch.first_use = overlap.first_read;
            continue;
        }
        let block = outline.places[batch.first_use].block;
        let is_arithmetic = |at: &Position| {
            let is_other_load = matches!(outline.kind(*at), Kind::Load { .. }) && !batch.loads.contains(at);
            let is_plain = outline.places[*at].block == block
                && outline.places[*at].end == *at
                && outline.exit_target(*at).is_none();
            is_plain
                && !ends.contains(at)
                && !is_other_load
                && !matches!(outline.kind(*at), Kind::Dot | Kind::Store { .. })
        };
        batch.first_use = (block..batch.first_use).rev().take_while(is_arithmetic).last().unwrap_or(batch.first_use);
    }
}

/// The staged loads that no multistage loop has.
pub(super) fn batches(outline: &Outline, staging: &Staging, multistages: &[Multistage]) -> Vec<Batch> {
    let mut batches: Vec<Batch> = Vec::new();
    for &load in
        staging.loads.keys().filter(|load| multistages.iter().all(|multistage| !multistage.loads.contains(load)))
    {
        let batch @ Batch { first_use, last_use, .. } = batch_of(outline, staging, load);
        // A few rows, such as a product's scales, are not worth barriers of their own.
        let is_small = staging.loads[&load].bytes() <= SMALL_BYTES;
        match batches.last_mut() {
            Some(open)
                if (open.last_use == last_use || (is_small && open.last_use > last_use))
                    && open.first_use > load
                    && outline.places[open.start()].block == outline.places[load].block =>
            {
                open.loads.push(load);
                open.first_use = open.first_use.min(first_use);
            }
            _ => batches.push(batch),
        }
    }
    batches
}

/// Gives each batch a ring, which those that are alike share while their lives do not overlap.
pub(super) fn share(
    outline: &Outline,
    staging: &Staging,
    batches: &mut [Batch],
    overlaps: &[Overlap],
    may_double: bool,
) -> Vec<Ring> {
    let (mut rings, mut ends): (Vec<Ring>, Vec<Position>) = Default::default();
    let stages = |loads: &[Position]| loads.iter().map(|load| &staging.loads[load]).collect::<Vec<_>>();
    for batch in batches {
        // The stage of a product that is put off lives on into the next iteration.
        let is_late = overlaps.iter().any(|overlap| batch.loads == [overlap.load]);
        let is_free = |&ring: &usize| {
            !is_late && ends[ring] < batch.loads[0] && stages(&rings[ring].model) == stages(&batch.loads)
        };
        let ring =
            (0..rings.len()).find(is_free).inspect(|&ring| rings[ring].is_streamed = true).unwrap_or_else(|| {
                let is_streamed = is_late
                    || outline.loop_round(batch.start()).is_some_and(|outer| is_innermost(outline, staging, outer));
                let bytes: usize = stages(&batch.loads).iter().map(|staged| staged.bytes()).sum();
                let is_doubled = may_double
                    && outline.sequential_loop_round(batch.start()).is_some()
                    && bytes <= target().max_shared_bytes() / MAX_DOUBLED_SHARE;
                rings.push(Ring { model: batch.loads.clone(), is_streamed, is_doubled });
                ends.push(0);
                rings.len() - 1
            });
        (batch.ring, ends[ring]) =
            (Some(ring), if is_late { Position::MAX } else { outline.places[batch.last_use].end });
    }
    rings
}
