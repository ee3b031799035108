//! Keeps device branches and loops from changing plain state that outlives them.
//!
//! Such a change would happen once, while tracing, whatever the device does. Rustc refuses the usual ones, because those
//! constructs take `Fn`. This finds the ones that go through a shared reference, as with a `Cell`.
//!
//! A construct's code runs below a mark on the stack, so an address tells whether a local is older than it. Device code
//! reports the cells that it makes and the older values that it hands to calls, and their bytes must be the same when
//! the construct ends.

use std::hint::black_box;
use std::mem::MaybeUninit;
use std::panic::Location;

use super::{fail_at, with};
use crate::Error;

type Line = &'static Location<'static>;

/// A larger value is a table, and comparing it at each statement would take too long.
const MAX_WATCHED_BYTES: usize = 4096;

#[derive(Default)]
pub(super) struct Frozen {
    /// The mark of the kernel's body. The stack grows down from it.
    top: usize,
    /// Outermost first.
    constructs: Vec<Construct>,
    /// The locals in scope that were made with a cell, each with the line of its `let`.
    cells: Vec<(*const MaybeUninit<u8>, usize, Line)>,
}

struct Construct {
    mark: usize,
    /// Whether the device decides if the code being traced runs.
    is_conditional: bool,
    watched: Vec<Watched>,
    /// How many of [`Frozen::cells`] are older than it, and then those as they were when it became conditional.
    older_cells: usize,
    cells: Vec<Watched>,
}

struct Watched {
    start: *const MaybeUninit<u8>,
    bytes: Vec<MaybeUninit<u8>>,
    /// The last line that was given the value as it had been.
    line: Line,
}

/// Where a value lies, as seen from the innermost conditional construct.
#[derive(Clone, Copy, PartialEq)]
pub enum Age {
    /// In its own frames, or there is no such construct.
    Inner,
    /// In the frames of the kernel's code round it.
    Outer,
    Elsewhere,
}

/// A construct whose code may become conditional, by its number among those that are open.
#[derive(Clone, Copy)]
pub(crate) struct Mark(usize);

/// Calls `body` with an address that lies above all its locals, and below all its caller's.
#[inline(never)]
fn below_mark(body: &mut dyn FnMut(usize)) {
    let marker = 0u8;
    black_box(body)(std::ptr::from_ref(black_box(&marker)).addr());
    black_box(&marker);
}

fn run_below_mark<R>(body: impl FnOnce(usize) -> R) -> R {
    let (mut body, mut result) = (Some(body), None);
    below_mark(&mut |mark| result = body.take().map(|body| body(mark)));
    result.expect("the body has run")
}

pub(super) fn with_own_stack(body: impl FnOnce()) {
    run_below_mark(|mark| {
        with(|builder| builder.frozen.top = mark);
        body();
    });
}

/// Runs the code of a construct, which is conditional from when its [`Mark`] is told so.
pub(crate) fn with_mark<R>(body: impl FnOnce(Mark) -> R) -> R {
    /// Closes the construct even if `body` unwinds.
    struct Open(usize);

    impl Drop for Open {
        fn drop(&mut self) {
            with(|builder| builder.frozen.constructs.truncate(self.0));
        }
    }

    let open = Open(with(|builder| builder.frozen.constructs.len()));
    let result = run_below_mark(|mark| {
        with(|builder| {
            let (older_cells, [watched, cells]) = (builder.frozen.cells.len(), Default::default());
            builder.frozen.constructs.push(Construct { mark, is_conditional: false, watched, older_cells, cells });
        });
        body(Mark(open.0))
    });
    // In order, since an owner vouches for the memory that follows it.
    let changed = |it: &Construct| it.watched.iter().chain(&it.cells).find(|it| it.has_changed()).map(|it| it.line);
    if let Some(line) = with(|builder| changed(&builder.frozen.constructs[open.0])) {
        refuse_change(line);
    }
    result
}

/// Runs code that the device may skip or repeat.
pub(super) fn with_frozen_state<R>(body: impl FnOnce() -> R) -> R {
    with_mark(|mark| {
        mark.freeze();
        body()
    })
}

