//! Host chunks, and the cap on all that the host back end holds.

use std::alloc::Layout;
use std::sync::atomic::{AtomicU64, Ordering};

use sysinfo::System;

use crate::{Address, Error, MemoryInfo, Result};

/// As much as `calloc` gives. Asking for more would make the allocator write the zeros itself.
pub(super) const CHUNK_ALIGNMENT: usize = 16;

pub(super) fn system_memory() -> MemoryInfo {
    let mut system = System::new();
    system.refresh_memory();
    let container = system.cgroup_limits().map_or(u64::MAX, |limits| limits.total_memory);
    MemoryInfo { free: system.available_memory(), total: system.total_memory().min(container) }
}

/// The system grants memory that it does not have and kills the process on first touch. Counting
/// against the total turns that into an error.
pub(super) struct Budget {
    total: u64,
    held: AtomicU64,
}

impl Budget {
    pub(super) fn new(total: u64) -> Self {
        Self { total, held: AtomicU64::new(0) }
    }

    pub(super) fn spend<T>(&self, bytes: u64, obtain: impl FnOnce() -> Result<T>) -> Result<T> {
        let add = |held: u64| held.checked_add(bytes).filter(|&sum| sum <= self.total);
        self.held.fetch_update(Ordering::Relaxed, Ordering::Relaxed, add).map_err(|held| {
            Error::out_of_memory("allocate", format!("{held} of the host's {} bytes are held", self.total))
        })?;
        obtain().inspect_err(|_| self.refund(bytes))
    }

    pub(super) fn refund(&self, bytes: u64) {
        self.held.fetch_sub(bytes, Ordering::Relaxed);
    }

    pub(super) fn memory_info(&self) -> MemoryInfo {
        let unspent = self.total - self.held.load(Ordering::Relaxed);
        MemoryInfo { free: system_memory().free.min(unspent), total: self.total }
    }
}

fn layout(bytes: u64) -> Option<Layout> {
    Layout::from_size_align(usize::try_from(bytes.max(1)).ok()?, CHUNK_ALIGNMENT).ok()
}

pub(super) fn allocate_chunk(bytes: u64) -> Result<Address> {
    // SAFETY: the layout's size is not zero.
    let chunk = layout(bytes).map_or(0, |layout| unsafe { std::alloc::alloc_zeroed(layout) } as u64);
    if chunk == 0 { Err(Error::out_of_memory("calloc", "the system refused")) } else { Ok(Address(chunk)) }
}

/// # Safety
/// `chunk` came from [`allocate_chunk`] with `bytes`, and nothing uses it any more.
pub(super) unsafe fn free_chunk(chunk: Address, bytes: u64) {
    if let Some(layout) = layout(bytes) {
        // SAFETY: the caller's promise.
        unsafe { std::alloc::dealloc(chunk.0 as *mut u8, layout) };
    }
}
