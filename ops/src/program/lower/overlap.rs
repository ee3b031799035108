//! A loop whose last product is put off until the next iteration has started its first.
//!
//! ```text
//! first iteration:   start the first product;                    wait for it;         arithmetic;  keep the last's operands
//! later iterations:  start the first product, and the kept one;  wait for the first;  arithmetic;  wait;  keep
//! afterwards:        start the kept product;  wait
//! ```
//!
//! The first iteration has code of its own, since ptxas serialises products that stand in a branch.

use warploom_codegen::ir::{Op, Scalar};
use warploom_codegen::lang::{Val, Var, instr};
use warploom_codegen::trace::{self, Node};
use warploom_layout::{DType, Operand};

use super::consumer::Consumer;
use super::products::InFlight;
use super::values::{Owner, Value};
use crate::Stage;
use crate::program::outline::Position;
use crate::program::plan::Overlap;
use crate::register_tile::{RegisterTile, Source};

pub(super) struct Postponed {
    pub(super) overlap: Overlap,
    /// The first product's A, if it stays in registers.
    pub(super) first_a: Option<RegisterTile>,
    a: RegisterTile,
    ring: usize,
    /// The one that is waited for, and the one that holds the postponed product's B.
    pub(super) awaited: Option<Stage>,
    kept: Var<u32>,
    /// Whether an earlier iteration has left a product.
    pub(super) is_due: bool,
}

impl Consumer<'_> {
    pub(super) fn overlap(&mut self, overlap: &Overlap) {
        let (outline, plan, replay, &Overlap { position, first, last, load, .. }) =
            (self.outline, self.plan, self.walk.replay, overlap);
        let ring = plan.batches.iter().find(|batch| batch.loads == [load]).and_then(|batch| batch.ring);
        let (Op::For { index, body, .. }, Some(ring)) = (outline.op(position), ring) else {
            unreachable!("the plan has found both")
        };
        trace::note("each iteration's last product runs under the next one's arithmetic".to_owned(), true, false);
        self.retire();
        outline.span(position).for_each(|at| self.before_change_at(at, position));
        let (hazards, [start, end, step]) = (self.hazards.with_nested(outline, position), self.walk.bounds(position));
        let iteration = |this: &mut Self, own: Node| {
            this.hazards = hazards.clone();
            replay.forgetting(|| {
                replay.bind(*index, own);
                this.block(body);
            });
            this.retire();
        };
        trace::when(trace::pure(Scalar::Lt, DType::Bool, &[start, end]), || {
            let first_a = overlap.holds_a.then(|| {
                self.in_layout(outline.inputs(first)[0], &plan.products[&first].tv_layout(Operand::A)).clone()
            });
            let a = RegisterTile::unwritten(
                self.group,
                plan.products[&last].tv_layout(Operand::A),
                outline.tiles[outline.inputs(last)[0]].ty,
            );
            self.postponed = Some(Postponed {
                overlap: *overlap,
                first_a,
                a,
                ring,
                awaited: None,
                kept: Var::new(0u32),
                is_due: false,
            });
            iteration(self, trace::assume(start, Node::of(*index).facts()));
            self.postponed.iter_mut().for_each(|postponed| postponed.is_due = true);
            let second = trace::pure(Scalar::Add, start.ty(), &[start, step]);
            trace::count(trace::label(), [second, end, step], |own| {
                iteration(self, trace::assume(own, Node::of(*index).facts()))
            });
            self.in_flight = self.start_postponed();
            self.retire();
            self.postponed = None;
        });
        self.hazards = hazards;
    }

    /// In place of starting the product, readies its accumulators and keeps its operands.
    pub(super) fn postpone(&mut self, dot: Position) {
        let (product, inputs) = (self.plan.products[&dot], self.outline.inputs(dot));
        let a = self.in_layout(inputs[0], &product.tv_layout(Operand::A));
        self.retire();
        let (acc, accumulates) = self.accumulator(dot, product.tv_layout(Operand::C));
        if !accumulates {
            acc.values.store_nodes(&vec![trace::constant(acc.ty(), 0); acc.tv_layout.value_count()]);
        }
        let Some(Postponed { a: kept_a, awaited: Some(stage), kept, .. }) = &self.postponed else {
            unreachable!("its stage has arrived")
        };
        kept_a.assign(&a);
        kept.set(stage.index().cast());
        let b = self.source(inputs[1], None);
        self.describe(dot, &product, &Source::Registers(a), &b);
    }

    /// Starts the product that the iteration before has left, and gives what it holds.
    pub(super) fn start_postponed(&mut self) -> Option<InFlight> {
        let (plan, Postponed { overlap: Overlap { last, load, .. }, a, ring, kept, .. }) =
            (self.plan, self.postponed.as_ref()?);
        // SAFETY: it is the number of a stage.
        let stage = Stage::new(unsafe { kept.get().assume_below(plan.stages as u32) }.cast());
        let stage = stage.of(&self.walk.context.rings.all[*ring].stages[0]);
        let (sum, b) = (plan.acc_variables[last], self.view_of_stage(self.outline.inputs(*last)[1], *load, &stage)?);
        plan.products[last].start(&self.variables[&sum], &Source::Registers(a.aliased()), &b.transposed(), true.into());
        Some(InFlight::of_earlier_iteration(*last, sum, *ring))
    }

    /// `sum * factors`, in the variable's own registers. A warp whose factors are all 1 skips it.
    pub(super) fn rescale(&mut self, position: Position) {
        let ((sum, factors), result) = (self.plan.rescales[&position], self.outline.results(position)[0]);
        let tv_layout = self.plan.tv_layouts.of_variable(sum);
        let factors = self.in_layout(factors, &tv_layout.broadcast_from(self.outline.shape(factors)));
        self.before_change(sum, position + 1);
        self.settle(Owner::Variable(sum));
        let (acc, ty) = (&self.variables[&sum], factors.ty());
        let one = trace::pure(Scalar::Cast, ty, &[Val::from(1u32).node()]);
        let is_one = |factor: Node| Val::<bool>::from_node(trace::pure(Scalar::Eq, DType::Bool, &[factor, one]));
        let are_ones = factors.values.nodes().into_iter().map(is_one).fold(Val::from(true), |all, one| all & one);
        trace::when(instr::ballot(!are_ones).ne(0u32).node(), || {
            let scaled = acc.values.nodes().into_iter().zip(factors.nodes_as(tv_layout));
            acc.values.store_nodes(
                &scaled.map(|(sum, factor)| trace::pure(Scalar::Mul, ty, &[sum, factor])).collect::<Vec<_>>(),
            );
        });
        self.values[result] = Some(Value::Variable(sum));
    }
}
