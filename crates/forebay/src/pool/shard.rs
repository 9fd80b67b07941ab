//! One stream's part of a pool, and the fast path.

use std::ptr::NonNull;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::sync::{Arc, Weak};

use forebay_heap::{BlockId, CachedHeap, Directory};

use super::{LISTED, PoolCore};
use crate::biased::{BiasedGuard, BiasedLock};
use crate::inspect::Inspector;
use crate::memory::{Block, Home};
use crate::order::{OtherUses, Stamp, Stamps, Timeline};
use crate::{Error, Result};

/// The id of a block that lies in a window or is empty. No heap gives out this one.
pub(super) const IN_WINDOW: BlockId = BlockId(0);

/// A new block, whose memory's earlier users are covered by `count` on its shard's timeline.
pub(crate) type Placed = forebay_heap::Block;

#[repr(C, align(128))]
pub(crate) struct Shard {
    /// It comes first, because blocks point to it.
    home: Home,
    pub(crate) alignment: u64,
    /// These two change only under the lock, so they need no atomic addition.
    live: AtomicU64,
    pub(super) allocations: AtomicU64,
    /// See [`PoolCore::share_quotas`].
    pub(super) quota: AtomicU64,
    pub(super) state: BiasedLock<ShardState>,
    /// The thread of the last miss. Zero until the shard has had any memory.
    pub(super) thread: AtomicUsize,
    pub(crate) inspector: Arc<Inspector>,
    pool: Weak<PoolCore>,
}

#[repr(C)]
pub(super) struct ShardState {
    /// Its counts are on this shard's timeline.
    pub(super) heap: CachedHeap,
    /// Raw blocks, each noted with its size.
    pub(super) young: Directory,
    pub(super) parked: Vec<Parked>,
    /// Since the shard was last empty.
    pub(super) has_used_windows: bool,
    /// They have no memory, but keep the pool alive so that they can be resized.
    empty_blocks: u64,
    keep_alive: Option<Arc<PoolCore>>,
}

/// A freed block that the heap cannot take back by itself, because it lies in a window or another
/// stream may still use it. The next miss settles it, if nothing does before.
pub(super) struct Parked {
    pub(super) id: BlockId,
    pub(super) start: u64,
    pub(super) bytes: u64,
    pub(super) stamps: Stamps,
}

impl ShardState {
    /// Takes back a block whose work `own` and `elsewhere` cover.
    pub(super) fn take_back(
        &mut self,
        id: BlockId,
        start: u64,
        bytes: u64,
        own: Stamp,
        mut elsewhere: Stamps,
    ) {
        if elsewhere.is_empty() && id != IN_WINDOW {
            return self.heap.free(id, bytes, own.count);
        }
        elsewhere.add(own);
        self.parked.push(Parked { id, start, bytes, stamps: elsewhere });
    }
}

impl std::ops::Deref for Shard {
    type Target = Home;

    #[inline(always)]
    fn deref(&self) -> &Home {
        &self.home
    }
}

impl Shard {
    pub(super) fn new(pool: &Arc<PoolCore>, timeline: Arc<Timeline>) -> Self {
        let shard = Self {
            home: Home {
                timeline,
                context: Arc::clone(&pool.context),
                kind: pool.supply.kind,
                is_shared: pool.supply.shared.is_some(),
            },
            alignment: pool.sizes.alignment,
            live: AtomicU64::new(0),
            allocations: AtomicU64::new(0),
            quota: AtomicU64::new(0),
            state: BiasedLock::new(ShardState {
                heap: pool.sizes.new_heap(),
                young: Directory::default(),
                parked: Vec::new(),
                has_used_windows: false,
                empty_blocks: 0,
                keep_alive: None,
            }),
            thread: AtomicUsize::new(0),
            inspector: Arc::clone(&pool.inspector),
            pool: Arc::downgrade(pool),
        };
        shard.refresh_watch();
        shard
    }

