use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;

use crate::{Device, Error, Result};

/// The first panic of some host kernels. Their results may have spread to any buffer, so it stays until it
/// is cleared.
#[derive(Default)]
pub(crate) struct Failure {
    is_set: AtomicBool,
    error: Mutex<Option<Error>>,
}

impl Failure {
    pub(super) fn set(&self, error: Error) {
        let mut first = self.error.lock();
        first.get_or_insert(error);
        self.is_set.store(true, Ordering::Release);
    }

    #[inline]
    pub(crate) fn check(&self) -> Result<()> {
        if self.is_set.load(Ordering::Acquire) {
            self.error.lock().clone().map_or(Ok(()), Err)
        } else {
            Ok(())
        }
    }
}

impl Device {
    /// After a host kernel has panicked, every wait and download on the device returns
    /// [`Error::KernelPanicked`] until this call, which returns that error for the last time.
    pub fn clear_panic(&self) -> Option<Error> {
        let mut error = self.context.failure.error.lock();
        self.context.failure.is_set.store(false, Ordering::Release);
        error.take()
    }
}
