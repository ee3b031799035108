//! Loops: unrolled over plain values, and kept as loops over device values.

use std::cell::Cell;
use std::panic::Location;

use super::exit::{DropWatch, Frame, Jump, Mark, end_region, jumps, open_scopes};
use super::returns::Outcome;
use super::{Condition, DeviceIterator, DeviceValue, Exit, Flow, Staged, Whole};
use crate::Error;
use crate::ir::{Label, Op};
use crate::lang::{IntoVal, Val};
use crate::trace::{self, Region};

/// The most iterations of one unrolled loop, and of a nest of them.
const MAX_ITERATIONS: usize = 1 << 16;
const MAX_NESTED_ITERATIONS: usize = 1 << 20;

thread_local! {
    /// The iterations since the outermost unrolled loop began, if there is one.
    static NESTED_ITERATIONS: Cell<Option<usize>> = const { Cell::new(None) };
}

/// One iteration of a loop whose value is an `R`.
pub struct Iteration<'a, R> {
    whole: &'a Frame,
    outcome: &'a Outcome<R>,
    iteration: &'a Frame,
    /// The registers of the value of a `loop`, which are declared once it has been traced.
    results: &'a Cell<Vec<trace::Registers>>,
    /// Watches the item of a `for`, which is dropped after the body.
    item: Cell<Option<Mark<'a>>>,
}

impl<R: DeviceValue> Iteration<'_, R> {
    #[track_caller]
    pub fn break_with<Form>(&self, value: impl Staged<Form, Device = R>) -> Exit {
        let made = self.outcome.leave::<Whole>(self.whole, value.into_device());
        if !made.is_empty() {
            self.results.set(made);
        }
        self.whole.exit()
    }

    #[track_caller]
    pub fn go_to_next(&self) -> Exit {
        self.iteration.exit()
    }
}

impl Iteration<'_, ()> {
    pub fn end(&self, (): ()) -> Flow<()> {
        drop(self.item.take());
        Flow::Continue(())
    }

    #[track_caller]
    pub fn go_on_if<C: IntoVal<Element = bool>>(&self, condition: C) -> Flow<()> {
        let _call = trace::enter();
        Condition(!condition.into_val()).when(|| Flow::Break(self.break_with(())))
    }
}

/// What a loop keeps from its start to its end.
pub(super) struct Loop<R> {
    whole: Frame,
    outcome: Outcome<R>,
    results: Cell<Vec<trace::Registers>>,
}

impl<R> Loop<R> {
    fn new(jump: Jump) -> Self {
        Loop { whole: Frame::new(jump), outcome: Outcome::new(), results: Cell::default() }
    }

    /// A loop of the IR, whose statement the caller emits.
    pub(super) fn on_device(label: Label) -> Self {
        Loop::new(Jump::Break(label))
    }

    fn iteration(&self, jump: Jump, body: impl FnOnce(&Iteration<R>) -> Flow<()>) -> Flow<()> {
        let iteration = Frame::new(jump);
        let flow = {
            let watch = DropWatch::default();
            let item = Cell::new(Some(watch.mark()));
            iteration.run(|| {
                body(&Iteration {
                    whole: &self.whole,
                    outcome: &self.outcome,
                    iteration: &iteration,
                    results: &self.results,
                    item,
                })
            })
        };
        iteration.finish(flow)
    }

    /// Traces the body of the loop with this label, in the current region.
    pub(super) fn device_iteration(&self, label: Label, body: impl FnOnce(&Iteration<R>) -> Flow<()>) {
        end_region(self.iteration(Jump::Continue(label), body));
    }

    #[track_caller]
    pub(super) fn emit(self, op: Op) -> Outcome<R> {
        drop(self.whole);
        self.results.take().iter().for_each(|registers| registers.declare_here());
        open_scopes();
        trace::emit(op);
        self.outcome
    }
}

/// `loop`, which is always the device's.
#[track_caller]
pub fn repeat<R>(body: impl Fn(&Iteration<R>) -> Flow<()>) -> Flow<R> {
    let (label, before) = (trace::label(), jumps());
    let this = Loop::on_device(label);
    let mut region = Region::repeated();
    region.append(|| this.device_iteration(label, body));
    if jumps() == before {
        trace::fail(
            Error::new("nothing leaves this device loop")
                .with_help("its body is traced once, so plain values cannot end it; for those, use `while` or `host!`"),
        );
    }
    this.emit(Op::Loop { label, body: region.into_block() }).result()
}

/// Counts the iterations of an unrolled loop.
struct Budget {
    iterations: usize,
    is_outermost: bool,
}

impl Budget {
    fn new() -> Self {
        let nested = NESTED_ITERATIONS.get();
        NESTED_ITERATIONS.set(nested.or(Some(0)));
        Budget { iterations: 0, is_outermost: nested.is_none() }
    }

