//! `forebay devices`

use bytesize::ByteSize;
use forebay::Device;
use serde::Serialize;

use crate::report::{Report, table};

#[derive(Default, Serialize)]
pub struct Devices {
    devices: Vec<Described>,
    unavailable: Vec<String>,
}

#[derive(Serialize)]
struct Described {
    name: String,
    model: String,
    architecture: String,
    driver: String,
    compute_units: u32,
    free_bytes: u64,
    total_bytes: u64,
    page_granule: Option<u64>,
}

fn describe(device: Device) -> forebay::Result<Described> {
    let (properties, memory) = (device.properties().clone(), device.memory_info()?);
    Ok(Described {
        name: device.name().to_owned(),
        model: properties.model,
        architecture: properties.architecture,
        driver: properties.driver,
        compute_units: properties.compute_units,
        free_bytes: memory.free,
        total_bytes: memory.total,
        page_granule: properties.page_granule,
    })
}

/// Describes the `chosen` device, or else all.
pub fn run(chosen: Option<Device>) -> Devices {
    let outcomes = match chosen {
        Some(device) => vec![describe(device)],
        None => {
            let listing = Device::list();
            let opened = listing.devices.iter().map(|found| Device::open(&found.name).and_then(describe));
            opened.chain(listing.unavailable.into_iter().map(Err)).collect()
        }
    };
    let mut report = Devices::default();
    for outcome in outcomes {
        match outcome {
            Ok(device) => report.devices.push(device),
            Err(error) => report.unavailable.push(error.to_string()),
        }
    }
    report
}

impl Report for Devices {
    fn text(&self) -> String {
        let header = ["name", "model", "driver", "free", "total", "page moves"].map(str::to_owned);
        let rows = self.devices.iter().map(|device| {
            [
                device.name.clone(),
                format!("{} ({}, {} units)", device.model, device.architecture, device.compute_units),
                device.driver.clone(),
                ByteSize(device.free_bytes).to_string(),
                ByteSize(device.total_bytes).to_string(),
                if device.page_granule.is_some() { "yes" } else { "no" }.to_owned(),
            ]
        });
        table([header].into_iter().chain(rows)) + "\n" + &self.unavailable.join("\n")
    }

    fn succeeded(&self) -> bool {
        !self.devices.is_empty()
    }
}
