//! Frames of a pixel detector pass through decode, threshold, cluster and histogram, in batches of varying size
//! and in a fixed budget. One batch is corrupt, and fails alone.
//!
//! `cargo run --release --example event_pipeline [STEP...] [TIMELINE.json]` runs the named steps on the host and
//! the others on the best device, and checks the answer against the `host` device's.

use std::sync::atomic::Ordering::Relaxed;

use forebay::Location::{self, Host};
use forebay::{Arena, Atomic, Buffer, Constant, Device, Grid, Job, Kernel, KernelSource, Mirror, Module};
use forebay::{Language, Pipeline, PipelineOptions, Result, Role};

const STEPS: [&str; 4] = ["decode", "threshold", "cluster", "histogram"];
const WIDTH: usize = 192;
const HEIGHT: usize = 128;
const PIXELS: usize = WIDTH * HEIGHT;
/// The top two bits of each word, above three samples of ten.
const MARKER: u32 = 2;
const BAD_MARKER: u32 = 1;
const THRESHOLD: u16 = 12;
const BINS: usize = 16;
const BIN_WIDTH: usize = 100;
const CORRUPT_BATCH: u64 = 5;

fn pedestal(pixel: usize) -> u16 {
    (40 + pixel % WIDTH * 7 % 23) as u16
}

/// Noise over the pedestals, and a particle in about every 500 pixels.
fn read_out(batch: u64, most_frames: usize) -> Vec<u32> {
    let mut random = fastrand::Rng::with_seed(batch);
    let pixels = random.usize(most_frames / 4..=most_frames) * PIXELS;
    let mut samples: Vec<u16> = (0..pixels).map(|pixel| pedestal(pixel) + random.u16(..8)).collect();
    for _ in 0..pixels / 500 {
        let (centre, peak) = (random.usize(WIDTH..pixels - WIDTH), random.u16(30..200) + random.u16(..300));
        samples[centre] += peak;
        [centre - WIDTH, centre - 1, centre + 1, centre + WIDTH]
            .into_iter()
            .for_each(|near| samples[near] += peak / 3);
    }
    let pack =
        |three: &[u16]| three.iter().rfold(MARKER, |word, &sample| word << 10 | u32::from(sample.min(1023)));
    let mut words: Vec<u32> = samples.chunks(3).map(pack).collect();
    words[77] &= if batch == CORRUPT_BATCH { !(3 << 30) } else { !0 };
    words
}

/// The sum of the 3×3 pixels around a peak, and zero elsewhere. Of equal neighbours, the first is the peak.
fn charge_at(signals: &[u16], pixel: usize) -> u16 {
    let (own, is_inside) = (signals[pixel], |at: usize, len: usize| (1..len - 1).contains(&(at % len)));
    let around = || (0..9).map(|k| signals[pixel + k / 3 * WIDTH + k % 3 - WIDTH - 1]);
    let is_peak = || (0..).zip(around()).all(|(k, other)| other < own || k >= 4 && other == own);
    if own > 0 && is_inside(pixel, WIDTH) && is_inside(pixel / WIDTH, HEIGHT) && is_peak() {
        around().sum()
    } else {
        0
    }
}

struct Chain {
    /// For each step, its kernel if it runs on the device.
    kernels: [Option<Kernel>; 4],
    pedestals: Option<Constant<u16>>,
}

impl Chain {
    fn new(device: &Device, on_host: &[String]) -> Result<Self> {
        let mut chain = Self { kernels: Default::default(), pedestals: None };
        if let Some(language) = device.kernel_language() {
            let source = match language {
                Language::Wgsl => {
                    KernelSource::new("event_pipeline.wgsl", include_str!("event_pipeline.wgsl"))
                }
                _ => KernelSource::new("event_pipeline.cu", include_str!("event_pipeline.cu")),
            };
            let source =
                source.define("WIDTH", WIDTH).define("HEIGHT", HEIGHT).define("THRESHOLD", THRESHOLD);
            let source = source.define("MARKER", MARKER).define("BAD_MARKER", BAD_MARKER);
            let module =
                Module::compile(device, &source.define("BINS", BINS).define("BIN_WIDTH", BIN_WIDTH))?;
            for (kernel, step) in chain.kernels.iter_mut().zip(STEPS) {
                *kernel =
                    (!on_host.iter().any(|name| name == step)).then(|| module.kernel(step)).transpose()?;
            }
            let stream = device.stream()?;
            let pedestals = chain.pedestals.insert(module.constant(&stream, "pedestals")?);
            stream.write_constant(pedestals, 0, &Vec::from_iter((0..WIDTH).map(pedestal)))?;
        }
        Ok(chain)
    }

