//! Synthetic loads: a fixed number of blocks stay live while random ones are replaced.

use std::ops::RangeInclusive;
use std::path::Path;
use std::sync::Barrier;

use anyhow::{Result, anyhow};
use forebay_trace::{Trace, TraceBuilder, write_csv};

const KIB: u64 = 1 << 10;
const MIB: u64 = 1 << 20;

pub struct Load {
    pub name: &'static str,
    pub threads: u64,
    /// Of each thread.
    streams: u16,
    live: usize,
    pub replacements: usize,
    /// Drawn log-uniformly.
    bytes: RangeInclusive<u64>,
}

pub const CHURN: Load =
    Load { name: "churn-1k", threads: 1, streams: 1, live: 1000, replacements: 40_000, bytes: 256..=4 * MIB };
pub const LOADS: [Load; 4] = [
    Load { name: "hot", live: 1, bytes: 64 * KIB..=64 * KIB, ..CHURN },
    CHURN,
    Load { name: "churn-50k", live: 50_000, bytes: 256..=256 * KIB, ..CHURN },
    Load { name: "8-threads", threads: 8, live: 200, replacements: 10_000, ..CHURN },
];
pub const EXTREME_LOADS: [Load; 2] = [
    Load { name: "1000-streams", streams: 1000, live: 10_000, bytes: 256..=256 * KIB, ..CHURN },
    Load { name: "churn-1m", live: 1_000_000, replacements: 200_000, bytes: 256..=4 * KIB, ..CHURN },
];

impl Load {
    /// One for each thread.
    pub fn traces(&self, replacements: usize) -> impl Iterator<Item = Trace> {
        (0..self.threads).map(move |seed| {
            let (mut random, mut builder) = (fastrand::Rng::with_seed(seed), TraceBuilder::default());
            let (least, most) = (*self.bytes.start() as f64, *self.bytes.end() as f64);
            for step in 0..self.live + replacements {
                if step >= self.live {
                    builder.free(random.u32(..self.live as u32), None);
                }
                let stream = if self.streams > 1 { random.u16(..self.streams) } else { 0 };
                builder.allocate((least * (most / least).powf(random.f64())) as u64, stream);
            }
            builder.finish()
        })
    }

    /// The median thread's result. `time` waits at the barrier once, after any warm-up.
    pub fn on_threads(
        &self,
        replacements: usize,
        time: impl Fn(&Trace, &Barrier) -> Result<f64> + Sync,
    ) -> Result<f64> {
        let (traces, barrier) =
            (Vec::from_iter(self.traces(replacements)), Barrier::new(self.threads as usize));
        let mut results = std::thread::scope(|scope| {
            let threads: Vec<_> = traces.iter().map(|trace| scope.spawn(|| time(trace, &barrier))).collect();
            let join = |thread: std::thread::ScopedJoinHandle<'_, _>| {
                thread.join().map_err(|_| anyhow!("a thread panicked"))?
            };
            threads.into_iter().map(join).collect::<Result<Vec<f64>>>()
        })?;
        results.sort_by(f64::total_cmp);
        Ok(results[results.len() / 2])
    }
}

/// Writes `NAME.THREAD.csv` for each thread of each load, so that other allocators can play the same.
pub fn export(folder: &Path) -> Result<()> {
    std::fs::create_dir_all(folder)?;
    for load in LOADS.iter().chain(&EXTREME_LOADS) {
        for (thread, trace) in load.traces(load.replacements).enumerate() {
            write_csv(&folder.join(format!("{}.{thread}.csv", load.name)), &trace)?;
        }
    }
    Ok(())
}
