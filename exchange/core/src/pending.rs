//! An exchange between its start and its finish.

use std::fmt;
use std::marker::PhantomData;

use forebay::{Pod, Stream};

use crate::job::{Held, Runner};
use crate::{Error, Result};

/// A started exchange, which owns its buffers `B`. Dropping it waits for its end, and drops them.
#[must_use = "`finish` returns the buffers, and says whether the exchange worked"]
pub struct Pending<'a, T: Pod, B> {
    runner: &'a mut Runner<T>,
    stream: &'a Stream,
    started: Result<()>,
    give_back: fn(Held<T>) -> B,
    stays_on_its_thread: PhantomData<*const ()>,
}

impl<'a, T: Pod + Send, B> Pending<'a, T, B> {
    pub(crate) fn start(
        runner: &'a mut Runner<T>,
        stream: &'a Stream,
        held: Held<T>,
        give_back: fn(Held<T>) -> B,
    ) -> Self {
        let started = runner.start(stream, held);
        Self { runner, stream, started, give_back, stays_on_its_thread: PhantomData }
    }

    /// Does what can be done without waiting, and returns whether [`finish`](Self::finish) would return at once.
    ///
    /// With `MPI_THREAD_MULTIPLE` a thread does the work, and this only asks.
    pub fn progress(&mut self) -> bool {
        self.runner.progress()
    }

    /// Waits for the exchange, and returns its buffers. Later work on its stream follows it.
    pub fn finish(self) -> Result<B, Failed<B>> {
        let buffers = (self.give_back)(self.runner.wait().expect("a started exchange has buffers"));
        match self.started.clone().and_then(|()| self.runner.job.lock().engine.end(self.stream)) {
            Ok(()) => Ok(buffers),
            Err(error) => Err(Failed { error, buffers: Box::new(buffers) }),
        }
    }
}

impl<T: Pod, B> Drop for Pending<'_, T, B> {
    fn drop(&mut self) {
        self.runner.wait();
    }
}

/// A started exchange that failed.
#[derive(Debug)]
pub struct Failed<B> {
    /// Why.
    pub error: Error,
    /// What it was given.
    pub buffers: Box<B>,
}

impl<B> fmt::Display for Failed<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.error.fmt(f)
    }
}

impl<B: fmt::Debug> std::error::Error for Failed<B> {}

impl<B> From<Failed<B>> for Error {
    fn from(failed: Failed<B>) -> Self {
        failed.error
    }
}
