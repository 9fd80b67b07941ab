//! The one door to a back end: it refuses calls behind a [`Barrier`], and puts context on errors.

use std::fmt::Display;
use std::mem::ManuallyDrop;
use std::sync::Arc;

use forebay_hal::{Backend, Paging, Properties};

use crate::process::Generation;
use crate::{Barrier, Error, Result};

pub(crate) struct Driver {
    pub(crate) name: String,
    pub(crate) generation: Generation,
    pub(crate) properties: Properties,
    pub(crate) backend: ManuallyDrop<Arc<dyn Backend>>,
}

impl Driver {
    pub(crate) fn new(name: String, backend: Arc<dyn Backend>) -> Self {
        let properties = backend.properties().clone();
        Self { name, generation: Generation::current(), properties, backend: ManuallyDrop::new(backend) }
    }

    /// Check this before taking a lock: in a forked child its holder is gone, and in a callback
    /// its holder may be waiting for the callback.
    #[inline]
    pub(crate) fn permit(&self, operation: impl Display) -> Result<()> {
        match self.generation.barrier() {
            None => Ok(()),
            Some(barrier) => Err(Error::Forbidden { operation: operation.to_string(), barrier }),
        }
    }

    #[inline]
    pub(crate) fn call<T>(
        &self,
        operation: impl Display,
        call: impl FnOnce(&dyn Backend) -> forebay_hal::Result<T>,
    ) -> Result<T> {
        self.permit(&operation)?;
        call(&**self.backend).map_err(|cause| Error::Driver {
            operation: operation.to_string().into(),
            device: self.name.as_str().into(),
            cause: Box::new(cause),
        })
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
    /// In a forked child and at exit it is forgotten, and the system takes everything back.
    pub(crate) fn dispose(&self, clean_up: impl FnOnce() + Send + 'static) {
        match self.generation.barrier() {
            None => clean_up(),
            Some(Barrier::InCallback) => log_failure(std::thread::Builder::new().spawn(clean_up).map(drop)),
            Some(Barrier::Forked | Barrier::Exiting) => std::mem::forget(clean_up),
        }
    }
}

impl Drop for Driver {
    fn drop(&mut self) {
        // SAFETY: the field is not used again.
        let backend = unsafe { ManuallyDrop::take(&mut self.backend) };
        self.dispose(move || drop(backend));
    }
}

/// For an error that has no caller to go to, or that would hide an earlier one.
pub(crate) fn log_failure(result: Result<(), impl Display>) {
    if let Err(error) = result {
        tracing::warn!("{error}");
    }
}
