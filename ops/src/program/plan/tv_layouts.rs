//! Which thread holds which element of each tile.
//!
//! A TV layout flows from a seed through the operations that keep it. Products' results are seeded first, then their
//! operands, and then the largest tiles that are left, so that they move to and from memory in whole lines. Where two
//! TV layouts meet, the lowering converts.

use std::collections::VecDeque;

use rustc_hash::FxHashMap;
use warploom_codegen::ir::Op;
use warploom_layout::Operand;

use super::Staging;
use crate::program::outline::{Event, Outline, Position, Variable};
use crate::record::{Kind, TileId};
use crate::register_tile::{Grain, Multiplier, Product, TvLayout};

/// A longer chain of operations is worth registers.
const MAX_RECOMPUTED_DEPTH: usize = 32;

pub(crate) struct TvLayouts {
    /// For each tile, and then for each variable.
    chosen: Vec<Option<TvLayout>>,
    variables: FxHashMap<Variable, (usize, TileId)>,
    /// For the tiles that are made of constants and coordinates alone, the length of the chain that makes them.
    depths: Vec<Option<usize>>,
}

/// How one TV layout follows from another.
enum Flow {
    /// To a tile of this shape, which broadcasts to the other's.
    Broadcast(Vec<usize>),
    Reduce(usize),
    Scan(usize),
    Halve(usize),
    Reindex(Vec<Option<usize>>),
    /// With the rank of the input.
    BeforeReindex(Vec<Option<usize>>, usize),
    Window(Vec<usize>, Vec<usize>),
}

impl Flow {
    fn apply(&self, tv_layout: &TvLayout) -> Option<TvLayout> {
        match self {
            Flow::Broadcast(shape) => Some(tv_layout.broadcast_from(shape)),
            Flow::Reduce(mode) => Some(tv_layout.collapsed(*mode)),
            Flow::Scan(mode) => Some(tv_layout.binary_along(*mode)),
            Flow::Halve(mode) => Some(tv_layout.halved(*mode)),
            Flow::Reindex(order) => Some(tv_layout.without_padding_outside(order).reindexed(order)),
            Flow::BeforeReindex(order, rank) => Some(tv_layout.before_reindexing(order, *rank)),
            Flow::Window(origin, shape) => tv_layout.window(origin, shape),
        }
    }
}

impl TvLayouts {
    pub(super) fn new(
        outline: &Outline,
        staging: &Staging,
        products: &FxHashMap<Position, Product>,
        threads: usize,
    ) -> Self {
        let count = outline.tiles.len();
        let mut this = TvLayouts { chosen: Vec::new(), variables: FxHashMap::default(), depths: vec![None; count] };
        for position in outline.positions() {
            if let Event::Write(variable, tile) = outline.places[position].event {
                let node = count + this.variables.len();
                this.variables.entry(variable).or_insert((node, tile));
            }
            this.note_depth(outline, position);
        }
        this.chosen = vec![None; count + this.variables.len()];
        // What is recomputed, or read from a stage, takes whatever TV layout each use wants.
        let is_held: Vec<_> =
            (0..count).map(|tile| !this.is_recomputed(tile) && staging.load_of(tile).is_none()).collect();
        let flows = this.flows(outline, &|node| is_held.get(node) != Some(&false));
        let seed = |this: &mut Self, seeds: Vec<(usize, TvLayout)>| {
            this.flood(&flows, seeds.into_iter().filter(|&(node, _)| is_held.get(node) != Some(&false)).collect());
        };

        seed(
            &mut this,
            outline.dots().map(|dot| (outline.results(dot)[0], products[&dot].tv_layout(Operand::C))).collect(),
        );
        for dot in
            outline.dots().filter(|dot| matches!(products[dot].multiplier, Multiplier::Wgmma | Multiplier::MmaSync))
        {
            let (product, inputs) = (&products[&dot], outline.inputs(dot));
            let b = product.tv_layout(Operand::B).reindexed(&[Some(1), Some(0)]);
            let b = (product.multiplier == Multiplier::MmaSync).then_some((inputs[1], b));
            seed(&mut this, [(inputs[0], product.tv_layout(Operand::A))].into_iter().chain(b).collect());
        }
        let mut rest: Vec<_> = outline.positions().flat_map(|position| grains(outline, staging, position)).collect();
        rest.sort_by_key(|&(tile, grain)| {
            std::cmp::Reverse((outline.shape(tile).iter().product::<usize>(), grain.map(|it| it.vector)))
        });
        for (tile, grain) in rest {
            if this.chosen[tile].is_none() {
                let shape = outline.shape(tile);
                seed(
                    &mut this,
                    vec![(tile, TvLayout::by_warps(shape, threads, grain.unwrap_or(Grain::last_mode(shape))))],
                );
            }
        }
        this
    }

