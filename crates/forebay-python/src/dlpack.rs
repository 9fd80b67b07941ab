//! DLPack's structures, and taking an array from its producer.

use std::ffi::{CStr, c_void};
use std::ptr::NonNull;

use forebay::MemoryKind;
use pyo3::exceptions::{PyBufferError, PyTypeError};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyCapsule, PyDict};

use crate::element::Element;
use crate::errors::exception;
use crate::placement::{Extents, Placement};
use crate::storage::Array;
use crate::stream::Queue;

pub(crate) const CPU: i32 = 1;
pub(crate) const CUDA: i32 = 2;
const CUDA_HOST: i32 = 3;
pub(crate) const ROCM: i32 = 10;
const ROCM_HOST: i32 = 11;
pub(crate) const CUDA_MANAGED: i32 = 13;
pub(crate) const VERSION: [u32; 2] = [1, 0];
pub(crate) const READ_ONLY: u64 = 1;
pub(crate) const COPIED: u64 = 2;

#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(C)]
pub(crate) struct DataType {
    pub(crate) code: u8,
    pub(crate) bits: u8,
    pub(crate) lanes: u16,
}

#[repr(C)]
pub(crate) struct Tensor {
    pub(crate) data: u64,
    pub(crate) device: [i32; 2],
    pub(crate) ndim: i32,
    pub(crate) dtype: DataType,
    pub(crate) shape: *const i64,
    /// In elements. Null for C order.
    pub(crate) strides: *const i64,
    pub(crate) byte_offset: u64,
}

#[repr(C)]
pub(crate) struct Versioned {
    pub(crate) version: [u32; 2],
    pub(crate) context: *mut c_void,
    pub(crate) deleter: Option<unsafe extern "C" fn(*mut Self)>,
    pub(crate) flags: u64,
    pub(crate) tensor: Tensor,
}

#[repr(C)]
pub(crate) struct Unversioned {
    pub(crate) tensor: Tensor,
    pub(crate) context: *mut c_void,
    pub(crate) deleter: Option<unsafe extern "C" fn(*mut Self)>,
}

/// Either form of a tensor with its owner.
pub(crate) trait Managed: Sized + 'static {
    /// What its capsule is called, before and after it has been taken.
    const NAMES: [&CStr; 2];

    fn deleter(&self) -> Option<unsafe extern "C" fn(*mut Self)>;
    /// The tensor and its flags. `None` for a version whose layout is unknown.
    fn contents(&self) -> Option<(&Tensor, u64)>;
}

impl Managed for Versioned {
    const NAMES: [&CStr; 2] = [c"dltensor_versioned", c"used_dltensor_versioned"];

    fn deleter(&self) -> Option<unsafe extern "C" fn(*mut Self)> {
        self.deleter
    }

    fn contents(&self) -> Option<(&Tensor, u64)> {
        (self.version[0] == VERSION[0]).then_some((&self.tensor, self.flags))
    }
}

impl Managed for Unversioned {
    const NAMES: [&CStr; 2] = [c"dltensor", c"used_dltensor"];

    fn deleter(&self) -> Option<unsafe extern "C" fn(*mut Self)> {
        self.deleter
    }

    fn contents(&self) -> Option<(&Tensor, u64)> {
        Some((&self.tensor, 0))
    }
}

/// Dropping it calls the deleter.
pub(crate) struct Owned<M: Managed>(pub(crate) NonNull<M>);

// SAFETY: DLPack lets any thread call the deleter, with or without the GIL.
unsafe impl<M: Managed> Send for Owned<M> {}

impl<M: Managed> Drop for Owned<M> {
    fn drop(&mut self) {
        // SAFETY: this is the tensor's one owner.
        unsafe { self.0.as_ref().deleter().into_iter().for_each(|delete| delete(self.0.as_ptr())) };
    }
}

/// The name of the device that has the producer's memory, or `None` for the host's.
pub(crate) fn device_of(producer: &Bound<'_, PyAny>) -> PyResult<Option<String>> {
    match producer.call_method0(intern!(producer.py(), "__dlpack_device__"))?.extract::<(i32, i32)>()? {
        (CPU | CUDA_HOST | ROCM_HOST, _) => Ok(None),
        (CUDA | CUDA_MANAGED, index) => Ok(Some(format!("cuda:{index}"))),
        (ROCM, index) => Ok(Some(format!("hip:{index}"))),
        (other, _) => {
            Err(PyBufferError::new_err(format!("Forebay cannot address DLPack's device type {other}")))
        }
    }
}

