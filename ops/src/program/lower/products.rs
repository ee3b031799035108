//! Products, and the waits for them.
//!
//! One wgmma group at most stays in flight. It is waited for at the first use of its registers, and the stages that it
//! reads go back then. A loop's last product stays in flight over the back edge, so the next iteration may start under it.

use std::rc::Rc;

use warploom_codegen::ir::{MatrixOp, Op};
use warploom_codegen::lang::{Val, Var, instr};
use warploom_codegen::trace::{self, Node};
use warploom_layout::{DType, Operand};

use super::consumer::Consumer;
use super::values::{Owner, Value};
use crate::Turns;
use crate::program::outline::{Position, Variable};
use crate::program::plan::reads_a_in_place;
use crate::record::{Kind, TileId};
use crate::register_tile::{Multiplier, Product, RegisterTile, Source, TvLayout, window_bytes};

#[derive(Clone)]
pub(super) struct InFlight {
    dot: Position,
    /// The accumulator's, and A's if that is in registers that are not the product's own.
    registers: Vec<Owner>,
    /// Those whose current stages it reads.
    pub(super) loads: Vec<Position>,
    /// The rings of which it holds a stage that nothing else needs.
    pub(super) releases: Vec<usize>,
    /// For a product of the iteration before, whether there was one.
    is_running: Option<Rc<Var<bool>>>,
    /// For one that runs under arithmetic, the latest values of that.
    cover: Option<Vec<Node>>,
}

impl InFlight {
    /// A product that was put off, and holds a stage of `ring`.
    pub(super) fn of_earlier_iteration(dot: Position, sum: Variable, ring: usize) -> Self {
        InFlight {
            dot,
            registers: vec![Owner::Variable(sum)],
            loads: Vec::new(),
            releases: vec![ring],
            is_running: None,
            cover: None,
        }
    }
}

