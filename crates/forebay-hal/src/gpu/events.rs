//! Events, reused because recording one is cheaper than creating one.

use parking_lot::Mutex;

use super::Vendor;
use super::api::{self, Object};
use super::table::output;
use crate::{EventHandle, Result};

/// Events are aligned pointers, so this bit of a handle is free to mark a timed one.
const TIMED: u64 = 1;

/// Spare events, untimed and timed. Their last records, and waits for those, may still be queued.
#[derive(Default)]
pub(super) struct Events([Mutex<Vec<Object>>; 2]);

pub(super) fn native(event: EventHandle) -> Object {
    (event.0 & !TIMED) as Object
}

impl Events {
    /// # Safety
    /// `stream` is live, and its context is current.
    pub(super) unsafe fn record<V: Vendor>(
        &self,
        api: &V,
        stream: Object,
        timed: bool,
    ) -> Result<EventHandle> {
        let spare = self.0[usize::from(timed)].lock().pop();
        let flags = V::EVENT_FLAGS | if timed { api::EVENT_DEFAULT } else { api::EVENT_DISABLE_TIMING };
        // SAFETY: the caller's promise; the event is new or spare, so nobody else has it.
        unsafe {
            let event = spare.map_or_else(|| output(|event| api.create_event(event, flags)), Ok)?;
            api.record_event(event, stream).check().inspect_err(|_| _ = api.destroy_event(event))?;
            Ok(EventHandle(event as u64 | (u64::from(timed) * TIMED)))
        }
    }

    /// Keeps the event for reuse, or returns it to be destroyed.
    pub(super) fn keep<V: Vendor>(&self, event: EventHandle) -> Option<Object> {
        let mut spare = self.0[(event.0 & TIMED) as usize].lock();
        if spare.len() == V::MOST_SPARE_EVENTS {
            return Some(native(event));
        }
        spare.push(native(event));
        None
    }

    pub(super) fn drain(&mut self) -> Vec<Object> {
        self.0.iter_mut().flat_map(|spare| spare.get_mut().drain(..)).collect()
    }
}
