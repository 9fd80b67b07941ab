//! Seeded programs of many streams, checked against a model of what each buffer should hold.

use anyhow::ensure;
use fastrand::Rng;
use forebay::{Buffer, Device, Error, Event, Pool, PoolOptions, Stream, StreamOptions};
use forebay_hal::{Pattern, StreamHandle};
use rangemap::RangeMap;

use crate::cases::grain;

const STREAMS: usize = 4;
const MOST_BUFFERS: usize = 24;

struct Modelled {
    buffer: Buffer<u32>,
    /// Elements that have been written, and their values.
    values: RangeMap<usize, u32>,
}

struct Program<'a> {
    device: &'a Device,
    random: Rng,
    pool: Pool,
    streams: Vec<Stream>,
    /// One for each stream, so that checks order no streams.
    mismatches: Vec<Buffer<u64>>,
    buffers: Vec<Modelled>,
    events: Vec<Event>,
}

/// Runs `steps` random operations on several streams of one pool, and fails if any buffer ever holds
/// wrong data. The seed also picks the pool's options.
pub fn run_random_program(device: &Device, seed: u64, steps: usize) -> anyhow::Result<()> {
    let mut random = Rng::with_seed(seed);
    let options = PoolOptions {
        limit: random.bool().then(|| random.u64(24 * grain(device)..64 * grain(device))),
        plain_chunks: random.u8(..4) == 0,
        retention: (random.u8(..4) == 0).then(|| 16 * grain(device)),
        check: seed % 5 == 4,
        ..PoolOptions::default()
    };
    let pool = Pool::new(device, options)?;
    let (streams, mismatches, buffers, events) = Default::default();
    let mut program = Program { device, random, pool, streams, mismatches, buffers, events };
    for _ in 0..STREAMS {
        let stream = program.new_stream()?;
        let mut counter = device.pool().alloc(&stream, 1)?;
        stream.fill(&mut counter, 0)?;
        program.streams.push(stream);
        program.mismatches.push(counter);
    }
    (0..steps).try_for_each(|_| program.step())?;
    program.finish()
}

