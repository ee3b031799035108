//! A gather from pages, whose indices mostly come in runs. A warp looks at one index in each lane: TMA fetches each run that
//! is whole in one copy, and any other in shorter ones.

use warploom_codegen::lang::untyped::Untyped;
use warploom_codegen::lang::{In, Shared, Val, instr};
use warploom_codegen::trace::{self, Replay};
use warploom_macros::device;

use super::fetch::remade;
use crate::group::{WARP, WARPGROUP};
use crate::program::outline::{Outline, Position};
use crate::program::plan::{Runs, SHORTEST_RUN, view_of};
use crate::register_tile::{Step, TvLayout, checked};
use crate::{Group, ProducerStage};

/// Starts the copies of the gather at `load`. A warpgroup calls it.
pub(super) fn fetch_runs(
    (outline, load, replay): (&Outline, Position, &Replay),
    runs @ Runs { mode, .. }: Runs,
    (group, producer_stage): (&Group, &ProducerStage),
    stages: &Shared<Untyped>,
) {
    let view = view_of(outline, load).expect("only loads are staged").with_nodes(&mut |node| replay.node(node));
    let shape = outline.shape(outline.results(load)[0]);
    let iterations = Step::new(shape[mode].div_ceil(WARPGROUP), mode, WARPGROUP);
    let tv_layout = TvLayout::new(shape.to_vec(), [Step::new(WARPGROUP, mode, 1)], [iterations]);
    let indices = remade(outline, outline.inputs(load)[0], &tv_layout, replay, group);
    let stage = &producer_stage.stage().of(stages);
    for (iteration, index) in indices.values.nodes().into_iter().enumerate() {
        let line = group.thread() + iteration * WARPGROUP;
        let exists = line.lt(shape[mode]);
        let source = checked(index, exists, &view, mode);
        let first_line = group.warp().index() * WARP + iteration * WARPGROUP;
        trace::when(first_line.lt(shape[mode]).node(), || {
            fetch_lines(&group.warp(), runs, (&view.retyped(), source), (stage, first_line), producer_stage);
        });
    }
}

/// Each lane has the `source` of one line of the stage, from `first_line` on. That of "none" is the end of the view.
#[device]
fn fetch_lines(
    warp: &Group,
    runs: Runs,
    (view, source): (&In<Untyped>, Val<usize>),
    (stage, first_line): (&Shared<Untyped>, Val<usize>),
    producer_stage: &ProducerStage,
) {
    let Runs { mode, len } = runs;
    // The lanes whose lines are not where they would be in a run of `len`, and whether a lane's own run has none of those.
    let strays_of = |len: usize| {
        let leader = instr::shuffle(source, warp.lane() / len * len);
        instr::ballot(source != (leader == view.dim(mode)).select(leader, leader / len * len + warp.lane() % len))
    };
    let is_whole = |strays: Val<u32>, len: usize, lane: Val<usize>| {
        (strays >> (lane / len * len) as u32) & (u32::MAX >> (WARP - len)) == 0
    };
    let (strays, lines) = (strays_of(len), stage.extents()[mode]);
    for run in 0..WARP / len {
        let (number, first) = (first_line / len + run, instr::shuffle(source, run * len));
        if (number < lines / len) & is_whole(strays, len, (run * len).into()) {
            if instr::elect() {
                producer_stage.load_into(&runs.part(view, len, first / len), &runs.part(stage, len, number));
            }
        }
    }
    // A run that is broken, as a sequence's last page is, goes in the shortest runs, and what is left of those in lines.
    if strays != 0 {
        let line = first_line + warp.lane();
        let is_left = (line < lines) & !is_whole(strays, len, warp.lane());
        let is_short_run =
            if len > SHORTEST_RUN { is_whole(strays_of(SHORTEST_RUN), SHORTEST_RUN, warp.lane()) } else { false };
        for (len, is_taken) in [(SHORTEST_RUN, is_short_run), (1, !is_short_run)] {
            if is_left & is_taken & (warp.lane() % len == 0) {
                producer_stage.load_into(&runs.part(view, len, source / len), &runs.part(stage, len, line / len));
            }
        }
    }
}
