//! Why a call of an operator failed, in the classes that Python's exceptions have.

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// An argument, or a tensor's elements, has the wrong type.
    #[error("{0}")]
    Type(String),
    /// The arguments were refused for their shapes, values or places.
    #[error("{0}")]
    Value(String),
    #[error("{0}")]
    Failed(String),
}

impl Error {
    /// Names the operator that was called.
    pub fn within(mut self, operator: &str) -> Self {
        let (Error::Type(cause) | Error::Value(cause) | Error::Failed(cause)) = &mut self;
        *cause = format!("{operator}: {cause}");
        self
    }
}

impl From<warploom::Error> for Error {
    fn from(error: warploom::Error) -> Self {
        use warploom::Error::{Argument, Requirement, Specialize};
        match error {
            Argument(_) | Requirement(_) | Specialize(_) => Error::Value(error.to_string()),
            _ => Error::Failed(error.to_string()),
        }
    }
}
