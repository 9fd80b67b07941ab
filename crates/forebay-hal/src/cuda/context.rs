//! A device's primary context, made current only for the length of a call.

use std::ffi::c_int;

use super::api::{self, Api, Object, Status, output, status};
use crate::Result;

/// The context that the CUDA runtime, and so every library built on it, also uses.
pub(super) struct Context {
    api: &'static Api,
    pub(super) device: c_int,
    pub(super) handle: Object,
}

impl Context {
    pub(super) fn retain(api: &'static Api, device: c_int) -> Result<Self> {
        // SAFETY: `device` came from the driver.
        let handle = output(|context| unsafe { api.retain_primary_context(context, device) })?;
        Ok(Self { api, device, handle })
    }

    /// Runs `calls` with this context current, and leaves the thread's own as it was.
    #[inline]
    pub(super) fn run<T>(&self, calls: impl FnOnce(&'static Api) -> Result<T>) -> Result<T> {
        let api = self.api;
        // SAFETY: the context is retained, and the pop undoes the push on the same thread.
        unsafe {
            if output(|current| api.current_context(current))? == self.handle {
                return calls(api);
            }
            api.push_context(self.handle).check()?;
            let result = calls(api);
            // The pop cannot fail after a push, and the caller must learn what `calls` did.
            _ = api.pop_context(&mut 0);
            result
        }
    }

    /// As [`run`](Self::run), for one launch. A created stream tells the driver its context, so the thread's
    /// is changed only for a default stream, or if the driver asks for that.
    #[inline]
    pub(super) fn queue(
        &self,
        stream: Object,
        launch: impl Fn(&'static Api, Object) -> Status,
    ) -> Result<()> {
        match (stream > api::STREAM_PER_THREAD).then(|| launch(self.api, stream)) {
            Some(answer) if !matches!(answer.code, status::INVALID_CONTEXT | status::INVALID_HANDLE) => {
                answer.check()
            }
            _ => self.run(|api| launch(api, stream).check()),
        }
    }

    /// As [`run`](Self::run), for allocations, queries and waits. In its default mode the driver
    /// refuses those while any thread captures a graph, and spoils that capture.
    pub(super) fn run_beside_captures<T>(&self, calls: impl FnOnce(&'static Api) -> Result<T>) -> Result<T> {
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

impl Drop for Context {
    fn drop(&mut self) {
        // SAFETY: it undoes the retain.
        _ = unsafe { self.api.release_primary_context(self.device) };
    }
}
