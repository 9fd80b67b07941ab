//! The driver calls that the CUDA back end makes, loaded at run time.
//!
//! Statuses and enumerations are plain integers, because a newer driver may return values that no
//! header of today lists. Every symbol in the table exists from driver 12.0 on.

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::sync::LazyLock;

use libloading::Library;

use crate::{Error, ErrorKind, LaunchShape, Piece, Result};

/// A context, stream, event, module or function.
pub(super) type Object = usize;
pub(super) type DevicePointer = u64;

pub(super) mod status {
    pub const SUCCESS: u32 = 0;
    pub const OUT_OF_MEMORY: u32 = 2;
    pub const INVALID_CONTEXT: u32 = 201;
    pub const INVALID_HANDLE: u32 = 400;
    pub const NOT_FOUND: u32 = 500;
    pub const NOT_READY: u32 = 600;
    pub const PEER_ACCESS_ALREADY_ENABLED: u32 = 704;
    pub const STREAM_CAPTURE_IMPLICIT: u32 = 906;
    /// After these, the context can run nothing more.
    pub const FAULTS: [u32; 10] = [700, 702, 710, 714, 715, 716, 717, 718, 719, 721];
}

pub(super) mod attribute {
    /// These two are each followed by their Y and Z.
    pub const MAX_BLOCK_DIM_X: u32 = 2;
    pub const MAX_GRID_DIM_X: u32 = 5;
    pub const MULTIPROCESSOR_COUNT: u32 = 16;
    pub const MAX_THREADS_PER_MULTIPROCESSOR: u32 = 39;
    pub const COMPUTE_CAPABILITY_MAJOR: u32 = 75;
    pub const COMPUTE_CAPABILITY_MINOR: u32 = 76;
    pub const CONCURRENT_MANAGED_ACCESS: u32 = 89;
    pub const CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM: u32 = 91;
    pub const MAX_SHARED_MEMORY_PER_BLOCK_OPTIN: u32 = 97;
    pub const PAGEABLE_MEMORY_ACCESS_USES_HOST_PAGE_TABLES: u32 = 100;
    pub const VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED: u32 = 102;
}

pub(super) const STREAM_LEGACY: Object = 1;
pub(super) const STREAM_PER_THREAD: Object = 2;
pub(super) const STREAM_NON_BLOCKING: c_uint = 1;
pub(super) const STREAM_CAPTURE_STATUS_NONE: c_uint = 0;
pub(super) const STREAM_CAPTURE_MODE_RELAXED: c_uint = 2;
pub(super) const EVENT_DEFAULT: c_uint = 0;
pub(super) const EVENT_DISABLE_TIMING: c_uint = 2;
pub(super) const MEM_ALLOCATION_TYPE_PINNED: c_uint = 1;
pub(super) const MEM_LOCATION_TYPE_DEVICE: c_uint = 1;
pub(super) const MEM_ACCESS_FLAGS_PROT_READWRITE: c_uint = 3;
pub(super) const MEM_ALLOC_GRANULARITY_MINIMUM: c_uint = 0;
/// The same bits for `cuMemHostRegister` and `cuMemHostAlloc`.
pub(super) const MEMHOST_PORTABLE_AND_DEVICEMAP: c_uint = 3;
pub(super) const MEM_ATTACH_GLOBAL: c_uint = 1;
pub(super) const IPC_MEM_LAZY_ENABLE_PEER_ACCESS: c_uint = 1;
pub(super) const DEVICE_CPU: c_int = -1;
pub(super) const FUNC_MAX_THREADS_PER_BLOCK: c_uint = 0;
pub(super) const FUNC_SHARED_SIZE_BYTES: c_uint = 1;
pub(super) const FUNC_LOCAL_SIZE_BYTES: c_uint = 3;
pub(super) const FUNC_NUM_REGS: c_uint = 4;
pub(super) const FUNC_MAX_DYNAMIC_SHARED_SIZE_BYTES: c_uint = 8;
pub(super) const JIT_ERROR_LOG_BUFFER: c_uint = 5;
pub(super) const JIT_ERROR_LOG_BUFFER_SIZE_BYTES: c_uint = 6;
/// Each is followed by the value that unsets it.
pub(super) const MEM_ADVISE_SET_READ_MOSTLY: c_uint = 1;
pub(super) const MEM_ADVISE_SET_PREFERRED_LOCATION: c_uint = 3;
pub(super) const MEM_ADVISE_SET_ACCESSED_BY: c_uint = 5;

