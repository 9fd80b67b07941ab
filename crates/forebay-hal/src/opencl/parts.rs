//! The sub-buffers that kernels have been given.
//!
//! NVIDIA's driver can crash if a sub-buffer is released while any queue has work on its buffer. So each is kept, and
//! used again, until its buffer is freed or the whole device is idle.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use cl3::memory;
use parking_lot::{Mutex, RwLock, RwLockReadGuard};

use super::api::Object;
use crate::Result;

/// Past this many, they are released at the next idle moment.
const MANY: usize = 256;
/// Past this many, a launch waits for one.
const MOST: usize = 8192;

#[derive(Default)]
pub(super) struct Parts {
    /// By buffer, offset and size.
    all: Mutex<BTreeMap<(usize, u64, u64), Object>>,
    /// Shared by the operations that are being queued.
    queuing: RwLock<()>,
}

impl Parts {
    /// No part is released until the result is dropped, but those of a freed buffer.
    pub(super) fn begin_operation(&self) -> RwLockReadGuard<'_, ()> {
        self.queuing.read_recursive()
    }

    /// # Safety
    /// The region lies in the live buffer, and is aligned as the device asks.
    pub(super) unsafe fn of(&self, buffer: usize, offset: u64, bytes: u64) -> Result<usize> {
        match self.all.lock().entry((buffer, offset, bytes)) {
            Entry::Occupied(known) => Ok(known.get().raw as usize),
            Entry::Vacant(place) => {
                let region = memory::cl_buffer_region { origin: offset as usize, size: bytes as usize };
                // SAFETY: the caller's promise.
                let part = unsafe {
                    let kind = memory::CL_BUFFER_CREATE_TYPE_REGION;
                    let made = memory::create_sub_buffer(buffer as _, 0, kind, (&raw const region).cast());
                    Object::new("clCreateSubBuffer", made, memory::release_mem_object)
                }?;
                Ok(place.insert(part).raw as usize)
            }
        }
    }

    /// No work on the buffer is pending.
    pub(super) fn release_those_of(&self, buffer: usize) {
        self.all.lock().extract_if((buffer, 0, 0)..=(buffer, u64::MAX, u64::MAX), |_, _| true).for_each(drop);
    }

    /// Returns whether there are still too many.
    pub(super) fn shed(&self, is_device_idle: impl FnOnce() -> bool) -> bool {
        if self.all.lock().len() > MANY
            && let Some(_nothing_is_queued) = self.queuing.try_write()
            && is_device_idle()
        {
            self.all.lock().clear();
        }
        self.all.lock().len() > MOST
    }
}
