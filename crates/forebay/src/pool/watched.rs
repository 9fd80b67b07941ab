//! The path of an allocation and a free that the pool's [`Inspector`](crate::inspect::Inspector) must see.

use std::sync::atomic::Ordering::Relaxed;

use forebay_heap::BlockId;

use super::{Placed, PoolCore, Shard};
use crate::inspect::{Freed, PoolReport, Sweep};
use crate::order::Stamps;
use crate::{Address, Error, Result};

/// Set in the id of a block that the inspector may have listed. No heap has that many blocks.
pub(crate) const LISTED: u32 = 1 << 31;

impl Shard {
    /// `bytes` is not zero.
    pub(super) fn take_watched(&self, bytes: u64) -> Result<Placed> {
        let (inspector, slot) = (&self.inspector, self.timeline.slot);
        let placed = self.take_guarded(bytes).inspect_err(|error| {
            if let Error::OutOfMemory(_) = error {
                inspector.note_failure(bytes, slot);
            }
        })?;
        inspector.note_allocation(Address(placed.start), bytes, slot);
        Ok(Placed { id: BlockId(placed.id.0 | LISTED), ..placed })
    }

    fn take_guarded(&self, bytes: u64) -> Result<Placed> {
        let Some(checker) = &self.inspector.checker else {
            return self.take_or_miss(self.lock(), bytes);
        };
        let (pool, padded) = (self.pool(), checker.padded(bytes));
        self.context.making_room(|| checker.prepare())?;
        pool.sweep(Sweep::Surplus)?;
        let placed = self.take_or_miss(self.lock(), padded).map_err(|mut error| {
            if let Error::OutOfMemory(report) = &mut error {
                report.asked = bytes;
            }
            error
        })?;
        // SAFETY: the block has just been placed.
        let guarded = unsafe { checker.guard(placed.start, bytes) };
        // Guards that could not be written may still have work pending.
        let is_spare = guarded.is_err() && self.context.synchronize_device().is_ok();
        let mut state = self.lock();
        if is_spare {
            state.take_back(placed.id, placed.start, padded, self.timeline.stamp(0), Stamps::default());
        }
        self.count_free(&mut state, if guarded.is_ok() { padded - bytes } else { padded });
        Ok(Placed { start: guarded?.0, ..placed })
    }

    /// Returns whether check mode has taken the block, whose work `count` and `elsewhere` cover.
    pub(super) fn note_free(
        &self,
        id: BlockId,
        start: u64,
        bytes: u64,
        count: u64,
        elsewhere: &Stamps,
    ) -> bool {
        let listed = self.inspector.note_free(Address(start), bytes, self.timeline.slot, id.0 & LISTED != 0);
        let Some((checker, block)) = self.inspector.checker.as_ref().zip(listed) else { return false };
        let stamps = elsewhere.iter().chain([self.timeline.stamp(count)]).collect();
        checker.hold(self, BlockId(id.0 & !LISTED), block, stamps);
        true
    }

    pub(super) fn refresh_watch(&self) {
        self.lock().withhold_bias(self.inspector.is_watching());
    }
}

impl PoolCore {
    /// Call it after a change to what the inspector wants to see.
    pub(crate) fn refresh_watch(&self) {
        self.shards.iter().for_each(|shard| shard.refresh_watch());
    }

    fn sweep(&self, sweep: Sweep) -> Result<()> {
        let release = |freed: &Freed| {
            let shard = self.shards.get(freed.slot).expect("a shard lasts as long as its pool");
            let Freed { id, extent, .. } = freed;
            shard.lock().take_back(
                *id,
                extent.start,
                extent.end - extent.start,
                shard.timeline.stamp(0),
                Stamps::default(),
            );
        };
        self.inspector.checker.as_ref().map_or(Ok(()), |checker| checker.sweep(&self.context, sweep, release))
    }

    /// Waits for the blocks in quarantine, and takes them back.
    pub(super) fn end_quarantine(&self) -> Result<()> {
        let Some(checker) = &self.inspector.checker else { return Ok(()) };
        self.context.synchronize_reachable(&checker.pending())?;
        self.sweep(Sweep::All)
    }

    /// Fails if check mode has found damage.
    pub(crate) fn check_after_wait(&self) -> Result<()> {
        self.sweep(Sweep::Recent)?;
        self.inspector.checker.as_ref().map_or(Ok(()), |checker| checker.verdict())
    }

    pub(super) fn check(&self) -> Result<()> {
        const OPERATION: &str = "check a pool";
        let is_off = || Error::invalid(OPERATION, "it is not in check mode; set FOREBAY_CHECK=1");
        let checker = self.inspector.checker.as_ref().ok_or_else(is_off)?;
        self.context.synchronize_device()?;
        checker.examine_live(&self.context, &self.inspector)?;
        self.end_quarantine().and_then(|()| checker.verdict())
    }

    pub(crate) fn report(&self) -> PoolReport {
        let (driver, inspector) = (&self.context.driver, &self.inspector);
        // In a forked child, the holder of the ledger's lock may be gone.
        let (holders, blocks) = if driver.generation.is_parent() {
            Default::default()
        } else {
            (inspector.holders(), inspector.blocks())
        };
        PoolReport {
            device: driver.name.clone(),
            name: self.name.clone(),
            stats: self.stats(),
            holders,
            blocks,
        }
    }

    /// Its last handle has gone, or the process exits.
    pub(crate) fn report_leaks(&self) {
        if !self.is_closed.swap(true, Relaxed) && self.live() > 0 {
            self.inspector.report_leaks(|| self.report());
        }
    }
}
