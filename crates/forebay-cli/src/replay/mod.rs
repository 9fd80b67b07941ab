//! `forebay replay`

mod page_file;
mod passes;
mod summary;

use std::path::PathBuf;

use anyhow::{Context, Result};
use bytesize::ByteSize;
use forebay::{Device, Pool, PoolOptions, Stream, StreamOptions};
use forebay_trace::{Log, MOST_FILE_BYTES, Page, Trace, input};

use self::page_file::PageFile;
use self::passes::{Observer, Streams, Verifier, verified_pass};
use self::summary::{Measures, Replay};
use crate::player::Player;
use crate::progress::Progress;

/// The first, and three warm ones.
const MEASURED_PASSES: u64 = 4;
const REPORTED_HOLDERS: usize = 5;

#[derive(clap::Args)]
pub struct Options {
    /// A CSV log of Forebay or RMM, a PyTorch memory snapshot or an Umpire replay log, gzipped or not
    file: PathBuf,
    /// Write a page that draws the replay
    #[arg(long, value_name = "OUT")]
    html: Option<PathBuf>,
    /// Which of the log's pools, devices or allocators to play. Default: the one with the highest peak
    #[arg(long, value_name = "NAME")]
    pool: Option<String>,
    /// The most that the pool may reserve: bytes, or a size such as 12GiB
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    limit: Option<u64>,
    /// In the first pass, fill each block on its stream and check it before its free
    #[arg(long)]
    verify: bool,
    /// Use ordinary driver allocations, and move no pages
    #[arg(long)]
    plain_chunks: bool,
}

fn parse_size(text: &str) -> Result<u64, String> {
    let size = text.trim().parse::<ByteSize>();
    size.map(|size| size.0).map_err(|_| "expected bytes, or a number and a unit such as 12GiB".to_owned())
}

fn read(options: &Options) -> Result<Log> {
    let (file, length) = input::open(&options.file, MOST_FILE_BYTES)?;
    forebay_trace::read(Progress::new("reading", length).reading(file), options.pool.as_deref())
}

fn empty_pool(device: &Device, trace: &Trace, options: &Options) -> Result<(Pool, Vec<Stream>)> {
    let &Options { limit, plain_chunks, .. } = options;
    let pool = Pool::new(
        device,
        PoolOptions { name: "replay".to_owned(), limit, plain_chunks, ..Default::default() },
    )?;
    let new_stream = |_| device.stream_with(StreamOptions { pool: Some(pool.clone()), ..Default::default() });
    let streams = (0..trace.streams).map(new_stream).collect::<Result<_, _>>()?;
    Ok((pool, streams))
}

fn measure(device: &Device, trace: &Trace, options: &Options, report: &dyn Fn(u64)) -> Result<Measures> {
    let (pool, streams) = empty_pool(device, trace, options)?;
    // From the device's own pool, so that they do not count against the limit.
    let new_counter = |stream: &Stream| {
        let mut counter = device.pool().alloc(stream, 1)?;
        stream.fill(&mut counter, 0).map(|()| counter)
    };
    let counters =
        options.verify.then(|| streams.iter().map(new_counter).collect::<Result<Vec<_>, _>>()).transpose()?;
    let free_before = device.memory_info()?.free;

    let mut player = Player::new(trace, Streams(&streams)).reporting(report);
    let first_pass = match counters {
        Some(wrong_elements) => {
            let verifier = Verifier { streams: Streams(&streams), wrong_elements, blocks: 0 };
            verified_pass(Player::new(trace, verifier).reporting(report))?
        }
        None => player.play()?,
    };
    let first = pool.stats();
    let (warm_ns_per_pair, last) = (player.warm_ns_per_pair()?, pool.stats());
    Ok(Measures {
        peak_live_bytes: last.peak_live_bytes,
        peak_reserved_bytes: last.peak_reserved_bytes,
        driver_held_bytes: free_before.saturating_sub(device.memory_info()?.free),
        first_pass_ms: first_pass.as_secs_f64() * 1e3,
        first_pass_pages_moved: first.pages_moved,
        first_pass_page_move_ms: first.page_move_time.as_secs_f64() * 1e3,
        warm_ns_per_pair,
        pages_moved: last.pages_moved,
        verified: options.verify,
    })
}

/// A pass of its own, so that watching slows none that is timed.
fn draw(device: &Device, log: &Log, options: &Options, report: &dyn Fn(u64)) -> Result<String> {
    let (pool, streams) = empty_pool(device, &log.trace, options)?;
    let observer = Observer { streams: Streams(&streams), pool: &pool, page: Page::new(log) };
    let mut player = Player::new(&log.trace, observer).reporting(report);
    player.play()?;
    let title = options.file.file_name().unwrap_or_default().to_string_lossy();
    Ok(player.allocator.page.html(&title, device.name()))
}

pub fn run(device: &Device, options: &Options) -> Result<Replay> {
    let page_file = options.html.as_deref().map(PageFile::check).transpose()?;
    let log = read(options).with_context(|| format!("cannot read the trace {}", options.file.display()))?;
    let (trace, passes) = (&log.trace, MEASURED_PASSES + u64::from(page_file.is_some()));
    let progress = Progress::new("playing", trace.steps.len() as u64 * passes);
    let report = |steps| progress.advance(steps);
    let needs = || format!("cannot replay a trace whose peak is {} live bytes", trace.peak_live_bytes);
    let measures = measure(device, trace, options, &report).with_context(needs)?;
    if let Some(file) = page_file {
        file.write(&draw(device, &log, options, &report).with_context(needs)?)?;
    }
    Ok(Replay {
        backend: device.name().to_owned(),
        format: log.format,
        streams: trace.streams,
        allocations: trace.allocations - log.earlier_blocks,
        earlier_blocks: log.earlier_blocks,
        failed_requests: log.failed_requests,
        measures,
        original_peak_reserved_bytes: log.original_peak_reserved_bytes(),
        holders: log.holders(REPORTED_HOLDERS),
        pool: log.pool,
        other_pools: log.other_pools,
        notes: log.notes,
    })
}
