//! Raw blocks that nobody has looked up yet. Their shard knows them by their first address alone, under the
//! lock that an allocation takes anyway.

use std::sync::atomic::Ordering::Relaxed;

use forebay_heap::BlockId;
use hashbrown::HashTable;

use super::shard::{IN_WINDOW, ShardState};
use super::{Placed, PoolCore, Shard};
use crate::biased::thread_number;
use crate::memory::Block;

/// Four fit in a cache line. Larger blocks, and those in windows, are never young.
#[derive(Clone, Copy)]
struct Young {
    start: u64,
    id: BlockId,
    bytes: u32,
}

#[derive(Default)]
pub(super) struct YoungBlocks(HashTable<Young>);

#[inline(always)]
fn hash(start: u64) -> u64 {
    let product = u128::from(start) * 0x9E37_79B9_7F4A_7C15;
    product as u64 ^ (product >> 64) as u64
}

impl YoungBlocks {
    #[inline(always)]
    fn insert(&mut self, Placed { start, id, .. }: Placed, bytes: u32) {
        self.0.insert_unique(hash(start), Young { start, id, bytes }, |young| hash(young.start));
    }

    #[inline(always)]
    fn remove(&mut self, start: u64) -> Option<Young> {
        Some(self.0.find_entry(hash(start), |young| young.start == start).ok()?.remove().0)
    }
}

impl Shard {
    /// The fast path of a raw allocation. It gives nothing until [`keep_young`](Self::keep_young) has been called.
    #[inline(always)]
    pub(crate) fn take_young(&self, bytes: u64) -> Option<u64> {
        let short = u32::try_from(bytes).ok().filter(|&bytes| bytes > 0)?;
        // SAFETY: no guard outlives the function that took it, and none of those allocates.
        let start = unsafe {
            self.state.with_bias(
                #[inline(always)]
                |state| {
                    if state.young.0.capacity() == 0 {
                        return None;
                    }
                    let placed = self.take_from(state, bytes)?;
                    state.young.insert(placed, short);
                    Some(placed.start)
                },
            )
        }??;
        self.check_quota();
        Some(start)
    }

    /// Takes over a block that this shard has just placed, unless it cannot be young.
    pub(crate) fn keep_young(&self, placed: Placed, bytes: u64) -> bool {
        let short = u32::try_from(bytes).ok().filter(|_| placed.id != IN_WINDOW);
        short.map(|bytes| self.lock().young.insert(placed, bytes)).is_some()
    }

    /// Frees the young block at `start`, if there is one, behind all work on this shard's stream.
    #[inline(always)]
    pub(crate) fn free_young(&self, start: u64) -> bool {
        let count = self.timeline.past_unseen_work(self.timeline.queued());
        // SAFETY: no guard outlives the function that took it, and none of those frees.
        let freed = unsafe {
            self.state.with_bias(
                #[inline(always)]
                |state| {
                    let Some(Young { id, bytes, .. }) = state.young.remove(start) else { return false };
                    state.heap.free(id, bytes.into(), count);
                    self.count_free(state, bytes.into());
                    true
                },
            )
        };
        freed.unwrap_or_else(|| self.free_young_slowly(start, count))
    }

    #[inline(never)]
    fn free_young_slowly(&self, start: u64, count: u64) -> bool {
        if self.live() == 0 || self.timeline.driver.generation.is_parent() {
            return false;
        }
        let young = self.state.lock_as_user().young.remove(start);
        // SAFETY: this shard placed the block, and its table was the only owner.
        young
            .map(|Young { id, bytes, .. }| unsafe {
                Block::placed(self, bytes.into(), Placed { id, start, count })
            })
            .is_some()
    }

    /// Gives up the young block at `start`.
    pub(crate) fn mature(&self, start: u64) -> Option<Block> {
        let mut state = self.lock();
        state.young.remove(start).map(|young| self.block_of(&state, young))
    }

    /// Gives up every young block, and the table too, so that the next call costs only what is young by then.
    pub(crate) fn mature_all(&self) -> Vec<Block> {
        let mut state = self.lock();
        std::mem::take(&mut state.young.0).into_iter().map(|young| self.block_of(&state, young)).collect()
    }

    fn block_of(&self, state: &ShardState, removed: Young) -> Block {
        // SAFETY: this shard placed the block, and its table was the only owner.
        unsafe { Block::placed(self, removed.bytes.into(), state.heap.block(removed.id)) }
    }
}

impl PoolCore {
    /// The shards that have blocks. This thread's come first, because locking another's slows that thread.
    pub(crate) fn shards_in_use(&self) -> impl Iterator<Item = &Shard> {
        let this_thread = thread_number();
        let (mut own, others): (smallvec::SmallVec<[&Shard; 8]>, _) = self
            .shards
            .iter()
            .map(|shard| &**shard)
            .filter(|shard| shard.live() > 0)
            .partition(|shard| shard.thread.load(Relaxed) == this_thread);
        own.extend(others);
        own.into_iter()
    }
}
