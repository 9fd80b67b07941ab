//! Host memory straight from the system.

use std::collections::HashMap;

use memmap2::MmapMut;
use parking_lot::Mutex;
use sysinfo::System;

use super::team;
use crate::{Address, Error, MemoryInfo, Result};

const HUGE_PAGE: u64 = 2 << 20;

pub(crate) fn system() -> System {
    System::new().expect("sysinfo knows Linux, macOS and Windows")
}

/// The machine's memory, or the container's if that is less.
pub fn system_memory() -> MemoryInfo {
    let mut system = system();
    system.refresh_memory();
    let container = system.cgroup_limits().map_or(u64::MAX, |limits| limits.total_memory);
    MemoryInfo { free: system.available_memory().min(container), total: system.total_memory().min(container) }
}

/// Asks for huge pages wherever one fits in the range. They fault in faster and spare the TLB.
///
/// # Safety
/// The caller owns the range.
pub unsafe fn prefer_huge_pages(start: Address, bytes: u64) {
    let first = start.0.next_multiple_of(HUGE_PAGE);
    let len = (start.0 + bytes).saturating_sub(first) / HUGE_PAGE * HUGE_PAGE;
    if len > 0 {
        // SAFETY: the hint changes no contents, and where it is refused the memory works as before.
        #[cfg(target_os = "linux")]
        unsafe {
            _ = rustix::mm::madvise(first as *mut _, len as usize, rustix::mm::Advice::LinuxHugepage);
        }
    }
}

/// How host memory is backed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct HostPages {
    /// Use transparent huge pages where the system has them. On by default.
    pub huge: bool,
    /// Keep the memory on this NUMA node. Linux only.
    pub numa_node: Option<u32>,
}

impl Default for HostPages {
    fn default() -> Self {
        Self { huge: true, numa_node: None }
    }
}

/// Mappings by address, each alive until it is freed.
#[derive(Default)]
pub struct HostChunks(Mutex<HashMap<Address, MmapMut>>);

impl HostChunks {
    /// The smallest page of any supported system.
    pub const ALIGNMENT: u64 = 4096;

    /// Memory that reads as zeros, and costs nothing until it is touched.
    pub fn allocate(&self, bytes: u64, pages: HostPages) -> Result<Address> {
        let alignment = if pages.huge && bytes >= HUGE_PAGE { HUGE_PAGE } else { Self::ALIGNMENT };
        let padded = bytes.saturating_add(alignment - Self::ALIGNMENT);
        let mut mapping =
            MmapMut::map_anon(padded as usize).map_err(|error| Error::out_of_memory("mmap", error))?;
        let start = Address((mapping.as_mut_ptr() as u64).next_multiple_of(alignment));
        if pages.huge {
            // SAFETY: the range is in the new mapping.
            unsafe { prefer_huge_pages(start, bytes) };
        }
        pages.numa_node.map_or(Ok(()), |node| bind(start, bytes, node))?;
        self.0.lock().insert(start, mapping);
        Ok(start)
    }

    /// As [`allocate`](Self::allocate), with every page faulted in by many threads. Pinning does that
    /// on one, and takes ten times as long.
    pub fn allocate_resident(&self, bytes: u64) -> Result<Address> {
        // Touching more than the system has gets the process killed, with no error to return.
        if bytes > 32 * HUGE_PAGE && bytes > system_memory().free {
            return Err(Error::out_of_memory("mmap", format!("the host does not have {bytes} bytes free")));
        }
        let start = self.allocate(bytes, HostPages::default())?;
        team::for_each(bytes.div_ceil(HUGE_PAGE) as usize, &|index| {
            let offsets =
                (index as u64 * HUGE_PAGE..bytes).take(HUGE_PAGE as usize).step_by(Self::ALIGNMENT as usize);
            // SAFETY: each offset is in the new mapping, which holds zeros.
            offsets.for_each(|offset| unsafe { ((start + offset).0 as *mut u8).write_volatile(0) });
        });
        Ok(start)
    }

    /// Takes charge of a mapping that the caller made.
    pub fn keep(&self, mut mapping: MmapMut) -> Address {
        let start = Address(mapping.as_mut_ptr() as u64);
        self.0.lock().insert(start, mapping);
        start
    }

    /// Unmaps the chunk at `start`.
    pub fn free(&self, start: Address) {
        // Unmapping is slow, so it happens after the lock.
        let mapping = self.0.lock().remove(&start);
        drop(mapping);
    }
}

#[cfg(target_os = "linux")]
fn bind(start: Address, bytes: u64, node: u32) -> Result<()> {
    let mut nodes = [0 as libc::c_ulong; 16];
    let (bits, refused) = (libc::c_ulong::BITS, |cause: &dyn std::fmt::Display| {
        Error::failed("mbind", format!("NUMA node {node}: {cause}"))
    });
    *nodes.get_mut((node / bits) as usize).ok_or_else(|| refused(&"no such node"))? = 1 << (node % bits);
    // SAFETY: the range is a new mapping, and the kernel reads one bit fewer than it is told.
    let status = unsafe {
        libc::syscall(
            libc::SYS_mbind,
            start.0,
            bytes,
            libc::MPOL_BIND,
            nodes.as_ptr(),
            u64::from(16 * bits + 1),
            0u32,
        )
    };
    if status == 0 { Ok(()) } else { Err(refused(&std::io::Error::last_os_error())) }
}

#[cfg(not(target_os = "linux"))]
fn bind(_start: Address, _bytes: u64, _node: u32) -> Result<()> {
    Err(Error::failed("mbind", "NUMA nodes can be chosen only on Linux"))
}
