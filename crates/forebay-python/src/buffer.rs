//! Forebay's arrays.

use std::ptr::null_mut;

use numpy::npyffi::{self, NPY_ARRAY_WRITEABLE, NpyTypes, PY_ARRAY_API};
use numpy::{PyArrayDescr, PyArrayDescrMethods, PyUntypedArray};
use pyo3::exceptions::{PyBufferError, PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{PyCapsule, PyDict, PyTuple};

use crate::copy::copy_between;
use crate::device::{Device, Opened};
use crate::dlpack;
use crate::element::Element;
use crate::errors::detached;
use crate::operand::{End, Operand, import_cuda_array};
use crate::placement::{Extents, Placement};
use crate::pool::Pool;
use crate::results::new_result;
use crate::storage::{Array, Storage};
use crate::stream::{Queue, Stream};

/// An N-dimensional array in a pool's memory, or in another library's.
#[pyclass(module = "forebay", frozen)]
pub(crate) struct Buffer(pub(crate) Array);

#[derive(FromPyObject)]
pub(crate) enum Shape {
    #[pyo3(annotation = "int")]
    Length(isize),
    #[pyo3(annotation = "Sequence[int]")]
    Extents(Vec<isize>),
}

/// A new array of NumPy's own in C order, or else one over the memory at `address`.
pub(crate) fn new_array<'py>(
    dtype: Bound<'py, PyArrayDescr>,
    shape: &[usize],
    address: Option<u64>,
) -> PyResult<Bound<'py, PyUntypedArray>> {
    let (py, rank, extents) = (dtype.py(), shape.len() as i32, shape.as_ptr().cast_mut().cast());
    let (data, flags) = address.map_or((null_mut(), 0), |address| (address as *mut _, NPY_ARRAY_WRITEABLE));
    // SAFETY: NumPy checks and copies the extents, and takes the reference to the type.
    unsafe {
        let class = npyffi::get_type_object(py, NpyTypes::PyArray_Type);
        let array = PY_ARRAY_API.PyArray_NewFromDescr(
            py,
            class,
            dtype.into_dtype_ptr(),
            rank,
            extents,
            null_mut(),
            data,
            flags,
            null_mut(),
        );
        Ok(Bound::from_owned_ptr_or_err(py, array)?.cast_into_unchecked())
    }
}

/// An array in C order over the memory at `address`, which `owner` keeps.
pub(crate) fn array_over<'py>(
    dtype: Bound<'py, PyArrayDescr>,
    shape: &[usize],
    address: u64,
    owner: Bound<'py, PyAny>,
) -> PyResult<Bound<'py, PyUntypedArray>> {
    let array = new_array(dtype, shape, Some(address))?;
    // SAFETY: the array is new, and takes the reference. It has no base yet, so this cannot fail.
    unsafe { PY_ARRAY_API.PyArray_SetBaseObject(array.py(), array.as_ptr().cast(), owner.into_ptr()) };
    Ok(array)
}

impl Buffer {
    fn allocate(
        py: Python<'_>,
        queue: &Queue,
        shape: &[usize],
        element: Element,
        pool: Option<&Pool>,
    ) -> PyResult<Self> {
        let (placement, pool) =
            (Placement::packed(shape, element.bytes)?, pool.map_or(queue.stream.pool(), |pool| &pool.pool));
        let memory = detached(py, || pool.alloc(&queue.stream, placement.bytes()))?;
        let storage = Storage::new(queue, memory, pool.kind(), false);
        Ok(Self(Array { placement: Placement { address: storage.start.0, ..placement }, storage, element }))
    }

    pub(crate) fn empty(
        py: Python<'_>,
        queue: &Queue,
        shape: Shape,
        dtype: Option<&Bound<'_, PyAny>>,
        pool: Option<&Pool>,
    ) -> PyResult<Self> {
        let extents = match &shape {
            Shape::Length(len) => std::slice::from_ref(len),
            Shape::Extents(extents) => extents,
        };
        let shape = extents.iter().map(|&len| usize::try_from(len)).collect::<Result<Extents, _>>();
        let shape = shape
            .map_err(|_| PyValueError::new_err(format!("the shape {extents:?} has a negative extent")))?;
        Self::allocate(py, queue, &shape, Element::named(py, dtype)?, pool)
    }

    pub(crate) fn zeroed(self, py: Python<'_>) -> PyResult<Self> {
        let (storage, mut memory) = (&self.0.storage, self.0.storage.write()?);
        let bytes = &mut *memory;
        detached(py, || storage.queue.stream.zero(bytes))?;
        drop(memory);
        Ok(self)
    }

    pub(crate) fn upload(queue: &Queue, source: &Bound<'_, PyAny>, pool: Option<&Pool>) -> PyResult<Self> {
        Self::copy_of(source.py(), queue, &Operand::source(source)?.into_end(queue)?, pool)
    }

    fn copy_of<'py>(
        py: Python<'py>,
        queue: &Queue,
        source: &End<'py>,
        pool: Option<&Pool>,
    ) -> PyResult<Self> {
        let buffer = Self::allocate(py, queue, &source.placement.shape, source.element.clone_ref(py), pool)?;
        copy_between(py, queue, &End::of(py, &buffer.0), source).map(|()| buffer)
    }

    /// A NumPy array over a new buffer that the host can address.
    pub(crate) fn into_array(self, py: Python<'_>) -> PyResult<Bound<'_, PyAny>> {
        let Array { storage, placement, element } = &self.0;
        storage.share_with_anyone(py)?;
        let (dtype, Placement { shape, address, .. }) = (element.numpy(py)?, placement.clone());
        match placement.bytes() {
            0 => new_array(dtype, &shape, None),
            _ => array_over(dtype, &shape, address, Bound::new(py, self)?.into_any()),
        }
        .map(Bound::into_any)
    }
}

