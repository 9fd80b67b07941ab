//! Strided copies between addresses.

use smallvec::SmallVec;

use super::end::End;
use crate::{Address, ConvertTo, Layout, Pod, Result, Stream};

/// What a shaped copy moves.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Element {
    /// So many bytes, as they are.
    Bytes(usize),
    /// An `f32` that becomes an `f64`.
    Widen,
    /// An `f64` that becomes an `f32`.
    Narrow,
}

/// A box, and where its elements lie at both ends of a copy. Strides count elements.
#[derive(Clone, Copy, Debug)]
#[expect(missing_docs, reason = "the fields are those of a `Layout`")]
pub struct Shape<'a> {
    pub element: Element,
    pub extents: &'a [usize],
    pub to_strides: &'a [usize],
    pub from_strides: &'a [usize],
}

/// As [`Stream::copy_shaped`]. Boxes that may overlap go through scratch memory of the device's pool.
///
/// # Safety
/// As [`copy`](super::copy).
pub unsafe fn copy_shaped(stream: &Stream, to: Address, from: Address, shape: Shape<'_>) -> Result<()> {
    // SAFETY: the caller's promise.
    unsafe {
        match shape.element {
            Element::Bytes(bytes) => copy_box::<u8, u8>(stream, to, from, shape, bytes),
            Element::Widen => copy_box::<f64, f32>(stream, to, from, shape, 1),
            Element::Narrow => copy_box::<f32, f64>(stream, to, from, shape, 1),
        }
    }
}

/// Each element is `width` values, which makes one more axis.
///
/// # Safety
/// As [`copy`](super::copy).
unsafe fn copy_box<D: Pod, S: ConvertTo<D>>(
    stream: &Stream,
    to: Address,
    from: Address,
    shape: Shape<'_>,
    width: usize,
) -> Result<()> {
    let extents: SmallVec<usize, 8> = shape.extents.iter().copied().chain([width]).collect();
    let layout = |strides: &[usize], size: usize| {
        let strides: SmallVec<usize, 8> =
            strides.iter().map(|stride| stride.saturating_mul(width)).chain([1]).collect();
        let reach =
            extents.iter().zip(&strides).map(|(len, &stride)| len.saturating_sub(1).saturating_mul(stride));
        let bytes = reach.fold(1, usize::saturating_add).saturating_mul(size) as u64;
        Layout::strided(&extents, &strides).map(|layout| (layout, bytes))
    };
    let (to_layout, to_bytes) = layout(shape.to_strides, size_of::<D>())?;
    let (from_layout, from_bytes) = layout(shape.from_strides, size_of::<S>())?;
    if extents.contains(&0) {
        return Ok(());
    }
    let ends = End::pair(stream, (to, to_bytes), (from, from_bytes))?;
    let (written, read) = (ends.0.elements::<D>(to, to_bytes)?, ends.1.elements::<S>(from, from_bytes)?);
    // SAFETY: the caller's promise; ends that overlap are borrowed in turn.
    unsafe {
        if to + to_bytes <= from || from + from_bytes <= to {
            return stream.copy_shaped(written.destination(), &to_layout, read.source(), &from_layout);
        }
        let len = extents.iter().copied().fold(1, usize::saturating_mul);
        let (mut scratch, packed) =
            (stream.device().pool().alloc::<D>(stream, len)?, Layout::row_major(&extents));
        stream.copy_shaped(&mut scratch, &packed, read.source(), &from_layout)?;
        stream.copy_shaped::<D, D>(written.destination(), &to_layout, &scratch, &packed)
    }
}