impl Program<'_> {
    fn new_stream(&self) -> forebay::Result<Stream> {
        self.device.stream_with(StreamOptions { pool: Some(self.pool.clone()), ..StreamOptions::default() })
    }

    fn step(&mut self) -> anyhow::Result<()> {
        let stream = self.random.usize(..STREAMS);
        let chosen = self.random.choice(0..self.buffers.len());
        match (self.random.u8(..100), chosen) {
            (0..25, _) if self.buffers.len() < MOST_BUFFERS => self.allocate(stream)?,
            (0..45, Some(index)) => {
                self.check(stream, index)?;
                self.buffers.swap_remove(index);
            }
            (45..58, Some(index)) => self.fill(stream, index)?,
            (58..72, Some(index)) => self.copy(stream, index)?,
            (72..84, Some(index)) => self.check(stream, index)?,
            (84..86, Some(index)) => self.download(stream, index)?,
            (86..88, _) => self.events.push(self.streams[stream].record()?),
            (88..90, _) => self.events.pop().map_or(Ok(()), |event| self.streams[stream].wait(&event))?,
            (90..93, _) => _ = self.streams[stream].is_idle()?,
            (93, _) => self.streams[stream].synchronize()?,
            (94..96, _) => self.streams[stream] = self.new_stream()?,
            (96, _) => _ = self.pool.trim_to(self.random.u64(..=self.pool.stats().reserved_bytes))?,
            (97.., _) => self.scribble_unseen(stream)?,
            _ => {}
        }
        let reserved = self.pool.stats().reserved_bytes;
        ensure!(
            self.pool.limit().is_none_or(|limit| reserved <= limit),
            "{reserved} bytes are over the limit"
        );
        Ok(())
    }

    /// `None` if the limit is in the way.
    fn new_buffer(&mut self, stream: usize) -> forebay::Result<Option<Buffer<u32>>> {
        let most = (3 * grain(self.device) as usize) >> self.random.choice([0, 0, 1, 2, 4, 8]).unwrap_or(0);
        match self.streams[stream].alloc(self.random.usize(..=most)) {
            Err(Error::OutOfMemory(_)) if self.pool.limit().is_some() => Ok(None),
            other => other.map(Some),
        }
    }

    fn allocate(&mut self, stream: usize) -> forebay::Result<()> {
        let Some(buffer) = self.new_buffer(stream)? else { return Ok(()) };
        self.buffers.push(Modelled { buffer, values: RangeMap::new() });
        let first_user = if self.random.u8(..4) == 0 { self.random.usize(..STREAMS) } else { stream };
        self.fill(first_user, self.buffers.len() - 1)
    }

    fn some_of(&mut self, len: usize) -> std::ops::Range<usize> {
        let (a, b) = (self.random.usize(..=len), self.random.usize(..=len));
        if self.random.bool() { 0..len } else { a.min(b)..a.max(b) }
    }

    fn fill(&mut self, stream: usize, index: usize) -> forebay::Result<()> {
        let (range, value) = (self.some_of(self.buffers[index].buffer.len()), self.random.u32(..));
        let Modelled { buffer, values } = &mut self.buffers[index];
        self.streams[stream].fill(&mut buffer.slice_mut(range.clone())?, value)?;
        values.extend((!range.is_empty()).then_some((range, value)));
        Ok(())
    }

    fn copy(&mut self, stream: usize, index: usize) -> forebay::Result<()> {
        let other = self.random.usize(..self.buffers.len());
        let range = self.some_of(self.buffers[index].buffer.len().min(self.buffers[other].buffer.len()));
        let Ok([to, from]) = self.buffers.get_disjoint_mut([index, other]) else { return Ok(()) };
        self.streams[stream]
            .copy(&mut to.buffer.slice_mut(range.clone())?, &from.buffer.slice(range.clone())?)?;
        if !range.is_empty() {
            to.values.remove(range.clone());
            let copied = from.values.overlapping(&range);
            to.values.extend(
                copied.map(|(part, &value)| (part.start.max(range.start)..part.end.min(range.end), value)),
            );
        }
        Ok(())
    }

    fn check(&mut self, stream: usize, index: usize) -> forebay::Result<()> {
        let Modelled { buffer, values } = &self.buffers[index];
        values.iter().try_for_each(|(range, &value)| {
            self.streams[stream].count_differences(
                &mut self.mismatches[stream],
                &buffer.slice(range.clone())?,
                value,
            )
        })
    }

    fn download(&mut self, stream: usize, index: usize) -> anyhow::Result<()> {
        let Modelled { buffer, values } = &self.buffers[index];
        let found = self.streams[stream].download(buffer)?;
        let is_right =
            values.iter().all(|(range, value)| found[range.clone()].iter().all(|element| element == value));
        ensure!(is_right, "a download of {buffer:?} holds wrong data");
        Ok(())
    }

    /// Writes a new buffer behind Forebay's back and drops it at once, as a C library might.
    fn scribble_unseen(&mut self, stream: usize) -> anyhow::Result<()> {
        let Some(buffer) = self.new_buffer(stream)?.filter(|buffer| !buffer.is_empty()) else {
            return Ok(());
        };
        let (native, pattern) = (self.streams[stream].native(), Pattern::new(&[0xEE]).expect("one byte"));
        // SAFETY: the buffer was allocated on this exposed stream, so its reuse follows this work.
        unsafe {
            self.device.backend().fill(
                StreamHandle(native.0 as u64),
                buffer.address(),
                4 * buffer.len() as u64,
                pattern,
            )?
        };
        Ok(())
    }

    fn finish(mut self) -> anyhow::Result<()> {
        (0..self.buffers.len()).try_for_each(|index| self.check(index % STREAMS, index))?;
        for (stream, counter) in self.streams.iter().zip(&self.mismatches) {
            let wrong = stream.download(counter)?[0];
            ensure!(wrong == 0, "{wrong} elements held wrong data");
        }
        self.buffers.clear();
        self.pool.trim()?;
        let stats = self.pool.stats();
        ensure!((stats.live_bytes, stats.reserved_bytes) == (0, 0), "an empty, trimmed pool has {stats:?}");
        Ok(())
    }
}
