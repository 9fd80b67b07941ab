use std::fmt;
use std::marker::PhantomData;
use std::ops::RangeBounds;
use std::sync::Arc;

use super::{AsView, AsViewMut, Block, View, ViewMut};
use crate::pool::Shard;
use crate::{Address, Error, MemoryKind, Pod, Result};

/// More than any device holds, and small enough that rounding up cannot overflow.
const MOST_BYTES: u64 = 1 << 62;

/// Elements in the memory of some space, owned.
///
/// Any stream of its device may use it: Forebay makes each use wait for the ones that it conflicts
/// with. Dropping a pool's buffer does not wait: its memory is reused only behind all work on it.
pub struct Buffer<T> {
    block: Block,
    element: PhantomData<T>,
}

impl<T: Pod> Buffer<T> {
    /// The caller holds the shard's pool, or a buffer of the shard.
    #[inline(always)]
    pub(crate) fn allocate(shard: &Shard, len: usize) -> Result<Self> {
        let bytes = Self::checked_bytes(len)?;
        shard.require_alignment(align_of::<T>() as u64)?;
        // SAFETY: the block has just been placed, and only the buffer frees it.
        Ok(Self::over(unsafe { Block::placed(shard, bytes, shard.take(bytes)?) }))
    }

    #[inline(always)]
    pub(crate) fn checked_bytes(len: usize) -> Result<u64> {
        match (len as u64).checked_mul(size_of::<T>() as u64) {
            Some(bytes @ ..=MOST_BYTES) => Ok(bytes),
            _ => Err(Error::SizeOverflow { count: len, element_bytes: size_of::<T>() }),
        }
    }

    #[inline(always)]
    pub(super) fn over(block: Block) -> Self {
        const { assert!(size_of::<T>() > 0, "a buffer's elements must have a size") };
        Self { block, element: PhantomData }
    }

    pub(crate) fn into_block(self) -> Block {
        self.block
    }

    /// Who can address it. `None` for a default buffer.
    pub fn kind(&self) -> Option<MemoryKind> {
        self.block.home().map(|home| home.kind)
    }

    /// Names it for [reports](crate::Report), traces and errors. Only a pool's buffer that is not empty keeps a name.
    pub fn set_name(&mut self, name: &str) {
        self.block.set_name(name);
    }

    /// The same, in passing.
    pub fn named(mut self, name: &str) -> Self {
        self.set_name(name);
        self
    }

    /// Its name, if it has one.
    pub fn name(&self) -> Option<Arc<str>> {
        self.block.name()
    }

    /// Drops it for `heir`, which takes its name.
    pub(crate) fn replace_with(&mut self, heir: Self) {
        let name = self.name();
        *self = heir;
        name.iter().for_each(|name| self.set_name(name));
    }

    /// The number of elements.
    #[inline]
    pub fn len(&self) -> usize {
        self.view().len()
    }

    /// Whether there are no elements.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.block.bytes == 0
    }

    /// Where the first element is. It stays there for the buffer's life. See
    /// [`Stream::foreign`](crate::Stream::foreign) for how to use it in order.
    #[inline]
    pub fn address(&self) -> Address {
        self.block.address
    }

    /// The whole buffer, to read.
    #[inline]
    pub fn view(&self) -> View<'_, T> {
        View::new(self.block.whole())
    }

    /// The whole buffer, to write.
    #[inline]
    pub fn view_mut(&mut self) -> ViewMut<'_, T> {
        ViewMut::new(self.view())
    }

    /// Some elements, to read.
    #[inline]
    pub fn slice(&self, range: impl RangeBounds<usize>) -> Result<View<'_, T>> {
        self.view().slice(range)
    }

    /// Some elements, to write.
    #[inline]
    pub fn slice_mut(&mut self, range: impl RangeBounds<usize>) -> Result<ViewMut<'_, T>> {
        self.view_mut().slice_mut(range)
    }

    /// The elements before `middle` and the rest. Two streams can write them at the same time.
    pub fn split_at_mut(&mut self, middle: usize) -> Result<(ViewMut<'_, T>, ViewMut<'_, T>)> {
        self.view_mut().split_at_mut(middle)
    }

    /// The same bytes as another type, to read.
    pub fn cast<U: Pod>(&self) -> Result<View<'_, U>> {
        self.view().cast()
    }

    /// The same bytes as another type, to write.
    pub fn cast_mut<U: Pod>(&mut self) -> Result<ViewMut<'_, U>> {
        self.view_mut().cast_mut()
    }
}

impl<T: Pod> Default for Buffer<T> {
    /// An empty buffer, which belongs to no device.
    fn default() -> Self {
        Self::over(Block::homeless())
    }
}

impl<T: Pod> AsView for Buffer<T> {
    type Element = T;

    #[inline]
    fn view(&self) -> View<'_, T> {
        Buffer::view(self)
    }
}

impl<T: Pod> AsViewMut for Buffer<T> {
    #[inline]
    fn view_mut(&mut self) -> ViewMut<'_, T> {
        Buffer::view_mut(self)
    }
}

impl<T: Pod> fmt::Debug for Buffer<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.view().describe("Buffer", f)
    }
}
