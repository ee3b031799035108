//! Loads and stores of tiles.

use warploom_codegen::lang::InOut;
use warploom_codegen::lang::untyped::{AnyTensor, Untyped};
use warploom_codegen::trace;

use super::consumer::Consumer;
use crate::Tile;
use crate::program::outline::Position;
use crate::program::plan::{BufferedStore, Loader};
use crate::record::Kind;
use crate::register_tile::{Grain, Indices, RegisterTile, TvLayout, Write};

/// Memory moves in sectors of this size, so a warp that reaches less of a line wastes the rest.
const SECTOR_BITS: usize = 256;
const VECTOR_BITS: usize = 128;

fn in_vectors(view: &AnyTensor, elements: usize) -> String {
    match elements * view.dtype().bits() as usize {
        bits @ 16.. if elements > 1 => format!("in vectors of {} bytes", bits / 8),
        _ => "element by element".to_owned(),
    }
}

/// Notes where it is the tensor that keeps vectors short.
fn note_alignment(view: &AnyTensor, shape: &[usize], grain: Grain) {
    let (bits, what) = (view.dtype().bits() as usize, view.describe());
    let could_be = (1 << shape[grain.mode].trailing_zeros()).min(VECTOR_BITS / bits);
    match view.contiguous_mode() {
        None if shape.iter().all(|&extent| extent > 1) => {
            trace::note(format!("no mode of this view of {what} is contiguous"), true, true)
        }
        Some(_) if grain.vector < could_be => {
            trace::note(
                format!("these lines of {what} are not known to start and end at multiples of 16 bytes"),
                true,
                true,
            );
        }
        _ => {}
    }
}

