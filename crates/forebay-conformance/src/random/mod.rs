//! Seeded programs of many threads, streams and pools, checked against a model of what each buffer should hold.

mod model;
mod operations;
mod worker;

use std::sync::Barrier;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use anyhow::{anyhow, ensure};
use fastrand::Rng;
use forebay::{Arena, Device, Error, Pool, PoolOptions, Space};
use parking_lot::Mutex;

use self::model::Modelled;
use self::worker::Worker;
use crate::Axpy;
use crate::cases::grain;

/// A random program. The seed also picks the pools' options.
#[derive(Clone, Copy)]
pub(crate) struct Program<'a> {
    pub(crate) device: &'a Device,
    pub(crate) seed: u64,
    pub(crate) threads: u64,
    /// Operations on each thread.
    pub(crate) steps: usize,
    /// Buffers have up to three times this many elements.
    pub(crate) grain: u64,
    pub(crate) axpy: Option<&'a Axpy>,
    /// The failures that it goes on after, besides meeting a pool's limit.
    pub(crate) survives: fn(&Error) -> bool,
}

/// What programs have done so far.
#[derive(Default)]
pub(crate) struct Tally {
    pub(crate) operations: AtomicU64,
    pub(crate) refusals: AtomicU64,
    pub(crate) checked_bytes: AtomicU64,
}

/// What a program's threads have in common.
struct Commons<'a> {
    program: Program<'a>,
    tally: &'a Tally,
    /// Two of the device's memory, and a pinned one.
    pools: [Pool; 3],
    arena: Arena,
    /// Buffers on their way from one thread to another.
    mailbox: Mutex<Vec<Modelled>>,
}

/// Runs `steps` random operations on several streams and pools, and fails if any buffer ever holds wrong data.
pub fn run_random_program(device: &Device, seed: u64, steps: usize) -> anyhow::Result<()> {
    Program { device, seed, threads: 1, steps, grain: grain(device), axpy: None, survives: |_| false }
        .run(&Tally::default())
}

impl Program<'_> {
    pub(crate) fn run(self, tally: &Tally) -> anyhow::Result<()> {
        let mut random = Rng::with_seed(self.seed);
        let mut pool = |space| self.persist(self.new_pool(&mut random, space));
        let pools = [pool(Space::Device)?, pool(Space::Device)?, pool(Space::Pinned)?];
        let arena = self.persist(|| Arena::new(&self.device.stream()?, 4 * self.grain))?;
        let commons = Commons { program: self, tally, pools, arena, mailbox: Mutex::default() };
        // A thread that started late on a crowded device could find no room for its streams.
        let all_started = Barrier::new(self.threads as usize);
        let work = |random| {
            let worker = Worker::new(&commons, random);
            all_started.wait();
            worker?.run()
        };
        std::thread::scope(|scope| {
            let others: Vec<_> = (1..self.threads)
                .map(|_| random.fork())
                .map(|random| scope.spawn(move || work(random)))
                .collect();
            work(random)?;
            others.into_iter().try_for_each(|other| other.join().map_err(|_| anyhow!("a thread panicked"))?)
        })?;
        commons.mailbox.lock().clear();
        self.persist(|| self.device.synchronize())?;
        for pool in &commons.pools {
            self.persist(|| pool.trim())?;
            let stats = pool.stats();
            ensure!(
                (stats.live_bytes, stats.reserved_bytes) == (0, 0),
                "an empty, trimmed pool has {stats:?}"
            );
            tally.refusals.fetch_add(stats.failures, Relaxed);
        }
        Ok(())
    }

    fn new_pool(&self, random: &mut Rng, space: Space) -> impl Fn() -> forebay::Result<Pool> {
        // Pinning is slow, and takes the host's memory.
        let is_limited = random.bool() || matches!(space, Space::Pinned);
        let options = PoolOptions {
            space,
            limit: is_limited
                .then(|| random.u64(24 * self.grain..64 * self.grain) * self.threads.div_ceil(2)),
            plain_chunks: random.u8(..4) == 0,
            retention: (random.u8(..4) == 0).then(|| 16 * self.grain),
            check: self.seed % 5 == 4,
            ..PoolOptions::default()
        };
        move || Pool::new(self.device, options.clone())
    }

    /// For calls that the program cannot do without. One that has failed changes nothing, so it can be repeated.
    fn persist<T>(&self, mut call: impl FnMut() -> forebay::Result<T>) -> forebay::Result<T> {
        call().or_else(|error| if self.recovers_from(&error) { call() } else { Err(error) })
    }

    fn recovers_from(&self, error: &Error) -> bool {
        (self.survives)(error)
            && (!matches!(error, Error::Unreachable { .. }) || self.device.synchronize().is_ok())
    }
}
