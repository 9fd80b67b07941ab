//! AMD GPUs, through the HIP runtime of ROCm 6 or 7.

mod api;
#[cfg(test)]
pub(crate) mod headers;
mod hiprtc;
mod library;
mod memory;
pub(crate) mod roctx;

use std::ffi::{CStr, c_int, c_uint};
use std::ops::Deref;
use std::sync::{LazyLock, OnceLock};

use libloading::Library;

use self::api::HipCalls;
pub use self::hiprtc::Hiprtc;
use crate::gpu::api::{DevicePointer, Object, SharedCalls, status};
use crate::gpu::table::{Callee, Maker, Status, output};
use crate::gpu::{self, Attributes, Vendor};
use crate::{Compilation, Compiled, Error, ErrorKind, Family, Pattern, Piece, Result};

/// The family whose devices are `hip:0`, `hip:1` and so on.
pub const FAMILY: Family = gpu::family::<Hip>("hip");

const PAGE_MOVES: &str = "FOREBAY_HIP_PAGE_MOVES";
const FAULTS: [u32; 4] = [api::ILLEGAL_ADDRESS, api::LAUNCH_TIME_OUT, api::ASSERTION, api::LAUNCH_FAILURE];

/// HIP has a current device where CUDA has a current context, so a context here is a device's number.
pub(crate) struct Hip {
    shared: SharedCalls<Self>,
    own: HipCalls<Self>,
    hiprtc: OnceLock<Result<Hiprtc>>,
    major: u32,
    process: u32,
    _library: Library,
}

static HIP: LazyLock<Result<Hip>> = LazyLock::new(|| {
    // SAFETY: a library of this name is the runtime, and it stays loaded for good.
    unsafe {
        let (library, major) = library::open("libamdhip64", &[7, 6])?;
        let (shared, own) = (SharedCalls::load(&library)?, HipCalls::load(&library)?);
        Ok(Hip {
            shared,
            own,
            hiprtc: OnceLock::new(),
            major,
            process: std::process::id(),
            _library: library,
        })
    }
});

fn loaded() -> Result<&'static Hip> {
    HIP.as_ref().map_err(Error::clone)
}

impl Deref for Hip {
    type Target = SharedCalls<Self>;

    #[inline]
    fn deref(&self) -> &Self::Target {
        &self.shared
    }
}

impl Callee for Hip {
    const MAKER: Maker = Maker::Amd;
    const VERSIONS: &str = "ROCm 6 or 7";

    #[cold]
    fn error(call: &'static str, code: u32) -> Error {
        // SAFETY: the runtime gives a static string for any code.
        let error = unsafe {
            let text = loaded().map_or(std::ptr::null(), |hip| (hip.own.error_text)(code));
            gpu::driver_error(call, code, text, &FAULTS)
        };
        if code == api::NOT_SUPPORTED { Error { kind: ErrorKind::Unsupported, ..error } } else { error }
    }

    /// HIP keeps a thread's last error, where other code would take one that Forebay has handled for its own.
    #[inline]
    fn after_call(code: u32) {
        if !matches!(code, status::SUCCESS | status::NOT_READY) {
            // SAFETY: it has no conditions.
            HIP.iter().for_each(|hip| _ = unsafe { (hip.own.take_last_error)() });
        }
    }
}

impl Vendor for Hip {
    type Memory = memory::HipMemory;

    const ATTRIBUTES: Attributes = Attributes {
        most_block_x: api::MAX_BLOCK_DIM_X,
        most_grid_x: api::MAX_GRID_DIM_X,
        most_shared_bytes: api::MAX_SHARED_MEMORY_PER_BLOCK,
        compute_units: api::MULTIPROCESSOR_COUNT,
        threads_per_unit: api::MAX_THREADS_PER_MULTIPROCESSOR,
        concurrent_managed_access: api::CONCURRENT_MANAGED_ACCESS,
        uses_host_page_tables: api::USES_HOST_PAGE_TABLES,
    };
    /// AMD offers pages of 4 KiB, which would take a driver call and a translation entry each.
    const LEAST_GRANULE: u64 = 2 << 20;
    /// The null stream, because the first releases of ROCm 6 know no `hipStreamLegacy`.
    const STREAM_LEGACY: Object = 0;
    /// Without it, a wait for an event need not show the host what kernels wrote to coarse memory.
    const EVENT_FLAGS: c_uint = api::EVENT_RELEASE_TO_SYSTEM;
    /// Either of two pending records may be the one that completes an event.
    const MOST_SPARE_EVENTS: usize = 0;
    const STREAMS_CARRY_CONTEXT: bool = false;
    const ROOM_FOR_A_STREAM: u64 = 0;
    const DESTROYING_STREAMS_WAITS: bool = true;
    const MODULES_BORROW_IMAGES: bool = true;
    /// Ending a capture recurses from each fork into those that waited for it, which in a ring overflows the stack.
    const ALLOWS_RINGS_OF_FORKS: bool = false;
    const HAS_PROFILER_CONTROL: bool = false;
    const FILL_KERNEL: Option<&str> = Some("fill_elements");

