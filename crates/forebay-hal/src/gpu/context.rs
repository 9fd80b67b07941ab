//! A device's context, made current only for the length of a call.

use std::ffi::c_int;

use super::Vendor;
use super::api::{self, Object, status};
use super::table::Status;
use crate::Result;

/// The context that the vendor's runtime, and so every library built on it, also uses.
pub(super) struct Context<V: Vendor> {
    api: &'static V,
    pub(super) device: c_int,
    pub(super) handle: Object,
}

impl<V: Vendor> Context<V> {
    pub(super) fn retain(api: &'static V, device: c_int) -> Result<Self> {
        // SAFETY: `device` came from the driver.
        let handle = unsafe { api.retain_context(device) }?;
        Ok(Self { api, device, handle })
    }

    /// Runs `calls` with this context current, and leaves the thread's own as it was.
    #[inline]
    pub(super) fn run<T>(&self, calls: impl FnOnce(&'static V) -> Result<T>) -> Result<T> {
        let api = self.api;
        // SAFETY: the context is retained, and the thread that enters it leaves it.
        unsafe {
            let previous = api.current_context()?;
            if previous == self.handle {
                return calls(api);
            }
            api.enter_context(self.handle).check()?;
            let result = calls(api);
            // Leaving cannot fail after entering, and the caller must learn what `calls` did.
            _ = api.leave_context(previous);
            result
        }
    }

    /// As [`run`](Self::run), for one launch. Where a created stream tells the driver its context, the
    /// thread's is changed only for a default stream, or if the driver asks for that.
    #[inline]
    pub(super) fn queue(
        &self,
        stream: Object,
        launch: impl Fn(&'static V, Object) -> Status<V>,
    ) -> Result<()> {
        match (V::STREAMS_CARRY_CONTEXT && stream > api::STREAM_PER_THREAD).then(|| launch(self.api, stream))
        {
            Some(answer) if !matches!(answer.code, status::INVALID_CONTEXT | status::INVALID_HANDLE) => {
                answer.check()
            }
            _ => self.run(|api| launch(api, stream).check()),
        }
    }

    /// As [`run`](Self::run), for allocations, queries and waits. In its default mode the driver
    /// refuses those while any thread captures a graph, and spoils that capture.
    pub(super) fn run_beside_captures<T>(&self, calls: impl FnOnce(&'static V) -> Result<T>) -> Result<T> {
        // SAFETY: the second exchange restores the mode that the first one found.
        self.run(|api| unsafe {
            let mut mode = api::STREAM_CAPTURE_MODE_RELAXED;
            api.exchange_capture_mode(&mut mode).check()?;
            let result = calls(api);
            _ = api.exchange_capture_mode(&mut mode);
            result
        })
    }
}

impl<V: Vendor> Drop for Context<V> {
    fn drop(&mut self) {
        // SAFETY: it undoes the retain.
        unsafe { self.api.release_context(self.device) };
    }
}
