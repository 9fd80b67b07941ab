//! What a host kernel can be given, and the part of it that each of its calls gets.

use std::ops::Range;
use std::ptr::NonNull;
use std::sync::atomic::{AtomicI32, AtomicI64, AtomicU32, AtomicU64};

use crate::foreign::{UseList, for_tuples};
use crate::{AsView, AsViewMut, Error, Pod, Result};

/// The buffers of a host kernel: a tuple of any of these. Plain values go into the closure by `move`.
///
/// | Argument | What each call gets |
/// |---|---|
/// | `&` of a buffer or view | `&[T]`, all of it |
/// | `&mut` of one | `&mut [T]`, the elements of the call's items. Each item has equally many. |
/// | [`Atomic`] | A slice of atomics, all of it |
/// | [`&ErrorLog`](crate::ErrorLog) | A [`Reporter`](crate::Reporter) |
pub trait HostArguments<'a> {
    #[doc(hidden)]
    type Lent: Lent;

    #[doc(hidden)]
    fn lend(self, items: usize, list: &mut UseList<'a>) -> Result<Self::Lent>;
}

/// Arguments that have left their borrows behind, to wait in a stream.
pub trait Lent: Send + Sync + 'static {
    type Part<'p>;

    /// # Safety
    /// The uses are ordered now, `items` are among the kernel's, and no other live part has any of them.
    unsafe fn part(&self, items: Range<usize>) -> Self::Part<'_>;
}

/// A buffer of 32- or 64-bit integers that all items write, such as a histogram.
#[derive(Debug)]
pub struct Atomic<'a, V>(pub &'a mut V);

pub struct Whole<T>(NonNull<[T]>);
pub struct Divided<T>(Whole<T>, usize);

// SAFETY: it stands for a slice, and the stream's order stands for the borrow.
unsafe impl<T: Sync> Send for Whole<T> {}
// SAFETY: as above.
unsafe impl<T: Sync> Sync for Whole<T> {}

impl<T: Sync + 'static> Lent for Whole<T> {
    type Part<'p> = &'p [T];

    unsafe fn part(&self, _: Range<usize>) -> &[T] {
        // SAFETY: the caller's promise.
        unsafe { self.0.as_ref() }
    }
}

impl<T: Send + Sync + 'static> Lent for Divided<T> {
    type Part<'p> = &'p mut [T];

    unsafe fn part(&self, items: Range<usize>) -> &mut [T] {
        let Self(Whole(all), each) = *self;
        // SAFETY: the caller's promise; each item has `each` elements.
        unsafe {
            std::slice::from_raw_parts_mut(all.cast().add(items.start * each).as_ptr(), items.len() * each)
        }
    }
}

impl<'a, V: AsView<Element: Sync>> HostArguments<'a> for &'a V {
    type Lent = Whole<V::Element>;

    fn lend(self, _: usize, list: &mut UseList<'a>) -> Result<Self::Lent> {
        let span = self.view().span;
        list.push(span.read());
        span.on_host(false).map(Whole)
    }
}

impl<'a, V: AsViewMut<Element: Send + Sync>> HostArguments<'a> for &'a mut V {
    type Lent = Divided<V::Element>;

    fn lend(self, items: usize, list: &mut UseList<'a>) -> Result<Self::Lent> {
        let view = self.view_mut();
        if items > 0 && !view.len().is_multiple_of(items) {
            let problem = format!(
                "{} elements cannot be shared out among {items} items; slice them, or use `Atomic`",
                view.len()
            );
            return Err(Error::invalid(super::host::OPERATION, problem));
        }
        list.push(view.span().write());
        Ok(Divided(Whole(view.span().on_host(false)?), view.len() / items.max(1)))
    }
}

pub trait HasAtomic: Pod {
    type Atomic: Sync + 'static;
}

macro_rules! atomics {
    ($($integer:ty: $atomic:ty),*) => {$(
        impl HasAtomic for $integer {
            type Atomic = $atomic;
        }
        const _: () = assert!(align_of::<$integer>() == align_of::<$atomic>());
    )*};
}
atomics!(u32: AtomicU32, i32: AtomicI32, u64: AtomicU64, i64: AtomicI64);

impl<'a, V: AsViewMut<Element: HasAtomic>> HostArguments<'a> for Atomic<'a, V> {
    type Lent = Whole<<V::Element as HasAtomic>::Atomic>;

    fn lend(self, _: usize, list: &mut UseList<'a>) -> Result<Self::Lent> {
        let span = self.0.view_mut().span();
        list.push(span.write());
        span.on_host(false).map(Whole)
    }
}

impl Lent for () {
    type Part<'p> = ();

    unsafe fn part(&self, _: Range<usize>) {}
}

impl<'a> HostArguments<'a> for () {
    type Lent = ();

    fn lend(self, _: usize, _: &mut UseList<'a>) -> Result<()> {
        Ok(())
    }
}

macro_rules! tuple {
    ($($item:ident)+) => {
        #[expect(non_snake_case, reason = "the type names double as variable names")]
        impl<$($item: Lent),+> Lent for ($($item,)+) {
            type Part<'p> = ($($item::Part<'p>,)+);

            unsafe fn part(&self, items: Range<usize>) -> Self::Part<'_> {
                let ($($item,)+) = self;
                // SAFETY: the caller's promise.
                unsafe { ($($item.part(items.clone()),)+) }
            }
        }

        #[expect(non_snake_case, reason = "the type names double as variable names")]
        impl<'a, $($item: HostArguments<'a>),+> HostArguments<'a> for ($($item,)+) {
            type Lent = ($($item::Lent,)+);

            fn lend(self, items: usize, list: &mut UseList<'a>) -> Result<Self::Lent> {
                let ($($item,)+) = self;
                Ok(($($item.lend(items, list)?,)+))
            }
        }
    };
}
for_tuples!(tuple);