/// `CUipcMemHandle`
#[repr(C)]
pub(super) struct IpcHandle(pub crate::ChunkExport);

/// `CUmemLocation`
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub(super) struct Location {
    pub kind: c_uint,
    pub id: c_int,
}

/// `CUmemAllocationProp`
#[repr(C)]
#[derive(Default)]
pub(super) struct PageProperties {
    pub kind: c_uint,
    pub requested_handle_types: c_uint,
    pub location: Location,
    pub win32_metadata: usize,
    pub flags: [u8; 8],
}

/// `CUmemAccessDesc`
#[repr(C)]
pub(super) struct Access {
    pub location: Location,
    pub flags: c_uint,
}

/// What a call returned, and which call it was.
#[must_use]
#[derive(Clone, Copy)]
pub(super) struct Status {
    pub code: u32,
    call: &'static str,
}

impl Status {
    #[inline]
    pub(super) fn check(self) -> Result<()> {
        if self.code == status::SUCCESS { Ok(()) } else { Err(self.error()) }
    }

    /// The answer of a query, for which "not ready" is no error.
    pub(super) fn is_ready(self) -> Result<bool> {
        if self.code == status::NOT_READY { Ok(false) } else { self.check().map(|()| true) }
    }

    #[cold]
    fn error(self) -> Error {
        let mut text = std::ptr::null();
        // SAFETY: the driver stores a static string, or null for a code that it does not know.
        let text = unsafe {
            let known =
                API.as_ref().is_ok_and(|api| api.error_string(self.code, &mut text).code == status::SUCCESS);
            if known && !text.is_null() { CStr::from_ptr(text) } else { c"unknown error" }
        };
        let message = format!("{} (error {})", text.to_string_lossy(), self.code);
        match self.code {
            status::OUT_OF_MEMORY => Error::out_of_memory(self.call, message),
            code if status::FAULTS.contains(&code) => {
                Error { kind: ErrorKind::Fault, call: self.call, message }
            }
            _ => Error::failed(self.call, message),
        }
    }
}

macro_rules! driver_calls {
    ($($method:ident = $symbol:ident($($argument:ident: $type:ty),*);)*) => {
        pub(super) struct Api {
            $($method: unsafe extern "system" fn($($type),*) -> u32,)*
            /// The process that loaded the driver. A forked child must not call it.
            pub(super) process: u32,
            library: Library,
        }

        #[allow(clippy::too_many_arguments, reason = "the driver's signatures")]
        impl Api {
            /// # Safety
            /// `library` is the CUDA driver.
            unsafe fn from_library(library: Library) -> Result<Self> {
                Ok(Self {
                    // SAFETY: each type matches the symbol's declaration in `cuda.h`.
                    $($method: *unsafe { library.get(stringify!($symbol)) }.map_err(|_| {
                        Error::failed(stringify!($symbol), "missing from the driver; CUDA 12.0 or later is needed")
                    })?,)*
                    process: std::process::id(),
                    library,
                })
            }

            $(
                #[inline]
                pub(super) unsafe fn $method(&self, $($argument: $type),*) -> Status {
                    // SAFETY: the caller meets the driver's conditions for this call.
                    Status { code: unsafe { (self.$method)($($argument),*) }, call: stringify!($symbol) }
                }
            )*
        }
    };
}

