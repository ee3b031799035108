//! A gather from pages, whose indices mostly come in runs. A warp looks at one index in each lane: TMA fetches each run that
//! is whole, and `cp.async` the lines of any other.

use warploom_codegen::lang::untyped::Untyped;
use warploom_codegen::lang::{In, Shared, Val, instr, rolled};
use warploom_codegen::trace::{self, Replay};
use warploom_macros::device;

use super::fetch::remade;
use crate::group::{WARP, WARPGROUP};
use crate::held::{Spread, Step, checked};
use crate::program::outline::{Outline, Position};
use crate::program::plan::{Runs, view_of};
use crate::{Filling, Group};

/// Starts the copies of the gather at `load`. A warpgroup calls it.
pub(super) fn fetch_runs(
    (outline, load, replay): (&Outline, Position, &Replay),
    runs @ Runs { mode, .. }: Runs,
    (group, filling): (&Group, &Filling),
    stages: &Shared<Untyped>,
) {
    let view = view_of(outline, load).expect("only loads are staged").with_nodes(&mut |node| replay.node(node));
    let shape = outline.shape(outline.results(load)[0]);
    let turns = Step::new(shape[mode].div_ceil(WARPGROUP), mode, WARPGROUP);
    let spread = Spread::new(shape.to_vec(), [Step::new(WARPGROUP, mode, 1)], [turns]);
    let indices = remade(outline, outline.inputs(load)[0], &spread, replay, group);
    let stage = &filling.stage().of(stages);
    for (turn, index) in indices.values.nodes().into_iter().enumerate() {
        let line = group.thread() + turn * WARPGROUP;
        let exists = line.lt(shape[mode]);
        let source = checked(index, exists, &view, mode);
        let first_line = group.warp().index() * WARP + turn * WARPGROUP;
        trace::when(first_line.lt(shape[mode]).node(), || {
            fetch_lines(&group.warp(), runs, (&view.retyped(), source), (stage, first_line), filling);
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
    filling: &Filling,
) {
    let Runs { mode, len } = runs;
    let leader = instr::shuffle(source, warp.lane() / len * len);
    let expected = (leader == view.dim(mode)).select(leader, leader / len * len + warp.lane() % len);
    let strays = instr::ballot(source != expected);
    for run in 0..WARP / len {
        let (number, first) = (first_line / len + run, instr::shuffle(source, run * len));
        if number < stage.extents()[mode] / len {
            if strays & (u32::MAX >> (WARP - len) << (run * len)) == 0 {
                if instr::elect() {
                    filling.load_into(&runs.part(view, len, first / len), &runs.part(stage, len, number));
                }
            } else {
                for line in rolled(0..len) {
                    let source = runs.part(view, 1, instr::shuffle(source, run * len + line));
                    warp.copy_share_async(&source, &runs.part(stage, 1, number * len + line), 0, 1);
                }
            }
        }
    }
    // Strays are rare, so this warp hands them to the async proxy, and the warps that compute need no fence.
    if strays != 0 {
        instr::cp_async_commit();
        instr::cp_async_wait(0);
        instr::proxy_fence();
    }
}
