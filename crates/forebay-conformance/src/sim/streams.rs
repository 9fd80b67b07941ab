//! Simulated streams. Order is checked when work is queued; the work itself runs much later.

use std::collections::VecDeque;

use forebay_hal::{Callback, StreamHandle};

use super::clock::{Clock, Moment};
use super::memory::{Breach, Memory};

pub(super) enum Work {
    OnMemory(Box<dyn FnOnce(&mut Memory) + Send>),
    Wait(Moment),
    Callback(Callback),
}

#[derive(Default)]
pub(super) struct Stream {
    /// What the stream's next operation is sure to follow.
    pub(super) clock: Clock,
    pub(super) is_capturing: bool,
    pub(super) completed: u64,
    pub(super) is_in_callback: bool,
    pub(super) queue: VecDeque<Work>,
}

#[derive(Default)]
pub(super) struct Streams {
    /// Every stream that there has been.
    pub(super) all: Vec<Stream>,
    /// Indices into `all`. The lowest free handle is used again, as drivers do.
    by_handle: Vec<Option<usize>>,
}

/// What came of trying to run a stream's next operation.
pub(super) enum Step {
    Ran,
    Blocked,
    /// The caller runs it on another thread, then calls [`Streams::finish_callback`].
    Start(usize, Callback),
}

impl Streams {
    pub(super) fn create(&mut self) -> StreamHandle {
        let free = self.by_handle.iter().position(Option::is_none).unwrap_or(self.by_handle.len());
        self.by_handle.resize(self.by_handle.len().max(free + 1), None);
        self.by_handle[free] = Some(self.all.len());
        self.all.push(Stream::default());
        StreamHandle(free as u64 + 1)
    }

    pub(super) fn destroy(&mut self, handle: StreamHandle) -> Result<(), Breach> {
        self.find(handle).map(|_| self.by_handle[handle.0 as usize - 1] = None)
    }

    pub(super) fn open(&self) -> usize {
        self.by_handle.iter().flatten().count()
    }

    pub(super) fn find(&self, handle: StreamHandle) -> Result<usize, Breach> {
        let found = self.by_handle.get((handle.0 as usize).wrapping_sub(1)).copied().flatten();
        found.ok_or(format!("used {handle:?}, which is not live"))
    }

    pub(super) fn find_undisturbed(&self, handle: StreamHandle) -> Result<usize, Breach> {
        let stream = self.find(handle)?;
        if self.all[stream].is_capturing {
            Err(format!("disturbed the capture on {handle:?}"))
        } else {
            Ok(stream)
        }
    }

    pub(super) fn end(&self, stream: usize) -> Moment {
        Moment { stream, index: self.all[stream].clock.get(stream) }
    }

    pub(super) fn is_complete(&self, moment: Moment) -> bool {
        self.all[moment.stream].completed >= moment.index
    }

    /// Runs the next operation of `stream`, or else one that it is waiting for.
    pub(super) fn step(&mut self, mut stream: usize, memory: &mut Memory) -> Step {
        while let (false, Some(&Work::Wait(moment))) =
            (self.all[stream].is_in_callback, self.all[stream].queue.front())
            && !self.is_complete(moment)
        {
            stream = moment.stream;
        }
        let state = &mut self.all[stream];
        match state.queue.pop_front_if(|_| !state.is_in_callback) {
            None => return Step::Blocked,
            Some(Work::Callback(callback)) => {
                state.is_in_callback = true;
                return Step::Start(stream, callback);
            }
            Some(Work::OnMemory(work)) => work(memory),
            Some(Work::Wait(_)) => {}
        }
        state.completed += 1;
        Step::Ran
    }

    pub(super) fn finish_callback(&mut self, stream: usize) {
        self.all[stream].is_in_callback = false;
        self.all[stream].completed += 1;
    }
}
