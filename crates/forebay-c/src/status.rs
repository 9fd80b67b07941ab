//! Status codes, and each thread's last message.

use std::cell::RefCell;
use std::ffi::{CString, c_char};
use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};

use forebay::Error;

use crate::values::{Text, c_string};

/// What every call returns. One that is refused for its arguments has changed nothing, its outputs included.
pub type forebay_status = i32;

/// Success.
pub const FOREBAY_OK: forebay_status = 0;
/// An argument is null or out of range, or a size overflows.
pub const FOREBAY_ERROR_ARGUMENT: forebay_status = 1;
/// A pool or an arena has no room.
pub const FOREBAY_ERROR_OUT_OF_MEMORY: forebay_status = 2;
/// A handle is null, destroyed, of another type, or in use by another call.
pub const FOREBAY_ERROR_HANDLE: forebay_status = 3;
/// A pointer is foreign, already freed, or not the start of an allocation where it must be.
pub const FOREBAY_ERROR_POINTER: forebay_status = 4;
/// A range goes past the end of its allocation.
pub const FOREBAY_ERROR_BOUNDS: forebay_status = 5;
/// There is no such device or pool, or it cannot be opened.
pub const FOREBAY_ERROR_UNAVAILABLE: forebay_status = 6;
/// The device cannot do that.
pub const FOREBAY_ERROR_UNSUPPORTED: forebay_status = 7;
/// An argument belongs to another device.
pub const FOREBAY_ERROR_WRONG_DEVICE: forebay_status = 8;
/// The work did not finish in time, and is still queued.
pub const FOREBAY_ERROR_TIMEOUT: forebay_status = 9;
/// That cannot be done while a graph is being captured.
pub const FOREBAY_ERROR_CAPTURE: forebay_status = 10;
/// A kernel's source does not compile. The message has the compiler's log.
pub const FOREBAY_ERROR_COMPILE: forebay_status = 11;
/// A kernel reported an error to its log.
pub const FOREBAY_ERROR_KERNEL: forebay_status = 12;
/// A kernel faulted or is stuck, and the device can run nothing more.
pub const FOREBAY_ERROR_FAULT: forebay_status = 13;
/// No driver may be called in a callback, in a forked child, or while the process exits.
pub const FOREBAY_ERROR_FORBIDDEN: forebay_status = 14;
/// A file could not be read or written.
pub const FOREBAY_ERROR_FILE: forebay_status = 15;
/// The driver failed.
pub const FOREBAY_ERROR_DRIVER: forebay_status = 16;
/// For your own callbacks to return. Forebay passes any status of theirs on.
pub const FOREBAY_ERROR_CALLBACK: forebay_status = 17;
/// A fault in Forebay itself.
pub const FOREBAY_ERROR_INTERNAL: forebay_status = 18;
/// Check mode has found an overrun or a write after free.
pub const FOREBAY_ERROR_CORRUPTED: forebay_status = 19;

/// It is one word, so that a result travels in registers.
#[derive(Debug)]
pub(crate) struct Failure(Box<(forebay_status, String)>);

pub(crate) type Result<T = (), E = Failure> = std::result::Result<T, E>;

thread_local!(static LAST: RefCell<(forebay_status, CString)> = RefCell::default());

impl Failure {
    #[cold]
    pub(crate) fn new(status: forebay_status, message: impl ToString) -> Self {
        Self(Box::new((status, message.to_string())))
    }

    pub(crate) fn argument(message: impl ToString) -> Self {
        Self::new(FOREBAY_ERROR_ARGUMENT, message)
    }

    pub(crate) fn and(mut self, more: impl fmt::Display) -> Self {
        self.0.1 += &format!("; {more}");
        self
    }

    #[cold]
    fn report(self) -> forebay_status {
        let (status, message) = *self.0;
        // A thread that is ending has no place for a message.
        _ = LAST.try_with(|last| last.replace((status, c_string(&message))));
        status
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.1)
    }
}

