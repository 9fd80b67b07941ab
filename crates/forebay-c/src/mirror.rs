//! Mirrors.

use std::ffi::c_void;
use std::mem::MaybeUninit;

use forebay::raw::Mirror;
use forebay::{Role, Stream};

use crate::handle::{self, get, get_mut};
use crate::status::{Result, forebay_status, guard};
use crate::transfer::{LOCATIONS, forebay_location, location};
use crate::values::{address, array, number_of, pick, put, put_pointer};

/// Which way forebay_mirrors_refresh moves a mirror.
pub type forebay_role = u32;
/// Both ways.
pub const FOREBAY_ROLE_BOTH: forebay_role = 0;
/// To the device.
pub const FOREBAY_ROLE_INPUT: forebay_role = 1;
/// To the host.
pub const FOREBAY_ROLE_OUTPUT: forebay_role = 2;

/// The bytes that a mirror's next move copies.
#[repr(C)]
pub struct forebay_staleness {
    /// The side that is behind.
    pub side: forebay_location,
    /// The first of them.
    pub offset: usize,
    /// Zero if both sides are up to date.
    pub bytes: usize,
}

fn role_of(number: forebay_role) -> Result<Role> {
    pick(number, &[Role::Both, Role::Input, Role::Output], "role")
}

/// The same bytes on the host and on the device, of which only stale ones are moved. They begin arbitrary.
#[unsafe(no_mangle)]
pub extern "C" fn forebay_mirror_create(
    stream: *mut Stream,
    role: forebay_role,
    bytes: usize,
    mirror: Option<&mut MaybeUninit<*mut Mirror>>,
) -> forebay_status {
    guard(|| put(mirror, || handle::create(Mirror::new(&*get(stream)?, role_of(role)?, bytes as u64)?)))
}

/// A mirror of two allocations, which stay yours to free. `fresh` holds the present values, and no work of your own
/// is pending on either.
#[unsafe(no_mangle)]
pub extern "C" fn forebay_mirror_pair(
    role: forebay_role,
    host: *mut c_void,
    device: *mut c_void,
    bytes: usize,
    fresh: forebay_location,
    mirror: Option<&mut MaybeUninit<*mut Mirror>>,
) -> forebay_status {
    guard(|| {
        let (role, fresh) = (role_of(role)?, location(fresh)?);
        put(mirror, || {
            // SAFETY: the caller's promise.
            handle::create(unsafe {
                Mirror::pair(role, address(host), address(device), bytes as u64, fresh)
            }?)
        })
    })
}

/// It does not wait.
#[unsafe(no_mangle)]
pub extern "C" fn forebay_mirror_destroy(mirror: *mut Mirror) -> forebay_status {
    guard(|| handle::destroy(mirror))
}

/// One side with the present values, to read until the mirror's next call: the host's at once, and the device's in the
/// order of `stream`.
#[unsafe(no_mangle)]
pub extern "C" fn forebay_mirror_read(
    mirror: *mut Mirror,
    stream: *mut Stream,
    side: forebay_location,
    pointer: Option<&mut MaybeUninit<*mut c_void>>,
) -> forebay_status {
    guard(|| put_pointer(pointer, || Ok(get_mut(mirror)?.read(&*get(stream)?, location(side)?)?)))
}

/// The same, to change the `bytes` at `offset`. The pointer is still that of the whole side.
#[unsafe(no_mangle)]
pub extern "C" fn forebay_mirror_update(
    mirror: *mut Mirror,
    stream: *mut Stream,
    side: forebay_location,
    offset: usize,
    bytes: usize,
    pointer: Option<&mut MaybeUninit<*mut c_void>>,
) -> forebay_status {
    let changed = offset..offset.saturating_add(bytes);
    guard(|| {
        put_pointer(pointer, || Ok(get_mut(mirror)?.update(&*get(stream)?, location(side)?, changed)?))
    })
}

/// The same, to set all of it. Nothing is moved first.
#[unsafe(no_mangle)]
pub extern "C" fn forebay_mirror_overwrite(
    mirror: *mut Mirror,
    stream: *mut Stream,
    side: forebay_location,
    pointer: Option<&mut MaybeUninit<*mut c_void>>,
) -> forebay_status {
    guard(|| put_pointer(pointer, || Ok(get_mut(mirror)?.overwrite(&*get(stream)?, location(side)?)?)))
}

/// Says what is stale.
#[unsafe(no_mangle)]
pub extern "C" fn forebay_mirror_stale(
    mirror: *mut Mirror,
    staleness: Option<&mut MaybeUninit<forebay_staleness>>,
) -> forebay_status {
    guard(|| {
        let (side, stale) = get(mirror)?.stale().unwrap_or((LOCATIONS[0], 0..0));
        put(staleness, || {
            Ok(forebay_staleness {
                side: number_of(side, &LOCATIONS),
                offset: stale.start,
                bytes: stale.len(),
            })
        })
    })
}

/// Brings one side of many mirrors up to date with one batch. Their roles pick which take part.
#[unsafe(no_mangle)]
pub extern "C" fn forebay_mirrors_refresh(
    stream: *mut Stream,
    side: forebay_location,
    mirrors: *const *mut Mirror,
    count: usize,
) -> forebay_status {
    guard(|| {
        // SAFETY: the caller's promise.
        let handles = unsafe { array(mirrors, count, "the mirrors") }?;
        let mut held = handles.iter().map(|&mirror| get_mut(mirror)).collect::<Result<Vec<_>>>()?;
        let mut mirrors: Vec<&mut Mirror> = held.iter_mut().map(|held| &mut **held).collect();
        Ok(Mirror::refresh(&*get(stream)?, location(side)?, &mut mirrors)?)
    })
}
