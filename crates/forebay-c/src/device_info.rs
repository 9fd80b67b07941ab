//! The record that describes a device. The OpenMP library reads it too.

use std::ffi::c_char;

/// The room for a name in a record, with its terminating zero.
pub const FOREBAY_NAME_BYTES: usize = 256;

/// What a device is and what it can do.
#[repr(C)]
pub struct forebay_device_info {
    /// What opens it, such as "cuda:0".
    pub name: [c_char; FOREBAY_NAME_BYTES],
    /// The maker's name for the hardware.
    pub model: [c_char; FOREBAY_NAME_BYTES],
    /// Such as "sm_90".
    pub architecture: [c_char; FOREBAY_NAME_BYTES],
    /// The driver and its version.
    pub driver: [c_char; FOREBAY_NAME_BYTES],
    /// Bytes of memory.
    pub total_memory: u64,
    /// Multiprocessors, or the host's threads.
    pub compute_units: u32,
    /// Threads in a warp or wavefront.
    pub warp_threads: u32,
    /// If not, a pointer to its memory is a number that only Forebay's calls can use. Adding to it still works.
    pub has_pointers: bool,
    /// Whether the host can address its memory.
    pub shares_host_memory: bool,
    /// Whether it can have a pool of FOREBAY_SPACE_MANAGED.
    pub has_managed_memory: bool,
}
