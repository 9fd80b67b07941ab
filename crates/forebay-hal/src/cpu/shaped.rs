//! One thread's part of a shaped copy.

use std::mem::MaybeUninit;

use smallvec::SmallVec;

use super::Stores;
use crate::{Address, Axis, ShapedCopy, Unit};

/// Shorter runs are quicker to copy unit by unit than through a call.
const SHORTEST_RUN: u64 = 64;
/// A transposed tile passes through this much scratch, which stays in the second-level cache. Without it,
/// strides that are powers of two would put all of a tile's lines in one cache set.
const TILE_BYTES: usize = 128 << 10;
const TILE_ROW_BYTES: u64 = 1024;
/// How many rows ahead the source is prefetched.
#[cfg(target_arch = "x86_64")]
const ROWS_AHEAD: u64 = 8;
const LINE: usize = 64;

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
                (0..run.min(TILE_ROW_BYTES))
                    .step_by(LINE)
                    .for_each(|offset| x86::prefetch(from + next + offset));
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

trait MadeFrom<S: Copy>: Copy {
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
unsafe fn one<D: MadeFrom<S>, S: Copy>(to: Address, from: Address) {
    // SAFETY: the caller's promise.
    unsafe { (to.0 as *mut D).write_unaligned(D::made_from((from.0 as *const S).read_unaligned())) };
}

/// # Safety
/// Both addresses are valid along `axis`.
#[inline(always)]
unsafe fn row<D: MadeFrom<S>, S: Copy>(to: Address, from: Address, axis: Axis) {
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
    let mut outer: SmallVec<[Axis; 4]> = copy.axes().into();
    let across = copy.transposed_axis().map(|index| outer.remove(index));
    let inner = if outer.is_empty() { Axis { len: 1, to: 0, from: 0 } } else { outer.remove(0) };
    let mut scratch: Vec<MaybeUninit<[u8; LINE]>> = Vec::new();
    // SAFETY: the caller's promise; each call stays within the box.
    Axis::for_each_index(&outer, copy.to(), copy.from(), &mut |to, from| unsafe {
        match across {
            None => row::<D, S>(to, from, inner),
            Some(across) if inner.len.min(across.len) < 8 || inner.to != size_of::<D>() as u64 => {
                narrow::<D, S>(to, from, inner, across);
            }
            Some(across) => {
                scratch.resize(2 * TILE_BYTES / LINE + 1, MaybeUninit::uninit());
                let scratch = Address((scratch.as_mut_ptr() as u64).next_multiple_of(LINE as u64));
                tiled::<D, S>(to, from, inner, across, scratch, stores);
            }
        }
    });
}

/// A transposition that gains nothing from scratch: short stretches of the longer axis, one row at a time.
///
/// # Safety
/// Both addresses are valid over both axes.
unsafe fn narrow<D: MadeFrom<S>, S: Copy>(to: Address, from: Address, a: Axis, b: Axis) {
    const STRETCH: u64 = 256;
    let (long, short) = if a.len >= b.len { (a, b) } else { (b, a) };
    for start in (0..long.len).step_by(STRETCH as usize) {
        let stretch = Axis { len: STRETCH.min(long.len - start), ..long };
        // SAFETY: the caller's promise.
        Axis::for_each_index(
            &[short],
            to + start * long.to,
            from + start * long.from,
            &mut |to, from| unsafe {
                row::<D, S>(to, from, stretch);
            },
        );
    }
}

/// Reads rows of the source into columns of the scratch, then writes its rows out whole.
///
/// # Safety
/// Both addresses are valid over both axes, `inner` is packed in the destination, and `scratch` has twice
/// [`TILE_BYTES`].
unsafe fn tiled<D: MadeFrom<S>, S: Copy>(
    to: Address,
    from: Address,
    inner: Axis,
    across: Axis,
    scratch: Address,
    stores: Stores,
) {
    let width = size_of::<D>() as u64;
    let (most_inner, most_across) = (TILE_ROW_BYTES / width, TILE_BYTES as u64 / TILE_ROW_BYTES);
    // An odd number of lines spreads a column over all cache sets.
    let pitch = TILE_ROW_BYTES + LINE as u64;
    for j in (0..across.len).step_by(most_across as usize) {
        for i in (0..inner.len).step_by(most_inner as usize) {
            let (columns, rows) = (most_inner.min(inner.len - i), most_across.min(across.len - j));
            let (to, from) = (to + i * inner.to + j * across.to, from + i * inner.from + j * across.from);
            // SAFETY: the tile is within the box and the scratch, and is written there before it is read.
            unsafe {
                gather::<D, S>(
                    scratch,
                    from,
                    Axis { len: columns, ..inner },
                    Axis { len: rows, to: pitch, ..across },
                );
                (0..rows).for_each(|row| {
                    stores.copy(to + row * across.to, scratch + row * pitch, columns * width)
                });
            }
        }
    }
}

/// Transposes a tile, four source rows at a time.
///
/// # Safety
/// Both addresses are valid over both axes, and `inner` is packed in the destination.
#[inline(always)]
unsafe fn gather<D: MadeFrom<S>, S: Copy>(to: Address, from: Address, inner: Axis, across: Axis) {
    let width = size_of::<D>() as u64;
    #[cfg(target_arch = "x86_64")]
    let is_vector = D::IS_SAME && (width, across.from) == (4, 4);
    let (whole_columns, whole_rows) = (inner.len / 4 * 4, across.len / 4 * 4);
    // SAFETY: the caller's promise; every index is below its axis's length.
    unsafe {
        for i in (0..whole_columns).step_by(4) {
            let (to, from) = (to + i * width, from + i * inner.from);
            for j in (0..whole_rows).step_by(4) {
                let (to, from) = (to + j * across.to, from + j * across.from);
                #[cfg(target_arch = "x86_64")]
                {
                    // Rows are too short and too many for the hardware's prefetcher.
                    if (j * size_of::<S>() as u64).is_multiple_of(LINE as u64) && i + ROWS_AHEAD < inner.len {
                        (ROWS_AHEAD..ROWS_AHEAD + 4).for_each(|row| x86::prefetch(from + row * inner.from));
                    }
                    if is_vector {
                        x86::transpose_words(to, across.to, from, inner.from);
                        continue;
                    }
                }
                (0..4).for_each(|j| {
                    (0..4).for_each(|i| {
                        one::<D, S>(to + i * width + j * across.to, from + i * inner.from + j * across.from)
                    })
                });
            }
            (whole_rows..across.len).for_each(|j| {
                row::<D, S>(to + j * across.to, from + j * across.from, Axis { len: 4, ..inner })
            });
        }
        (whole_columns..inner.len).for_each(|i| row::<D, S>(to + i * width, from + i * inner.from, across));
    }
}

#[cfg(target_arch = "x86_64")]
mod x86 {
    use std::arch::x86_64::{
        __m128i, _MM_HINT_T1, _mm_prefetch, _mm_unpackhi_epi32, _mm_unpackhi_epi64, _mm_unpacklo_epi32,
        _mm_unpacklo_epi64,
    };

