//! Lets the tuner see, and hold back, the launches that the caller's work makes on this thread.

use std::cell::{Cell, RefCell};

use super::survey::Launch;
use crate::kernel::{Arguments, Kernel};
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
    /// The caller's reset, compare or progress function is running.
    Hook,
}

thread_local! {
    static MODE: Cell<Mode> = const { Cell::new(Mode::Off) };
    static COLLECTED: RefCell<Vec<Launch>> = const { RefCell::new(Vec::new()) };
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
pub(super) fn is_active() -> bool {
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
        Mode::Collect { .. } | Mode::Trial => Err(Error::Tuning(format!("work that is being tuned cannot {transfer}"))),
        _ => Ok(()),
    }
}

/// Whether a launch is to be made.
#[inline]
pub(crate) fn admits(device: &Device, kernel: &dyn Kernel, arguments: &Arguments<'_>) -> Result<bool> {
    match MODE.get() {
        Mode::Off | Mode::Trial | Mode::Hook => Ok(true),
        Mode::Expect(hash) => {
            let is_expected = hash == Some(arguments.hash());
            MODE.set(if is_expected { Mode::Off } else { Mode::Skip });
            Ok(is_expected)
        }
        Mode::Skip => Ok(false),
        Mode::Collect { with_code } => {
            let launch = Launch::describe(device, kernel, arguments, with_code)?;
            COLLECTED.with_borrow_mut(|launches| launches.push(launch));
            Ok(false)
        }
    }
}