driver_calls! {
    init = cuInit(flags: c_uint);
    error_string = cuGetErrorString(code: u32, text: *mut *const c_char);
    driver_version = cuDriverGetVersion(version: *mut c_int);
    device_count = cuDeviceGetCount(count: *mut c_int);
    device = cuDeviceGet(device: *mut c_int, ordinal: c_int);
    device_name = cuDeviceGetName(name: *mut c_char, capacity: c_int, device: c_int);
    device_attribute = cuDeviceGetAttribute(value: *mut c_int, attribute: u32, device: c_int);
    device_memory = cuDeviceTotalMem_v2(bytes: *mut usize, device: c_int);

    retain_primary_context = cuDevicePrimaryCtxRetain(context: *mut Object, device: c_int);
    release_primary_context = cuDevicePrimaryCtxRelease_v2(device: c_int);
    current_context = cuCtxGetCurrent(context: *mut Object);
    push_context = cuCtxPushCurrent_v2(context: Object);
    pop_context = cuCtxPopCurrent_v2(context: *mut Object);
    synchronize_context = cuCtxSynchronize();
    priority_range = cuCtxGetStreamPriorityRange(least: *mut c_int, greatest: *mut c_int);
    exchange_capture_mode = cuThreadExchangeStreamCaptureMode(mode: *mut c_uint);

    memory_info = cuMemGetInfo_v2(free: *mut usize, total: *mut usize);
    allocate = cuMemAlloc_v2(chunk: *mut DevicePointer, bytes: usize);
    free = cuMemFree_v2(chunk: DevicePointer);
    allocate_pinned = cuMemHostAlloc(chunk: *mut DevicePointer, bytes: usize, flags: c_uint);
    free_pinned = cuMemFreeHost(chunk: DevicePointer);
    register = cuMemHostRegister_v2(start: DevicePointer, bytes: usize, flags: c_uint);
    unregister = cuMemHostUnregister(start: DevicePointer);
    allocate_managed = cuMemAllocManaged(chunk: *mut DevicePointer, bytes: usize, flags: c_uint);
    advise = cuMemAdvise(start: DevicePointer, bytes: usize, advice: c_uint, device: c_int);
    prefetch = cuMemPrefetchAsync(start: DevicePointer, bytes: usize, device: c_int, stream: Object);
    export_chunk = cuIpcGetMemHandle(handle: *mut IpcHandle, chunk: DevicePointer);
    import_chunk = cuIpcOpenMemHandle_v2(chunk: *mut DevicePointer, handle: IpcHandle, flags: c_uint);
    close_import = cuIpcCloseMemHandle(chunk: DevicePointer);
    can_access_peer = cuDeviceCanAccessPeer(answer: *mut c_int, device: c_int, peer: c_int);
    enable_peer_access = cuCtxEnablePeerAccess(peer: Object, flags: c_uint);
    copy_with_peer = cuMemcpyPeerAsync(
        to: DevicePointer, to_context: Object, from: DevicePointer, from_context: Object, bytes: usize, stream: Object);

    page_granule = cuMemGetAllocationGranularity(bytes: *mut usize, properties: *const PageProperties, option: c_uint);
    reserve_addresses = cuMemAddressReserve(
        start: *mut DevicePointer, bytes: usize, alignment: usize, hint: DevicePointer, flags: u64);
    release_addresses = cuMemAddressFree(start: DevicePointer, bytes: usize);
    create_page = cuMemCreate(page: *mut u64, bytes: usize, properties: *const PageProperties, flags: u64);
    release_page = cuMemRelease(page: u64);
    map = cuMemMap(at: DevicePointer, bytes: usize, offset: usize, page: u64, flags: u64);
    set_access = cuMemSetAccess(at: DevicePointer, bytes: usize, access: *const Access, count: usize);
    unmap = cuMemUnmap(at: DevicePointer, bytes: usize);

    create_stream = cuStreamCreateWithPriority(stream: *mut Object, flags: c_uint, priority: c_int);
    destroy_stream = cuStreamDestroy_v2(stream: Object);
    stream_context = cuStreamGetCtx(stream: Object, context: *mut Object);
    capture_status = cuStreamIsCapturing(stream: Object, status: *mut c_uint);
    query_stream = cuStreamQuery(stream: Object);
    synchronize_stream = cuStreamSynchronize(stream: Object);
    wait_event = cuStreamWaitEvent(stream: Object, event: Object, flags: c_uint);
    launch_callback = cuLaunchHostFunc(
        stream: Object, function: unsafe extern "system" fn(*mut c_void), data: *mut c_void);

    create_event = cuEventCreate(event: *mut Object, flags: c_uint);
    destroy_event = cuEventDestroy_v2(event: Object);
    record_event = cuEventRecord(event: Object, stream: Object);
    query_event = cuEventQuery(event: Object);
    synchronize_event = cuEventSynchronize(event: Object);
    elapsed = cuEventElapsedTime(milliseconds: *mut f32, start: Object, end: Object);

    upload = cuMemcpyHtoDAsync_v2(to: DevicePointer, from: *const u8, bytes: usize, stream: Object);
    download = cuMemcpyDtoHAsync_v2(to: *mut u8, from: DevicePointer, bytes: usize, stream: Object);
    copy = cuMemcpyAsync(to: DevicePointer, from: DevicePointer, bytes: usize, stream: Object);
    fill_8 = cuMemsetD8Async(to: DevicePointer, value: u8, count: usize, stream: Object);
    fill_16 = cuMemsetD16Async(to: DevicePointer, value: u16, count: usize, stream: Object);
    fill_32 = cuMemsetD32Async(to: DevicePointer, value: u32, count: usize, stream: Object);

    load_module = cuModuleLoadData(module: *mut Object, image: *const c_char);
    load_module_with = cuModuleLoadDataEx(
        module: *mut Object, image: *const c_char, count: c_uint, options: *const c_uint, values: *mut usize);
    unload_module = cuModuleUnload(module: Object);
    function = cuModuleGetFunction(function: *mut Object, module: Object, name: *const c_char);
    launch = cuLaunchKernel(
        function: Object, grid_x: c_uint, grid_y: c_uint, grid_z: c_uint, block_x: c_uint, block_y: c_uint,
        block_z: c_uint, shared_bytes: c_uint, stream: Object, arguments: *const *const c_void,
        extra: *const *const c_void);
    variable = cuModuleGetGlobal_v2(start: *mut DevicePointer, bytes: *mut usize, module: Object, name: *const c_char);
    function_attribute = cuFuncGetAttribute(value: *mut c_int, attribute: c_uint, function: Object);
    set_function_attribute = cuFuncSetAttribute(function: Object, attribute: c_uint, value: c_int);
    resident_blocks = cuOccupancyMaxActiveBlocksPerMultiprocessor(
        blocks: *mut c_int, function: Object, threads: c_int, shared_bytes: usize);

    begin_capture = cuStreamBeginCapture_v2(stream: Object, mode: c_uint);
    end_capture = cuStreamEndCapture(stream: Object, graph: *mut Object);
    instantiate = cuGraphInstantiateWithFlags(ready: *mut Object, graph: Object, flags: u64);
    destroy_graph = cuGraphDestroy(graph: Object);
    launch_graph = cuGraphLaunch(ready: Object, stream: Object);
    destroy_ready_graph = cuGraphExecDestroy(ready: Object);

    start_profiler = cuProfilerStart();
    stop_profiler = cuProfilerStop();
}

