//! Streams over the one queue.
//!
//! Nothing in the queue can wait for the host. So whatever follows a host step stays with the stream's own thread
//! until that step has run, and other streams pass it meanwhile.

use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;

use super::command::Command;
use super::queue::Queue;
use crate::{Callback, Result, host};

pub(super) enum Step {
    /// At least one command.
    Device(Vec<Command>),
    Host(Callback),
    Wait(Point),
}

/// A place in a stream. It is reached when its batch has completed.
#[derive(Clone)]
pub(super) enum Point {
    InBatch(u64),
    /// The batch is known once the steps before it have left the stream's thread.
    Held(Arc<OnceLock<u64>>),
}

impl Point {
    fn batch(&self) -> Option<u64> {
        match self {
            Self::InBatch(batch) => Some(*batch),
            Self::Held(batch) => batch.get().copied(),
        }
    }

    fn wait_for_batch(&self) -> u64 {
        match self {
            Self::InBatch(batch) => *batch,
            Self::Held(batch) => *batch.wait(),
        }
    }

    pub(super) fn is_reached(&self, queue: &Queue) -> Result<bool> {
        self.batch().map_or(Ok(false), |batch| queue.is_complete(batch))
    }

    pub(super) fn wait(&self, queue: &Queue) -> Result<()> {
        queue.wait(self.wait_for_batch())
    }
}

impl Step {
    fn blocks(&self) -> bool {
        match self {
            Self::Device(_) => false,
            Self::Host(_) => true,
            Self::Wait(point) => point.batch().is_none(),
        }
    }

    /// Takes the batch that the stream has come to, and returns the next.
    fn run(self, queue: &Queue, batch: u64) -> u64 {
        match self {
            Self::Device(commands) => queue.push(commands),
            Self::Host(callback) => {
                // Whoever waits for the stream gets the same error.
                queue.wait(batch).is_ok().then(callback);
                batch
            }
            Self::Wait(point) => point.wait_for_batch().max(batch),
        }
    }
}

pub(super) struct Stream {
    end: Mutex<Point>,
    helper: Arc<host::Queue>,
}

impl Stream {
    pub(super) fn new() -> Arc<Self> {
        Arc::new(Self { end: Mutex::new(Point::InBatch(0)), helper: Arc::default() })
    }

    pub(super) fn end(&self) -> Point {
        self.end.lock().clone()
    }

    /// Adds all of `steps` or none, and returns the point behind them.
    pub(super) fn add(self: &Arc<Self>, queue: &Arc<Queue>, steps: Vec<Step>) -> Result<Point> {
        queue.device.check()?;
        let run_all = |steps: Vec<Step>, queue: &Queue, batch| {
            steps.into_iter().fold(batch, |batch, step| step.run(queue, batch))
        };
        let mut end = self.end.lock();
        if let Some(batch) = end.batch().filter(|_| !steps.iter().any(Step::blocks)) {
            *end = Point::InBatch(run_all(steps, queue, batch));
        } else {
            let (before, after) = (end.clone(), Arc::new(OnceLock::new()));
            let (stream, queue, to_set) = (Arc::clone(self), Arc::clone(queue), Arc::clone(&after));
            self.helper.push(Box::new(move || {
                let batch = run_all(steps, &queue, before.wait_for_batch());
                // A waiter may close the device next, which must not be left to this thread.
                drop((stream, queue));
                _ = to_set.set(batch);
            }))?;
            *end = Point::Held(after);
        }
        Ok(end.clone())
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        self.helper.close();
    }
}
