//! What the benchmarks share.

use std::time::Instant;

use anyhow::Result;
use forebay::{Device, Language, Priority};
use forebay_hal::{Backend, StreamHandle};

/// The median seconds of each of two actions, which take turns in rounds so that drift hits both alike.
/// Each call gets a number of its own, with which to pick data that no cache holds.
pub fn race(bytes: usize, mut actions: [&mut dyn FnMut(usize) -> Result<()>; 2]) -> Result<[f64; 2]> {
    let (rounds, in_round) = if bytes >= 1 << 30 { (1, 3) } else { (3, ((64 << 20) / bytes).clamp(3, 60)) };
    let (mut seconds, mut turn) = ([Vec::new(), Vec::new()], 0);
    for round in 0..=rounds {
        for (action, seconds) in actions.iter_mut().zip(&mut seconds) {
            for _ in 0..if round == 0 { in_round.div_ceil(3) } else { in_round } {
                let start = Instant::now();
                action(turn)?;
                seconds.extend((round > 0).then(|| start.elapsed().as_secs_f64()));
                turn += 1;
            }
        }
    }
    Ok(seconds.map(median))
}

/// As [`race`], for calls too short to time singly. `settle` runs between bursts, untimed, so no queue fills up.
pub fn race_in_bursts(
    settle: impl Fn() -> Result<()>,
    mut actions: [&mut dyn FnMut(usize) -> Result<()>; 2],
) -> Result<[f64; 2]> {
    const BURST: usize = 50;
    let mut seconds = [Vec::new(), Vec::new()];
    for _ in 0..300 {
        for (action, seconds) in actions.iter_mut().zip(&mut seconds) {
            let start = Instant::now();
            (0..BURST).try_for_each(&mut *action)?;
            seconds.push(start.elapsed().as_secs_f64() / BURST as f64);
            settle()?;
        }
    }
    Ok(seconds.map(median))
}

pub fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

/// Random bytes in ordinary pages.
pub fn noise(len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    fastrand::Rng::with_seed(len as u64).fill(&mut bytes);
    bytes
}

/// A file name and the one of two texts that `device` compiles.
pub fn source_for(device: &Device, c: &'static str, wgsl: &'static str) -> (&'static str, &'static str) {
    if device.kernel_language() == Some(Language::Wgsl) { ("bench.wgsl", wgsl) } else { ("bench.cu", c) }
}

/// A stream for the back end's own calls.
pub struct RawStream<'a> {
    pub backend: &'a dyn Backend,
    pub handle: StreamHandle,
}

impl<'a> RawStream<'a> {
    pub fn on(device: &'a Device) -> Result<Self> {
        let backend = &**device.backend();
        Ok(Self { backend, handle: backend.create_stream(Priority::Normal)? })
    }

    pub fn synchronize(&self) -> Result<()> {
        // SAFETY: the stream lives until `self` is dropped.
        Ok(unsafe { self.backend.synchronize_stream(self.handle) }?)
    }
}

impl Drop for RawStream<'_> {
    fn drop(&mut self) {
        // SAFETY: the stream is not used again.
        _ = unsafe { self.backend.destroy_stream(self.handle) };
    }
}
