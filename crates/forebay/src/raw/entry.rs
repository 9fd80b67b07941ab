//! A raw allocation that has been looked up.

use std::ptr::NonNull;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use smallvec::SmallVec;

use super::{SpaceKind, bad_address};
use crate::memory::{Block, Home, Span};
use crate::order::{Access, Timeline};
use crate::pool::PoolCore;
use crate::slots::Slot;
use crate::{Address, Error, Result, Stream};

pub(super) struct Entry {
    pub(super) base: Address,
    block: Holding,
    pub(super) pool: Weak<PoolCore>,
    /// Whether it may lie inside another raw allocation, as lent memory and the parts of an arena may.
    pub(super) is_inner: bool,
    /// `None` until it has been given one.
    name: Mutex<Option<Arc<str>>>,
    /// The streams whose work at the time of the free may use it.
    users: Mutex<SmallVec<Slot, 4>>,
}

enum Holding {
    Owned(Block),
    /// A scope's, which outlives the entry.
    Borrowed(NonNull<Block>),
}

// SAFETY: the pointer is a shared reference to a `Block`, which is `Sync`.
unsafe impl Send for Holding {}
// SAFETY: as above.
unsafe impl Sync for Holding {}

impl Drop for Entry {
    fn drop(&mut self) {
        if let (Holding::Owned(block), Some(_)) = (&mut self.block, self.name.get_mut()) {
            block.mark_listed();
        }
    }
}

impl Entry {
    /// The block is not empty.
    pub(super) fn owning(block: Block, pool: Option<&Arc<PoolCore>>) -> Arc<Self> {
        Self::new(Holding::Owned(block), pool)
    }

    /// # Safety
    /// The block is not empty, and outlives the entry.
    pub(super) unsafe fn borrowing(block: &Block, pool: &Arc<PoolCore>) -> Arc<Self> {
        Self::new(Holding::Borrowed(block.into()), Some(pool))
    }

    fn new(block: Holding, pool: Option<&Arc<PoolCore>>) -> Arc<Self> {
        let (base, name, users) = Default::default();
        let weak = pool.map(Arc::downgrade).unwrap_or_default();
        let mut entry = Self { base, block, pool: weak, is_inner: false, name, users };
        entry.base = entry.block().address;
        *entry.name.get_mut() = entry.block().name();
        entry.is_inner =
            entry.block().shard().is_none() || pool.is_some_and(|pool| pool.space == SpaceKind::Lent);
        Arc::new(entry)
    }

    #[inline]
    pub(super) fn block(&self) -> &Block {
        match &self.block {
            Holding::Owned(block) => block,
            // SAFETY: the promise of `borrowing`.
            Holding::Borrowed(block) => unsafe { block.as_ref() },
        }
    }

    pub(super) fn home(&self) -> &Home {
        self.block().home().expect("a block with bytes has a home")
    }

    pub(super) fn name(&self) -> Option<Arc<str>> {
        self.name.lock().clone()
    }

    pub(super) fn set_name(&self, name: &str) {
        let mut known = self.name.lock();
        self.block().list_as(name);
        *known = Some(name.into());
    }

    pub(super) fn is_borrowed(&self) -> bool {
        matches!(self.block, Holding::Borrowed(_))
    }

    #[inline]
    pub(super) fn holds(&self, address: Address) -> bool {
        address.0.wrapping_sub(self.base.0) < self.block().bytes
    }

    /// The entry holds `address`.
    #[inline]
    pub(super) fn span(&self, address: Address, bytes: u64) -> Result<Span<'_>> {
        let (block, offset) = (self.block(), address.0 - self.base.0);
        if bytes > block.bytes - offset {
            let [start, end, len] =
                [offset, offset.saturating_add(bytes), block.bytes].map(|bytes| bytes as usize);
            return Err(Error::OutOfBounds { start, end, len });
        }
        Ok(Span { block, offset, bytes })
    }

    /// Fails unless `address` is what an allocation that can be freed returned.
    pub(super) fn require_base(&self, operation: &'static str, address: Address) -> Result<()> {
        let problem = match address.0 - self.base.0 {
            _ if self.is_borrowed() => "it belongs to an arena's scope, and ends with that".to_owned(),
            0 => return Ok(()),
            offset => format!("it is {offset} bytes into the allocation at {:#x}", self.base.0),
        };
        Err(bad_address(operation, address, problem))
    }

    pub(super) fn add_user(&self, operation: &'static str, stream: &Stream) -> Result<()> {
        stream.driver().require_same(operation, &self.home().timeline.driver)?;
        let mut users = self.users.lock();
        if !users.contains(&stream.timeline.slot) {
            users.push(stream.timeline.slot);
        }
        Ok(())
    }

    /// Keeps the memory from reuse until all that its home and its users have queued so far has completed.
    pub(super) fn stamp_users(&self) {
        let home = self.home();
        self.stamp(&home.timeline);
        self.users.lock().iter().for_each(|&slot| self.stamp(home.context.timeline(slot)));
    }

    /// Makes later uses follow all that is queued on `timeline` so far.
    pub(super) fn stamp(&self, timeline: &Timeline) {
        let (block, home) = (self.block(), self.home().timeline.slot);
        let count = timeline.past_unseen_work(timeline.queued());
        if timeline.slot == home {
            return block.usage.correct(true, count);
        }
        let access = Access { bytes: 0..block.bytes, is_whole: false, writes: true, is_hull: true };
        block.usage.record(home, &access, timeline.stamp(count), false);
    }
}
