//! libomp's routines, and the private records behind its handles as LLVM 21 to 23 lay them out.

use std::ffi::c_int;
use std::sync::atomic::AtomicU64;

use libloading::os::unix::Library;

use crate::Result;

/// Of an allocator or a memory space. Above [`LAST_PREDEFINED`] it points to a record.
pub(crate) type Handle = usize;

pub(crate) const LAST_PREDEFINED: Handle = 1024;
pub(crate) const DEFAULT_ALLOCATOR: Handle = 1;
pub(crate) const DEFAULT_SPACE: Handle = 99;
pub(crate) const LLVM_HOST_SPACE: Handle = 100;
pub(crate) const LLVM_SHARED_SPACE: Handle = 101;

pub(crate) const NULL_FALLBACK: c_int = 12;
pub(crate) const ABORT_FALLBACK: c_int = 13;
pub(crate) const ALLOCATOR_FALLBACK: c_int = 14;

/// A key and its value.
#[repr(C)]
pub(crate) struct Trait(pub(crate) c_int, pub(crate) usize);

/// The start of `kmp_allocator_t`.
#[repr(C)]
pub(crate) struct Allocator {
    pub(crate) space: Handle,
    _memkind: usize,
    pub(crate) alignment: usize,
    /// Zero if none was given, which means the default memory.
    pub(crate) fallback: c_int,
    pub(crate) fallback_allocator: Handle,
    pub(crate) pool_size: u64,
    /// libomp leaves it alone for these allocators. Counting there makes the count end with its allocator.
    pub(crate) pool_used: AtomicU64,
    pub(crate) is_pinned: u8,
}

/// The start of `kmp_memspace_t`.
#[repr(C)]
pub(crate) struct Space {
    pub(crate) base: Handle,
    pub(crate) count: c_int,
    pub(crate) resources: *const c_int,
}

/// What libomp keeps just below each host allocation. `omp_realloc` reads the size there, whoever allocated.
#[repr(C)]
pub(crate) struct Descriptor {
    pub(crate) allocated: usize,
    pub(crate) allocated_bytes: usize,
    pub(crate) bytes: usize,
    pub(crate) aligned: usize,
    pub(crate) allocator: Handle,
}

pub(crate) struct Routines {
    pub(crate) device_space: unsafe extern "C" fn(c_int, Handle) -> Handle,
    pub(crate) init_allocator: unsafe extern "C" fn(Handle, c_int, *const Trait) -> Handle,
    pub(crate) destroy_allocator: unsafe extern "C" fn(Handle),
    pub(crate) aligned_alloc: unsafe extern "C" fn(usize, usize, Handle) -> usize,
    pub(crate) free: unsafe extern "C" fn(usize, Handle),
}

/// # Safety
/// The function of that name has the type `F`, and its library stays loaded.
pub(crate) unsafe fn function<F: Copy>(library: &Library, name: &str) -> Result<F> {
    // SAFETY: the caller's promise.
    unsafe { library.get::<F>(name) }
        .map(|symbol| *symbol)
        .map_err(|error| format!("cannot find {name}: {error}"))
}

impl Routines {
    pub(crate) fn find() -> Result<Self> {
        let process = Library::this();
        // SAFETY: these are the types in omp.h, and libomp is the caller.
        unsafe {
            Ok(Self {
                device_space: function(&process, "omp_get_device_memspace")?,
                init_allocator: function(&process, "omp_init_allocator")?,
                destroy_allocator: function(&process, "omp_destroy_allocator")?,
                aligned_alloc: function(&process, "omp_aligned_alloc")?,
                free: function(&process, "omp_free")?,
            })
        }
    }
}
