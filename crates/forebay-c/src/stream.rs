//! Streams.

use std::ffi::c_void;
use std::mem::MaybeUninit;

use forebay::{NativeStream, Priority, Stream, StreamOptions, raw};

use crate::device::{self, OpenDevice};
use crate::handle::{self, get};
use crate::pool::NamedPool;
use crate::status::{forebay_status, guard};
use crate::values::{User, duration, pick, put, required};

/// Which stream's work the device prefers. It orders nothing.
pub type forebay_priority = u32;
/// The driver's default.
pub const FOREBAY_PRIORITY_NORMAL: forebay_priority = 0;
/// The lowest that the device has.
pub const FOREBAY_PRIORITY_LOW: forebay_priority = 1;
/// The highest.
pub const FOREBAY_PRIORITY_HIGH: forebay_priority = 2;

/// Runs on another thread. Calls that need the driver fail there.
pub type forebay_callback = Option<extern "C" fn(user: User)>;

/// A new stream that is ordered with no other, and allocates from the device's default pool.
#[unsafe(no_mangle)]
pub extern "C" fn forebay_stream_create(
    device: *mut OpenDevice,
    stream: Option<&mut MaybeUninit<*mut Stream>>,
) -> forebay_status {
    forebay_stream_create_with(device, FOREBAY_PRIORITY_NORMAL, std::ptr::null_mut(), stream)
}

/// The same with a priority, and with a pool of its own unless that is null.
#[unsafe(no_mangle)]
pub extern "C" fn forebay_stream_create_with(
    device: *mut OpenDevice,
    priority: forebay_priority,
    pool: *mut NamedPool,
    stream: Option<&mut MaybeUninit<*mut Stream>>,
) -> forebay_status {
    guard(|| {
        let priority = pick(priority, &[Priority::Normal, Priority::Low, Priority::High], "priority")?;
        let pool = (!pool.is_null()).then(|| get(pool).map(|named| named.pool.clone())).transpose()?;
        put(stream, || {
            handle::create(device::get(device)?.device.stream_with(StreamOptions { priority, pool })?)
        })
    })
}

/// Takes in a cudaStream_t, hipStream_t or cl_command_queue of yours, which must outlive the result. If you capture a
/// graph on it, no Forebay call on this device may overlap the call that begins the capture.
#[unsafe(no_mangle)]
pub extern "C" fn forebay_stream_adopt(
    device: *mut OpenDevice,
    native: *mut c_void,
    stream: Option<&mut MaybeUninit<*mut Stream>>,
) -> forebay_status {
    guard(|| {
        put(stream, || {
            // SAFETY: the caller's promise.
            handle::create(unsafe {
                device::get(device)?.device.adopt_stream(NativeStream(native as usize))
            }?)
        })
    })
}

/// A new stream with the same pool, whose work follows all that is queued here so far. In a capture it is part of the graph.
#[unsafe(no_mangle)]
pub extern "C" fn forebay_stream_fork(
    stream: *mut Stream,
    side: Option<&mut MaybeUninit<*mut Stream>>,
) -> forebay_status {
    guard(|| put(side, || handle::create(get(stream)?.fork()?)))
}

/// Destroys a stream, or ends an adoption. It does not wait, and queued work still runs.
#[unsafe(no_mangle)]
pub extern "C" fn forebay_stream_destroy(stream: *mut Stream) -> forebay_status {
    guard(|| handle::destroy(stream))
}

/// The vendor's handle, to queue your own kernels with. Every later free on this stream covers them.
#[unsafe(no_mangle)]
pub extern "C" fn forebay_stream_native(
    stream: *mut Stream,
    native: Option<&mut MaybeUninit<*mut c_void>>,
) -> forebay_status {
    guard(|| put(native, || Ok(get(stream)?.native().0 as *mut c_void)))
}

/// The device that runs it.
#[unsafe(no_mangle)]
pub extern "C" fn forebay_stream_device(
    stream: *mut Stream,
    device: Option<&mut MaybeUninit<*mut OpenDevice>>,
) -> forebay_status {
    guard(|| put(device, || device::handle_of(get(stream)?.device())))
}

/// Makes its later work wait for all that is queued on `other` so far, without blocking the host.
#[unsafe(no_mangle)]
pub extern "C" fn forebay_stream_follow(stream: *mut Stream, other: *mut Stream) -> forebay_status {
    guard(|| Ok(get(stream)?.follow(&*get(other)?)?))
}

/// Whether all queued work has completed. It does not block.
#[unsafe(no_mangle)]
pub extern "C" fn forebay_stream_is_idle(
    stream: *mut Stream,
    is_idle: Option<&mut MaybeUninit<bool>>,
) -> forebay_status {
    guard(|| put(is_idle, || Ok(get(stream)?.is_idle()?)))
}

/// Waits for all queued work.
#[unsafe(no_mangle)]
pub extern "C" fn forebay_stream_synchronize(stream: *mut Stream) -> forebay_status {
    guard(|| Ok(get(stream)?.synchronize()?))
}

/// The same, for at most so long.
#[unsafe(no_mangle)]
pub extern "C" fn forebay_stream_synchronize_timeout(stream: *mut Stream, seconds: f64) -> forebay_status {
    guard(|| Ok(get(stream)?.synchronize_timeout(duration(seconds)?)?))
}

/// Runs `callback` after earlier work and before later work.
#[unsafe(no_mangle)]
pub extern "C" fn forebay_stream_callback(
    stream: *mut Stream,
    callback: forebay_callback,
    user: User,
) -> forebay_status {
    guard(|| {
        let callback = required(callback, "the callback")?;
        Ok(raw::callback(&*get(stream)?, move || callback(user))?)
    })
}
