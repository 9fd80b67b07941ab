//! A sequence of allocations and frees, ready to play.

/// Blocks sit in numbered slots. A slot is used again once it is empty, and all are empty at the end.
#[derive(Default)]
pub struct Trace {
    /// In the order to play them.
    pub steps: Vec<Step>,
    /// How many slots the steps use.
    pub slots: usize,
    /// How many streams the steps use.
    pub streams: usize,
    /// How many steps allocate.
    pub allocations: u64,
    /// The most that is live at once.
    pub peak_live_bytes: u64,
}

/// An allocation or a free.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Step {
    /// The block's size.
    pub bytes: u64,
    /// Where the block is kept.
    pub slot: u32,
    /// The stream of this step.
    pub stream: u16,
    /// Otherwise it frees.
    pub allocates: bool,
}

impl Step {
    pub(crate) fn live_after(self, live_bytes: u64) -> u64 {
        if self.allocates {
            live_bytes.saturating_add(self.bytes)
        } else {
            live_bytes.saturating_sub(self.bytes)
        }
    }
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
        self.trace.allocations += 1;
        self.push(step);
        slot
    }

    /// Frees on `stream`, or else on the stream that allocated.
    pub fn free(&mut self, slot: u32, stream: Option<u16>) {
        if let Some(step) = self.held[slot as usize].take() {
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
        self.live_bytes = step.live_after(self.live_bytes);
        self.trace.peak_live_bytes = self.trace.peak_live_bytes.max(self.live_bytes);
        self.trace.streams = self.trace.streams.max(usize::from(step.stream) + 1);
        self.trace.steps.push(step);
    }
}
