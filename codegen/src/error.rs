//! A mistake found while specialising a kernel.

use std::fmt;
use std::panic::Location;

/// Why a kernel cannot be specialised: the cause, the line of the kernel, and a remedy where there is one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error {
    cause: String,
    help: Option<String>,
    /// Innermost first.
    calls: Vec<&'static Location<'static>>,
}

impl Error {
    #[doc(hidden)]
    pub fn new(cause: impl fmt::Display) -> Self {
        Error { cause: cause.to_string(), help: None, calls: Vec::new() }
    }

    #[doc(hidden)]
    pub fn with_help(self, help: impl fmt::Display) -> Self {
        Error { help: Some(help.to_string()), ..self }
    }

    #[doc(hidden)]
    pub fn at(self, site: &crate::ir::Site) -> Self {
        Error { calls: site.calls.to_vec(), ..self }
    }

    /// What went wrong, in one line.
    pub fn cause(&self) -> &str {
        &self.cause
    }

    /// The line of the kernel or device function at fault.
    pub fn location(&self) -> Option<&'static Location<'static>> {
        self.calls.first().copied()
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.cause)?;
        for (depth, call) in self.calls.iter().enumerate() {
            let lead = if depth == 0 { "-->" } else { "called from" };
            write!(f, "\n  {lead} {}:{}", call.file(), call.line())?;
        }
        self.help.iter().try_for_each(|help| write!(f, "\n  help: {help}"))
    }
}

impl std::error::Error for Error {}
