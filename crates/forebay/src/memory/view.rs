use std::fmt;
use std::marker::PhantomData;
use std::ops::{Bound, RangeBounds};

use super::Span;
use crate::{Address, Error, Pod, Result};

/// Anything that an operation can read: a [`Buffer`](crate::Buffer), [`View`] or [`ViewMut`].
pub trait AsView {
    /// The type of the elements.
    type Element: Pod;

    /// All elements, to read.
    fn view(&self) -> View<'_, Self::Element>;
}

/// Anything that an operation can write: a [`Buffer`](crate::Buffer) or [`ViewMut`].
pub trait AsViewMut: AsView {
    /// All elements, to write.
    fn view_mut(&mut self) -> ViewMut<'_, Self::Element>;
}

/// Elements of a buffer, borrowed for reading.
#[derive(Clone, Copy)]
pub struct View<'a, T> {
    pub(crate) span: Span<'a>,
    element: PhantomData<T>,
}

impl<'a, T: Pod> View<'a, T> {
    #[inline]
    pub(crate) fn new(span: Span<'a>) -> Self {
        const { assert!(size_of::<T>() > 0, "a view's elements must have a size") };
        Self { span, element: PhantomData }
    }

    /// The number of elements.
    #[inline]
    pub fn len(&self) -> usize {
        (self.span.bytes / size_of::<T>() as u64) as usize
    }

    /// Whether there are no elements.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.span.bytes == 0
    }

    /// Where the first element is.
    #[inline]
    pub fn address(&self) -> Address {
        self.span.address()
    }

    /// Some of the elements.
    #[inline(always)]
    pub fn slice(self, range: impl RangeBounds<usize>) -> Result<Self> {
        let len = self.len();
        let start = match range.start_bound() {
            Bound::Included(&start) => start,
            Bound::Excluded(&before) => before.saturating_add(1),
            Bound::Unbounded => 0,
        };
        let end = match range.end_bound() {
            Bound::Included(&last) => last.saturating_add(1),
            Bound::Excluded(&end) => end,
            Bound::Unbounded => len,
        };
        if start > end || end > len {
            return Err(Error::OutOfBounds { start, end, len });
        }
        let bytes = |elements: usize| elements as u64 * size_of::<T>() as u64;
        Ok(Self::new(Span {
            offset: self.span.offset + bytes(start),
            bytes: bytes(end - start),
            ..self.span
        }))
    }

    /// The same bytes as another type. They must be a whole number of aligned elements.
    pub fn cast<U: Pod>(self) -> Result<View<'a, U>> {
        let (bytes, size, alignment) = (self.span.bytes, size_of::<U>() as u64, align_of::<U>() as u64);
        let name = std::any::type_name::<U>();
        if !bytes.is_multiple_of(size) {
            return Err(Error::invalid(
                "cast",
                format!("{bytes} bytes are not a whole number of {name} ({size} each)"),
            ));
        }
        if bytes > 0 && !self.address().0.is_multiple_of(alignment) {
            return Err(Error::invalid(
                "cast",
                format!("{name} must begin at a multiple of {alignment} bytes"),
            ));
        }
        Ok(View::new(self.span))
    }

    pub(super) fn describe(&self, kind: &str, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{kind}<{}>({} at {:#x})", std::any::type_name::<T>(), self.len(), self.address().0)
    }
}

/// Elements of a buffer, borrowed for writing.
///
/// Methods that narrow it consume it. Call [`view_mut`](Self::view_mut) first to keep it.
pub struct ViewMut<'a, T>(View<'a, T>);

impl<'a, T: Pod> ViewMut<'a, T> {
    /// The caller has borrowed the bytes of `view` exclusively.
    #[inline]
    pub(crate) fn new(view: View<'a, T>) -> Self {
        Self(view)
    }

    #[inline]
    pub(crate) fn span(&self) -> Span<'a> {
        self.0.span
    }

    /// The number of elements.
    #[inline]
    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// Whether there are no elements.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Where the first element is.
    #[inline]
    pub fn address(&self) -> Address {
        self.0.address()
    }

    /// All elements, to read.
    #[inline]
    pub fn view(&self) -> View<'_, T> {
        self.0
    }

    /// All elements, for a shorter time.
    #[inline]
    pub fn view_mut(&mut self) -> ViewMut<'_, T> {
        Self(self.0)
    }

    /// Some of the elements.
    #[inline(always)]
    pub fn slice_mut(self, range: impl RangeBounds<usize>) -> Result<Self> {
        self.0.slice(range).map(Self)
    }

    /// The elements before `middle` and the rest. Two streams can write them at the same time.
    #[inline(always)]
    pub fn split_at_mut(self, middle: usize) -> Result<(Self, Self)> {
        Ok((Self(self.0.slice(..middle)?), Self(self.0.slice(middle..)?)))
    }

    /// The same bytes as another type. They must be a whole number of aligned elements.
    pub fn cast_mut<U: Pod>(self) -> Result<ViewMut<'a, U>> {
        self.0.cast().map(ViewMut)
    }
}

impl<T: Pod> AsView for View<'_, T> {
    type Element = T;

    #[inline]
    fn view(&self) -> View<'_, T> {
        *self
    }
}

impl<T: Pod> AsView for ViewMut<'_, T> {
    type Element = T;

    #[inline]
    fn view(&self) -> View<'_, T> {
        self.0
    }
}

impl<T: Pod> AsViewMut for ViewMut<'_, T> {
    #[inline]
    fn view_mut(&mut self) -> ViewMut<'_, T> {
        ViewMut(self.0)
    }
}

impl<T: Pod> fmt::Debug for View<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.describe("View", f)
    }
}

impl<T: Pod> fmt::Debug for ViewMut<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.describe("ViewMut", f)
    }
}
