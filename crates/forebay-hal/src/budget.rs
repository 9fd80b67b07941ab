//! The cap on all that a back end holds.

use std::sync::atomic::{AtomicU64, Ordering};

use crate::{Error, MemoryInfo, Result};

/// Systems and some drivers grant memory that they do not have, and fail at its first use. Counting against
/// the total turns that into an error.
pub(crate) struct Budget {
    total: u64,
    held: AtomicU64,
}

impl Budget {
    pub(crate) fn new(total: u64) -> Self {
        Self { total, held: AtomicU64::new(0) }
    }

    pub(crate) fn spend<T>(&self, bytes: u64, obtain: impl FnOnce() -> Result<T>) -> Result<T> {
        let add = |held: u64| held.checked_add(bytes).filter(|&sum| sum <= self.total);
        self.held.try_update(Ordering::Relaxed, Ordering::Relaxed, add).map_err(|held| {
            Error::out_of_memory("allocate", format!("{held} of the device's {} bytes are held", self.total))
        })?;
        obtain().inspect_err(|_| self.refund(bytes))
    }

    pub(crate) fn refund(&self, bytes: u64) {
        self.held.fetch_sub(bytes, Ordering::Relaxed);
    }

    /// It knows nothing of what others hold.
    pub(crate) fn memory_info(&self) -> MemoryInfo {
        MemoryInfo { free: self.total - self.held.load(Ordering::Relaxed), total: self.total }
    }
}
