//! Devices. Each stays open once it has been opened, because tensors may outlive every Python object of Forebay's.

use std::sync::Arc;

use forebay::guest::Guests;
use parking_lot::Mutex;
use pyo3::prelude::*;

use crate::buffer::{Buffer, Shape};
use crate::errors::detached;
use crate::pool::Pool;
use crate::results;
use crate::stream::{Queue, Stream};

pub(crate) struct Opened {
    pub(crate) device: forebay::Device,
    pub(crate) guests: Arc<Guests>,
    pub(crate) results: forebay::Pool,
    stream: Arc<forebay::Stream>,
}

impl Opened {
    /// `None` for the best device.
    pub(crate) fn named(name: Option<&str>) -> forebay::Result<&'static Self> {
        static ALL: Mutex<Vec<(u32, &Opened)>> = Mutex::new(Vec::new());
        // A forked child opens its own.
        let process = std::process::id();
        let find = |all: &[(u32, &'static Self)], name: &str| {
            all.iter()
                .find(|(opener, opened)| *opener == process && opened.device.name() == name)
                .map(|&(_, opened)| opened)
        };
        if let Some(known) = name.and_then(|name| find(&ALL.lock(), name)) {
            return Ok(known);
        }
        let device = name.map_or_else(forebay::Device::best, forebay::Device::open)?;
        let (stream, results, mut all) =
            (Arc::new(device.stream()?), results::new_pool(&device)?, ALL.lock());
        Ok(find(&all, device.name()).unwrap_or_else(|| {
            let opened =
                &*Box::leak(Box::new(Self { guests: Guests::new(&device), results, stream, device }));
            all.push((process, opened));
            opened
        }))
    }

    pub(crate) fn queue(&'static self) -> Queue {
        Queue { opened: self, stream: Arc::clone(&self.stream) }
    }
}

/// An open GPU, or the host. With no name it is the best one.
///
/// Its `upload`, `empty` and `zeros` use a stream that the whole process shares.
#[pyclass(module = "forebay", frozen, eq, hash)]
pub(crate) struct Device(pub(crate) &'static Opened);

impl PartialEq for Device {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self.0, other.0)
    }
}

impl std::hash::Hash for Device {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        std::ptr::hash(self.0, state);
    }
}

/// The names of all devices, the most preferred first.
#[pyfunction]
pub(crate) fn devices(py: Python<'_>) -> Vec<String> {
    py.detach(|| forebay::Device::list().devices.into_iter().map(|found| found.name).collect())
}

#[pymethods]
impl Device {
    #[new]
    #[pyo3(signature = (name=None))]
    fn new(py: Python<'_>, name: Option<&str>) -> PyResult<Self> {
        detached(py, || Opened::named(name)).map(Self)
    }

    /// The name that opens it, such as `cuda:0`.
    #[getter]
    fn name(&self) -> &str {
        self.0.device.name()
    }

    /// The maker's name for the hardware.
    #[getter]
    fn model(&self) -> &str {
        &self.0.device.properties().model
    }

    /// The pool that buffers come from by default, and that PyTorch and CuPy share.
    #[getter]
    fn pool(&self) -> Pool {
        Pool { opened: self.0, pool: self.0.device.pool().clone() }
    }

    /// The pool of pinned host memory.
    #[getter]
    fn pinned_pool(&self) -> Pool {
        Pool { opened: self.0, pool: self.0.device.pinned_pool().clone() }
    }

    /// Free and total bytes by the driver's count. What pools hold idle is not free.
    fn memory_info(&self, py: Python<'_>) -> PyResult<(u64, u64)> {
        detached(py, || self.0.device.memory_info()).map(|memory| (memory.free, memory.total))
    }

    /// A new stream. `priority` is "low", "normal" or "high".
    #[pyo3(signature = (*, priority="normal", pool=None))]
    fn stream(&self, py: Python<'_>, priority: &str, pool: Option<&Pool>) -> PyResult<Stream> {
        Stream::create(py, self.0, priority, pool)
    }

    /// Waits for all work on the device, other libraries' too.
    fn synchronize(&self, py: Python<'_>) -> PyResult<()> {
        detached(py, || self.0.device.synchronize())
    }

    /// A new buffer with the elements of `array`. It returns once `array` has been read.
    #[pyo3(signature = (array, *, pool=None))]
    fn upload(&self, array: &Bound<'_, PyAny>, pool: Option<&Pool>) -> PyResult<Buffer> {
        Buffer::upload(&self.0.queue(), array, pool)
    }

    /// A new buffer whose elements are arbitrary.
    #[pyo3(signature = (shape, dtype=None, *, pool=None))]
    fn empty(
        &self,
        py: Python<'_>,
        shape: Shape,
        dtype: Option<&Bound<'_, PyAny>>,
        pool: Option<&Pool>,
    ) -> PyResult<Buffer> {
        Buffer::empty(py, &self.0.queue(), shape, dtype, pool)
    }

    /// A new buffer whose bytes are zero.
    #[pyo3(signature = (shape, dtype=None, *, pool=None))]
    fn zeros(
        &self,
        py: Python<'_>,
        shape: Shape,
        dtype: Option<&Bound<'_, PyAny>>,
        pool: Option<&Pool>,
    ) -> PyResult<Buffer> {
        Buffer::empty(py, &self.0.queue(), shape, dtype, pool)?.zeroed(py)
    }

    /// A NumPy array in pinned memory, whose elements are arbitrary. The device copies it at the link's full speed.
    #[pyo3(signature = (shape, dtype=None))]
    fn pinned<'py>(
        &self,
        py: Python<'py>,
        shape: Shape,
        dtype: Option<&Bound<'py, PyAny>>,
    ) -> PyResult<Bound<'py, PyAny>> {
        Buffer::empty(py, &self.0.queue(), shape, dtype, Some(&self.pinned_pool()))?.into_array(py)
    }

    fn __repr__(&self) -> String {
        format!("forebay.Device({:?})", self.name())
    }
}
