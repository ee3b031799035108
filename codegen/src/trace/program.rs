//! What the tracer does for a tile program: it records the body once, and then builds the kernel afresh from that record.

use std::cell::Cell;
use std::panic::Location;

use super::{Node, fail, input, with};
use crate::ir::{Block, BufferId, DType, Facts, Input, Note, Op, RegistersId, WarpOp};
use crate::{Error, Hints};

thread_local! {
    /// The hints for the kernel that is traced next, until its program takes them.
    static HINTS: Cell<Hints> = const { Cell::new(Hints::new()) };
}

/// Runs `trace`, which traces one kernel, with hints for that kernel's plan.
pub fn with_hints<R>(hints: Hints, trace: impl FnOnce() -> R) -> R {
    /// Clears them even if the kernel panics.
    struct Given;

    impl Drop for Given {
        fn drop(&mut self) {
            HINTS.take();
        }
    }

    HINTS.set(hints);
    let _given = Given;
    trace()
}

/// Adds to the hints of the kernel that is being traced. Those that it has already hold.
pub(crate) fn add_hints(hints: Hints) {
    HINTS.set(HINTS.get().or(hints));
}

pub fn take_hints() -> Hints {
    HINTS.take()
}

pub(super) fn refuse_unused_hints(kernel: &str) {
    if take_hints() != Hints::new() {
        let error = Error::new(format!("`{kernel}` is given hints, but is no tile program"));
        std::panic::resume_unwind(Box::new(error.with_help("only a `#[kernel(tiles)]` has a plan")));
    }
}

/// Traces `body`, and takes its statements out of the kernel. What it declared of the launch stays.
pub fn record(body: impl FnOnce()) -> Block {
    with(|builder| builder.declared.is_program = true);
    body();
    with(|builder| builder.declared.is_program = false);
    restart()
}

/// Runs `plan`, which may cut recorded views to ask about them. Nothing that it emits stays.
pub fn planning<R>(plan: impl FnOnce() -> R) -> R {
    with(|builder| builder.declared.is_planning = true);
    let result = plan();
    with(|builder| builder.declared.is_planning = false);
    restart();
    result
}

/// Fails if a tile program is being recorded, which has no `what`.
#[track_caller]
pub fn refuse_in_program(what: &str) {
    if with(|builder| builder.declared.is_program) {
        let help = "the compiler chooses threads and shared memory here; to do that by hand, write `#[kernel]` without `tiles`";
        fail(Error::new(format!("a tile program cannot have {what}")).with_help(help));
    }
}

/// Runs `body` with the thread's index. It may shuffle and take ballots even in a tile program, each of whose warps then runs it, so
/// what it gives must be the same in all lanes.
pub fn by_lanes<R>(body: impl FnOnce(Node) -> R) -> R {
    let thread = input(Input::Thread, DType::U64, Facts::between(0, 1023));
    let before = with(|builder| std::mem::replace(&mut builder.declared.has_lanes, true));
    let result = body(thread);
    with(|builder| builder.declared.has_lanes = before);
    result
}

/// Whether a tile program may have this instruction of a warp here.
pub(super) fn allows(op: &Op) -> bool {
    matches!(op, Op::Warp(WarpOp::Shuffle { .. } | WarpOp::Ballot { .. })) && with(|builder| builder.declared.has_lanes)
}

fn restart() -> Block {
    with(|builder| {
        (builder.contents, builder.checked) = Default::default();
        let body = builder.regions.restart();
        builder.kernel.launch.requirements.clone().into_iter().for_each(|(holds, _)| builder.learn(holds));
        body
    })
}

/// Builds the kernel with `body`, with no limit on shared memory. If it takes more than `limit` bytes, all of that is
/// undone, and the error has the bytes that it took.
pub fn build_within(limit: usize, body: impl FnOnce()) -> Result<(), usize> {
    let before = with(|builder| {
        let tables = (builder.kernel.clone(), builder.values.clone(), builder.origins.clone());
        let before =
            (tables, builder.declared.clone(), builder.failures.clone(), builder.convergence.clone(), builder.steps);
        builder.declared.is_rehearsal = true;
        before
    });
    body();
    let bytes = with(|builder| builder.kernel.launch.shared_bytes as usize);
    if bytes <= limit {
        return Ok(());
    }
    with(|builder| {
        let tables;
        (tables, builder.declared, builder.failures, builder.convergence, builder.steps) = before;
        (builder.kernel, builder.values, builder.origins) = tables;
    });
    restart();
    Err(bytes)
}

pub fn has_grid() -> bool {
    with(|builder| builder.declared.grid)
}

pub fn registers_name(registers: RegistersId) -> Option<&'static str> {
    with(|builder| builder.kernel[registers].name)
}

pub fn buffer_name(buffer: BufferId) -> &'static str {
    with(|builder| builder.kernel[buffer].name)
}

/// Adds a line to the plan, for the operation that is being lowered or for the whole kernel.
#[track_caller]
pub fn note(text: String, is_of_operation: bool, is_slow: bool) {
    let location = Location::caller();
    with(|builder| {
        let note = Note { site: is_of_operation.then(|| builder.site(location)), text, is_slow };
        builder.kernel.notes.push(note);
    });
}
