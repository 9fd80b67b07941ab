//! Movable pages on Linux: ranges of one anonymous file, mapped wherever they are wanted.

use std::ffi::c_void;
use std::os::fd::OwnedFd;
use std::ptr;
use std::sync::Arc;

use parking_lot::Mutex;
use rustix::fs::{self, FallocateFlags, MemfdFlags};
use rustix::io::Errno;
use rustix::mm::{self, MapFlags, ProtFlags};

use crate::budget::Budget;
use crate::{Address, Error, PageHandle, Paging, Result};

/// A huge page, and what NVIDIA's GPUs use, so a pool behaves alike on both.
pub(super) const GRANULE: u64 = 2 << 20;

const RESERVATION: MapFlags = MapFlags::PRIVATE.union(MapFlags::NORESERVE);

/// A page's handle is its offset in the file. Offsets are not reused: a released page is a hole.
pub(super) struct PageFile {
    file: OwnedFd,
    len: Mutex<u64>,
    budget: Arc<Budget>,
}

fn failure(call: &'static str) -> impl Fn(Errno) -> Error {
    move |errno| {
        if errno == Errno::NOMEM { Error::out_of_memory(call, errno) } else { Error::failed(call, errno) }
    }
}

impl PageFile {
    pub(super) fn create(budget: Arc<Budget>) -> Result<Self> {
        let file = fs::memfd_create("forebay pages", MemfdFlags::CLOEXEC).map_err(failure("memfd_create"))?;
        Ok(Self { file, len: Mutex::new(0), budget })
    }
}

// SAFETY: each page is a range of the file that no other page has had, so it reads as zeros, and
// shared mappings of one range are coherent.
unsafe impl Paging for PageFile {
    fn reserve_addresses(&self, bytes: u64) -> Result<Address> {
        let padded = bytes.saturating_add(GRANULE);
        // SAFETY: with no address given, the system picks one that is not in use.
        let mapped =
            unsafe { mm::mmap_anonymous(ptr::null_mut(), padded as usize, ProtFlags::empty(), RESERVATION) };
        let mapped = mapped.map_err(failure("mmap"))? as u64;
        let start = mapped.next_multiple_of(GRANULE);
        for padding in [mapped..start, start + bytes..mapped + padded] {
            if !padding.is_empty() {
                // SAFETY: the padding is part of the mapping just made. If it stays, only addresses are lost.
                _ = unsafe { self.release_addresses(Address(padding.start), padding.end - padding.start) };
            }
        }
        Ok(Address(start))
    }

    unsafe fn release_addresses(&self, start: Address, bytes: u64) -> Result<()> {
        // SAFETY: the caller owns the range and no longer uses it.
        unsafe { mm::munmap(start.0 as *mut c_void, bytes as usize) }.map_err(failure("munmap"))
    }

    fn create_page(&self, bytes: u64) -> Result<PageHandle> {
        self.budget.spend(bytes, || {
            let mut len = self.len.lock();
            let end = len.saturating_add(bytes);
            fs::ftruncate(&self.file, end).map_err(failure("ftruncate"))?;
            Ok(PageHandle(std::mem::replace(&mut len, end)))
        })
    }

    unsafe fn release_page(&self, page: PageHandle, bytes: u64) -> Result<()> {
        self.budget.refund(bytes);
        let punch = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
        fs::fallocate(&self.file, punch, page.0, bytes).map_err(failure("fallocate"))
    }

    unsafe fn map(&self, at: Address, page: PageHandle, bytes: u64) -> Result<()> {
        let (access, flags) = (ProtFlags::READ | ProtFlags::WRITE, MapFlags::SHARED | MapFlags::FIXED);
        // SAFETY: the caller has reserved these addresses and does not use them.
        let mapped =
            unsafe { mm::mmap(at.0 as *mut c_void, bytes as usize, access, flags, &self.file, page.0) };
        mapped.map(drop).map_err(failure("mmap"))
    }

    unsafe fn unmap(&self, at: Address, bytes: u64) -> Result<()> {
        let flags = RESERVATION | MapFlags::FIXED;
        // SAFETY: the caller owns the mapping and no longer uses it. Mapping over it keeps the reservation.
        let mapped =
            unsafe { mm::mmap_anonymous(at.0 as *mut c_void, bytes as usize, ProtFlags::empty(), flags) };
        mapped.map(drop).map_err(failure("mmap"))
    }
}
