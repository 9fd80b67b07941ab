//! The calls, numbers and structures that CUDA and HIP have in common.

use std::ffi::{c_char, c_int, c_uint, c_void};

use super::table::{Callee, Status, calls, constants};
use crate::{LaunchShape, Result};

/// A context, stream, event, module or function.
pub(crate) type Object = usize;
pub(crate) type DevicePointer = u64;

pub(crate) mod status {
    super::constants! {
        SUCCESS: u32 = crate::gpu::table::SUCCESS => "hipSuccess";
        OUT_OF_MEMORY: u32 = 2 => "hipErrorOutOfMemory";
        INVALID_CONTEXT: u32 = 201 => "hipErrorInvalidContext";
        INVALID_HANDLE: u32 = 400 => "hipErrorInvalidHandle";
        NOT_FOUND: u32 = 500 => "hipErrorNotFound";
        NOT_READY: u32 = 600 => "hipErrorNotReady";
        PEER_ACCESS_ALREADY_ENABLED: u32 = 704 => "hipErrorPeerAccessAlreadyEnabled";
        STREAM_CAPTURE_IMPLICIT: u32 = 906 => "hipErrorStreamCaptureImplicit";
    }
}

constants! {
    STREAM_LEGACY: Object = 1 => "hipStreamLegacy";
    STREAM_PER_THREAD: Object = 2 => "hipStreamPerThread";
    STREAM_NON_BLOCKING: c_uint = 1 => "hipStreamNonBlocking";
    STREAM_CAPTURE_STATUS_NONE: c_uint = 0 => "hipStreamCaptureStatusNone";
    STREAM_CAPTURE_MODE_RELAXED: c_uint = 2 => "hipStreamCaptureModeRelaxed";
    EVENT_DEFAULT: c_uint = 0 => "hipEventDefault";
    EVENT_DISABLE_TIMING: c_uint = 2 => "hipEventDisableTiming";
    MEM_ALLOCATION_TYPE_PINNED: c_uint = 1 => "hipMemAllocationTypePinned";
    MEM_LOCATION_TYPE_DEVICE: c_uint = 1 => "hipMemLocationTypeDevice";
    MEM_ACCESS_FLAGS_PROT_READWRITE: c_uint = 3 => "hipMemAccessFlagsProtReadWrite";
    MEM_ALLOC_GRANULARITY_MINIMUM: c_uint = 0 => "hipMemAllocationGranularityMinimum";
    /// The same bits for `cuMemHostRegister` and `cuMemHostAlloc`.
    MEMHOST_PORTABLE_AND_DEVICEMAP: c_uint = 3 => "hipHostRegisterPortable | hipHostRegisterMapped";
    MEM_ATTACH_GLOBAL: c_uint = 1 => "hipMemAttachGlobal";
    IPC_MEM_LAZY_ENABLE_PEER_ACCESS: c_uint = 1 => "hipIpcMemLazyEnablePeerAccess";
    DEVICE_CPU: c_int = -1 => "hipCpuDeviceId";
    FUNC_MAX_THREADS_PER_BLOCK: c_uint = 0 => "HIP_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK";
    FUNC_SHARED_SIZE_BYTES: c_uint = 1 => "HIP_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES";
    FUNC_LOCAL_SIZE_BYTES: c_uint = 3 => "HIP_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES";
    FUNC_NUM_REGS: c_uint = 4 => "HIP_FUNC_ATTRIBUTE_NUM_REGS";
    JIT_ERROR_LOG_BUFFER: c_uint = 5 => "hipJitOptionErrorLogBuffer";
    JIT_ERROR_LOG_BUFFER_SIZE_BYTES: c_uint = 6 => "hipJitOptionErrorLogBufferSizeBytes";
    /// Each is followed by the value that unsets it.
    MEM_ADVISE_SET_READ_MOSTLY: c_uint = 1 => "hipMemAdviseSetReadMostly", "hipMemAdviseUnsetReadMostly - 1";
    MEM_ADVISE_SET_PREFERRED_LOCATION: c_uint = 3 =>
        "hipMemAdviseSetPreferredLocation", "hipMemAdviseUnsetPreferredLocation - 1";
    MEM_ADVISE_SET_ACCESSED_BY: c_uint = 5 => "hipMemAdviseSetAccessedBy", "hipMemAdviseUnsetAccessedBy - 1";
}

/// `CUipcMemHandle` and `hipIpcMemHandle_t`
#[repr(C)]
pub(crate) struct IpcHandle(pub crate::ChunkExport);

