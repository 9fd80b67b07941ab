//! What a pool and its shards tell of their blocks.

use std::cmp::Reverse;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;

use super::check::Checker;
use super::ledger::Ledger;
use super::origin::Demand;
use super::trace::{self, Action, Row};
use super::{Holder, LiveBlock, Origin, PoolReport, Tracking, announce, settings};
use crate::driver::Driver;
use crate::slots::Slot;
use crate::{Address, MemoryKind, PoolOptions};

pub(crate) type LeakHook = Box<dyn FnOnce(&PoolReport) + Send>;

pub(crate) struct Inspector {
    /// No other pool of the process has had it.
    pub(super) id: u64,
    pub(super) name: String,
    pub(super) driver: Arc<Driver>,
    alignment: u64,
    tracking: Mutex<Tracking>,
    /// There is one while it keeps origins.
    demand: Mutex<Option<Demand>>,
    /// No other lock is taken under it.
    ledger: Mutex<Ledger>,
    pub(crate) checker: Option<Checker>,
    pub(crate) leak_hook: Mutex<Option<LeakHook>>,
}

impl Inspector {
    pub(crate) fn new(driver: &Arc<Driver>, options: &PoolOptions, kind: MemoryKind, alignment: u64) -> Self {
        static POOLS: AtomicU64 = AtomicU64::new(0);
        let checks = options.check || Checker::is_for_every_pool();
        let inspector = Self {
            id: POOLS.fetch_add(1, Relaxed),
            name: options.name.clone(),
            driver: Arc::clone(driver),
            alignment,
            tracking: Mutex::default(),
            demand: Mutex::default(),
            ledger: Mutex::default(),
            checker: checks.then(|| Checker::new(driver, &options.name, kind, alignment)),
            leak_hook: Mutex::default(),
        };
        inspector.set_tracking(options.tracking.max(settings::tracking().unwrap_or_default()));
        inspector
    }

    pub(crate) fn set_tracking(&self, tracking: Tracking) {
        let mut demand = self.demand.lock();
        *self.tracking.lock() = tracking;
        *demand = (self.effective_tracking() == Tracking::Backtraces).then(Demand::new);
    }

    fn effective_tracking(&self) -> Tracking {
        if self.checker.is_some() { Tracking::Backtraces } else { *self.tracking.lock() }
    }

    pub(super) fn reports_leaks(&self) -> bool {
        *self.tracking.lock() > Tracking::Named
    }

    /// Whether every allocation must come here.
    pub(crate) fn is_watching(&self) -> bool {
        self.checker.is_some() || self.reports_leaks() || trace::is_on()
    }

    fn reserved_for(&self, bytes: u64) -> u64 {
        self.checker.as_ref().map_or(bytes, |checker| checker.padded(bytes)).next_multiple_of(self.alignment)
    }

    pub(crate) fn note_allocation(&self, address: Address, bytes: u64, slot: Slot) {
        let tracking = self.effective_tracking();
        if tracking > Tracking::Named {
            let origin = (tracking == Tracking::Backtraces).then(Origin::here);
            self.ledger
                .lock()
                .add(LiveBlock { address, bytes, name: Arc::default(), origin }, self.reserved_for(bytes));
        }
        trace::write(self, Row { action: Action::Allocate, address: address.0, bytes, slot }, "");
    }

    pub(crate) fn note_failure(&self, bytes: u64, slot: Slot) {
        trace::write(self, Row { action: Action::Failure, address: 0, bytes, slot }, "");
    }

    /// Call it before the memory can be reused.
    pub(crate) fn note_free(
        &self,
        address: Address,
        bytes: u64,
        slot: Slot,
        is_listed: bool,
    ) -> Option<LiveBlock> {
        let block = is_listed.then(|| self.ledger.lock().remove(address)).flatten();
        let name = block.as_ref().map_or("", |block| &block.name);
        trace::write(self, Row { action: Action::Free, address: address.0, bytes, slot }, name);
        block
    }

    /// The block's free must then come here as a listed one.
    pub(crate) fn set_name(&self, address: Address, bytes: u64, name: &str) {
        if self.driver.generation.is_parent() {
            return;
        }
        let mut ledger = self.ledger.lock();
        let origin = ledger.get(address).and_then(|block| block.origin.clone());
        ledger.add(LiveBlock { address, bytes, name: name.into(), origin }, self.reserved_for(bytes));
        drop(ledger);
        trace::add_name(self, address.0, name);
    }

    pub(crate) fn name_of(&self, address: Address) -> Option<Arc<str>> {
        let find = || self.ledger.lock().get(address).map(|block| Arc::clone(&block.name));
        (!self.driver.generation.is_parent()).then(find).flatten().filter(|name| !name.is_empty())
    }

    /// Largest first.
    pub(crate) fn blocks(&self) -> Vec<LiveBlock> {
        let mut blocks = self.ledger.lock().blocks();
        blocks.sort_unstable_by_key(|block| (Reverse(block.bytes), block.address));
        blocks
    }

    /// Largest first.
    pub(crate) fn holders(&self) -> Vec<Holder> {
        let mut holders = self.ledger.lock().holders();
        holders.sort_unstable_by_key(|holder| {
            (Reverse((holder.live_bytes, holder.peak_bytes)), holder.name.clone())
        });
        holders
    }

    pub(crate) fn reset_peaks(&self) {
        if !self.driver.generation.is_parent() {
            self.ledger.lock().reset_peaks();
        }
    }

    /// The pool closes with `report`'s blocks still live.
    pub(crate) fn report_leaks(&self, report: impl FnOnce() -> PoolReport) {
        let hook = self.leak_hook.lock().take();
        match hook {
            Some(hook) => hook(&report()),
            None if self.reports_leaks() => {
                announce(format_args!("a pool closes with live blocks\n{}", report()))
            }
            None => {}
        }
    }
}
