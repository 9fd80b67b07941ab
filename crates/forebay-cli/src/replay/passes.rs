//! The ways to play a pass: plain, verified and observed.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use forebay::{Buffer, Pool, Stream};
use forebay_trace::{Page, Step};

use crate::player::{Allocator, Player};

/// A stream for each stream of a trace.
pub struct Streams<'a>(pub &'a [Stream]);

#[derive(Default)]
pub struct Held {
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
pub struct Verifier<'a> {
    pub streams: Streams<'a>,
    pub wrong_elements: Vec<Buffer<u64>>,
    pub blocks: u32,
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

pub fn verified_pass(mut player: Player<'_, Verifier<'_>>) -> Result<Duration> {
    let start = Instant::now();
    player.play()?;
    for (stream, counter) in player.allocator.streams.0.iter().zip(&player.allocator.wrong_elements) {
        let wrong = stream.download(counter)?[0];
        ensure!(wrong == 0, "verification failed: {wrong} elements changed while their blocks were live");
    }
    Ok(start.elapsed())
}

/// Tells a page where each block went, and what the pool then held.
pub struct Observer<'a, 'log> {
    pub streams: Streams<'a>,
    pub pool: &'a Pool,
    pub page: Page<'log>,
}

impl Allocator for Observer<'_, '_> {
    type Block = Held;

    fn allocate(&mut self, step: Step) -> Result<Held> {
        let held = self.streams.allocate(step)?;
        self.page.observe(held.buffer.address().0, self.pool.stats().reserved_bytes);
        Ok(held)
    }

    fn free(&mut self, step: Step, held: Held) -> Result<()> {
        let address = held.buffer.address();
        self.streams.free(step, held)?;
        self.page.observe(address.0, self.pool.stats().reserved_bytes);
        Ok(())
    }
}
