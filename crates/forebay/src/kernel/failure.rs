use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;

use crate::{Device, Error, Result};

/// The first panic of some host kernels. Their results may have spread to any buffer, so it stays until it
/// is cleared.
#[derive(Default)]
pub(crate) struct Failure {
    is_set: AtomicBool,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    error: Option<Error>,
    /// Takes the panics that come once nobody will look here again.
    heir: Option<Arc<Failure>>,
}

impl Failure {
    pub(crate) fn set(&self, error: Error) {
        let mut state = self.state.lock();
        if let Some(heir) = &state.heir {
            return heir.set(error);
        }
        state.error.get_or_insert(error);
        self.is_set.store(true, Ordering::Release);
    }

    #[inline]
    pub(crate) fn check(&self) -> Result<()> {
        if self.is_set.load(Ordering::Acquire) {
            self.state.lock().error.clone().map_or(Ok(()), Err)
        } else {
            Ok(())
        }
    }

    /// The last [`check`](Self::check).
    pub(crate) fn close(&self, heir: &Arc<Failure>) -> Result<()> {
        let mut state = self.state.lock();
        state.heir = Some(Arc::clone(heir));
        state.error.take().map_or(Ok(()), Err)
    }
}

impl Device {
    /// After a host kernel has panicked, every wait and download on the device returns
    /// [`Error::KernelPanicked`] until this call, which returns that error for the last time.
    pub fn clear_panic(&self) -> Option<Error> {
        let mut state = self.context.failure.state.lock();
        self.context.failure.is_set.store(false, Ordering::Release);
        state.error.take()
    }
}
