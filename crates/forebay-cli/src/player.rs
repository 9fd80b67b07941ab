//! Playing a trace against an allocator, for `replay` and `bench` alike.

use std::time::{Duration, Instant};

use anyhow::Result;
use forebay::{Buffer, Stream};
use forebay_trace::{Step, Trace};

const STEPS_BETWEEN_REPORTS: usize = 1 << 14;

pub trait Allocator {
    /// Its default is an empty slot.
    type Block: Default;

    fn allocate(&mut self, step: Step) -> Result<Self::Block>;
    fn free(&mut self, step: Step, block: Self::Block) -> Result<()>;
}

/// Forebay's safe API on one stream, as a program uses it.
impl Allocator for &Stream {
    type Block = Buffer<u8>;

    #[inline(always)]
    fn allocate(&mut self, step: Step) -> Result<Buffer<u8>> {
        Ok(self.alloc(step.bytes as usize)?)
    }

    #[inline(always)]
    fn free(&mut self, _: Step, _dropped: Buffer<u8>) -> Result<()> {
        Ok(())
    }
}

pub struct Player<'a, A: Allocator> {
    trace: &'a Trace,
    pub allocator: A,
    slots: Vec<A::Block>,
    report: &'a dyn Fn(u64),
}

impl<'a, A: Allocator> Player<'a, A> {
    pub fn new(trace: &'a Trace, allocator: A) -> Self {
        Self {
            trace,
            allocator,
            slots: std::iter::repeat_with(A::Block::default).take(trace.slots).collect(),
            report: &|_| (),
        }
    }

    /// Tells `report` of each batch of steps, with the clock stopped.
    pub fn reporting(self, report: &'a dyn Fn(u64)) -> Self {
        Self { report, ..self }
    }

    pub fn play(&mut self) -> Result<Duration> {
        let mut time = Duration::ZERO;
        for steps in self.trace.steps.chunks(STEPS_BETWEEN_REPORTS) {
            time += self.play_steps(steps)?;
            (self.report)(steps.len() as u64);
        }
        Ok(time)
    }

    fn play_steps(&mut self, steps: &[Step]) -> Result<Duration> {
        let start = Instant::now();
        for &step in steps {
            let slot = &mut self.slots[step.slot as usize];
            if step.allocates {
                // The slot is empty, and looking at it just to drop it would cost a cache miss.
                std::mem::forget(std::mem::replace(slot, self.allocator.allocate(step)?));
            } else {
                self.allocator.free(step, std::mem::take(slot))?;
            }
        }
        Ok(start.elapsed())
    }

    /// The median of three passes, in nanoseconds for each allocation and its free.
    pub fn warm_ns_per_pair(&mut self) -> Result<f64> {
        let mut passes = [self.play()?, self.play()?, self.play()?];
        passes.sort();
        Ok(self.ns_per_pair(passes[1]))
    }

    pub fn ns_per_pair(&self, pass: Duration) -> f64 {
        pass.as_secs_f64() * 1e9 / self.trace.allocations.max(1) as f64
    }
}
