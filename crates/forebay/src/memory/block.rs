//! The untyped memory under a buffer.

use std::mem::ManuallyDrop;
use std::ptr::NonNull;
use std::sync::Arc;

use forebay_hal::Address;
use forebay_heap::BlockId;
use parking_lot::Mutex;

use super::Home;
use super::loan::Loan;
use crate::Result;
use crate::order::{Access, OtherUses, Stamps, Usage};
use crate::pool::{LISTED, Placed, Shard};
use crate::slots::Slot;

/// The id of a block whose home is a [`Loan`]. No heap gives out this one.
pub(crate) const ON_LOAN: BlockId = BlockId(u32::MAX);

/// The id of a block in an arena's scope, which the scope ends without dropping it.
const IN_SCOPE: BlockId = BlockId(u32::MAX - 1);

pub(crate) struct Block {
    pub(crate) address: Address,
    pub(crate) bytes: u64,
    /// It points to the whole shard or loan, and is `None` only in a default buffer. A pool keeps its shards
    /// until their last block is freed, which spares every allocation a reference count.
    home: Option<NonNull<Home>>,
    id: BlockId,
    /// It moves into the free, which keeps the inlined part of a drop to one call.
    pub(crate) usage: ManuallyDrop<Usage>,
}

// SAFETY: the pointer is a shared reference to a `Shard`, which is `Sync`, or owns a `Loan`, which is
// `Send` and shares only its `Home`.
unsafe impl Send for Block {}
// SAFETY: as above.
unsafe impl Sync for Block {}

impl Block {
    #[inline]
    pub(crate) fn homeless() -> Self {
        Self {
            address: Address(0),
            bytes: 0,
            home: None,
            id: BlockId(0),
            usage: ManuallyDrop::new(Usage::after(0)),
        }
    }

    /// # Safety
    /// `shard` has just placed this block for `bytes`, and nothing else will free it.
    #[inline]
    pub(crate) unsafe fn placed(shard: &Shard, bytes: u64, placed: Placed) -> Self {
        let (Placed { id, start, count }, home) = (placed, Some(NonNull::from(shard).cast()));
        Self { address: Address(start), bytes, home, id, usage: ManuallyDrop::new(Usage::after(count)) }
    }

    /// Work that is already queued on the loan's stream may use the memory.
    pub(super) fn on_loan(loan: Loan, address: Address, bytes: u64) -> Self {
        let timeline = &loan.home.timeline;
        let usage = ManuallyDrop::new(Usage::after(timeline.past_unseen_work(timeline.queued())));
        Self {
            address,
            bytes,
            home: Some(NonNull::from(Box::leak(Box::new(loan))).cast()),
            id: ON_LOAN,
            usage,
        }
    }

    /// Earlier users of the memory are covered by `count` on the timeline of `home`.
    ///
    /// # Safety
    /// `home` and the memory outlive the block, and no other live block has any of that memory.
    #[inline(always)]
    pub(crate) unsafe fn in_scope(
        home: &Home,
        address: Address,
        bytes: u64,
        count: u64,
    ) -> ManuallyDrop<Self> {
        let (home, usage) = (Some(NonNull::from(home)), ManuallyDrop::new(Usage::after(count)));
        ManuallyDrop::new(Self { address, bytes, home, id: IN_SCOPE, usage })
    }

    pub(crate) fn is_in_scope(&self) -> bool {
        self.id == IN_SCOPE
    }

    /// Leaves a block that is being dropped to the graphs that use it, or else returns `others`.
    ///
    /// # Safety
    /// The arguments are the parts of that block.
    #[inline]
    pub(crate) unsafe fn offer_to_graphs(
        home: NonNull<Home>,
        id: BlockId,
        start: u64,
        bytes: u64,
        used: u64,
        others: OtherUses,
    ) -> Option<OtherUses> {
        let Some(keeper) = others.keeper() else { return Some(others) };
        let usage = ManuallyDrop::new(Usage::resume(used, others));
        *keeper.orphan.lock() = Some(Self { address: Address(start), bytes, home: Some(home), id, usage });
        None
    }

    /// Adds the stamps that cover all work on it to `stamps`, and forgets that work. The caller must keep the
    /// memory from reuse until those have completed.
    pub(crate) fn move_stamps_to(&mut self, stamps: &mut Stamps) {
        let (used, others) = std::mem::replace(&mut *self.usage, Usage::after(0)).finish();
        let Some(home) = self.home() else { return };
        let (count, elsewhere) = home.final_stamps(used, &others);
        stamps.extend(elsewhere.iter().chain([home.timeline.stamp(count)]));
    }

