//! Host chunks, and the cap on all that the host back end holds.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering};

use memmap2::MmapMut;
use parking_lot::Mutex;
use sysinfo::System;

use crate::{Address, Error, MemoryInfo, Result};

/// The smallest page of any supported system.
pub(super) const CHUNK_ALIGNMENT: u64 = 4096;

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

/// Anonymous mappings by address. They read as zeros, and cost nothing until they are touched.
#[derive(Default)]
pub(super) struct Chunks(Mutex<HashMap<Address, MmapMut>>);

impl Chunks {
    pub(super) fn allocate(&self, bytes: u64) -> Result<Address> {
        let mut chunk =
            MmapMut::map_anon(bytes as usize).map_err(|error| Error::out_of_memory("mmap", error))?;
        let address = Address(chunk.as_mut_ptr() as u64);
        self.0.lock().insert(address, chunk);
        Ok(address)
    }

    pub(super) fn free(&self, address: Address) {
        // Unmapping is slow, so it happens after the lock.
        let chunk = self.0.lock().remove(&address);
        drop(chunk);
    }
}