    fn initialised() -> Result<&'static Self> {
        loaded().and_then(|hip| gpu::initialise(hip, "HIP", hip.process))
    }

    fn version(&self) -> Result<String> {
        // SAFETY: the pointer is valid.
        let version = output(|version| unsafe { self.own.runtime_version(version) })?;
        Ok(format!("HIP {}.{}.{}", version / 10_000_000, version / 100_000 % 100, version % 100_000))
    }

    fn architecture(&self, device: c_int) -> Result<String> {
        // SAFETY: the structure has the size that this version of the call writes.
        let properties = output(|properties| unsafe { self.own.device_properties(properties, device) })?;
        Ok(CStr::from_bytes_until_nul(&properties.architecture)
            .unwrap_or_default()
            .to_string_lossy()
            .into_owned())
    }

    fn warp_threads(&self, device: c_int) -> Result<u32> {
        self.attribute(device, api::WARP_SIZE)
    }

    /// Only on request, because AMD's virtual memory has faults that lose data.
    fn has_pages(&self, device: c_int) -> Result<bool> {
        if std::env::var_os(PAGE_MOVES).is_none_or(|value| value.is_empty() || value == "0") {
            return Ok(false);
        }
        if self.attribute(device, api::VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED)? == 0 {
            return Err(Error::unsupported(
                PAGE_MOVES,
                format!("it is set, but device {device} has no virtual memory"),
            ));
        }
        Ok(true)
    }

    unsafe fn retain_context(&self, device: c_int) -> Result<Object> {
        Ok(device as Object)
    }

    unsafe fn release_context(&self, _device: c_int) {}

    #[inline]
    fn current_context(&self) -> Result<Object> {
        // SAFETY: the pointer is valid.
        output(|device| unsafe { self.own.current_device(device) }).map(|device| device as Object)
    }

    #[inline]
    unsafe fn enter_context(&self, context: Object) -> Status<Self> {
        // SAFETY: the runtime checks the number.
        unsafe { self.own.set_device(context as c_int) }
    }

    #[inline]
    unsafe fn leave_context(&self, previous: Object) -> Status<Self> {
        // SAFETY: the caller's promise.
        unsafe { self.enter_context(previous) }
    }

    unsafe fn require_stream_in(&self, stream: Object, context: Object) -> Result<()> {
        // SAFETY: the caller's promise.
        if unsafe { (self.own.stream_device)(stream) } != context as c_int {
            return Err(Error::failed("hipGetStreamDeviceId", "the stream is not one of this device's"));
        }
        Ok(())
    }

    unsafe fn open_peer(&self, peer: Object) -> Status<Self> {
        // SAFETY: the caller's promise.
        unsafe { self.own.enable_peer_access(peer as c_int, 0) }
    }

    unsafe fn set_profiling(&self, _is_on: bool) -> Result<()> {
        Err(Error::unsupported(
            "the profiler",
            "HIP cannot start or stop one; select by roctx ranges instead",
        ))
    }

    unsafe fn queue_upload(
        &self,
        to: DevicePointer,
        from: *const u8,
        bytes: usize,
        stream: Object,
    ) -> Status<Self> {
        // SAFETY: the caller's promise.
        unsafe { self.queue_copy(to, from as DevicePointer, bytes, stream) }
    }

    unsafe fn queue_download(
        &self,
        to: *mut u8,
        from: DevicePointer,
        bytes: usize,
        stream: Object,
    ) -> Status<Self> {
        // SAFETY: the caller's promise.
        unsafe { self.queue_copy(to as DevicePointer, from, bytes, stream) }
    }

    /// The runtime finds the direction, since the device's end may be pinned or managed memory.
    #[inline]
    unsafe fn queue_copy(
        &self,
        to: DevicePointer,
        from: DevicePointer,
        bytes: usize,
        stream: Object,
    ) -> Status<Self> {
        // SAFETY: the caller's promise.
        unsafe { self.own.copy(to, from, bytes, api::MEMCPY_DEFAULT, stream) }
    }

    unsafe fn queue_peer_copy(&self, piece: Piece, contexts: [Object; 2], stream: Object) -> Status<Self> {
        let [to, from] = contexts.map(|context| context as c_int);
        // SAFETY: the caller's promise.
        unsafe { self.own.copy_with_peer(piece.to.0, to, piece.from.0, from, piece.bytes as usize, stream) }
    }

    unsafe fn queue_batch(&self, _stream: Object, _pieces: &[Piece]) -> Option<Result<&'static str>> {
        None
    }

    /// Only fills of one repeated byte, because not every release records the wider calls in a graph.
    unsafe fn queue_fill(
        &self,
        to: DevicePointer,
        bytes: u64,
        pattern: Pattern,
        stream: Object,
    ) -> Option<Status<Self>> {
        let [byte, rest @ ..] = pattern.word().to_ne_bytes();
        // SAFETY: the caller's promise.
        (rest == [byte; 3]).then(|| unsafe { self.own.fill(to, byte.into(), bytes as usize, stream) })
    }

    /// It has the runtime's version, because hiprtc's own number does not follow releases.
    fn compiler(&self, device: c_int) -> Result<String> {
        Hiprtc::get()?;
        Ok(format!("hiprtc of {} for {}", self.version()?, self.architecture(device)?))
    }

    fn compile(&self, device: c_int, compilation: &Compilation) -> Result<Compiled> {
        Hiprtc::get()?.compile(compilation, &self.architecture(device)?)
    }

    fn builtin_image(&self, device: c_int) -> Result<&'static [u8]> {
        Hiprtc::get()?.builtin(&self.architecture(device)?)
    }

    /// A kernel can have all of it without asking.
    unsafe fn allow_dynamic_shared(&self, _function: Object, _bytes: u32) -> Result<()> {
        Ok(())
    }

    unsafe fn parameter_bytes(&self, _function: Object) -> Option<Vec<u32>> {
        None
    }
}
