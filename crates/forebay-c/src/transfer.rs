//! Copies, fills, and hints about managed memory.

use std::ffi::c_void;

use forebay::raw::{self, Element, Memory, Piece, Shape};
use forebay::{Advice, AsView, AsViewMut, Location, Pod, Stream};

use crate::handle::get;
use crate::pool_options::{FOREBAY_MEMORY_PAGEABLE, KINDS, forebay_memory_kind};
use crate::status::{Failure, Result, forebay_status, guard};
use crate::values::{address, array, pick, required};

/// One copy of a batch.
#[repr(C)]
pub struct forebay_piece {
    /// The first byte written.
    pub to: *mut c_void,
    /// The first byte read.
    pub from: *const c_void,
    /// It may be zero.
    pub bytes: usize,
}

/// One copy of a batch between two allocations. All three count bytes.
#[repr(C)]
pub struct forebay_part {
    /// Where it begins in the destination.
    pub to: usize,
    /// Where it begins in the source.
    pub from: usize,
    /// It may be zero.
    pub bytes: usize,
}

/// A box, and where its elements lie at both ends of a copy. Strides count elements.
#[repr(C)]
pub struct forebay_shape {
    /// The length of each of the three arrays.
    pub rank: usize,
    /// The number of indices on each axis.
    pub extents: *const usize,
    /// No two elements may coincide.
    pub to_strides: *const usize,
    /// A stride of zero repeats an element.
    pub from_strides: *const usize,
    /// The size of an element of the destination.
    pub to_element_bytes: usize,
    /// The same size; or one is 4 and the other 8, to convert between float and double.
    pub from_element_bytes: usize,
}

/// One side of a mirror, or a place for managed memory.
pub type forebay_location = u32;
/// The host's memory.
pub const FOREBAY_ON_HOST: forebay_location = 0;
/// The device's.
pub const FOREBAY_ON_DEVICE: forebay_location = 1;

pub(crate) const LOCATIONS: [Location; 2] = [Location::Host, Location::Device];

pub(crate) fn location(number: forebay_location) -> Result<Location> {
    pick(number, &LOCATIONS, "location")
}

/// A hint about managed memory. It changes speed, never results.
pub type forebay_advice = u32;
/// Each reader keeps a copy. The location is ignored.
pub const FOREBAY_ADVICE_READ_MOSTLY: forebay_advice = 0;
/// It stays at the location if others can reach it there.
pub const FOREBAY_ADVICE_PREFERRED_LOCATION: forebay_advice = 1;
/// It stays mapped for the location wherever it is.
pub const FOREBAY_ADVICE_ACCESSED_BY: forebay_advice = 2;

/// Copies in stream order, in whichever direction the pointers call for. Each that is Forebay's must have `bytes` left
/// in its allocation, and any other is the host's. The ranges may overlap. The call is finished with pageable memory
/// when it returns, and otherwise only queues the copy. Forebay's operations on the same bytes wait for each other,
/// whatever their streams.
#[unsafe(no_mangle)]
pub extern "C" fn forebay_copy(
    stream: *mut Stream,
    to: *mut c_void,
    from: *const c_void,
    bytes: usize,
) -> forebay_status {
    forebay_copy_foreign(stream, to, FOREBAY_MEMORY_PAGEABLE, from, FOREBAY_MEMORY_PAGEABLE, bytes)
}

/// The same, with the kind of memory that each end is if Forebay does not know it, as that from cudaMalloc.
#[unsafe(no_mangle)]
pub extern "C" fn forebay_copy_foreign(
    stream: *mut Stream,
    to: *mut c_void,
    to_kind: forebay_memory_kind,
    from: *const c_void,
    from_kind: forebay_memory_kind,
    bytes: usize,
) -> forebay_status {
    guard(|| {
        let end = |pointer, kind| pick(kind, &KINDS, "kind of memory").map(|kind| (address(pointer), kind));
        // SAFETY: the caller's promise.
        Ok(unsafe {
            raw::copy_foreign(&*get(stream)?, end(to, to_kind)?, end(from, from_kind)?, bytes as u64)
        }?)
    })
}

/// Makes many copies in no order, with one kernel for thousands. None may write what any reads or another writes.
#[unsafe(no_mangle)]
pub extern "C" fn forebay_copy_batch(
    stream: *mut Stream,
    pieces: *const forebay_piece,
    count: usize,
) -> forebay_status {
    const _: () = assert!(size_of::<forebay_piece>() == size_of::<Piece>());
    // SAFETY: the caller's promise; both types are three words with the same meanings.
    guard(|| unsafe {
        Ok(raw::copy_batch(&*get(stream)?, array(pieces.cast::<Piece>(), count, "the pieces")?)?)
    })
}

/// The same between two ends, at less cost. Parts that overlap in the destination are refused.
#[unsafe(no_mangle)]
pub extern "C" fn forebay_copy_parts(
    stream: *mut Stream,
    to: *mut c_void,
    from: *const c_void,
    parts: *const forebay_part,
    count: usize,
) -> forebay_status {
    // SAFETY: the caller's promise.
    guard(|| unsafe {
        let parts = array(parts, count, "the parts")?.iter().map(|part| (part.to, part.from, part.bytes));
        Ok(raw::copy_parts(&*get(stream)?, address(to), address(from), parts)?)
    })
}

