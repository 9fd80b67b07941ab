//! Finding and describing CUDA devices, which needs no context.

use std::ffi::{CStr, c_int};

use super::api::{self, Api, attribute, output};
use super::pages;
use crate::{Error, Properties, Result};

const OLDEST_DRIVER: c_int = 12_000;

pub(super) fn list() -> Result<Vec<Properties>> {
    let api = api::initialised()?;
    // SAFETY: the driver is initialised.
    let count = output(|count| unsafe { api.device_count(count) })?;
    if count == 0 {
        return Err(Error::failed("cuDeviceGetCount", "no device"));
    }
    (0..count as usize).map(|index| describe(api, find(api, index)?)).collect()
}

pub(super) fn find(api: &Api, index: usize) -> Result<c_int> {
    // SAFETY: the driver checks the ordinal.
    output(|device| unsafe { api.device(device, c_int::try_from(index).unwrap_or(c_int::MAX)) })
}

pub(super) fn describe(api: &Api, device: c_int) -> Result<Properties> {
    // SAFETY: `device` came from the driver, and the name's buffer has the length passed with it.
    unsafe {
        let version = output(|version| api.driver_version(version))?;
        let driver = format!("CUDA {}.{}", version / 1000, version % 1000 / 10);
        if version < OLDEST_DRIVER {
            return Err(Error::failed(
                "cuDriverGetVersion",
                format!("{driver} is too old; 12.0 or later is needed"),
            ));
        }
        let mut name = [0u8; 256];
        api.device_name(name.as_mut_ptr().cast(), name.len() as c_int, device).check()?;
        let attribute = |which: u32| output(|value| api.device_attribute(value, which, device));
        let (major, minor) = (
            attribute(attribute::COMPUTE_CAPABILITY_MAJOR)?,
            attribute(attribute::COMPUTE_CAPABILITY_MINOR)?,
        );
        let has_pages = attribute(attribute::VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED)? != 0;
        Ok(Properties {
            model: CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy().into_owned(),
            architecture: format!("sm_{major}{minor}"),
            driver,
            compute_units: attribute(attribute::MULTIPROCESSOR_COUNT)? as u32,
            total_memory: output(|bytes| api.device_memory(bytes, device))? as u64,
            chunk_alignment: 256,
            page_granule: has_pages.then(|| pages::granule(api, device)).transpose()?,
            has_pointers: true,
            shares_host_memory: false,
            copies_pageable_directly: attribute(attribute::PAGEABLE_MEMORY_ACCESS_USES_HOST_PAGE_TABLES)?
                != 0,
            has_managed_memory: attribute(attribute::CONCURRENT_MANAGED_ACCESS)? != 0,
        })
    }
}
