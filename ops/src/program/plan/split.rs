//! Split-K: cutting the loop that sums a tile among several blocks. The last of them to finish goes on with the whole sum.

use warploom_codegen::ir::{Op, Scalar};
use warploom_codegen::lang::{Val, require};
use warploom_codegen::trace::Node;
use warploom_layout::DType;

use super::{Staging, TvLayouts};
use crate::program::outline::{Event, Outline, Position, Variable};
use crate::record::{Domain, Kind};

const MAX_SPLITS: usize = 1024;

pub(crate) struct Split {
    pub(crate) position: Position,
    pub(crate) steps: Val<usize>,
    pub(crate) sum: Variable,
    pub(crate) most: usize,
}

impl Split {
    pub(super) fn new(
        outline: &Outline,
        staging: &Staging,
        tv_layouts: &TvLayouts,
        hint: Option<usize>,
    ) -> Option<Self> {
        let most = hint.unwrap_or(1);
        require((1..=MAX_SPLITS).contains(&most), format_args!("a hint gives 1 to {MAX_SPLITS} splits"));
        let split = (most > 1).then(|| Split::find(outline, staging, tv_layouts, most))?;
        split.map_err(|why| require(false, format_args!("splits are hinted, and {why}"))).ok()
    }

    fn find(outline: &Outline, staging: &Staging, tv_layouts: &TvLayouts, most: usize) -> Result<Self, &'static str> {
        let tiles = outline.tile_loop.as_ref().filter(|tiles| matches!(tiles.domain, Domain::Dense(_)));
        let iteration = outline.span(tiles.ok_or("only a loop over `tiles_of` has them")?.position);
        let is_sum = |&at: &Position| {
            outline.places[at].parent == Some(iteration.start)
                && outline.counts_by_one(at)
                && outline.span(at).any(|at| outline.variable(at).is_some())
        };
        let position =
            iteration.clone().find(is_sum).ok_or("no `for` in it counts up by one, with no exit, and sums a tile")?;
        let (span, &Op::For { start, end, .. }) = (outline.span(position), outline.op(position)) else {
            unreachable!("it counts")
        };
        let bounds = [start, end].map(Node::of);
        let is_known = bounds.iter().all(|bound| bound.is_from_host() && bound.ty() == DType::U64);
        is_known.then_some(()).ok_or("its loop's bounds are not `usize`s that the host knows")?;
        let is_quiet = !(iteration.start..span.end).any(|at| outline.has_effect(at));
        is_quiet.then_some(()).ok_or("an iteration has effects before its sum is complete")?;
        let is_loaded_within = staging.loads.range(iteration).all(|(load, _)| span.contains(load));
        is_loaded_within.then_some(()).ok_or("an iteration has products outside its loop")?;

        let carries = |at: Position| match outline.op(at) {
            Op::Write { register, .. } => Some(register.array).filter(|&array| !outline.declares(array, span.clone())),
            _ => None,
        };
        let carried: Vec<_> = span.clone().filter_map(carries).collect();
        let is_whole = |sum: Variable| tv_layouts.of_variable(sum).value_count().is_multiple_of(4);
        match carried[..] {
            [sum] if only_grows(outline, sum, position) && is_whole(sum) => {
                let [start, end] = bounds.map(Val::<usize>::from_node);
                Ok(Split { position, steps: end.saturating_sub(start), sum, most })
            }
            _ => {
                Err("its loop does more than add to one tile of f32, which has a multiple of 4 elements in each thread")
            }
        }
    }
}

/// Whether all that the loop does with the variable is `sum += ..`, in f32.
fn only_grows(outline: &Outline, sum: Variable, position: Position) -> bool {
    let events: Vec<_> = outline.touches(sum, outline.span(position)).map(|at| outline.places[at].event).collect();
    let [Event::Read(_, old), Event::Write(_, new)] = events[..] else { return false };
    let adder = outline.definitions[new];
    let is_term = match (outline.kind(adder), outline.elementary(adder)) {
        (Kind::Dot, _) => outline.inputs(adder).get(2) == Some(&old),
        (_, Some((Scalar::Add, terms))) => (terms[0] == old) != (terms[1] == old),
        (_, Some((Scalar::MulAdd, terms))) => terms[2] == old && !terms[..2].contains(&old),
        _ => false,
    };
    is_term && outline.uses[old] == [adder] && outline.uses[new].len() == 1 && outline.tiles[new].ty == DType::F32
}
