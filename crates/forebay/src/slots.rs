//! A table that is read without a lock and whose entries never move.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicU32, Ordering};

const ROW: usize = 64;
const ROWS: usize = 256;

/// A stream's place in its device's tables. It passes to a new stream once the old one has been
/// dropped and its work has completed.
pub(crate) type Slot = u32;

pub(crate) const MOST_SLOTS: Slot = (ROW * ROWS) as Slot;

pub(crate) struct SlotTable<T> {
    rows: [OnceLock<Box<[OnceLock<T>; ROW]>>; ROWS],
    /// One past the highest slot in use.
    end: AtomicU32,
}

impl<T> Default for SlotTable<T> {
    fn default() -> Self {
        Self { rows: [const { OnceLock::new() }; ROWS], end: AtomicU32::new(0) }
    }
}

impl<T> SlotTable<T> {
    #[inline]
    pub(crate) fn get(&self, slot: Slot) -> Option<&T> {
        self.rows.get(slot as usize / ROW)?.get()?[slot as usize % ROW].get()
    }

    /// `slot` is below [`MOST_SLOTS`].
    pub(crate) fn get_or_init(&self, slot: Slot, make: impl FnOnce() -> T) -> &T {
        self.end.fetch_max(slot + 1, Ordering::SeqCst);
        let row = self.rows[slot as usize / ROW].get_or_init(|| Box::new([const { OnceLock::new() }; ROW]));
        row[slot as usize % ROW].get_or_init(make)
    }

    pub(crate) fn end(&self) -> Slot {
        self.end.load(Ordering::SeqCst)
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &T> + Clone {
        (0..self.end()).filter_map(|slot| self.get(slot))
    }
}
