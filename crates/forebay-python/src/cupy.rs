//! The blocks behind CuPy's arrays.

use forebay::guest::{Account, GuestStream};
use forebay::{Address, NativeStream};
use pyo3::prelude::*;

use crate::device::{Device, Opened};
use crate::errors::{detached, exception};

const ACCOUNT: Account = 1;

/// CuPy destroys its streams when they are no longer referred to.
fn stream(handle: usize) -> GuestStream {
    GuestStream { native: NativeStream(handle), is_lasting: false }
}

/// Memory for CuPy, which is freed with this object. `current_stream()` gives the handle of the device's current stream.
#[pyclass(module = "forebay._native", frozen)]
pub(crate) struct CupyBlock {
    #[pyo3(get)]
    address: u64,
    opened: &'static Opened,
    current_stream: Py<PyAny>,
}

#[pymethods]
impl CupyBlock {
    #[new]
    fn new(device: &Device, current_stream: Bound<'_, PyAny>, nbytes: u64) -> PyResult<Self> {
        let (opened, stream) = (device.0, stream(current_stream.call0()?.extract()?));
        // SAFETY: CuPy keeps its current stream alive.
        let Address(address) = detached(current_stream.py(), || unsafe {
            opened.guests.allocate(ACCOUNT, stream, None, nbytes)
        })?;
        Ok(Self { address, opened, current_stream: current_stream.unbind() })
    }
}

impl Drop for CupyBlock {
    fn drop(&mut self) {
        Python::try_attach(|py| {
            // An exception may be unwinding the frame that held the array, and CuPy may be gone at exit.
            let pending = PyErr::take(py);
            let current =
                self.current_stream.call0(py).and_then(|handle| handle.extract(py)).ok().map(stream);
            // SAFETY: CuPy's array is gone, and its current stream is alive.
            let free = || unsafe { self.opened.guests.free(Address(self.address), || current) };
            if let Err(error) = crate::frames::with_frames(py, free) {
                exception(error).write_unraisable(py, None);
            }
            pending.into_iter().for_each(|error| error.restore(py));
        });
    }
}
