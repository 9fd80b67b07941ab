//! One thread of a random program.

use std::sync::atomic::Ordering::Relaxed;

use anyhow::ensure;
use fastrand::Rng;
use forebay::{Buffer, Error, Event, Stream, StreamOptions};

use super::Commons;
use super::model::Modelled;

pub(super) const STREAMS: usize = 4;
const MOST_BUFFERS: usize = 24;

pub(super) struct Worker<'a> {
    pub(super) commons: &'a Commons<'a>,
    pub(super) random: Rng,
    pub(super) streams: Vec<Stream>,
    /// One for each stream, so that checks order no streams.
    pub(super) mismatches: Vec<Buffer<u64>>,
    pub(super) buffers: Vec<Modelled>,
    events: Vec<Event>,
}

impl<'a> Worker<'a> {
    pub(super) fn new(commons: &'a Commons<'a>, random: Rng) -> forebay::Result<Self> {
        let (streams, mismatches, buffers, events) = Default::default();
        let (mut worker, program) =
            (Self { commons, random, streams, mismatches, buffers, events }, commons.program);
        for _ in 0..STREAMS {
            let stream = program.persist(|| worker.new_stream())?;
            let mut counter = program.persist(|| program.device.pool().alloc(&stream, 1))?;
            program.persist(|| stream.fill(&mut counter, 0))?;
            worker.streams.push(stream);
            worker.mismatches.push(counter);
        }
        Ok(worker)
    }

    /// Most streams share the first pool.
    fn new_stream(&mut self) -> forebay::Result<Stream> {
        let pool = self.commons.pools[usize::from(self.random.u8(..4) == 0)].clone();
        self.commons
            .program
            .device
            .stream_with(StreamOptions { pool: Some(pool), ..StreamOptions::default() })
    }

    pub(super) fn run(mut self) -> anyhow::Result<()> {
        let Commons { program, tally, pools, .. } = self.commons;
        for _ in 0..program.steps {
            self.step().or_else(|error| match error.downcast_ref() {
                Some(Error::OutOfMemory(refusal)) if refusal.limit.is_some() => Ok(()),
                Some(failure) if program.recovers_from(failure) => Ok(()),
                _ => Err(error),
            })?;
            tally.operations.fetch_add(1, Relaxed);
            for pool in pools {
                let reserved = pool.stats().reserved_bytes;
                ensure!(
                    pool.limit().is_none_or(|limit| reserved <= limit),
                    "{reserved} bytes are over the limit"
                );
            }
        }
        self.buffers.append(&mut self.commons.mailbox.lock());
        (0..self.buffers.len())
            .try_for_each(|index| program.persist(|| self.check(index % STREAMS, index)))?;
        for (stream, counter) in self.streams.iter().zip(&self.mismatches) {
            let wrong = program.persist(|| stream.download(counter))?[0];
            ensure!(wrong == 0, "{wrong} elements held wrong data");
        }
        Ok(())
    }

    fn step(&mut self) -> anyhow::Result<()> {
        let (stream, chosen) = (self.random.usize(..STREAMS), self.random.choice(0..self.buffers.len()));
        let (pool, has_room) =
            (&self.commons.pools[self.random.usize(..3)], self.buffers.len() < MOST_BUFFERS);
        match (self.random.u8(..120), chosen) {
            (0..25, _) if has_room => self.allocate(stream)?,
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
            (96, _) => _ = pool.trim_to(self.random.u64(..=pool.stats().reserved_bytes))?,
            (97..100, _) => self.scribble_unseen(stream)?,
            (100..102, Some(index)) => self.commons.mailbox.lock().push(self.buffers.swap_remove(index)),
            (102..105, _) if has_room => self.buffers.extend(self.commons.mailbox.lock().pop()),
            (105..107, Some(index)) => self.capture(stream, index)?,
            (107..112, Some(_)) => self.replay(stream)?,
            (112..114, Some(index)) => self.add(stream, index)?,
            (114..116, Some(index)) => self.fill_through_scratch(stream, index)?,
            (116, Some(index)) => self.resize(stream, index)?,
            (117, Some(index)) => {
                self.buffers[index].graph = None;
                self.streams[stream].move_to(&mut self.buffers[index].buffer, pool)?;
            }
            (118.., _) => self.transpose_and_return(stream)?,
            _ => {}
        }
        Ok(())
    }
}