/// `CUmemcpyAttributes`
#[repr(C)]
#[derive(Default)]
struct CopyAttributes {
    source_access_order: c_uint,
    location_hints: [Location; 2],
    flags: c_uint,
}

impl Api {
    /// # Safety
    /// `values` point to what `function` takes, and it may run with them in the order of `stream`.
    #[inline]
    pub(super) unsafe fn launch_shaped(
        &self,
        function: Object,
        shape: &LaunchShape,
        stream: Object,
        values: &[*const c_void],
    ) -> Status {
        let LaunchShape { blocks: [x, y, z], threads: [i, j, k], shared_bytes } = *shape;
        // SAFETY: the caller's promise.
        unsafe {
            self.launch(function, x, y, z, i, j, k, shared_bytes, stream, values.as_ptr(), std::ptr::null())
        }
    }

    /// `None` before driver 12.4, which has no `cuFuncGetParamInfo`.
    ///
    /// # Safety
    /// `function` is live.
    pub(super) unsafe fn parameter_bytes(&self, function: Object) -> Option<Vec<u32>> {
        type Call = unsafe extern "system" fn(Object, usize, *mut usize, *mut usize) -> u32;
        const PAST_THE_LAST: u32 = 1;
        let mut sizes = Vec::new();
        // SAFETY: the type matches `cuda.h`.
        unsafe {
            let call = self.library.get::<Call>("cuFuncGetParamInfo").ok()?;
            loop {
                let mut bytes = 0;
                match call(function, sizes.len(), &mut 0, &mut bytes) {
                    status::SUCCESS => sizes.push(bytes as u32),
                    code => return (code == PAST_THE_LAST).then_some(sizes),
                }
            }
        }
    }