    fn place(&self, step: usize) -> Location {
        if self.kernels[step].is_some() { Location::Device } else { Host }
    }

    /// Mirrors move the data only where two steps in a row run in different places.
    fn queue(&self, job: &Job<'_>, words: &[u32]) -> Result<Buffer<u32>> {
        let (stream, pixels) = (job.stream(), 3 * words.len());
        let mut raw = Mirror::over(Role::Input, job.input("words", words)?);
        let mut signals = Mirror::over(Role::Both, job.alloc::<u16>("signals", pixels)?);
        let mut bins = Mirror::over(Role::Output, job.output::<u32>("bins", BINS)?);
        job.scratch(|scratch| {
            let mut samples = Mirror::over(Role::Both, scratch.alloc::<u16>("samples", pixels)?);
            stream.step("find signals", || {
                self.decode(job, &mut raw, &mut samples)
                    .and_then(|()| self.threshold(job, &mut samples, &mut signals))
            })
        })?;
        job.scratch(|scratch| {
            let mut charges = Mirror::over(Role::Both, scratch.alloc::<u16>("charges", pixels)?);
            stream.step("count particles", || {
                self.cluster(job, &mut signals, &mut charges)
                    .and_then(|()| self.histogram(job, &mut charges, &mut bins))
            })
        })?;
        job.download(&bins.read(stream, self.place(3))?)
    }

    fn decode(
        &self,
        job: &Job<'_>,
        words: &mut Mirror<'_, u32>,
        samples: &mut Mirror<'_, u16>,
    ) -> Result<()> {
        let (stream, len, log) = (job.stream(), words.len(), job.error_log());
        let (words, mut samples) =
            (words.read(stream, self.place(0))?, samples.overwrite(stream, self.place(0))?);
        if let Some(kernel) = &self.kernels[0] {
            // SAFETY: the arguments are the kernel's, and there are three samples for each word.
            return unsafe { stream.launch(kernel, Grid::items(len), (&words, &mut samples, len, log)) };
        }
        stream.run("decode", len, (&words, &mut samples, log), |items, (words, samples, log)| {
            for (i, three) in items.zip(samples.chunks_mut(3)) {
                if words[i] >> 30 != MARKER {
                    log.report(BAD_MARKER, [(3 * i / PIXELS) as u32, i as u32, words[i]]);
                }
                three.copy_from_slice(&[0, 10, 20].map(|shift| (words[i] >> shift & 1023) as u16));
            }
        })
    }

    fn threshold(
        &self,
        job: &Job<'_>,
        samples: &mut Mirror<'_, u16>,
        signals: &mut Mirror<'_, u16>,
    ) -> Result<()> {
        let (stream, len) = (job.stream(), samples.len());
        let (samples, mut signals) =
            (samples.read(stream, self.place(1))?, signals.overwrite(stream, self.place(1))?);
        if let (Some(kernel), Some(pedestals)) = (&self.kernels[1], &self.pedestals) {
            // SAFETY: the arguments are the kernel's, and both buffers have `len` elements.
            return unsafe {
                stream.launch(kernel, Grid::items(len), (&samples, &mut signals, len, pedestals))
            };
        }
        stream.run("threshold", len, (&samples, &mut signals), |items, (samples, signals)| {
            for (i, signal) in items.zip(signals) {
                *signal = Some(samples[i].saturating_sub(pedestal(i)))
                    .filter(|&over| over >= THRESHOLD)
                    .unwrap_or(0);
            }
        })
    }

    fn cluster(
        &self,
        job: &Job<'_>,
        signals: &mut Mirror<'_, u16>,
        charges: &mut Mirror<'_, u16>,
    ) -> Result<()> {
        let (stream, len) = (job.stream(), signals.len());
        let (signals, mut charges) =
            (signals.read(stream, self.place(2))?, charges.overwrite(stream, self.place(2))?);
        if let Some(kernel) = &self.kernels[2] {
            // SAFETY: the arguments are the kernel's, and both buffers are whole frames.
            return unsafe { stream.launch(kernel, Grid::items(len), (&signals, &mut charges, len)) };
        }
        stream.run("cluster", len, (&signals, &mut charges), |items, (signals, charges)| {
            items.zip(charges).for_each(|(pixel, charge)| *charge = charge_at(signals, pixel));
        })
    }