impl From<Error> for Failure {
    #[cold]
    fn from(error: Error) -> Self {
        let status = match error {
            Error::InvalidArgument { .. } | Error::SizeOverflow { .. } | Error::LengthMismatch { .. } => {
                FOREBAY_ERROR_ARGUMENT
            }
            Error::OutOfMemory(_) | Error::ArenaExhausted(_) => FOREBAY_ERROR_OUT_OF_MEMORY,
            Error::BadAddress { .. } => FOREBAY_ERROR_POINTER,
            Error::OutOfBounds { start, end, len } => {
                return Self::new(
                    FOREBAY_ERROR_BOUNDS,
                    format!("bytes {start}..{end} are not within the {len} that there are"),
                );
            }
            Error::UnknownDevice { .. } | Error::Unavailable { .. } => FOREBAY_ERROR_UNAVAILABLE,
            Error::Unsupported { .. } => FOREBAY_ERROR_UNSUPPORTED,
            Error::WrongDevice { .. } => FOREBAY_ERROR_WRONG_DEVICE,
            Error::Timeout { .. } => FOREBAY_ERROR_TIMEOUT,
            Error::Capturing { .. } | Error::NotCapturable { .. } => FOREBAY_ERROR_CAPTURE,
            Error::Compile { .. } => FOREBAY_ERROR_COMPILE,
            Error::Corrupted(_) => FOREBAY_ERROR_CORRUPTED,
            Error::Reported(_) => FOREBAY_ERROR_KERNEL,
            Error::Faulted { .. } | Error::Stuck { .. } | Error::Poisoned { .. } => FOREBAY_ERROR_FAULT,
            Error::Forbidden { .. } => FOREBAY_ERROR_FORBIDDEN,
            Error::File { .. } => FOREBAY_ERROR_FILE,
            Error::CallbackPanicked { .. } | Error::KernelPanicked { .. } => FOREBAY_ERROR_INTERNAL,
            _ => FOREBAY_ERROR_DRIVER,
        };
        Self::new(status, error)
    }
}

/// The body of every exported function.
#[inline(always)]
pub(crate) fn guard(body: impl FnOnce() -> Result) -> forebay_status {
    match catch_unwind(AssertUnwindSafe(body)) {
        Ok(Ok(())) => FOREBAY_OK,
        Ok(Err(failure)) => failure.report(),
        Err(panic) => {
            let text = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref().copied());
            Failure::new(
                FOREBAY_ERROR_INTERNAL,
                format!("Forebay panicked: {}", text.unwrap_or("no message")),
            )
            .report()
        }
    }
}

/// Runs a callback of the user's. If it passes on the status of a call that failed in it, that message is kept.
pub(crate) fn call_back(callback: impl FnOnce() -> forebay_status) -> Result {
    _ = LAST.try_with(|last| last.borrow_mut().0 = FOREBAY_OK);
    let status = callback();
    if status == FOREBAY_OK {
        return Ok(());
    }
    let own =
        LAST.try_with(|last| Some(last.borrow().clone()).filter(|last| last.0 == status)).ok().flatten();
    let message = own.map(|(_, message)| message.to_string_lossy().into_owned());
    Err(Failure::new(status, message.unwrap_or_else(|| format!("a callback returned {status}"))))
}

/// Why this thread's last failed call failed. It is never null, and lasts until the next one fails.
#[unsafe(no_mangle)]
pub extern "C" fn forebay_last_error() -> *const c_char {
    LAST.try_with(|last| last.borrow().1.as_ptr()).unwrap_or(c"".as_ptr())
}

/// Sets this thread's message and returns `status`, for a callback that fails.
#[unsafe(no_mangle)]
pub extern "C" fn forebay_set_error(status: forebay_status, message: Text) -> forebay_status {
    guard(|| Err(Failure::new(status, message.lossy())))
}

/// The library's version, such as "0.1.0".
#[unsafe(no_mangle)]
pub extern "C" fn forebay_version() -> *const c_char {
    concat!(env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_panic_becomes_a_status_and_a_message() {
        assert_eq!(guard(|| panic!("on\0purpose")), FOREBAY_ERROR_INTERNAL);
        assert_eq!(LAST.with_borrow(|last| last.1.clone()), c"Forebay panicked: on purpose".to_owned());
    }
}
