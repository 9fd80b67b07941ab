//! Check mode. Each block lies between guards. A freed one is poisoned and waits in quarantine, and goes back to its
//! heap only after it has been examined. So no work is ever pending on memory that a heap gives out.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use forebay_heap::BlockId;
use parking_lot::Mutex;

use super::probe::{Probe, queue_poison};
use super::{Corruption, Inspector, LiveBlock, Origin, announce, is_set};
use crate::context::Context;
use crate::driver::{Driver, log_failure};
use crate::memory::Home;
use crate::order::Stamps;
use crate::slots::Slot;
use crate::{Address, Error, MemoryKind, Result};

const GUARD: u64 = 256;
const MOST_BLOCKS: usize = 1024;
const MOST_BYTES: u64 = 256 << 20;
/// The waits after its free at which a block is examined, so that damage shows close to its cause.
const EARLY_LOOKS: u8 = 2;

pub(crate) struct Checker {
    pool: String,
    /// Whether all damage is logged, because the environment asked and the program may look at no error. Otherwise
    /// only what no call will return is.
    is_loud: bool,
    /// The guard below a block, which keeps it aligned.
    front: u64,
    /// Held while the driver is called, so a callback must never wait for it.
    probe: Mutex<Probe>,
    quarantine: Mutex<Quarantine>,
    /// The first damage that no call has returned yet.
    found: Mutex<Option<Corruption>>,
}

#[derive(Default)]
struct Quarantine {
    /// Oldest first. Their work has completed and they have no looks left, so a wait passes them by.
    settled: VecDeque<Freed>,
    /// The rest, oldest first.
    blocks: VecDeque<Freed>,
    bytes: u64,
}

impl Quarantine {
    fn len(&self) -> usize {
        self.settled.len() + self.blocks.len()
    }

    fn is_too_full(&self) -> bool {
        self.len() > MOST_BLOCKS || self.bytes > MOST_BYTES && self.len() > 1
    }

    fn count_for(&self, sweep: Sweep) -> usize {
        if sweep == Sweep::Recent { self.blocks.len() } else { self.len() }
    }

    fn take_oldest_for(&mut self, sweep: Sweep) -> Option<Freed> {
        self.settled.pop_front_if(|_| sweep != Sweep::Recent).or_else(|| self.blocks.pop_front())
    }

    /// `kept` are older than the rest, and oldest first.
    fn put_back(&mut self, kept: Vec<Freed>) {
        kept.into_iter().rev().for_each(|freed| self.blocks.push_front(freed));
        while let Some(freed) = self.blocks.pop_front_if(|freed| freed.looks_left == 0) {
            self.settled.push_back(freed);
        }
    }
}

pub(crate) struct Freed {
    pub(crate) slot: Slot,
    pub(crate) id: BlockId,
    /// With its guards.
    pub(crate) extent: Range<u64>,
    block: LiveBlock,
    origin: Origin,
    stamps: Stamps,
    is_poisoned: bool,
    looks_left: u8,
}

/// Which freed blocks to examine, of those whose work has completed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Sweep {
    /// The oldest, while the quarantine is too full. They leave it.
    Surplus,
    /// Those that were freed lately. They stay.
    Recent,
    /// All. They leave.
    All,
}

impl Checker {
    pub(super) fn new(driver: &Arc<Driver>, pool: &str, kind: MemoryKind, alignment: u64) -> Self {
        let (probe, (quarantine, found)) = (Mutex::new(Probe::new(driver, kind)), Default::default());
        Self {
            pool: pool.to_owned(),
            is_loud: Self::is_for_every_pool(),
            front: GUARD.max(alignment),
            probe,
            quarantine,
            found,
        }
    }

    pub(super) fn is_for_every_pool() -> bool {
        is_set("FOREBAY_CHECK")
    }

    pub(crate) fn padded(&self, bytes: u64) -> u64 {
        self.front + bytes + GUARD
    }

    fn guards(&self, Address(start): Address, bytes: u64) -> [Range<u64>; 2] {
        [start - self.front..start, start + bytes..start + bytes + GUARD]
    }

    pub(crate) fn prepare(&self) -> Result<()> {
        self.probe.lock().prepare().map(drop)
    }

    /// Writes the guards of a block of `bytes`, and returns its address. If that fails, `start` is untouched by work.
    ///
    /// # Safety
    /// The pool has just placed the [`padded`](Self::padded) block at `start`.
    pub(crate) unsafe fn guard(&self, start: u64, bytes: u64) -> Result<Address> {
        let (address, mut probe) = (Address(start + self.front), self.probe.lock());
        // SAFETY: the caller's promise.
        self.guards(address, bytes)
            .into_iter()
            .try_for_each(|guard| unsafe { probe.poison(guard) })
            .map(|()| address)
    }

    /// Takes a block whose buffer has been dropped, and whose work `stamps` cover. It waits for none of that.
    pub(crate) fn hold(&self, home: &Home, id: BlockId, block: LiveBlock, stamps: Stamps) {
        let ([below, above], slot) = (self.guards(block.address, block.bytes), home.timeline.slot);
        let (extent, origin) = (below.start..above.end, Origin::here());
        let mut freed =
            Freed { slot, id, extent, block, origin, stamps, is_poisoned: false, looks_left: EARLY_LOOKS };
        if home.timeline.driver.permit("free").is_ok() {
            if freed.is_complete(&home.context) {
                log_failure(self.examine(&mut self.probe.lock(), &home.context, &mut freed));
            } else if matches!(home.kind, MemoryKind::Device | MemoryKind::Managed) {
                // If the stream is closed or capturing, the first sweep poisons it.
                _ = freed.poison_in_order(home);
            }
        }
        let mut quarantine = self.quarantine.lock();
        quarantine.bytes += freed.block.bytes;
        quarantine.blocks.push_back(freed);
    }

