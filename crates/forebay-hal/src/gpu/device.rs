//! Finding and describing devices, which needs no context.

use std::ffi::{CStr, c_int};

use super::table::output;
use super::{Vendor, pages};
use crate::{Error, Properties, Result};

pub(crate) fn list<V: Vendor>() -> Result<Vec<Properties>> {
    let api = V::initialised()?;
    // SAFETY: the driver is initialised.
    let count = output(|count| unsafe { api.device_count(count) })?;
    if count == 0 {
        return Err(Error::failed("count the devices", "no device"));
    }
    (0..count as usize).map(|index| describe(api, find(api, index)?)).collect()
}

pub(super) fn find(api: &impl Vendor, index: usize) -> Result<c_int> {
    // SAFETY: the driver checks the ordinal.
    output(|device| unsafe { api.device(device, c_int::try_from(index).unwrap_or(c_int::MAX)) })
}

pub(super) fn describe<V: Vendor>(api: &V, device: c_int) -> Result<Properties> {
    // SAFETY: `device` came from the driver, and the name's buffer has the length passed with it.
    unsafe {
        let driver = api.version()?;
        let mut name = [0u8; 256];
        api.device_name(name.as_mut_ptr().cast(), name.len() as c_int, device).check()?;
        let attribute = |which| api.attribute(device, which);
        let (architecture, has_pages) = (api.architecture(device)?, api.has_pages(device)?);
        Ok(Properties {
            model: CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy().into_owned(),
            architecture,
            driver,
            compute_units: attribute(V::ATTRIBUTES.compute_units)?,
            warp_threads: api.warp_threads(device)?,
            total_memory: output(|bytes| api.device_memory(bytes, device))? as u64,
            chunk_alignment: 256,
            page_granule: has_pages.then(|| pages::granule(api, device)).transpose()?,
            has_pointers: true,
            shares_host_memory: false,
            is_software: false,
            copies_pageable_directly: attribute(V::ATTRIBUTES.uses_host_page_tables)? != 0,
            has_managed_memory: attribute(V::ATTRIBUTES.concurrent_managed_access)? != 0,
        })
    }
}
