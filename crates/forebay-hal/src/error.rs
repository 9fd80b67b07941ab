/// What a caller can do about an [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The call may succeed once memory has been given back.
    OutOfMemory,
    /// The device cannot do this, or a library that it takes is not installed.
    Unsupported,
    /// Earlier work went wrong on the device, which can run no more.
    Fault,
    /// Anything else.
    Failed,
}

/// A failed driver call.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{call}: {message}")]
pub struct Error {
    /// What a caller can do about it.
    pub kind: ErrorKind,
    /// The driver's name for the call.
    pub call: &'static str,
    /// The driver's own words.
    pub message: String,
}

impl Error {
    /// An error of kind [`ErrorKind::Failed`].
    pub fn failed(call: &'static str, message: impl ToString) -> Self {
        Self { kind: ErrorKind::Failed, call, message: message.to_string() }
    }

    /// An error of kind [`ErrorKind::Unsupported`].
    pub fn unsupported(call: &'static str, message: impl ToString) -> Self {
        Self { kind: ErrorKind::Unsupported, ..Self::failed(call, message) }
    }

    /// An error of kind [`ErrorKind::OutOfMemory`].
    pub fn out_of_memory(call: &'static str, message: impl ToString) -> Self {
        Self { kind: ErrorKind::OutOfMemory, call, message: message.to_string() }
    }
}

/// The result of a driver call.
pub type Result<T, E = Error> = std::result::Result<T, E>;
