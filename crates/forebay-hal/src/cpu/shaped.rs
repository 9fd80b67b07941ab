//! One thread's part of a shaped copy.

use smallvec::SmallVec;

use super::Stores;
#[cfg(target_arch = "x86_64")]
use super::transpose::prefetch_run;
use super::transpose::{Scratch, transpose};
use crate::{Address, Axis, ShapedCopy, Unit};

/// Shorter runs are quicker to copy unit by unit than through a call.
const SHORTEST_RUN: u64 = 64;

/// # Safety
/// As [`copy`](super::copy), and it runs inside [`Stores::fenced`].
pub(super) unsafe fn copy(copy: &ShapedCopy, stores: Stores) {
    // SAFETY: the caller's promise; each pair of types has the sizes of its unit.
    unsafe {
        if let Some((run, outer)) = copy.run().filter(|&(run, _)| run >= SHORTEST_RUN) {
            #[cfg(target_arch = "x86_64")]
            let next = outer.first().map_or(0, |axis| axis.from);
            return Axis::for_each_index(outer, copy.to(), copy.from(), &mut |to, from| {
                // The hardware's prefetcher cannot guess where the next run begins.
                #[cfg(target_arch = "x86_64")]
                prefetch_run(from + next, run);
                stores.copy(to, from, run);
            });
        }
        match copy.unit() {
            Unit::Bytes(1) => by_unit::<u8, u8>(copy, stores),
            Unit::Bytes(2) => by_unit::<u16, u16>(copy, stores),
            Unit::Bytes(4) => by_unit::<u32, u32>(copy, stores),
            Unit::Bytes(8) => by_unit::<u64, u64>(copy, stores),
            Unit::Bytes(_) => by_unit::<[u64; 2], [u64; 2]>(copy, stores),
            Unit::Widen => by_unit::<f64, f32>(copy, stores),
            Unit::Narrow => by_unit::<f32, f64>(copy, stores),
        }
    }
}

pub(super) trait MadeFrom<S: Copy>: Copy {
    #[cfg(target_arch = "x86_64")]
    const IS_SAME: bool = false;
    fn made_from(source: S) -> Self;
}

impl<T: Copy> MadeFrom<T> for T {
    #[cfg(target_arch = "x86_64")]
    const IS_SAME: bool = true;

    fn made_from(source: T) -> T {
        source
    }
}

impl MadeFrom<f32> for f64 {
    fn made_from(source: f32) -> f64 {
        source.into()
    }
}

impl MadeFrom<f64> for f32 {
    fn made_from(source: f64) -> f32 {
        source as f32
    }
}

/// # Safety
/// Both addresses are valid for their types.
#[inline(always)]
pub(super) unsafe fn one<D: MadeFrom<S>, S: Copy>(to: Address, from: Address) {
    // SAFETY: the caller's promise.
    unsafe { (to.0 as *mut D).write_unaligned(D::made_from((from.0 as *const S).read_unaligned())) };
}

/// # Safety
/// Both addresses are valid along `axis`.
#[inline(always)]
pub(super) unsafe fn row<D: MadeFrom<S>, S: Copy>(to: Address, from: Address, axis: Axis) {
    let packed = Axis { len: axis.len, to: size_of::<D>() as u64, from: size_of::<S>() as u64 };
    // SAFETY: the caller's promise.
    let along = |axis: Axis| unsafe {
        (0..axis.len).for_each(|i| one::<D, S>(to + i * axis.to, from + i * axis.from));
    };
    // Constant strides let the compiler vectorise the common case.
    if axis == packed { along(packed) } else { along(axis) }
}

/// # Safety
/// As [`copy`], for a unit that reads an `S` and writes a `D`.
unsafe fn by_unit<D: MadeFrom<S>, S: Copy>(copy: &ShapedCopy, stores: Stores) {
    let mut outer: SmallVec<Axis, 4> = copy.axes().into();
    let across = copy.transposed_axis().map(|index| outer.remove(index));
    let inner = if outer.is_empty() { Axis { len: 1, to: 0, from: 0 } } else { outer.remove(0) };
    let mut scratch = Scratch::new();
    // SAFETY: the caller's promise; each call stays within the box.
    Axis::for_each_index(&outer, copy.to(), copy.from(), &mut |to, from| unsafe {
        match across {
            None => row::<D, S>(to, from, inner),
            Some(across) => transpose::<D, S>(to, from, inner, across, &mut scratch, stores),
        }
    });
}
