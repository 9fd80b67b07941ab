//! Devices. One that has been opened stays open, as it does in the vendors' runtimes.

use std::mem::MaybeUninit;

use forebay::{Device, Properties, Stream};
use parking_lot::Mutex;

use crate::device_info::forebay_device_info;
use crate::handle;
use crate::pool::PoolNames;
use crate::status::{Result, forebay_status, guard};
use crate::values::{Text, duration, field, nth, put};

/// A `forebay_device`.
pub struct OpenDevice {
    pub(crate) device: Device,
    /// Memory for use at once comes through it, and nothing else is queued there.
    pub(crate) idle: Stream,
    pub(crate) pools: PoolNames,
}

/// Each with its handle.
static OPEN: Mutex<Vec<(&'static OpenDevice, usize)>> = Mutex::new(Vec::new());

pub(crate) fn handle_of(device: &Device) -> Result<*mut OpenDevice> {
    let mut all = OPEN.lock();
    if let Some(&(_, handle)) = all.iter().find(|(open, _)| open.device == *device) {
        return Ok(handle as *mut OpenDevice);
    }
    let open = Box::leak(Box::new(OpenDevice {
        device: device.clone(),
        idle: device.stream()?,
        pools: PoolNames::default(),
    }));
    handle::create_lasting(open).inspect(|handle| all.push((open, handle.addr())))
}

pub(crate) fn get(device: *const OpenDevice) -> Result<&'static OpenDevice> {
    // SAFETY: no device's handle is ever destroyed.
    unsafe { handle::peek(device) }
}

fn describe(name: &str, properties: &Properties) -> forebay_device_info {
    forebay_device_info {
        name: field(name),
        model: field(&properties.model),
        architecture: field(&properties.architecture),
        driver: field(&properties.driver),
        total_memory: properties.total_memory,
        compute_units: properties.compute_units,
        warp_threads: properties.warp_threads,
        has_pointers: properties.has_pointers,
        shares_host_memory: properties.shares_host_memory,
        has_managed_memory: properties.has_managed_memory,
    }
}

/// How many devices there are, of all back ends, the host included.
#[unsafe(no_mangle)]
pub extern "C" fn forebay_device_count(count: Option<&mut MaybeUninit<usize>>) -> forebay_status {
    guard(|| put(count, || Ok(Device::list().devices.len())))
}

/// Describes one of them without opening it. The most preferred come first.
#[unsafe(no_mangle)]
pub extern "C" fn forebay_device_list(
    index: usize,
    info: Option<&mut MaybeUninit<forebay_device_info>>,
) -> forebay_status {
    guard(|| {
        put(info, || {
            nth(&Device::list().devices, index).map(|found| describe(&found.name, &found.properties))
        })
    })
}

/// Opens a device by name, such as "host" or "cuda:1". Null means the one in FOREBAY_DEVICE, or else the best.
/// A device has one handle, which lasts as long as the process.
#[unsafe(no_mangle)]
pub extern "C" fn forebay_device_open(
    name: Text,
    device: Option<&mut MaybeUninit<*mut OpenDevice>>,
) -> forebay_status {
    guard(|| put(device, || handle_of(&name.optional("the name")?.map_or_else(Device::best, Device::open)?)))
}

/// Describes an open device.
#[unsafe(no_mangle)]
pub extern "C" fn forebay_device_describe(
    device: *mut OpenDevice,
    info: Option<&mut MaybeUninit<forebay_device_info>>,
) -> forebay_status {
    guard(|| put(info, || get(device).map(|open| describe(open.device.name(), open.device.properties()))))
}

/// Its free bytes by the driver's count. What pools hold idle is not free.
#[unsafe(no_mangle)]
pub extern "C" fn forebay_device_free_memory(
    device: *mut OpenDevice,
    bytes: Option<&mut MaybeUninit<u64>>,
) -> forebay_status {
    guard(|| put(bytes, || Ok(get(device)?.device.memory_info()?.free)))
}

/// Waits for all work on the device, other libraries' too.
#[unsafe(no_mangle)]
pub extern "C" fn forebay_device_synchronize(device: *mut OpenDevice) -> forebay_status {
    guard(|| Ok(get(device)?.device.synchronize()?))
}

/// Waits, for at most so long, for the work on every created or adopted stream.
#[unsafe(no_mangle)]
pub extern "C" fn forebay_device_synchronize_timeout(
    device: *mut OpenDevice,
    seconds: f64,
) -> forebay_status {
    guard(|| Ok(get(device)?.device.synchronize_timeout(duration(seconds)?)?))
}

/// Makes each launch and replay wait for its work, so that the call that fails is the one at fault.
#[unsafe(no_mangle)]
pub extern "C" fn forebay_device_set_debug(device: *mut OpenDevice, is_on: bool) -> forebay_status {
    guard(|| get(device).map(|open| open.device.set_debug(is_on)))
}

/// Limits how long one operation may run while the host waits. Zero lifts the limit.
#[unsafe(no_mangle)]
pub extern "C" fn forebay_device_set_watchdog(device: *mut OpenDevice, seconds: f64) -> forebay_status {
    guard(|| {
        let timeout = Some(duration(seconds)?).filter(|timeout| !timeout.is_zero());
        get(device).map(|open| open.device.set_watchdog(timeout))
    })
}

/// Starts or stops the collection of the vendor's profiler.
#[unsafe(no_mangle)]
pub extern "C" fn forebay_device_set_profiling(device: *mut OpenDevice, is_on: bool) -> forebay_status {
    guard(|| Ok(get(device)?.device.set_profiling(is_on)?))
}
