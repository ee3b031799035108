//! The tracer: while a kernel's body runs on the host, these functions append to its IR. This is no API.
//!
//! Each thread has a current `Builder`. A mistake calls [`fail`], which unwinds, without the panic hook, to
//! [`kernel`] and becomes its `Err`.

#![allow(missing_docs, reason = "no API: items are documented where their names do not say it all")]

mod asserted;
mod builder;
mod calls;
mod convergence;
mod frozen;
mod node;
mod program;
mod region;
mod registers;
mod replay;
mod scope;
mod timeline;

use std::cell::RefCell;
use std::panic::{self, AssertUnwindSafe, Location};

pub(crate) use asserted::{assertions_about, note_assertion};
pub(crate) use builder::Builder;
pub use calls::{Call, enter, enter_library, enter_site};
pub use convergence::{require_whole, varies_as};
pub use frozen::WatchedCell;
pub(crate) use frozen::{Age, Mark, age_of, refuse_change, watch, with_mark};
use frozen::{with_frozen_state, with_own_stack};
pub use node::{Node, assume, constant, ids, input, name, pure, result, result_with};
pub(crate) use program::add_hints;
use program::refuse_unused_hints;
pub use program::{
    buffer_name, build_within, by_lanes, has_grid, note, planning, record, refuse_in_program, registers_name,
    take_hints, with_hints,
};
pub use region::{
    Region, can_count, count, depth, emit_if, emit_inline, is_top_level, label, learn, loop_index, simplified_here,
    statement_count, when,
};
pub use registers::{Registers, declare, reserve};
pub use replay::{Function, Replay, is_replayable};
pub use scope::emit_scope;
pub use timeline::{as_role, replace_span, with_timeline};

use crate::ir::{BufferId, DType, Kernel, MemoryOp, Op, TensorMap, TensorMapId, Tentative};
pub use crate::passes::MAX_COUNTED_ITERATIONS;
use crate::{Arch, Error};

const MAX_STEPS: u32 = 1 << 22;

thread_local! {
    /// Outside a kernel this is a scratch builder, whose values every kernel refuses.
    static CURRENT: RefCell<Builder> = RefCell::new(Builder::outside_kernels());
}

/// Runs `body` and returns the kernel that it built.
pub fn kernel(name: &'static str, arch: Arch, body: impl FnOnce()) -> Result<Kernel, Error> {
    let outer = CURRENT.replace(Builder::new(name, arch).with_timeline(timeline::take_wanted()));
    let outcome = panic::catch_unwind(AssertUnwindSafe(|| {
        with_own_stack(body);
        refuse_unused_hints(name);
    }));
    let builder = CURRENT.replace(outer);
    match outcome.map_err(|payload| payload.downcast::<Error>()) {
        Ok(()) => {
            let kernel = builder.finish();
            if cfg!(debug_assertions) { crate::ir::verify(&kernel).map(|()| kernel) } else { Ok(kernel) }
        }
        Err(Ok(error)) => Err(*error),
        Err(Err(users_panic)) => panic::resume_unwind(users_panic),
    }
}

/// Runs `action` on the current builder. It must call no other function of this module.
pub(crate) fn with<R>(action: impl FnOnce(&mut Builder) -> R) -> R {
    CURRENT.with_borrow_mut(action)
}

/// Abandons the kernel because of a mistake at the caller's line.
#[track_caller]
pub fn fail(error: Error) -> ! {
    fail_at(error, Location::caller())
}

pub fn fail_at(error: Error, location: &'static Location<'static>) -> ! {
    let (error, is_tracing) = with(|builder| (error.at(&builder.calls.site(location)), builder.is_tracing()));
    if is_tracing && cfg!(panic = "unwind") {
        panic::resume_unwind(Box::new(error))
    }
    panic!("{error}")
}

/// The value of an operation that the user's arguments can make fail.
#[track_caller]
pub fn or_fail<T, E: std::fmt::Display>(result: Result<T, E>) -> T {
    match result {
        Ok(value) => value,
        Err(error) => fail(Error::new(error)),
    }
}

