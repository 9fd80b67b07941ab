use std::fmt;
use std::path::Path;
use std::time::Duration;

use bytesize::ByteSize;

use crate::Barrier;

/// The result of a Forebay call.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call failed. A call that is refused for its arguments has changed nothing.
#[derive(Clone, thiserror::Error)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each message shows what its fields mean")]
pub enum Error {
    #[error("there is no device named {name:?}; names are {known}")]
    UnknownDevice { name: String, known: String },

    #[error("{device} is not available: {reason}")]
    Unavailable { device: String, reason: String },

    #[error(transparent)]
    OutOfMemory(Box<OutOfMemory>),

    #[error("cannot allocate {count} elements of {element_bytes} bytes: the size overflows")]
    SizeOverflow { count: usize, element_bytes: usize },

    #[error("cannot {operation}: {problem}")]
    InvalidArgument { operation: &'static str, problem: String },

    #[error("cannot {operation} {address:#x}: {problem}")]
    BadAddress { operation: &'static str, address: u64, problem: Box<str> },

    #[error("cannot take elements {start}..{end} of {len}")]
    OutOfBounds { start: usize, end: usize, len: usize },

    #[error("cannot {operation}: the destination has {destination} elements and the source has {from}")]
    LengthMismatch { operation: &'static str, destination: usize, from: usize },

    #[error("cannot {operation} on {device}: an argument belongs to {other}")]
    WrongDevice { operation: &'static str, device: Box<str>, other: Box<str> },

    #[error("work on {device} did not finish within {waited:?}; it is still queued")]
    Timeout { device: String, waited: Duration },

    #[error("a stream of {device} is capturing a graph, so Forebay cannot use or wait for it")]
    Capturing { device: String },

    #[error(
        "work queued on a stream of {device} that has since been dropped, or is another library's, cannot be waited for; synchronise the device"
    )]
    Unreachable { device: String },

    #[error("a host callback on a stream of {device} panicked")]
    CallbackPanicked { device: String },

    #[error(transparent)]
    ArenaExhausted(Box<crate::ArenaExhausted>),

    #[error("cannot {operation} on {device}: {reason}")]
    Unsupported { operation: Box<str>, device: Box<str>, reason: Box<str> },

    #[error("{name} does not compile:\n{log}")]
    Compile { name: String, log: String },

    #[error("cannot {operation} while capturing a graph: {reason}")]
    NotCapturable { operation: &'static str, reason: &'static str },

    #[error(transparent)]
    Reported(Box<crate::KernelErrors>),

    #[error("the host kernel {kernel} panicked, so what it wrote is not to be trusted: {message}")]
    KernelPanicked { kernel: String, message: String },

    #[error(transparent)]
    Corrupted(Box<crate::Corruption>),

    #[error("a kernel faulted on {device}, which can run nothing more: {detail}")]
    Faulted { device: String, detail: String },

    #[error("the watchdog of {device} found {work} still running after {timeout:?}")]
    Stuck { device: Box<str>, work: Box<str>, timeout: Duration },

    #[error("cannot {operation}: the device is poisoned, because {cause}")]
    Poisoned { operation: String, cause: Box<Error> },

    #[error("cannot {operation} {}: {problem}", path.display())]
    File { operation: &'static str, path: Box<Path>, problem: Box<str> },

    #[error("cannot {operation} {barrier}")]
    Forbidden { operation: String, barrier: Barrier },

    #[error("cannot {operation} on {device}: {cause}")]
    Driver { operation: Box<str>, device: Box<str>, cause: Box<forebay_hal::Error> },
}

/// It is the message, since this is what `unwrap` and a failing `main` print.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl Error {
    #[cold]
    pub(crate) fn invalid(operation: &'static str, problem: impl ToString) -> Self {
        Self::InvalidArgument { operation, problem: problem.to_string() }
    }

    pub(crate) fn file(operation: &'static str, path: &Path, problem: impl ToString) -> Self {
        Self::File { operation, path: path.into(), problem: problem.to_string().into() }
    }
}

/// A request that a pool could not serve, and the state of the pool at that time.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub struct OutOfMemory {
    /// The device's name.
    pub device: String,
    /// The pool's name.
    pub pool: String,
    /// Bytes asked for.
    pub asked: u64,
    /// Bytes in the pool's buffers.
    pub live: u64,
    /// Bytes that the pool holds, live or idle.
    pub reserved: u64,
    /// The pool's limit, if it has one.
    pub limit: Option<u64>,
    /// The device's memory by the driver's count, if the pool draws on that.
    pub device_memory: Option<crate::MemoryInfo>,
    /// The names that hold most of the pool, largest first.
    pub holders: Vec<crate::Holder>,
    /// Unless the pool has a limit: the device's other pools that hold most of the same memory, with their live bytes.
    pub other_pools: Vec<(String, u64)>,
    /// The driver's refusal, if it was asked and refused.
    pub cause: Option<forebay_hal::Error>,
}

impl fmt::Display for OutOfMemory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { device, pool, asked, .. } = self;
        let (live, idle) = (ByteSize(self.live), ByteSize(self.reserved.saturating_sub(self.live)));
        write!(f, "out of memory on {device}: asked for {} ({asked} bytes); ", ByteSize(*asked))?;
        write!(f, "pool {pool:?} has {live} live and {idle} idle")?;
        if let Some(limit) = self.limit {
            write!(f, " of its {} limit", ByteSize(limit))?;
        }
        if let Some(memory) = self.device_memory {
            write!(f, "; the device has {} free of {}", ByteSize(memory.free), ByteSize(memory.total))?;
        }
        let named = self.holders.iter().map(|held| format!("{:?} {}", held.name, ByteSize(held.live_bytes)));
        let pools =
            self.other_pools.iter().map(|(name, bytes)| format!("pool {name:?} {}", ByteSize(*bytes)));
        let holders: Vec<_> = named.chain(pools).collect();
        if !holders.is_empty() {
            write!(f, "; the largest holders are {}", holders.join(", "))?;
        }
        self.cause.iter().try_for_each(|cause| write!(f, "; {cause}"))
    }
}