impl Consumer<'_> {
    /// Whether what is in flight may stay so throughout a statement and those nested in it.
    pub(super) fn leaves_products_alone(&self, position: Position) -> bool {
        let (outline, plan) = (self.outline, self.plan);
        let is_busy = |owner: Owner| self.in_flight.as_ref().is_some_and(|product| product.registers.contains(&owner));
        outline.span(position).all(|at| {
            let is_own = |&tile: &TileId| outline.definitions[tile] > position;
            outline.exit_target(at).is_none()
                && !plan.products.contains_key(&at)
                && !plan.staging.loads.contains_key(&at)
                && !outline.variable(at).is_some_and(|variable| is_busy(Owner::Variable(variable)))
                && outline.inputs(at).iter().all(|tile| is_own(tile) || !is_busy(self.owner(*tile)))
        })
    }

    /// Keeps the arithmetic that has `made` a tile ahead of the wait for a product that is to run under it.
    pub(super) fn cover_with(&mut self, position: Position, made: &RegisterTile) {
        let places = &self.outline.places;
        let product = self.in_flight.as_mut().filter(|product| places[product.dot].block == places[position].block);
        if let Some(cover) = product.and_then(|product| product.cover.as_mut())
            && made.ty() == DType::F32
            && made.tv_layout.value_count() >= cover.len()
        {
            *cover = made.values.nodes();
        }
    }

    fn finish(&self, product: &InFlight, pending: u32) {
        if let Some(values) = product.cover.as_ref().filter(|values| pending == 0 && !values.is_empty()) {
            trace::emit(Op::Matrix(MatrixOp::WgmmaCover(values.iter().map(|value| value.id()).collect())));
        }
        instr::wgmma_wait(pending);
        let is_running = product.is_running.as_ref().map_or(true.into(), |flag| flag.get());
        product.releases.iter().for_each(|&ring| self.walk.context.rings.all[ring].pipeline.release_if(is_running));
        product.is_running.iter().for_each(|flag| flag.set(false));
    }

    pub(super) fn retire_if(&mut self, is_in_the_way: impl FnOnce(&InFlight) -> bool) {
        if let Some(product) = self.in_flight.take_if(|product| is_in_the_way(product)) {
            self.finish(&product, 0);
        }
    }

    pub(super) fn retire(&mut self) {
        self.retire_if(|_| true);
    }

    pub(super) fn retire_earlier_iteration(&mut self) {
        self.retire_if(|product| product.is_running.is_some());
    }

    pub(super) fn settle(&mut self, owner: Owner) {
        self.retire_if(|product| product.registers.contains(&owner));
    }

    /// If the statement is a loop, the product that its iterations may leave running.
    pub(super) fn carried_through(&self, position: Position) -> Option<InFlight> {
        let (outline, plan) = (self.outline, self.plan);
        let dot = outline.dots().filter(|&dot| outline.places[dot].parent == Some(position)).last()?;
        let is_async = plan.products[&dot].multiplier == Multiplier::Wgmma
            && plan.staging.load_of(outline.inputs(dot)[1]).is_some();
        let variable = *plan
            .acc_variables
            .get(&dot)
            .filter(|_| is_async && outline.sequential_loop_round(dot) == Some(position))?;
        if outline.declares(variable, outline.span(position)) {
            return None;
        }
        let loads = self.loads_read_by(dot);
        let held = plan
            .batches
            .iter()
            .filter(|batch| batch.start() > position && batch.loads.iter().any(|load| loads.contains(load)));
        Some(InFlight {
            dot,
            registers: vec![Owner::Variable(variable), Owner::Tile(outline.inputs(dot)[0])],
            loads: Vec::new(),
            releases: held.filter_map(|batch| batch.ring).collect(),
            is_running: Some(Rc::new(Var::new(false))),
            cover: None,
        })
    }

    /// Leaves nothing in flight but what a loop carries.
    pub(super) fn end_block(&mut self, carried: Option<&InFlight>) {
        match carried.filter(|carried| self.in_flight.as_ref().is_some_and(|last| last.dot == carried.dot)) {
            Some(carried) => carried.is_running.iter().for_each(|flag| flag.set(true)),
            None => self.retire(),
        }
    }

    /// The loads whose stages a wgmma reads.
    fn loads_read_by(&self, dot: Position) -> Vec<Position> {
        let (outline, plan) = (self.outline, self.plan);
        let first = usize::from(!reads_a_in_place(outline, &plan.staging, dot, &plan.products[&dot]));
        outline.inputs(dot)[first..2].iter().filter_map(|&tile| plan.staging.load_of(tile)).collect()
    }

    /// An operand as the product takes it, in `tv_layout` if it must be in registers.
    pub(super) fn source(&mut self, tile: TileId, tv_layout: Option<TvLayout>) -> Source {
        match (self.in_stage(tile), tv_layout) {
            (Some(view), _) => Source::Shared(view),
            (None, Some(tv_layout)) => Source::Registers(self.in_layout(tile, &tv_layout)),
            (None, None) => Source::Registers(self.held(tile)),
        }
    }

    fn is_zero(&self, tile: TileId) -> bool {
        let position = self.outline.definitions[tile];
        let is_constant =
            |function: &trace::Function| function.results().iter().all(|result| result.as_constant() == Some(0));
        matches!(self.outline.kind(position), Kind::Map { function, .. } if is_constant(function))
    }

    /// The registers that the product goes to, and whether they hold what it is added to.
    pub(super) fn accumulator(&mut self, dot: Position, tv_layout: TvLayout) -> (RegisterTile, bool) {
        let (outline, result) = (self.outline, self.outline.results(dot)[0]);
        let addend = outline.inputs(dot).get(2).copied().filter(|&tile| !self.is_zero(tile));
        if let Some(&variable) = self.plan.acc_variables.get(&dot) {
            let goes_on = addend.is_some_and(|tile| self.owner(tile) == Owner::Variable(variable));
            let first = addend.filter(|_| !goes_on).map(|tile| self.in_layout(tile, &tv_layout));
            self.before_change(variable, dot + 1);
            if !goes_on {
                self.settle(Owner::Variable(variable));
            }
            first.iter().for_each(|first| self.variables[&variable].assign(first));
            self.values[result] = Some(Value::Variable(variable));
            return (self.variables[&variable].aliased(), addend.is_some());
        }
        let is_spent = |&tile: &TileId| {
            let position = outline.definitions[tile];
            let is_beside = outline.places[position].block == outline.places[dot].block;
            matches!(outline.kind(position), Kind::Dot) && is_beside && outline.uses[tile] == [dot]
        };
        let acc = match (addend, addend.filter(is_spent).and_then(|tile| self.values[tile].as_ref())) {
            (Some(tile), Some(Value::Registers(acc))) if acc.tv_layout == tv_layout => {
                let acc = acc.aliased();
                let owners = self.in_flight.iter_mut().flat_map(|product| &mut product.registers);
                owners.filter(|owner| **owner == Owner::Tile(tile)).for_each(|owner| *owner = Owner::Tile(result));
                acc
            }
            (Some(tile), _) => self.in_layout(tile, &tv_layout).clone(),
            (None, _) => RegisterTile::unwritten(self.group, tv_layout, outline.tiles[result].ty),
        };
        self.define(result, acc.aliased());
        (acc, addend.is_some())
    }

    pub(super) fn dot(&mut self, dot: Position) {
        let (product, inputs, result) =
            (self.plan.products[&dot], self.outline.inputs(dot), self.outline.results(dot)[0]);
        if self.postponed.as_ref().is_some_and(|postponed| postponed.overlap.last == dot) {
            return self.postpone(dot);
        }
        if product.multiplier == Multiplier::Wgmma {
            return self.start(dot, &product);
        }
        let tv_layout = |operand| (product.multiplier == Multiplier::MmaSync).then(|| product.tv_layout(operand));
        let (a, b_tv_layout) = (
            self.source(inputs[0], tv_layout(Operand::A)),
            tv_layout(Operand::B).map(|it| it.reindexed(&[Some(1), Some(0)])),
        );
        // A B that must pass through shared memory anyway is read from there a step at a time, to spare registers.
        let passes = self.plan.tv_layouts.of(inputs[1]).zip(b_tv_layout.as_ref()).is_some_and(|(own, wanted)| {
            let fits = own.shape.iter().product::<usize>() * size_of::<u16>() <= window_bytes();
            product.operands.bits() == 16 && fits && !own.has_values_of(wanted)
        });
        let b = self.source(inputs[1], b_tv_layout.filter(|_| !passes)).transposed();
        self.describe(dot, &product, &a, &b);
        let (acc, accumulates) = self.accumulator(dot, product.tv_layout(Operand::C));
        self.settle(self.owner(result));
        if !accumulates {
            acc.values.store_nodes(&vec![trace::constant(acc.ty(), 0); acc.tv_layout.value_count()]);
        }
        if let Some(memory) = &self.tensor_memory.as_ref().filter(|_| product.multiplier == Multiplier::TensorMemory) {
            return memory.multiply(dot, &acc, [&a, &b], self.plan.releases_own_stages(self.outline, dot));
        }
        let copies = self.copies.remove(&dot);
        let multiply = |b: &Source| {
            product.multiply(&acc, [&a, b], self.delayed_steps.get(&dot), &|step, steps| {
                copies.iter().for_each(|copies| self.start_copies(copies, step, steps));
            });
        };
        if passes { b.in_shared(false, |b| multiply(&Source::Shared(b.clone()))) } else { multiply(&b) }
    }

    fn lone_accumulators_of(&self, position: Position) -> Vec<(Position, Product)> {
        let dots = self.outline.span(position).filter(|dot| self.plan.lone_accumulators.get(dot) == Some(&position));
        dots.map(|dot| (dot, self.plan.products[&dot])).collect()
    }

    /// If the statement is a loop, lets its `mma.sync` lag a step behind, so that the next iteration's wait and first loads
    /// have products to hide behind.
    pub(super) fn open_accumulators(&mut self, position: Position) {
        for (dot, product) in self.lone_accumulators_of(position) {
            let types = [0, 1].map(|operand| self.outline.tiles[self.outline.inputs(dot)[operand]].ty);
            match (product.multiplier, &mut self.tensor_memory) {
                (Multiplier::MmaSync, _) if !self.plan.is_crowded() => {
                    _ = self.delayed_steps.insert(dot, product.idle_step(self.group, types))
                }
                (Multiplier::TensorMemory, Some(memory)) => memory.open_sum(dot),
                _ => {}
            }
        }
    }

    /// After a loop, completes the variables that its products added to.
    pub(super) fn close_accumulators(&mut self, position: Position) {
        for (dot, product) in self.lone_accumulators_of(position) {
            let acc = &self.variables[&self.plan.acc_variables[&dot]];
            self.delayed_steps.remove(&dot).iter().for_each(|last| product.add_step(acc, last));
            self.tensor_memory.iter_mut().for_each(|memory| memory.close_sum(dot, acc));
        }
    }

    fn start(&mut self, dot: Position, product: &Product) {
        let (outline, inputs) = (self.outline, self.outline.inputs(dot));
        let is_from_outside = outline.places[outline.definitions[inputs[0]]].block != outline.places[dot].block;
        let kept = self.postponed.as_ref().and_then(|postponed| postponed.first_a.as_ref()).map(RegisterTile::aliased);
        let a = kept.map(Source::Registers).or_else(|| self.exchanged(dot, 0)).unwrap_or_else(|| {
            match (self.source(inputs[0], Some(product.tv_layout(Operand::A))), &self.values[inputs[0]]) {
                (a @ Source::Shared(_), _) if reads_a_in_place(outline, &self.plan.staging, dot, product) => a,
                (a, Some(Value::Registers(own)))
                    if is_from_outside && own.tv_layout == product.tv_layout(Operand::A) =>
                {
                    a
                }
                (a, _) => {
                    let values = a.to_registers(self.group, &product.tv_layout(Operand::A));
                    // The iteration before may still be reading the registers that these go to.
                    self.retire_earlier_iteration();
                    Source::Registers(values.clone())
                }
            }
        });
        let b = self.exchanged(dot, 1).unwrap_or_else(|| self.source(inputs[1], None)).transposed();
        self.describe(dot, product, &a, &b);
        let (acc, accumulates) = self.accumulator(dot, product.tv_layout(Operand::C));
        let registers = vec![self.owner(outline.results(dot)[0]), Owner::Tile(inputs[0])];
        let read = self.first_read(dot);
        let is_arithmetic =
            |at: Position| matches!(outline.kind(at), Kind::Map { .. }) && !outline.inputs(at).is_empty();
        let follows_one = self.in_flight.as_ref().is_some_and(|earlier| earlier.is_running.is_none());
        let is_hidden = follows_one && read.is_some_and(|read| (dot + 1..read).any(is_arithmetic));
        // Warpgroups that meet in every iteration do better if ptxas may spread their arithmetic beyond the wait.
        let meets = self.plan.exchanges.iter().any(|exchange| outline.span(exchange.owner).contains(&dot));
        let (loads, cover) = (self.loads_read_by(dot), (is_hidden && !meets).then(Vec::new));
        let started = InFlight { dot, registers, loads, releases: Vec::new(), is_running: None, cover };
        if let (Source::Shared(b), true) = (&b, self.postponed.as_ref().is_some_and(|postponed| postponed.is_due)) {
            self.turns.iter().for_each(Turns::wait);
            product.start(&acc, &a, b, Val::from(accumulates));
            self.in_flight = self.start_postponed();
            self.turns.iter().for_each(Turns::pass);
            return instr::wgmma_wait(1);
        }
        let is_temporary = matches!(b, Source::Registers(_));
        b.in_shared(true, |b| {
            product.start(&acc, &a, b, Val::from(accumulates));
            match self.in_flight.replace(started) {
                // Two waits in a row can make ptxas serialise every product.
                Some(earlier) if read.is_some() && !is_hidden => {
                    self.finish(&earlier, 0);
                    self.in_flight = None;
                }
                earlier => earlier.iter().for_each(|earlier| self.finish(earlier, 1)),
            }
            self.retire_if(|_| is_temporary);
        });
    }

    /// Where the result is read, if that is before its block starts another product or ends.
    fn first_read(&self, dot: Position) -> Option<Position> {
        let (outline, acc_variable) = (self.outline, self.plan.acc_variables.get(&dot).copied());
        let next_dot = outline.dots().find(|&next| next > dot).unwrap_or(Position::MAX);
        let end = outline.places[dot].parent.map_or(outline.places.len(), |parent| outline.span(parent).end);
        let is_result = |tile: &TileId| {
            *tile == outline.results(dot)[0]
                || (acc_variable.is_some() && outline.variable(outline.definitions[*tile]) == acc_variable)
        };
        let reads = |&at: &Position| {
            (acc_variable.is_none() || outline.variable(at) != acc_variable) && outline.inputs(at).iter().any(is_result)
        };
        (dot + 1..end.min(next_dot)).find(reads)
    }

    pub(super) fn describe(&self, dot: Position, product: &Product, a: &Source, b: &Source) {
        let (Product { shape: [m, n, k], warps: [down, across], operands, .. }, is_async) =
            (*product, product.multiplier == Multiplier::Wgmma);
        let place = |source: &Source, operand: usize| match source {
            Source::Registers(_) => "registers",
            _ if self.plan.staging.load_of(self.outline.inputs(dot)[operand]).is_some() => "its stage",
            _ => "a buffer of the loop",
        };
        let how = match product.multiplier {
            Multiplier::Wgmma => format!("wgmma, {}×{across} warpgroups", down / 4),
            Multiplier::MmaSync => format!("mma.sync, {down}×{across} warps"),
            Multiplier::TensorMemory => "tcgen05".to_owned(),
            Multiplier::Fma => "exact, with no tensor cores".to_owned(),
        };
        self.note(dot, format!("dot {operands} {m}×{n}×{k}: {how}, A from {}, B from {}", place(a, 0), place(b, 1)));
        if is_async && matches!(b, Source::Registers(_)) {
            let why =
                "wgmma reads B from shared memory, so it is stored there and waited for; an A may stay in registers";
            trace::note(why.to_owned(), true, true);
        }
    }
}
