//! Contiguous uploads, downloads and copies.

use std::ops::RangeBounds;

use forebay_hal::cpu;

use super::place::Place;
use super::require_same_len;
use crate::memory::Span;
use crate::{AsView, AsViewMut, Buffer, Error, Pod, Result, Stream};

/// The scratch that an overlapping copy takes.
const MOST_MOVED_AT_ONCE: u64 = 32 << 20;

impl Stream {
    /// A new buffer with the elements of `source`. It returns once `source` has been read.
    pub fn upload<T: Pod>(&self, source: &[T]) -> Result<Buffer<T>> {
        let mut buffer = self.alloc(source.len())?;
        self.upload_into(&mut buffer, source).map(|()| buffer)
    }

    /// Copies `source` to a buffer. It returns once `source` has been read.
    pub fn upload_into<T: Pod>(
        &self,
        destination: &mut impl AsViewMut<Element = T>,
        source: &[T],
    ) -> Result<()> {
        let destination = destination.view_mut();
        require_same_len("upload", destination.len(), source.len())?;
        // SAFETY: the lengths agree, and the borrows are disjoint.
        unsafe {
            self.transfer_flat(
                destination.span().write().into(),
                Place::on_host(source.as_ptr()),
                destination.span().bytes,
            )
        }
    }

    /// Waits for the elements of `source`, and returns them.
    pub fn download<T: Pod>(&self, source: &impl AsView<Element = T>) -> Result<Vec<T>> {
        let (source, mut elements) = (source.view(), Vec::<T>::new());
        elements.try_reserve_exact(source.len()).map_err(|error| Error::invalid("download", error))?;
        let to = Place::on_host(elements.as_mut_ptr());
        // SAFETY: the capacity covers the span, the copy writes all of it, and any bytes are a `T`.
        unsafe {
            cpu::prefer_huge_pages(to.address, source.span.bytes);
            self.transfer_flat(to, source.span.read().into(), source.span.bytes)?;
            elements.set_len(source.len());
        }
        Ok(elements)
    }

    /// Waits for the elements of `source`, and writes them to `destination`.
    pub fn download_into<T: Pod>(
        &self,
        destination: &mut [T],
        source: &impl AsView<Element = T>,
    ) -> Result<()> {
        let source = source.view();
        require_same_len("download", destination.len(), source.len())?;
        // SAFETY: the lengths agree, the borrows are disjoint, and any bytes are a `T`.
        unsafe {
            self.transfer_flat(
                Place::on_host(destination.as_mut_ptr()),
                source.span.read().into(),
                source.span.bytes,
            )
        }
    }

    /// Copies between buffers of any spaces and devices.
    ///
    /// It only queues the copy if this stream's device can address both. Otherwise it returns once it is
    /// finished with the pageable or remote one.
    pub fn copy<T: Pod>(
        &self,
        destination: &mut impl AsViewMut<Element = T>,
        source: &impl AsView<Element = T>,
    ) -> Result<()> {
        let (destination, source) = (destination.view_mut(), source.view());
        require_same_len("copy", destination.len(), source.len())?;
        // SAFETY: the lengths agree, and the borrows are disjoint.
        unsafe { self.copy_span(destination.span(), source.span) }
    }

    /// Copies the elements in `source` to those that begin at `destination`. The two may overlap.
    pub fn copy_within<T: Pod>(
        &self,
        buffer: &mut impl AsViewMut<Element = T>,
        source: impl RangeBounds<usize>,
        destination: usize,
    ) -> Result<()> {
        let buffer = buffer.view_mut();
        let from = buffer.view().slice(source)?;
        let (to, from) =
            (buffer.view().slice(destination..destination.saturating_add(from.len()))?.span, from.span);
        let distance = to.offset.abs_diff(from.offset);
        if distance == 0 {
            return Ok(());
        }
        let step = distance.max(MOST_MOVED_AT_ONCE).min(from.bytes).max(1);
        let scratch =
            (step > distance).then(|| self.device().pool().alloc::<u8>(self, step as usize)).transpose()?;
        // Each step writes only what earlier steps, or itself, have already read.
        let steps = from.bytes.div_ceil(step);
        (0..steps)
            .map(|index| step * if to.offset < from.offset { index } else { steps - 1 - index })
            .try_for_each(|offset| {
                let bytes = step.min(from.bytes - offset);
                let [to, from] = [to, from].map(|span| Span { offset: span.offset + offset, bytes, ..span });
                // SAFETY: the buffer is borrowed exclusively, and a step without scratch is no longer than the distance.
                unsafe {
                    let Some(scratch) = scratch.as_ref().map(|scratch| Span { bytes, ..scratch.view().span })
                    else {
                        return self.copy_span(to, from);
                    };
                    self.copy_span(scratch, from).and_then(|()| self.copy_span(to, scratch))
                }
            })
    }

    /// # Safety
    /// The spans are disjoint and equally long, and the caller has borrowed `to` exclusively.
    unsafe fn copy_span(&self, to: Span<'_>, from: Span<'_>) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.transfer_flat(to.write().into(), from.read().into(), to.bytes) }
    }
}
