//! `forebay._native`: Forebay for Python. It translates, and decides nothing.

mod buffer;
mod copy;
mod cupy;
mod device;
mod dlpack;
mod dlpack_exchange;
mod element;
mod errors;
mod export;
mod frames;
mod inspect;
mod operand;
mod placement;
mod pool;
mod results;
mod storage;
mod stream;
mod torch;

use pyo3::prelude::*;

#[pymodule(name = "_native")]
mod native {
    #[pymodule_export]
    use super::buffer::{Buffer, from_dlpack};
    #[pymodule_export]
    use super::copy::{copy, copy_batch};
    #[pymodule_export]
    use super::cupy::CupyBlock;
    #[pymodule_export]
    use super::device::{Device, devices};
    #[pymodule_export]
    use super::errors::{Error, OutOfMemoryError};
    #[pymodule_export]
    use super::inspect::{PoolReport, report, start_trace, stop_trace};
    #[pymodule_export]
    use super::pool::{Pool, PoolStats};
    #[pymodule_export]
    use super::stream::{Event, Stream};

    /// Where compiled code is kept, if anywhere.
    #[pyo3::pyfunction]
    fn cache_folder() -> Option<std::path::PathBuf> {
        forebay::cache_folder()
    }

    #[pymodule_export]
    #[expect(non_upper_case_globals, reason = "it is Python's name")]
    const __version__: &str = env!("CARGO_PKG_VERSION");
}
