//! The one door to a back end: it refuses calls behind a [`Barrier`], and puts context on errors.

use std::fmt::Display;
use std::mem::ManuallyDrop;
use std::sync::{Arc, OnceLock};

use forebay_hal::{Backend, ErrorKind, NativeStream, Paging, Properties, StreamHandle};

use crate::monitor::Monitor;
use crate::process::{Generation, catch_panic};
use crate::{Barrier, Error, MemoryKind, Result};

pub(crate) struct Driver {
    pub(crate) name: String,
    pub(crate) generation: Generation,
    pub(crate) properties: Properties,
    pub(crate) backend: ManuallyDrop<Arc<dyn Backend>>,
    pub(crate) monitor: Monitor,
    /// Why the device can run nothing more. All that it holds is then left as it is.
    poison: OnceLock<Error>,
}

impl Driver {
    pub(crate) fn new(name: String, backend: Arc<dyn Backend>) -> Self {
        let properties = backend.properties().clone();
        Self {
            name,
            generation: Generation::current(),
            properties,
            backend: ManuallyDrop::new(backend),
            monitor: Monitor::new(),
            poison: OnceLock::new(),
        }
    }

    /// Check this before taking a lock: in a forked child its holder is gone, and in a callback
    /// its holder may be waiting for the callback.
    #[inline]
    pub(crate) fn permit(&self, operation: impl Display) -> Result<()> {
        match (self.generation.barrier(), self.poison.get()) {
            (None, None) => Ok(()),
            (Some(barrier), _) => Err(Error::Forbidden { operation: operation.to_string(), barrier }),
            (_, Some(cause)) => {
                Err(Error::Poisoned { operation: operation.to_string(), cause: Box::new(cause.clone()) })
            }
        }
    }

    /// Whether calls are permitted, and nothing watches them.
    #[inline(always)]
    pub(crate) fn is_plain(&self) -> bool {
        self.monitor.is_off() && self.generation.barrier().is_none() && self.poison.get().is_none()
    }

    /// Refuses every later call, and returns the first cause that was given.
    pub(crate) fn poison(&self, cause: Error) -> Error {
        self.poison.get_or_init(|| cause).clone()
    }

    #[inline]
    pub(crate) fn call<T>(
        &self,
        operation: impl Display,
        call: impl FnOnce(&dyn Backend) -> forebay_hal::Result<T>,
    ) -> Result<T> {
        self.permit(&operation)?;
        call(&**self.backend).map_err(|cause| self.error(&operation, cause))
    }

    #[cold]
    pub(crate) fn error(&self, operation: &dyn Display, cause: forebay_hal::Error) -> Error {
        let (operation, device): (Box<str>, Box<str>) =
            (operation.to_string().into(), self.name.as_str().into());
        match cause.kind {
            ErrorKind::Unsupported => Error::Unsupported { operation, device, reason: cause.message.into() },
            ErrorKind::Fault => {
                let hint =
                    if self.monitor.is_debugging() { "" } else { "; FOREBAY_DEBUG=1 names the kernel" };
                let detail = format!("{}, seen on trying to {operation}{hint}", cause.message);
                self.poison(Error::Faulted { device: device.into(), detail })
            }
            _ => Error::Driver { operation, device, cause: Box::new(cause) },
        }
    }

    /// As [`call`](Self::call), for one that may wait for the whole device.
    pub(crate) fn call_behind_all_work<T>(
        &self,
        operation: impl Display,
        call: impl FnOnce(&dyn Backend) -> forebay_hal::Result<T>,
    ) -> Result<T> {
        self.permit(&operation)?;
        self.watch_all_work()?;
        self.call(operation, call)
    }

    pub(crate) fn call_paging<T>(
        &self,
        operation: impl Display,
        call: impl FnOnce(&dyn Paging) -> forebay_hal::Result<T>,
    ) -> Result<T> {
        self.call(operation, |backend| {
            call(backend.paging().ok_or_else(|| forebay_hal::Error::failed("paging", "not supported"))?)
        })
    }

    /// # Safety
    /// As [`Backend::adopt_stream`].
    pub(crate) unsafe fn adopt(&self, native: NativeStream) -> Result<StreamHandle> {
        // SAFETY: the caller's promise.
        self.call("adopt a stream", |backend| unsafe { backend.adopt_stream(native) })
    }

    /// # Safety
    /// `stream` came from [`adopt`](Self::adopt), and is not used again.
    pub(crate) unsafe fn end_adoption(&self, stream: StreamHandle) -> Result<()> {
        // SAFETY: the caller's promise.
        self.call("end an adoption", |backend| unsafe { backend.end_adoption(stream) })
    }

    /// Refuses to disturb a capture that other code has begun.
    ///
    /// # Safety
    /// The stream is live.
    pub(crate) unsafe fn require_not_capturing(&self, stream: StreamHandle) -> Result<()> {
        // SAFETY: the caller's promise.
        if self.call("query a stream", |backend| unsafe { backend.is_capturing(stream) })? {
            return Err(Error::Capturing { device: self.name.clone() });
        }
        Ok(())
    }

    /// Whether the host can read and write memory of `kind` directly.
    #[inline]
    pub(crate) fn is_on_host(&self, kind: MemoryKind) -> bool {
        kind != MemoryKind::Device || self.properties.shares_host_memory
    }

    /// Refuses an argument that belongs to the device of `other`.
    #[inline]
    pub(crate) fn require_same(&self, operation: &'static str, other: &Driver) -> Result<()> {
        if std::ptr::eq(self, other) {
            return Ok(());
        }
        Err(Error::WrongDevice {
            operation,
            device: self.name.as_str().into(),
            other: other.name.as_str().into(),
        })
    }

    /// Runs the clean-up of a `Drop`: now, or from another thread if this one is in a callback.
    /// In a forked child, at exit and on a poisoned device it is forgotten, and the system takes everything back.
    pub(crate) fn dispose(&self, clean_up: impl FnOnce() + Send + 'static) {
        match self.generation.barrier() {
            _ if self.poison.get().is_some() => std::mem::forget(clean_up),
            None => clean_up(),
            Some(Barrier::InCallback) => {
                // If no thread starts, dropping it would give back what is still in use.
                let clean_up = ManuallyDrop::new(clean_up);
                let run = move || ManuallyDrop::into_inner(clean_up)();
                log_failure(std::thread::Builder::new().spawn(run).map(drop));
            }
            Some(Barrier::Forked | Barrier::Exiting) => std::mem::forget(clean_up),
        }
    }
}

impl Drop for Driver {
    fn drop(&mut self) {
        // SAFETY: the field is not used again.
        let backend = unsafe { ManuallyDrop::take(&mut self.backend) };
        let events = self.monitor.take_events();
        self.dispose(move || {
            // SAFETY: the monitor was the only owner of these.
            events.into_iter().for_each(|event| log_failure(unsafe { backend.destroy_event(event) }));
        });
    }
}

/// For an error that has no caller to go to, or that would hide an earlier one.
pub(crate) fn log_failure(result: Result<(), impl Display>) {
    if let Err(error) = result {
        // The logger is the user's, and the caller may be half-way through ordering work.
        _ = catch_panic(|| tracing::warn!("{error}"));
    }
}
