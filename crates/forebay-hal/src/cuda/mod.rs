//! NVIDIA GPUs, through the driver alone (12.0 or later).

mod api;
mod memory;
mod newer;
mod nvrtc;

use std::collections::BTreeMap;
use std::ffi::{c_int, c_uint};
use std::ops::Deref;
use std::sync::{Arc, LazyLock};

use libloading::Library;
use parking_lot::Mutex;

use self::api::{CudaCalls, attribute};
pub use self::nvrtc::Nvrtc;
use crate::gpu::api::{DevicePointer, Object, SharedCalls};
use crate::gpu::table::{Callee, Maker, Status, load_error, output};
use crate::gpu::{self, Attributes, Vendor};
use crate::{Compilation, Compiled, Error, Family, Pattern, Piece, Result};

/// The family whose devices are `cuda:0`, `cuda:1` and so on.
pub const FAMILY: Family = gpu::family::<Cuda>("cuda");

const LIBRARY: &str = if cfg!(windows) { "nvcuda.dll" } else { "libcuda.so.1" };
const OLDEST_DRIVER: u32 = 12_000;
/// A driver comes with no compiler for the kernels' source.
const BUILTIN_PTX: &str = concat!(include_str!("../../kernels/builtin.ptx"), "\0");

pub(crate) struct Cuda {
    shared: SharedCalls<Self>,
    pub(crate) own: CudaCalls<Self>,
    /// For each compute capability, from its first compilation on.
    nvrtc: Mutex<BTreeMap<u32, Arc<Nvrtc>>>,
    process: u32,
    library: Library,
}

static CUDA: LazyLock<Result<Cuda>> = LazyLock::new(|| {
    // SAFETY: a library of this name is the driver. Its initialisers have no conditions, and it stays for good.
    unsafe {
        let library =
            Library::new(LIBRARY).map_err(|error| load_error("cannot load the NVIDIA driver", error))?;
        let (shared, own) = (SharedCalls::load(&library)?, CudaCalls::load(&library)?);
        Ok(Cuda { shared, own, nvrtc: Mutex::default(), process: std::process::id(), library })
    }
});

impl Cuda {
    fn version_number(&self) -> Result<u32> {
        // SAFETY: the pointer is valid.
        output(|version| unsafe { self.own.driver_version(version) }).map(|version| version as u32)
    }

    /// Such as 90.
    fn capability(&self, device: c_int) -> Result<u32> {
        Ok(self.attribute(device, attribute::COMPUTE_CAPABILITY_MAJOR)? * 10
            + self.attribute(device, attribute::COMPUTE_CAPABILITY_MINOR)?)
    }

    fn nvrtc(&self, capability: u32) -> Result<Arc<Nvrtc>> {
        let mut known = self.nvrtc.lock();
        if let Some(nvrtc) = known.get(&capability) {
            return Ok(Arc::clone(nvrtc));
        }
        let found = Arc::new(Nvrtc::find(self.version_number()? / 1000, capability)?);
        Ok(Arc::clone(known.entry(capability).or_insert(found)))
    }
}

impl Deref for Cuda {
    type Target = SharedCalls<Self>;

    #[inline]
    fn deref(&self) -> &Self::Target {
        &self.shared
    }
}

impl Callee for Cuda {
    const MAKER: Maker = Maker::Nvidia;
    const VERSIONS: &str = "CUDA 12.0 or later";

    #[cold]
    fn error(call: &'static str, code: u32) -> Error {
        let mut text = std::ptr::null();
        // SAFETY: the driver stores a static string, or null for a code that it does not know.
        unsafe {
            CUDA.iter().for_each(|cuda| _ = cuda.own.error_string(code, &mut text));
            gpu::driver_error(call, code, text, &api::FAULTS)
        }
    }
}

impl Vendor for Cuda {
    type Memory = memory::CudaMemory;

    const ATTRIBUTES: Attributes = Attributes {
        most_block_x: attribute::MAX_BLOCK_DIM_X,
        most_grid_x: attribute::MAX_GRID_DIM_X,
        most_shared_bytes: attribute::MAX_SHARED_MEMORY_PER_BLOCK_OPTIN,
        compute_units: attribute::MULTIPROCESSOR_COUNT,
        threads_per_unit: attribute::MAX_THREADS_PER_MULTIPROCESSOR,
        concurrent_managed_access: attribute::CONCURRENT_MANAGED_ACCESS,
        uses_host_page_tables: attribute::PAGEABLE_MEMORY_ACCESS_USES_HOST_PAGE_TABLES,
    };
    const LEAST_GRANULE: u64 = 1;
    const STREAM_LEGACY: Object = gpu::api::STREAM_LEGACY;
    const EVENT_FLAGS: c_uint = 0;
    const MOST_SPARE_EVENTS: usize = 256;
    const STREAMS_CARRY_CONTEXT: bool = true;
    /// Driver 580 can crash while it undoes a creation that ran out of memory.
    const ROOM_FOR_A_STREAM: u64 = 32 << 20;
    const DESTROYING_STREAMS_WAITS: bool = false;
    const MODULES_BORROW_IMAGES: bool = false;
    const ALLOWS_RINGS_OF_FORKS: bool = true;
    const HAS_PROFILER_CONTROL: bool = true;
    const FILL_KERNEL: Option<&str> = None;

