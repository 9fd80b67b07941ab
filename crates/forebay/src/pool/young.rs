//! Raw blocks that nobody has looked up yet. Their shard knows them by their first address alone, under the
//! lock that an allocation takes anyway. Blocks of 4 GiB or more, those in windows and those that are listed are
//! never young.

use std::sync::atomic::Ordering::Relaxed;

use super::shard::{IN_WINDOW, ShardState};
use super::{LISTED, Placed, PoolCore, Shard};
use crate::biased::thread_number;
use crate::memory::Block;

impl Shard {
    /// The fast path of a raw allocation. It gives nothing until [`keep_young`](Self::keep_young) has been called.
    #[inline(always)]
    pub(crate) fn take_young(&self, bytes: u64) -> Option<u64> {
        let short = u32::try_from(bytes).ok().filter(|&bytes| bytes > 0)?;
        // SAFETY: no guard outlives the function that took it, and none of those allocates.
        let start = unsafe {
            self.state.with_bias(
                #[inline(always)]
                |state| self.take_young_in(state, short),
            )
        };
        start.unwrap_or_else(|| self.take_young_slowly(short)).inspect(|_| self.check_quota())
    }

    /// Nobody watches the pool.
    #[inline(always)]
    fn take_young_in(&self, state: &mut ShardState, bytes: u32) -> Option<u64> {
        if state.young.is_unused() {
            return None;
        }
        let placed = self.take_from(state, bytes.into())?;
        state.young.insert(&mut state.heap, placed, bytes);
        Some(placed.start)
    }

    #[inline(never)]
    fn take_young_slowly(&self, bytes: u32) -> Option<u64> {
        self.timeline.driver.permit("allocate").ok()?;
        let mut state = self.catch_up(self.state.lock_as_user());
        if state.is_bias_withheld() { None } else { self.take_young_in(&mut state, bytes) }
    }

    /// Takes over a block that this shard has just placed, unless it cannot be young.
    pub(crate) fn keep_young(&self, placed: Placed, bytes: u64) -> bool {
        let short = u32::try_from(bytes).ok().filter(|_| placed.id != IN_WINDOW && placed.id.0 < LISTED);
        let state = &mut *self.lock();
        short.map(|bytes| state.young.insert(&mut state.heap, placed, bytes)).is_some()
    }

    /// Frees the young block at `start`, if there is one, behind all work on this shard's stream.
    #[inline(always)]
    pub(crate) fn free_young(&self, start: u64) -> bool {
        let count = self.timeline.past_unseen_work(self.timeline.queued());
        // SAFETY: no guard outlives the function that took it, and none of those frees.
        let freed = unsafe {
            self.state.with_bias(
                #[inline(always)]
                |state| self.free_young_in(state, start, count),
            )
        };
        freed.unwrap_or_else(|| self.free_young_slowly(start, count))
    }

    /// Nobody watches the pool, and it has a handle.
    #[inline(always)]
    fn free_young_in(&self, state: &mut ShardState, start: u64, count: u64) -> bool {
        let Some((placed, bytes)) = state.young.remove(&mut state.heap, start) else { return false };
        state.heap.free(placed.id, bytes.into(), count);
        self.count_free(state, bytes.into());
        true
    }

    #[inline(never)]
    fn free_young_slowly(&self, start: u64, count: u64) -> bool {
        if !self.may_have_blocks() || self.timeline.driver.generation.is_parent() {
            return false;
        }
        let mut state = self.state.lock_as_user();
        if !state.is_bias_withheld() && state.keep_alive.is_none() {
            return self.free_young_in(&mut state, start, count);
        }
        let block = self.mature_in(&mut state, start);
        drop(state);
        block.inspect(|block| block.usage.correct(false, count)).is_some()
    }

    /// Gives up the young block at `start`.
    pub(crate) fn mature(&self, start: u64) -> Option<Block> {
        self.mature_in(&mut self.lock(), start)
    }

    fn mature_in(&self, state: &mut ShardState, start: u64) -> Option<Block> {
        state.young.remove(&mut state.heap, start).map(|(placed, bytes)| self.block_of(placed, bytes))
    }

    /// Gives up every young block.
    pub(crate) fn mature_all(&self) -> Vec<Block> {
        let (state, mut blocks) = (&mut *self.lock(), Vec::new());
        state.young.drain(&mut state.heap, |_, placed, bytes| blocks.push(self.block_of(placed, bytes)));
        blocks
    }

    fn block_of(&self, removed: Placed, bytes: u32) -> Block {
        // SAFETY: this shard placed the block, and its directory was the only owner.
        unsafe { Block::placed(self, bytes.into(), removed) }
    }
}

impl PoolCore {
    /// The shards that have blocks. This thread's come first, because locking another's slows that thread.
    pub(crate) fn shards_in_use(&self) -> impl Iterator<Item = &Shard> {
        let this_thread = thread_number();
        let (mut own, others): (smallvec::SmallVec<&Shard, 8>, _) = self
            .shards
            .iter()
            .map(|shard| &**shard)
            .filter(|shard| shard.may_have_blocks())
            .partition(|shard| shard.thread.load(Relaxed) == this_thread);
        own.extend(others);
        own.into_iter()
    }
}
