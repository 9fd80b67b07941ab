//! Taken blocks by their first address, for callers that keep nothing else.

use crate::heap::NONE;
use crate::{Block, BlockId, CachedHeap};

/// So few blocks share a chain that a search seldom takes a second step, which the CPU would mispredict.
const CHAINS_PER_BLOCK: usize = 4;
const FEWEST_CHAINS: usize = 64;
const STRETCH_BITS: u32 = 16;

/// A hash table whose chains run through the heap's nodes, which taking and freeing touch anyway. Every call is
/// given the same heap, and a block stays taken while it is listed.
#[derive(Default)]
pub struct Directory {
    /// The newest block of each chain. There are none, or a power of two.
    chains: Vec<u32>,
    len: usize,
    alignment_bits: u32,
}

impl Directory {
    /// Whether nothing has been listed since it was made or drained.
    #[inline(always)]
    pub fn is_unused(&self) -> bool {
        self.chains.is_empty()
    }

    /// Lists a block that has just been taken, with a number of the caller's.
    #[inline(always)]
    pub fn insert(&mut self, heap: &mut CachedHeap, block: Block, note: u32) {
        self.len += 1;
        if self.len * CHAINS_PER_BLOCK > self.chains.len() {
            self.grow(heap);
        }
        let (chain, node) = (self.chain_of(block.start), heap.node_mut(block.id.0));
        node.previous_in_class = note;
        node.next_in_class = std::mem::replace(&mut self.chains[chain], block.id.0);
    }

    /// Takes the block that begins at `start` off the list, and returns it with its number.
    #[inline(always)]
    pub fn remove(&mut self, heap: &mut CachedHeap, start: u64) -> Option<(Block, u32)> {
        let chain = self.chain_of(start);
        let newest = self.chains.get_mut(chain)?;
        let (mut before, mut id) = (NONE, *newest);
        while id != NONE {
            let node = *heap.node_mut(id);
            if node.start == start {
                *if before == NONE { newest } else { &mut heap.node_mut(before).next_in_class } =
                    node.next_in_class;
                self.len -= 1;
                return Some((Block { id: BlockId(id), start, count: node.count }, node.previous_in_class));
            }
            (before, id) = (id, node.next_in_class);
        }
        None
    }

    /// Takes every block off the list and gives up the table, so that the next call costs only what is listed by then.
    pub fn drain(&mut self, heap: &mut CachedHeap, mut each: impl FnMut(&mut CachedHeap, Block, u32)) {
        for mut id in std::mem::take(self).chains {
            while id != NONE {
                let node = *heap.node_mut(id);
                each(
                    heap,
                    Block { id: BlockId(id), start: node.start, count: node.count },
                    node.previous_in_class,
                );
                id = node.next_in_class;
            }
        }
    }

    /// Blocks that lie close together get chains that do, which spares the caches when many are made or freed in a
    /// row. Only whole stretches of addresses are scattered.
    #[inline(always)]
    fn chain_of(&self, start: u64) -> usize {
        let product = u128::from(start >> STRETCH_BITS) * 0x9E37_79B9_7F4A_7C15;
        let scattered = product as u64 ^ (product >> 64) as u64;
        scattered.wrapping_add(start >> self.alignment_bits) as usize & self.chains.len().wrapping_sub(1)
    }

    #[cold]
    fn grow(&mut self, heap: &mut CachedHeap) {
        let chains = vec![NONE; (2 * self.chains.len()).max(FEWEST_CHAINS)];
        let mut grown = Self { chains, len: 0, alignment_bits: heap.block_len(1).ilog2() };
        self.drain(heap, |heap, block, note| grown.insert(heap, block, note));
        *self = Self { len: grown.len + 1, ..grown };
    }
}
