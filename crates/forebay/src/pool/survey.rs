//! One picture of idle memory across shards, held still until some of it has been claimed.

use forebay_heap::{BlockId, FreeRuns, Run};

use super::books::{Books, Spare};
use super::shard::{Shard, ShardState};
use crate::biased::BiasedGuard;
use crate::context::Context;
use crate::order::{Stamp, Stamps};

/// What it takes before a stream may use some idle memory, cheapest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Wait {
    None,
    /// For an event that lies close behind the memory's last use.
    Recorded,
    /// For an event behind all that the other stream has queued, which serialises the two.
    Late,
    Impossible,
}

/// How much of a shard's heap to look at.
#[derive(Clone, Copy)]
pub(super) struct Depth {
    pub(super) shortest: u64,
    pub(super) most_runs: usize,
}

impl Depth {
    pub(super) const EVERYTHING: Depth = Depth { shortest: 0, most_runs: usize::MAX };
}

pub(super) struct Survey<'a> {
    shards: Vec<BiasedGuard<'a, ShardState>>,
    /// Spare memory first, oldest first.
    idle: Vec<Idle>,
}

struct Idle {
    run: Run,
    wait: Wait,
    holder: Holder,
}

#[derive(Clone, Copy)]
enum Holder {
    Spare,
    Shard { index: usize, id: BlockId, stamp: Stamp },
}

impl<'a> Survey<'a> {
    /// `shards` are in slot order, and `wait_for` calls no driver.
    pub(super) fn take(
        context: &Context,
        books: &mut Books,
        shards: &[&'a Shard],
        depth: Depth,
        wait_for: impl Fn(Stamp) -> Wait,
    ) -> Self {
        let mut guards: Vec<_> = shards.iter().map(|shard| shard.lock()).collect();
        for (shard, state) in shards.iter().zip(&mut guards) {
            books.settle(context, shard.timeline.slot, state);
        }
        let mut idle = Vec::with_capacity(books.spare.len() + 64);
        idle.extend(books.spare.iter().map(|spare| Idle {
            run: spare.run,
            wait: spare.stamps.iter().map(&wait_for).max().unwrap_or(Wait::None),
            holder: Holder::Spare,
        }));
        for (index, (shard, state)) in shards.iter().zip(&mut guards).enumerate() {
            let blocks =
                state.heap.flush().free_blocks().take_while(|block| block.run.len() >= depth.shortest);
            idle.extend(blocks.take(depth.most_runs).map(|block| {
                let stamp = shard.timeline.stamp(block.count);
                Idle {
                    run: block.run,
                    wait: wait_for(stamp),
                    holder: Holder::Shard { index, id: block.id, stamp },
                }
            }));
        }
        Self { shards: guards, idle }
    }

    /// The memory that needs no wait, with the oldest `most_waits` runs that need at most `wait`.
    pub(super) fn free(&self, wait: Wait, most_waits: usize) -> FreeRuns {
        let ready = self.idle.iter().filter(|idle| idle.wait == Wait::None);
        ready.chain(self.pending(wait).take(most_waits)).map(|idle| idle.run).collect()
    }

    /// How many runs need a wait, and at most `wait`.
    pub(super) fn count_pending(&self, wait: Wait) -> usize {
        self.pending(wait).count()
    }

    fn pending(&self, wait: Wait) -> impl Iterator<Item = &Idle> {
        self.idle.iter().filter(move |idle| Wait::None < idle.wait && idle.wait <= wait)
    }

    /// The stamps that the next user of `wanted` must follow.
    pub(super) fn stamps_on(&self, books: &Books, wanted: &FreeRuns) -> Stamps {
        let mut stamps = Stamps::default();
        for (index, idle) in self.idle.iter().enumerate().filter(|(_, idle)| wanted.overlaps(idle.run)) {
            match idle.holder {
                Holder::Spare => stamps.extend(books.spare[index].stamps.iter()),
                Holder::Shard { stamp, .. } => stamps.add(stamp),
            }
        }
        stamps
    }

    /// Takes `wanted` from its holders.
    pub(super) fn claim(mut self, books: &mut Books, wanted: &FreeRuns) {
        if books.spare.iter().any(|spare| wanted.overlaps(spare.run)) {
            for spare in std::mem::take(&mut books.spare) {
                books.spare.extend(wanted.outside(spare.run).map(|run| Spare { run, ..spare.clone() }));
            }
        }
        for idle in self.idle.iter().filter(|idle| wanted.overlaps(idle.run)) {
            if let Holder::Shard { index, id, stamp } = idle.holder {
                // Free blocks are never neighbours, so the rest merges with nothing and ids stay good.
                let heap = self.shards[index].heap.flush();
                wanted.outside(heap.withdraw(id)).for_each(|rest| heap.give(rest, stamp.count));
            }
        }
    }
}
