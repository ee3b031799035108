//! Where in the user's Rust an operation came from. Sites serve reports and comments, and never change what code does.

use std::fmt;
use std::panic::Location;

use smallvec::SmallVec;

use super::SiteId;

/// A stack of calls, innermost first and never empty, without the frames inside Warploom's own library.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Site {
    pub calls: SmallVec<[&'static Location<'static>; 3]>,
    /// The frames that were left out, which tell apart the instructions of one operation of the library.
    pub library_calls: SmallVec<[&'static Location<'static>; 3]>,
    /// The user's innermost span, in a kernel that is being profiled.
    pub span: Option<&'static str>,
    pub role: Option<Role>,
}

/// One of the parts of a block that run different code.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Role {
    Loader,
    /// The threads that the other roles leave.
    Consumers,
    /// Counted from zero, in the order of the threads.
    Numbered(usize),
}

impl fmt::Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Role::Loader => f.write_str("loader"),
            Role::Consumers => f.write_str("consumers"),
            Role::Numbered(number) => write!(f, "role {number}"),
        }
    }
}

impl Site {
    /// The line to show the user.
    pub fn location(&self) -> &'static Location<'static> {
        self.calls[0]
    }
}

impl fmt::Display for Site {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.location().file(), self.location().line())
    }
}

/// What to tell the user when a run-time check fails.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Failure {
    pub message: String,
    pub site: SiteId,
}

/// One decision of a tile program's plan.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Note {
    /// Absent for what concerns the whole kernel.
    pub site: Option<SiteId>,
    pub text: String,
    /// Whether a faster way was closed.
    pub is_slow: bool,
}
