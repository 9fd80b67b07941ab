//! Transfers between addresses. An address that Forebay does not know is the host's, unless a call says otherwise.

use smallvec::SmallVec;

use super::end::{Elements, End};
use crate::MemoryKind::{self, Pageable};
use crate::memory::Span;
use crate::{Address, Error, Result, Stream, View, ViewMut};

/// Copies in whichever direction the addresses call for, and blocks as [`Stream::copy`] does. Each end that is
/// Forebay's must lie inside one allocation. The two may overlap.
///
/// # Safety
/// An end that Forebay does not know is valid for `bytes`, and no other thread makes a conflicting use of either.
#[inline]
pub unsafe fn copy(stream: &Stream, to: Address, from: Address, bytes: u64) -> Result<()> {
    // SAFETY: the caller's promise.
    unsafe { copy_foreign(stream, (to, Pageable), (from, Pageable), bytes) }
}

/// As [`copy`], with the kind of memory that each end is if Forebay does not know it.
///
/// # Safety
/// As [`copy`], and such an end stays valid until the copy has completed.
pub unsafe fn copy_foreign(
    stream: &Stream,
    (to, to_kind): (Address, MemoryKind),
    (from, from_kind): (Address, MemoryKind),
    bytes: u64,
) -> Result<()> {
    if bytes == 0 {
        return Ok(());
    }
    let ends = (End::at(stream, to, bytes, to_kind)?, End::at(stream, from, bytes, from_kind)?);
    let overlap = to.0.abs_diff(from.0) < bytes;
    // SAFETY: the caller's promise; ends that overlap are never borrowed apart.
    unsafe {
        match (ends.0.elements::<u8>(to, bytes)?, ends.1.elements::<u8>(from, bytes)?) {
            (Elements::Host(to), Elements::Host(from)) => {
                stream.synchronize().map(|()| to.cast::<u8>().copy_from(from.cast(), from.len()))
            }
            (Elements::View(to), Elements::View(from))
                if overlap && std::ptr::eq(to.span.block, from.span.block) =>
            {
                let (block, [to, from]) = (to.span.block, [to.span.offset, from.span.offset]);
                let hull = Span { block, offset: to.min(from), bytes: bytes + to.abs_diff(from) };
                let [to, from] = [to, from].map(|offset| (offset - hull.offset) as usize);
                stream.copy_within(&mut ViewMut::<u8>::new(View::new(hull)), from..from + bytes as usize, to)
            }
            _ if overlap => Err(Error::invalid("copy", "the ends overlap, and are not of one allocation")),
            (Elements::View(to), Elements::View(from)) => stream.copy(&mut ViewMut::new(to), &from),
            (Elements::View(to), Elements::Host(from)) => stream.upload_into(&mut ViewMut::new(to), &*from),
            (Elements::Host(to), Elements::View(from)) => stream.download_into(&mut *to, &from),
        }
    }
}

/// Sets `count` elements to the bytes of `element`.
///
/// # Safety
/// As [`copy`].
pub unsafe fn fill(stream: &Stream, to: Address, element: &[u8], count: u64) -> Result<()> {
    // SAFETY: the caller's promise.
    unsafe { fill_foreign(stream, (to, Pageable), element, count) }
}

/// As [`fill`], with the kind of memory that it is if Forebay does not know it.
///
/// # Safety
/// As [`copy_foreign`].
pub unsafe fn fill_foreign(
    stream: &Stream,
    (to, kind): (Address, MemoryKind),
    element: &[u8],
    count: u64,
) -> Result<()> {
    let overflow = Error::SizeOverflow { count: count as usize, element_bytes: element.len() };
    let bytes = count.checked_mul(element.len() as u64).ok_or(overflow)?;
    if bytes == 0 {
        return Ok(());
    }
    // The element may lie in the destination.
    let element = SmallVec::<u8, 16>::from(element);
    match End::at(stream, to, bytes, kind)?.elements(to, bytes)? {
        Elements::View(to) => stream.fill_with_bytes(ViewMut::new(to), &element),
        Elements::Host(to) => stream.synchronize().map(|()| {
            // SAFETY: the caller's promise.
            unsafe { &mut *to }.chunks_exact_mut(element.len()).for_each(|to| to.copy_from_slice(&element));
        }),
    }
}
