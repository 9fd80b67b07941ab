//! New NumPy arrays for downloads. The system takes longer to supply fresh pages than the device takes to fill them, and
//! the C library recycles no large allocation, so large arrays come from a small pool.

use forebay::{Device, HostPages, Pool, PoolOptions, Space};
use numpy::{PyArrayDescr, PyUntypedArray};
use pyo3::prelude::*;

use crate::buffer::{array_over, new_array};
use crate::errors::detached;
use crate::placement::Placement;
use crate::stream::Queue;

const POOLED_BYTES: std::ops::RangeInclusive<usize> = 32 << 20..=1 << 30;

pub(crate) fn new_pool(device: &Device) -> forebay::Result<Pool> {
    let (space, limit) = (Space::Host(HostPages::default()), Some(*POOLED_BYTES.end() as u64));
    Pool::new(
        device,
        PoolOptions { name: "NumPy results".to_owned(), space, limit, ..PoolOptions::default() },
    )
}

/// No stream ever uses it, so NumPy may at once.
#[pyclass(module = "forebay", frozen)]
struct ResultMemory(forebay::Buffer<u8>);

pub(crate) fn new_result<'py>(
    queue: &Queue,
    dtype: Bound<'py, PyArrayDescr>,
    like: &Placement,
) -> PyResult<Bound<'py, PyUntypedArray>> {
    let (py, pool, bytes) = (dtype.py(), &queue.opened.results, like.bytes());
    let fits =
        POOLED_BYTES.contains(&bytes) && pool.stats().live_bytes as usize + bytes <= *POOLED_BYTES.end();
    match fits.then(|| detached(py, || pool.alloc(&queue.stream, bytes)).ok()).flatten().map(ResultMemory) {
        Some(memory) => {
            array_over(dtype, &like.shape, memory.0.address().0, Bound::new(py, memory)?.into_any())
        }
        None => new_array(dtype, &like.shape, None),
    }
}
