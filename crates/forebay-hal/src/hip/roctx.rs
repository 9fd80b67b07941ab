//! AMD's named ranges. `rocprofv3 --marker-trace` preloads their library, so Forebay loads none.

use std::sync::LazyLock;

use crate::nvtx::{Pop, Push};

/// Present under a profiler. Other code may link roctx without one, and ranges cost time.
pub(crate) static RANGES: LazyLock<Option<(Push, Pop)>> = LazyLock::new(|| {
    std::env::var_os("ROCP_TOOL_LIBRARIES").filter(|tools| !tools.is_empty()).and_then(|_| find())
});

#[cfg(unix)]
fn find() -> Option<(Push, Pop)> {
    let process = libloading::os::unix::Library::this();
    // SAFETY: the types are those of `roctx.h`, and a profiler's libraries stay loaded.
    unsafe { Some((*process.get("roctxRangePushA").ok()?, *process.get("roctxRangePop").ok()?)) }
}

#[cfg(not(unix))]
fn find() -> Option<(Push, Pop)> {
    None
}
