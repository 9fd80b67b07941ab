//! Uploads, downloads, copies and fills.

use forebay_hal::Pattern;

use crate::memory::{Span, Use};
use crate::{AsView, AsViewMut, Buffer, Error, Pod, Result, Stream};

fn require_same_len(operation: &'static str, destination: usize, from: usize) -> Result<()> {
    if destination == from { Ok(()) } else { Err(Error::LengthMismatch { operation, destination, from }) }
}

/// The narrowest native pattern that repeats to `element`, if `span` is aligned for it.
fn native_pattern(element: &[u8], span: Span<'_>) -> Option<Pattern> {
    let repeats = |&width: &usize| element.chunks(width).all(|part| Some(part) == element.get(..width));
    let width = [1, 2, 4].into_iter().find(repeats)?;
    Pattern::new(&element[..width]).filter(|pattern| span.address().0.is_multiple_of(pattern.width()))
}

impl Stream {
    /// Allocates `len` elements and queues setting every byte to zero.
    pub fn alloc_zeroed<T: Pod>(&self, len: usize) -> Result<Buffer<T>> {
        let mut buffer = self.alloc(len)?;
        self.fill(&mut buffer, T::zeroed()).map(|()| buffer)
    }

    /// A new buffer with the elements of `source`. It returns once `source` has been read.
    pub fn upload<T: Pod>(&self, source: &[T]) -> Result<Buffer<T>> {
        let mut buffer = self.alloc(source.len())?;
        self.upload_into(&mut buffer, source).map(|()| buffer)
    }

    /// Copies `source` to the device. It returns once `source` has been read.
    pub fn upload_into<T: Pod>(
        &self,
        destination: &mut impl AsViewMut<Element = T>,
        source: &[T],
    ) -> Result<()> {
        let destination = destination.view_mut();
        require_same_len("upload", destination.len(), source.len())?;
        let to = destination.span();
        // SAFETY: the lengths agree, and the write is ordered.
        self.transfer("upload", &[to.write()], |backend| unsafe {
            backend.upload(self.handle, to.address(), bytemuck::cast_slice(source))
        })
    }

    /// Waits for the elements of `source`, and returns them.
    pub fn download<T: Pod>(&self, source: &impl AsView<Element = T>) -> Result<Vec<T>> {
        let source = source.view();
        let mut elements = Vec::<T>::new();
        elements.try_reserve_exact(source.len()).map_err(|error| Error::invalid("download", error))?;
        // SAFETY: the capacity covers the span, the download writes all of it, and any bytes are a `T`.
        unsafe {
            self.download_to(elements.as_mut_ptr().cast(), source.span)?;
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
        // SAFETY: the lengths agree, and any bytes are a `T`.
        unsafe { self.download_to(destination.as_mut_ptr().cast(), source.span) }
    }

    /// # Safety
    /// `destination` is valid for as many bytes as `from` has.
    unsafe fn download_to(&self, destination: *mut u8, from: Span<'_>) -> Result<()> {
        // SAFETY: the caller's promise; the read is ordered.
        self.transfer("download", &[from.read()], |backend| unsafe {
            backend.download(self.handle, destination, from.address(), from.bytes)
        })
    }

    /// Queues a copy within the device.
    pub fn copy<T: Pod>(
        &self,
        destination: &mut impl AsViewMut<Element = T>,
        source: &impl AsView<Element = T>,
    ) -> Result<()> {
        let (destination, source) = (destination.view_mut(), source.view());
        require_same_len("copy", destination.len(), source.len())?;
        self.copy_span(destination.span(), source.span)
    }

    /// The spans are disjoint and equally long, and the caller has borrowed `to` exclusively.
    fn copy_span(&self, to: Span<'_>, from: Span<'_>) -> Result<()> {
        // SAFETY: as above; both accesses are ordered.
        self.transfer("copy", &[to.write(), from.read()], |backend| unsafe {
            backend.copy(self.handle, to.address(), from.address(), to.bytes)
        })
    }

    /// Queues setting every element to `value`.
    pub fn fill<T: Pod>(&self, destination: &mut impl AsViewMut<Element = T>, value: T) -> Result<()> {
        let mut destination = destination.view_mut();
        let to = destination.span();
        if let Some(pattern) = native_pattern(bytemuck::bytes_of(&value), to) {
            // SAFETY: the span is aligned for the pattern, and the write is ordered.
            return self.transfer("fill", &[to.write()], |backend| unsafe {
                backend.fill(self.handle, to.address(), to.bytes, pattern)
            });
        }
        if destination.is_empty() {
            return Ok(());
        }
        self.upload_into(&mut destination.view_mut().slice_mut(..1)?, &[value])?;
        let mut filled = size_of::<T>() as u64;
        while filled < to.bytes {
            let bytes = filled.min(to.bytes - filled);
            self.copy_span(Span { offset: to.offset + filled, bytes, ..to }, Span { bytes, ..to })?;
            filled += bytes;
        }
        Ok(())
    }

    /// Queues adding, to the one element of `counter`, the number of elements of `source` whose bits
    /// differ from those of `value`. Elements are aligned, and have one, two or four bytes.
    pub fn count_differences<T: Pod>(
        &self,
        counter: &mut impl AsViewMut<Element = u64>,
        source: &impl AsView<Element = T>,
        value: T,
    ) -> Result<()> {
        const OPERATION: &str = "compare";
        let (counter, from) = (counter.view_mut(), source.view().span);
        if counter.len() != 1 {
            return Err(Error::invalid(
                OPERATION,
                format!("the counter has {} elements, not one", counter.len()),
            ));
        }
        let pattern = Pattern::new(bytemuck::bytes_of(&value))
            .filter(|pattern| from.address().0.is_multiple_of(pattern.width()))
            .ok_or_else(|| {
                Error::invalid(OPERATION, "elements must be aligned, and have one, two or four bytes")
            })?;
        // SAFETY: both spans are aligned, and both accesses are ordered.
        self.transfer(OPERATION, &[from.read(), counter.span().write()], |backend| unsafe {
            backend.count_differences(self.handle, counter.address(), from.address(), from.bytes, pattern)
        })
    }

    /// Makes `call` unless the first of `uses` is empty, which drivers refuse.
    fn transfer(
        &self,
        operation: &'static str,
        uses: &[Use<'_>],
        call: impl FnOnce(&dyn forebay_hal::Backend) -> forebay_hal::Result<()>,
    ) -> Result<()> {
        match uses[0].span.bytes {
            0 => Ok(()),
            bytes => self.enqueue(operation, bytes, uses, call),
        }
    }
}
