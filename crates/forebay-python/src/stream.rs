//! Streams and events.

use std::sync::Arc;
use std::time::Duration;

use forebay::{Priority, StreamOptions};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use crate::buffer::{Buffer, Shape};
use crate::device::{Device, Opened};
use crate::errors::detached;
use crate::pool::Pool;

/// A stream, and its device.
#[derive(Clone)]
pub(crate) struct Queue {
    pub(crate) opened: &'static Opened,
    pub(crate) stream: Arc<forebay::Stream>,
}

/// A queue of work that a device runs in order. Forebay orders the uses of a buffer between streams by itself.
#[pyclass(module = "forebay", frozen)]
pub(crate) struct Stream(pub(crate) Queue);

/// A point in a stream.
#[pyclass(module = "forebay", frozen)]
pub(crate) struct Event(forebay::Event);

impl Stream {
    pub(crate) fn create(
        py: Python<'_>,
        opened: &'static Opened,
        priority: &str,
        pool: Option<&Pool>,
    ) -> PyResult<Self> {
        let priority = match priority {
            "low" => Priority::Low,
            "normal" => Priority::Normal,
            "high" => Priority::High,
            _ => {
                return Err(PyValueError::new_err(format!(
                    "the priority is {priority:?}, not \"low\", \"normal\" or \"high\""
                )));
            }
        };
        let options = StreamOptions { priority, pool: pool.map(|pool| pool.pool.clone()) };
        detached(py, || opened.device.stream_with(options))
            .map(|stream| Self(Queue { opened, stream: Arc::new(stream) }))
    }
}

fn duration(seconds: Option<f64>) -> PyResult<Option<Duration>> {
    let refusal = |_| PyValueError::new_err("a timeout is a finite number of seconds that is not negative");
    seconds.map(|seconds| Duration::try_from_secs_f64(seconds).map_err(refusal)).transpose()
}

#[pymethods]
impl Stream {
    /// The device that runs it.
    #[getter]
    fn device(&self) -> Device {
        Device(self.0.opened)
    }

    /// The native handle, such as a `cudaStream_t`. It is valid for as long as this object lives.
    #[getter]
    fn handle(&self) -> usize {
        self.0.stream.native().0
    }

    /// As `Device.upload`, in this stream.
    #[pyo3(signature = (array, *, pool=None))]
    fn upload(&self, array: &Bound<'_, PyAny>, pool: Option<&Pool>) -> PyResult<Buffer> {
        Buffer::upload(&self.0, array, pool)
    }

    /// As `Device.empty`, in this stream.
    #[pyo3(signature = (shape, dtype=None, *, pool=None))]
    fn empty(
        &self,
        py: Python<'_>,
        shape: Shape,
        dtype: Option<&Bound<'_, PyAny>>,
        pool: Option<&Pool>,
    ) -> PyResult<Buffer> {
        Buffer::empty(py, &self.0, shape, dtype, pool)
    }

    /// As `Device.zeros`, in this stream.
    #[pyo3(signature = (shape, dtype=None, *, pool=None))]
    fn zeros(
        &self,
        py: Python<'_>,
        shape: Shape,
        dtype: Option<&Bound<'_, PyAny>>,
        pool: Option<&Pool>,
    ) -> PyResult<Buffer> {
        Buffer::empty(py, &self.0, shape, dtype, pool)?.zeroed(py)
    }

    /// Marks the end of the work queued so far. Only timed events have `elapsed_since`.
    #[pyo3(signature = (*, timed=false))]
    fn record(&self, py: Python<'_>, timed: bool) -> PyResult<Event> {
        detached(py, || if timed { self.0.stream.record_timed() } else { self.0.stream.record() }).map(Event)
    }

    /// Makes later work wait for `event`, without blocking the host.
    fn wait(&self, py: Python<'_>, event: &Event) -> PyResult<()> {
        detached(py, || self.0.stream.wait(&event.0))
    }

    /// Whether all queued work has completed.
    fn is_idle(&self, py: Python<'_>) -> PyResult<bool> {
        detached(py, || self.0.stream.is_idle())
    }

    /// Waits for all queued work, or raises `TimeoutError` after `timeout` seconds.
    #[pyo3(signature = (timeout=None))]
    fn synchronize(&self, py: Python<'_>, timeout: Option<f64>) -> PyResult<()> {
        let (stream, timeout) = (&self.0.stream, duration(timeout)?);
        detached(py, || {
            timeout.map_or_else(|| stream.synchronize(), |timeout| stream.synchronize_timeout(timeout))
        })
    }

    fn __repr__(&self) -> String {
        format!("<forebay.{:?}>", self.0.stream)
    }
}

#[pymethods]
impl Event {
    /// Whether the work before it has completed.
    fn is_complete(&self, py: Python<'_>) -> PyResult<bool> {
        detached(py, || self.0.is_complete())
    }

    /// Waits for the work before it, or raises `TimeoutError` after `timeout` seconds.
    #[pyo3(signature = (timeout=None))]
    fn synchronize(&self, py: Python<'_>, timeout: Option<f64>) -> PyResult<()> {
        let timeout = duration(timeout)?;
        detached(py, || {
            timeout.map_or_else(|| self.0.synchronize(), |timeout| self.0.synchronize_timeout(timeout))
        })
    }

    /// The seconds from `start` to this event. It waits for both.
    fn elapsed_since(&self, py: Python<'_>, start: &Event) -> PyResult<f64> {
        detached(py, || self.0.elapsed_since(&start.0)).map(|elapsed| elapsed.as_secs_f64())
    }
}
