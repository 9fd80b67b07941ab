//! Statuses, handles and arguments.

use std::any::Any;
use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ffi::{CStr, CString, c_char, c_int};
use std::mem::{ManuallyDrop, MaybeUninit};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicUsize, Ordering};

use forebay_exchange::{Error, ErrorKind, Result};

/// A number that is looked up, and never followed or given out twice.
pub(crate) type Handle = usize;
pub(crate) type Out<'a, T> = Option<&'a mut MaybeUninit<T>>;

thread_local! {
    static LAST: RefCell<CString> = RefCell::default();
    /// What is left at the thread's end is not dropped, since that could wait for other ranks.
    static OBJECTS: ManuallyDrop<RefCell<BTreeMap<Handle, Box<dyn Any>>>> = ManuallyDrop::default();
}

pub(crate) fn invalid(message: impl ToString) -> Error {
    Error::new(ErrorKind::Invalid, message)
}

/// The body of every exported function.
pub(crate) fn guard(body: impl FnOnce() -> Result<()>) -> c_int {
    let (status, message) = match catch_unwind(AssertUnwindSafe(body)) {
        Ok(Ok(())) => return 0,
        Ok(Err(error)) => match error.kind {
            ErrorKind::Invalid => (1, error.to_string()),
            ErrorKind::OutOfMemory => (2, error.to_string()),
            ErrorKind::Unavailable => (6, error.to_string()),
            ErrorKind::Device => (16, error.to_string()),
        },
        Err(_) => (18, "Forebay panicked".to_owned()),
    };
    // A thread that is ending has no place for a message.
    _ = LAST.try_with(|last| last.replace(CString::new(message).unwrap_or_default()));
    status
}

#[unsafe(no_mangle)]
extern "C" fn forebay_exchange_last_error() -> *const c_char {
    LAST.try_with(|last| last.borrow().as_ptr()).unwrap_or(c"".as_ptr())
}

/// Handles are odd, so that none is the address of an allocation.
pub(crate) fn keep(object: impl Any) -> Handle {
    static NEXT: AtomicUsize = AtomicUsize::new(1);
    keep_as(NEXT.fetch_add(2, Ordering::Relaxed), object)
}

pub(crate) fn keep_as(handle: Handle, object: impl Any) -> Handle {
    OBJECTS.with(|objects| objects.borrow_mut().insert(handle, Box::new(object)));
    handle
}

pub(crate) fn with<T: Any, R>(handle: Handle, work: impl FnOnce(&mut T) -> Result<R>) -> Result<R> {
    let unknown = || invalid("the handle is null, destroyed, of another type or another thread's");
    OBJECTS.with(|objects| {
        work(
            objects
                .borrow_mut()
                .get_mut(&handle)
                .and_then(|object| object.downcast_mut())
                .ok_or_else(unknown)?,
        )
    })
}

pub(crate) fn destroy<T: Any>(handle: Handle) -> c_int {
    guard(|| {
        with(handle, |_: &mut T| Ok(()))
            .map(|()| drop(OBJECTS.with(|objects| objects.borrow_mut().remove(&handle))))
    })
}

pub(crate) fn required<T>(argument: Option<T>, name: &str) -> Result<T> {
    argument.ok_or_else(|| invalid(format!("`{name}` is null")))
}

/// # Safety
/// The caller's promise.
pub(crate) unsafe fn list<'a, T>(start: *const T, len: usize, name: &str) -> Result<&'a [T]> {
    match len {
        0 => Ok(&[]),
        _ if start.is_null() || len > i32::MAX as usize => {
            Err(invalid(format!("`{name}` is null or too long")))
        }
        // SAFETY: the caller's promise.
        _ => Ok(unsafe { std::slice::from_raw_parts(start, len) }),
    }
}

/// # Safety
/// The caller's promise.
pub(crate) unsafe fn text<'a>(start: *const c_char) -> Result<Option<&'a str>> {
    // SAFETY: the caller's promise.
    (!start.is_null()).then(|| unsafe { CStr::from_ptr(start) }.to_str().map_err(invalid)).transpose()
}