    fn initialised() -> Result<&'static Self> {
        let cuda = CUDA.as_ref().map_err(Error::clone)?;
        gpu::initialise(cuda, "CUDA", cuda.process)
    }

    fn version(&self) -> Result<String> {
        let version = self.version_number()?;
        let driver = format!("CUDA {}.{}", version / 1000, version % 1000 / 10);
        if version < OLDEST_DRIVER {
            return Err(Error::failed(
                "cuDriverGetVersion",
                format!("{driver} is too old; 12.0 or later is needed"),
            ));
        }
        Ok(driver)
    }

    fn architecture(&self, device: c_int) -> Result<String> {
        Ok(format!("sm_{}", self.capability(device)?))
    }

    fn warp_threads(&self, _device: c_int) -> Result<u32> {
        // Every compute capability has this size.
        Ok(32)
    }

    fn has_pages_for_rdma(&self, device: c_int) -> Result<bool> {
        Ok(self.attribute(device, attribute::GPU_DIRECT_RDMA_SUPPORTED)? != 0
            && self.attribute(device, attribute::GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED)? != 0)
    }

    fn has_pages(&self, device: c_int) -> Result<bool> {
        Ok(self.attribute(device, attribute::VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED)? != 0)
    }

    unsafe fn retain_context(&self, device: c_int) -> Result<Object> {
        // SAFETY: the caller's promise.
        output(|context| unsafe { self.own.retain_primary_context(context, device) })
    }

    unsafe fn release_context(&self, device: c_int) {
        // SAFETY: the caller's promise.
        _ = unsafe { self.own.release_primary_context(device) };
    }

    #[inline]
    fn current_context(&self) -> Result<Object> {
        // SAFETY: the pointer is valid.
        output(|context| unsafe { self.own.current_context(context) })
    }

    #[inline]
    unsafe fn enter_context(&self, context: Object) -> Status<Self> {
        // SAFETY: the caller's promise.
        unsafe { self.own.push_context(context) }
    }

    #[inline]
    unsafe fn leave_context(&self, _previous: Object) -> Status<Self> {
        // SAFETY: the caller's promise.
        unsafe { self.own.pop_context(&mut 0) }
    }

    unsafe fn require_stream_in(&self, stream: Object, context: Object) -> Result<()> {
        // SAFETY: the caller's promise.
        if output(|owner| unsafe { self.own.stream_context(stream, owner) })? != context {
            return Err(Error::failed(
                "cuStreamGetCtx",
                "the stream is not in this device's primary context",
            ));
        }
        Ok(())
    }

    unsafe fn open_peer(&self, peer: Object) -> Status<Self> {
        // SAFETY: the caller's promise.
        unsafe { self.own.enable_peer_access(peer, 0) }
    }

    unsafe fn set_profiling(&self, is_on: bool) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { if is_on { self.own.start_profiler() } else { self.own.stop_profiler() } }.check()
    }

    #[inline]
    unsafe fn queue_upload(
        &self,
        to: DevicePointer,
        from: *const u8,
        bytes: usize,
        stream: Object,
    ) -> Status<Self> {
        // SAFETY: the caller's promise.
        unsafe { self.own.upload(to, from, bytes, stream) }
    }

    #[inline]
    unsafe fn queue_download(
        &self,
        to: *mut u8,
        from: DevicePointer,
        bytes: usize,
        stream: Object,
    ) -> Status<Self> {
        // SAFETY: the caller's promise.
        unsafe { self.own.download(to, from, bytes, stream) }
    }

    #[inline]
    unsafe fn queue_copy(
        &self,
        to: DevicePointer,
        from: DevicePointer,
        bytes: usize,
        stream: Object,
    ) -> Status<Self> {
        // SAFETY: the caller's promise.
        unsafe { self.own.copy(to, from, bytes, stream) }
    }

    unsafe fn queue_peer_copy(&self, piece: Piece, [to, from]: [Object; 2], stream: Object) -> Status<Self> {
        // SAFETY: the caller's promise.
        unsafe { self.own.copy_with_peer(piece.to.0, to, piece.from.0, from, piece.bytes as usize, stream) }
    }

    unsafe fn queue_batch(&self, stream: Object, pieces: &[Piece]) -> Option<Result<&'static str>> {
        // SAFETY: the caller's promise.
        unsafe { self.copy_batch(stream, pieces) }.map(|status| status.check().map(|()| "cuMemcpyBatchAsync"))
    }

    #[inline]
    unsafe fn queue_fill(
        &self,
        to: DevicePointer,
        bytes: u64,
        pattern: Pattern,
        stream: Object,
    ) -> Option<Status<Self>> {
        let (word, count) = (pattern.word(), (bytes / pattern.width()) as usize);
        // SAFETY: the caller's promise.
        Some(unsafe {
            match pattern.width() {
                1 => self.own.fill_8(to, word as u8, count, stream),
                2 => self.own.fill_16(to, word as u16, count, stream),
                _ => self.own.fill_32(to, word, count, stream),
            }
        })
    }

    fn compiler(&self, device: c_int) -> Result<String> {
        let architecture = self.architecture(device)?;
        Ok(format!("{} for {architecture}", self.nvrtc(self.capability(device)?)?))
    }

    fn compile(&self, device: c_int, compilation: &Compilation) -> Result<Compiled> {
        let capability = self.capability(device)?;
        self.nvrtc(capability)?.compile(compilation, capability)
    }

    fn builtin_image(&self, _device: c_int) -> Result<&'static [u8]> {
        Ok(BUILTIN_PTX.as_bytes())
    }

    unsafe fn allow_dynamic_shared(&self, function: Object, bytes: u32) -> Result<()> {
        let attribute = api::FUNC_MAX_DYNAMIC_SHARED_SIZE_BYTES;
        // SAFETY: the caller's promise.
        unsafe { self.own.set_function_attribute(function, attribute, bytes as c_int) }.check()
    }

    unsafe fn parameter_bytes(&self, function: Object) -> Option<Vec<u32>> {
        // SAFETY: the caller's promise.
        unsafe { self.query_parameters(function) }
    }
}
