//! Finding and describing the devices of Vulkan or Metal.

use wgpu::{Adapter, DeviceType};

use super::memory::CHUNK_ALIGNMENT;
use crate::{Error, Properties, Result, builtin, cpu};

/// The most preferred first.
pub(super) fn find_all(api: wgpu::Backend) -> Result<Vec<Adapter>> {
    const CALL: &str = "enumerate adapters";
    if !wgpu::Instance::enabled_backend_features().contains(api.into()) {
        return Err(Error::failed(CALL, format!("{} has no {api:?}", std::env::consts::OS)));
    }
    let instance = wgpu::Instance::new(wgpu::InstanceDescriptor {
        backends: api.into(),
        flags: wgpu::InstanceFlags::empty().with_env(),
        ..wgpu::InstanceDescriptor::new_without_display_handle()
    });
    let mut adapters = pollster::block_on(instance.enumerate_adapters(api.into()));
    if adapters.is_empty() {
        return Err(Error::failed(CALL, "there is no loader, or no driver that has a device"));
    }
    adapters.retain(|adapter| {
        let limits = adapter.limits();
        let threads = limits.max_compute_invocations_per_workgroup.min(limits.max_compute_workgroup_size_x);
        builtin::fit_in(threads.into(), limits.max_compute_workgroup_storage_size.into())
    });
    if adapters.is_empty() {
        return Err(Error::failed(CALL, format!("no device runs {}", builtin::NEEDS)));
    }
    adapters.sort_by_key(|adapter| match adapter.get_info().device_type {
        DeviceType::DiscreteGpu => 0,
        DeviceType::IntegratedGpu => 1,
        DeviceType::VirtualGpu | DeviceType::Other => 2,
        DeviceType::Cpu => 3,
    });
    Ok(adapters)
}

pub(super) fn describe(adapter: &Adapter) -> Result<Properties> {
    let info = adapter.get_info();
    let is_unified = matches!(info.device_type, DeviceType::IntegratedGpu | DeviceType::Cpu)
        && std::env::var_os("FOREBAY_WGPU_UNIFIED").is_none_or(|value| value != "0");
    Ok(Properties {
        total_memory: total_memory(adapter)
            .ok_or_else(|| Error::failed("describe the adapter", "it tells no size of memory"))?,
        architecture: format!("{:04x}:{:04x}", info.vendor, info.device),
        driver: format!("{:?} {} {}", info.backend, info.driver, info.driver_info).trim().to_owned(),
        // wgpu does not tell. Too many only cost a few idle blocks.
        compute_units: match info.device_type {
            DeviceType::Cpu => cpu::threads() as u32,
            _ => 256,
        },
        warp_threads: if info.subgroup_min_size == info.subgroup_max_size {
            info.subgroup_min_size
        } else {
            1
        },
        chunk_alignment: CHUNK_ALIGNMENT,
        page_granule: None,
        has_pointers: false,
        shares_host_memory: false,
        copies_pageable_directly: is_unified,
        is_software: info.device_type == DeviceType::Cpu,
        has_managed_memory: false,
        model: info.name,
    })
}

#[cfg(not(target_vendor = "apple"))]
fn total_memory(adapter: &Adapter) -> Option<u64> {
    // SAFETY: the handles are live, and only asked about.
    let memory = unsafe {
        let raw = adapter.as_hal::<super::Api>()?;
        raw.shared_instance().raw_instance().get_physical_device_memory_properties(raw.raw_physical_device())
    };
    let heaps = memory.memory_heaps_as_slice().iter();
    heaps
        .filter(|heap| heap.flags.contains(ash::vk::MemoryHeapFlags::DEVICE_LOCAL))
        .map(|heap| heap.size)
        .max()
}

#[cfg(target_vendor = "apple")]
fn total_memory(adapter: &Adapter) -> Option<u64> {
    use objc2_metal::MTLDevice;
    let name = adapter.get_info().name;
    let device =
        objc2_metal::MTLCopyAllDevices().into_iter().find(|device| device.name().to_string() == name)?;
    Some(device.recommendedMaxWorkingSetSize())
}
