//! Finding and describing the devices of every platform.

use cl3::device::{self, get_device_info};
use cl3::info_type::InfoType;

use super::api::{Called, Raw, api};
use crate::{Error, Properties, Result, builtin};

pub(super) const CHUNK_ALIGNMENT: u64 = 256;

/// A root device, which needs no reference.
#[derive(Clone, Copy)]
pub(super) struct DeviceId(pub(super) Raw);

// SAFETY: it is a constant name.
unsafe impl Send for DeviceId {}
// SAFETY: as above.
unsafe impl Sync for DeviceId {}

pub(super) fn find_all() -> Result<Vec<DeviceId>> {
    api()?;
    let platforms = cl3::platform::get_platform_ids().of("clGetPlatformIDs")?;
    // One broken platform must not hide the others.
    let all = platforms
        .into_iter()
        .flat_map(|platform| device::get_device_ids(platform, device::CL_DEVICE_TYPE_ALL))
        .flatten();
    let usable: Vec<_> = all.map(DeviceId).filter(|device| device.is_usable().unwrap_or(false)).collect();
    if usable.is_empty() {
        return Err(Error::failed(
            "clGetDeviceIDs",
            format!(
                "no little-endian device of OpenCL 1.2 or later has a compiler and runs {}",
                builtin::NEEDS
            ),
        ));
    }
    Ok(usable)
}

impl DeviceId {
    pub(super) fn info(self, what: u32) -> Result<InfoType> {
        get_device_info(self.0, what).of("clGetDeviceInfo")
    }

    fn text(self, what: u32) -> Result<String> {
        self.info(what).map(|text| String::from(text).trim().to_owned())
    }

    fn is_usable(self) -> Result<bool> {
        let is_old = ["OpenCL 1.0", "OpenCL 1.1"]
            .map(|old| self.text(device::CL_DEVICE_VERSION).is_ok_and(|text| text.starts_with(old)));
        let needs = [
            device::CL_DEVICE_AVAILABLE,
            device::CL_DEVICE_COMPILER_AVAILABLE,
            device::CL_DEVICE_ENDIAN_LITTLE,
        ];
        let row =
            self.info(device::CL_DEVICE_MAX_WORK_ITEM_SIZES)?.to_vec_size().first().copied().unwrap_or(0);
        let threads = self.info(device::CL_DEVICE_MAX_WORK_GROUP_SIZE)?.to_size().min(row);
        let is_roomy =
            builtin::fit_in(threads as u64, self.info(device::CL_DEVICE_LOCAL_MEM_SIZE)?.to_ulong());
        needs.into_iter().try_fold(is_roomy && !is_old.contains(&true), |all, need| {
            Ok(all && self.info(need)?.to_uint() != 0)
        })
    }

    /// Whether its memory is to be shared virtual memory. A device of OpenCL 1.2 refuses the question, and
    /// NVIDIA's does not get through the conformance suite with it.
    fn has_pointers(self) -> bool {
        const NVIDIA: u32 = 0x10DE;
        let offered = self.info(device::CL_DEVICE_SVM_CAPABILITIES).map_or(0, InfoType::to_ulong);
        let by_default =
            || self.info(device::CL_DEVICE_VENDOR_ID).is_ok_and(|vendor| vendor.to_uint() != NVIDIA);
        offered & device::CL_DEVICE_SVM_COARSE_GRAIN_BUFFER != 0
            && std::env::var_os("FOREBAY_OPENCL_SVM").map_or_else(by_default, |value| value != "0")
    }

    pub(super) fn describe(self) -> Result<Properties> {
        // A simulator claims every type.
        let is_software = self.info(device::CL_DEVICE_TYPE)?.to_ulong() & device::CL_DEVICE_TYPE_CPU != 0;
        Ok(Properties {
            model: self.text(device::CL_DEVICE_NAME)?,
            architecture: self.text(device::CL_DEVICE_VENDOR)?,
            driver: format!(
                "{}, {}",
                self.text(device::CL_DEVICE_VERSION)?,
                self.text(device::CL_DRIVER_VERSION)?
            ),
            compute_units: self.info(device::CL_DEVICE_MAX_COMPUTE_UNITS)?.to_uint(),
            warp_threads: 1,
            total_memory: self.info(device::CL_DEVICE_GLOBAL_MEM_SIZE)?.to_ulong(),
            chunk_alignment: CHUNK_ALIGNMENT,
            page_granule: None,
            has_pointers: self.has_pointers(),
            shares_host_memory: false,
            copies_pageable_directly: is_software,
            has_managed_memory: false,
            is_software,
        })
    }
}
