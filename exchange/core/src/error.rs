use std::fmt;

use serde::{Deserialize, Serialize};

/// The result of a call of this crate.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong, broadly.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ErrorKind {
    /// An argument is wrong, or the ranks disagree.
    Invalid,
    /// A rank has too little memory.
    OutOfMemory,
    /// MPI, NCCL or the device cannot do what was asked.
    Unavailable,
    /// The device or NCCL failed.
    Device,
}

/// Why a call failed. That of a collective call is equal on all ranks.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Error {
    /// What went wrong, broadly.
    pub kind: ErrorKind,
    /// The lowest rank that found a fault, if the call was collective.
    pub rank: Option<usize>,
    /// What that rank found.
    pub message: String,
}

impl Error {
    /// A fault of this rank's, to give to [`Ranks::agree`](crate::Ranks::agree).
    pub fn new(kind: ErrorKind, message: impl ToString) -> Self {
        Self { kind, rank: None, message: message.to_string() }
    }

    pub(crate) fn invalid(message: impl ToString) -> Self {
        Self::new(ErrorKind::Invalid, message)
    }

    pub(crate) fn unavailable(message: impl ToString) -> Self {
        Self::new(ErrorKind::Unavailable, message)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.rank.iter().try_for_each(|rank| write!(f, "rank {rank}: "))?;
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {}

impl From<forebay::Error> for Error {
    fn from(error: forebay::Error) -> Self {
        use forebay::Error::*;
        let kind = match error {
            OutOfMemory(_) => ErrorKind::OutOfMemory,
            InvalidArgument { .. } | SizeOverflow { .. } | WrongDevice { .. } => ErrorKind::Invalid,
            NotCapturable { .. } | Capturing { .. } => ErrorKind::Invalid,
            UnknownDevice { .. } | Unavailable { .. } | Unsupported { .. } => ErrorKind::Unavailable,
            _ => ErrorKind::Device,
        };
        Self::new(kind, error)
    }
}

/// Returns an [`ErrorKind::Invalid`] with the message, unless the condition holds.
macro_rules! require {
    ($condition:expr, $($message:tt)+) => {
        if !$condition {
            return Err($crate::Error::invalid(format!($($message)+)));
        }
    };
}
pub(crate) use require;
