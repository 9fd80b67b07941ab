//! Copying a plane whose innermost axis differs between its two sides.

use std::mem::MaybeUninit;

use super::Stores;
use super::shaped::{MadeFrom, one, row};
use crate::{Address, Axis};

/// A transposed tile passes through this much scratch, which stays in the second-level cache. Without it,
/// strides that are powers of two would put all of a tile's lines in one cache set.
const TILE_BYTES: usize = 128 << 10;
const TILE_ROW_BYTES: u64 = 1024;
/// How many rows ahead the source is prefetched.
#[cfg(target_arch = "x86_64")]
const ROWS_AHEAD: u64 = 8;
const LINE: usize = 64;

/// It stays empty until a tile needs it.
pub(super) type Scratch = Vec<MaybeUninit<[u8; LINE]>>;

/// `inner` is the destination's innermost axis, and `across` the source's.
///
/// # Safety
/// Both addresses are valid over both axes, and it runs inside [`Stores::fenced`].
pub(super) unsafe fn transpose<D: MadeFrom<S>, S: Copy>(
    to: Address,
    from: Address,
    inner: Axis,
    across: Axis,
    scratch: &mut Scratch,
    stores: Stores,
) {
    // SAFETY: the caller's promise, and each test is what its routine asks for.
    unsafe {
        if inner.len.min(across.len) < 8 || inner.to != size_of::<D>() as u64 {
            return narrow::<D, S>(to, from, inner, across);
        }
        #[cfg(target_arch = "x86_64")]
        if suits_strips::<D, S>(to, across, stores) {
            return in_strips::<D, S>(to, from, inner, across);
        }
        scratch.resize(2 * TILE_BYTES / LINE + 1, MaybeUninit::uninit());
        let scratch = Address((scratch.as_mut_ptr() as u64).next_multiple_of(LINE as u64));
        tiled::<D, S>(to, from, inner, across, scratch, stores);
    }
}

