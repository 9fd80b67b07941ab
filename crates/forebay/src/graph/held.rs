//! A graph's hold on a block that others may use too.

use std::ops::Range;
use std::sync::Arc;

use crate::Address;
use crate::memory::{Block, Keeper, Use};

pub(super) struct Held {
    /// The block's address, which no other live block of the device has.
    pub(super) block: Address,
    pub(super) keeper: Arc<Keeper>,
    /// Covers every byte that the graph uses.
    pub(super) addresses: Range<u64>,
    pub(super) writes: bool,
    /// Allocated in the capture, and not yet written there.
    pub(super) is_unwritten: bool,
    /// What used it first, for errors.
    pub(super) first_use: String,
    /// The last replay that was lent it.
    pub(super) lent_in: u64,
}

impl Held {
    pub(super) fn new(used: &Use<'_>, first_use: String) -> Self {
        let block = used.span.block;
        Self {
            block: block.address,
            keeper: block.usage.keeper(),
            addresses: used.addresses(),
            writes: used.writes,
            is_unwritten: false,
            first_use,
            lent_in: 0,
        }
    }

    pub(super) fn add(&mut self, used: &Use<'_>) {
        let Range { start, end } = used.addresses();
        self.addresses = self.addresses.start.min(start)..self.addresses.end.max(end);
        self.writes |= used.writes;
        self.is_unwritten &= !used.writes;
    }

    #[inline]
    pub(super) fn is_covered_by(&self, used: &Use<'_>) -> bool {
        let Range { start, end } = used.addresses();
        start <= self.addresses.start && self.addresses.end <= end && (used.writes || !self.writes)
    }

    /// The block, once its buffer has been dropped and no other graph holds it.
    pub(super) fn take_if_only_owner(&self) -> Option<Block> {
        // The count is read second, because it can rise for as long as the buffer lives.
        self.keeper.orphan.lock().take_if(|_| Arc::strong_count(&self.keeper) == 1)
    }
}