impl Consumer<'_> {
    /// Notes what an operation does, and why that is not faster.
    pub(super) fn note(&self, position: Position, text: String) {
        trace::note(text, true, false);
        self.plan.obstacles.get(&position).into_iter().for_each(|why| trace::note(why.clone(), true, true));
    }

    pub(super) fn load(&mut self, position: Position) {
        let (outline, plan, replay) = (self.outline, self.plan, self.walk.replay);
        let (Kind::Load { view, fill, indexed_mode }, tile) = (outline.kind(position), outline.results(position)[0])
        else {
            return;
        };
        let what = format!("load {} {:?} of {}", view.dtype(), outline.shape(tile), view.describe());
        let Some(tv_layout) = plan.tv_layouts.of(tile) else {
            let ring = plan.batches.iter().find(|batch| batch.loads.contains(&position)).map(|batch| batch.ring);
            let stages = ring.map_or(plan.stages, |ring| ring.map_or(1, |ring| plan.stages_of(&plan.rings[ring])));
            let loader = match plan.staging.loads[&position].loader {
                Loader::Tma => "by TMA",
                Loader::Runs(_) => "by TMA, in one copy where its indices come in runs",
                Loader::Multicast => "by TMA, multicast",
                Loader::Copy
                    if view.async_vector_len(plan.staging.loads[&position].contiguous)
                        * view.dtype().bits() as usize
                        >= 32 =>
                {
                    "by cp.async"
                }
                Loader::Copy => "through registers",
            };
            self.note(position, format!("{what}: {loader}, {stages} {}", if stages == 1 { "stage" } else { "stages" }));
            return self.start_batch(position);
        };
        let grain = Grain::indexed(view, *indexed_mode);
        self.note(position, format!("{what}: into registers, {}", in_vectors(view, tv_layout.vector(grain))));
        note_alignment(view, &tv_layout.shape, Grain::of(view));
        let indices = outline
            .inputs(position)
            .first()
            .map(|&tile| self.in_layout(tile, &tv_layout.broadcast_from(outline.shape(tile))));
        let indices = indexed_mode.zip(indices.as_ref()).map(|(mode, tile)| Indices { mode, tile });
        let held = RegisterTile::load(
            self.group,
            tv_layout,
            &view.with_nodes(&mut |node| replay.node(node)),
            replay.node(*fill),
            indices,
        );
        self.define(tile, held);
    }

    pub(super) fn store(&mut self, position: Position) {
        let (outline, plan, replay) = (self.outline, self.plan, self.walk.replay);
        let (Kind::Store { view, write, indexed_mode }, inputs) = (outline.kind(position), outline.inputs(position))
        else {
            return;
        };
        let (view, shape) =
            (view.with_nodes(&mut |node| replay.node(node)).masked(self.walk.has_tile()), outline.shape(inputs[0]));
        let verb = if *write == Write::Overwrite { "store" } else { "add" };
        let what = format!("{verb} {} {shape:?} to {}", view.dtype(), view.describe());
        if let (Some(store), Some(tv_layout)) = (plan.buffered_stores.get(&position), plan.tv_layouts.of(inputs[0])) {
            let how = store.obstacle.map_or("by TMA, while the warps go on", |_| "in pieces, through shared memory");
            self.note(position, format!("{what}: {how}"));
            store.obstacle.into_iter().for_each(|why| trace::note(format!("TMA cannot store it: {why}"), true, true));
            let held = self.in_layout(inputs[0], tv_layout);
            return self.store_in_pieces(store, &held, &view.retyped());
        }
        let (grain, bits) = (Grain::indexed(&view, *indexed_mode), view.dtype().bits() as usize);
        let coalesced = self.any_tv_layout(shape, Some(grain));
        let suits = |tv_layout: &&TvLayout| {
            let is_whole = tv_layout.run_of_warp(grain) >= coalesced.run_of_warp(grain).min(SECTOR_BITS / bits);
            (is_whole || !plan.coalesces_stores) && (bits >= 8 || tv_layout.vector(grain) == grain.vector)
        };
        let tv_layout = plan.tv_layouts.of(inputs[0]).filter(suits).unwrap_or(&coalesced);
        let held =
            if self.values[inputs[0]].is_some() { self.held(inputs[0]) } else { self.in_layout(inputs[0], tv_layout) };
        let way = if held.tv_layout.has_values_of(tv_layout) { "from registers" } else { "through shared memory" };
        self.note(position, format!("{what}: {way}, {}", in_vectors(&view, tv_layout.vector(grain))));
        note_alignment(&view, shape, Grain::of(&view));
        let indices = inputs.get(1).map(|&tile| self.in_layout(tile, &tv_layout.broadcast_from(outline.shape(tile))));
        let (held, indices) =
            (held.arranged(tv_layout), indexed_mode.zip(indices.as_ref()).map(|(mode, tile)| Indices { mode, tile }));
        // ptxas makes a branch of each atomic that has a mask, so a tile that no edge cuts has code of its own.
        match (*write == Write::AddAtomically && indices.is_none()).then(|| view.without_edges()).flatten() {
            Some((is_whole, whole)) => {
                trace::when(is_whole.node(), || held.write(&whole, *write, None));
                trace::when((!is_whole).node(), || held.write(&view, *write, None));
            }
            None => held.write(&view, *write, indices),
        }
    }

    fn store_in_pieces(&self, how: &BufferedStore, held: &RegisterTile, view: &InOut<Untyped>) {
        let ((sharers, store), plan) = (&self.stores[&how.buffers], &self.plan.store_buffers[how.buffers]);
        let groups = self.group.size() / plan.threads;
        let [rows, columns] = [0, 1].map(|mode| plan.slab.shape[mode]);
        for slab in 0..held.shape()[0] / (rows * groups) {
            let own =
                RegisterTile::new(sharers, plan.slab.clone(), &held.part([rows * groups, columns], [slab, 0]).values);
            let (own, place) =
                (Tile::<Untyped>::from(own), view.tile((rows, columns), (sharers.index() + slab * groups, 0)));
            if how.obstacle.is_none() { store.store(&own, &place) } else { store.store_without_tma(&own, &place) }
        }
    }
}
