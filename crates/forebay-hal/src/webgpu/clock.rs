//! The device's timestamps.

use std::sync::Arc;

use parking_lot::Mutex;

use super::device::Device;
use super::memory::{Kind, Place, Storage};
use crate::{Error, Result};

/// Metal has few sets to give, so each is as large as wgpu allows.
const SLOTS_IN_SET: u32 = wgpu::QUERY_SET_MAX_QUERIES;

/// A query, and where its result is put for the host.
pub(super) struct Slot {
    pub(super) queries: wgpu::QuerySet,
    pub(super) index: u32,
    pub(super) place: Place,
}

#[derive(Default)]
pub(super) struct Clock {
    free: Arc<Mutex<Vec<Slot>>>,
}

/// A slot that goes back when its event and its command are both gone.
pub(super) struct Reading {
    slot: Option<Slot>,
    free: Arc<Mutex<Vec<Slot>>>,
}

impl Clock {
    pub(super) fn reading(&self, device: &Device) -> Result<Arc<Reading>> {
        const CALL: &str = "create a query set";
        let mut free = self.free.lock();
        if free.is_empty() {
            if !device.raw.features().contains(wgpu::Features::TIMESTAMP_QUERY) {
                return Err(Error::unsupported(CALL, "the device has no timestamps"));
            }
            let descriptor =
                wgpu::QuerySetDescriptor { label: None, ty: wgpu::QueryType::Timestamp, count: SLOTS_IN_SET };
            let queries = device.make(CALL, |device| device.create_query_set(&descriptor))?;
            let stride = wgpu::QUERY_RESOLVE_BUFFER_ALIGNMENT;
            let results =
                Place::start_of(Storage::new(device, Kind::Mapped, stride * u64::from(SLOTS_IN_SET))?);
            free.extend((0..SLOTS_IN_SET).map(|index| Slot {
                queries: queries.clone(),
                index,
                place: results.at(stride * u64::from(index)),
            }));
        }
        Ok(Arc::new(Reading { slot: free.pop(), free: Arc::clone(&self.free) }))
    }
}

impl Reading {
    pub(super) fn slot(&self) -> &Slot {
        self.slot.as_ref().expect("only the drop takes it")
    }

    /// # Safety
    /// Its command has completed.
    pub(super) unsafe fn ticks(&self) -> u64 {
        // SAFETY: the command wrote these eight aligned bytes, and the slot is still this reading's.
        unsafe { *(self.slot().place.mapped().0 as *const u64) }
    }
}

impl Drop for Reading {
    fn drop(&mut self) {
        self.free.lock().extend(self.slot.take());
    }
}
