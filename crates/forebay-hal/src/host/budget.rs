//! The cap on all that the host back end holds.

use std::sync::atomic::{AtomicU64, Ordering};

use crate::cpu::system_memory;
use crate::{Error, MemoryInfo, Result};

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
