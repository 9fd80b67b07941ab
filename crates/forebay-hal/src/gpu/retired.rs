//! Streams that were given up while busy, for a driver that would wait to destroy them.

use parking_lot::Mutex;

use super::Vendor;
use super::api::{Object, status};

/// Those that are still busy when the device closes are left to the driver.
#[derive(Default)]
pub(super) struct Retired(Mutex<Vec<Object>>);

impl Retired {
    /// # Safety
    /// `stream` is a created stream, and nobody uses it again.
    pub(super) unsafe fn add(&self, stream: Object) {
        self.0.lock().push(stream);
    }

    pub(super) fn destroy_idle(&self, api: &impl Vendor) {
        // SAFETY: each stream is live until it leaves the list.
        self.0.lock().retain(|&stream| unsafe {
            let is_busy = api.query_stream(stream).code == status::NOT_READY;
            if !is_busy {
                _ = api.destroy_stream(stream);
            }
            is_busy
        });
    }
}
