//! What all handles to one open device share: its driver, timelines and pools.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};

use forebay_hal::StreamHandle;
use parking_lot::Mutex;

use crate::driver::{Driver, log_failure};
use crate::kernel::{Failure, HostThreads};
use crate::order::{Stamp, Stamps, Timeline};
use crate::pool::{PoolCore, WeakPool};
use crate::slots::{MOST_SLOTS, Slot, SlotTable};
use crate::transfer::Staging;
use crate::{Error, Result};

pub(crate) struct Context {
    pub(crate) driver: Arc<Driver>,
    timelines: SlotTable<Arc<Timeline>>,
    /// Slots whose streams have been dropped, oldest first.
    closed_slots: Mutex<Vec<Slot>>,
    pools: Mutex<Vec<Weak<PoolCore>>>,
    pub(crate) staging: Staging,
    pub(crate) default_pool: Mutex<WeakPool>,
    pub(crate) pinned_pool: Mutex<WeakPool>,
    pub(crate) host_threads: HostThreads,
    pub(crate) failure: Arc<Failure>,
    /// Spares every wait a look at the pools until one of them has a retention or is in check mode.
    pub(crate) has_upkeep: AtomicBool,
}

impl Context {
    pub(crate) fn new(driver: Driver) -> Arc<Self> {
        let driver = Arc::new(driver);
        Arc::new(Self {
            staging: Staging::new(Arc::clone(&driver)),
            driver,
            timelines: SlotTable::default(),
            closed_slots: Mutex::default(),
            pools: Mutex::default(),
            default_pool: Mutex::default(),
            pinned_pool: Mutex::default(),
            host_threads: HostThreads::default(),
            failure: Arc::default(),
            has_upkeep: AtomicBool::new(false),
        })
    }

    #[inline]
    pub(crate) fn timeline(&self, slot: Slot) -> &Arc<Timeline> {
        self.timelines.get(slot).expect("stamps name timelines of their own device")
    }

    pub(crate) fn timelines(&self) -> impl Iterator<Item = &Arc<Timeline>> {
        self.timelines.iter()
    }

    pub(crate) fn open_timeline(&self, stream: StreamHandle) -> Result<&Arc<Timeline>> {
        let mut closed = self.closed_slots.lock();
        if let Some(index) = closed.iter().position(|&slot| self.timeline(slot).try_open(stream)) {
            return Ok(self.timeline(closed.remove(index)));
        }
        let slot = self.timelines.end();
        if slot == MOST_SLOTS {
            return Err(Error::invalid(
                "create a stream",
                format!("a device has at most {MOST_SLOTS} at a time"),
            ));
        }
        Ok(self
            .timelines
            .get_or_init(slot, || Arc::new(Timeline::new(slot, Arc::clone(&self.driver), stream))))
    }

    pub(crate) fn close_timeline(&self, timeline: &Timeline) {
        log_failure(timeline.close());
        self.closed_slots.lock().push(timeline.slot);
    }

    #[inline]
    pub(crate) fn is_known_complete(&self, stamp: Stamp) -> bool {
        stamp.count <= self.timeline(stamp.slot).completed()
    }

    pub(crate) fn is_complete_after_polling(&self, stamp: Stamp) -> bool {
        self.is_known_complete(stamp)
            || self.timeline(stamp.slot).poll().is_ok() && self.is_known_complete(stamp)
    }

    pub(crate) fn past_unseen_work(&self, stamp: Stamp) -> Stamp {
        Stamp { count: self.timeline(stamp.slot).past_unseen_work(stamp.count), ..stamp }
    }

    /// Makes the later work of `waiter` follow `stamps`. Returns whether that took a new wait.
    #[inline]
    pub(crate) fn order_after(&self, waiter: &Timeline, stamps: &Stamps) -> Result<bool> {
        stamps.iter().try_fold(false, |waited, stamp| {
            Ok(waiter.wait_for(self.timeline(stamp.slot), stamp.count)? || waited)
        })
    }

    /// As [`order_after`](Self::order_after), and returns the lowest count of `waiter` that is known
    /// to cover `stamps`.
    pub(crate) fn count_after(&self, waiter: &Timeline, stamps: &Stamps) -> Result<u64> {
        self.order_after(waiter, stamps)?;
        let pending = stamps.iter().filter(|&stamp| !self.is_known_complete(stamp));
        Ok(pending
            .map(|stamp| if stamp.slot == waiter.slot { stamp.count } else { waiter.queued() })
            .max()
            .unwrap_or(0))
    }

    /// Blocks until `stamps` have completed.
    pub(crate) fn synchronize(&self, stamps: &Stamps) -> Result<()> {
        stamps.iter().try_for_each(|stamp| self.timeline(stamp.slot).synchronize_to(stamp.count))
    }

    /// Blocks until `stamps` have completed, except those that nothing can wait for now.
    pub(crate) fn synchronize_reachable(&self, stamps: &Stamps) -> Result<()> {
        stamps.iter().try_for_each(|stamp| match self.timeline(stamp.slot).synchronize_to(stamp.count) {
            Err(Error::Capturing { .. } | Error::Unreachable { .. }) => Ok(()),
            waited => waited,
        })
    }

    /// Blocks until `stamps` have completed, even if that takes a wait for the whole device.
    pub(crate) fn synchronize_surely(&self, stamps: &Stamps) -> Result<()> {
        self.synchronize(stamps).or_else(|_| self.synchronize_device())
    }

    pub(crate) fn synchronize_device(&self) -> Result<()> {
        self.driver.permit("wait for the device")?;
        let counts: Vec<_> =
            self.timelines().map(|timeline| (timeline, timeline.count_for_device_wait())).collect();
        self.driver.call_behind_all_work("wait for the device", |backend| backend.synchronize_device())?;
        counts.into_iter().for_each(|(timeline, count)| timeline.note_completed(count));
        Ok(())
    }

    pub(crate) fn add_pool(&self, pool: &Arc<PoolCore>) {
        let mut pools = self.pools.lock();
        pools.retain(|pool| pool.strong_count() > 0);
        pools.push(Arc::downgrade(pool));
    }

    pub(crate) fn pools(&self) -> Vec<Arc<PoolCore>> {
        self.pools.lock().iter().filter_map(Weak::upgrade).collect()
    }

    /// The host has just waited anyway, so this is when pools give back what they must not retain.
    /// It fails if a host kernel has, or check mode has found damage.
    pub(crate) fn after_wait(&self) -> Result<()> {
        if self.has_upkeep.load(Ordering::Relaxed) {
            for pool in self.pools() {
                log_failure(pool.enforce_retention());
                pool.check_after_wait()?;
            }
        }
        self.failure.check()
    }
}
