//! Which of the tiles of `tiles_of` a block takes.
//!
//! The tiles are a matrix: the last mode counts its columns, and the others together its rows.

use warploom_codegen::lang::{DeviceIterator, Val, grid};
use warploom_codegen::trace::{self, Replay};

use crate::program::outline::{Outline, TileLoop};
use crate::program::plan::Plan;
use crate::record::Domain;
use crate::scheduler::{Bands, MAX_TILES, checked_count};
use crate::{Cluster, Group, GroupScheduler, Work, WorkScheduler};

pub(super) struct Schedule {
    pub(super) cluster: Cluster,
    scheduler: Option<Scheduler>,
}

enum Scheduler {
    /// With this block's number.
    OneEach(Bands, Val<usize>),
    Persistent(WorkScheduler),
    Groups(GroupScheduler),
}

/// One iteration of the loop over the grid's tiles.
#[derive(Clone, Copy)]
pub(super) struct Iteration {
    /// A cluster's last blocks may only repeat a row.
    pub(super) exists: Val<bool>,
    pub(super) work: Option<Work>,
}

fn rows_and_columns(counts: &[Val<usize>]) -> (Val<usize>, Val<usize>) {
    let capped = |count: Val<usize>| count.min(MAX_TILES + 1);
    let (&columns, leading) = counts.split_last().expect("a shape has a mode");
    (leading.iter().fold(Val::from(1usize), |rows, &count| capped(capped(count) * rows)), columns)
}

impl Schedule {
    /// Declares the grid, if the program has left that to its loop.
    pub(super) fn new(outline: &Outline, plan: &Plan, block: &Group) -> Self {
        let cluster = if plan.cluster > 1 { block.cluster(plan.cluster) } else { Cluster::of_one(block) };
        let schedule = |tiles: &TileLoop| {
            let _site = trace::enter_site(outline.places[tiles.position].statement.site);
            let scheduler = match &tiles.domain {
                Domain::Groups { counts, shape, tile } => {
                    Scheduler::Groups(GroupScheduler::new(&cluster, counts, *shape, *tile, plan.band_rows))
                }
                // With a role to load ahead, the next tile's operands arrive while this one is stored.
                Domain::Dense(counts) if !plan.rings.is_empty() || plan.split.is_some() => {
                    let (steps, splits) =
                        plan.split.as_ref().map_or((1.into(), 1), |split| (split.steps.max(1), split.most));
                    let (rows, columns) = rows_and_columns(counts);
                    Scheduler::Persistent(WorkScheduler::new(
                        &cluster,
                        [1.into(), rows, columns],
                        steps,
                        plan.band_rows,
                        splits,
                    ))
                }
                Domain::Dense(counts) => {
                    let bands = Bands::new(&cluster, rows_and_columns(counts), plan.band_rows);
                    let number = grid(checked_count(bands.count()));
                    Scheduler::OneEach(bands, number)
                }
            };
            let how = match (&scheduler, plan.cluster) {
                (Scheduler::OneEach(..), _) => "one block for each tile".to_owned(),
                (_, 1) => "persistent blocks take the tiles in turn".to_owned(),
                (_, size) => format!("persistent clusters of {size} blocks take the tiles in turn"),
            };
            let split =
                plan.split.as_ref().map(|split| format!(", and up to {} blocks share each of the last", split.most));
            trace::note(how + &split.unwrap_or_default(), true, false);
            scheduler
        };
        Schedule { scheduler: outline.tile_loop.as_ref().map(schedule), cluster }
    }

    pub(super) fn works(&self) -> Option<&WorkScheduler> {
        if let Some(Scheduler::Persistent(works)) = &self.scheduler { Some(works) } else { None }
    }

    /// Runs `body` on each of this block's tiles.
    pub(super) fn for_each(&self, tiles: &TileLoop, replay: &Replay, body: &mut dyn FnMut(Iteration)) {
        // The schedulers take an `Fn`, which they trace once.
        let body = Box::new(std::cell::RefCell::new(body));
        let at = |(row, column): (Val<usize>, Val<usize>), work: Option<Work>| {
            let Domain::Dense(counts) = &tiles.domain else { return };
            let rows = rows_and_columns(counts).0;
            let exists = row.lt(rows) | (self.cluster.size() == 1);
            let (mut rest, last) = (exists.select(row, rows - 1), counts.len() - 1);
            for (mode, (&recorded, &count)) in tiles.coordinate.iter().zip(counts).enumerate().rev() {
                let (index, above) = match mode {
                    _ if mode == last => (column, rest),
                    _ if counts[..mode].iter().all(|count| count.as_constant() == Some(1)) => (rest, 0.into()),
                    _ => (rest % count.max(1), rest / count.max(1)),
                };
                rest = above;
                // SAFETY: the row and the column are below their counts.
                replay.bind(recorded, unsafe { index.assume_below(count) }.node());
            }
            body.borrow_mut()(Iteration { exists, work });
        };
        match &self.scheduler {
            Some(Scheduler::OneEach(bands, number)) => at(bands.locate(*number), None),
            Some(Scheduler::Persistent(works)) => works.for_each(|work| at((work.row, work.column), Some(work))),
            Some(Scheduler::Groups(groups)) => groups.for_each(|tile| {
                for (&recorded, index) in
                    tiles.coordinate.iter().zip([tile.group, tile.end_row, tile.first_row, tile.column])
                {
                    replay.bind(recorded, trace::assume(index.node(), trace::Node::of(recorded).facts()));
                }
                body.borrow_mut()(Iteration { exists: true.into(), work: None });
            }),
            None => {}
        }
    }
}