/// `CUmemLocation` and `hipMemLocation`
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub(crate) struct Location {
    pub kind: c_uint,
    pub id: c_int,
}

/// `CUmemAllocationProp` and `hipMemAllocationProp`
#[repr(C)]
#[derive(Default)]
pub(crate) struct PageProperties {
    pub kind: c_uint,
    pub requested_handle_types: c_uint,
    pub location: Location,
    pub win32_metadata: usize,
    pub flags: [u8; 8],
}

/// `CUmemAccessDesc` and `hipMemAccessDesc`
#[repr(C)]
pub(crate) struct Access {
    pub location: Location,
    pub flags: c_uint,
}

calls! {
    SharedCalls {
        init = cuInit | hipInit(flags: c_uint);
        device_count = cuDeviceGetCount | hipGetDeviceCount(count: *mut c_int);
        device = cuDeviceGet | hipDeviceGet(device: *mut c_int, ordinal: c_int);
        device_name = cuDeviceGetName | hipDeviceGetName(name: *mut c_char, capacity: c_int, device: c_int);
        device_attribute = cuDeviceGetAttribute | hipDeviceGetAttribute(
            value: *mut c_int, attribute: u32, device: c_int);
        device_memory = cuDeviceTotalMem_v2 | hipDeviceTotalMem(bytes: *mut usize, device: c_int);
        synchronize_context = cuCtxSynchronize | hipDeviceSynchronize();
        priority_range = cuCtxGetStreamPriorityRange | hipDeviceGetStreamPriorityRange(
            least: *mut c_int, greatest: *mut c_int);
        exchange_capture_mode = cuThreadExchangeStreamCaptureMode | hipThreadExchangeStreamCaptureMode(
            mode: *mut c_uint);

        memory_info = cuMemGetInfo_v2 | hipMemGetInfo(free: *mut usize, total: *mut usize);
        allocate = cuMemAlloc_v2 | hipMalloc(chunk: *mut DevicePointer, bytes: usize);
        free = cuMemFree_v2 | hipFree(chunk: DevicePointer);
        allocate_pinned = cuMemHostAlloc | hipHostMalloc(
            chunk: *mut DevicePointer, bytes: usize, flags: c_uint);
        free_pinned = cuMemFreeHost | hipHostFree(chunk: DevicePointer);
        register = cuMemHostRegister_v2 | hipHostRegister(start: DevicePointer, bytes: usize, flags: c_uint);
        unregister = cuMemHostUnregister | hipHostUnregister(start: DevicePointer);
        allocate_managed = cuMemAllocManaged | hipMallocManaged(
            chunk: *mut DevicePointer, bytes: usize, flags: c_uint);
        advise = cuMemAdvise | hipMemAdvise(
            start: DevicePointer, bytes: usize, advice: c_uint, device: c_int);
        prefetch = cuMemPrefetchAsync | hipMemPrefetchAsync(
            start: DevicePointer, bytes: usize, device: c_int, stream: Object);
        export_chunk = cuIpcGetMemHandle | hipIpcGetMemHandle(handle: *mut IpcHandle, chunk: DevicePointer);
        import_chunk = cuIpcOpenMemHandle_v2 | hipIpcOpenMemHandle(
            chunk: *mut DevicePointer, handle: IpcHandle, flags: c_uint);
        close_import = cuIpcCloseMemHandle | hipIpcCloseMemHandle(chunk: DevicePointer);
        can_access_peer = cuDeviceCanAccessPeer | hipDeviceCanAccessPeer(
            answer: *mut c_int, device: c_int, peer: c_int);

        page_granule = cuMemGetAllocationGranularity | hipMemGetAllocationGranularity(
            bytes: *mut usize, properties: *const PageProperties, option: c_uint);
        reserve_addresses = cuMemAddressReserve | hipMemAddressReserve(
            start: *mut DevicePointer, bytes: usize, alignment: usize, hint: DevicePointer, flags: u64);
        release_addresses = cuMemAddressFree | hipMemAddressFree(start: DevicePointer, bytes: usize);
        create_page = cuMemCreate | hipMemCreate(
            page: *mut u64, bytes: usize, properties: *const PageProperties, flags: u64);
        release_page = cuMemRelease | hipMemRelease(page: u64);
        map = cuMemMap | hipMemMap(at: DevicePointer, bytes: usize, offset: usize, page: u64, flags: u64);
        set_access = cuMemSetAccess | hipMemSetAccess(
            at: DevicePointer, bytes: usize, access: *const Access, count: usize);
        unmap = cuMemUnmap | hipMemUnmap(at: DevicePointer, bytes: usize);

        create_stream = cuStreamCreateWithPriority | hipStreamCreateWithPriority(
            stream: *mut Object, flags: c_uint, priority: c_int);
        destroy_stream = cuStreamDestroy_v2 | hipStreamDestroy(stream: Object);
        capture_status = cuStreamIsCapturing | hipStreamIsCapturing(stream: Object, status: *mut c_uint);
        query_stream = cuStreamQuery | hipStreamQuery(stream: Object);
        synchronize_stream = cuStreamSynchronize | hipStreamSynchronize(stream: Object);
        wait_event = cuStreamWaitEvent | hipStreamWaitEvent(stream: Object, event: Object, flags: c_uint);
        launch_callback = cuLaunchHostFunc | hipLaunchHostFunc(
            stream: Object, function: unsafe extern "system" fn(*mut c_void), data: *mut c_void);

        create_event = cuEventCreate | hipEventCreateWithFlags(event: *mut Object, flags: c_uint);
        destroy_event = cuEventDestroy_v2 | hipEventDestroy(event: Object);
        record_event = cuEventRecord | hipEventRecord(event: Object, stream: Object);
        query_event = cuEventQuery | hipEventQuery(event: Object);
        synchronize_event = cuEventSynchronize | hipEventSynchronize(event: Object);
        elapsed = cuEventElapsedTime | hipEventElapsedTime(
            milliseconds: *mut f32, start: Object, end: Object);

        load_module = cuModuleLoadData | hipModuleLoadData(module: *mut Object, image: *const c_char);
        load_module_with = cuModuleLoadDataEx | hipModuleLoadDataEx(
            module: *mut Object, image: *const c_char, count: c_uint, options: *const c_uint,
            values: *mut usize);
        unload_module = cuModuleUnload | hipModuleUnload(module: Object);
        function = cuModuleGetFunction | hipModuleGetFunction(
            function: *mut Object, module: Object, name: *const c_char);
        launch = cuLaunchKernel | hipModuleLaunchKernel(
            function: Object, grid_x: c_uint, grid_y: c_uint, grid_z: c_uint, block_x: c_uint,
            block_y: c_uint, block_z: c_uint, shared_bytes: c_uint, stream: Object,
            arguments: *const *const c_void, extra: *const *const c_void);
        variable = cuModuleGetGlobal_v2 | hipModuleGetGlobal(
            start: *mut DevicePointer, bytes: *mut usize, module: Object, name: *const c_char);
        function_attribute = cuFuncGetAttribute | hipFuncGetAttribute(
            value: *mut c_int, attribute: c_uint, function: Object);
        resident_blocks = cuOccupancyMaxActiveBlocksPerMultiprocessor | hipModuleOccupancyMaxActiveBlocksPerMultiprocessor(
            blocks: *mut c_int, function: Object, threads: c_int, shared_bytes: usize);

        begin_capture = cuStreamBeginCapture_v2 | hipStreamBeginCapture(stream: Object, mode: c_uint);
        end_capture = cuStreamEndCapture | hipStreamEndCapture(stream: Object, graph: *mut Object);
        instantiate = cuGraphInstantiateWithFlags | hipGraphInstantiateWithFlags(
            ready: *mut Object, graph: Object, flags: u64);
        destroy_graph = cuGraphDestroy | hipGraphDestroy(graph: Object);
        launch_graph = cuGraphLaunch | hipGraphLaunch(ready: Object, stream: Object);
        destroy_ready_graph = cuGraphExecDestroy | hipGraphExecDestroy(ready: Object);
    }
}

impl<C: Callee> SharedCalls<C> {
    /// # Safety
    /// `values` point to what `function` takes, and it may run with them in the order of `stream`.
    #[inline]
    pub(super) unsafe fn launch_shaped(
        &self,
        function: Object,
        shape: &LaunchShape,
        stream: Object,
        values: &[*const c_void],
    ) -> Status<C> {
        let LaunchShape { blocks: [x, y, z], threads: [i, j, k], shared_bytes } = *shape;
        // SAFETY: the caller's promise.
        unsafe {
            self.launch(function, x, y, z, i, j, k, shared_bytes, stream, values.as_ptr(), std::ptr::null())
        }
    }
}

impl<C: Callee> Status<C> {
    /// The answer of a query, for which "not ready" is no error.
    pub(super) fn readiness(self) -> Result<bool> {
        if self.code == status::NOT_READY { Ok(false) } else { self.check().map(|()| true) }
    }
}
