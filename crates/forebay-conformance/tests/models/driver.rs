//! The simulated device behind Forebay's `Driver`, with no barrier and no watchdog.

use std::sync::Arc;
use std::sync::atomic::Ordering::AcqRel;

use forebay_conformance::sim::{Sim, SimOptions};
use forebay_hal::{Backend, StreamHandle};

use crate::Result;
use crate::sync::AtomicU64;

pub(crate) struct Driver {
    pub(crate) name: String,
    pub(crate) sim: Arc<Sim>,
    /// Stands for the lock that puts a driver's calls in order, which loom cannot see.
    calls: AtomicU64,
}

impl Driver {
    pub(crate) fn new() -> Self {
        Self { name: "sim".to_owned(), sim: Sim::new(SimOptions::default()), calls: AtomicU64::new(0) }
    }

    pub(crate) fn call<T>(
        &self,
        operation: &str,
        call: impl FnOnce(&dyn Backend) -> forebay_hal::Result<T>,
    ) -> Result<T> {
        self.calls.fetch_add(1, AcqRel);
        Ok(call(&*self.sim).expect(operation))
    }

    /// # Safety
    /// The stream is live.
    pub(crate) unsafe fn synchronize_stream(&self, operation: &str, stream: StreamHandle) -> Result<()> {
        // SAFETY: the caller's promise.
        self.call(operation, |backend| unsafe { backend.synchronize_stream(stream) })
    }

    /// # Safety
    /// The stream is live.
    pub(crate) unsafe fn require_not_capturing(&self, stream: StreamHandle) -> Result<()> {
        // SAFETY: the caller's promise.
        let is_capturing = self.call("query a stream", |backend| unsafe { backend.is_capturing(stream) })?;
        assert!(!is_capturing, "no model captures");
        Ok(())
    }

    pub(crate) fn watch(&self, _is_done: impl FnMut() -> Result<bool>) -> Result<()> {
        Ok(())
    }

    pub(crate) fn watch_once(&self) -> Result<()> {
        Ok(())
    }

    pub(crate) fn dispose(&self, clean_up: impl FnOnce()) {
        clean_up();
    }
}

pub(crate) fn log_failure(result: Result<()>) {
    result.unwrap();
}
