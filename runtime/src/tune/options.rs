//! Whether a device tunes, for how long, and where it keeps records.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use super::Memo;
use crate::device::{Backend, warm};
use crate::{Device, Error, Result};

/// How a device tunes. [`Device::with_tuning`] applies it.
///
/// A device starts with what the environment says: `WARPLOOM_TUNE` is `on`, `off` or a budget such as `2.5s`, and
/// `WARPLOOM_TUNING_DIR` is the folder of records.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Options {
    is_off: bool,
    pub(super) budget: Option<Duration>,
    folder: Option<PathBuf>,
}

impl Options {
    /// Never searches: uses a record if there is one, and else the first candidate that builds.
    pub fn off(self) -> Self {
        Options { is_off: true, ..self }
    }

    /// Starts no new compile, check or round of timing once a search has taken this long.
    pub fn with_budget(self, budget: Duration) -> Self {
        Options { budget: Some(budget), ..self }
    }

    /// Reads and writes records in this folder, instead of under the cache directory.
    pub fn with_records_in(self, folder: impl Into<PathBuf>) -> Self {
        Options { folder: Some(folder.into()), ..self }
    }

    pub(crate) fn from_env() -> Result<Self> {
        let folder = crate::cache::path_from("WARPLOOM_TUNING_DIR");
        let mode = std::env::var_os("WARPLOOM_TUNE").unwrap_or_default();
        Options { folder, ..Options::default() }.with_mode(&mode.to_string_lossy())
    }

    fn with_mode(self, mode: &str) -> Result<Self> {
        match mode.trim().to_ascii_lowercase().as_str() {
            "" | "on" | "true" => Ok(self),
            "off" | "false" | "0" => Ok(self.off()),
            budget => budget
                .strip_suffix('s')
                .and_then(|seconds| Duration::try_from_secs_f64(seconds.trim().parse().ok()?).ok())
                .map(|budget| self.with_budget(budget))
                .ok_or_else(|| {
                    Error::Tuning(format!("WARPLOOM_TUNE is {mode:?}; use on, off or a budget such as 2.5s"))
                }),
        }
    }
}

impl Device {
    /// A handle to the same stream that tunes as `options` say.
    pub fn with_tuning(&self, options: Options) -> Self {
        Device { tuning: Ok(Arc::new(options)), ..self.clone() }
    }

    /// A mistake in the environment is reported by [`Device::may_tune`].
    pub(super) fn tuning(&self) -> &Options {
        static DEFAULT: Options = Options { is_off: false, budget: None, folder: None };
        self.tuning.as_deref().unwrap_or(&DEFAULT)
    }

    pub(super) fn may_tune(&self) -> Result<bool> {
        let is_off = self.tuning.as_ref().map_err(|error| Error::clone(error))?.is_off;
        let is_capturing = || match &self.backend {
            Backend::Cuda(stream) => stream.is_capturing(),
            Backend::Emulator(emulator) => emulator.is_capturing(),
        };
        Ok(!is_off && !self.is_frozen && !warm::is_active() && !is_capturing()?)
    }

    /// The emulator has no timings to keep.
    pub(super) fn tuning_folder(&self) -> Option<PathBuf> {
        let folder = || self.tuning().folder.clone().or_else(|| Some(crate::cache::directory()?.join("tuning")));
        if self.is_emulator() { None } else { folder() }
    }

    pub(super) fn memo(&self) -> &Memo {
        match &self.backend {
            Backend::Cuda(stream) => &stream.gpu.target(self.arch()).memo,
            Backend::Emulator(emulator) => &emulator.memo,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_variable_is_read_as_people_type_it() {
        let parse = |mode| Options::default().with_mode(mode);
        assert_eq!(parse(" OFF\n").unwrap(), Options::default().off());
        assert_eq!(parse("2.5 s").unwrap().budget, Some(Duration::from_millis(2500)));
        for unclear in ["1", "-1s", "nans", "fast"] {
            assert!(parse(unclear).unwrap_err().to_string().contains("a budget such as 2.5s"), "{unclear}");
        }
    }
}
