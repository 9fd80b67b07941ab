//! A pair of fences, one free and one dear, that order as two full fences do.

use std::sync::atomic::{Ordering, compiler_fence};

#[cfg(target_os = "linux")]
use rustix::thread::{MembarrierCommand, membarrier};

/// Whether the system has the dear one. Quick once it has succeeded. The first call can take milliseconds if other
/// threads exist.
pub(crate) fn prepare() -> bool {
    #[cfg(target_os = "linux")]
    return membarrier(MembarrierCommand::RegisterPrivateExpedited).is_ok();
    #[cfg(not(target_os = "linux"))]
    return false;
}

#[inline(always)]
pub(super) fn on_this_thread() {
    compiler_fence(Ordering::SeqCst);
}

pub(super) fn on_every_thread() {
    // After `prepare`, it fails only while the kernel is short of memory.
    #[cfg(target_os = "linux")]
    while membarrier(MembarrierCommand::PrivateExpedited).is_err() {
        std::thread::yield_now();
    }
}
