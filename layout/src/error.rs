//! Why an operation has no result.

use std::fmt;

/// The result of a layout operation.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why an operation has no result. It prints as one line.
#[derive(Clone, PartialEq, Eq, Hash, thiserror::Error)]
#[error("{}", .0.message)]
pub struct Error(Box<Details>);

#[derive(Clone, PartialEq, Eq, Hash)]
struct Details {
    kind: ErrorKind,
    message: String,
    column: Option<usize>,
}

/// The kinds of [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The arguments do not fit the operation or each other.
    Invalid,
    /// The operation's law has no layout that the algebra can find.
    NoLayout,
    /// The result depends on something that is not known about a run-time value.
    MissingFact,
    /// A size or an offset does not fit in 63 bits.
    Overflow,
    /// An index lies outside what it indexes.
    OutOfRange,
    /// Text is not in layout notation.
    Syntax,
    /// The input is past a documented limit of size or nesting.
    Limit,
}

impl Error {
    #[doc(hidden)]
    #[cold]
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self(Box::new(Details { kind, message: message.into(), column: None }))
    }

    /// What kind of failure this is.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// For an error in text, the column it points at, in characters from 1.
    pub fn column(&self) -> Option<usize> {
        self.0.column
    }

    pub(crate) fn at_column(mut self, column: usize) -> Self {
        self.0.column = Some(column);
        self.0.message = format!("column {column}: {}", self.0.message);
        self
    }

    pub(crate) fn context(mut self, context: fmt::Arguments<'_>) -> Self {
        self.0.message = format!("{context}: {}", self.0.message);
        self
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {self}", self.kind())
    }
}

macro_rules! error {
    ($kind:ident, $($message:tt)*) => {
        $crate::error::Error::new($crate::error::ErrorKind::$kind, format!($($message)*))
    };
}

macro_rules! ensure {
    ($condition:expr, $($error:tt)*) => {
        if !$condition {
            return Err($crate::error::error!($($error)*));
        }
    };
}

pub(crate) use {ensure, error};
