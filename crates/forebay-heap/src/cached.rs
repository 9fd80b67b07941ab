//! Recently freed small blocks, kept whole so that the next request of their class is one pop.

use crate::class::{CLASS_BITS, set_bits_descending};
use crate::heap::{NONE, Node};
use crate::{Block, BlockId, Heap};

const STACKS: usize = 512;
const STACKS_IN_GROUP: usize = STACKS / 64;
/// So few that no two classes share a stack.
const MOST_SMALL_UNITS: u64 = 1 << 18;
/// The cache is flushed once it holds a quarter as much as the live small blocks, plus this many of the
/// largest. Unbounded, it would push new small blocks out into the large free runs.
const CACHED_WEIGHT: i64 = 4;
const FREE_ALLOWANCE: i64 = 16;
const HUGE_IN_SMALLS: u64 = 32;

/// A [`Heap`] behind a cache of small blocks. Small requests are rounded up by at most 1/32;
/// large ones to the alignment only.
#[repr(C)]
pub struct CachedHeap {
    /// A power of two, so that rounding never carries a request across it.
    small: u64,
    /// Up to twice this, classes are one alignment apart.
    finest: u64,
    /// The weighted cached bytes, less the live small bytes and the allowance.
    excess: i64,
    /// Bit `n` is set if any of the `n`th group of stacks may hold a block.
    used_groups: u64,
    /// The tops of stacks of blocks that `heap` sees as taken.
    newest: [u32; STACKS],
    heap: Heap,
}

impl CachedHeap {
    /// An empty heap that caches blocks of up to `small` bytes. Both arguments are powers of two.
    pub fn new(alignment: u64, small: u64) -> Self {
        assert!(small.is_power_of_two());
        let small = small.clamp(alignment, alignment * MOST_SMALL_UNITS);
        Self {
            small,
            finest: alignment << CLASS_BITS,
            excess: -CACHED_WEIGHT * FREE_ALLOWANCE * small as i64,
            used_groups: 0,
            newest: [NONE; STACKS],
            heap: Heap::new(alignment),
        }
    }

    /// The length of the block that serves a request for `bytes`, from 1 to 2^63.
    #[inline]
    pub fn block_len(&self, bytes: u64) -> u64 {
        if bytes <= self.small {
            self.small_class(bytes).1
        } else {
            ((bytes - 1) | ((self.finest >> CLASS_BITS) - 1)) + 1
        }
    }

    /// Takes a block for `bytes`, not zero, with the guarantees of [`Heap::take`].
    #[inline(always)]
    pub fn take(&mut self, bytes: u64) -> Option<Block> {
        let mut id = NONE;
        if bytes <= self.small {
            let (stack, len) = self.small_class(bytes);
            id = self.newest[stack];
            if id != NONE {
                self.newest[stack] = self.heap.node_mut(id).next_in_class;
                self.excess -= (CACHED_WEIGHT + 1) * len as i64;
            }
        }
        if id == NONE {
            id = self.take_uncached(bytes)?;
        }
        Some(self.heap.block(id))
    }

    /// Frees a block that was taken for `bytes`.
    #[inline(always)]
    pub fn free(&mut self, id: BlockId, bytes: u64, count: u64) {
        if bytes > self.small {
            return self.free_uncached(id, count);
        }
        let (stack, len) = self.small_class(bytes);
        let node = self.heap.node_mut(id.0);
        node.count = count;
        node.next_in_class = std::mem::replace(&mut self.newest[stack], id.0);
        self.used_groups |= 1 << (stack / STACKS_IN_GROUP);
        self.excess += (CACHED_WEIGHT + 1) * len as i64;
        if self.excess > 0 {
            self.flush();
        }
    }

    #[inline(always)]
    pub(crate) fn node_mut(&mut self, id: u32) -> &mut Node {
        self.heap.node_mut(id)
    }

    /// Removes from the heap a block that was taken for `bytes`.
    pub fn withdraw(&mut self, id: BlockId, bytes: u64) -> crate::Run {
        if bytes <= self.small {
            self.excess += self.block_len(bytes) as i64;
        }
        self.heap.withdraw(id)
    }

    /// Empties the cache into the heap, and lends the heap out.
    #[inline(never)]
    pub fn flush(&mut self) -> &mut Heap {
        for group in set_bits_descending(std::mem::take(&mut self.used_groups)) {
            for newest in &mut self.newest[group * STACKS_IN_GROUP..][..STACKS_IN_GROUP] {
                let mut id = std::mem::replace(newest, NONE);
                while id != NONE {
                    let node = *self.heap.node_mut(id);
                    self.excess -= CACHED_WEIGHT * node.len as i64;
                    self.heap.free(BlockId(id), node.count);
                    id = node.next_in_class;
                }
            }
        }
        &mut self.heap
    }

    /// The stack and block length for a small request. It is the heap's own class, rounded up.
    #[inline(always)]
    fn small_class(&self, bytes: u64) -> (usize, u64) {
        let dropped = ((bytes - 1) | self.finest | 1).ilog2() - CLASS_BITS;
        let steps = ((bytes - 1) >> dropped) + 1;
        ((((dropped as usize) << CLASS_BITS) + steps as usize) % STACKS, steps << dropped)
    }

    // These two stay out of line so that callers inline only the cache.
    #[inline(never)]
    fn take_uncached(&mut self, bytes: u64) -> Option<u32> {
        // Cached blocks split free runs, at places that depend on history. A huge block needs them whole.
        if bytes > self.small * HUGE_IN_SMALLS {
            self.flush();
        }
        let len = self.block_len(bytes);
        let id = self.heap.take(len)?.id.0;
        self.excess -= if bytes <= self.small { len as i64 } else { 0 };
        Some(id)
    }

    #[inline(never)]
    fn free_uncached(&mut self, id: BlockId, count: u64) {
        self.heap.free(id, count);
    }
}
