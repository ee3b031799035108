//! Keeps a program's threads in step after a check that only some of them make.
//!
//! Every thread that computes makes a check on scalars, and so does the loader unless they depend on a tile. A check on an
//! element is made by the thread that holds it alone. Threads that have failed leave a loop that might not end, so they
//! must all know, or else none may leave.

use warploom_codegen::ir::{self, Op};
use warploom_codegen::trace::{Function, MAX_COUNTED_ITERATIONS, Node};

use super::dependence::Dependence;
use super::outline::{Outline, Position};
use crate::record::Kind;

#[derive(Default)]
pub(super) struct Failures {
    /// The statements before which the threads that compute tell each other whether they have failed.
    pub(super) shared_before: Vec<Position>,
    /// The loops that the loader also counts. Neither role leaves them early, so a bound that no loop could reach is refused.
    pub(super) bounded: Vec<Position>,
}

fn function_at<'a>(outline: &'a Outline, position: Position) -> Option<&'a Function> {
    match outline.kind(position) {
        Kind::Map { function, .. } | Kind::Reduce { combine: function, .. } | Kind::Scan { combine: function, .. } => {
            Some(function)
        }
        _ => None,
    }
}

fn is_indexed(outline: &Outline, position: Position) -> bool {
    matches!(outline.kind(position), Kind::Load { view, indexed_mode, .. } | Kind::Store { view, indexed_mode, .. }
        if indexed_mode.is_some() || view.buffers().len() > 1)
}

fn checks_elements(outline: &Outline, position: Position) -> bool {
    let mut checks = is_indexed(outline, position);
    let body = function_at(outline, position).map_or(&[][..], |function| function.body());
    ir::walk(body, &mut |statement| checks |= matches!(statement.op, Op::Check { .. }));
    checks
}

fn might_not_end(outline: &Outline, position: Position) -> bool {
    match *outline.op(position) {
        Op::For { end, .. } => !outline.is_tile_loop(position) && Node::of(end).facts().max > MAX_COUNTED_ITERATIONS,
        ref op => op.is_loop(),
    }
}

/// Whether the statement's closure has an `assert!`, which guards all that the program does after it.
pub(super) fn asserts_on_elements(outline: &Outline, position: Position) -> bool {
    function_at(outline, position).is_some_and(Function::asserts)
}

impl Failures {
    /// It adds to `dependence` the loads that the loader cannot be left with.
    pub(super) fn new(outline: &Outline, dependence: &mut Dependence) -> Self {
        let element_checks = Vec::from_iter(outline.positions().filter(|&at| checks_elements(outline, at)));
        let is_unknown_to_loader = |at| matches!(outline.op(at), Op::Check { .. }) && dependence.has_statement(at);
        if element_checks.is_empty() && !outline.positions().any(is_unknown_to_loader) {
            return Failures::default();
        }
        let is_load = |at: &Position| matches!(outline.kind(*at), Kind::Load { .. });
        let is_counted = |at: Position| matches!(outline.op(at), Op::For { .. }) && !outline.has_exit(at);
        let loops = Vec::from_iter(outline.positions().filter(|&at| might_not_end(outline, at)));
        let has_loads = |at: &Position| outline.span(*at).any(|inner| is_load(&inner));
        dependence.include(outline, loops.iter().copied().filter(|at| !is_counted(*at) && has_loads(at)));

        let (of_consumers, of_both): (Vec<_>, Vec<_>) = loops.iter().partition(|&&at| dependence.has_statement(at));
        if !of_consumers.is_empty() {
            // What stands in for a bad index's element may keep such a loop from ending.
            dependence.include(outline, element_checks.iter().copied().filter(is_load));
        }
        let can_follow_check = |&at: &Position| {
            let outermost = outline.ancestors(at).filter(|&outer| outline.op(outer).is_loop()).last().unwrap_or(at);
            element_checks.first().is_some_and(|&first| first < outline.span(outermost).end)
        };
        let shared_before = of_consumers.into_iter().filter(can_follow_check).map(|at: Position| {
            let own = outline.span(at);
            at + usize::from(element_checks.iter().any(|check| own.contains(check)))
        });
        let bounded = of_both.into_iter().filter(|at| is_counted(*at) && has_loads(at));
        Failures { shared_before: shared_before.collect(), bounded: bounded.collect() }
    }
}
