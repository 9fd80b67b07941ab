//! DLPack's table of C functions, with which a producer gives a tensor and names its stream many times as fast as
//! its Python methods do.

use std::ffi::{c_int, c_void};
use std::ptr::{NonNull, null_mut};

use forebay::NativeStream;
use pyo3::ffi::PyObject;
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::PyCapsule;

use crate::device::Opened;
use crate::dlpack::{self, CUDA, Managed, Owned, VERSION, Versioned};
use crate::errors::detached;
use crate::storage::Array;

const COMPLEX: u8 = 5;

/// `DLPackExchangeAPI`.
#[repr(C)]
struct Table {
    version: [u32; 2],
    _earlier_table: usize,
    _allocate: usize,
    take: unsafe extern "C" fn(*mut PyObject, *mut *mut Versioned) -> c_int,
    _give: usize,
    _borrow: usize,
    current_stream: unsafe extern "C" fn(i32, i32, *mut *mut c_void) -> c_int,
}

/// A producer's array on a CUDA device, once its work on it has completed. `None` leaves it to `__dlpack__`, and so
/// to that method's checks and errors.
pub(crate) fn import_finished(producer: &Bound<'_, PyAny>) -> PyResult<Option<Array>> {
    let (py, name) = (producer.py(), intern!(producer.py(), "__dlpack_c_exchange_api__"));
    // A subclass may mean something else by its memory, so the table must be its type's own.
    let members = producer.get_type().getattr(intern!(py, "__dict__"))?;
    if !members.contains(name)?
        || producer.getattr_opt(intern!(py, "requires_grad"))?.map_or(Ok(false), |flag| flag.is_truthy())?
    {
        return Ok(None);
    }
    let capsule = members.get_item(name)?.cast_into::<PyCapsule>().ok();
    let Some(table) = capsule.and_then(|capsule| capsule.pointer_checked(Some(c"dlpack_exchange_api")).ok())
    else {
        return Ok(None);
    };
    let (mut tensor, mut stream) = (null_mut(), null_mut());
    // SAFETY: the capsule's name vouches for the table, whose version comes first, and the calls follow dlpack.h.
    let (owner, index) = unsafe {
        if table.cast::<u32>().read() != VERSION[0] {
            return Ok(None);
        }
        let table = table.cast::<Table>().as_ref();
        let is_taken = (table.take)(producer.as_ptr(), &raw mut tensor) == 0;
        let Some(owner) = NonNull::new(tensor).filter(|_| is_taken).map(Owned) else {
            drop(PyErr::take(py));
            return Ok(None);
        };
        // PyTorch's table does not refuse a complex tensor that is conjugated by a flag.
        let plain = owner.0.as_ref().contents().filter(|(tensor, _)| tensor.dtype.code != COMPLEX);
        let Some([CUDA, index]) = plain.map(|(tensor, _)| tensor.device) else { return Ok(None) };
        if (table.current_stream)(CUDA, index, &raw mut stream) != 0 {
            return Err(PyErr::fetch(py));
        }
        (owner, index)
    };
    let stream = NativeStream(stream as usize);
    let opened = detached(py, || {
        let opened = Opened::named(Some(&format!("cuda:{index}")))?;
        // SAFETY: it is the calling thread's current stream on that device.
        unsafe { opened.device.synchronize_native(stream) }.map(|()| opened)
    })?;
    dlpack::adopt(py, owner, &opened.queue(), true).map(Some)
}
