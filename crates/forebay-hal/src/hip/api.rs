//! The calls, numbers and structures that are HIP's alone. They are the same in ROCm 6 and 7.

use std::ffi::{c_char, c_int, c_uint};

use crate::gpu::api::{DevicePointer, Object};
use crate::gpu::table::{calls, constants};

constants! {
    ILLEGAL_ADDRESS: u32 = 700 => "hipErrorIllegalAddress";
    LAUNCH_TIME_OUT: u32 = 702 => "hipErrorLaunchTimeOut";
    ASSERTION: u32 = 710 => "hipErrorAssert";
    LAUNCH_FAILURE: u32 = 719 => "hipErrorLaunchFailure";
    NOT_SUPPORTED: u32 = 801 => "hipErrorNotSupported";

    CONCURRENT_MANAGED_ACCESS: u32 = 9 => "hipDeviceAttributeConcurrentManagedAccess";
    MAX_BLOCK_DIM_X: u32 = 26 => "hipDeviceAttributeMaxBlockDimX",
        "hipDeviceAttributeMaxBlockDimY - 1", "hipDeviceAttributeMaxBlockDimZ - 2";
    MAX_GRID_DIM_X: u32 = 29 => "hipDeviceAttributeMaxGridDimX",
        "hipDeviceAttributeMaxGridDimY - 1", "hipDeviceAttributeMaxGridDimZ - 2";
    MAX_THREADS_PER_MULTIPROCESSOR: u32 = 57 => "hipDeviceAttributeMaxThreadsPerMultiProcessor";
    MULTIPROCESSOR_COUNT: u32 = 63 => "hipDeviceAttributeMultiprocessorCount";
    USES_HOST_PAGE_TABLES: u32 = 66 => "hipDeviceAttributePageableMemoryAccessUsesHostPageTables";
    MAX_SHARED_MEMORY_PER_BLOCK: u32 = 74 => "hipDeviceAttributeMaxSharedMemoryPerBlock";
    WARP_SIZE: u32 = 87 => "hipDeviceAttributeWarpSize";
    VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED: u32 = 89 =>
        "hipDeviceAttributeVirtualMemoryManagementSupported", "hipDeviceAttributeMemoryPoolsSupported + 1";
    FINE_GRAIN_SUPPORT: u32 = 10016 => "hipDeviceAttributeFineGrainSupport";

    DEVICE_MALLOC_DEFAULT: c_uint = 0 => "hipDeviceMallocDefault";
    DEVICE_MALLOC_FINE_GRAINED: c_uint = 1 => "hipDeviceMallocFinegrained";
    HOST_MALLOC_COHERENT: c_uint = 0x4000_0000 => "hipHostMallocCoherent";
    HOST_MALLOC_NON_COHERENT: c_uint = 0x8000_0000 => "hipHostMallocNonCoherent";
    MEM_ADVISE_SET_COARSE_GRAIN: c_uint = 100 => "hipMemAdviseSetCoarseGrain";
    MEMCPY_DEFAULT: c_uint = 4 => "hipMemcpyDefault";
    EVENT_RELEASE_TO_SYSTEM: c_uint = 0x8000_0000 => "hipEventReleaseToSystem";
}

/// `hipDeviceProp_tR0600`, which alone has the architecture's name.
#[repr(C, align(8))]
pub(crate) struct DeviceProperties {
    _before: [u8; 1160],
    pub(super) architecture: [u8; 256],
    _after: [u8; 56],
}

impl Default for DeviceProperties {
    fn default() -> Self {
        Self { _before: [0; _], architecture: [0; _], _after: [0; _] }
    }
}

calls! {
    HipCalls {
        runtime_version = hipRuntimeGetVersion(version: *mut c_int);
        device_properties = hipGetDevicePropertiesR0600(properties: *mut DeviceProperties, device: c_int);
        current_device = hipGetDevice(device: *mut c_int);
        set_device = hipSetDevice(device: c_int);

        allocate_with = hipExtMallocWithFlags(chunk: *mut DevicePointer, bytes: usize, flags: c_uint);
        device_address = hipHostGetDevicePointer(address: *mut DevicePointer, start: DevicePointer, flags: c_uint);
        enable_peer_access = hipDeviceEnablePeerAccess(peer: c_int, flags: c_uint);
        copy_with_peer = hipMemcpyPeerAsync(
            to: DevicePointer, to_device: c_int, from: DevicePointer, from_device: c_int, bytes: usize, stream: Object);
        copy = hipMemcpyAsync(to: DevicePointer, from: DevicePointer, bytes: usize, kind: c_uint, stream: Object);
        fill = hipMemsetAsync(to: DevicePointer, byte: c_int, bytes: usize, stream: Object);
    }
    plain {
        error_text = hipGetErrorString(u32) -> *const c_char;
        take_last_error = hipGetLastError() -> u32;
        stream_device = hipGetStreamDeviceId(Object) -> c_int;
    }
}
