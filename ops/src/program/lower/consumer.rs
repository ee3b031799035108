//! The warps that hold the tiles. They replay the whole program: its scalars in every thread, and its effects in one.

use std::rc::Rc;

use rustc_hash::FxHashMap;
use warploom_codegen::ir::{Mention, Op, Statement};
use warploom_codegen::lang::untyped::Untyped;
use warploom_codegen::lang::{Shared, Val};
use warploom_codegen::trace::{self, Node, Replay};

use warploom_layout::DType;

use super::Context;
use super::buffers::ExchangeBuffers;
use super::cluster_rows::{ClusterBlock, reduces_once};
use super::hazards::Hazards;
use super::multistage::Copies;
use super::overlap::Postponed;
use super::products::InFlight;
use super::tensor_memory::TensorMemory;
use super::values::Value;
use super::walk::Walk;
use crate::group::WARP;
use crate::program::failures::asserts_on_elements;
use crate::program::outline::{Event, Outline, Position, Variable};
use crate::program::plan::Plan;
use crate::record::Kind;
use crate::register_tile::{RegisterTile, Step, TvLayout, guarded};
use crate::{Group, PartialSums, Tile, TileStore, Turns};

pub(super) struct Consumer<'a> {
    pub(super) outline: &'a Outline<'a>,
    pub(super) plan: &'a Plan,
    pub(super) walk: Rc<Walk<'a>>,
    pub(super) group: &'a Group,
    /// For each tile that has been made in registers.
    pub(super) values: Vec<Option<Value>>,
    pub(super) variables: FxHashMap<Variable, RegisterTile>,
    /// The current stage of each load that has one.
    pub(super) stages: FxHashMap<Position, Shared<Untyped>>,
    /// The owners of the shared memory above `shared_base`, each with where its own ends.
    pub(super) allocations: Vec<(Position, usize)>,
    pub(super) shared_base: usize,
    /// The copies that go between the steps of a product.
    pub(super) copies: FxHashMap<Position, Copies>,
    pub(super) in_flight: Option<InFlight>,
    /// The operands of the last step along K of each product that lags behind.
    pub(super) delayed_steps: FxHashMap<Position, [RegisterTile; 2]>,
    pub(super) tensor_memory: Option<TensorMemory>,
    pub(super) postponed: Option<Postponed>,
    /// The warpgroups' order at the tensor cores, in loops whose products overlap their arithmetic.
    pub(super) turns: Option<Turns>,
    /// The buffers that exist, by their numbers in the plan.
    pub(super) stores: FxHashMap<usize, (Group, TileStore<Untyped>)>,
    pub(super) exchanges: FxHashMap<usize, ExchangeBuffers>,
    partial_sums: Option<PartialSums>,
    pub(super) hazards: Hazards,
}

/// Notes how far apart the threads are that hold a line.
fn note_line(operation: &str, tile: &RegisterTile, mode: usize) {
    let (mut threads, mut span) = (1, 1);
    for step in &tile.tv_layout.threads {
        threads *= step.extent;
        span = if step.is_along(mode) { threads } else { span };
    }
    let how = match span {
        1 => "within threads",
        ..=WARP => "within warps",
        _ => "across warps, through shared memory",
    };
    trace::note(format!("{operation} {:?} along mode {mode}: {how}", tile.shape()), true, false);
}

