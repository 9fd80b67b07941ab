//! A sequence of allocations and frees, ready to play.

mod csv;

pub use self::csv::{read_csv, write_csv};

/// Blocks sit in numbered slots. A slot is used again once it is empty, and all are empty at the end.
#[derive(Default)]
pub struct Trace {
    pub steps: Vec<Step>,
    pub slots: usize,
    pub streams: usize,
    pub allocations: u64,
    pub peak_live_bytes: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Step {
    pub bytes: u64,
    pub slot: u32,
    pub stream: u16,
    pub allocates: bool,
}

/// Keeps a [`Trace`] consistent while steps are added.
#[derive(Default)]
pub struct TraceBuilder {
    trace: Trace,
    /// The step that filled each slot.
    held: Vec<Option<Step>>,
    empty_slots: Vec<u32>,
    live_bytes: u64,
}

impl TraceBuilder {
    /// Returns the block's slot.
    pub fn allocate(&mut self, bytes: u64, stream: u16) -> u32 {
        let slot = self.empty_slots.pop().unwrap_or_else(|| {
            self.held.push(None);
            self.held.len() as u32 - 1
        });
        let step = Step { bytes, slot, stream, allocates: true };
        self.held[slot as usize] = Some(step);
        self.live_bytes = self.live_bytes.saturating_add(bytes);
        self.trace.peak_live_bytes = self.trace.peak_live_bytes.max(self.live_bytes);
        self.trace.allocations += 1;
        self.push(step);
        slot
    }

    /// Frees on `stream`, or else on the stream that allocated.
    pub fn free(&mut self, slot: u32, stream: Option<u16>) {
        if let Some(step) = self.held[slot as usize].take() {
            self.live_bytes = self.live_bytes.saturating_sub(step.bytes);
            self.empty_slots.push(slot);
            self.push(Step { stream: stream.unwrap_or(step.stream), allocates: false, ..step });
        }
    }

    /// Frees what is still live, so that the trace can be played again.
    pub fn finish(mut self) -> Trace {
        (0..self.held.len() as u32).for_each(|slot| self.free(slot, None));
        Trace { slots: self.held.len(), ..self.trace }
    }

    fn push(&mut self, step: Step) {
        self.trace.streams = self.trace.streams.max(usize::from(step.stream) + 1);
        self.trace.steps.push(step);
    }
}
