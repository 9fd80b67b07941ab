//! One end of a raw transfer.

use std::mem::ManuallyDrop;
use std::ops::Range;
use std::sync::Arc;

use super::entry::Entry;
use super::{bad_address, index, probe};
use crate::memory::{Block, Home};
use crate::order::Stamps;
use crate::{Address, Destination, Error, MemoryKind, Pod, Result, Source, Stream, View, ViewMut};

const OPERATION: &str = "transfer at";

pub(super) enum End {
    Known(Arc<Entry>),
    Foreign(Box<Foreign>),
    /// Pageable memory of the caller's, whose bounds nobody knows.
    Host,
}

/// Memory that the caller says the device can address. Only its stream orders the work on it.
pub(super) struct Foreign {
    block: ManuallyDrop<Block>,
    _home: Arc<Home>,
}

impl Drop for Foreign {
    fn drop(&mut self) {
        self.block.move_stamps_to(&mut Stamps::default());
    }
}

/// Elements at an end.
pub(super) enum Elements<'a, T> {
    View(View<'a, T>),
    Host(*mut [T]),
}

impl End {
    /// What holds the `bytes`, not zero, at `address`. If Forebay does not know them, they are of `kind`.
    #[inline]
    pub(super) fn at(stream: &Stream, address: Address, bytes: u64, kind: MemoryKind) -> Result<Self> {
        if let Some(entry) = index::find(OPERATION, address)? {
            return Ok(Self::Known(entry));
        }
        let problem = match kind {
            _ if address.0 == 0 => "it is null",
            _ if bytes > isize::MAX as u64 || address.0.checked_add(bytes).is_none() => "the size overflows",
            MemoryKind::Pageable if probe::may_be_readable(address, bytes) => {
                return Ok(Self::Host);
            }
            MemoryKind::Pageable => {
                "it is neither a live allocation nor memory of the host's; wrap other libraries' device memory"
            }
            // A graph would not keep such memory.
            _ if stream.lane.is_some() => "Forebay does not know it; wrap it to use it in a graph",
            _ if !stream.driver().properties.has_pointers => {
                "the device has no pointers, so it uses only Forebay's memory"
            }
            _ => return Ok(Self::foreign(stream, address, bytes, kind)),
        };
        Err(bad_address(OPERATION, address, problem))
    }

    /// Both ends of a copy. If both are the host's it waits for the stream, since nothing else would order them.
    #[inline]
    pub(super) fn pair(stream: &Stream, to: (Address, u64), from: (Address, u64)) -> Result<(Self, Self)> {
        let at = |(address, bytes)| Self::at(stream, address, bytes, MemoryKind::Pageable);
        match (at(to)?, at(from)?) {
            ends @ (Self::Host, Self::Host) => stream.synchronize().map(|()| ends),
            ends => Ok(ends),
        }
    }

    /// The bytes from `address` to the end of its allocation. If Forebay knows of none, the greatest of `ends`.
    pub(super) fn extent(address: Address, ends: impl Iterator<Item = usize>) -> Result<u64> {
        Ok(match index::find(OPERATION, address)? {
            Some(entry) => entry.base.0 + entry.block().bytes - address.0,
            None => ends.max().unwrap_or(0) as u64,
        })
    }

    fn foreign(stream: &Stream, address: Address, bytes: u64, kind: MemoryKind) -> Self {
        let (timeline, context) = (Arc::clone(&stream.timeline), Arc::clone(&stream.device().context));
        let count = timeline.queued();
        let home = Arc::new(Home { timeline, context, kind, is_shared: false });
        // SAFETY: the home is kept beside the block, and the memory is the caller's promise.
        let block = unsafe { Block::in_scope(&home, address, bytes, count) };
        Self::Foreign(Box::new(Foreign { block, _home: home }))
    }

    /// The addresses that it is sure to be the end of too, if it is that of `address`.
    pub(super) fn reach(&self, address: Address) -> Range<u64> {
        match self {
            Self::Known(entry) => entry.base.0..entry.base.0 + entry.block().bytes,
            Self::Foreign(_) => 0..0,
            Self::Host => index::unknown_around(address),
        }
    }

    /// Whether it is the end of these bytes, and there are some, given its [`reach`](Self::reach).
    #[inline(always)]
    pub(super) fn holds(&self, reach: &Range<u64>, address: Address, bytes: u64) -> bool {
        reach.contains(&address.0)
            && bytes.wrapping_sub(1) < reach.end - address.0
            && (matches!(self, Self::Known(_)) || probe::may_be_readable(address, bytes))
    }

    /// The arguments are those of [`at`](Self::at).
    #[inline(always)]
    pub(super) fn elements<T: Pod>(&self, address: Address, bytes: u64) -> Result<Elements<'_, T>> {
        if align_of::<T>() > 1 && !address.0.is_multiple_of(align_of::<T>() as u64) {
            return Err(Error::invalid("copy", format!("{:#x} is not aligned for its elements", address.0)));
        }
        Ok(match self {
            Self::Known(entry) => Elements::View(View::new(entry.span(address, bytes)?)),
            Self::Foreign(foreign) => Elements::View(View::new(foreign.block.whole())),
            Self::Host => Elements::Host(std::ptr::slice_from_raw_parts_mut(
                address.0 as *mut T,
                bytes as usize / size_of::<T>(),
            )),
        })
    }
}

impl<'a, T: Pod> Elements<'a, T> {
    /// # Safety
    /// The elements may be read for `'a`.
    #[inline(always)]
    pub(super) unsafe fn source(self) -> Source<'a, T> {
        match self {
            Self::View(view) => view.into(),
            // SAFETY: the caller's promise.
            Self::Host(elements) => unsafe { &*elements }.into(),
        }
    }

    /// # Safety
    /// The elements may be written for `'a`.
    #[inline(always)]
    pub(super) unsafe fn destination(self) -> Destination<'a, T> {
        match self {
            Self::View(view) => ViewMut::new(view).into(),
            // SAFETY: the caller's promise.
            Self::Host(elements) => unsafe { &mut *elements }.into(),
        }
    }
}
