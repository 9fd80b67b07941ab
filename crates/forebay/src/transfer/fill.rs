//! Setting elements to a value, and checking that they have it.

use forebay_hal::{Axis, Pattern, ShapedCopy, Unit, cpu};

use super::place::Place;
use super::route::Route;
use crate::memory::Span;
use crate::monitor::Label;
use crate::{AsView, AsViewMut, Buffer, Error, Pod, Result, Stream, ViewMut};

/// The narrowest native pattern that repeats to `element`, if `span` is aligned for it.
fn native_pattern(element: &[u8], span: Span<'_>) -> Option<Pattern> {
    let repeats = |&width: &usize| element.chunks(width).all(|part| Some(part) == element.get(..width));
    let width = [1, 2, 4].into_iter().find(repeats)?;
    Pattern::new(&element[..width]).filter(|pattern| span.address().0.is_multiple_of(pattern.width()))
}

impl Stream {
    /// Allocates `len` elements and sets every byte to zero.
    pub fn alloc_zeroed<T: Pod>(&self, len: usize) -> Result<Buffer<T>> {
        let mut buffer = self.alloc(len)?;
        self.zero(&mut buffer).map(|()| buffer)
    }

    /// Sets every byte to zero.
    pub fn zero<T: Pod>(&self, destination: &mut impl AsViewMut<Element = T>) -> Result<()> {
        self.fill(destination, T::zeroed())
    }

    /// Sets every element to `value`. It only queues that, unless the memory is pageable.
    pub fn fill<T: Pod>(&self, destination: &mut impl AsViewMut<Element = T>, value: T) -> Result<()> {
        self.fill_with_bytes(destination.view_mut().cast_mut()?, bytemuck::bytes_of(&value))
    }

    /// The destination is a whole number of elements.
    pub(crate) fn fill_with_bytes(&self, destination: ViewMut<'_, u8>, element: &[u8]) -> Result<()> {
        let (to, size) = (destination.span(), element.len() as u64);
        let (Some(home), false) = (to.block.home(), destination.is_empty()) else { return Ok(()) };
        self.driver().require_same("fill", &home.timeline.driver)?;
        let place = Place::from(to.write());
        // SAFETY: each access lies in the span, which is borrowed exclusively and aligned for any pattern.
        unsafe {
            match native_pattern(element, to) {
                Some(pattern) if self.route(&place, &place)? == Route::OnDevice => {
                    let (start, bytes) = (to.address(), to.bytes);
                    self.enqueue(Label::other("fill", bytes), &[to.write()], move |backend, stream| {
                        backend.fill(stream, start, bytes, pattern)
                    })
                }
                Some(pattern) => {
                    self.wait_on_host(&[&place]).map(|()| cpu::fill(to.address(), to.bytes, pattern))
                }
                None => {
                    let (first, rest) =
                        (Span { bytes: size, ..to }, Axis { len: to.bytes / size - 1, to: size, from: 0 });
                    self.transfer_flat(first.write().into(), Place::on_host(element.as_ptr()), size)?;
                    let repeat =
                        ShapedCopy::new(to.address() + size, to.address(), Unit::Bytes(size), [rest]);
                    if rest.len == 0 { Ok(()) } else { self.transfer(place, first.read().into(), &repeat) }
                }
            }
        }
    }

    /// Queues adding, to the one element of `counter`, the number of elements of `source` whose bits
    /// differ from those of `value`. Elements are aligned, and have one, two or four bytes. The device
    /// must be able to address both buffers.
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
        let uses = [counter.span().write(), from.read()];
        let (counter, start, bytes) = (counter.address(), from.address(), from.bytes);
        if bytes == 0 {
            return Ok(());
        }
        match self.route(&uses[0].into(), &uses[1].into())? {
            Route::OnDevice => {
                // SAFETY: both spans are aligned, and both accesses are ordered.
                self.enqueue(Label::other(OPERATION, bytes), &uses, move |backend, stream| unsafe {
                    backend.count_differences(stream, counter, start, bytes, pattern)
                })
            }
            _ => {
                Err(Error::invalid(OPERATION, format!("{} cannot address both buffers", self.driver().name)))
            }
        }
    }
}