    fn note_depth(&mut self, outline: &Outline, position: Position) {
        let is_pure = match outline.kind(position) {
            Kind::Map { function, .. } => {
                function.body().iter().all(|statement| matches!(statement.op, Op::Tentative(_)))
            }
            kind => matches!(kind, Kind::Reindex(_)),
        };
        let deepest =
            outline.inputs(position).iter().try_fold(0, |deepest, &input| Some(self.depths[input]?.max(deepest)));
        let depth = deepest.filter(|&depth| is_pure && depth < MAX_RECOMPUTED_DEPTH).map(|depth| depth + 1);
        outline.results(position).iter().for_each(|&result| self.depths[result] = depth);
    }

    /// For each tile and variable, where its TV layout goes.
    fn flows(&self, outline: &Outline, is_held: &dyn Fn(usize) -> bool) -> Vec<Vec<(usize, Flow)>> {
        let mut flows: Vec<Vec<_>> = self.chosen.iter().map(|_| Vec::new()).collect();
        let mut add = |from: usize, to: usize, flow| flows[from].extend(is_held(to).then_some((to, flow)));
        for position in outline.positions() {
            let (inputs, results) = (outline.inputs(position), outline.results(position));
            let mut meet = |whole: usize, part: usize, shapes: [&[usize]; 2]| {
                add(whole, part, Flow::Broadcast(shapes[1].to_vec()));
                if shapes[0] == shapes[1] {
                    add(part, whole, Flow::Broadcast(shapes[0].to_vec()));
                }
            };
            let mut meet_tiles =
                |whole: TileId, part: TileId| meet(whole, part, [whole, part].map(|tile| outline.shape(tile)));
            match (outline.kind(position), outline.places[position].event) {
                (_, Event::Read(variable, tile) | Event::Write(variable, tile)) => {
                    meet(self.variables[&variable].0, tile, [outline.shape(tile); 2])
                }
                (Kind::Map { .. }, _) => results
                    .iter()
                    .for_each(|&result| inputs.iter().chain(results).for_each(|&other| meet_tiles(result, other))),
                (Kind::Dot, _) => inputs[2..].iter().for_each(|&addend| meet_tiles(results[0], addend)),
                (Kind::Load { .. }, _) => inputs.iter().for_each(|&indices| meet_tiles(results[0], indices)),
                (Kind::Store { .. }, _) => inputs[1..].iter().for_each(|&indices| meet_tiles(inputs[0], indices)),
                (kind @ (Kind::Reduce { mode, .. } | Kind::Scan { mode, .. } | Kind::Sort { mode }), _) => {
                    inputs[1..].iter().for_each(|&other| meet_tiles(inputs[0], other));
                    let flow =
                        || if matches!(kind, Kind::Reduce { .. }) { Flow::Reduce(*mode) } else { Flow::Scan(*mode) };
                    results.iter().for_each(|&result| add(inputs[0], result, flow()));
                }
                (Kind::Deinterleave { mode }, _) => {
                    results.iter().for_each(|&result| add(inputs[0], result, Flow::Halve(*mode)))
                }
                (Kind::Reindex(order), _) => {
                    add(results[0], inputs[0], Flow::BeforeReindex(order.clone(), outline.shape(inputs[0]).len()));
                    add(inputs[0], results[0], Flow::Reindex(order.clone()));
                }
                (Kind::Window { origin }, _) => {
                    add(inputs[0], results[0], Flow::Window(origin.clone(), outline.shape(results[0]).to_vec()))
                }
                _ => {}
            }
        }
        flows
    }

