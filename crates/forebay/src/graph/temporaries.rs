//! Allocations inside a capture. They lie in chunks that the graph keeps, and later ones reuse the memory of
//! those that have been dropped.

use std::collections::BTreeMap;
use std::sync::Arc;

use forebay_heap::{BlockId, Heap, Run};

use crate::memory::Block;
use crate::{Address, Pool};

/// Small allocations share chunks, which grow with the graph up to this size.
const LONGEST_SHARED_CHUNK: u64 = 2 << 20;

#[derive(Default)]
pub(super) struct Temporaries {
    heaps: Vec<(Pool, Heap)>,
    chunks: BTreeMap<Address, Arc<Block>>,
    chunk_bytes: u64,
    /// Each block's heap, and its id there.
    live: BTreeMap<Address, (usize, BlockId)>,
}

impl Temporaries {
    /// Places `len` bytes, a multiple of the pool's alignment.
    pub(super) fn take(&mut self, pool: &Pool, len: u64) -> Option<(Address, Arc<Block>)> {
        let heap = self.heaps.iter().position(|(known, _)| known == pool)?;
        let block = self.heaps[heap].1.take(len)?;
        let address = Address(block.start);
        self.live.insert(address, (heap, block.id));
        Some((address, Arc::clone(self.chunk_holding(address)?)))
    }

    /// Frees each block that `is_dropped`.
    pub(super) fn reclaim(&mut self, mut is_dropped: impl FnMut(Address) -> bool) {
        for (_, (heap, id)) in self.live.extract_if(.., |&address, _| is_dropped(address)) {
            self.heaps[heap].1.free(id, 0);
        }
    }

    pub(super) fn next_chunk_bytes(&self, len: u64, alignment: u64) -> u64 {
        len.max(self.chunk_bytes.min(LONGEST_SHARED_CHUNK).next_multiple_of(alignment))
    }

    pub(super) fn add_chunk(&mut self, pool: &Pool, alignment: u64, chunk: Arc<Block>) {
        let heap = self.heaps.iter().position(|(known, _)| known == pool).unwrap_or_else(|| {
            self.heaps.push((pool.clone(), Heap::new(alignment)));
            self.heaps.len() - 1
        });
        let Block { address: Address(start), bytes, .. } = *chunk;
        self.heaps[heap].1.give(Run { start, end: start + bytes, region: self.chunks.len() as u32 }, 0);
        self.chunk_bytes += bytes;
        self.chunks.insert(chunk.address, chunk);
    }

    pub(super) fn chunk_holding(&self, address: Address) -> Option<&Arc<Block>> {
        let (_, chunk) = self.chunks.range(..=address).next_back()?;
        (address < chunk.address + chunk.bytes).then_some(chunk)
    }
}
