//! One stream's part of a pool, and the fast path of an allocation.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::sync::{Arc, Weak};

use forebay_heap::{BlockId, CachedHeap, Directory};

use super::PoolCore;
use super::inbox::Inbox;
use crate::biased::{BiasedGuard, BiasedLock};
use crate::inspect::Inspector;
use crate::memory::Home;
use crate::order::{Stamp, Stamps, Timeline};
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
    /// These two change only under the lock, so they need no atomic addition. The first includes the inbox.
    taken: AtomicU64,
    pub(super) allocations: AtomicU64,
    /// See [`PoolCore::share_quotas`].
    pub(super) quota: AtomicU64,
    pub(super) state: BiasedLock<ShardState>,
    /// The thread of the last miss. Zero until the shard has had any memory.
    pub(super) thread: AtomicUsize,
    pub(crate) inspector: Arc<Inspector>,
    pub(super) pool: Weak<PoolCore>,
    pub(super) inbox: Inbox,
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
    pub(super) empty_blocks: u64,
    pub(super) keep_alive: Option<Arc<PoolCore>>,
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
            taken: AtomicU64::new(0),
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
            inbox: Inbox::new(),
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
        // In this order, an inbox that is being emptied makes it too small for a moment, and never a false peak.
        let freed = self.inbox.bytes();
        self.taken.load(Relaxed).saturating_sub(freed)
    }

    pub(super) fn may_have_blocks(&self) -> bool {
        self.taken.load(Relaxed) > 0
    }

    /// The state that it gives has all that was freed before.
    pub(super) fn lock(&self) -> BiasedGuard<'_, ShardState> {
        self.catch_up(self.state.lock())
    }

    pub(super) fn catch_up<'a>(&self, mut state: BiasedGuard<'a, ShardState>) -> BiasedGuard<'a, ShardState> {
        if self.inbox.bytes() > 0 {
            self.empty_inbox(&mut state, false);
        }
        state
    }

    pub(super) fn empty_inbox(&self, state: &mut ShardState, closes: bool) {
        self.inbox.empty(closes, |Parked { id, start, bytes, stamps }, count| {
            state.take_back(id, start, bytes, self.timeline.stamp(count), stamps);
            self.count_free(state, bytes);
        });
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
        self.taken.store(self.taken.load(Relaxed) + bytes, Relaxed);
        self.allocations.store(self.allocations.load(Relaxed) + 1, Relaxed);
    }

    #[inline(always)]
    pub(super) fn count_free(&self, locked: &mut ShardState, bytes: u64) {
        let taken = self.taken.load(Relaxed) - bytes;
        self.taken.store(taken, Relaxed);
        // The next job then starts from the same heap as the last did, and can use the same windows.
        if taken == 0 && std::mem::take(&mut locked.has_used_windows) {
            locked.heap.flush();
        }
    }

    #[cold]
    fn take_slowly(&self, bytes: u64) -> Result<Placed> {
        self.timeline.driver.permit("allocate")?;
        let mut state = self.catch_up(self.state.lock_as_user());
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
        if self.taken.load(Relaxed) > self.quota.load(Relaxed) {
            self.pass_quota();
        }
    }

    #[cold]
    fn pass_quota(&self) {
        if self.inbox.bytes() > 0 {
            drop(self.lock());
        }
        if let Some(pool) = self.pool.upgrade().filter(|_| self.live() > self.quota.load(Relaxed)) {
            pool.share_quotas(self);
        }
    }
}