/// Copies a strided box, which may transpose it and convert its elements.
#[unsafe(no_mangle)]
pub extern "C" fn forebay_copy_shaped(
    stream: *mut Stream,
    to: *mut c_void,
    from: *const c_void,
    shape: Option<&forebay_shape>,
) -> forebay_status {
    guard(|| {
        let shape = required(shape, "the shape")?;
        let element = match (shape.to_element_bytes, shape.from_element_bytes) {
            (8, 4) => Element::Widen,
            (4, 8) => Element::Narrow,
            (to, from) if to == from && to > 0 => Element::Bytes(to),
            (to, from) => {
                return Err(Failure::argument(format!(
                    "elements of {from} bytes cannot become ones of {to}"
                )));
            }
        };
        // SAFETY: the caller's promise.
        unsafe {
            let axes = |values| array(values, shape.rank, "an array of the shape");
            let (extents, to_strides, from_strides) =
                (axes(shape.extents)?, axes(shape.to_strides)?, axes(shape.from_strides)?);
            let shape = Shape { element, extents, to_strides, from_strides };
            Ok(raw::copy_shaped(&*get(stream)?, address(to), address(from), shape)?)
        }
    })
}

/// Sets `count` elements to the `element_bytes` at `element`, which are read now.
#[unsafe(no_mangle)]
pub extern "C" fn forebay_fill(
    stream: *mut Stream,
    to: *mut c_void,
    element: *const c_void,
    element_bytes: usize,
    count: usize,
) -> forebay_status {
    // SAFETY: the caller's promise.
    guard(|| unsafe {
        let element = array(element.cast(), element_bytes, "the element")?;
        Ok(raw::fill(&*get(stream)?, address(to), element, count as u64)?)
    })
}

/// Sets bytes to zero.
#[unsafe(no_mangle)]
pub extern "C" fn forebay_zero(stream: *mut Stream, to: *mut c_void, bytes: usize) -> forebay_status {
    forebay_zero_foreign(stream, to, FOREBAY_MEMORY_PAGEABLE, bytes)
}

/// The same, with the kind of memory that it is if Forebay does not know it.
#[unsafe(no_mangle)]
pub extern "C" fn forebay_zero_foreign(
    stream: *mut Stream,
    to: *mut c_void,
    kind: forebay_memory_kind,
    bytes: usize,
) -> forebay_status {
    guard(|| {
        let to = (address(to), pick(kind, &KINDS, "kind of memory")?);
        // SAFETY: the caller's promise.
        Ok(unsafe { raw::fill_foreign(&*get(stream)?, to, &[0], bytes as u64) }?)
    })
}

/// Runs `work` on some bytes of an allocation, unless there are none.
fn with_memory(
    stream: *mut Stream,
    pointer: *const c_void,
    bytes: usize,
    work: impl FnOnce(&Stream, &Memory) -> Result,
) -> Result {
    let stream = get(stream)?;
    // SAFETY: the caller's promise.
    if bytes == 0 { Ok(()) } else { work(&stream, &unsafe { Memory::at(address(pointer), bytes as u64) }?) }
}

/// Queues adding to `*counter` how many of `count` elements, of 1, 2 or 4 bytes, differ from `element`. The device
/// must be able to address both allocations.
#[unsafe(no_mangle)]
pub extern "C" fn forebay_count_differences(
    stream: *mut Stream,
    counter: *mut u64,
    from: *const c_void,
    element: *const c_void,
    element_bytes: usize,
    count: usize,
) -> forebay_status {
    fn compare<T: Pod>(stream: &Stream, mut counter: Memory, from: &Memory, element: T) -> Result {
        Ok(stream.count_differences(&mut counter.view_mut().cast_mut()?, &from.view().cast()?, element)?)
    }
    guard(|| {
        with_memory(stream, from, count.saturating_mul(element_bytes.max(1)), |stream, from| {
            // SAFETY: the caller's promise.
            let (counter, element) = unsafe {
                (
                    Memory::at(address(counter.cast()), 8)?,
                    array::<u8>(element.cast(), element_bytes, "the element")?,
                )
            };
            match *element {
                [a] => compare(stream, counter, from, a),
                [a, b] => compare(stream, counter, from, [a, b]),
                [a, b, c, d] => compare(stream, counter, from, [a, b, c, d]),
                _ => Err(Failure::argument("elements must have 1, 2 or 4 bytes")),
            }
        })
    })
}

/// Queues moving managed memory, so that its next user takes no page faults.
#[unsafe(no_mangle)]
pub extern "C" fn forebay_prefetch(
    stream: *mut Stream,
    pointer: *const c_void,
    bytes: usize,
    to: forebay_location,
) -> forebay_status {
    guard(|| {
        with_memory(stream, pointer, bytes, |stream, memory| Ok(stream.prefetch(memory, location(to)?)?))
    })
}

/// Gives or withdraws a hint about managed memory. It stays with the memory when that is freed.
#[unsafe(no_mangle)]
pub extern "C" fn forebay_advise(
    stream: *mut Stream,
    pointer: *const c_void,
    bytes: usize,
    advice: forebay_advice,
    at: forebay_location,
    is_set: bool,
) -> forebay_status {
    guard(|| {
        let at = location(at)?;
        let advice = pick(
            advice,
            &[Advice::ReadMostly, Advice::PreferredLocation(at), Advice::AccessedBy(at)],
            "advice",
        )?;
        let advise = if is_set { Stream::set_advice } else { Stream::unset_advice };
        with_memory(stream, pointer, bytes, |stream, memory| Ok(advise(stream, memory, advice)?))
    })
}
