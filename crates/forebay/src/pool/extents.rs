//! The addresses that a pool's heaps deal in, readable without the lock of its books.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use forebay_heap::Run;
use parking_lot::RwLock;

pub(crate) struct Extents {
    /// These two bound all that the pool has ever had, which turns most other addresses away without a lock.
    lowest: AtomicU64,
    highest: AtomicU64,
    /// The end of each home and chunk, by its start.
    ends: RwLock<BTreeMap<u64, u64>>,
    /// Whether look-ups of raw addresses know this pool.
    pub(crate) is_listed: AtomicBool,
    /// Whether they may lie inside another pool's.
    pub(crate) is_lent: bool,
}

impl Extents {
    pub(super) fn new(is_lent: bool) -> Self {
        let (highest, ends, is_listed) = Default::default();
        Self { lowest: AtomicU64::new(u64::MAX), highest, ends, is_listed, is_lent }
    }

    pub(super) fn add(&self, run: Run) {
        self.lowest.fetch_min(run.start, Relaxed);
        self.highest.fetch_max(run.end, Relaxed);
        self.ends.write().insert(run.start, run.end);
    }

    pub(super) fn remove(&self, run: Run) {
        self.ends.write().remove(&run.start);
    }

    /// The nearest on either side.
    pub(crate) fn neighbours(&self, address: u64) -> impl Iterator<Item = Range<u64>> + use<> {
        let ends = self.ends.read();
        [ends.range(..address).next_back(), ends.range(address..).next()]
            .map(|near| near.map(|(&start, &end)| start..end))
            .into_iter()
            .flatten()
    }

    pub(crate) fn holds(&self, address: u64) -> bool {
        (self.lowest.load(Relaxed)..self.highest.load(Relaxed)).contains(&address)
            && self.ends.read().range(..=address).next_back().is_some_and(|(_, &end)| address < end)
    }
}