/// Fetches enough of a run for the hardware's prefetcher to take over.
#[cfg(target_arch = "x86_64")]
#[inline(always)]
pub(super) fn prefetch_run(start: Address, bytes: u64) {
    (0..bytes.min(TILE_ROW_BYTES)).step_by(LINE).for_each(|offset| x86::prefetch(start + offset));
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

/// Strips write two lines at a time, so every row of the destination must meet the lines in the same way. Narrower
/// units would take too many rows of the source at once.
#[cfg(target_arch = "x86_64")]
fn suits_strips<D, S>(to: Address, across: Axis, stores: Stores) -> bool {
    stores == Stores::Streaming
        && size_of::<D>() >= 8
        && across.from == size_of::<S>() as u64
        && to.0.is_multiple_of(size_of::<D>() as u64)
        && across.to.is_multiple_of(LINE as u64)
        && is_x86_feature_detected!("avx512f")
}

/// Transposes a few rows of the source at a time, and fetches the next few meanwhile. Unlike tiles, that keeps the
/// memory reading and writing at once.
///
/// # Safety
/// Both addresses are valid over both axes, `inner` is packed in the destination, and it [`suits_strips`].
#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx512f")]
unsafe fn in_strips<D: MadeFrom<S>, S: Copy>(to: Address, from: Address, inner: Axis, across: Axis) {
    use std::arch::x86_64::{__m512i, _mm512_stream_si512};
    /// Two strips of rows this long stay in the second-level cache.
    const MOST_ROW_BYTES: u64 = 8 << 10;
    let (width, line) = (size_of::<D>() as u64, LINE as u64);
    let (columns, rows) = (2 * line / width, line / width);
    let head = (to.0.wrapping_neg() % line / width).min(inner.len);
    let (end, most_rows) = (head + (inner.len - head) / columns * columns, MOST_ROW_BYTES / across.from);
    let whole_rows = across.len / rows * rows;
    let mut scratch = [MaybeUninit::<[__m512i; 2]>::uninit(); LINE / 8];
    let scratch = Address(scratch.as_mut_ptr() as u64);
    let at = |i: u64, j: u64| (to + i * width + j * across.to, from + i * inner.from + j * across.from);
    // SAFETY: every index is below its axis's length, the scratch is written before it is read, and each pair of lines
    // is aligned.
    unsafe {
        for first in (0..whole_rows).step_by(most_rows as usize) {
            let len = most_rows.min(whole_rows - first);
            for i in (head..end).step_by(columns as usize) {
                let (mut next_row, mut fetched) = (at(i + columns, first).1, 0);
                for j in (first..first + len).step_by(rows as usize) {
                    let (to, from) = at(i, j);
                    let packed = Axis { len: rows, to: 2 * line, from: size_of::<S>() as u64 };
                    gather::<D, S, false>(scratch, from, Axis { len: columns, ..inner }, packed);
                    for (row, half) in (0..rows).flat_map(|row| [(row, 0), (row, line)]) {
                        x86::prefetch(next_row + fetched);
                        fetched += line * size_of::<S>() as u64 / width;
                        if fetched >= len * across.from {
                            (next_row, fetched) = (next_row + inner.from, 0);
                        }
                        let words = ((scratch + row * 2 * line + half).0 as *const __m512i).read();
                        _mm512_stream_si512((to + row * across.to + half).0 as *mut __m512i, words);
                    }
                }
            }
        }
        let edges = [
            (0..head, 0..whole_rows),
            (end..inner.len, 0..whole_rows),
            (0..inner.len, whole_rows..across.len),
        ];
        for (i, j) in edges.into_iter().filter(|(i, j)| !i.is_empty() && !j.is_empty()) {
            let (to, from) = at(i.start, j.start);
            gather::<D, S, false>(
                to,
                from,
                Axis { len: i.end - i.start, ..inner },
                Axis { len: j.end - j.start, ..across },
            );
        }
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
                gather::<D, S, true>(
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
unsafe fn gather<D: MadeFrom<S>, S: Copy, const PREFETCHES: bool>(
    to: Address,
    from: Address,
    inner: Axis,
    across: Axis,
) {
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
                    if PREFETCHES
                        && (j * size_of::<S>() as u64).is_multiple_of(LINE as u64)
                        && i + ROWS_AHEAD < inner.len
                    {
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cpu::shaped::copy;
    use crate::{ShapedCopy, Unit};

    /// Large results alone are streamed, so random small boxes never get here.
    #[test]
    fn streamed_transpositions_write_exactly_their_box() {
        let source = Vec::from_iter((0..1u64 << 18).map(|index| (index as f32).to_bits()));
        for (unit, written, read) in [(Unit::Bytes(8), 2, 2), (Unit::Bytes(16), 4, 4), (Unit::Widen, 2, 1)] {
            for (columns, rows, pitch, skip) in
                [(16, 8, 16, 0), (9, 9, 16, 3), (43, 1100, 48, 1), (70, 21, 71, 2)]
            {
                let [mut found, mut wanted] = [(); 2].map(|()| vec![u32::MAX; 4 * (rows * pitch + 8)]);
                let first = found.as_ptr().align_offset(LINE) + skip * written;
                let bytes = |words: usize| 4 * words as u64;
                let axes = [
                    Axis { len: columns as u64, to: bytes(written), from: bytes(rows * read) },
                    Axis { len: rows as u64, to: bytes(pitch * written), from: bytes(read) },
                ];
                for (words, stores) in [(&mut found, Stores::Streaming), (&mut wanted, Stores::Cached)] {
                    let (to, from) =
                        (Address(words[first..].as_mut_ptr() as u64), Address(source.as_ptr() as u64));
                    // SAFETY: the box lies in both vectors.
                    stores.fenced(|| unsafe { copy(&ShapedCopy::new(to, from, unit, axes), stores) });
                }
                assert!(
                    found == wanted && found[first + written] != u32::MAX,
                    "{unit:?}, {columns} by {rows}"
                );
            }
        }
    }
}
