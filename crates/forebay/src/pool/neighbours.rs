//! Which shards a miss looks at, and how far it can follow their streams.

use std::cmp::Reverse;
use std::sync::atomic::Ordering::Relaxed;

use smallvec::SmallVec;

use super::books::Books;
use super::plan::Round;
use super::policy::{CROWD, Users};
use super::{PoolCore, Shard};
use crate::Result;
use crate::biased::thread_number;
use crate::order::{Reach, Stamp};

impl PoolCore {
    /// Locking a shard that another thread is using slows that thread, so the gentle round does not.
    pub(super) fn shards_to_survey(&self, own: &Shard, round: Round) -> (Vec<&Shard>, Users) {
        let (mut shards, mut streams, mut threads) = (Vec::new(), 0, SmallVec::<usize, 8>::new());
        for shard in self.shards.iter().map(|shard| &**shard) {
            let (thread, is_own) = (shard.thread.load(Relaxed), std::ptr::eq(shard, own));
            let is_open = is_own || thread != 0 && shard.timeline.is_open();
            if is_open {
                streams += 1;
                threads.extend((threads.last() != Some(&thread)).then_some(thread));
            }
            if is_own || thread != 0 && (round != Round::Gentle || !is_open || thread == thread_number()) {
                shards.push(shard);
            }
        }
        threads.sort_unstable();
        threads.dedup();
        (shards, Users { streams, threads: threads.len() as u64 })
    }

    /// Keeps the shard that wants `len`, and a few others in turn.
    pub(super) fn sample_crowd(
        &self,
        books: &mut Books,
        shards: &mut Vec<&Shard>,
        (own, len): (&Shard, u64),
        users: Users,
    ) {
        let may_grow = self.counters.reserved() + len.max(self.sizes.grain)
            <= books.policy.allowance(self.sizes, users).min(self.ceiling());
        // Within the slack, each stream that is open comes to have what it needs and stops missing.
        shards.retain(|&shard| std::ptr::eq(shard, own) || !(may_grow && shard.timeline.is_open()));
        let (first, all) = (books.sampled % shards.len(), shards.len());
        books.sampled = first + CROWD;
        let mut places = (0..).map(|index| (index + all - first) % all);
        shards.retain(|&shard| places.next() < Some(CROWD) || std::ptr::eq(shard, own));
    }

    /// For each slot that matters: the count that `own` already follows, and how far it could wait.
    pub(super) fn horizons(
        &self,
        books: &Books,
        own: &Shard,
        shards: &[&Shard],
        round: Round,
    ) -> Result<SmallVec<(u64, Reach), 8>> {
        let mut involved: SmallVec<Stamp, 8> =
            shards.iter().map(|shard| shard.timeline.stamp(u64::MAX)).collect();
        involved.extend(books.spare.iter().flat_map(|spare| spare.stamps.iter()));
        involved.sort_unstable_by_key(|stamp| (stamp.slot, Reverse(stamp.count)));
        involved.dedup_by_key(|stamp| stamp.slot);
        let can_wait = round != Round::Gentle && own.timeline.reach().late == u64::MAX;
        let mut horizons = SmallVec::new();
        for stamp in involved {
            let (other, slot) = (self.context.timeline(stamp.slot), stamp.slot as usize);
            if stamp.slot != own.timeline.slot && !self.context.is_known_complete(stamp) {
                other.poll()?;
            }
            horizons.resize(horizons.len().max(slot + 1), Default::default());
            horizons[slot] =
                (own.timeline.follows(other), if can_wait { other.reach() } else { Reach::default() });
        }
        Ok(horizons)
    }
}
