//! Random programs for as long as is asked.

mod holdings;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use fastrand::Rng;
use forebay::{Buffer, Device, Error, Pool, PoolOptions};
use forebay_hal::ErrorKind;

pub use self::holdings::Holding;
use self::holdings::Samples;
use crate::Axpy;
use crate::random::{Program, Tally};
use crate::sim::{Sim, SimOptions};

/// No operation takes this long, even on a device that the CPU emulates.
const PATIENCE: Duration = Duration::from_secs(120);
const SCHEDULE_STEPS: usize = 100;
const LARGEST_GRAIN: u64 = 2 << 20;
/// What a crowded round leaves of the device's memory. Its buffers would take more.
const HEADROOM: u64 = 512 << 20;

/// What a soak did. It found no wrong byte and no deadlock.
#[derive(Debug)]
pub struct Soak {
    /// Each has the next seed.
    pub programs: u64,
    /// Over all programs and threads.
    pub operations: u64,
    /// Requests that met a pool's limit, or the device's.
    pub refusals: u64,
    /// Bytes that were compared with the model.
    pub checked_bytes: u64,
    /// What the process held between programs. Empty if there were too few to tell.
    pub holdings: Vec<Holding>,
    /// What the device could not run.
    pub left_out: Option<String>,
}

/// Runs programs of up to eight threads on `device`. Every fourth first takes nearly all of a GPU's free memory.
pub fn soak(device: &Device, first_seed: u64, time: Duration) -> Result<Soak> {
    let (axpy, left_out) = match Axpy::new(device) {
        Err(reason @ Error::Unsupported { .. }) => (None, Some(reason.to_string())),
        other => (Some(other?), None),
    };
    let (ours, sampled) = (device.clone(), device.clone());
    let round = move |seed: u64, tally: &Tally| {
        let (device, mut random) = (&ours, Rng::with_seed(seed));
        let ballast = if seed % 4 == 3 { crowd(device)? } else { None };
        let (threads, grain) = match ballast {
            Some(_) => (8, LARGEST_GRAIN),
            None => (
                random.u64(1..=8),
                device.properties().page_granule.unwrap_or(LARGEST_GRAIN >> random.u32(..10)),
            ),
        };
        let survives = if ballast.is_some() { is_want_of_memory } else { |_: &Error| false };
        Program { device, seed, threads, steps: 400, grain, axpy: axpy.as_ref(), survives }.run(tally)?;
        device.synchronize()?;
        [device.pool(), device.pinned_pool()].into_iter().try_for_each(|pool| pool.trim().map(drop))?;
        Ok(())
    };
    Ok(Soak { left_out, ..repeat(first_seed, time, 1, Some(sampled), round)? })
}

/// Runs a short program for each seed on a simulated device of its own, where one driver call fails, on every core.
pub fn soak_simulated(first_seed: u64, time: Duration) -> Result<Soak> {
    repeat(first_seed, time, std::thread::available_parallelism()?.get(), None, run_schedule)
}

fn run_schedule(seed: u64, tally: &Tally) -> Result<()> {
    let mut random = Rng::with_seed(!seed);
    let mut failing = random.usize(..4 * SCHEDULE_STEPS);
    loop {
        let granule = (!seed.is_multiple_of(8)).then_some(4096);
        let sim = Sim::new(SimOptions { seed, granule, ..SimOptions::default() });
        sim.fail_call(failing);
        run_past_failure(&sim, seed, tally)
            .with_context(|| format!("after failing call {failing}, {:?}", sim.calls().get(failing)))?;
        match sim.calls().len() {
            calls if failing < calls => return Ok(()),
            calls => failing = random.usize(..calls),
        }
    }
}

fn run_past_failure(sim: &Arc<Sim>, seed: u64, tally: &Tally) -> Result<()> {
    // A call that fails while a stream is dropped can leave its work out of reach.
    let survives = |error: &Error| {
        matches!(error, Error::Unreachable { .. }) || error.to_string().contains("failed on request")
    };
    Program {
        device: &sim.device(),
        seed,
        threads: 1,
        steps: SCHEDULE_STEPS,
        grain: 4096,
        axpy: None,
        survives,
    }
    .run(tally)?;
    ensure!(sim.violations().is_empty(), "{}", sim.violations()[0]);
    ensure!(sim.resources() == 0, "{} resources have leaked", sim.resources());
    Ok(())
}

fn is_want_of_memory(error: &Error) -> bool {
    match error {
        Error::Driver { cause, .. } => cause.kind == ErrorKind::OutOfMemory,
        other => matches!(other, Error::OutOfMemory(_)),
    }
}

/// `None` unless the driver counts the free memory, and none of it is the host's.
fn crowd(device: &Device) -> Result<Option<Buffer<u8>>> {
    if !holdings::has_own_memory(device) {
        return Ok(None);
    }
    let pool = Pool::new(device, PoolOptions { plain_chunks: true, ..PoolOptions::default() })?;
    let (stream, free) = (device.stream()?, device.memory_info()?.free);
    Ok(Some(pool.alloc(&stream, free.saturating_sub(HEADROOM) as usize)?))
}

/// Runs `round` for each seed in turn, `at_once` at a time. The threads are not scoped, so that a deadlock can be reported.
fn repeat(
    first_seed: u64,
    time: Duration,
    at_once: usize,
    device: Option<Device>,
    round: impl Fn(u64, &Tally) -> Result<()> + Send + Sync + 'static,
) -> Result<Soak> {
    let samples = parking_lot::Mutex::new(Samples::new(device, time));
    let shared = Arc::new((round, Tally::default(), AtomicU64::new(0), samples));
    let ((ended, endings), began) = (channel(), Instant::now());
    let mut threads = Vec::new();
    for _ in 0..at_once {
        let (shared, ended) = (Arc::clone(&shared), ended.clone());
        let rounds = move || loop {
            let (round, tally, programs, samples) = &*shared;
            let seed = first_seed.wrapping_add(programs.fetch_add(1, Relaxed));
            round(seed, tally).with_context(|| format!("the program of seed {seed} failed"))?;
            samples.lock().take_if_due()?;
            if began.elapsed() >= time {
                return anyhow::Ok(());
            }
        };
        threads.push(std::thread::Builder::new().spawn(move || _ = ended.send(rounds()))?);
    }
    drop(ended);
    let ((_, tally, programs, samples), mut running, mut seen) = (&*shared, at_once, 0);
    let latest_seed = || first_seed.wrapping_add(programs.load(Relaxed) - 1);
    while running > 0 {
        match endings.recv_timeout(PATIENCE) {
            Ok(ending) => running -= ending.map(|()| 1)?,
            Err(RecvTimeoutError::Disconnected) => {
                bail!("a program panicked, at seed {} or before", latest_seed())
            }
            Err(RecvTimeoutError::Timeout) => {
                let before = std::mem::replace(&mut seen, tally.operations.load(Relaxed));
                ensure!(seen > before, "no operation has ended for {PATIENCE:?}, at seed {}", latest_seed());
            }
        }
    }
    threads.into_iter().for_each(|ended| _ = ended.join());
    Ok(Soak {
        programs: programs.load(Relaxed),
        operations: tally.operations.load(Relaxed),
        refusals: tally.refusals.load(Relaxed),
        checked_bytes: tally.checked_bytes.load(Relaxed),
        holdings: samples.lock().holdings(),
        left_out: None,
    })
}