    #[inline]
    pub(crate) fn home(&self) -> Option<&Home> {
        // SAFETY: this block is live, so its home is.
        self.home.map(|home| unsafe { home.as_ref() })
    }

    /// `None` unless it came from a pool.
    pub(crate) fn shard(&self) -> Option<&Shard> {
        // SAFETY: the home of any other block is a live shard.
        self.home
            .filter(|_| self.id != ON_LOAN && self.id != IN_SCOPE)
            .map(|home| unsafe { home.cast().as_ref() })
    }

    /// Only a pool's blocks that have bytes keep a name.
    pub(crate) fn set_name(&mut self, name: &str) {
        self.list_as(name);
        self.mark_listed();
    }

    /// [`mark_listed`](Self::mark_listed) must follow before it is dropped.
    pub(crate) fn list_as(&self, name: &str) {
        if let Some(shard) = self.shard().filter(|_| self.bytes > 0) {
            shard.inspector.set_name(self.address, self.bytes, name);
        }
    }

    pub(crate) fn mark_listed(&mut self) {
        // The ids of blocks that are no pool's have that bit already.
        self.id.0 |= LISTED;
    }

    pub(crate) fn name(&self) -> Option<Arc<str>> {
        self.shard().filter(|_| self.id.0 & LISTED != 0 && self.bytes > 0)?.inspector.name_of(self.address)
    }

    #[inline]
    pub(crate) fn whole(&self) -> Span<'_> {
        Span { block: self, offset: 0, bytes: self.bytes }
    }
}

impl Drop for Block {
    #[inline(always)]
    fn drop(&mut self) {
        // A homeless block is never used, so its usage owns nothing.
        let Some(home) = self.home else { return };
        // SAFETY: the id says what the home is, and neither the block nor its usage is touched again.
        unsafe {
            let (used, others) = ManuallyDrop::take(&mut self.usage).finish();
            if self.id == ON_LOAN {
                return Loan::end(home.cast(), self.address.0, self.bytes, used, others);
            }
            Shard::free(home.cast(), self.id, self.address.0, self.bytes, used, others);
        }
    }
}

/// What the graphs that use a block share. The block moves in here if its buffer is dropped before they are.
#[derive(Default)]
pub(crate) struct Keeper {
    pub(crate) orphan: Mutex<Option<Block>>,
}

/// Some bytes of a block.
#[derive(Clone, Copy)]
pub(crate) struct Span<'a> {
    pub(crate) block: &'a Block,
    pub(crate) offset: u64,
    pub(crate) bytes: u64,
}

impl<'a> Span<'a> {
    #[inline]
    pub(crate) fn address(self) -> Address {
        self.block.address + self.offset
    }

    #[inline]
    pub(crate) fn read(self) -> Use<'a> {
        Use { span: self, writes: false, is_hull: false }
    }

    #[inline]
    pub(crate) fn write(self) -> Use<'a> {
        Use { span: self, writes: true, is_hull: false }
    }
}

/// A span that an operation reads or writes. Public only because [`Uses`](crate::Uses) names it.
#[derive(Clone, Copy)]
pub struct Use<'a> {
    pub(crate) span: Span<'a>,
    pub(crate) writes: bool,
    /// Whether the span also covers bytes that the operation has not borrowed.
    is_hull: bool,
}

impl Use<'_> {
    #[inline]
    pub(crate) fn access(&self) -> Access {
        let Self { span: Span { block, offset, bytes }, writes, is_hull } = *self;
        Access { bytes: offset..offset + bytes, is_whole: bytes == block.bytes && !is_hull, writes, is_hull }
    }

    #[inline]
    pub(crate) fn addresses(&self) -> std::ops::Range<u64> {
        self.span.address().0..self.span.address().0 + self.span.bytes
    }

    /// The same kind of use of several parts of the same block, which all lie in `addresses`.
    pub(crate) fn over_hull(self, addresses: std::ops::Range<Address>) -> Self {
        let (offset, bytes) =
            (addresses.start.0 - self.span.block.address.0, addresses.end.0 - addresses.start.0);
        Self { span: Span { offset, bytes, ..self.span }, is_hull: true, ..self }
    }

    /// Blocks until the host may make this use.
    pub(crate) fn wait_on_host(&self) -> Result<()> {
        let Some(home) = self.span.block.home().filter(|_| self.span.bytes > 0) else { return Ok(()) };
        home.timeline.driver.permit("wait for a buffer")?;
        let mut stamps = Stamps::default();
        self.span.block.usage.dependencies(home.timeline.slot, Slot::MAX, &self.access(), &mut stamps);
        home.context.synchronize(&stamps)
    }
}