    use crate::Address;

    #[inline(always)]
    pub(super) fn prefetch(address: Address) {
        // SAFETY: a prefetch may name any address.
        unsafe { _mm_prefetch::<_MM_HINT_T1>(address.0 as *const i8) };
    }

    /// # Safety
    /// Four rows of 16 bytes are valid at each address, with the given pitch.
    #[inline(always)]
    pub(super) unsafe fn transpose_words(to: Address, to_pitch: u64, from: Address, from_pitch: u64) {
        // SAFETY: the caller's promise; every x86-64 has SSE2.
        unsafe {
            let [a, b, c, d] =
                [0, 1, 2, 3].map(|row| ((from + row * from_pitch).0 as *const __m128i).read_unaligned());
            let (low, high) = (
                (_mm_unpacklo_epi32(a, b), _mm_unpacklo_epi32(c, d)),
                (_mm_unpackhi_epi32(a, b), _mm_unpackhi_epi32(c, d)),
            );
            let rows = [
                _mm_unpacklo_epi64(low.0, low.1),
                _mm_unpackhi_epi64(low.0, low.1),
                _mm_unpacklo_epi64(high.0, high.1),
                _mm_unpackhi_epi64(high.0, high.1),
            ];
            (0..)
                .zip(rows)
                .for_each(|(row, words)| ((to + row * to_pitch).0 as *mut __m128i).write_unaligned(words));
        }
    }
}
