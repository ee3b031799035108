//! `assert!` and `println!`.

use std::cell::{Cell, RefCell};
use std::fmt::{self, Write};

use warploom_layout::Element;

use super::Condition;
use super::exit::jumps;
use crate::Error;
use crate::ir::{Op, Printed};
use crate::lang::Val;
use crate::trace::{self, Region};

impl Condition<bool> {
    #[track_caller]
    pub fn assert(self, claim: &str, message: impl FnOnce() -> String) {
        assert!(self.0, "{}", failure(claim, message()));
    }
}

impl Condition<Val<bool>> {
    #[track_caller]
    pub fn assert(self, claim: &str, message: impl Fn() -> String) {
        // Rust evaluates a message only on failure, so whatever it loads must not reach the kernel.
        trace::note_assertion(trace::check(self.0.node(), || failure(claim, Region::once().append(message))));
    }
}

fn failure(claim: &str, message: String) -> String {
    if message.is_empty() { format!("assertion failed: {claim}") } else { message }
}

thread_local! {
    /// What the `print!` that is being formatted has so far.
    static PIECES: RefCell<Option<Vec<Printed>>> = const { RefCell::new(None) };
    /// Where that prints, if not in every thread.
    static PRINTER: Cell<Option<Val<bool>>> = const { Cell::new(None) };
}

/// Collects pieces until it is dropped.
struct Collector(Option<Vec<Printed>>);

impl Write for Collector {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        PIECES.with_borrow_mut(|pieces| match pieces.get_or_insert_default().last_mut() {
            Some(Printed::Text(last)) => last.push_str(text),
            _ => pieces.get_or_insert_default().push(Printed::Text(text.to_owned())),
        });
        Ok(())
    }
}

impl Drop for Collector {
    fn drop(&mut self) {
        PIECES.set(self.0.take());
    }
}

/// Prints on the device if the text holds a `Val` or the device decides whether it is reached, and otherwise now.
#[track_caller]
pub fn print(text: fmt::Arguments, ending: &str, on_host: impl FnOnce(&str)) {
    let _call = trace::enter();
    let mut collector = Collector(PIECES.replace(Some(Vec::new())));
    PRINTER.take();
    trace::or_fail(write!(collector, "{text}{ending}"));
    let (pieces, printer) = (PIECES.take().unwrap_or_default(), PRINTER.take().unwrap_or(true.into()));
    match &pieces[..] {
        [] => {}
        [Printed::Text(text)] if trace::is_top_level() && jumps() == 0 => on_host(text),
        _ => trace::when(printer.node(), || trace::emit(Op::Print(pieces))),
    }
}

/// Whether a `print!` is being formatted. If so, only threads for which `is_printer` holds will print it.
pub fn prints_where(is_printer: impl FnOnce() -> Val<bool>) -> bool {
    PIECES.with_borrow(Option::is_some).then(|| PRINTER.set(Some(is_printer()))).is_some()
}

/// Adds the value to the `print!` that is being formatted, if one is.
pub(crate) fn print_on_device<T: Element>(value: Val<T>, format: &mut fmt::Formatter) -> Option<fmt::Result> {
    PIECES.with_borrow(Option::is_some).then(|| {
        if format.width().is_some() || format.precision().is_some() || format.sign_plus() {
            trace::fail(Error::new("a device value is printed with `{}` or `{:?}` alone, with no width or precision"));
        }
        // Lets a pretty-printer write its indentation first.
        format.write_str("")?;
        let id = value.node().id();
        PIECES.with_borrow_mut(|pieces| pieces.get_or_insert_default().push(Printed::Value(id)));
        Ok(())
    })
}

/// In `print!` and `println!` the device writes the value. Elsewhere this gives what `Debug` does.
impl<T: Element> fmt::Display for Val<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}
