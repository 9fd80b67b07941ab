//! Pools and their statistics.

use forebay::{HostPages, PoolOptions, Space};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use crate::device::{Device, Opened};
use crate::errors::detached;
use crate::inspect::{PoolReport, tracking_named};

/// Memory of one space that buffers are allocated from and return to. Sizes are in bytes.
///
/// `space` is "device", "pinned", "managed" or "host".
#[pyclass(module = "forebay", frozen)]
pub(crate) struct Pool {
    pub(crate) opened: &'static Opened,
    pub(crate) pool: forebay::Pool,
}

/// A pool's counters at one moment.
#[pyclass(module = "forebay", frozen, get_all)]
#[derive(Debug)]
pub(crate) struct PoolStats {
    allocations: u64,
    failures: u64,
    live_bytes: u64,
    peak_live_bytes: u64,
    reserved_bytes: u64,
    peak_reserved_bytes: u64,
    driver_allocations: u64,
    pages_moved: u64,
    page_move_seconds: f64,
}

impl From<forebay::PoolStats> for PoolStats {
    fn from(stats: forebay::PoolStats) -> Self {
        Self {
            allocations: stats.allocations,
            failures: stats.failures,
            live_bytes: stats.live_bytes,
            peak_live_bytes: stats.peak_live_bytes,
            reserved_bytes: stats.reserved_bytes,
            peak_reserved_bytes: stats.peak_reserved_bytes,
            driver_allocations: stats.driver_allocations,
            pages_moved: stats.pages_moved,
            page_move_seconds: stats.page_move_time.as_secs_f64(),
        }
    }
}

#[pymethods]
impl PoolStats {
    fn __repr__(&self) -> String {
        format!("<forebay.{self:?}>")
    }
}

#[pymethods]
impl Pool {
    #[new]
    #[pyo3(signature = (device, *, name="unnamed", space="device", limit=None, reserve=0, retention=None, alignment=256, plain_chunks=false, check=false))]
    #[expect(clippy::too_many_arguments, reason = "they are keywords")]
    fn new(
        py: Python<'_>,
        device: &Device,
        name: &str,
        space: &str,
        limit: Option<u64>,
        reserve: u64,
        retention: Option<u64>,
        alignment: u64,
        plain_chunks: bool,
        check: bool,
    ) -> PyResult<Self> {
        let space = match space {
            "device" => Space::Device,
            "pinned" => Space::Pinned,
            "managed" => Space::Managed,
            "host" => Space::Host(HostPages::default()),
            _ => {
                return Err(PyValueError::new_err(format!(
                    "the space is {space:?}, not \"device\", \"pinned\", \"managed\" or \"host\""
                )));
            }
        };
        let options = PoolOptions {
            name: name.to_owned(),
            space,
            limit,
            reserve,
            retention,
            alignment,
            plain_chunks,
            check,
            ..PoolOptions::default()
        };
        detached(py, || forebay::Pool::new(&device.0.device, options))
            .map(|pool| Self { opened: device.0, pool })
    }

    /// What errors call it.
    #[getter]
    fn name(&self) -> &str {
        self.pool.name()
    }

    /// The most that it may reserve, or `None`. Setting it trims down towards it.
    #[getter]
    fn limit(&self) -> Option<u64> {
        self.pool.limit()
    }

    #[setter]
    fn set_limit(&self, py: Python<'_>, limit: Option<u64>) -> PyResult<()> {
        detached(py, || self.pool.set_limit(limit))
    }

    /// Its counters.
    fn stats(&self) -> PoolStats {
        self.pool.stats().into()
    }

    /// Who holds its memory.
    fn report(&self, py: Python<'_>) -> PoolReport {
        PoolReport(py.detach(|| self.pool.report()))
    }

    /// Changes which blocks it lists from now on: "named", "blocks" or "backtraces".
    fn track(&self, py: Python<'_>, tracking: &str) -> PyResult<()> {
        let tracking = tracking_named(tracking)?;
        detached(py, || self.pool.set_tracking(tracking))
    }

    /// In check mode, waits for the device and examines every guard and all freed memory.
    fn check(&self, py: Python<'_>) -> PyResult<()> {
        detached(py, || self.pool.check())
    }

    /// Lowers its peaks to their present values.
    fn reset_peaks(&self) {
        self.pool.reset_peaks();
    }

    /// Grows it until it holds at least `nbytes`.
    fn reserve(&self, py: Python<'_>, nbytes: u64) -> PyResult<()> {
        detached(py, || self.pool.reserve(nbytes))
    }

    /// Waits for the work on freed memory, gives all idle memory back to the driver, and returns its bytes.
    fn trim(&self, py: Python<'_>) -> PyResult<u64> {
        detached(py, || {
            if self.pool != *self.opened.device.pool() {
                return self.pool.trim();
            }
            self.opened.results.trim().and_then(|_| self.opened.guests.trim())
        })
    }

    fn __repr__(&self) -> String {
        format!("<forebay.Pool {:?} on {}>", self.name(), self.opened.device.name())
    }
}
