//! What a compiled kernel can be given.

use forebay_hal::{Memory, Parameters, Passing};

use crate::foreign::{UseList, for_tuples};
use crate::memory::Use;
use crate::{AsView, AsViewMut, Pod, Uses};

/// The arguments of a launch, in the order of the kernel's parameters: a tuple of any of these.
///
/// | Argument | Parameter |
/// |---|---|
/// | `&` or `&mut` of a buffer or view | A pointer, which the kernel reads or also writes through |
/// | An integer or a float | The same; `usize` is `fb_u64` |
/// | [`ByValue`] | A struct |
/// | [`&ErrorLog`](crate::ErrorLog) | `fb_error_log` |
/// | [`&Constant`](crate::Constant), [`Indirect`] | None |
pub trait Arguments<'a> {
    #[doc(hidden)]
    fn pass(self, list: &mut UseList<'a>, parameters: &mut Parameters);
}

/// A `#[repr(C)]` struct or an array, passed as its bytes.
#[derive(Clone, Copy, Debug)]
pub struct ByValue<T>(pub T);

/// Buffers that a kernel reaches through addresses in other memory. They are ordered, and not passed.
#[derive(Debug)]
pub struct Indirect<U>(pub U);

#[inline(always)]
pub(super) fn pass_memory<'a>(
    uses: impl Uses<'a>,
    passing: Passing,
    list: &mut UseList<'a>,
    parameters: &mut Parameters,
) {
    let mut declared = UseList::new();
    uses.declare(&mut declared);
    declared.into_iter().for_each(|used| pass_one(used, passing, list, parameters));
}

#[inline(always)]
fn pass_one<'a>(used: Use<'a>, passing: Passing, list: &mut UseList<'a>, parameters: &mut Parameters) {
    list.push(used);
    parameters.push_memory(Memory { start: used.span.address(), bytes: used.span.bytes, passing });
}

impl<'a, V: AsView> Arguments<'a> for &'a V {
    #[inline(always)]
    fn pass(self, list: &mut UseList<'a>, parameters: &mut Parameters) {
        pass_one(self.view().span.read(), Passing::Read, list, parameters);
    }
}

impl<'a, V: AsViewMut> Arguments<'a> for &'a mut V {
    #[inline(always)]
    fn pass(self, list: &mut UseList<'a>, parameters: &mut Parameters) {
        pass_one(self.view_mut().span().write(), Passing::Written, list, parameters);
    }
}

impl<'a, T: Pod> Arguments<'a> for ByValue<T> {
    #[inline(always)]
    fn pass(self, _: &mut UseList<'a>, parameters: &mut Parameters) {
        parameters.push_value(bytemuck::bytes_of(&self.0));
    }
}

impl<'a, U: Uses<'a>> Arguments<'a> for Indirect<U> {
    #[inline(always)]
    fn pass(self, list: &mut UseList<'a>, parameters: &mut Parameters) {
        pass_memory(self.0, Passing::Indirect, list, parameters);
    }
}

impl<'a> Arguments<'a> for () {
    fn pass(self, _: &mut UseList<'a>, _: &mut Parameters) {}
}

macro_rules! numbers {
    ($($number:ty)*) => {$(
        impl<'a> Arguments<'a> for $number {
            #[inline(always)]
            fn pass(self, list: &mut UseList<'a>, parameters: &mut Parameters) {
                ByValue(self).pass(list, parameters);
            }
        }
    )*};
}
numbers!(u8 i8 u16 i16 u32 i32 u64 i64 usize isize f32 f64);

macro_rules! tuple {
    ($($item:ident)+) => {
        impl<'a, $($item: Arguments<'a>),+> Arguments<'a> for ($($item,)+) {
            #[inline(always)]
            #[expect(non_snake_case, reason = "the type names double as variable names")]
            fn pass(self, list: &mut UseList<'a>, parameters: &mut Parameters) {
                let ($($item,)+) = self;
                $($item.pass(list, parameters);)+
            }
        }
    };
}
for_tuples!(tuple);
