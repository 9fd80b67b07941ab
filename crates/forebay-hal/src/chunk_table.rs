//! Finding the driver's object behind an address, for back ends whose calls take an object and an offset.

use std::collections::BTreeMap;
use std::ops::Range;

use parking_lot::RwLock;

use crate::Address;

pub(crate) struct ChunkTable<T>(RwLock<BTreeMap<Address, (u64, T)>>);

impl<T> Default for ChunkTable<T> {
    fn default() -> Self {
        Self(RwLock::default())
    }
}

impl<T> ChunkTable<T> {
    pub(crate) fn insert(&self, start: Address, bytes: u64, chunk: T) -> Address {
        self.0.write().insert(start, (bytes, chunk));
        start
    }

    /// Calls `look` with the chunk that holds `address`, and the offset in it.
    #[inline]
    pub(crate) fn find<R>(&self, address: Address, look: impl FnOnce(&T, u64) -> R) -> Option<R> {
        self.with(address, |chunk, range| look(chunk, address.0 - range.start))
    }

    /// The addresses of the chunk that holds `address`.
    #[cfg(feature = "wgpu")]
    pub(crate) fn range_of(&self, address: Address) -> Option<Range<u64>> {
        self.with(address, |_, range| range)
    }

    #[inline]
    fn with<R>(&self, address: Address, look: impl FnOnce(&T, Range<u64>) -> R) -> Option<R> {
        let chunks = self.0.read();
        let (start, (bytes, chunk)) = chunks.range(..=address).next_back()?;
        (address < *start + *bytes).then(|| look(chunk, start.0..start.0 + bytes))
    }

    /// Freeing may wait, so the caller drops it, after the lock.
    pub(crate) fn remove(&self, start: Address) -> Option<T> {
        self.0.write().remove(&start).map(|(_, chunk)| chunk)
    }
}
