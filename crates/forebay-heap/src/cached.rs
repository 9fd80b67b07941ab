//! Recently freed small blocks, kept whole so that the next request of their class is one pop.

use crate::class::{class_of, round_to_class};
use crate::heap::NONE;
use crate::{Block, BlockId, Heap};

const CACHED_CLASSES: usize = 512;
/// Small enough that its class is below `CACHED_CLASSES`.
const MOST_CACHED_UNITS: u64 = 1 << 18;

/// A [`Heap`] behind a cache of small blocks. Small requests are rounded up by at most 1/32;
/// large ones to the alignment only.
pub struct CachedHeap {
    /// A power of two, so that rounding never carries a request across it.
    small_units: u64,
    taken_small_units: u64,
    cached_units: u64,
    /// Stacks of blocks that `heap` sees as taken.
    newest: [u32; CACHED_CLASSES],
    heap: Heap,
}

impl CachedHeap {
    /// An empty heap that caches blocks of up to `small` bytes. Both arguments are powers of two.
    pub fn new(alignment: u64, small: u64) -> Self {
        assert!(small.is_power_of_two());
        Self {
            small_units: (small / alignment).min(MOST_CACHED_UNITS),
            taken_small_units: 0,
            cached_units: 0,
            newest: [NONE; CACHED_CLASSES],
            heap: Heap::new(alignment),
        }
    }

    /// The length of the block that serves a request for `bytes`, which is at most 2^63.
    pub fn block_len(&self, bytes: u64) -> u64 {
        let units = self.units(bytes);
        (if units <= self.small_units { round_to_class(units) } else { units }) << self.heap.alignment_bits()
    }

    /// Takes a block for `bytes`, not zero, with the guarantees of [`Heap::take`].
    #[inline]
    pub fn take(&mut self, bytes: u64) -> Option<Block> {
        let units = self.units(bytes);
        if units > self.small_units {
            return self.take_uncached(units);
        }
        let units = round_to_class(units);
        let newest = &mut self.newest[class_of(units) % CACHED_CLASSES];
        let id = *newest;
        let block = if id == NONE {
            self.take_uncached(units)?
        } else {
            let node = self.heap.node_mut(id);
            *newest = node.next_in_class;
            self.cached_units -= units;
            Block { id: BlockId(id), start: node.start, count: node.count }
        };
        self.taken_small_units += units;
        Some(block)
    }

    /// Frees a block that was taken for `bytes`.
    #[inline]
    pub fn free(&mut self, id: BlockId, bytes: u64, count: u64) {
        let units = self.units(bytes);
        if units > self.small_units {
            return self.free_uncached(id, count);
        }
        let units = round_to_class(units);
        let node = self.heap.node_mut(id.0);
        node.count = count;
        node.next_in_class = std::mem::replace(&mut self.newest[class_of(units) % CACHED_CLASSES], id.0);
        self.taken_small_units -= units;
        self.cached_units += units;
        // An unbounded cache would push new small blocks out into the large free runs.
        if self.cached_units > (self.small_units * 16).max(self.taken_small_units / 4) {
            self.flush();
        }
    }

    /// Ends the life of a block that was taken for `bytes`. The caller frees or withdraws it
    /// through [`flush`](Self::flush).
    pub fn disown(&mut self, bytes: u64) {
        let units = self.units(bytes);
        if units <= self.small_units {
            self.taken_small_units -= round_to_class(units);
        }
    }

    /// Empties the cache into the heap, and lends the heap out.
    #[inline(never)]
    pub fn flush(&mut self) -> &mut Heap {
        if std::mem::take(&mut self.cached_units) > 0 {
            for newest in &mut self.newest[..=class_of(self.small_units)] {
                while *newest != NONE {
                    let id = *newest;
                    let node = self.heap.node_mut(id);
                    *newest = node.next_in_class;
                    let count = node.count;
                    self.heap.free(BlockId(id), count);
                }
            }
        }
        &mut self.heap
    }

    #[inline]
    fn units(&self, bytes: u64) -> u64 {
        debug_assert!(bytes > 0);
        ((bytes - 1) >> self.heap.alignment_bits()) + 1
    }

    // These two stay out of line so that callers inline only the cache.
    #[inline(never)]
    fn take_uncached(&mut self, units: u64) -> Option<Block> {
        self.heap.take(units << self.heap.alignment_bits())
    }

    #[inline(never)]
    fn free_uncached(&mut self, id: BlockId, count: u64) {
        self.heap.free(id, count);
    }
}
