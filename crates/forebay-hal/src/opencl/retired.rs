//! Scratch and sub-buffers that queued commands still use.
//!
//! NVIDIA's driver can crash if one thread releases such an object while another makes calls of its own. So they are
//! released by the program's threads, never by a helper, and buffers are divided and released under one lock.

use std::collections::VecDeque;
use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};

use super::api::Event;

/// Each with the end of its commands.
type Entries = VecDeque<(Arc<Event>, Vec<Box<dyn Send>>)>;

#[derive(Default)]
pub(super) struct Retired(Mutex<Entries>);

impl Retired {
    pub(super) fn add(&self, end: Arc<Event>, owned: Vec<Box<dyn Send>>) {
        let mut entries = self.0.lock();
        // Two for each one that comes keeps up, at a constant cost. One that is pending makes way for other queues'.
        for _ in 0..2 {
            let pending = entries.pop_front().filter(|(end, _)| !has_ended(end));
            entries.extend(pending);
        }
        entries.push_back((end, owned));
    }

    /// Releases all whose commands have ended.
    pub(super) fn sweep(&self) {
        self.0.lock().retain(|(end, _)| !has_ended(end));
    }

    /// Keeps every release away for as long as it is held.
    pub(super) fn hold(&self) -> MutexGuard<'_, impl Sized> {
        self.0.lock()
    }
}

fn has_ended(end: &Event) -> bool {
    end.is_complete().unwrap_or(false)
}

impl Drop for Retired {
    /// What cannot be waited for leaks.
    fn drop(&mut self) {
        self.0.get_mut().drain(..).filter(|(end, _)| end.wait().is_err()).for_each(std::mem::forget);
    }
}
