//! Forebay's errors as exceptions.

use pyo3::exceptions::{PyMemoryError, PyRuntimeError, PyTimeoutError, PyValueError};
use pyo3::prelude::*;

pyo3::create_exception!(forebay, Error, PyRuntimeError, "A device or its driver has failed or refused.");
pyo3::create_exception!(forebay, OutOfMemoryError, PyMemoryError, "A pool could not serve a request.");

pub(crate) fn exception(error: forebay::Error) -> PyErr {
    use forebay::Error as E;
    let message = error.to_string();
    match error {
        E::OutOfMemory(_) | E::SizeOverflow { .. } => OutOfMemoryError::new_err(message),
        E::Timeout { .. } => PyTimeoutError::new_err(message),
        E::UnknownDevice { .. } | E::InvalidArgument { .. } | E::WrongDevice { .. } => {
            PyValueError::new_err(message)
        }
        _ => Error::new_err(message),
    }
}

/// Makes a call that may wait, and lets other Python threads run meanwhile.
pub(crate) fn detached<T: Send>(
    py: Python<'_>,
    call: impl FnOnce() -> forebay::Result<T> + Send,
) -> PyResult<T> {
    crate::frames::with_frames(py, || py.detach(call)).map_err(exception)
}