    #[inline(always)]
    pub(crate) fn require_alignment(&self, alignment: u64) -> Result<()> {
        // The first test folds away for every primitive type.
        if alignment <= super::options::LEAST_ALIGNMENT || alignment <= self.alignment {
            return Ok(());
        }
        Err(Error::invalid(
            "allocate",
            format!("the type needs an alignment of {alignment}; the pool's is {}", self.alignment),
        ))
    }

    #[inline]
    pub(super) fn live(&self) -> u64 {
        self.live.load(Relaxed)
    }

    pub(super) fn lock(&self) -> BiasedGuard<'_, ShardState> {
        self.state.lock()
    }

    /// The caller holds the pool, or a block of this shard.
    pub(crate) fn pool(&self) -> Arc<PoolCore> {
        self.pool.upgrade().expect("the caller keeps the pool alive")
    }

    /// Places a block of `bytes`. The caller holds the pool, or a block of this shard.
    #[inline(always)]
    pub(crate) fn take(&self, bytes: u64) -> Result<Placed> {
        let placed = if bytes == 0 { None } else { self.take_quickly(bytes) };
        placed.map_or_else(|| self.take_slowly(bytes), Ok)
    }

    #[inline(always)]
    fn take_quickly(&self, bytes: u64) -> Option<Placed> {
        // SAFETY: no guard outlives the function that took it, and none of those allocates a buffer.
        let placed = unsafe {
            self.state.with_bias(
                #[inline(always)]
                |state| self.take_from(state, bytes),
            )
        }??;
        self.check_quota();
        Some(placed)
    }

    #[inline(always)]
    pub(super) fn take_from(&self, state: &mut ShardState, bytes: u64) -> Option<Placed> {
        let placed = state.heap.take(bytes)?;
        self.count_allocation(state, bytes);
        Some(placed)
    }

    #[inline(always)]
    pub(super) fn count_allocation(&self, _locked: &mut ShardState, bytes: u64) {
        self.live.store(self.live() + bytes, Relaxed);
        self.allocations.store(self.allocations.load(Relaxed) + 1, Relaxed);
    }

    #[inline(always)]
    pub(super) fn count_free(&self, locked: &mut ShardState, bytes: u64) {
        let live = self.live() - bytes;
        self.live.store(live, Relaxed);
        // The next job then starts from the same heap as the last did, and can use the same windows.
        if live == 0 && std::mem::take(&mut locked.has_used_windows) {
            locked.heap.flush();
        }
    }

    #[cold]
    fn take_slowly(&self, bytes: u64) -> Result<Placed> {
        self.timeline.driver.permit("allocate")?;
        let mut state = self.state.lock_as_user();
        let placed = if bytes == 0 {
            state.empty_blocks += 1;
            return Ok(Placed { id: IN_WINDOW, start: 0, count: 0 });
        } else if state.is_bias_withheld() {
            drop(state);
            self.take_watched(bytes)
        } else {
            self.take_or_miss(state, bytes)
        };
        placed.inspect(|_| self.check_quota())
    }

    pub(super) fn take_or_miss(&self, mut state: BiasedGuard<'_, ShardState>, bytes: u64) -> Result<Placed> {
        let placed = self.take_from(&mut state, bytes);
        drop(state);
        placed.map_or_else(|| self.pool().miss(self, bytes), Ok)
    }

    #[inline(always)]
    pub(super) fn check_quota(&self) {
        if self.live() > self.quota.load(Relaxed) {
            self.pass_quota();
        }
    }

    #[cold]
    fn pass_quota(&self) {
        if let Some(pool) = self.pool.upgrade() {
            pool.share_quotas(self);
        }
    }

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
        let (count, stamps) = this.final_stamps(used, &others);
        let is_held = bytes > 0 && this.note_free(id, start, bytes, count, &stamps);
        let id = BlockId(id.0 & !LISTED);

        // Settling a window's block at once makes later placement depend on the live blocks alone, so
        // that a load that repeats finds its windows again. A drop must not wait for the books, though.
        let pool = (id == IN_WINDOW && bytes > 0).then(|| this.pool.upgrade()).flatten();
        let mut state = this.state.lock_as_user();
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
        state.keep_alive = self.is_in_use(&state).then(|| Arc::clone(pool));
    }
}
