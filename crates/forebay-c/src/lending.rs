//! Memory that Forebay does not own: yours, and other processes'.

use std::ffi::c_void;
use std::mem::MaybeUninit;

use forebay::raw::{self, Memory};
use forebay::{Address, Buffer, Device, Error, Export, MemoryKind, Stream};

use crate::handle::get;
use crate::pool_options::{KINDS, forebay_memory_kind};
use crate::status::{FOREBAY_ERROR_UNSUPPORTED, Failure, Result, forebay_status, guard};
use crate::values::{Text, address, pick, put, put_pointer, required};

/// Names an allocation for other processes of the same machine. Send all of it.
#[repr(C)]
pub struct forebay_ticket {
    /// How many of `bytes` are in use.
    pub len: u64,
    /// Only the same version of Forebay can read them.
    pub bytes: [u8; 248],
}

/// The kind of some memory of the caller's, if the device can be given such memory.
pub(crate) fn own_memory_kind(device: &Device, kind: forebay_memory_kind) -> Result<MemoryKind> {
    let kind = pick(kind, &KINDS, "kind of memory")?;
    if kind != MemoryKind::Pageable && !device.properties().has_pointers {
        let problem =
            format!("{} has no pointers, so the only memory that it can be lent is pageable", device.name());
        return Err(Failure::new(FOREBAY_ERROR_UNSUPPORTED, problem));
    }
    Ok(kind)
}

/// If lent memory is Forebay's own, this checks its bounds and keeps it from reuse.
pub(crate) fn enclosing(start: Address, bytes: u64) -> Result<Option<Memory>> {
    // SAFETY: it is only held.
    match unsafe { Memory::at(start, bytes) } {
        Ok(memory) if memory.is_in_scope() => {
            Err(Failure::argument("memory of an arena's scope cannot be lent"))
        }
        Err(Error::BadAddress { .. }) => Ok(None),
        memory => Ok(Some(memory?)),
    }
}

/// Makes memory of yours an allocation that copies check and order. Freeing it waits for its work and forgets it; the
/// memory stays yours, and must last until then.
#[unsafe(no_mangle)]
pub extern "C" fn forebay_wrap(
    stream: *mut Stream,
    pointer: *mut c_void,
    bytes: usize,
    kind: forebay_memory_kind,
) -> forebay_status {
    guard(|| {
        let (stream, start) = (get(stream)?, address(pointer));
        let (kind, owner) = (own_memory_kind(stream.device(), kind)?, enclosing(start, bytes as u64)?);
        // SAFETY: the caller's promise.
        Ok(raw::adopt(unsafe { stream.wrap::<u8>(start, bytes, kind, owner) }?).map(drop)?)
    })
}

/// As forebay_wrap, for pageable memory, which is pinned until it is freed.
#[unsafe(no_mangle)]
pub extern "C" fn forebay_register(
    stream: *mut Stream,
    pointer: *mut c_void,
    bytes: usize,
) -> forebay_status {
    guard(|| {
        let owner = enclosing(address(pointer), bytes as u64)?;
        // SAFETY: the caller's promise.
        Ok(raw::adopt(unsafe { get(stream)?.register(pointer.cast::<u8>(), bytes, owner) }?).map(drop)?)
    })
}

/// Waits for the copies and declared kernels on some memory, and names it for forebay_import. It must be from a pool
/// of FOREBAY_SPACE_SHARED, or of the device with `plain_chunks`, and must outlive the other process's use.
#[unsafe(no_mangle)]
pub extern "C" fn forebay_export(
    pointer: *const c_void,
    bytes: usize,
    ticket: Option<&mut MaybeUninit<forebay_ticket>>,
) -> forebay_status {
    guard(|| {
        put(ticket, || {
            // SAFETY: the memory is only waited for.
            let export = unsafe { Memory::at(address(pointer), bytes as u64) }?.export()?.to_bytes();
            let mut ticket = forebay_ticket { len: export.len() as u64, bytes: [0; _] };
            ticket.bytes[..export.len()].copy_from_slice(&export);
            Ok(ticket)
        })
    })
}

/// Maps what another process exported, until it is freed. Forebay orders nothing across processes.
#[unsafe(no_mangle)]
pub extern "C" fn forebay_import(
    stream: *mut Stream,
    ticket: Option<&forebay_ticket>,
    pointer: Option<&mut MaybeUninit<*mut c_void>>,
) -> forebay_status {
    guard(|| {
        let ticket = required(ticket, "the ticket")?;
        let export = Export::from_bytes(ticket.bytes.get(..ticket.len as usize).unwrap_or_default())?;
        // SAFETY: the caller's promise.
        put_pointer(pointer, || Ok(raw::adopt(unsafe { get(stream)?.import::<u8>(&export) }?)?))
    })
}

/// Maps all of a segment of FOREBAY_SPACE_SHARED by its name, until it is freed. forebay_describe gives its size.
#[unsafe(no_mangle)]
pub extern "C" fn forebay_open_shared(
    stream: *mut Stream,
    name: Text,
    pointer: Option<&mut MaybeUninit<*mut c_void>>,
) -> forebay_status {
    guard(|| {
        put_pointer(pointer, || {
            // SAFETY: the caller's promise.
            let segment: Buffer<u8> = unsafe { get(stream)?.open_shared(name.get("the name")?) }?;
            Ok(raw::adopt(segment)?)
        })
    })
}
