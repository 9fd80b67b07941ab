//! Stream handles that mean the same stream on every thread.
//!
//! Each thread's default stream has the handle 2, so an adopted one carries its thread's number.
//! Other threads cannot name it. They use the legacy stream instead, which the driver orders both
//! after and before the work of every thread's default stream.

use std::sync::atomic::{AtomicU64, Ordering};

use super::Vendor;
use super::api::{Object, STREAM_PER_THREAD};
use crate::StreamHandle;

/// Real handles are aligned pointers, so these bits are free to mark a per-thread stream.
const TAG_BITS: u32 = 2;

fn this_threads_default() -> StreamHandle {
    static NEXT_THREAD: AtomicU64 = AtomicU64::new(1);
    thread_local!(static THREAD: u64 = NEXT_THREAD.fetch_add(1, Ordering::Relaxed));
    StreamHandle(THREAD.with(|thread| thread << TAG_BITS) | STREAM_PER_THREAD as u64)
}

pub(super) fn handle(native: Object) -> StreamHandle {
    if native == STREAM_PER_THREAD { this_threads_default() } else { StreamHandle(native as u64) }
}

#[inline]
fn is_per_thread(stream: StreamHandle) -> bool {
    stream.0 % (1 << TAG_BITS) == STREAM_PER_THREAD as u64
}

/// Whether the legacy stream stands in for `stream` on this thread.
#[inline]
pub(super) fn is_out_of_reach(stream: StreamHandle) -> bool {
    is_per_thread(stream) && stream != this_threads_default()
}

#[inline]
pub(super) fn native<V: Vendor>(stream: StreamHandle) -> Object {
    match stream {
        _ if is_out_of_reach(stream) => V::STREAM_LEGACY,
        _ if is_per_thread(stream) => STREAM_PER_THREAD,
        _ => stream.0 as Object,
    }
}