impl Mark {
    pub(crate) fn freeze(self) {
        with(|builder| {
            let Frozen { constructs, cells, .. } = &mut builder.frozen;
            let construct = &mut constructs[self.0];
            if !std::mem::replace(&mut construct.is_conditional, true) {
                // SAFETY: each is in scope until the construct has ended.
                let watched = |&(start, len, line): &_| unsafe { Watched::new(start, len, line) };
                construct.cells = cells[..construct.older_cells].iter().map(watched).collect();
            }
        });
    }
}

/// While it lives, every conditional construct watches a local, however its code reaches that.
pub struct WatchedCell(usize);

impl WatchedCell {
    /// # Safety
    ///
    /// `local` must stay in scope as long as the result, which is a local too.
    #[track_caller]
    pub unsafe fn new<T>(local: &T) -> Self {
        let cell = (std::ptr::from_ref(local).cast(), size_of::<T>().min(MAX_WATCHED_BYTES), Location::caller());
        with(|builder| {
            builder.frozen.cells.push(cell);
            WatchedCell(builder.frozen.cells.len() - 1)
        })
    }
}

impl Drop for WatchedCell {
    fn drop(&mut self) {
        with(|builder| builder.frozen.cells.truncate(self.0));
    }
}

pub(crate) fn age_of<T: ?Sized>(value: &T) -> Age {
    let (address, marker) = (std::ptr::from_ref(value).addr(), 0u8);
    let bottom = std::ptr::from_ref(black_box(&marker)).addr();
    with(|builder| match builder.frozen.constructs.iter().rfind(|construct| construct.is_conditional) {
        Some(construct) if (construct.mark..builder.frozen.top).contains(&address) => Age::Outer,
        // A caller's local may lie just below this one's, in the same frame.
        Some(construct) if !(bottom.saturating_sub(1 << 20)..construct.mark).contains(&address) => Age::Elsewhere,
        _ => Age::Inner,
    })
}

/// Refuses the innermost conditional construct if `value` has changed by its end.
///
/// # Safety
///
/// The value must stay allocated until then, unless one that was watched before it changes.
pub(crate) unsafe fn watch<T: ?Sized>(value: &T, line: Line) {
    let (start, len) = (std::ptr::from_ref(value).cast::<MaybeUninit<u8>>(), size_of_val(value).min(MAX_WATCHED_BYTES));
    with(|builder| {
        let Some(construct) = builder.frozen.constructs.iter_mut().rfind(|it| it.is_conditional) else { return };
        match construct.watched.iter_mut().find(|known| known.start == start && known.bytes.len() == len) {
            Some(known) if known.has_changed() => {}
            Some(known) => known.line = line,
            // SAFETY: the bytes are those of `value`, and the rest is the caller's promise.
            None => construct.watched.push(unsafe { Watched::new(start, len, line) }),
        }
    });
}

impl Watched {
    /// # Safety
    ///
    /// The bytes must stay allocated as long as it is used.
    unsafe fn new(start: *const MaybeUninit<u8>, len: usize, line: Line) -> Self {
        // SAFETY: the caller's promise.
        Watched { start, bytes: unsafe { std::slice::from_raw_parts(start, len) }.to_vec(), line }
    }

    fn has_changed(&self) -> bool {
        unsafe extern "C" {
            /// Unlike Rust's comparison, it may be given padding.
            fn memcmp(a: *const std::ffi::c_void, b: *const std::ffi::c_void, len: usize) -> std::ffi::c_int;
        }
        // SAFETY: `watch` was promised that the memory is still there.
        unsafe { memcmp(black_box(self.start).cast(), black_box(self.bytes.as_ptr()).cast(), self.bytes.len()) != 0 }
    }
}

pub(crate) fn refuse_change(line: Line) -> ! {
    let cause = "plain state from outside a device branch or loop is changed in it, which would happen once whatever \
                 the device does";
    let help = "keep the state in a `let mut` scalar or a `Var`, or change it before or after the branch or loop";
    fail_at(Error::new(cause).with_help(help), line)
}