/// If the memory is a device's, `queue` is of that device, and the producer makes it wait for its own work.
pub(crate) fn import(producer: &Bound<'_, PyAny>, queue: &Queue, is_on_device: bool) -> PyResult<Array> {
    let (py, keywords) = (producer.py(), PyDict::new(producer.py()));
    let ask = || {
        let (method, version) = (intern!(py, "__dlpack__"), intern!(py, "max_version"));
        keywords.set_item(version, <(u32, u32)>::from(VERSION))?;
        producer.call_method(method, (), Some(&keywords)).or_else(|error| {
            // That is how a producer from before versions answers.
            if !error.is_instance_of::<PyTypeError>(py) {
                return Err(error);
            }
            keywords.del_item(version).and_then(|()| producer.call_method(method, (), Some(&keywords)))
        })
    };
    let ask_with = |stream: usize| keywords.set_item(intern!(py, "stream"), stream).and_then(|()| ask());
    let capsule = if is_on_device {
        queue.stream.foreign((), |native, ()| ask_with(native.0)).map_err(exception)?
    } else {
        ask()
    }?;
    let capsule = capsule.cast::<PyCapsule>()?;
    if capsule.is_valid_checked(Some(Versioned::NAMES[0])) {
        take::<Versioned>(capsule, queue, is_on_device)
    } else {
        take::<Unversioned>(capsule, queue, is_on_device)
    }
}

fn take<M: Managed>(capsule: &Bound<'_, PyCapsule>, queue: &Queue, is_on_device: bool) -> PyResult<Array> {
    let (py, managed) = (capsule.py(), capsule.pointer_checked(Some(M::NAMES[0]))?.cast::<M>());
    // SAFETY: the capsule's name vouches for the structure, and its new name leaves the deleter to Forebay.
    unsafe { pyo3::ffi::PyCapsule_SetName(capsule.as_ptr(), M::NAMES[1].as_ptr()) };
    adopt(py, Owned(managed), queue, is_on_device)
}

pub(crate) fn adopt<M: Managed>(
    py: Python<'_>,
    owner: Owned<M>,
    queue: &Queue,
    is_on_device: bool,
) -> PyResult<Array> {
    let malformed =
        || PyBufferError::new_err("the DLPack tensor is malformed, or of a newer version than Forebay knows");
    // SAFETY: the tensor is its producer's promise, and lives as long as `owner`.
    unsafe {
        let (tensor, flags) = owner.0.as_ref().contents().ok_or_else(malformed)?;
        let rank = usize::try_from(tensor.ndim)
            .ok()
            .filter(|&rank| rank == 0 || !tensor.shape.is_null())
            .ok_or_else(malformed)?;
        let (element, numbers) = (Element::of_dlpack(py, tensor.dtype)?, |list: *const i64| {
            (0..rank).map(move |axis| *list.add(axis))
        });
        let shape = numbers(tensor.shape)
            .map(|len| usize::try_from(len).ok())
            .collect::<Option<Extents>>()
            .ok_or_else(malformed)?;
        let mut placement = Placement::packed(&shape, element.bytes)?;
        if !tensor.strides.is_null() {
            // CuPy divides a negative stride as an unsigned number, which wrapping undoes.
            placement.strides = numbers(tensor.strides)
                .map(|stride| (stride as isize).wrapping_mul(element.bytes as isize))
                .collect();
        }
        placement.address = tensor.data.checked_add(tensor.byte_offset).ok_or_else(malformed)?;
        let kind = match (tensor.device[0], is_on_device) {
            (CPU | CUDA_HOST | ROCM_HOST, false) => MemoryKind::Pageable,
            (CUDA | ROCM, true) => MemoryKind::Device,
            (CUDA_MANAGED, true) => MemoryKind::Managed,
            _ => {
                return Err(PyBufferError::new_err(
                    "the DLPack tensor is not on the device that its producer named",
                ));
            }
        };
        Array::over(queue, placement, element, (kind, flags & READ_ONLY != 0), owner)
    }
}
