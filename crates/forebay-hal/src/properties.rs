/// What a device is and what it can do.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Properties {
    /// The maker's name for the hardware.
    pub model: String,
    /// The architecture, such as `sm_90`, `gfx942:sramecc+:xnack-` or `x86_64`.
    pub architecture: String,
    /// The driver and its version.
    pub driver: String,
    /// Multiprocessors on a GPU; threads that the process may use on the host.
    pub compute_units: u32,
    /// Threads in a warp or wavefront: 32 or 64 on a GPU, and 1 where none are known to run in step.
    pub warp_threads: u32,
    /// Bytes of memory.
    pub total_memory: u64,
    /// Every chunk begins at a multiple of this many bytes.
    pub chunk_alignment: u64,
    /// Pages are multiples of this power of two. `None` where pages cannot be moved.
    pub page_granule: Option<u64>,
    /// Whether an [`Address`](crate::Address) is a pointer that kernels can use.
    pub has_pointers: bool,
    /// Whether the device's memory is the host's, so that each can use all of it.
    pub shares_host_memory: bool,
    /// Whether the driver copies pageable memory as fast as pinned memory, so that staging gains nothing.
    pub copies_pageable_directly: bool,
    /// Whether it is the host's cores behind a driver, which the host back end uses better.
    pub is_software: bool,
    /// Whether it has managed memory that the host may touch while other work runs.
    pub has_managed_memory: bool,
}

/// A device's memory by the driver's own count, all processes included.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MemoryInfo {
    /// Bytes that nobody holds.
    pub free: u64,
    /// Bytes in all.
    pub total: u64,
}
