//! Lets the tuner see, hold back and redirect the launches that the caller's work makes on this thread.

use std::cell::{Cell, RefCell};

pub(crate) use super::launch::Code;
use super::launch::Launch;
use super::substitute::Substitute;
use crate::kernel::Arguments;
use crate::tensor::RawTensor;
use crate::{Device, Error, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Mode {
    Off,
    /// Becomes `Off` if the next launch has the key with this hash, and else `Skip`.
    Expect(Option<u64>),
    Skip,
    /// Notes launches and makes none.
    Collect {
        with_code: bool,
    },
    /// A candidate is on trial.
    Trial,
    /// A search makes launches of its own, or runs the caller's reset, compare or progress function.
    Hook,
}

thread_local! {
    static MODE: Cell<Mode> = const { Cell::new(Mode::Off) };
    static COLLECTED: RefCell<Vec<Launch>> = const { RefCell::new(Vec::new()) };
    static SUBSTITUTES: RefCell<Vec<Substitute>> = const { RefCell::new(Vec::new()) };
}

/// Runs `work` in a mode, and also returns the mode that it ended in.
pub(super) fn during<R>(mode: Mode, work: impl FnOnce() -> R) -> (R, Mode) {
    struct Restore(Mode);

    impl Drop for Restore {
        fn drop(&mut self) {
            MODE.set(self.0);
        }
    }

    let _restore = Restore(MODE.replace(mode));
    (work(), MODE.get())
}

/// Gives the launches of a trial in `work` these substitutes for their tensors.
pub(super) fn substituting<R>(substitutes: &[Substitute], work: impl FnOnce() -> R) -> R {
    struct Clear;

    impl Drop for Clear {
        fn drop(&mut self) {
            SUBSTITUTES.take();
        }
    }

    let _clear = Clear;
    SUBSTITUTES.set(substitutes.to_vec());
    work()
}

/// The launches that `work` would make.
pub(super) fn collect(with_code: bool, work: impl FnOnce() -> Result<()>) -> Result<Vec<Launch>> {
    let outer = COLLECTED.take();
    let (outcome, _) = during(Mode::Collect { with_code }, work);
    let launches = COLLECTED.replace(outer);
    outcome.map(|()| launches)
}

/// Whether `work` fails before its first launch, so that having tried it changed nothing.
pub(super) fn fails_at_once(work: impl FnOnce() -> Result<()>) -> bool {
    let outer = COLLECTED.take();
    let (outcome, _) = during(Mode::Collect { with_code: false }, work);
    COLLECTED.replace(outer).is_empty() && outcome.is_err()
}

/// Whether this thread is inside a tuner, in which case a tuner that the work calls must not search.
pub(crate) fn is_active() -> bool {
    MODE.get() != Mode::Off
}

pub(super) fn is_skipping() -> bool {
    MODE.get() == Mode::Skip
}

/// Work that starts with a tuner of its own has no fixed first launch.
pub(super) fn stop_expecting() {
    if let Mode::Expect(_) = MODE.get() {
        MODE.set(Mode::Off);
    }
}

/// Refuses a transfer in tuned work, which could be neither held back nor undone.
pub(crate) fn ensure_may(transfer: &str) -> Result<()> {
    match MODE.get() {
        Mode::Collect { .. } | Mode::Trial => {
            Err(Error::Tuning(format!("work that is being tuned or timed cannot {transfer}")))
        }
        _ => Ok(()),
    }
}

/// Every launch passes through here, and is made by `run` unless the tuner holds it back.
#[inline]
pub(crate) fn launch(
    device: &Device,
    code: Code<'_>,
    arguments: &Arguments<'_>,
    run: impl Fn(&Arguments<'_>) -> Result<()>,
) -> Result<()> {
    match MODE.get() {
        Mode::Off | Mode::Hook => run(arguments),
        Mode::Expect(hash) if hash == Some(arguments.hash()) => {
            MODE.set(Mode::Off);
            run(arguments)
        }
        Mode::Expect(_) | Mode::Skip => {
            MODE.set(Mode::Skip);
            Ok(())
        }
        Mode::Trial => run_on_substitutes(arguments, &run),
        Mode::Collect { with_code } => {
            let launch = Launch::describe(device, code, arguments, with_code)?;
            COLLECTED.with_borrow_mut(|launches| launches.push(launch));
            Ok(())
        }
    }
}

#[cold]
fn run_on_substitutes(arguments: &Arguments<'_>, run: &dyn Fn(&Arguments<'_>) -> Result<()>) -> Result<()> {
    if SUBSTITUTES.with_borrow(Vec::is_empty) {
        return run(arguments);
    }
    let substituted = |&tensor: &&RawTensor| {
        let mut given =
            SUBSTITUTES.with_borrow(|all| all.iter().find_map(|it| it.for_tensor(tensor))).unwrap_or(*tensor);
        // Only a kernel that writes the tensor writes its substitute.
        given.is_settled = tensor.is_settled;
        given
    };
    let tensors: Vec<_> = arguments.tensors.iter().map(substituted).collect();
    run(&arguments.with_tensors(&tensors))
}
