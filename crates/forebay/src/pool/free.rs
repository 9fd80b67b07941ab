//! Freeing a block, which may be the last thing that keeps its pool alive.

use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use forebay_heap::BlockId;

use super::shard::{IN_WINDOW, Parked, ShardState};
use super::{LISTED, PoolCore, Shard};
use crate::biased::thread_number;
use crate::memory::Block;
use crate::order::OtherUses;

impl Shard {
    /// `used` and `others` are the block's finished usage.
    ///
    /// # Safety
    /// `shard` placed this block, which is still live. The shard may be gone on return.
    #[inline(never)]
    pub(crate) unsafe fn free(
        shard: NonNull<Self>,
        id: BlockId,
        start: u64,
        bytes: u64,
        used: u64,
        others: OtherUses,
    ) {
        if (IN_WINDOW.0 + 1..LISTED).contains(&id.0) && others.is_empty() {
            // SAFETY: the live block keeps the shard alive. So does a bias, which ends when the pool's last
            // handle goes, and only after this closure has returned.
            let this = unsafe { shard.as_ref() };
            let count = this.timeline.past_unseen_work(used);
            // SAFETY: no buffer is dropped under a guard.
            let freed = unsafe {
                this.state.with_bias(
                    #[inline(always)]
                    |state| {
                        state.heap.free(id, bytes, count);
                        this.count_free(state, bytes);
                    },
                )
            };
            if freed.is_some() {
                // It owns nothing, which the compiler cannot see through the atomic.
                return std::mem::forget(others);
            }
        }
        // SAFETY: the caller's promise.
        unsafe { Self::free_slowly(shard, id, start, bytes, used, others) };
    }

    /// # Safety
    /// As [`free`](Self::free).
    #[inline(never)]
    unsafe fn free_slowly(
        shard: NonNull<Self>,
        id: BlockId,
        start: u64,
        bytes: u64,
        used: u64,
        others: OtherUses,
    ) {
        // SAFETY: the live block keeps the shard alive until the lock is let go, and the last block
        // keeps it through `owners`.
        let this = unsafe { shard.as_ref() };
        if this.timeline.driver.generation.is_parent() {
            return;
        }
        // SAFETY: the caller's promise.
        let Some(others) = (unsafe { Block::offer_to_graphs(shard.cast(), id, start, bytes, used, others) })
        else {
            return;
        };
        let (count, mut stamps) = this.final_stamps(used, &others);
        let is_held = bytes > 0 && this.note_free(id, start, bytes, count, &stamps);
        let id = BlockId(id.0 & !LISTED);
        if id != IN_WINDOW && !is_held && this.thread.load(Relaxed) != thread_number() {
            let Some(refused) = this.inbox.post(Parked { id, start, bytes, stamps }, count) else { return };
            stamps = refused.stamps;
        }

        // Settling a window's block at once makes later placement depend on the live blocks alone, so
        // that a load that repeats finds its windows again. A drop must not wait for the books, though.
        let pool = (id == IN_WINDOW && bytes > 0).then(|| this.pool.upgrade()).flatten();
        let mut state = this.catch_up(this.state.lock_as_user());
        if bytes == 0 {
            state.empty_blocks -= 1;
        } else if !is_held {
            state.take_back(id, start, bytes, this.timeline.stamp(count), stamps);
        }
        if let Some(mut books) = pool.as_ref().and_then(|pool| pool.books.try_lock()) {
            books.settle(&this.context, this.timeline.slot, &mut state);
        }
        this.count_free(&mut state, bytes);
        let is_unused = !this.is_in_use(&state);
        let owners = (pool, state.keep_alive.take_if(|_| is_unused));
        drop(state);
        if let (Some(pool), _) | (_, Some(pool)) = &owners {
            Arc::clone(&pool.context.driver).dispose(move || drop(owners));
        }
    }

    fn is_in_use(&self, locked: &ShardState) -> bool {
        self.live() > 0 || locked.empty_blocks > 0
    }

    pub(super) fn keep_alive_while_in_use(&self, pool: &Arc<PoolCore>) {
        let mut state = self.lock();
        state.retire();
        self.empty_inbox(&mut state, true);
        state.keep_alive = self.is_in_use(&state).then(|| Arc::clone(pool));
    }
}