    fn spend(&mut self, line: &'static Location<'static>) {
        let nested = NESTED_ITERATIONS.get().unwrap_or(0) + 1;
        NESTED_ITERATIONS.set(Some(nested));
        self.iterations += 1;
        let cause = match () {
            _ if self.iterations > MAX_ITERATIONS => format!("this loop unrolls more than {MAX_ITERATIONS} times"),
            _ if nested > MAX_NESTED_ITERATIONS => {
                format!("these nested loops unroll more than {MAX_NESTED_ITERATIONS} times")
            }
            _ => return,
        };
        let help = "a loop over plain values is unrolled; for a device loop, write `rolled(a..b)` or `loop`";
        trace::fail_at(Error::new(cause).with_help(help), line);
    }
}

impl Drop for Budget {
    fn drop(&mut self) {
        if self.is_outermost {
            NESTED_ITERATIONS.set(None);
        }
    }
}

/// `borrows_mutably` is whether taking an item may change plain values outside the loop.
#[track_caller]
fn unroll<I: Iterator>(
    items: I,
    borrows_mutably: bool,
    mut body: impl FnMut(I::Item, &Iteration<()>) -> Flow<()>,
) -> Flow<()> {
    let (this, mut budget, line) = (Loop::new(Jump::Scope), Budget::new(), Location::caller());
    let flow = this.whole.run(|| {
        { items }.try_for_each(|item| {
            budget.spend(line);
            this.iteration(Jump::Scope, |iteration| body(item, iteration))
        })
    });
    if borrows_mutably && this.whole.is_jumped_from() {
        trace::fail(
            Error::new("the device decides where this loop ends, but its plain iterator may change values outside it")
                .with_help("collect the items first; if the iterator holds no `&mut`, give its type the bound `Clone`"),
        );
    }
    this.whole.finish(flow)
}

/// What a `for` runs over, and the name of its variable.
pub struct For<S>(pub S, pub &'static str);

/// What makes a `for` a device loop.
pub trait DeviceLoop {
    type Item;

    #[track_caller]
    fn trace(self, name: &'static str, body: impl Fn(Self::Item, &Iteration<()>) -> Flow<()>);
}

impl<D: DeviceIterator> DeviceLoop for D {
    type Item = D::Item;

    /// The iterator's loop is its own, so the user's exits leave scopes round it and round the body.
    fn trace(self, _: &'static str, body: impl Fn(D::Item, &Iteration<()>) -> Flow<()>) {
        let label = trace::label();
        let this = Loop::on_device(label);
        let mut region = Region::once();
        let _call = trace::enter();
        region.append(|| {
            self.for_each(|item| _ = end_region(this.iteration(Jump::Scope, |iteration| body(item, iteration))))
        });
        drop(this);
        open_scopes();
        trace::emit_scope(label, region);
    }
}

impl<S: DeviceLoop> For<S> {
    #[track_caller]
    pub fn run(self, body: impl Fn(S::Item, &Iteration<()>) -> Flow<()>) -> Flow<()> {
        self.0.trace(self.1, body);
        Flow::Continue(())
    }

    #[track_caller]
    pub fn run_with_exits(
        self,
        _: impl FnOnce(&S) -> bool,
        body: impl Fn(S::Item, &Iteration<()>) -> Flow<()>,
    ) -> Flow<()> {
        self.run(body)
    }
}

/// An item through which the body cannot change plain values, as it could through a `&mut`.
#[diagnostic::on_unimplemented(
    message = "an unrolled loop with `break` or `continue` cannot run over `{Self}`: use indices, or an `else`"
)]
pub trait SharedItem {}

#[diagnostic::do_not_recommend]
impl<T: Clone> SharedItem for T {}

pub trait Unroll<S>: Sized {
    fn source(self) -> S;

    #[track_caller]
    fn run(self, body: impl FnMut(S::Item, &Iteration<()>) -> Flow<()>) -> Flow<()>
    where
        S: IntoIterator,
    {
        unroll(self.source().into_iter(), false, body)
    }

    #[track_caller]
    fn run_with_exits(
        self,
        borrows_mutably: impl FnOnce(&S) -> bool,
        body: impl Fn(S::Item, &Iteration<()>) -> Flow<()>,
    ) -> Flow<()>
    where
        S: IntoIterator<Item: SharedItem>,
    {
        let source = self.source();
        let borrows_mutably = borrows_mutably(&source);
        unroll(source.into_iter(), borrows_mutably, body)
    }
}

impl<S> Unroll<S> for For<S> {
    fn source(self) -> S {
        self.0
    }
}

/// A `while` whose condition is a `C`. The body starts by testing it.
pub struct While<C>(pub Option<C>);

impl While<Condition<bool>> {
    #[track_caller]
    pub fn run(self, mut body: impl FnMut(&Iteration<()>) -> Flow<()>) -> Flow<()> {
        unroll(std::iter::repeat(()), false, |(), iteration| body(iteration))
    }

    #[track_caller]
    pub fn run_with_exits(self, body: impl Fn(&Iteration<()>) -> Flow<()>) -> Flow<()> {
        self.run(body)
    }
}

impl While<Condition<Val<bool>>> {
    #[track_caller]
    pub fn run(self, body: impl Fn(&Iteration<()>) -> Flow<()>) -> Flow<()> {
        repeat(body)
    }

    #[track_caller]
    pub fn run_with_exits(self, body: impl Fn(&Iteration<()>) -> Flow<()>) -> Flow<()> {
        repeat(body)
    }
}
