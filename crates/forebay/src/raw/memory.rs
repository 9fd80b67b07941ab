//! Raw memory as a view.

use std::fmt;
use std::sync::Arc;

use super::entry::Entry;
use super::index;
use crate::memory::Span;
use crate::{Address, AsView, AsViewMut, Export, Result, View, ViewMut};

const OPERATION: &str = "use";

/// Bytes of a raw allocation, for any operation that takes a view. [`View::cast`] gives them a type.
///
/// If the allocation is freed meanwhile, its memory is not reused until this is dropped.
pub struct Memory {
    pub(super) entry: Arc<Entry>,
    offset: u64,
    bytes: u64,
}

impl Memory {
    /// The `bytes` at `address`, which must lie in one allocation.
    ///
    /// # Safety
    /// It stands for a borrow: while it is used to write, nothing else uses those bytes, and while it is used to
    /// read, nothing writes them. If they are a [scope's](super::Loans), it is dropped before that ends.
    #[inline]
    pub unsafe fn at(address: Address, bytes: u64) -> Result<Self> {
        Self::of(index::get(OPERATION, address)?, address, bytes)
    }

    /// From `address` to the end of its allocation.
    ///
    /// # Safety
    /// As [`at`](Self::at).
    pub unsafe fn from(address: Address) -> Result<Self> {
        let entry = index::get(OPERATION, address)?;
        let bytes = entry.block().bytes - (address.0 - entry.base.0);
        Self::of(entry, address, bytes)
    }

    #[inline]
    pub(super) fn of(entry: Arc<Entry>, address: Address, bytes: u64) -> Result<Self> {
        let offset = entry.span(address, bytes)?.offset;
        Ok(Self { entry, offset, bytes })
    }

    /// Whether it belongs to an arena's scope, and so must not be kept.
    pub fn is_in_scope(&self) -> bool {
        self.entry.is_borrowed()
    }

    /// As [`Buffer::export`](crate::Buffer::export).
    pub fn export(&self) -> Result<Export> {
        Export::of(self.span())
    }

    pub(super) fn address(&self) -> Address {
        self.entry.base + self.offset
    }

    #[inline]
    pub(super) fn span(&self) -> Span<'_> {
        Span { block: self.entry.block(), offset: self.offset, bytes: self.bytes }
    }
}

impl AsView for Memory {
    type Element = u8;

    #[inline]
    fn view(&self) -> View<'_, u8> {
        View::new(self.span())
    }
}

impl AsViewMut for Memory {
    #[inline]
    fn view_mut(&mut self) -> ViewMut<'_, u8> {
        ViewMut::new(self.view())
    }
}

impl fmt::Debug for Memory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Memory({} bytes at {:#x})", self.bytes, self.address().0)
    }
}
