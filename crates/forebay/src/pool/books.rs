//! What a pool knows beyond its shards.

use forebay_heap::Run;

use super::backing::Backing;
use super::policy::Policy;
use super::shard::{IN_WINDOW, Parked, ShardState};
use super::windows::Windows;
use crate::context::Context;
use crate::order::Stamps;
use crate::slots::Slot;

pub(super) struct Books {
    pub(super) backing: Backing,
    pub(super) windows: Windows,
    pub(super) policy: Policy,
    /// Oldest first.
    pub(super) spare: Vec<Spare>,
    /// Counts the shards of a crowd that have been sampled, so that each has its turn.
    pub(super) sampled: usize,
}

/// Idle memory in no shard: reserved ahead, or last used by other streams than the one that allocated it.
#[derive(Clone)]
pub(super) struct Spare {
    pub(super) run: Run,
    pub(super) stamps: Stamps,
    /// The shard that it returns to once the other streams are done with it.
    pub(super) origin: Option<Slot>,
}

impl Books {
    pub(super) fn new(backing: Backing) -> Self {
        Self {
            backing,
            windows: Windows::default(),
            policy: Policy::default(),
            spare: Vec::new(),
            sampled: 0,
        }
    }

    /// Makes all that the shard at `slot` has cached or parked either free in its heap or spare, and
    /// returns to it the spare memory that other streams are known to be done with.
    pub(super) fn settle(&mut self, context: &Context, slot: Slot, shard: &mut ShardState) {
        // `None` while another stream may still use the memory.
        let own_count = |stamps: &Stamps| {
            let mut pending = stamps.iter().filter(|&stamp| !context.is_known_complete(stamp));
            pending.try_fold(0, |_, stamp| (stamp.slot == slot).then_some(stamp.count))
        };
        let heap = &mut shard.heap;
        for Parked { id, start, bytes, stamps } in shard.parked.drain(..) {
            let spare = |run: Run| Spare { run, stamps: stamps.clone(), origin: Some(slot) };
            if id == IN_WINDOW {
                self.spare.extend(
                    self.windows.vacate(start, heap.block_len(bytes), &stamps).into_iter().map(spare),
                );
            } else if let Some(count) = own_count(&stamps) {
                heap.free(id, bytes, count);
            } else {
                self.spare.push(spare(heap.withdraw(id, bytes)));
            }
        }
        let heap = heap.flush();
        self.spare.retain(|spare| {
            let count = (spare.origin == Some(slot)).then(|| own_count(&spare.stamps)).flatten();
            count.inspect(|&count| heap.give(spare.run, count)).is_none()
        });
    }
}
