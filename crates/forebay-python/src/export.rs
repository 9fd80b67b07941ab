//! Lending an array to other libraries, by DLPack and by the CUDA array interface.

use std::ptr::NonNull;
use std::sync::Arc;

use forebay::guest::GuestStream;
use forebay::{MemoryKind, NativeStream};
use pyo3::exceptions::{PyAttributeError, PyBufferError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{PyCapsule, PyDict, PyTuple};

use crate::dlpack::{self, Managed, Owned, Tensor, Unversioned, Versioned};
use crate::errors::detached;
use crate::storage::{Array, Storage};

/// What a tensor's deleter frees. The tensor comes first, so that a pointer to it is one to this.
#[repr(C)]
struct Export<M> {
    managed: M,
    _shape_and_strides: Vec<i64>,
    _storage: Arc<Storage>,
}

/// # Safety
/// `managed` is the box of an [`Export`], passed once.
unsafe extern "C" fn delete<M>(managed: *mut M) {
    // SAFETY: the caller's promise.
    drop(unsafe { Box::from_raw(managed.cast::<Export<M>>()) });
}

/// # Safety
/// `capsule` is being destroyed.
unsafe extern "C" fn delete_unless_taken<M: Managed>(capsule: *mut pyo3::ffi::PyObject) {
    // SAFETY: under its first name the capsule still owns the tensor.
    unsafe {
        if pyo3::ffi::PyCapsule_IsValid(capsule, M::NAMES[0].as_ptr()) != 0 {
            drop(
                NonNull::new(pyo3::ffi::PyCapsule_GetPointer(capsule, M::NAMES[0].as_ptr()).cast::<M>())
                    .map(Owned),
            );
        }
    }
}

impl Array {
    pub(crate) fn dlpack_device(&self) -> PyResult<(i32, i32)> {
        let name = self.storage.queue.opened.device.name();
        match (
            name.split_once(':').and_then(|(family, index)| Some((family, index.parse().ok()?))),
            self.storage.kind,
        ) {
            _ if self.storage.is_on_host() => Ok((dlpack::CPU, 0)),
            (Some(("cuda", index)), MemoryKind::Managed) => Ok((dlpack::CUDA_MANAGED, index)),
            (Some(("cuda", index)), _) => Ok((dlpack::CUDA, index)),
            (Some(("hip", index)), _) => Ok((dlpack::ROCM, index)),
            _ => Err(PyBufferError::new_err(format!(
                "other libraries cannot address the memory of {name}; use `numpy()`"
            ))),
        }
    }

    /// Makes the consumer's `stream`, in DLPack's numbering, wait for the work on it.
    fn share_with(&self, py: Python<'_>, device: i32, stream: Option<isize>) -> PyResult<()> {
        let storage = &*self.storage;
        let native = match (device, stream) {
            (dlpack::CPU, None) | (dlpack::ROCM, None | Some(-1 | 0 | 3..)) => {
                return storage.share_with_anyone(py);
            }
            (dlpack::CUDA | dlpack::CUDA_MANAGED, Some(-1)) => return storage.share_with_anyone(py),
            (dlpack::CUDA | dlpack::CUDA_MANAGED, None | Some(1..)) => {
                NativeStream(stream.unwrap_or(1) as usize)
            }
            (_, stream) => {
                return Err(PyValueError::new_err(format!(
                    "DLPack has no stream {} on this device",
                    stream.unwrap_or(0)
                )));
            }
        };
        let (mut memory, consumer) = (storage.write()?, GuestStream { native, is_lasting: false });
        let memory = &mut *memory;
        // SAFETY: the consumer vouches for its stream during this call.
        detached(py, || unsafe {
            storage.queue.opened.guests.visit(consumer, |stream| stream.foreign(memory, |_, _| ()))
        })?;
        storage.share();
        Ok(())
    }

    pub(crate) fn to_dlpack<'py>(
        &self,
        py: Python<'py>,
        stream: Option<isize>,
        is_versioned: bool,
        is_copy: bool,
    ) -> PyResult<Bound<'py, PyCapsule>> {
        let (placement, dtype, device) = (&self.placement, self.element.dlpack(py)?, self.dlpack_device()?);
        if self.storage.is_read_only && !is_versioned {
            return Err(PyBufferError::new_err(
                "the buffer is read-only, which DLPack can say only from version 1.0 on",
            ));
        }
        let strides =
            placement.strides.iter().map(|stride| (stride / placement.element_bytes as isize) as i64);
        let numbers = Vec::from_iter(placement.shape.iter().map(|&len| len as i64).chain(strides));
        let (shape, strides) = numbers.split_at(placement.shape.len());
        let tensor = Tensor {
            data: placement.address,
            device: device.into(),
            ndim: shape.len() as i32,
            dtype,
            shape: shape.as_ptr(),
            strides: strides.as_ptr(),
            byte_offset: 0,
        };
        self.share_with(py, device.0, stream)?;
        let context = std::ptr::null_mut();
        if !is_versioned {
            return self.capsule(py, Unversioned { tensor, context, deleter: Some(delete) }, numbers);
        }
        let flags = (u64::from(self.storage.is_read_only) * dlpack::READ_ONLY)
            | (u64::from(is_copy) * dlpack::COPIED);
        self.capsule(
            py,
            Versioned { version: dlpack::VERSION, context, deleter: Some(delete), flags, tensor },
            numbers,
        )
    }

    fn capsule<'py, M: Managed>(
        &self,
        py: Python<'py>,
        managed: M,
        numbers: Vec<i64>,
    ) -> PyResult<Bound<'py, PyCapsule>> {
        let export = Export { managed, _shape_and_strides: numbers, _storage: Arc::clone(&self.storage) };
        let pointer = NonNull::from(Box::leak(Box::new(export))).cast::<M>();
        // SAFETY: the capsule owns the export until a consumer renames it.
        let capsule = unsafe {
            PyCapsule::new_with_pointer_and_destructor(
                py,
                pointer.cast(),
                M::NAMES[0],
                Some(delete_unless_taken::<M>),
            )
        };
        capsule.inspect_err(|_| drop(Owned(pointer)))
    }

    /// It waits on the host, because PyTorch ignores the interface's stream.
    pub(crate) fn cuda_array_interface<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        let is_cuda = matches!(self.dlpack_device(), Ok((dlpack::CUDA | dlpack::CUDA_MANAGED, _)));
        let dtype = self.element.numpy(py).ok().filter(|_| is_cuda);
        let dtype = dtype.ok_or_else(|| {
            PyAttributeError::new_err("it is not in CUDA's memory, or NumPy has no type for its elements")
        })?;
        let (placement, interface) = (&self.placement, PyDict::new(py));
        self.storage.share_with_anyone(py)?;
        interface.set_item("version", 3)?;
        interface.set_item("shape", PyTuple::new(py, &placement.shape)?)?;
        interface.set_item(
            "strides",
            (!placement.is_packed()).then(|| PyTuple::new(py, &placement.strides)).transpose()?,
        )?;
        interface.set_item("typestr", dtype.getattr("str")?)?;
        interface.set_item("descr", dtype.getattr("descr")?)?;
        interface.set_item(
            "data",
            (if placement.bytes() == 0 { 0 } else { placement.address }, self.storage.is_read_only),
        )?;
        interface.set_item("stream", py.None())?;
        Ok(interface)
    }
}
