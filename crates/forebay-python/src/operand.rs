//! The arrays that a copy can be given.

use std::sync::Arc;

use forebay::MemoryKind;
use numpy::npyffi::NPY_ARRAY_WRITEABLE;
use numpy::{PyArrayDescr, PyUntypedArray, PyUntypedArrayMethods};
use pyo3::exceptions::{PyBufferError, PyTypeError};
use pyo3::intern;
use pyo3::prelude::*;

use crate::buffer::Buffer;
use crate::device::Opened;
use crate::dlpack;
use crate::dlpack_exchange::import_finished;
use crate::element::Element;
use crate::errors::detached;
use crate::placement::Placement;
use crate::storage::{Array, Storage};
use crate::stream::Queue;

/// An argument whose memory has not been asked for yet.
pub(crate) enum Operand<'py> {
    Known(End<'py>),
    /// With its device, unless it is on the host.
    Dlpack(Bound<'py, PyAny>, Option<&'static Opened>),
    /// With its interface.
    CudaArray(Bound<'py, PyAny>, Bound<'py, PyAny>),
}

/// One end of a copy.
pub(crate) struct End<'py> {
    pub(crate) placement: Placement,
    pub(crate) element: Element,
    /// `None` for ordinary memory of NumPy's.
    pub(crate) storage: Option<Arc<Storage>>,
    /// Present if NumPy can use it.
    pub(crate) numpy: Option<Bound<'py, PyUntypedArray>>,
    pub(crate) is_read_only: bool,
}

impl<'py> End<'py> {
    pub(crate) fn of(py: Python<'py>, array: &Array) -> Self {
        let Array { storage, placement, element } = array;
        let (is_read_only, storage) = (storage.is_read_only, Some(Arc::clone(storage)));
        Self {
            placement: placement.clone(),
            element: element.clone_ref(py),
            storage,
            numpy: None,
            is_read_only,
        }
    }

    pub(crate) fn of_numpy(array: Bound<'py, PyUntypedArray>) -> PyResult<Self> {
        let (py, element) = (array.py(), Element::of(array.dtype())?);
        if !array.is_exact_instance_of::<PyUntypedArray>()
            && array.is_instance(&py.import("numpy.ma")?.getattr("MaskedArray")?)?
        {
            return Err(PyTypeError::new_err(
                "a masked array would lose its mask; pass its `data` and its `mask`",
            ));
        }
        // SAFETY: it is a live array, and so is each base that is one.
        let (fields, owner) = unsafe {
            let base = |array: &Bound<'py, PyUntypedArray>| {
                Bound::from_borrowed_ptr_or_opt(py, (*array.as_array_ptr()).fields.base)
            };
            (
                &(*array.as_array_ptr()).fields,
                std::iter::successors(base(&array), |owner| owner.cast().ok().and_then(base)).last(),
            )
        };
        let storage = owner.and_then(|owner| Some(Arc::clone(&owner.cast::<Buffer>().ok()?.get().0.storage)));
        let (shape, strides) = (array.shape().into(), array.strides().into());
        let placement =
            Placement { address: fields.data as u64, shape, strides, element_bytes: element.bytes };
        Ok(Self {
            placement,
            element,
            storage,
            is_read_only: fields.flags & NPY_ARRAY_WRITEABLE == 0,
            numpy: Some(array),
        })
    }
}

impl<'py> Operand<'py> {
    /// `None` if it is no array.
    pub(crate) fn of(object: &Bound<'py, PyAny>) -> PyResult<Option<Self>> {
        let py = object.py();
        Ok(if let Ok(buffer) = object.cast::<Buffer>() {
            Some(Self::Known(End::of(py, &buffer.get().0)))
        } else if let Ok(array) = object.cast::<PyUntypedArray>() {
            Some(Self::Known(End::of_numpy(array.clone())?))
        } else if let Some(array) = import_finished(object)? {
            Some(Self::Known(End::of(py, &array)))
        } else if object.hasattr(intern!(py, "__dlpack__"))? {
            let name = dlpack::device_of(object)?;
            Some(Self::Dlpack(
                object.clone(),
                name.map(|name| detached(py, || Opened::named(Some(&name)))).transpose()?,
            ))
        } else {
            object
                .getattr_opt(intern!(py, "__cuda_array_interface__"))?
                .map(|interface| Self::CudaArray(object.clone(), interface))
        })
    }