    /// The work that keeps blocks in quarantine.
    pub(crate) fn pending(&self) -> Stamps {
        let _no_sweep = self.probe.lock();
        self.quarantine.lock().blocks.iter().flat_map(|freed| freed.stamps.iter()).collect()
    }

    /// `release` takes the blocks that leave.
    pub(crate) fn sweep(
        &self,
        context: &Context,
        sweep: Sweep,
        mut release: impl FnMut(&Freed),
    ) -> Result<()> {
        let (mut probe, mut kept, mut outcome) = (self.probe.lock(), Vec::new(), Ok(()));
        // Blocks that are freed meanwhile wait for the next sweep.
        let count = self.quarantine.lock().count_for(sweep);
        for _ in 0..count {
            let mut quarantine = self.quarantine.lock();
            if outcome.is_err() || sweep == Sweep::Surplus && !(quarantine.is_too_full() && kept.is_empty()) {
                break;
            }
            let mut freed =
                quarantine.take_oldest_for(sweep).expect("only the probe's holder takes blocks out");
            drop(quarantine);
            let is_due = (sweep != Sweep::Recent || freed.looks_left > 0) && freed.is_complete(context);
            if is_due {
                outcome = self.examine(&mut probe, context, &mut freed);
                freed.looks_left = freed.looks_left.saturating_sub(1);
            }
            if is_due && outcome.is_ok() && sweep != Sweep::Recent {
                // SAFETY: the memory is the pool's until it is released.
                unsafe { probe.allow(freed.extent.clone()) };
                self.quarantine.lock().bytes -= freed.block.bytes;
                release(&freed);
            } else {
                kept.push(freed);
            }
        }
        self.quarantine.lock().put_back(kept);
        outcome
    }

    /// Examines the guards of the live blocks.
    pub(crate) fn examine_live(&self, context: &Context, inspector: &Inspector) -> Result<()> {
        // While it is held, no block that is listed can leave the quarantine.
        let mut probe = self.probe.lock();
        inspector.blocks().iter().try_for_each(|block| {
            let mut guards = self.guards(block.address, block.bytes).into_iter();
            guards.try_for_each(|guard| self.compare(&mut probe, context, guard, block, None))
        })
    }

    /// Fails once for the damage that has been found since the last call.
    pub(crate) fn verdict(&self) -> Result<()> {
        self.found.lock().take().map_or(Ok(()), |found| Err(Error::Corrupted(Box::new(found))))
    }

    /// Its work has completed.
    fn examine(&self, probe: &mut Probe, context: &Context, freed: &mut Freed) -> Result<()> {
        if freed.is_poisoned {
            return self.compare(probe, context, freed.extent.clone(), &freed.block, Some(&freed.origin));
        }
        // SAFETY: the block is in quarantine, and its work has completed.
        unsafe { probe.poison(freed.body()) }?;
        freed.is_poisoned = true;
        let mut guards = self.guards(freed.block.address, freed.block.bytes).into_iter();
        guards.try_for_each(|guard| self.compare(probe, context, guard, &freed.block, Some(&freed.origin)))
    }

    /// `at` is a guard of `block`, or all of it once it is poisoned. Damage is mended, so that it is told once.
    fn compare(
        &self,
        probe: &mut Probe,
        context: &Context,
        at: Range<u64>,
        block: &LiveBlock,
        freed: Option<&Origin>,
    ) -> Result<()> {
        // SAFETY: no buffer has that memory, so only faulty work can be pending on it.
        let Some(changed) = unsafe { probe.first_change(at.clone()) }? else { return Ok(()) };
        let found = Corruption {
            device: context.driver.name.clone(),
            pool: self.pool.clone(),
            block: block.clone(),
            offset: changed.wrapping_sub(block.address.0) as i64,
            freed: freed.cloned(),
        };
        let mut first = self.found.lock();
        let to_log = (self.is_loud || first.is_some()).then(|| found.clone());
        first.get_or_insert(found);
        drop(first);
        to_log.into_iter().for_each(announce);
        // SAFETY: as above.
        unsafe { probe.poison(at) }
    }
}

impl Drop for Checker {
    fn drop(&mut self) {
        self.found.get_mut().take().filter(|_| !self.is_loud).into_iter().for_each(announce);
    }
}

impl Freed {
    fn body(&self) -> Range<u64> {
        self.block.address.0..self.block.address.0 + self.block.bytes
    }

    fn is_complete(&self, context: &Context) -> bool {
        self.stamps.iter().all(|stamp| context.is_complete_after_polling(stamp))
    }

    /// Poisons it behind its work, and ahead of all that its streams queue later.
    fn poison_in_order(&mut self, home: &Home) -> Result<()> {
        let (Home { context, timeline, .. }, body, users) = (home, self.body(), self.stamps.clone());
        context.order_after(timeline, &users)?;
        // SAFETY: the stream is open and follows the block's work, and its stamp keeps the memory from reuse.
        let stamp = timeline
            .queue("poison memory", |backend, stream| unsafe { queue_poison(backend, stream, body) })?;
        self.stamps.add(stamp);
        self.is_poisoned = true;
        users
            .iter()
            .try_for_each(|user| context.timeline(user.slot).wait_for(timeline, stamp.count).map(drop))
    }
}
