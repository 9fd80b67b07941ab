//! Allocation where it is hardest, beside Forebay's own time on an ordinary load.

use std::sync::mpsc::{SyncSender, sync_channel};
use std::time::Instant;

use anyhow::Result;
use forebay::{Buffer, Device, Pool, PoolOptions, Stream, StreamOptions};
use forebay_trace::{Step, Trace};

use super::loads::{CHURN, EXTREME_LOADS, Load};
use super::{Group, Row};
use crate::player::{Allocator, Player};

/// So many blocks go to the other thread at once.
const PARCEL: usize = 256;

struct Streams(Vec<Stream>);

impl Streams {
    fn for_trace(device: &Device, trace: &Trace) -> Result<Self> {
        let options =
            StreamOptions { pool: Some(Pool::new(device, PoolOptions::default())?), ..Default::default() };
        Ok(Self((0..trace.streams).map(|_| device.stream_with(options.clone())).collect::<Result<_, _>>()?))
    }
}

impl Allocator for Streams {
    type Block = Buffer<u8>;

    #[inline(always)]
    fn allocate(&mut self, step: Step) -> Result<Buffer<u8>> {
        (&self.0[usize::from(step.stream)]).allocate(step)
    }

    #[inline(always)]
    fn free(&mut self, _: Step, _dropped: Buffer<u8>) -> Result<()> {
        Ok(())
    }
}

/// Notes the nanoseconds of each allocation, with one reading of the clock.
struct Timed(Streams, Vec<u128>);

impl Allocator for Timed {
    type Block = Buffer<u8>;

    fn allocate(&mut self, step: Step) -> Result<Buffer<u8>> {
        let start = Instant::now();
        self.0.allocate(step).inspect(|_| self.1.push(start.elapsed().as_nanos()))
    }

    fn free(&mut self, step: Step, block: Buffer<u8>) -> Result<()> {
        self.0.free(step, block)
    }
}

/// Leaves the frees to another thread.
struct Handing(Streams, Vec<Buffer<u8>>, SyncSender<Vec<Buffer<u8>>>);

impl Allocator for Handing {
    type Block = Buffer<u8>;

    fn allocate(&mut self, step: Step) -> Result<Buffer<u8>> {
        self.0.allocate(step)
    }

    fn free(&mut self, _: Step, block: Buffer<u8>) -> Result<()> {
        self.1.push(block);
        if self.1.len() == PARCEL {
            self.2.send(std::mem::replace(&mut self.1, Vec::with_capacity(PARCEL)))?;
        }
        Ok(())
    }
}

fn trace_of(load: &Load) -> Trace {
    load.traces(load.replacements).next().expect("a load has a thread")
}

fn warm_ns_per_pair(trace: &Trace, allocator: impl Allocator) -> Result<f64> {
    let mut player = Player::new(trace, allocator);
    player.play().and_then(|_| player.warm_ns_per_pair())
}

/// The median and the 99.9th percentile of an allocation, in the fifth pass.
fn latencies(device: &Device, trace: &Trace) -> Result<[f64; 2]> {
    let mut player = Player::new(trace, Timed(Streams::for_trace(device, trace)?, Vec::new()));
    for _ in 0..5 {
        player.allocator.1.clear();
        player.play()?;
    }
    let times = &mut player.allocator.1;
    times.sort_unstable();
    Ok([times[times.len() / 2] as f64, times[times.len() * 999 / 1000] as f64])
}

pub fn run(device: &Device) -> Result<Vec<Row>> {
    let (churn, ordinary) = (trace_of(&CHURN), CHURN.time_forebay(device)?);
    let row =
        |case, time| Row::of_times(Group::Extremes, case, "ns/pair", time, ordinary, "Forebay on churn-1k");
    let [median, tail] = latencies(device, &churn)?;
    let mut rows = vec![Row::of_times(Group::Extremes, "p99.9", "ns", tail, median, "Forebay's median")];

    let (streams, (parcels, arrivals)) = (Streams::for_trace(device, &churn)?, sync_channel(1));
    let handed = std::thread::scope(|scope| {
        scope.spawn(|| arrivals.into_iter().for_each(drop));
        warm_ns_per_pair(&churn, Handing(streams, Vec::new(), parcels))
    });
    rows.push(row("freed-elsewhere", handed?));

    for load in &EXTREME_LOADS {
        let trace = trace_of(load);
        rows.push(row(load.name, warm_ns_per_pair(&trace, Streams::for_trace(device, &trace)?)?));
    }
    Ok(rows)
}
