//! A fault that the emulator found: what, where, in which threads, and what to do.

use std::fmt;
use std::panic::Location;

use warploom_codegen::ir::Site;

/// The kind of a [`Finding`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum FindingKind {
    /// An access outside its tensor.
    OutOfRange,
    /// An address or size that the instruction does not accept.
    Misaligned,
    /// A use of memory, a register or an mbarrier that nothing wrote.
    Unwritten,
    /// Two ordinary accesses, at least one a write, that nothing orders.
    Race,
    /// An access that is not ordered with a copy, a wgmma or work on tensor memory, or an exit while one is pending.
    AsyncHazard,
    /// An ordinary write reaches TMA or wgmma with no proxy fence between.
    MissingProxyFence,
    /// An mbarrier whose arrivals or expected bytes do not add up.
    BarrierCount,
    /// A block may have exited when its memory is reached.
    BlockExited,
    /// Tensor memory that is used outside its allocation, released in use, or never released.
    TmemLifetime,
    /// A collective instruction that only some of its threads reach.
    Divergence,
    /// Threads that wait for what can never happen.
    Deadlock,
    /// A warp ran more loop iterations than the limit.
    LoopLimit,
    /// A value outside what the kernel promised, or that an instruction does not accept.
    InvalidValue,
    /// Something that the emulator cannot run, such as inline PTX with no model.
    Unsupported,
}

/// Why a kernel would race, hang or corrupt memory on a GPU.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Finding(Box<Parts>);

#[derive(Clone, Debug, PartialEq, Eq)]
struct Parts {
    kind: FindingKind,
    cause: String,
    notes: Vec<(Site, String)>,
    help: Option<String>,
}

impl Finding {
    pub(crate) fn new(kind: FindingKind, cause: impl Into<String>) -> Self {
        Finding(Box::new(Parts { kind, cause: cause.into(), notes: Vec::new(), help: None }))
    }

    pub(crate) fn at(mut self, site: &Site, note: impl Into<String>) -> Self {
        self.0.notes.push((site.clone(), note.into()));
        self
    }

    pub(crate) fn help(mut self, help: impl Into<String>) -> Self {
        self.0.help = Some(help.into());
        self
    }

    /// The kind of fault.
    pub fn kind(&self) -> FindingKind {
        self.0.kind
    }

    /// What went wrong, in one line.
    pub fn cause(&self) -> &str {
        &self.0.cause
    }

    /// The Rust lines involved, each followed by the calls that led to it.
    pub fn locations(&self) -> impl Iterator<Item = &'static Location<'static>> {
        self.0.notes.iter().flat_map(|(site, _)| site.calls.iter().copied())
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.cause)?;
        for (site, note) in &self.0.notes {
            write!(f, "\n  --> {site}   {note}")?;
            for calls in site.calls[1..].chunk_by(|a, b| a.file() == b.file()) {
                let lines: Vec<_> = calls.iter().map(|call| call.line().to_string()).collect();
                write!(f, "\n      within {}:{}", calls[0].file(), lines.join(", "))?;
            }
        }
        self.0.help.iter().try_for_each(|help| write!(f, "\n  help: {help}"))
    }
}

impl std::error::Error for Finding {}