    /// `None` before driver 13.0, which has no `cuMemcpyBatchAsync` of this form.
    ///
    /// # Safety
    /// As [`Backend::copy_batch_natively`](crate::Backend::copy_batch_natively), with the context current.
    pub(super) unsafe fn copy_batch(&self, stream: Object, pieces: &[Piece]) -> Option<Status> {
        type Call = unsafe extern "system" fn(
            *const u64,
            *const u64,
            *const u64,
            usize,
            *const CopyAttributes,
            *const usize,
            usize,
            Object,
        ) -> u32;
        const CALL: &str = "cuMemcpyBatchAsync_v2";
        const IN_STREAM_ORDER: c_uint = 1;
        let column = |field: fn(&Piece) -> u64| pieces.iter().map(field).collect::<Vec<u64>>();
        let (to, from, bytes) =
            (column(|piece| piece.to.0), column(|piece| piece.from.0), column(|piece| piece.bytes));
        let attributes = CopyAttributes { source_access_order: IN_STREAM_ORDER, ..Default::default() };
        // SAFETY: the type matches `cuda.h`, and the arrays outlive the call.
        let code = unsafe {
            self.library.get::<Call>(CALL).ok()?(
                to.as_ptr(),
                from.as_ptr(),
                bytes.as_ptr(),
                pieces.len(),
                &attributes,
                &0,
                1,
                stream,
            )
        };
        Some(Status { code, call: CALL })
    }
}

const LIBRARY: &str = if cfg!(windows) { "nvcuda.dll" } else { "libcuda.so.1" };

static API: LazyLock<Result<Api>> = LazyLock::new(|| {
    // SAFETY: the driver's initialisers have no conditions, and it stays loaded for good.
    let library =
        unsafe { Library::new(LIBRARY) }.map_err(|error| load_error("load the NVIDIA driver", error))?;
    // SAFETY: a library of this name is the driver.
    unsafe { Api::from_library(library) }
});

/// The system's own words say why.
pub(super) fn load_error(call: &'static str, error: libloading::Error) -> Error {
    Error::failed(
        call,
        std::error::Error::source(&error).map_or_else(|| error.to_string(), ToString::to_string),
    )
}

/// The driver, loaded and initialised.
pub(super) fn initialised() -> Result<&'static Api> {
    let api = API.as_ref().map_err(Error::clone)?;
    if api.process != std::process::id() {
        return Err(Error::failed("cuInit", "CUDA cannot be used in a child forked after it was loaded"));
    }
    // SAFETY: it may be called any number of times, from any thread.
    unsafe { api.init(0) }.check()?;
    Ok(api)
}

/// Makes a call that answers through a pointer.
#[inline]
pub(super) fn output<T: Default>(call: impl FnOnce(*mut T) -> Status) -> Result<T> {
    let mut value = T::default();
    call(&mut value).check().map(|()| value)
}
