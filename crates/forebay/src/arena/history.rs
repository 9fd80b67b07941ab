//! Which work may still touch the bytes that no live buffer has.

use std::ops::Range;

use crate::context::Context;
use crate::order::Stamps;
use crate::slots::Slot;

/// Beyond this many, neighbours are joined, which can only add waits.
const MOST_ENTRIES: usize = 64;

#[derive(Default)]
pub(super) struct History(Vec<(Range<u64>, Stamps)>);

impl History {
    /// `stamps` cover all earlier work on `addresses` too.
    #[inline]
    pub(super) fn add(&mut self, context: &Context, addresses: Range<u64>, stamps: &Stamps) {
        let is_complete = |stamps: &Stamps| stamps.iter().all(|stamp| context.is_known_complete(stamp));
        self.0.retain_mut(|(old, stamps)| {
            if addresses.start <= old.start {
                old.start = old.start.max(addresses.end);
            } else if old.end <= addresses.end {
                old.end = old.end.min(addresses.start);
            }
            !old.is_empty() && !is_complete(stamps)
        });
        if !is_complete(stamps) {
            self.0.push((addresses, stamps.clone()));
        }
        if self.0.len() > MOST_ENTRIES {
            self.0.sort_unstable_by_key(|(addresses, _)| addresses.start);
            let join = |pair: &[(Range<u64>, Stamps)]| {
                let end = pair.iter().map(|(addresses, _)| addresses.end).max().unwrap_or(0);
                (pair[0].0.start..end, pair.iter().flat_map(|(_, stamps)| stamps.iter()).collect())
            };
            self.0 = self.0.chunks(2).map(join).collect();
        }
    }

    /// The stamps on `addresses`, and the widest range around those that has no others.
    pub(super) fn stamps_on(&self, addresses: &Range<u64>) -> (Stamps, Range<u64>) {
        let (mut found, mut around) = (Stamps::default(), 0..u64::MAX);
        for (old, stamps) in &self.0 {
            if old.end <= addresses.start {
                around.start = around.start.max(old.end);
            } else if addresses.end <= old.start {
                around.end = around.end.min(old.start);
            } else {
                found.extend(stamps.iter());
            }
        }
        (found, around)
    }
}

/// Spares most allocations a look at the history.
#[derive(Default)]
pub(super) struct Covered {
    slot: Slot,
    /// For the batch, and for scratch: some addresses, and a count on `slot` that covers their history.
    pub(super) ends: [(Range<u64>, u64); 2],
}

impl Covered {
    #[inline]
    pub(super) fn switch_to(&mut self, slot: Slot) {
        if self.slot != slot {
            *self = Self { slot, ..Self::default() };
        }
    }

    /// Call this for each addition to the history.
    #[inline]
    pub(super) fn note(&mut self, is_scratch: bool, addresses: &Range<u64>, stamps: &Stamps) {
        let [batch, scratch] = &mut self.ends;
        // The other end keeps its lower count, so that a side stream does not wait for unrelated work.
        let own = if is_scratch {
            batch.0.end = batch.0.end.min(addresses.start);
            scratch
        } else {
            scratch.0.start = scratch.0.start.max(addresses.end);
            batch
        };
        for stamp in stamps.iter() {
            if stamp.slot == self.slot { own.1 = own.1.max(stamp.count) } else { own.0 = 0..0 }
        }
    }
}
