//! The entries that LLVM's OpenMP runtime looks for to serve `omp_get_device_allocator` and its siblings.
//!
//! Memory comes from `libforebay`, which is loaded at run time, so that a program that also uses that library has
//! one set of pools and can pass these pointers to it.
#![cfg(unix)]

mod allocation;
#[path = "../../forebay-c/src/device_info.rs"]
mod device_info;
mod devices;
mod forebay;
mod layout;
mod libomp;

use std::ffi::{c_int, c_void};
use std::io::Write;
use std::panic::{AssertUnwindSafe, catch_unwind};

use devices::Resource;
use libomp::Handle;

type Result<T> = std::result::Result<T, String>;

/// libomp passes no error on: a null allocator quietly gives host memory.
fn complain(message: &str) {
    _ = writeln!(std::io::stderr(), "libforebay_omp: {message}");
}

/// The body of every entry. The default is its way to refuse.
fn guard<T: Default>(body: impl FnOnce() -> Result<T>) -> T {
    catch_unwind(AssertUnwindSafe(body))
        .ok()
        .and_then(|result| result.inspect_err(|problem| complain(problem)).ok())
        .unwrap_or_default()
}

/// Counts the resources of a memory space for `devices`, and lists them unless `resources` is null.
///
/// # Safety
/// `devices` has `count` numbers, and `resources` has room for what the same call with null returned.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn __tgt_get_mem_resources(
    count: c_int,
    devices: *const c_int,
    host_access: c_int,
    base_space: Handle,
    resources: *mut c_int,
) -> c_int {
    guard(|| {
        if count <= 0 || devices.is_null() {
            return Ok(0);
        }
        // SAFETY: the caller's promise.
        let devices = unsafe { std::slice::from_raw_parts(devices, count as usize) };
        let ids = match layout::probe_resources() {
            Some(ids) => ids.to_vec(),
            None => {
                layout::verify()?;
                Resource::list(devices, host_access != 0, base_space)?
            }
        };
        if !resources.is_null() {
            // SAFETY: the caller's promise.
            unsafe { resources.copy_from(ids.as_ptr(), ids.len()) };
        }
        Ok(ids.len() as c_int)
    })
}

/// Allocates as the allocator's space and traits say.
///
/// # Safety
/// `allocator` is a live one, over a space that came from [`__tgt_get_mem_resources`].
#[unsafe(no_mangle)]
pub unsafe extern "C" fn __tgt_omp_alloc(bytes: usize, allocator: Handle) -> *mut c_void {
    // SAFETY: the caller's promise.
    guard(|| unsafe { allocation::allocate(layout::verify()?, bytes, allocator) }) as *mut c_void
}

/// Waits for the device's work, and frees.
///
/// # Safety
/// The allocator that gave `pointer` is still live.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn __tgt_omp_free(pointer: *mut c_void, _allocator: Handle) {
    // SAFETY: the caller's promise.
    guard(|| unsafe { allocation::free(layout::verify()?, pointer as usize) });
}

/// The last place where libomp looks for the number of devices, so that any offload runtime's count comes first.
#[unsafe(no_mangle)]
pub extern "C" fn _Offload_number_of_devices() -> c_int {
    // SAFETY: the name is a C string, and any function of that name has this type.
    let next: Option<extern "C" fn() -> c_int> =
        unsafe { std::mem::transmute(libc::dlsym(libc::RTLD_NEXT, c"_Offload_number_of_devices".as_ptr())) };
    next.map_or_else(|| guard(|| devices::all().map(|all| all.len() as c_int)), |count| count())
}
