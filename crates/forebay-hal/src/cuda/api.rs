//! The calls and numbers that are CUDA's alone. Every symbol here exists from driver 12.0 on.

use std::ffi::{c_char, c_int, c_uint, c_void};

use crate::gpu::api::{DevicePointer, Object};
use crate::gpu::table::calls;

/// After these, the context can run nothing more.
pub(super) const FAULTS: [u32; 13] = [226, 700, 702, 710, 714, 715, 716, 717, 718, 719, 721, 810, 911];
pub(super) const FUNC_MAX_DYNAMIC_SHARED_SIZE_BYTES: c_uint = 8;

pub(super) mod attribute {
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
    pub const GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED: u32 = 110;
    pub const GPU_DIRECT_RDMA_SUPPORTED: u32 = 116;
}

calls! {
    CudaCalls {
        error_string = cuGetErrorString(code: u32, text: *mut *const c_char);
        driver_version = cuDriverGetVersion(version: *mut c_int);

        retain_primary_context = cuDevicePrimaryCtxRetain(context: *mut Object, device: c_int);
        release_primary_context = cuDevicePrimaryCtxRelease_v2(device: c_int);
        current_context = cuCtxGetCurrent(context: *mut Object);
        push_context = cuCtxPushCurrent_v2(context: Object);
        pop_context = cuCtxPopCurrent_v2(context: *mut Object);
        enable_peer_access = cuCtxEnablePeerAccess(peer: Object, flags: c_uint);
        copy_with_peer = cuMemcpyPeerAsync(
            to: DevicePointer, to_context: Object, from: DevicePointer, from_context: Object, bytes: usize,
            stream: Object);
        stream_context = cuStreamGetCtx(stream: Object, context: *mut Object);
        stream_id = cuStreamGetId(stream: Object, id: *mut u64);
        capture_info = cuStreamGetCaptureInfo_v2(
            stream: Object, status: *mut c_uint, id: *mut u64, graph: *mut Object, nodes: *mut *const Object,
            count: *mut usize);
        create_user_object = cuUserObjectCreate(
            object: *mut Object, data: *mut c_void, destroy: unsafe extern "system" fn(*mut c_void), count: c_uint,
            flags: c_uint);
        release_user_object = cuUserObjectRelease(object: Object, count: c_uint);
        retain_user_object = cuGraphRetainUserObject(graph: Object, object: Object, count: c_uint, flags: c_uint);

        upload = cuMemcpyHtoDAsync_v2(to: DevicePointer, from: *const u8, bytes: usize, stream: Object);
        download = cuMemcpyDtoHAsync_v2(to: *mut u8, from: DevicePointer, bytes: usize, stream: Object);
        copy = cuMemcpyAsync(to: DevicePointer, from: DevicePointer, bytes: usize, stream: Object);
        fill_8 = cuMemsetD8Async(to: DevicePointer, value: u8, count: usize, stream: Object);
        fill_16 = cuMemsetD16Async(to: DevicePointer, value: u16, count: usize, stream: Object);
        fill_32 = cuMemsetD32Async(to: DevicePointer, value: u32, count: usize, stream: Object);

        set_function_attribute = cuFuncSetAttribute(function: Object, attribute: c_uint, value: c_int);
        start_profiler = cuProfilerStart();
        stop_profiler = cuProfilerStop();
    }
}