    /// Nearest first, so that between two seeds each keeps its own neighbours.
    fn flood(&mut self, flows: &[Vec<(usize, Flow)>], mut pending: VecDeque<(usize, TvLayout)>) {
        while let Some((node, tv_layout)) = pending.pop_front() {
            if self.chosen[node].is_none() {
                let open = flows[node].iter().filter(|(to, _)| self.chosen[*to].is_none());
                pending.extend(open.filter_map(|(to, flow)| Some((*to, flow.apply(&tv_layout)?))));
                self.chosen[node] = Some(tv_layout);
            }
        }
    }

    /// About the most registers that a thread's tiles take at once: the variables, and the tiles that are used twice.
    pub(crate) fn registers_kept(&self, outline: &Outline) -> usize {
        let words = |tv_layout: &TvLayout, tile: TileId| {
            (tv_layout.value_count() * outline.tiles[tile].ty.bits() as usize).div_ceil(32)
        };
        let mut changes = vec![0isize; outline.places.len() + 1];
        let mut keep = |span: std::ops::Range<Position>, words: usize| {
            changes[span.start] += words as isize;
            changes[span.end] -= words as isize;
        };
        for (&variable, &(_, model)) in &self.variables {
            let touches: Vec<_> = outline.touches(variable, outline.positions()).collect();
            keep(touches[0]..touches[touches.len() - 1], words(self.of_variable(variable), model));
        }
        for (tile, uses) in outline.uses.iter().enumerate().filter(|(_, uses)| uses.len() > 1) {
            let made = outline.definitions[tile];
            if let (Some(tv_layout), None) = (self.of(tile), outline.variable(made)) {
                keep(made..outline.places[outline.beside(made, uses[uses.len() - 1])].end, words(tv_layout, tile));
            }
        }
        changes
            .iter()
            .scan(0, |kept, change| {
                *kept += change;
                Some(*kept as usize)
            })
            .max()
            .unwrap_or(0)
    }

    /// Whether each use computes the tile afresh, in the TV layout that it wants.
    pub(crate) fn is_recomputed(&self, tile: TileId) -> bool {
        self.depths[tile].is_some()
    }

    /// For a tile that has registers of its own.
    pub(crate) fn of(&self, tile: TileId) -> Option<&TvLayout> {
        self.chosen[tile].as_ref()
    }

    /// If the registers are a variable's, one of the tiles that it is given.
    pub(crate) fn model_of(&self, variable: Variable) -> Option<TileId> {
        self.variables.get(&variable).map(|&(_, model)| model)
    }

    pub(crate) fn of_variable(&self, variable: Variable) -> &TvLayout {
        self.chosen[self.variables[&variable].0].as_ref().expect("a variable has the TV layout of what is read from it")
    }
}

/// The tiles that the statement makes or stores, each with the grain of the memory that it comes from or goes to.
fn grains(outline: &Outline, staging: &Staging, position: Position) -> Vec<(TileId, Option<Grain>)> {
    let (inputs, results) = (outline.inputs(position), outline.results(position));
    match outline.kind(position) {
        Kind::Load { view, indexed_mode, .. } => vec![(results[0], Some(Grain::indexed(view, *indexed_mode)))],
        Kind::Store { view, indexed_mode, .. } => vec![(inputs[0], Some(Grain::indexed(view, *indexed_mode)))],
        kind => {
            let is_like_input =
                |input: TileId| matches!(kind, Kind::Map { shape, .. } if shape == outline.shape(input));
            let grain = inputs.iter().filter(|&&input| is_like_input(input)).find_map(|&input| staging.grain_of(input));
            results.iter().map(|&result| (result, grain)).collect()
        }
    }
}
