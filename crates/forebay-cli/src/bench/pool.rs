//! Allocating and freeing, beside the back end's own calls.

use std::time::Instant;

use anyhow::{Result, anyhow};
use forebay::{Address, Buffer, Device, MemoryKind, Pool, PoolOptions, Stream, StreamOptions};
use forebay_trace::Step;

use super::loads::{LOADS, Load};
use super::native::NativeBuffers;
use super::{Group, Row, call_name};
use crate::player::{Allocator, Player};

/// The driver is so slow that this share of the replacements times it well enough.
const BASELINE_SHARE: usize = 40;

impl Load {
    pub fn time_forebay(&self, device: &Device) -> Result<f64> {
        let pool = Pool::new(device, PoolOptions::default())?;
        self.on_threads(self.replacements, |trace, barrier| {
            let stream = device.stream_with(StreamOptions { pool: Some(pool.clone()), ..Default::default() });
            let warm_up = stream.as_ref().map_err(|error| anyhow!(error.clone())).and_then(|stream| {
                let mut player = Player::new(trace, stream);
                player.play().map(|_| player)
            });
            barrier.wait();
            warm_up?.warm_ns_per_pair()
        })
    }

    /// One pass of a share of the load, until `finish` has returned.
    fn time_slowly<A: Allocator>(
        &self,
        allocator: impl Fn() -> A + Sync,
        finish: impl Fn() -> Result<()> + Sync,
    ) -> Result<f64> {
        self.on_threads(self.replacements / BASELINE_SHARE, |trace, barrier| {
            let mut player = Player::new(trace, allocator());
            barrier.wait();
            let start = Instant::now();
            player.play().and_then(|_| finish()).map(|()| player.ns_per_pair(start.elapsed()))
        })
    }
}

/// The back end's own allocation call.
struct Driver<'a>(&'a Device);

impl Allocator for Driver<'_> {
    type Block = Address;

    fn allocate(&mut self, step: Step) -> Result<Address> {
        Ok(self.0.backend().allocate(MemoryKind::Device, None, step.bytes)?)
    }

    fn free(&mut self, step: Step, chunk: Address) -> Result<()> {
        // SAFETY: the chunk came from `allocate` with this size, and no work has used it.
        Ok(unsafe { self.0.backend().free(MemoryKind::Device, chunk, step.bytes) }?)
    }
}

impl Allocator for &NativeBuffers {
    type Block = Option<Box<dyn Send>>;

    fn allocate(&mut self, step: Step) -> Result<Self::Block> {
        self.create_and_use(step.bytes).map(Some)
    }

    fn free(&mut self, _: Step, _dropped: Self::Block) -> Result<()> {
        Ok(())
    }
}

/// Forebay's blocks, each used as a native buffer is.
struct Used<'a>(&'a Stream);

impl Allocator for Used<'_> {
    type Block = Buffer<u8>;

    fn allocate(&mut self, step: Step) -> Result<Buffer<u8>> {
        let mut buffer = self.0.alloc(step.bytes as usize)?;
        self.0.zero(&mut buffer.slice_mut(..4)?)?;
        Ok(buffer)
    }

    fn free(&mut self, _: Step, _dropped: Buffer<u8>) -> Result<()> {
        Ok(())
    }
}

pub fn run(device: &Device) -> Result<Vec<Row>> {
    let (native, mut rows) = (NativeBuffers::of(device)?, Vec::new());
    for load in &LOADS {
        let mut row = |case: &str, forebay, baseline, name| {
            rows.push(Row::of_times(Group::Pool, case, "ns/pair", forebay, baseline, name))
        };
        let forebay = load.time_forebay(device)?;
        let Some(native) = &native else {
            row(
                load.name,
                forebay,
                load.time_slowly(|| Driver(device), || Ok(()))?,
                call_name(device, "cuMemAlloc", "mmap"),
            );
            continue;
        };
        let baseline = load.time_slowly(|| native, || native.finish())?;
        row(load.name, forebay, baseline, native.name());
        if load.threads == 1 {
            let stream = device.stream()?;
            let used = load.time_slowly(|| Used(&stream), || Ok(stream.synchronize()?))?;
            row(&format!("{}, the use counted too", load.name), used, baseline, native.name());
            device.pool().trim()?;
        }
    }
    Ok(rows)
}