    /// A source may also be anything that NumPy makes an array of.
    pub(crate) fn source(object: &Bound<'py, PyAny>) -> PyResult<Self> {
        let convert = || {
            End::of_numpy(object.py().import("numpy")?.call_method1("asarray", (object,))?.cast_into()?)
                .map(Self::Known)
        };
        Self::of(object)?.map_or_else(convert, Ok)
    }

    pub(crate) fn destination(object: &Bound<'py, PyAny>) -> PyResult<Self> {
        Self::of(object)?
            .ok_or_else(|| PyTypeError::new_err(format!("a {} is no array to copy into", object.get_type())))
    }

    /// A stream that can reach it, and whether no other device's can.
    pub(crate) fn queue(&self) -> PyResult<Option<(bool, Queue)>> {
        Ok(match self {
            Self::Known(end) => {
                end.storage.as_ref().map(|storage| (!storage.is_on_host(), storage.queue.clone()))
            }
            Self::Dlpack(_, opened) => opened.map(|opened| (true, opened.queue())),
            Self::CudaArray(object, _) => {
                Some((false, detached(object.py(), || Opened::named(Some("cuda:0")))?.queue()))
            }
        })
    }

    /// Takes its memory for a use on `queue`.
    pub(crate) fn into_end(self, queue: &Queue) -> PyResult<End<'py>> {
        match self {
            Self::Known(end) => Ok(end),
            Self::Dlpack(producer, opened) => {
                let other = opened.filter(|&opened| !std::ptr::eq(opened, queue.opened)).map(Opened::queue);
                Ok(End::of(
                    producer.py(),
                    &dlpack::import(&producer, other.as_ref().unwrap_or(queue), opened.is_some())?,
                ))
            }
            Self::CudaArray(owner, interface) => {
                Ok(End::of(owner.py(), &import_cuda_array(&owner, &interface, queue)?))
            }
        }
    }
}

/// The interface names no device, so the memory is taken to be that of `queue`.
pub(crate) fn import_cuda_array(
    owner: &Bound<'_, PyAny>,
    interface: &Bound<'_, PyAny>,
    queue: &Queue,
) -> PyResult<Array> {
    let optional = |key: &str| {
        interface.call_method1("get", (key,)).map(|value| Some(value).filter(|value| !value.is_none()))
    };
    if optional("mask")?.is_some() || !queue.opened.device.name().starts_with("cuda") {
        return Err(PyBufferError::new_err("a CUDA array must have no mask, and be used on a CUDA device"));
    }
    let element = Element::of(PyArrayDescr::new(owner.py(), interface.get_item("typestr")?)?)?;
    let (address, is_read_only) = interface.get_item("data")?.extract()?;
    let mut placement = Placement {
        address,
        ..Placement::packed(&interface.get_item("shape")?.extract::<Vec<usize>>()?, element.bytes)?
    };
    if let Some(strides) = optional("strides")? {
        placement.strides = strides.extract::<Vec<isize>>()?.into();
    }
    if placement.strides.len() != placement.shape.len() {
        return Err(PyBufferError::new_err("the CUDA array's shape and strides differ in length"));
    }
    // SAFETY: the interface vouches for the memory for as long as its owner lives.
    let array = unsafe {
        Array::over(queue, placement, element, (MemoryKind::Device, is_read_only), owner.clone().unbind())
    }?;
    array.storage.share();
    Ok(array)
}
