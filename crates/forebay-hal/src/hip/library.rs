//! Finding ROCm's libraries.

use std::path::PathBuf;

use libloading::Library;

use crate::gpu::table::load_error;
use crate::{Error, Result};

const ROOT: &str = "ROCM_PATH";

/// A second copy of HIP would know nothing of the streams and memory that the first one made.
fn already_loaded(_file: &str) -> Option<Library> {
    #[cfg(target_os = "linux")]
    // SAFETY: it loads nothing, so no initialiser runs.
    return unsafe { libloading::os::unix::Library::open(Some(_file), libc::RTLD_LAZY | libc::RTLD_NOLOAD) }
        .ok()
        .map(Library::from);
    #[cfg(not(target_os = "linux"))]
    None
}

/// Opens `name` in one of these major versions, and says which.
///
/// # Safety
/// It is one of ROCm's libraries, whose initialisers have no conditions.
pub(super) unsafe fn open(name: &str, majors: &[u32]) -> Result<(Library, u32)> {
    let files: Vec<_> = majors.iter().map(|&major| (format!("{name}.so.{major}"), major)).collect();
    if let Some(found) = files.iter().find_map(|(file, major)| Some((already_loaded(file)?, *major))) {
        return Ok(found);
    }
    let named = std::env::var_os(ROOT).filter(|root| !root.is_empty()).map(PathBuf::from);
    // The empty path stands for the system's own search.
    let folders =
        named.map(|root| root.join("lib")).into_iter().chain(["", "/opt/rocm/lib"].map(PathBuf::from));
    for folder in folders {
        for (file, major) in &files {
            let path = folder.join(file);
            // SAFETY: the caller's promise.
            match unsafe { Library::new(path.as_os_str()) } {
                Ok(library) => return Ok((library, *major)),
                Err(error) if path != **file && path.exists() => {
                    return Err(load_error("cannot load ROCm", error));
                }
                Err(_) => {}
            }
        }
    }
    let files = files.into_iter().map(|(file, _)| file).collect::<Vec<_>>().join(" or ");
    Err(Error::unsupported("load ROCm", format!("found no {files}; install ROCm 6 or 7, or set {ROOT}")))
}
