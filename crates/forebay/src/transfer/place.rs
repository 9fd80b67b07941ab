//! The two ends of a copy.

use std::marker::PhantomData;

use crate::memory::Use;
use crate::{Address, AsView, AsViewMut, Pod, View, ViewMut};

/// One end of a copy, borrowed for `'a`.
#[derive(Clone, Copy)]
pub(super) struct Place<'a> {
    pub(super) address: Address,
    /// `None` for a host slice.
    pub(super) used: Option<Use<'a>>,
}

impl<'a> From<Use<'a>> for Place<'a> {
    #[inline]
    fn from(used: Use<'a>) -> Self {
        Self { address: used.span.address(), used: Some(used) }
    }
}

impl Place<'_> {
    /// The caller keeps the memory borrowed for as long as it uses the place.
    #[inline]
    pub(super) fn on_host<T>(start: *const T) -> Self {
        Self { address: Address(start as u64), used: None }
    }
}

/// What a shaped copy or a batch reads: a host slice, or a buffer or view of any space and device.
pub struct Source<'a, T> {
    pub(super) place: Place<'a>,
    pub(super) len: usize,
    borrow: PhantomData<&'a [T]>,
}

/// What a shaped copy or a batch writes: a host slice, or a buffer or view of any space and device.
pub struct Destination<'a, T> {
    pub(super) place: Place<'a>,
    pub(super) len: usize,
    borrow: PhantomData<&'a mut [T]>,
}

impl<'a, T: Pod> From<View<'a, T>> for Source<'a, T> {
    #[inline]
    fn from(view: View<'a, T>) -> Self {
        Self { place: view.span.read().into(), len: view.len(), borrow: PhantomData }
    }
}

impl<'a, V: AsView> From<&'a V> for Source<'a, V::Element> {
    #[inline]
    fn from(viewable: &'a V) -> Self {
        viewable.view().into()
    }
}

impl<'a, T: Pod> From<&'a [T]> for Source<'a, T> {
    #[inline]
    fn from(slice: &'a [T]) -> Self {
        Self { place: Place::on_host(slice.as_ptr()), len: slice.len(), borrow: PhantomData }
    }
}

impl<'a, T: Pod> From<&'a Vec<T>> for Source<'a, T> {
    fn from(vector: &'a Vec<T>) -> Self {
        vector.as_slice().into()
    }
}

impl<'a, T: Pod, const N: usize> From<&'a [T; N]> for Source<'a, T> {
    fn from(array: &'a [T; N]) -> Self {
        array.as_slice().into()
    }
}

impl<'a, T: Pod> From<ViewMut<'a, T>> for Destination<'a, T> {
    #[inline]
    fn from(view: ViewMut<'a, T>) -> Self {
        Self { place: view.span().write().into(), len: view.len(), borrow: PhantomData }
    }
}

impl<'a, V: AsViewMut> From<&'a mut V> for Destination<'a, V::Element> {
    #[inline]
    fn from(viewable: &'a mut V) -> Self {
        viewable.view_mut().into()
    }
}

impl<'a, T: Pod> From<&'a mut [T]> for Destination<'a, T> {
    #[inline]
    fn from(slice: &'a mut [T]) -> Self {
        Self { place: Place::on_host(slice.as_mut_ptr()), len: slice.len(), borrow: PhantomData }
    }
}

impl<'a, T: Pod> From<&'a mut Vec<T>> for Destination<'a, T> {
    fn from(vector: &'a mut Vec<T>) -> Self {
        vector.as_mut_slice().into()
    }
}

impl<'a, T: Pod, const N: usize> From<&'a mut [T; N]> for Destination<'a, T> {
    fn from(array: &'a mut [T; N]) -> Self {
        array.as_mut_slice().into()
    }
}
