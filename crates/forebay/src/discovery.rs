//! Finding devices and opening them by name.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use forebay_hal::{FAMILIES, Family};
use parking_lot::Mutex;

use crate::context::Context;
use crate::driver::Driver;
use crate::process::{Generation, watch_exit};
use crate::{Device, Error, Properties, Result};

const OVERRIDE: &str = "FOREBAY_DEVICE";

/// One context for each name, so that buffers and streams from separate opens work together.
static OPEN: Mutex<BTreeMap<String, Weak<Context>>> = Mutex::new(BTreeMap::new());

/// A device that [`Device::list`] found.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct DeviceInfo {
    /// What to pass to [`Device::open`].
    pub name: String,
    /// What it is.
    pub properties: Properties,
}

/// The result of [`Device::list`].
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Listing {
    /// The devices, the most preferred first.
    pub devices: Vec<DeviceInfo>,
    /// An [`Error::Unavailable`] for each back end that has no device.
    pub unavailable: Vec<Error>,
}

/// The result of [`Device::choose`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Choice {
    /// The device that was opened.
    pub device: Device,
    /// An [`Error::Unavailable`] for each back end or device that would have been preferred.
    pub passed_over: Vec<Error>,
}

impl Device {
    /// Describes every device without opening any.
    pub fn list() -> Listing {
        let mut listing = Listing::default();
        for family in FAMILIES {
            match list(family) {
                Ok(found) => listing.devices.extend(
                    (0..)
                        .zip(found)
                        .map(|(index, properties)| DeviceInfo { name: name(family, index), properties }),
                ),
                Err(error) => listing.unavailable.push(error),
            }
        }
        listing
    }

    /// Opens `host`, `cuda:N`, `hip:N`, `metal:N`, `opencl:N` or `vulkan:N`, where `:0` may be left out.
    /// It never falls back to another device.
    pub fn open(name: &str) -> Result<Device> {
        let (family, index) = parse(name).ok_or_else(|| {
            let form =
                |family: &Family| format!("{}{}", family.name, if family.numbered { ":N" } else { "" });
            let known = FAMILIES.iter().map(form).collect::<Vec<_>>().join(", ");
            Error::UnknownDevice { name: name.to_owned(), known }
        })?;
        open(family, index)
    }

    /// Opens the first GPU that works, or else the host. The environment variable `FOREBAY_DEVICE`
    /// names the device instead, as for [`open`](Self::open).
    pub fn best() -> Result<Device> {
        let Choice { device, passed_over } = Self::choose()?;
        passed_over.iter().for_each(|reason| tracing::info!("using {}, because {reason}", device.name()));
        Ok(device)
    }

    /// As [`best`](Self::best), with the reason why each better device was passed over.
    pub fn choose() -> Result<Choice> {
        match std::env::var_os(OVERRIDE).filter(|name| !name.is_empty()) {
            None => choose_among(FAMILIES),
            Some(name) => match Self::open(&name.to_string_lossy()) {
                Ok(device) => Ok(Choice { device, passed_over: Vec::new() }),
                Err(error) => Err(unavailable(format!("the device in {OVERRIDE}"), error)),
            },
        }
    }
}

fn choose_among(families: &[Family]) -> Result<Choice> {
    let mut passed_over = Vec::new();
    for family in families {
        let found = list(family).map_err(|error| passed_over.push(error)).unwrap_or_default();
        for (index, properties) in found.iter().enumerate() {
            let software = || Err(unavailable(name(family, index), "it runs on the host's cores"));
            match if properties.is_software { software() } else { open(family, index) } {
                Ok(device) => return Ok(Choice { device, passed_over }),
                Err(error) => passed_over.push(error),
            }
        }
    }
    Err(unavailable("a device", passed_over.iter().map(Error::to_string).collect::<Vec<_>>().join("; ")))
}

fn unavailable(device: impl Into<String>, reason: impl ToString) -> Error {
    Error::Unavailable { device: device.into(), reason: reason.to_string() }
}

fn name(family: &Family, index: usize) -> String {
    if family.numbered { format!("{}:{index}", family.name) } else { family.name.to_owned() }
}

fn parse(name: &str) -> Option<(&'static Family, usize)> {
    let (prefix, number) =
        name.split_once(':').map_or((name, None), |(prefix, number)| (prefix, Some(number)));
    let family = FAMILIES.iter().find(|family| family.name.eq_ignore_ascii_case(prefix))?;
    let index = number.map_or(Some(0), |number| number.parse().ok().filter(|_| family.numbered))?;
    Some((family, index))
}

fn prepare(operation: &str) -> Result<()> {
    if let Some(barrier) = Generation::current().barrier() {
        return Err(Error::Forbidden { operation: operation.to_owned(), barrier });
    }
    // This is quick only while the process has one thread, and a driver starts several.
    crate::biased::prepare();
    Ok(())
}

fn list(family: &Family) -> Result<Vec<Properties>> {
    prepare("list devices")?;
    (family.list)().map_err(|error| unavailable(family.name, error))
}

fn open(family: &Family, index: usize) -> Result<Device> {
    prepare("open a device")?;
    crate::inspect::apply_environment()?;
    let name = name(family, index);
    let mut open = OPEN.lock();
    let known = open.get(&name).and_then(Weak::upgrade);
    if let Some(context) = known.filter(|context| !context.driver.generation.is_parent()) {
        return Ok(Device::over(context));
    }
    let backend = (family.open)(index).map_err(|error| match (family.list)() {
        Ok(found) if index >= found.len() => {
            unavailable(&name, format!("there are {} such devices", found.len()))
        }
        _ => unavailable(&name, error),
    })?;
    let context = Context::new(Driver::new(name.clone(), backend));
    if open.insert(name, Arc::downgrade(&context)).is_none() {
        watch_exit();
    }
    Ok(Device::over(context))
}

#[cfg(test)]
mod tests {
    use forebay_hal::host;

    use super::*;

    #[test]
    fn the_choice_falls_back_and_says_why_each_better_device_was_passed_over() {
        let absent = Family {
            name: "absent",
            list: || Err(forebay_hal::Error::failed("load", "no library")),
            ..host::FAMILY
        };
        let broken = Family {
            name: "broken",
            numbered: true,
            open: |_| Err(forebay_hal::Error::failed("init", "device is busy")),
            ..host::FAMILY
        };
        let choice = choose_among(&[absent, broken, host::FAMILY]).unwrap();
        assert_eq!(choice.device.name(), "host");
        assert_eq!(
            choice.passed_over.iter().map(Error::to_string).collect::<Vec<_>>(),
            ["absent is not available: load: no library", "broken:0 is not available: init: device is busy"]
        );
    }
}