/// A buffer over the memory of another library's array, which it keeps alive.
///
/// `array` has `__dlpack__` or `__cuda_array_interface__`.
#[pyfunction]
#[pyo3(signature = (array, *, stream=None))]
pub(crate) fn from_dlpack(array: &Bound<'_, PyAny>, stream: Option<&Stream>) -> PyResult<Buffer> {
    let (py, is_dlpack) = (array.py(), array.hasattr("__dlpack__")?);
    let name = if is_dlpack {
        dlpack::device_of(array)?
    } else {
        Some(stream.map_or("cuda:0", |stream| stream.0.opened.device.name()).to_owned())
    };
    let queue = match (stream, &name) {
        (Some(stream), Some(name)) if stream.0.opened.device.name() != name => {
            return Err(PyValueError::new_err(format!("the array is on {name}, and the stream is not")));
        }
        (Some(stream), _) => stream.0.clone(),
        _ if !is_dlpack && !array.hasattr("__cuda_array_interface__")? => {
            return Err(PyTypeError::new_err(format!(
                "a {} has neither DLPack nor the CUDA array interface",
                array.get_type()
            )));
        }
        (None, _) => detached(py, || Opened::named(Some(name.as_deref().unwrap_or("host"))))?.queue(),
    };
    let imported = if is_dlpack {
        dlpack::import(array, &queue, name.is_some())
    } else {
        import_cuda_array(array, &array.getattr("__cuda_array_interface__")?, &queue)
    }?;
    imported.storage.share();
    Ok(Buffer(imported))
}

#[pymethods]
impl Buffer {
    /// What reports, traces and errors call it. Only a pool's buffer that is not empty keeps a name.
    #[getter]
    fn name(&self) -> PyResult<String> {
        Ok(self.0.storage.read()?.name().as_deref().unwrap_or_default().to_owned())
    }

    #[setter]
    fn set_name(&self, name: &str) -> PyResult<()> {
        self.0.storage.write().map(|mut memory| memory.set_name(name))
    }

    /// The number of indices on each axis.
    #[getter]
    fn shape<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        PyTuple::new(py, &self.0.placement.shape)
    }

    /// NumPy's type for its elements. It raises `TypeError` if there is none, as for bfloat16.
    #[getter]
    fn dtype<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyArrayDescr>> {
        self.0.element.numpy(py)
    }

    /// The bytes of its elements.
    #[getter]
    fn nbytes(&self) -> usize {
        self.0.placement.bytes()
    }

    /// The device whose streams can use it.
    #[getter]
    fn device(&self) -> Device {
        Device(self.0.storage.queue.opened)
    }

    /// Waits for its elements, and returns them as a new array.
    fn numpy<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyUntypedArray>> {
        let array = new_result(&self.0.storage.queue, self.dtype(py)?, &self.0.placement)?;
        copy_between(py, &self.0.storage.queue, &End::of_numpy(array.clone())?, &End::of(py, &self.0))
            .map(|()| array)
    }

    #[pyo3(signature = (dtype=None, copy=None))]
    fn __array__<'py>(
        &self,
        py: Python<'py>,
        dtype: Option<&Bound<'py, PyAny>>,
        copy: Option<bool>,
    ) -> PyResult<Bound<'py, PyAny>> {
        if copy == Some(false) {
            return Err(PyValueError::new_err(
                "NumPy can have only a copy of a buffer this way; `numpy.from_dlpack` shares one that is on the host",
            ));
        }
        py.import("numpy")?.call_method1("asarray", (self.numpy(py)?, dtype))
    }

    fn __dlpack_device__(&self) -> PyResult<(i32, i32)> {
        self.0.dlpack_device()
    }

    #[pyo3(signature = (*, stream=None, max_version=None, dl_device=None, copy=None))]
    fn __dlpack__<'py>(
        &self,
        py: Python<'py>,
        stream: Option<isize>,
        max_version: Option<(u32, u32)>,
        dl_device: Option<(i32, i32)>,
        copy: Option<bool>,
    ) -> PyResult<Bound<'py, PyCapsule>> {
        let (is_versioned, queue) =
            (max_version.is_some_and(|(major, _)| major >= dlpack::VERSION[0]), &self.0.storage.queue);
        let moves = dl_device.is_some() && dl_device != self.0.dlpack_device().ok();
        if moves && (dl_device != Some((dlpack::CPU, 0)) || copy == Some(false)) {
            return Err(PyBufferError::new_err(
                "the buffer is not on that device, and can be copied only to the host",
            ));
        } else if !moves && copy != Some(true) {
            return self.0.to_dlpack(py, stream, is_versioned, false);
        }
        let host = (moves || self.0.storage.is_on_host())
            .then(|| detached(py, || Opened::named(Some("host"))))
            .transpose()?;
        let copy = Self::allocate(
            py,
            &host.map_or_else(|| queue.clone(), Opened::queue),
            &self.0.placement.shape,
            self.0.element.clone_ref(py),
            None,
        )?;
        copy_between(py, queue, &End::of(py, &copy.0), &End::of(py, &self.0))?;
        copy.0.to_dlpack(py, stream, is_versioned, true)
    }

    #[getter]
    fn __cuda_array_interface__<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        self.0.cuda_array_interface(py)
    }

    fn __repr__(&self, py: Python<'_>) -> PyResult<String> {
        Ok(format!(
            "<forebay.Buffer {} of {} on {}>",
            self.shape(py)?,
            self.0.element.describe(py),
            self.0.storage.queue.opened.device.name()
        ))
    }
}
