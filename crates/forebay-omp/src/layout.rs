//! Checking libomp's private records before trusting them: it makes some with known values, and reads those back.

use std::cell::Cell;
use std::ffi::c_int;
use std::io::Read;
use std::os::fd::AsRawFd;
use std::sync::OnceLock;

use crate::Result;
use crate::libomp::{
    ALLOCATOR_FALLBACK, Allocator, DEFAULT_ALLOCATOR, DEFAULT_SPACE, Descriptor, Handle, NULL_FALLBACK,
    Routines, Space, Trait,
};

/// No device has these, and they are sorted as libomp sorts them.
const PROBE_RESOURCES: [c_int; 3] = [-30_011, -20_011, -10_007];
const ALIGNMENT: usize = 2048;
const POOL_SIZE: usize = 1_234_567;
const BYTES: usize = 4321;

const ALIGNMENT_KEY: c_int = 2;
const POOL_SIZE_KEY: c_int = 4;
const FALLBACK_KEY: c_int = 5;
const FALLBACK_ALLOCATOR_KEY: c_int = 6;
const PINNED_KEY: c_int = 7;

thread_local!(static IS_PROBING: Cell<bool> = const { Cell::new(false) });

/// What to answer libomp with, if it is this check that asks.
pub(crate) fn probe_resources() -> Option<[c_int; 3]> {
    IS_PROBING.get().then_some(PROBE_RESOURCES)
}

/// libomp's routines, if its records are as expected.
pub(crate) fn verify() -> Result<&'static Routines> {
    static VERDICT: OnceLock<Result<Routines>> = OnceLock::new();
    let check = || {
        let routines = Routines::find()?;
        // SAFETY: the routines are libomp's.
        match unsafe { first_surprise(&routines) } {
            None => Ok(routines),
            Some(record) => Err(format!(
                "this libomp's {record} are not laid out as those of LLVM 21 to 23, so it gets no device memory"
            )),
        }
    };
    VERDICT.get_or_init(check).as_ref().map_err(String::clone)
}

/// Reads through a pipe, so that a wild address is an error and no crash.
///
/// # Safety
/// Any bytes are a `T`.
unsafe fn read<T>(address: usize) -> Option<T> {
    let ((mut reader, writer), mut bytes) = (std::io::pipe().ok()?, vec![0; size_of::<T>()]);
    // SAFETY: the kernel checks the address.
    let written = unsafe { libc::write(writer.as_raw_fd(), address as *const _, bytes.len()) };
    (written == bytes.len() as isize).then(|| reader.read_exact(&mut bytes).ok())??;
    // SAFETY: the caller's promise.
    Some(unsafe { bytes.as_ptr().cast::<T>().read_unaligned() })
}

/// # Safety
/// The routines are libomp's.
unsafe fn first_surprise(omp: &Routines) -> Option<&'static str> {
    // SAFETY: the calls follow omp.h, and the records are plain numbers.
    unsafe {
        IS_PROBING.set(true);
        let space = (omp.device_space)(0, DEFAULT_SPACE);
        IS_PROBING.set(false);
        let is_expected = |found: Space| {
            (found.base, found.count) == (DEFAULT_SPACE, 3)
                && read(found.resources as usize) == Some(PROBE_RESOURCES)
        };
        if !read(space).is_some_and(is_expected) {
            return Some("memory spaces");
        }
        let holds_for = |space: Handle, traits: &[Trait], test: &dyn Fn(Handle) -> Option<bool>| {
            let allocator = (omp.init_allocator)(space, traits.len() as c_int, traits.as_ptr());
            let holds = test(allocator) == Some(true);
            (omp.destroy_allocator)(allocator);
            holds
        };
        let fields = |allocator: Handle| {
            read(allocator).map(|found: Allocator| {
                let Allocator {
                    space, alignment, fallback, fallback_allocator, pool_size, is_pinned, ..
                } = found;
                (
                    space,
                    alignment,
                    fallback,
                    fallback_allocator,
                    pool_size as usize,
                    found.pool_used.into_inner(),
                    is_pinned,
                )
            })
        };
        let traits = [
            Trait(POOL_SIZE_KEY, POOL_SIZE),
            Trait(ALIGNMENT_KEY, ALIGNMENT),
            Trait(FALLBACK_KEY, ALLOCATOR_FALLBACK as usize),
            Trait(FALLBACK_ALLOCATOR_KEY, DEFAULT_ALLOCATOR),
            Trait(PINNED_KEY, 1),
        ];
        let all = (space, ALIGNMENT, ALLOCATOR_FALLBACK, DEFAULT_ALLOCATOR, POOL_SIZE, 0, 1);
        let one = (space, 1, NULL_FALLBACK, 0, 0, 0, 0);
        if !holds_for(space, &traits, &|allocator| Some(fields(allocator)? == all))
            || !holds_for(space, &[Trait(FALLBACK_KEY, NULL_FALLBACK as usize)], &|allocator| {
                Some(fields(allocator)? == one)
            })
        {
            return Some("allocators");
        }
        // Only a host allocation shows where the bytes in use are counted, and what lies below the memory.
        let is_counted = |allocator: Handle| {
            let memory = (omp.aligned_alloc)(8, BYTES, allocator);
            let found = (fields(allocator), read::<Descriptor>(memory.wrapping_sub(size_of::<Descriptor>())));
            (omp.free)(memory, allocator);
            let ((.., used, _), below) = (found.0?, found.1?);
            Some(
                (below.bytes, below.aligned, below.allocator, below.allocated_bytes as u64)
                    == (BYTES, memory, allocator, used),
            )
        };
        (!holds_for(DEFAULT_SPACE, &traits[..1], &is_counted)).then_some("host allocations")
    }
}
