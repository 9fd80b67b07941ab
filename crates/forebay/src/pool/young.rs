//! Raw blocks that nobody has looked up yet. Their shard knows them by their first address alone, under the
//! lock that an allocation takes anyway.

use std::sync::atomic::Ordering::Relaxed;

use forebay_heap::BlockId;
use hashbrown::HashTable;

use super::shard::{IN_WINDOW, ShardState};
use super::{LISTED, Placed, PoolCore, Shard};
use crate::biased::thread_number;
use crate::memory::Block;

/// Only ids, so that many fit in the cache. The heap has each block's start, and its size as a note. Blocks of 4 GiB or
/// more, those in windows and those that are listed are never young.
#[derive(Default)]
pub(super) struct YoungBlocks(HashTable<BlockId>);

#[inline(always)]
fn hash(start: u64) -> u64 {
    let product = u128::from(start) * 0x9E37_79B9_7F4A_7C15;
    product as u64 ^ (product >> 64) as u64
}

impl ShardState {
    #[inline(always)]
    fn add_young(&mut self, Placed { start, id, .. }: Placed, bytes: u32) {
        self.heap.set_note(id, bytes);
        self.young.0.insert_unique(hash(start), id, |&id| hash(self.heap.block(id).start));
    }

    #[inline(always)]
    fn remove_young(&mut self, start: u64) -> Option<BlockId> {
        Some(self.young.0.find_entry(hash(start), |&id| self.heap.block(id).start == start).ok()?.remove().0)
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
                    state.add_young(placed, short);
                    Some(placed.start)
                },
            )
        }??;
        self.check_quota();
        Some(start)
    }

    /// Takes over a block that this shard has just placed, unless it cannot be young.
    pub(crate) fn keep_young(&self, placed: Placed, bytes: u64) -> bool {
        let short = u32::try_from(bytes).ok().filter(|_| placed.id != IN_WINDOW && placed.id.0 < LISTED);
        short.map(|bytes| self.lock().add_young(placed, bytes)).is_some()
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
                    let Some(id) = state.remove_young(start) else { return false };
                    let bytes = state.heap.note(id).into();
                    state.heap.free(id, bytes, count);
                    self.count_free(state, bytes);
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
        let mut state = self.state.lock_as_user();
        let block = state.remove_young(start).map(|id| self.block_of(&state, id));
        drop(state);
        block.inspect(|block| block.usage.correct(false, count)).is_some()
    }

    /// Gives up the young block at `start`.
    pub(crate) fn mature(&self, start: u64) -> Option<Block> {
        let mut state = self.lock();
        state.remove_young(start).map(|id| self.block_of(&state, id))
    }

    /// Gives up every young block, and the table too, so that the next call costs only what is young by then.
    pub(crate) fn mature_all(&self) -> Vec<Block> {
        let mut state = self.lock();
        std::mem::take(&mut state.young.0).into_iter().map(|id| self.block_of(&state, id)).collect()
    }

    fn block_of(&self, state: &ShardState, removed: BlockId) -> Block {
        // SAFETY: this shard placed the block, and its table was the only owner.
        unsafe { Block::placed(self, state.heap.note(removed).into(), state.heap.block(removed)) }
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
