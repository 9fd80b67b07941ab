//! The sub-buffers that kernels are given. No two overlap, because NVIDIA's driver can crash on releasing one that does.

use std::collections::BTreeMap;
use std::sync::Arc;

use cl3::memory;
use parking_lot::Mutex;

use super::api::Object;
use crate::Result;

/// So many may be kept beyond twice those in use.
const SPARE: usize = 256;

#[derive(Default)]
pub(super) struct Parts(Mutex<Kept>);

#[derive(Default)]
struct Kept {
    /// By buffer and offset, each with its size. Commands hold clones until they have completed.
    parts: BTreeMap<(usize, u64), (u64, Arc<Object>)>,
    lately_in_use: usize,
}

fn is_in_use(part: &Arc<Object>) -> bool {
    Arc::strong_count(part) > 1
}

impl Parts {
    /// `None` while another part that overlaps it is in use.
    ///
    /// # Safety
    /// The region lies in the live buffer, and is aligned as the device asks.
    pub(super) unsafe fn of(&self, buffer: usize, offset: u64, bytes: u64) -> Result<Option<Arc<Object>>> {
        let Kept { parts, lately_in_use } = &mut *self.0.lock();
        if let Some((_, part)) = parts.get(&(buffer, offset)).filter(|(len, _)| *len == bytes) {
            return Ok(Some(Arc::clone(part)));
        }
        while let Some((&key, (len, part))) = parts.range((buffer, 0)..(buffer, offset + bytes)).next_back()
            && key.1 + len > offset
        {
            if is_in_use(part) {
                return Ok(None);
            }
            parts.remove(&key);
        }
        if parts.len() > 2 * *lately_in_use + SPARE {
            parts.retain(|_, (_, part)| is_in_use(part));
            *lately_in_use = parts.len();
        }
        let region = memory::cl_buffer_region { origin: offset as usize, size: bytes as usize };
        // SAFETY: the caller's promise.
        let part = Arc::new(unsafe {
            let kind = memory::CL_BUFFER_CREATE_TYPE_REGION;
            let made = memory::create_sub_buffer(buffer as _, 0, kind, (&raw const region).cast());
            Object::new("clCreateSubBuffer", made, memory::release_mem_object)
        }?);
        parts.insert((buffer, offset), (bytes, Arc::clone(&part)));
        Ok(Some(part))
    }

    /// Call it before the buffer is released.
    pub(super) fn forget(&self, buffer: usize) {
        self.0.lock().parts.extract_if((buffer, 0)..=(buffer, u64::MAX), |_, _| true).for_each(drop);
    }
}
