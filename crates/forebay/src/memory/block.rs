//! The untyped memory under a buffer.

use std::mem::ManuallyDrop;
use std::ptr::NonNull;

use forebay_hal::Address;
use forebay_heap::BlockId;

use crate::order::{Access, Usage};
use crate::pool::{Placed, Shard};

pub(crate) struct Block {
    pub(crate) address: Address,
    pub(crate) bytes: u64,
    /// `None` exactly when `bytes` is zero. A pool keeps its shards until their last block is freed,
    /// which spares every allocation a reference count.
    shard: Option<NonNull<Shard>>,
    id: BlockId,
    /// It moves into the free, which keeps the inlined part of a drop to one call.
    pub(crate) usage: ManuallyDrop<Usage>,
}

// SAFETY: the pointer is a shared reference to a `Shard`, which is `Sync`.
unsafe impl Send for Block {}
// SAFETY: as above.
unsafe impl Sync for Block {}

impl Block {
    #[inline]
    pub(crate) fn empty() -> Self {
        Self {
            address: Address(0),
            bytes: 0,
            shard: None,
            id: BlockId(0),
            usage: ManuallyDrop::new(Usage::after(0)),
        }
    }

    /// # Safety
    /// `shard` has just placed this block for `bytes`, and nothing else will free it.
    #[inline]
    pub(crate) unsafe fn placed(shard: &Shard, bytes: u64, placed: Placed) -> Self {
        let Placed { id, start, count } = placed;
        Self {
            address: Address(start),
            bytes,
            shard: Some(shard.into()),
            id,
            usage: ManuallyDrop::new(Usage::after(count)),
        }
    }

    #[inline]
    pub(crate) fn shard(&self) -> Option<&Shard> {
        // SAFETY: this block is live, so its shard is.
        self.shard.map(|shard| unsafe { shard.as_ref() })
    }

    #[inline]
    pub(crate) fn whole(&self) -> Span<'_> {
        Span { block: self, offset: 0, bytes: self.bytes }
    }
}

impl Drop for Block {
    #[inline(always)]
    fn drop(&mut self) {
        // An empty block is never used, so its usage owns nothing.
        let Some(shard) = self.shard else { return };
        // SAFETY: the block came from this shard, and neither it nor its usage is touched again.
        unsafe {
            let (used, others) = ManuallyDrop::take(&mut self.usage).finish();
            Shard::free(shard, self.id, self.address.0, self.bytes, used, others);
        }
    }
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
        Use { span: self, writes: false }
    }

    #[inline]
    pub(crate) fn write(self) -> Use<'a> {
        Use { span: self, writes: true }
    }
}

/// A span that an operation reads or writes. Public only because [`Uses`](crate::Uses) names it.
#[derive(Clone, Copy)]
pub struct Use<'a> {
    pub(crate) span: Span<'a>,
    writes: bool,
}

impl Use<'_> {
    #[inline]
    pub(crate) fn access(&self) -> Access {
        let Span { block, offset, bytes } = self.span;
        Access { bytes: offset..offset + bytes, is_whole: bytes == block.bytes, writes: self.writes }
    }
}
