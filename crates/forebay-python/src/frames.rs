//! Python's frames as the origin of a block.
//!
//! They are read on the way into Forebay, before it has taken any lock, and only by a thread that holds the GIL.

use forebay::Origin;
use pyo3::prelude::*;
use pyo3::{ffi, intern};

/// Enough to get out of a few nested `torch.nn` modules.
const MOST_FRAMES: usize = 16;

/// Runs `work` with this thread's frames as the origin of what it allocates and frees.
#[inline]
pub(crate) fn with_frames<T>(py: Python<'_>, work: impl FnOnce() -> T) -> T {
    during(|| origin(py), work)
}

/// The same where the thread may not hold the GIL. Then it is not taken, and origins are native.
#[inline]
pub(crate) fn with_frames_if_attached<T>(work: impl FnOnce() -> T) -> T {
    during(|| holds_gil().then(|| Python::try_attach(origin))??, work)
}

#[inline]
fn during<T>(origin: impl FnOnce() -> Option<Origin>, work: impl FnOnce() -> T) -> T {
    match Origin::is_wanted().then(origin).flatten() {
        Some(origin) => origin.during(work),
        None => work(),
    }
}

#[cold]
fn origin(py: Python<'_>) -> Option<Origin> {
    // An exception may be unwinding the frame that held the block.
    let (pending, calls) = (PyErr::take(py), calls(py));
    pending.into_iter().for_each(|error| error.restore(py));
    calls.ok().filter(|calls| !calls.is_empty()).map(Origin::described)
}

fn calls(py: Python<'_>) -> PyResult<Vec<String>> {
    // SAFETY: the thread is attached, and the result is null or a borrowed frame.
    let mut next = unsafe { Bound::from_borrowed_ptr_or_opt(py, ffi::PyEval_GetFrame().cast()) };
    let mut calls = Vec::new();
    while let Some(frame) = next.filter(|frame| !frame.is_none() && calls.len() < MOST_FRAMES) {
        let (code, line) = (frame.getattr(intern!(py, "f_code"))?, frame.getattr(intern!(py, "f_lineno"))?);
        let function = code.getattr(intern!(py, "co_qualname"))?;
        calls.push(format!("{function} at {}:{line}", code.getattr(intern!(py, "co_filename"))?));
        next = Some(frame.getattr(intern!(py, "f_back"))?);
    }
    Ok(calls)
}

/// The stable ABI cannot tell, and `PyGILState_Check` always says yes once there has been a subinterpreter.
#[cfg(unix)]
fn holds_gil() -> bool {
    type Current = unsafe extern "C" fn() -> *mut ffi::PyThreadState;
    static CURRENT: std::sync::LazyLock<Option<Current>> = std::sync::LazyLock::new(|| {
        // It got its public name in Python 3.13.
        [c"PyThreadState_GetUnchecked", c"_PyThreadState_UncheckedGet"].iter().find_map(|name| {
            // SAFETY: the name is a C string, and that function has this type.
            unsafe {
                std::mem::transmute::<*mut libc::c_void, Option<Current>>(libc::dlsym(
                    libc::RTLD_DEFAULT,
                    name.as_ptr(),
                ))
            }
        })
    });
    // SAFETY: any thread may call both, with or without the GIL, and neither result is followed.
    unsafe {
        let own = ffi::PyGILState_GetThisThreadState();
        !own.is_null() && CURRENT.is_some_and(|current| current() == own)
    }
}

/// Windows has those functions only in a library that is named for Python's version.
#[cfg(not(unix))]
fn holds_gil() -> bool {
    false
}