/// The architecture that the kernel is being specialised for.
pub fn arch() -> Arch {
    with(|builder| builder.kernel.arch)
}

/// Whether the kernel may write the tensor.
pub fn is_writable(buffer: BufferId) -> bool {
    with(|builder| builder.kernel[buffer].writable)
}

/// Where the next allocation of shared memory may start.
pub fn shared_top() -> usize {
    with(|builder| builder.declared.shared_top_bytes)
}

/// The bytes above [`shared_top`] that the kernel has needed before, and so pays for anyway.
pub fn shared_slack() -> usize {
    with(|builder| (builder.kernel.launch.shared_bytes as usize).saturating_sub(builder.declared.shared_top_bytes))
}

/// Lets later allocations use the shared memory from this byte on.
pub fn free_shared_from(top: usize) {
    with(|builder| {
        builder.declared.shared_top_bytes = top;
        builder.declared.reused_shared.retain(|_, bytes| bytes.end <= top);
    });
}

/// The kernel's tensor map with these fields, which is added if it is new.
pub fn tensor_map(map: TensorMap) -> TensorMapId {
    with(|builder| {
        let maps = &mut builder.kernel.tensor_maps;
        let known = maps.iter().position(|other| *other == map);
        maps.extend(known.is_none().then_some(map));
        TensorMapId(known.unwrap_or(maps.len() - 1) as u32)
    })
}

/// Appends a statement. Its operands come from [`Node::id`], which checks them.
#[track_caller]
pub fn emit(op: Op) {
    let location = Location::caller();
    spend();
    if !is_replayable(&op) && !program::allows(&op) {
        refuse_in_program("the instructions of warps, barriers or asynchronous copies");
    }
    if let Some((group, size)) = op.collective() {
        require_whole(group, size, None);
    }
    let is_remote = matches!(&op, Op::Memory(MemoryOp::Load { access, .. }) if access.address.block_rank.is_some());
    with(|builder| {
        builder.declared.reads_other_blocks |= is_remote;
        builder.emit(op, location)
    });
}

/// Whether the kernel so far loads from another block's shared memory.
pub fn reads_other_blocks() -> bool {
    with(|builder| builder.declared.reads_other_blocks)
}

/// Counts one operation or call, and fails past the limit. Folded operations count too, since they take time.
#[track_caller]
fn spend() {
    spend_many(1);
}

/// The same for an operation that takes as long as `count` of them.
#[track_caller]
pub fn spend_many(count: u32) {
    let passes_limit = with(|builder| {
        let before = builder.steps;
        builder.steps = before.saturating_add(count * u32::from(builder.is_tracing()));
        before < MAX_STEPS && builder.steps >= MAX_STEPS
    });
    if passes_limit && !std::thread::panicking() {
        let help = "calls are inlined, and loops and iterators over plain values are unrolled; for a device loop, write \
                    `rolled(a..b)`";
        fail(Error::new(format!("the kernel takes more than {MAX_STEPS} operations to trace")).with_help(help));
    }
}

/// Makes the launch fail with `message` where the `Bool` is false, and goes on. Returns `ok`, or a constant true if
/// it is proven here.
#[track_caller]
pub fn check(ok: Node, message: impl FnOnce() -> String) -> Node {
    let ok = simplified_here(ok);
    if ok.as_constant() != Some(1) {
        let (id, message, location) = (ok.id(), message(), Location::caller());
        with(|builder| builder.check(id, message, location));
    }
    ok
}

/// Has each thread fail if `any` of them has. That is given the `Bool` of whether this one has, and gives the same in all.
#[track_caller]
pub fn share_failure(any: impl FnOnce(Node) -> Node) {
    let own = result(DType::Bool);
    emit(Op::Tentative(Tentative::OwnFailure(own.id())));
    emit(Op::Tentative(Tentative::SharedFailure(any(own).id())));
}
