//! The few calls of `libforebay` that this library makes.

use std::ffi::{CStr, OsStr, c_char};
use std::mem::MaybeUninit;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use libloading::os::unix::Library;

use crate::Result;
use crate::device_info::forebay_device_info;
use crate::libomp::function;

/// Handles and pointers are words here.
pub(crate) struct Forebay {
    last_error: unsafe extern "C" fn() -> *const c_char,
    device_count: unsafe extern "C" fn(*mut usize) -> i32,
    device_list: unsafe extern "C" fn(usize, *mut forebay_device_info) -> i32,
    device_open: unsafe extern "C" fn(*const c_char, *mut usize) -> i32,
    device_describe: unsafe extern "C" fn(usize, *mut forebay_device_info) -> i32,
    pool_find: unsafe extern "C" fn(usize, *const c_char, *mut usize) -> i32,
    alloc_now: unsafe extern "C" fn(usize, usize, *mut usize) -> i32,
    free_now: unsafe extern "C" fn(usize) -> i32,
}

fn beside_this_library(name: &OsStr) -> Option<PathBuf> {
    let mut found = MaybeUninit::<libc::Dl_info>::uninit();
    // SAFETY: on success the record is filled, and its name is a C string that outlives this library.
    let own = unsafe {
        (libc::dladdr(beside_this_library as *const _, found.as_mut_ptr()) != 0)
            .then(|| CStr::from_ptr(found.assume_init().dli_fname))?
    };
    Some(Path::new(OsStr::from_bytes(own.to_bytes())).with_file_name(name)).filter(|path| path.is_file())
}

impl Forebay {
    /// The copy that the program has, or else the one beside this library, or else the system's.
    pub(crate) fn get() -> Result<&'static Self> {
        static LOADED: OnceLock<Result<Forebay>> = OnceLock::new();
        let load = || {
            Self::in_library(Library::this()).or_else(|_| {
                let name = libloading::library_filename("forebay");
                let path = beside_this_library(&name).unwrap_or_else(|| name.into());
                // SAFETY: loading it runs no code of its own.
                Self::in_library(
                    unsafe { Library::new(&path) }
                        .map_err(|error| format!("cannot load {}: {error:?}", path.display()))?,
                )
            })
        };
        LOADED.get_or_init(load).as_ref().map_err(String::clone)
    }

    fn in_library(library: Library) -> Result<Self> {
        let library = std::mem::ManuallyDrop::new(library);
        // SAFETY: these are the types in forebay.h, and the library is never closed.
        unsafe {
            Ok(Self {
                last_error: function(&library, "forebay_last_error")?,
                device_count: function(&library, "forebay_device_count")?,
                device_list: function(&library, "forebay_device_list")?,
                device_open: function(&library, "forebay_device_open")?,
                device_describe: function(&library, "forebay_device_describe")?,
                pool_find: function(&library, "forebay_pool_find")?,
                alloc_now: function(&library, "forebay_alloc_now")?,
                free_now: function(&library, "forebay_free_now")?,
            })
        }
    }

    /// # Safety
    /// `call` fills its argument if it returns zero.
    unsafe fn output<T>(&self, call: impl FnOnce(*mut T) -> i32) -> Result<T> {
        let mut result = MaybeUninit::uninit();
        // SAFETY: the caller's promise, and the message is a C string.
        unsafe {
            match call(result.as_mut_ptr()) {
                0 => Ok(result.assume_init()),
                _ => Err(CStr::from_ptr((self.last_error)()).to_string_lossy().into_owned()),
            }
        }
    }

    /// The device in `FOREBAY_DEVICE` or else the best, and then every device.
    pub(crate) fn chosen_and_all(&self) -> Result<(forebay_device_info, Vec<forebay_device_info>)> {
        // SAFETY: the calls follow forebay.h.
        unsafe {
            let chosen = self.output(|device| (self.device_open)(std::ptr::null(), device))?;
            let all = (0..self.output(|count| (self.device_count)(count))?)
                .map(|index| self.output(|info| (self.device_list)(index, info)));
            Ok((self.output(|info| (self.device_describe)(chosen, info))?, all.collect::<Result<_>>()?))
        }
    }

    pub(crate) fn pool(&self, device: &CStr, name: &CStr) -> Result<usize> {
        // SAFETY: the calls follow forebay.h.
        unsafe {
            let device = self.output(|handle| (self.device_open)(device.as_ptr(), handle))?;
            self.output(|pool| (self.pool_find)(device, name.as_ptr(), pool))
        }
    }

    pub(crate) fn allocate(&self, pool: usize, bytes: usize) -> Result<usize> {
        // SAFETY: the call follows forebay.h.
        unsafe { self.output(|pointer| (self.alloc_now)(pool, bytes, pointer)) }
    }

    /// # Safety
    /// Nothing uses the memory from now on.
    pub(crate) unsafe fn free(&self, pointer: usize) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.output(|_: *mut ()| (self.free_now)(pointer)) }
    }
}
