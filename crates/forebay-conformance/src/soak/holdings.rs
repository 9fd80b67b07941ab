//! Whether what the process holds between programs keeps growing.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use forebay::Device;
use sysinfo::{ProcessRefreshKind, ProcessesToUpdate, System};

const MOST_SAMPLES: u32 = 200;
/// CUDA keeps the addresses that it is given back, and a few programs do not reach their peak.
const FEWEST_SAMPLES: usize = 48;
/// Each with the growth that it is allowed. Stages and the system allocator's arenas come late, and by chance.
const KINDS: [(&str, u64); 5] = [
    ("resident bytes", 64 << 20),
    ("bytes of address space", 256 << 20),
    ("open files", 4),
    ("threads", 4),
    ("bytes in use on the device", 32 << 20),
];

/// One kind of thing that the process held.
#[derive(Debug)]
pub struct Holding {
    /// What is counted.
    pub name: &'static str,
    /// The most in the first half of the run.
    pub early: u64,
    /// The least in the last quarter, which only a steady rise lifts above that.
    pub late: u64,
    /// Whether it has risen by more than caches account for.
    pub has_grown: bool,
}

pub(super) fn has_own_memory(device: &Device) -> bool {
    device.properties().page_granule.is_some() && !device.properties().shares_host_memory
}

pub(super) struct Samples {
    device: Option<Device>,
    interval: Duration,
    next: Instant,
    /// For each of the kinds. One that cannot be counted here has none.
    series: [Vec<u64>; KINDS.len()],
}

impl Samples {
    pub(super) fn new(device: Option<Device>, time: Duration) -> Self {
        let (device, interval) = (device.filter(has_own_memory), time / MOST_SAMPLES);
        Self { device, interval, next: Instant::now(), series: Default::default() }
    }

    pub(super) fn take_if_due(&mut self) -> Result<()> {
        if Instant::now() < self.next {
            return Ok(());
        }
        let (mut system, id) =
            (System::new()?, sysinfo::get_current_pid().map_err(|problem| anyhow!(problem))?);
        let wanted = ProcessRefreshKind::nothing().with_memory().with_tasks();
        system.refresh_processes_specifics(ProcessesToUpdate::Some(&[id]), false, wanted);
        let process = system.process(id).context("the system does not list this process")?;
        let counts = [
            Some(process.memory()),
            Some(process.virtual_memory()),
            process.open_files().map(|files| files as u64),
            process.tasks().map(|tasks| tasks.len() as u64),
            self.device
                .as_ref()
                .map(Device::memory_info)
                .transpose()?
                .map(|memory| memory.total - memory.free),
        ];
        self.series.iter_mut().zip(counts).for_each(|(series, count)| series.extend(count));
        self.next = Instant::now() + self.interval;
        Ok(())
    }

    pub(super) fn holdings(&self) -> Vec<Holding> {
        KINDS.into_iter().zip(&self.series).filter_map(|(kind, series)| judge(kind, series)).collect()
    }
}

fn judge((name, allowance): (&'static str, u64), series: &[u64]) -> Option<Holding> {
    let (early, late) =
        (series[..series.len() / 2].iter().max()?, series[series.len() * 3 / 4..].iter().min()?);
    let has_grown = *late > early + allowance;
    (series.len() >= FEWEST_SAMPLES).then_some(Holding { name, early: *early, late: *late, has_grown })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_steady_rise_is_growth_and_a_spike_is_not() {
        let has_grown = |steps: &[u64]| {
            let series = Vec::from_iter(steps.iter().flat_map(|&step| [step; FEWEST_SAMPLES / 8]));
            judge(("files", 4), &series).map(|holding| holding.has_grown)
        };
        assert_eq!(has_grown(&[0, 2, 4, 6, 8, 10, 12, 14]), Some(true));
        assert_eq!(has_grown(&[0, 9, 9, 9, 9, 50, 50, 9]), Some(false));
        assert_eq!(has_grown(&[0, 100]), None);
    }
}
