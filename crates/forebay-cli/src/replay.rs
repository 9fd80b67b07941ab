//! `forebay replay`

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use bytesize::ByteSize;
use forebay::{Buffer, Device, Pool, PoolOptions, Stream, StreamOptions};
use serde::Serialize;

use crate::player::{Allocator, Player};
use crate::report::{Report, table};
use crate::trace::{Step, Trace, read_csv};

#[derive(clap::Args)]
pub struct Options {
    /// A CSV trace with the columns Action, Pointer, Size and Stream, as RMM logs it
    file: PathBuf,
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

#[derive(Serialize)]
pub struct Replay {
    backend: String,
    streams: usize,
    allocations: u64,
    peak_live_bytes: u64,
    peak_reserved_bytes: u64,
    /// How far the driver's count of free memory fell.
    driver_held_bytes: u64,
    first_pass_ms: f64,
    first_pass_pages_moved: u64,
    first_pass_page_move_ms: f64,
    warm_ns_per_pair: f64,
    pages_moved: u64,
    verified: bool,
}

/// A stream for each stream of a trace.
struct Streams<'a>(&'a [Stream]);

#[derive(Default)]
struct Held {
    buffer: Buffer<u8>,
    stream: u16,
}

impl Allocator for Streams<'_> {
    type Block = Held;

    #[inline(always)]
    fn allocate(&mut self, step: Step) -> Result<Held> {
        Ok(Held { buffer: self.0[usize::from(step.stream)].alloc(step.bytes as usize)?, stream: step.stream })
    }

    #[inline(always)]
    fn free(&mut self, step: Step, mut held: Held) -> Result<()> {
        // A free on another stream says that the block is in use there until then.
        if step.stream != held.stream {
            self.0[usize::from(step.stream)].foreign(&mut held.buffer, |_, _| ())?;
        }
        Ok(())
    }
}

/// Gives each block a value of its own, and has the device count what differs at the free. The host
/// waits for none of it, so the pool has real work in flight to deal with.
struct Verifier<'a> {
    streams: Streams<'a>,
    wrong_elements: Vec<Buffer<u64>>,
    blocks: u32,
}

impl Allocator for Verifier<'_> {
    type Block = (Held, u32);

    fn allocate(&mut self, step: Step) -> Result<Self::Block> {
        self.blocks = self.blocks.wrapping_add(1);
        let (mut held, value) = (self.streams.allocate(step)?, self.blocks.wrapping_mul(0x9E37_79B1));
        let stream = &self.streams.0[usize::from(step.stream)];
        let (words, mut rest) = held.buffer.split_at_mut(step.bytes as usize / 4 * 4)?;
        stream.fill(&mut words.cast_mut()?, value)?;
        stream.fill(&mut rest, value as u8)?;
        Ok((held, value))
    }

    fn free(&mut self, step: Step, (held, value): Self::Block) -> Result<()> {
        let (stream, wrong) =
            (&self.streams.0[usize::from(step.stream)], &mut self.wrong_elements[usize::from(step.stream)]);
        let whole_words = held.buffer.len() / 4 * 4;
        stream.count_differences(wrong, &held.buffer.slice(..whole_words)?.cast()?, value)?;
        stream.count_differences(wrong, &held.buffer.slice(whole_words..)?, value as u8)?;
        self.streams.free(step, held)
    }
}

fn verified_pass(
    trace: &Trace,
    streams: &[Stream],
    counters: Vec<Buffer<u64>>,
) -> Result<std::time::Duration> {
    let mut player =
        Player::new(trace, Verifier { streams: Streams(streams), wrong_elements: counters, blocks: 0 });
    let start = std::time::Instant::now();
    player.play()?;
    for (stream, counter) in streams.iter().zip(&player.allocator.wrong_elements) {
        let wrong = stream.download(counter)?[0];
        ensure!(wrong == 0, "verification failed: {wrong} elements changed while their blocks were live");
    }
    Ok(start.elapsed())
}

pub fn run(device: &Device, options: &Options) -> Result<Replay> {
    let trace = read_csv(&options.file)?;
    let &Options { limit, plain_chunks, verify, .. } = options;
    let pool = Pool::new(
        device,
        PoolOptions { name: "replay".to_owned(), limit, plain_chunks, ..Default::default() },
    )?;
    let new_stream = |_| device.stream_with(StreamOptions { pool: Some(pool.clone()), ..Default::default() });
    let streams = (0..trace.streams).map(new_stream).collect::<Result<Vec<_>, _>>()?;
    // From the device's own pool, so that they do not count against the limit.
    let new_counter = |stream: &Stream| {
        let mut counter = device.pool().alloc(stream, 1)?;
        stream.fill(&mut counter, 0).map(|()| counter)
    };
    let counters =
        verify.then(|| streams.iter().map(new_counter).collect::<Result<Vec<_>, _>>()).transpose()?;
    let free_before = device.memory_info()?.free;

    let mut player = Player::new(&trace, Streams(&streams));
    let first_pass =
        counters.map_or_else(|| player.play(), |counters| verified_pass(&trace, &streams, counters));
    let needs = || format!("cannot replay a trace whose peak is {} live bytes", trace.peak_live_bytes);
    let (first_pass, first) = (first_pass.with_context(needs)?, pool.stats());
    let (warm_ns_per_pair, last) = (player.warm_ns_per_pair().with_context(needs)?, pool.stats());
    Ok(Replay {
        backend: device.name().to_owned(),
        streams: streams.len(),
        allocations: trace.allocations,
        peak_live_bytes: last.peak_live_bytes,
        peak_reserved_bytes: last.peak_reserved_bytes,
        driver_held_bytes: free_before.saturating_sub(device.memory_info()?.free),
        first_pass_ms: first_pass.as_secs_f64() * 1e3,
        first_pass_pages_moved: first.pages_moved,
        first_pass_page_move_ms: first.page_move_time.as_secs_f64() * 1e3,
        warm_ns_per_pair,
        pages_moved: last.pages_moved,
        verified: verify,
    })
}

impl Report for Replay {
    fn text(&self) -> String {
        let ratio = self.peak_reserved_bytes as f64 / self.peak_live_bytes.max(1) as f64;
        let Self { first_pass_pages_moved: moved, first_pass_page_move_ms: move_ms, .. } = self;
        let verified = if self.verified { ", every block verified" } else { "" };
        let rows = [
            ("device", self.backend.clone()),
            ("allocations", self.allocations.to_string()),
            ("streams", self.streams.to_string()),
            ("peak live", ByteSize(self.peak_live_bytes).to_string()),
            ("peak reserved", format!("{} ({ratio:.3} times live)", ByteSize(self.peak_reserved_bytes))),
            (
                "first pass",
                format!("{:.1} ms{verified}; {moved} pages moved in {move_ms:.1} ms", self.first_pass_ms),
            ),
            (
                "warm passes",
                format!("{:.0} ns a pair; {} pages moved", self.warm_ns_per_pair, self.pages_moved - moved),
            ),
        ];
        table(rows.map(|(name, value)| [name.to_owned(), value]))
    }
}
