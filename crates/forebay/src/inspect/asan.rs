//! Telling AddressSanitizer, if the program has it, which host memory is out of bounds.

use std::ops::Range;
use std::sync::LazyLock;

type Mark = unsafe extern "C" fn(usize, usize);

static MARKS: LazyLock<Option<[Mark; 2]>> = LazyLock::new(|| {
    #[cfg(unix)]
    // SAFETY: the names are C strings, and those functions have this type.
    return unsafe {
        let find = |name: &std::ffi::CStr| {
            std::mem::transmute::<*mut libc::c_void, Option<Mark>>(libc::dlsym(
                libc::RTLD_DEFAULT,
                name.as_ptr(),
            ))
        };
        find(c"__asan_unpoison_memory_region").zip(find(c"__asan_poison_memory_region")).map(Into::into)
    };
    #[cfg(not(unix))]
    None
});

/// # Safety
/// `addresses` are the host's, and the caller's to rule over.
pub(super) unsafe fn set_forbidden(addresses: Range<u64>, is_forbidden: bool) {
    if let Some(marks) = *MARKS {
        // SAFETY: the caller's promise.
        unsafe {
            marks[usize::from(is_forbidden)](
                addresses.start as usize,
                (addresses.end - addresses.start) as usize,
            )
        };
    }
}
