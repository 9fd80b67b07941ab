//! Reports and traces.

use std::path::PathBuf;

use forebay::Tracking;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use crate::errors::detached;
use crate::pool::PoolStats;

pub(crate) fn tracking_named(name: &str) -> PyResult<Tracking> {
    match name {
        "named" => Ok(Tracking::Named),
        "blocks" => Ok(Tracking::Blocks),
        "backtraces" => Ok(Tracking::Backtraces),
        _ => Err(PyValueError::new_err(format!(
            "the tracking is {name:?}, not \"named\", \"blocks\" or \"backtraces\""
        ))),
    }
}

/// Who holds a pool's memory. `str` gives a table.
#[pyclass(module = "forebay", frozen)]
pub(crate) struct PoolReport(pub(crate) forebay::PoolReport);

/// The live buffers of one name in one pool.
#[derive(IntoPyObject)]
struct Holder<'a> {
    name: &'a str,
    blocks: u64,
    live_bytes: u64,
    peak_bytes: u64,
    reserved_bytes: u64,
}

#[derive(IntoPyObject)]
struct LiveBlock<'a> {
    name: &'a str,
    address: u64,
    nbytes: u64,
}

#[pymethods]
impl PoolReport {
    /// The device's name.
    #[getter]
    fn device(&self) -> &str {
        &self.0.device
    }

    /// The pool's.
    #[getter]
    fn name(&self) -> &str {
        &self.0.name
    }

    /// Its counters, which cover every block.
    #[getter]
    fn stats(&self) -> PoolStats {
        self.0.stats.into()
    }

    /// Its names, the one with the most live bytes first.
    #[getter]
    fn holders(&self) -> Vec<Holder<'_>> {
        let all = self.0.holders.iter();
        all.map(|&forebay::Holder { ref name, blocks, live_bytes, peak_bytes, reserved_bytes, .. }| Holder {
            name,
            blocks,
            live_bytes,
            peak_bytes,
            reserved_bytes,
        })
        .collect()
    }

    /// The blocks that it lists, largest first.
    #[getter]
    fn blocks(&self) -> Vec<LiveBlock<'_>> {
        let all = self.0.blocks.iter();
        all.map(|block| LiveBlock { name: &block.name, address: block.address.0, nbytes: block.bytes })
            .collect()
    }

    fn __repr__(&self, py: Python<'_>) -> String {
        py.detach(|| self.0.to_string())
    }
}

/// A report for each pool that has ever held memory.
#[pyfunction]
pub(crate) fn report(py: Python<'_>) -> Vec<PoolReport> {
    py.detach(forebay::Report::now).pools.into_iter().map(PoolReport).collect()
}

/// Writes every allocation and free to a new CSV file, and returns its path. If `path` exists, the name gains the
/// process's id.
#[pyfunction]
pub(crate) fn start_trace(py: Python<'_>, path: PathBuf) -> PyResult<PathBuf> {
    detached(py, || forebay::start_trace(path))
}

/// Ends the trace, if there is one. It raises an error if some rows could not be written.
#[pyfunction]
pub(crate) fn stop_trace(py: Python<'_>) -> PyResult<()> {
    detached(py, forebay::stop_trace)
}