    fn histogram(
        &self,
        job: &Job<'_>,
        charges: &mut Mirror<'_, u16>,
        bins: &mut Mirror<'_, u32>,
    ) -> Result<()> {
        let (stream, len) = (job.stream(), charges.len());
        let (charges, mut bins) =
            (charges.read(stream, self.place(3))?, bins.overwrite(stream, self.place(3))?);
        stream.zero(&mut bins)?;
        if let Some(kernel) = &self.kernels[3] {
            // SAFETY: the arguments are the kernel's, which clamps each bin.
            return unsafe { stream.launch(kernel, Grid::resident(), (&charges, &mut bins, len)) };
        }
        stream.run("histogram", len, (&charges, Atomic(&mut bins)), |items, (charges, bins)| {
            for &charge in charges[items].iter().filter(|&&charge| charge > 0) {
                bins[(usize::from(charge) / BIN_WIDTH).min(BINS - 1)].fetch_add(1, Relaxed);
            }
        })
    }
}

/// Each batch's histogram, or its error.
type Answer = Vec<std::result::Result<Vec<u32>, String>>;

fn process(
    device: &Device,
    on_host: &[String],
    batches: &[Vec<u32>],
) -> Result<(Answer, forebay::Timings, Arena)> {
    let (chain, arena) = (Chain::new(device, on_host)?, Arena::new(&device.stream()?, 64 << 20)?);
    let mut pipeline = Pipeline::new(&arena, PipelineOptions::default())?;
    device.start_timers()?;
    let finished = pipeline.run(batches, |job, words| chain.queue(job, words));
    let answer = finished.map(|batch| {
        batch.result.and_then(|bins| Ok(bins.as_slice()?.to_vec())).map_err(|error| error.to_string())
    });
    Ok((answer.collect(), device.stop_timers()?, arena))
}

fn main() -> std::result::Result<(), Box<dyn std::error::Error>> {
    let (on_host, files): (Vec<_>, Vec<_>) =
        std::env::args().skip(1).partition(|word| STEPS.contains(&word.as_str()));
    if let Some(unknown) = files.iter().find(|file| !file.ends_with(".json")) {
        return Err(format!("{unknown} is neither a .json file nor one of {STEPS:?}").into());
    }
    let (device, batches) = (Device::best()?, Vec::from_iter((0..40).map(|batch| read_out(batch, 200))));
    let (answer, timings, arena) = process(&device, &on_host, &batches)?;
    for (index, error) in
        answer.iter().enumerate().filter_map(|(index, batch)| Some((index, batch.as_ref().err()?)))
    {
        println!("batch {index} failed: {error}");
    }
    let total: Vec<u32> = (0..BINS).map(|bin| answer.iter().flatten().map(|bins| bins[bin]).sum()).collect();
    println!("charges on {}: {total:?}\n\n{timings}\n\n{}\n", device.name(), arena.stats()?);
    files.iter().try_for_each(|file| timings.write_timeline(std::fs::File::create(file)?))?;
    if device.name() != "host" {
        assert_eq!(answer, process(&Device::open("host")?, &[], &batches)?.0, "the host's answer differs");
        println!("the host gives the same answer");
    }
    Ok(())
}

#[test]
fn the_pipeline_agrees_with_a_plain_loop() {
    let batches = Vec::from_iter((0..8).map(|batch| read_out(batch, 8)));
    let (answer, timings, _) = process(&Device::open("host").unwrap(), &[], &batches).unwrap();
    for (index, (words, found)) in (0..).zip(batches.iter().zip(answer)) {
        let over = |i: usize| ((words[i / 3] >> (i % 3 * 10) & 1023) as u16).saturating_sub(pedestal(i));
        let signals =
            Vec::from_iter((0..3 * words.len()).map(|i| if over(i) < THRESHOLD { 0 } else { over(i) }));
        let mut bins = vec![0; BINS];
        let charges = (0..signals.len()).map(|pixel| usize::from(charge_at(&signals, pixel)));
        charges.filter(|&charge| charge > 0).for_each(|charge| bins[(charge / BIN_WIDTH).min(BINS - 1)] += 1);
        assert!(bins.iter().sum::<u32>() as usize > signals.len() / 600);
        let error = format!("kernels reported 1 error: code 1 with [0, 77, {}]", words[77]);
        assert_eq!(found, if index == CORRUPT_BATCH { Err(error) } else { Ok(bins) });
    }
    assert!(STEPS.iter().all(|step| timings.timer(forebay::Activity::Kernel, step).unwrap().calls == 8));
}