impl Consumer<'_> {
    pub(super) fn run(context: Context, group: &Group) {
        let (Context { outline, plan, .. }, replay) = (context, Replay::default());
        context.cluster_block.iter().for_each(|cluster_block| cluster_block.bind(&replay));
        let walk = Rc::new(Walk::new(context, &replay));
        let partial_sums = plan.split.as_ref().zip(context.schedule.works()).map(|(split, works)| {
            let acc = RegisterTile::unwritten(group, plan.tv_layouts.of_variable(split.sum).clone(), DType::F32);
            PartialSums::new(works, &Tile::from(acc), 0.into(), 1)
        });
        let tensor_memory = context.tensor_memory.map(|columns| TensorMemory::new(outline, plan, group, columns));
        let mut this = Consumer {
            outline,
            plan,
            walk: walk.clone(),
            group,
            values: outline.tiles.iter().map(|_| None).collect(),
            variables: FxHashMap::default(),
            stages: FxHashMap::default(),
            allocations: Vec::new(),
            shared_base: 0,
            copies: FxHashMap::default(),
            in_flight: None,
            delayed_steps: FxHashMap::default(),
            tensor_memory,
            postponed: None,
            turns: (!plan.overlaps.is_empty()).then(|| Turns::new(group)),
            stores: FxHashMap::default(),
            exchanges: FxHashMap::default(),
            partial_sums,
            hazards: Hazards::default(),
        };
        this.open_buffers(None);
        group.allocate_alone();
        this.shared_base = trace::shared_top();
        walk.program(|body| {
            match context.cluster_block {
                Some(_) => ClusterBlock::start(outline, body, |part| this.block(part)),
                None => this.block(body),
            }
            this.retire();
        });
        this.close_buffers(None);
        this.turns.into_iter().for_each(Turns::finish);
    }

    pub(super) fn block(&mut self, block: &[Statement]) {
        for statement in block {
            let (position, _site) = (self.outline.position(statement), trace::enter_site(statement.site));
            if self.plan.failures.shared_before.contains(&position) {
                self.share_failure();
            }
            self.await_batches(position);
            self.hazards.order(self.outline, position, self.group);
            match self.outline.places[position].event {
                Event::Dead => {}
                // What any thread releases or acquires in a closure, it does for all.
                Event::Operation(_) if !self.outline.orderings(position).is_empty() => {
                    self.group.sync();
                    self.operation(position);
                    self.group.sync();
                }
                Event::Operation(_) => self.operation(position),
                Event::Read(variable, tile) => self.values[tile] = Some(Value::Variable(variable)),
                Event::Write(variable, tile) => self.assign(variable, tile, position),
                Event::None => self.scalar(position),
            }
            if asserts_on_elements(self.outline, position) {
                self.share_failure();
            }
            self.fill_exchanges(position);
            self.release_batches(position);
        }
    }

    fn share_failure(&self) {
        let any =
            |own: Node| self.group.reduce(Val::<bool>::from_node(own).cast::<u32>(), |a, b| a | b).ne(0u32).node();
        trace::share_failure(any);
    }

    fn scalar(&mut self, position: Position) {
        let (outline, plan) = (self.outline, self.plan);
        match outline.op(position) {
            Op::Declare(variable) if plan.tv_layouts.model_of(*variable).is_some() => self.declare(*variable),
            _ if outline.has_effect(position) => self.once(position),
            _ => self.split(position, |this| this.with_buffers(position, |this| this.compound(position))),
        }
    }

    fn compound(&mut self, position: Position) {
        let multistage = self.plan.multistages.iter().find(|multistage| multistage.position == position);
        match (multistage, self.plan.overlaps.iter().find(|overlap| overlap.position == position)) {
            (Some(multistage), _) => self.run_multistage(multistage),
            (_, Some(overlap)) => self.overlap(overlap),
            _ => self.nest(position, &mut |this, block| this.block(block)),
        }
    }

    /// Has `emit` emit a statement. If that is a loop which blocks share, only the last of them goes on, with the whole sum.
    fn split(&mut self, position: Position, emit: impl FnOnce(&mut Self)) {
        let (Some(work), Some(split), Some((_, iteration))) =
            (self.walk.share_of(position), &self.plan.split, self.walk.iteration.get())
        else {
            return emit(self);
        };
        self.retire();
        self.before_change(split.sum, position);
        let acc = Tile::<f32>::from(self.variables[&split.sum].aliased());
        acc.assign(&acc.map(|start| work.first_step.eq(0).select(start, 0.0f32)));
        emit(self);
        let is_complete = self.partial_sums.as_ref().map_or(true.into(), |partial| partial.complete(&acc, &work));
        trace::when((!is_complete).node(), || trace::emit(Op::Break(iteration)));
    }

    /// Emits a statement, and has `nested` emit its blocks.
    pub(super) fn nest(&mut self, position: Position, nested: &mut dyn FnMut(&mut Self, &[Statement])) {
        let (outline, walk) = (self.outline, self.walk.clone());
        outline.span(position).for_each(|at| self.before_change_at(at, position));
        let is_apart = self.leaves_products_alone(position);
        if !is_apart {
            self.retire();
        }
        let carried = self.carried_through(position);
        self.open_accumulators(position);
        let is_sequential = outline.op(position).is_loop() && !outline.is_tile_loop(position);
        let after = self.hazards.with_nested(outline, position);
        let before = if is_sequential { after.clone() } else { self.hazards.clone() };
        walk.statement(position, &mut |block| {
            self.hazards = before.clone();
            if !is_apart {
                self.in_flight.clone_from(&carried);
            }
            nested(self, block);
            if !is_apart {
                self.end_block(carried.as_ref());
            }
        });
        self.hazards = after;
        if !is_apart {
            self.in_flight = carried;
            self.retire();
            self.close_accumulators(position);
        }
    }

    /// Has one thread emit a statement, and tell the others its results.
    fn once(&mut self, position: Position) {
        let (statement, replay, group) = (self.outline.places[position].statement, self.walk.replay, self.group);
        let is_ordered = !self.outline.orderings(position).is_empty();
        let mut results = Vec::new();
        statement.op.mentions(&mut |mention| {
            results.extend(if let Mention::Result(value) = mention { Some(value) } else { None })
        });
        // What the one thread releases or acquires, it does for all.
        if is_ordered {
            group.sync();
        }
        let firsts = guarded(group.thread().eq(0), || {
            replay.statement(statement, &mut |_| ());
            results.iter().map(|&result| replay.value(result)).collect()
        });
        if is_ordered && results.is_empty() {
            group.sync();
        }
        let in_first = TvLayout::new(vec![1], [Step::new(group.size(), 0, 1)], []);
        for (&result, first) in results.iter().zip(firsts) {
            replay.bind(result, RegisterTile::of_nodes(group, in_first.clone(), &[first]).elements(&[0], &[1])[0]);
        }
    }

    fn operation(&mut self, position: Position) {
        let (outline, plan, replay) = (self.outline, self.plan, self.walk.replay);
        let (inputs, results) = (outline.inputs(position), outline.results(position));
        let is_made_at_use =
            |&tile: &usize| plan.tv_layouts.is_recomputed(tile) || plan.staging.load_of(tile).is_some();
        let made = match outline.kind(position) {
            Kind::Load { .. } => return self.load(position),
            _ if results.first().is_some_and(is_made_at_use) => return,
            Kind::Store { .. } => return self.store(position),
            Kind::Dot => return self.dot(position),
            Kind::NextTile { .. } | Kind::Nothing => return,
            Kind::Map { .. } if plan.rescales.contains_key(&position) => return self.rescale(position),
            Kind::Map { shape, .. } => {
                let whole = results
                    .iter()
                    .chain(inputs)
                    .filter_map(|&tile| plan.tv_layouts.of(tile))
                    .find(|tv_layout| tv_layout.shape == *shape);
                self.map(position, &whole.cloned().unwrap_or_else(|| self.any_tv_layout(shape, None)))
            }
            kind @ (Kind::Reduce { mode, combine } | Kind::Scan { mode, combine }) => {
                let first = self.held(inputs[0]);
                note_line(if matches!(kind, Kind::Reduce { .. }) { "reduce" } else { "scan" }, &first, *mode);
                let tiles: Vec<_> = inputs.iter().map(|&input| self.in_layout(input, &first.tv_layout)).collect();
                let combine = &mut |both: &[Node]| combine.call(replay, both);
                match self.walk.context.cluster_block.filter(|_| reduces_once(outline, position)) {
                    Some(cluster_block) => RegisterTile::reduce_with(&tiles, *mode, combine, |all, lines| {
                        cluster_block.gathered(all, lines)
                    }),
                    None if matches!(kind, Kind::Reduce { .. }) => RegisterTile::reduce(&tiles, *mode, combine),
                    None => RegisterTile::scan(&tiles, *mode, combine),
                }
            }
            Kind::Sort { mode } => {
                let keys = self.held(inputs[0]);
                note_line("sort", &keys, *mode);
                keys.sort(*mode)
            }
            Kind::Deinterleave { mode } => self.held(inputs[0]).deinterleaved(*mode),
            // Copies, since a product may go on to add to the input's registers.
            Kind::Reindex(order) => vec![self.held(inputs[0]).reindexed(order).clone()],
            Kind::Window { origin } => vec![self.held(inputs[0]).window(origin, outline.shape(results[0])).clone()],
            Kind::Elements { origin, shape, scalars } => {
                let elements = self.held(inputs[0]).elements(origin, shape);
                return scalars.iter().zip(elements).for_each(|(&scalar, element)| replay.bind(scalar, element));
            }
        };
        made.iter().for_each(|made| self.cover_with(position, made));
        results.iter().zip(made).for_each(|(&tile, held)| self.define(tile, held));
    }
}
