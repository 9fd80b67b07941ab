//! Where a batch's buffers go.
//!
//! A pipeline keeps *slots* at the top for what is uploaded and downloaded. Batches take them in turn, so one's
//! upload need not wait for another's kernels. Anything can go anywhere once its own run is full: that costs
//! only overlap.

use std::ops::Range;

/// The free runs of a batch: below the slots, from its own slot up, and the slots between those.
pub(super) type Runs = [Range<u64>; 3];

/// The runs that can touch, the lower first.
pub(super) const NEIGHBOURS: [(usize, usize); 3] = [(2, 1), (0, 2), (0, 1)];

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Purpose {
    /// Lasts for the batch, and grows upward.
    Batch,
    /// The same, and prefers the slots.
    Transfer,
    /// Grows downward.
    Scratch,
}

/// The most that any batch has needed.
#[derive(Default)]
pub(super) struct Demand {
    slot: u64,
    working: u64,
    turn: u64,
}

impl Demand {
    pub(super) fn note(&mut self, transfers: u64, working: u64) {
        // With headroom, slots seldom move. Each move costs a wait.
        self.slot = if transfers > self.slot { transfers + transfers / 8 } else { self.slot };
        self.working = self.working.max(working);
    }

    /// Divides `free` for the next batch, with as many as `depth` slots if there is room.
    #[inline]
    pub(super) fn divide(&mut self, free: Range<u64>, depth: u64, alignment: u64) -> Runs {
        let (top, slot) = (free.end, (self.slot + alignment - 1) & !(alignment - 1));
        let room = (top - free.start).saturating_sub(self.working);
        let slots = if depth < 2 { 0 } else { room.checked_div(slot).unwrap_or(0).min(depth) };
        if slots < 2 {
            return [free, top..top, top..top];
        }
        self.turn += 1;
        let (bottom, own) = (top - slots * slot, top - (self.turn % slots + 1) * slot);
        [free.start..bottom, own..top, bottom..own]
    }
}

/// Finds `len` bytes, and returns the index of their run and their addresses.
pub(super) fn find(runs: &Runs, purpose: Purpose, len: u64) -> Option<(usize, Range<u64>)> {
    let order = if purpose == Purpose::Transfer { [1, 2, 0] } else { [0, 2, 1] };
    let run = order.into_iter().find(|&run| len <= runs[run].end - runs[run].start)?;
    let Range { start, end } = runs[run];
    Some((run, if purpose == Purpose::Scratch { end - len..end } else { start..start + len }))
}

pub(super) fn lengths(runs: &Runs) -> impl Iterator<Item = u64> {
    runs.iter().map(|run| run.end - run.start)
}
