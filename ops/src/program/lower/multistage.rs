//! A loop whose iterations start the copies of later ones into a [`CopyRing`], for targets with no TMA.
//!
//! With one stage, an iteration has a wait for each of its phases, and starts there the copies that replace the phase before.
//! Past the last iteration the copies repeat the current one's, so that the loop needs no branch.

use rustc_hash::FxHashMap;
use warploom_codegen::Feature;
use warploom_codegen::ir::{Op, Scalar};
use warploom_codegen::lang::untyped::Untyped;
use warploom_codegen::lang::{Shared, Val, instr, target};
use warploom_codegen::trace::{self, Node};
use warploom_layout::DType;

use super::consumer::Consumer;
use super::fetch::Fetch;
use super::stages::allocate;
use super::walk::Walk;
use crate::program::outline::{Outline, Position};
use crate::program::plan::Multistage;
use crate::register_tile::Multiplier;
use crate::{CopyRing, Group, Stage};

/// The copies of one iteration.
pub(super) struct Copies(Vec<(Position, Fetch, Shared<Untyped>)>);

impl Copies {
    fn start(&self, outline: &Outline, group: &Group, share: usize, shares: usize) {
        for (load, fetch, stage) in &self.0 {
            let _site = trace::enter_site(outline.places[*load].statement.site);
            fetch.copy(group, stage, share, shares);
        }
    }
}

fn wide(node: Node) -> Val<usize> {
    Val::from_node(trace::pure(Scalar::Cast, DType::U64, &[node]))
}

impl Consumer<'_> {
    /// Starts number `share` of as many `shares` of the copies, and closes their group after the last.
    pub(super) fn start_copies(&self, copies: &Copies, share: usize, shares: usize) {
        copies.start(self.outline, self.group, share, shares);
        if share + 1 == shares {
            instr::cp_async_commit();
        }
    }

    pub(super) fn run_multistage(&mut self, multistage: &Multistage) {
        let (outline, plan, replay) = (self.outline, self.plan, self.walk.replay);
        let Op::For { index, body, .. } = outline.op(multistage.position) else { return };
        let ([start, end, step], count) = (self.walk.bounds(multistage.position), plan.stages);
        let stages: FxHashMap<_, _> =
            multistage.loads.iter().map(|&load| (load, allocate(outline, plan, load, count))).collect();
        self.allocations.push((multistage.position, trace::shared_top()));

        let (context, group) = (self.walk.context, self.group);
        let copies = |loads: &[Position], from: Node, ahead: Val<usize>, slot: Stage| {
            let distance = wide(step) * ahead;
            let later = wide(from) + (wide(end) - wide(from)).gt(distance).select(distance, 0usize);
            let later = trace::assume(trace::pure(Scalar::Cast, from.ty(), &[later.node()]), Node::of(*index).facts());
            let (iteration, mut sources) = (replay.inner(), Vec::new());
            iteration.bind(*index, later);
            let needed = body.partition_point(|statement| loads.iter().max() >= Some(&outline.position(statement)));
            Walk::new(context, &iteration).slice(&body[..needed], &multistage.dependence, &mut |load| {
                sources.extend(
                    loads
                        .contains(&load)
                        .then(|| (load, Fetch::new(outline, load, &iteration, group), slot.of(&stages[&load]))),
                );
            });
            Copies(sources)
        };
        // Each with the first statement that needs it.
        let mut phases: Vec<_> = multistage.phases.iter().map(|phase| (&phase.loads[..], phase.first_use)).collect();
        if count > 1 {
            phases = vec![(&multistage.loads, 0)];
        }
        let (groups, zero) = (count * phases.len(), Val::from(0usize));
        let has_iterations = trace::pure(Scalar::Lt, DType::Bool, &[start, end]);
        let ring = CopyRing::start(group, count, |iteration, stage| {
            trace::when(has_iterations, || {
                copies(&multistage.loads, start, iteration, stage).start(outline, group, 0, 1)
            });
        });
        for (loads, _) in &phases[..phases.len() - 1] {
            trace::when(has_iterations, || copies(loads, start, zero, Stage::new(zero)).start(outline, group, 0, 1));
            instr::cp_async_commit();
        }
        self.nest(multistage.position, &mut |this, mut rest| {
            let [current, previous] = ring.advance();
            this.stages.extend(multistage.loads.iter().map(|&load| (load, current.of(&stages[&load]))));
            for number in 0..phases.len() {
                let end = phases.get(number + 1).map_or(Position::MAX, |&(_, first_use)| first_use);
                let part;
                (part, rest) = rest.split_at(rest.partition_point(|statement| outline.position(statement) < end));
                if groups > 1 {
                    instr::cp_async_wait(groups as u32 - 2);
                }
                this.group.sync();
                let (replaced, ahead) =
                    number.checked_sub(1).map_or((phases.len() - 1, count - 1), |before| (before, count));
                let copies = copies(phases[replaced].0, replay.value(*index), ahead.into(), previous);
                // The first product's instructions hide those of the copies. One through registers needs the whole iteration.
                let is_hidden = groups > 1 && target().has(Feature::AsyncCopy);
                let host =
                    part.iter().map(|statement| outline.position(statement)).find(|at| plan.products.contains_key(at));
                match host.filter(|dot| {
                    matches!(plan.products[dot].multiplier, Multiplier::MmaSync | Multiplier::Fma) && is_hidden
                }) {
                    Some(dot) => _ = this.copies.insert(dot, copies),
                    None => this.start_copies(&copies, 0, 1),
                }
                if groups == 1 {
                    instr::cp_async_wait(0);
                    this.group.sync();
                }
                this.block(part);
            }
        });
        ring.finish();
        self.free(multistage.position);
    }
}
