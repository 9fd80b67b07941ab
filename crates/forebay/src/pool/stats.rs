//! Statistics that are always on, and that the fast path pays one comparison for.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use parking_lot::Mutex;

use super::policy::CROWD;
use super::{PoolCore, Shard};

/// A pool's counters at one moment. Sizes are in bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct PoolStats {
    /// Buffers allocated so far, empty ones aside.
    pub allocations: u64,
    /// Allocations that ran out of memory.
    pub failures: u64,
    /// The size of all buffers, as they were asked for.
    pub live_bytes: u64,
    /// The most that `live_bytes` has been. It can miss a peak that several threads make at once.
    pub peak_live_bytes: u64,
    /// What the pool holds from the driver, live or idle.
    pub reserved_bytes: u64,
    /// The most that `reserved_bytes` has been.
    pub peak_reserved_bytes: u64,
    /// Pages and chunks that the pool has asked the driver for.
    pub driver_allocations: u64,
    /// Times that a page was mapped at a new address, to make a block contiguous.
    pub pages_moved: u64,
    /// The time that those mappings, and removing old ones, took.
    pub page_move_time: Duration,
}

#[derive(Default)]
pub(super) struct Counters {
    pub(super) failures: AtomicU64,
    peak_live: AtomicU64,
    reserved: AtomicU64,
    peak_reserved: AtomicU64,
    driver_allocations: AtomicU64,
    pages_moved: AtomicU64,
    page_move_nanoseconds: AtomicU64,
    /// The part of the peak of live bytes that is in no shard's quota.
    unshared: Mutex<u64>,
}

impl Counters {
    pub(super) fn reserved(&self) -> u64 {
        self.reserved.load(Relaxed)
    }

    pub(super) fn note_growth(&self, bytes: u64, driver_allocations: u64) {
        self.peak_reserved.fetch_max(self.reserved.fetch_add(bytes, Relaxed) + bytes, Relaxed);
        self.driver_allocations.fetch_add(driver_allocations, Relaxed);
    }

    pub(super) fn note_release(&self, bytes: u64) {
        self.reserved.fetch_sub(bytes, Relaxed);
    }

    pub(super) fn note_moves(&self, pages: u64, time: Duration) {
        self.pages_moved.fetch_add(pages, Relaxed);
        self.page_move_nanoseconds.fetch_add(time.as_nanos() as u64, Relaxed);
    }
}

impl PoolCore {
    pub(super) fn live(&self) -> u64 {
        self.shards.iter().map(|shard| shard.live()).sum()
    }

    pub(super) fn stats(&self) -> PoolStats {
        let (counters, live_bytes) = (&self.counters, self.live());
        PoolStats {
            allocations: self.shards.iter().map(|shard| shard.allocations.load(Relaxed)).sum(),
            failures: counters.failures.load(Relaxed),
            live_bytes,
            peak_live_bytes: counters.peak_live.load(Relaxed).max(live_bytes),
            reserved_bytes: counters.reserved(),
            peak_reserved_bytes: counters.peak_reserved.load(Relaxed),
            driver_allocations: counters.driver_allocations.load(Relaxed),
            pages_moved: counters.pages_moved.load(Relaxed),
            page_move_time: Duration::from_nanos(counters.page_move_nanoseconds.load(Relaxed)),
        }
    }

    pub(super) fn reset_peaks(&self) {
        self.counters.peak_reserved.store(self.counters.reserved(), Relaxed);
        let mut unshared = self.counters.unshared.lock();
        *unshared = 0;
        self.counters.peak_live.store(self.live(), Relaxed);
        self.shards.iter().for_each(|shard| shard.quota.store(0, Relaxed));
        drop(unshared);
        self.inspector.reset_peaks();
    }

    /// Updates the peak of live bytes, after `riser` has passed its quota.
    ///
    /// The quotas add up to the peak, so no new peak is possible until a shard passes its own. That
    /// spares the fast path a counter that all threads write. A crowd's shares would be too small to last, so its
    /// headroom is handed out on demand.
    pub(super) fn share_quotas(&self, riser: &Shard) {
        let Some(mut unshared) = self.counters.unshared.try_lock() else { return };
        let risen = riser.live();
        if let Some(left) = unshared.checked_sub(risen.saturating_sub(riser.quota.load(Relaxed))) {
            *unshared = left;
            return riser.quota.store(risen, Relaxed);
        }
        let users = self.shards.iter().filter(|shard| shard.live() > 0);
        let (live, count) = users.fold((0, 1), |(live, count), shard| (live + shard.live(), count + 1));
        let mut headroom = self.counters.peak_live.fetch_max(live, Relaxed).saturating_sub(live);
        *unshared = if self.shards.iter().nth(CROWD).is_some() { std::mem::take(&mut headroom) } else { 0 };
        let share = headroom / count;
        for other in self.shards.iter().filter(|shard| !std::ptr::eq(&***shard, riser)) {
            let (live, extra) = (other.live(), if other.live() > 0 { share.min(headroom) } else { 0 });
            other.quota.store(live + extra, Relaxed);
            headroom -= extra;
        }
        riser.quota.store(riser.live() + headroom, Relaxed);
    }
}
