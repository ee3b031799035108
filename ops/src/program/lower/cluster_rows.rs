//! A program whose tiles the blocks of a cluster hold together. The cluster stands for one block of the program's grid.

use warploom_codegen::ir::{Mention, Op, Statement};
use warploom_codegen::lang::untyped::{Untyped, from_word, to_word, untyped_smem};
use warploom_codegen::lang::{In, Val, grid_of_clusters, instr};
use warploom_codegen::trace::{self, Replay};
use warploom_layout::Layout;

use crate::group::WARP;
use crate::program::dependence::Dependence;
use crate::program::outline::{Event, Outline, Position};
use crate::program::plan::{Plan, view_of};
use crate::record::Kind;
use crate::register_tile::{RegisterTile, TvLayout};
use crate::{Cluster, Group, PendingReduce};

/// More results of warps than this pass through temporary memory.
const MAX_MAILED_BYTES: usize = 2 << 10;

pub(super) struct ClusterBlock {
    /// All the cluster's threads.
    pub(super) group: Group,
    cluster: Cluster,
    pending_reduce: PendingReduce,
    /// The blocks of the program's own `grid`, and the recorded index of one.
    grid: Option<[Val<usize>; 2]>,
}

/// Whether the statement is a reduction that runs at most once.
pub(super) fn reduces_once(outline: &Outline, position: Position) -> bool {
    matches!(outline.kind(position), Kind::Reduce { .. }) && outline.sequential_loop_round(position).is_none()
}

impl ClusterBlock {
    pub(super) fn new(outline: &Outline, plan: &Plan, block: &Group) -> Self {
        let (cluster, receive_barriers) =
            (block.cluster(plan.blocks_per_row), outline.positions().filter(|&at| reduces_once(outline, at)));
        let (grid, pending_reduce) =
            (trace::has_grid().then(grid_of_clusters), cluster.start_reduce_with(receive_barriers.count()));
        let this = ClusterBlock { group: cluster.threads(), cluster, pending_reduce, grid };
        this.prefetch(outline, plan);
        this
    }

    /// Has `replay` take this cluster for a block of the grid.
    pub(super) fn bind(&self, replay: &Replay) {
        self.grid.iter().for_each(|&[_, index]| replay.bind(index.node().id(), (index / self.cluster.size()).node()));
    }

    /// Prefetches the rows of a later cluster, where only its index decides which they are.
    fn prefetch(&self, outline: &Outline, plan: &Plan) {
        let Some([count, index]) = self.grid else { return };
        let mut unknown = Vec::new();
        for op in outline.positions().map(|at| outline.op(at)).filter(|op| !matches!(op, Op::Assume { .. })) {
            op.mentions(&mut |mention| {
                unknown.extend(if let Mention::Result(value) = mention { Some(value) } else { None })
            });
        }
        let dependence = Dependence::new(outline, outline.positions(), &unknown);
        let top_level = outline.body.iter().map(|statement| outline.position(statement));
        let reached = Vec::from_iter(top_level.take_while(|&at| !outline.can_skip_end_of(at)));
        let row_of = |&load: &Position| {
            let view = view_of(outline, load).filter(|_| outline.inputs(load).is_empty())?;
            let (mode, len) = (view.contiguous_mode()?, view.extents().iter().product::<usize>());
            let is_row =
                view.extents()[mode] == len && len >= self.group.size() && len.is_multiple_of(plan.blocks_per_row);
            (is_row && view.can_prefetch(mode) && !dependence.has_load(outline, load)).then_some((view, mode, len))
        };
        let rows = Vec::from_iter(reached.iter().filter_map(row_of));
        let bytes: usize = rows.iter().map(|(view, _, len)| len * view.dtype().bits() as usize / 8).sum();
        let later = index / plan.blocks_per_row + Cluster::prefetch_distance(bytes);
        let is_first = (self.group.thread() % (plan.warps * WARP)).eq(0);
        trace::when((is_first & later.lt(count) & (bytes > 0)).node(), || {
            let replay = Replay::default();
            replay.bind(index.node().id(), later.min(count.max(1) - 1).node());
            let assumed = reached
                .iter()
                .filter(|&&at| matches!(outline.op(at), Op::Assume { .. }) && !dependence.has_statement(at));
            assumed.for_each(|&at| replay.statement(outline.places[at].statement, &mut |_| ()));
            for &(view, mode, len) in &rows {
                let view: In<Untyped> = view.with_nodes(&mut |node| replay.node(node)).retyped();
                let row = view.slice(Vec::from_iter((0..view.rank()).map(|other| (other != mode).then_some(0))));
                instr::bulk_prefetch(&row.tile(len / plan.blocks_per_row, self.cluster.rank()));
            }
        });
    }

    /// Has `emit` emit the program's body. Only its first loads come before the other blocks are known to have started.
    pub(super) fn start(outline: &Outline, body: &[Statement], mut emit: impl FnMut(&[Statement])) {
        let is_alone = |statement: &&Statement| {
            let at = outline.position(statement);
            let is_plain = statement.op.blocks().next().is_none() && outline.exit_target(at).is_none();
            let has_no_input = outline.places[at].event == Event::Dead || outline.inputs(at).is_empty();
            is_plain && has_no_input && !outline.has_effect(at) && outline.orderings(at).is_empty()
        };
        let (first, rest) = body.split_at(body.iter().take_while(is_alone).count());
        emit(first);
        instr::cluster_wait();
        emit(rest);
    }

    /// The warps' results of a reduction, in the TV layout `lines`. They travel with no fence if an mbarrier is left for them.
    pub(super) fn gathered(&self, partial: &[RegisterTile], lines: &TvLayout) -> Vec<RegisterTile> {
        let words = Vec::from_iter(partial.iter().map(|tile| tile.map_nodes(to_word)));
        let size: usize = lines.shape.iter().product();
        let bytes = words.iter().map(|tile| size * tile.ty().bits() as usize / 8).sum();
        let mut buffers = Vec::new();
        let is_mailed = bytes <= MAX_MAILED_BYTES
            && self.pending_reduce.exchange(bytes, |barrier| {
                buffers
                    .extend(words.iter().map(|tile| untyped_smem(tile.ty(), Layout::col_major(tile.shape()).into())));
                words.iter().zip(&buffers).for_each(|(tile, buffer)| tile.send(buffer, barrier));
            });
        let read = |(tile, buffer): (&RegisterTile, _)| {
            RegisterTile::read(&self.group, lines, buffer).map_nodes(|word| from_word(tile.ty(), word))
        };
        match is_mailed {
            true => partial.iter().zip(&buffers).map(read).collect(),
            false => partial.iter().map(|tile| tile.arranged(lines)).collect(),
        }
    }
}
