//! Allocating, freeing and describing.

use std::ffi::{c_char, c_void};
use std::mem::MaybeUninit;

use forebay::{Stream, raw};

use crate::device::{self, OpenDevice};
use crate::device_info::FOREBAY_NAME_BYTES;
use crate::handle::{get, peek};
use crate::pool::NamedPool;
use crate::pool_options::{KINDS, SPACES, forebay_memory_kind, forebay_space};
use crate::status::{Failure, forebay_status, guard};
use crate::values::{Text, address, array, field, number_of, put, put_pointer, required};

/// The allocation that a pointer lies in.
#[repr(C)]
pub struct forebay_pointer_info {
    /// Where it begins.
    pub base: *mut c_void,
    /// Its size, as it was asked for.
    pub bytes: usize,
    /// The device whose streams can use it.
    pub device: *mut OpenDevice,
    /// The space of its pool, or FOREBAY_SPACE_LENT if it has none.
    pub space: forebay_space,
    /// Who can address it.
    pub kind: forebay_memory_kind,
    /// The name of its pool, or nothing.
    pub pool: [c_char; FOREBAY_NAME_BYTES],
    /// What forebay_set_name or its arena calls it, or nothing.
    pub name: [c_char; FOREBAY_NAME_BYTES],
}

/// Allocates from the stream's pool, as cudaMallocAsync does: work that is queued on this stream from now on may use
/// the memory, and so may whatever follows that. No bytes give null.
#[unsafe(no_mangle)]
pub extern "C" fn forebay_alloc(
    stream: *mut Stream,
    bytes: usize,
    pointer: Option<&mut MaybeUninit<*mut c_void>>,
) -> forebay_status {
    guard(|| {
        // SAFETY: the caller's promise.
        let stream = unsafe { peek(stream) }?;
        put_pointer(pointer, || Ok(raw::allocate(stream.pool(), stream, bytes as u64)?))
    })
}

/// The same from any pool of the stream's device.
#[unsafe(no_mangle)]
pub extern "C" fn forebay_alloc_from(
    pool: *mut NamedPool,
    stream: *mut Stream,
    bytes: usize,
    pointer: Option<&mut MaybeUninit<*mut c_void>>,
) -> forebay_status {
    guard(|| {
        // SAFETY: the caller's promise.
        let (named, stream) = unsafe { (peek(pool)?, peek(stream)?) };
        put_pointer(pointer, || Ok(raw::allocate(&named.pool, stream, bytes as u64)?))
    })
}

/// Allocates as cudaMalloc does: every stream may use the memory at once, and so may the host if it can address it.
#[unsafe(no_mangle)]
pub extern "C" fn forebay_alloc_now(
    pool: *mut NamedPool,
    bytes: usize,
    pointer: Option<&mut MaybeUninit<*mut c_void>>,
) -> forebay_status {
    guard(|| {
        let named = get(pool)?;
        put_pointer(pointer, || Ok(raw::allocate_now(&named.pool, &named.device.idle, bytes as u64)?))
    })
}

/// Frees as cudaFreeAsync does, on any stream of the device, without waiting. The memory is reused only behind all
/// that is queued so far on this stream, on the one that allocated it and on those of forebay_use_on, and behind
/// every copy and declared argument. Freeing null does nothing.
#[unsafe(no_mangle)]
pub extern "C" fn forebay_free(stream: *mut Stream, pointer: *mut c_void) -> forebay_status {
    // SAFETY: the caller's promise.
    guard(|| unsafe { Ok(raw::free(peek(stream)?, address(pointer))?) })
}

/// Frees as cudaFree does: it first waits for all work on the device, other libraries' too.
#[unsafe(no_mangle)]
pub extern "C" fn forebay_free_now(pointer: *mut c_void) -> forebay_status {
    // SAFETY: the caller's promise.
    guard(|| Ok(unsafe { raw::free_now(address(pointer)) }?))
}

/// Declares that your own work on `stream` uses the allocation around `pointer`, so that its free covers that stream
/// too. It makes no stream wait.
#[unsafe(no_mangle)]
pub extern "C" fn forebay_use_on(stream: *mut Stream, pointer: *const c_void) -> forebay_status {
    guard(|| Ok(raw::use_on(&*get(stream)?, address(pointer))?))
}

/// Replaces an allocation with one of `bytes` from the same pool, in stream order, and keeps the bytes that fit.
/// Null stands for an empty allocation of the stream's pool.
#[unsafe(no_mangle)]
pub extern "C" fn forebay_resize(
    stream: *mut Stream,
    pointer: Option<&mut *mut c_void>,
    bytes: usize,
) -> forebay_status {
    guard(|| {
        let pointer = required(pointer, "the pointer's place")?;
        // SAFETY: the caller's promise.
        *pointer = unsafe { raw::resize(&*get(stream)?, address(*pointer), bytes as u64) }?.0 as *mut c_void;
        Ok(())
    })
}

/// Replaces an allocation with a copy in `pool`, which may be of any space and device.
#[unsafe(no_mangle)]
pub extern "C" fn forebay_move_to(
    stream: *mut Stream,
    pointer: Option<&mut *mut c_void>,
    pool: *mut NamedPool,
) -> forebay_status {
    guard(|| {
        let pointer = required(pointer, "the pointer's place")?;
        // SAFETY: the caller's promise.
        *pointer =
            unsafe { raw::move_to(&*get(stream)?, address(*pointer), &get(pool)?.pool) }?.0 as *mut c_void;
        Ok(())
    })
}

/// Describes the allocation around any pointer.
#[unsafe(no_mangle)]
pub extern "C" fn forebay_describe(
    pointer: *const c_void,
    info: Option<&mut MaybeUninit<forebay_pointer_info>>,
) -> forebay_status {
    guard(|| {
        let found = raw::describe(address(pointer))?;
        put(info, || {
            Ok(forebay_pointer_info {
                base: found.base.0 as *mut c_void,
                bytes: found.bytes as usize,
                device: device::handle_of(&found.device)?,
                space: number_of(found.space, &SPACES),
                kind: number_of(found.kind, &KINDS),
                pool: field(found.pool.as_deref().unwrap_or_default()),
                name: field(&found.name),
            })
        })
    })
}

/// Names the allocation around a pointer.
#[unsafe(no_mangle)]
pub extern "C" fn forebay_set_name(pointer: *const c_void, name: Text) -> forebay_status {
    guard(|| Ok(raw::set_name(address(pointer), name.name()?)?))
}

/// The size of an array, unless that overflows. A negative extent counts as zero, as in Fortran.
#[unsafe(no_mangle)]
pub extern "C" fn forebay_array_bytes(
    element_bytes: usize,
    extents: *const i64,
    rank: usize,
    bytes: Option<&mut MaybeUninit<usize>>,
) -> forebay_status {
    guard(|| {
        // SAFETY: the caller's promise.
        let extents = unsafe { array(extents, rank, "the extents") }?;
        let size =
            extents.iter().fold(element_bytes, |size, &extent| size.saturating_mul(extent.max(0) as usize));
        let overflow = || {
            Failure::argument(format!("the size of {extents:?} elements of {element_bytes} bytes overflows"))
        };
        put(bytes, || Some(size).filter(|&size| size <= isize::MAX as usize).ok_or_else(overflow))
    })
}
