//! Buffers that operations use for a moment. One is free again when only the shelf holds it.

use std::sync::Arc;

use parking_lot::Mutex;

use super::memory::{CHUNK_ALIGNMENT, Kind, Place, Storage};
use super::queue::Queue;
use crate::Result;

const LEAST_BYTES: u64 = 64 << 10;
/// Beyond this, free buffers are dropped and busy ones are waited for.
const MOST_KEPT: u64 = 64 << 20;

#[derive(Default)]
pub(super) struct Scratch {
    shelf: Mutex<Vec<Arc<Storage>>>,
    /// The next free byte for values.
    values: Mutex<Option<Place>>,
}

fn is_free(storage: &mut Arc<Storage>) -> bool {
    Arc::get_mut(storage).is_some()
}

impl Scratch {
    /// The host and the device are both done with it.
    pub(super) fn take(&self, queue: &Queue, kind: Kind, bytes: u64) -> Result<Place> {
        let bytes = if bytes > MOST_KEPT { bytes } else { bytes.next_power_of_two().max(LEAST_BYTES) };
        let bytes = bytes.next_multiple_of(CHUNK_ALIGNMENT);
        let find = || {
            let mut shelf = self.shelf.lock();
            let mut fitting =
                shelf.iter_mut().filter(|storage| (storage.kind, storage.bytes) == (kind, bytes));
            fitting.find_map(|storage| is_free(storage).then(|| Place::start_of(Arc::clone(storage))))
        };
        if let Some(found) = find() {
            return Ok(found);
        }
        if !self.trim_to(MOST_KEPT.saturating_sub(bytes)) {
            queue.finish()?;
            if let Some(found) = find() {
                return Ok(found);
            }
            self.trim_to(MOST_KEPT.saturating_sub(bytes));
        }
        let storage = Storage::new(&queue.device, kind, bytes)?;
        self.shelf.lock().push(Arc::clone(&storage));
        Ok(Place::start_of(storage))
    }

    /// A copy of `values` that kernels can bind, with zeros up to a multiple of 16 bytes.
    pub(super) fn put(&self, queue: &Queue, values: &[u8]) -> Result<Place> {
        let (mut next, bytes) = (self.values.lock(), (values.len() as u64).next_multiple_of(CHUNK_ALIGNMENT));
        let place = match next.take().filter(|next| next.offset + bytes <= next.storage.bytes) {
            Some(place) => place,
            None => self.take(queue, Kind::Values, bytes)?,
        };
        *next = Some(place.plus(bytes));
        let start = place.mapped().0 as *mut u8;
        // SAFETY: these bytes of the mapping have been given to nobody since the buffer was free.
        unsafe {
            start.copy_from_nonoverlapping(values.as_ptr(), values.len());
            start.add(values.len()).write_bytes(0, values.len().wrapping_neg() % 16);
        }
        Ok(place)
    }

    /// Drops what a large operation has left behind.
    pub(super) fn trim(&self) {
        self.trim_to(MOST_KEPT);
    }

    /// Drops free buffers, the newest first, until `most` bytes are left. Returns whether that was enough.
    fn trim_to(&self, most: u64) -> bool {
        let mut shelf = self.shelf.lock();
        let mut held: u64 = shelf.iter().map(|storage| storage.bytes).sum();
        for index in (0..shelf.len()).rev() {
            if held > most && is_free(&mut shelf[index]) {
                held -= shelf.remove(index).bytes;
            }
        }
        held <= most
    }
}
