//! A host stream: tasks that one thread runs in order.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use parking_lot::{Condvar, Mutex, MutexGuard};

use crate::cpu::LEAST_SHARE;
use crate::{Callback, Error, Result};

#[derive(Default)]
pub(crate) struct Queue {
    state: Mutex<State>,
    /// Tasks ever pushed and finished. Both change only under `state`.
    pushed: AtomicU64,
    finished: AtomicU64,
    task_pushed: Condvar,
    task_finished: Condvar,
}

#[derive(Default)]
struct State {
    tasks: VecDeque<Callback>,
    /// The thread starts with the first task, so an idle stream costs none.
    has_thread: bool,
    closed: bool,
}

/// The place in a queue after its first `tasks` tasks.
#[derive(Clone)]
pub(super) struct Point {
    queue: Arc<Queue>,
    tasks: u64,
    time: Option<Arc<OnceLock<Instant>>>,
}

impl Queue {
    pub(crate) fn push(self: &Arc<Self>, task: Callback) -> Result<()> {
        let mut state = self.state.lock();
        if !state.has_thread {
            let queue = Arc::clone(self);
            let thread = std::thread::Builder::new().name("forebay stream".to_owned());
            thread.spawn(move || queue.run()).map_err(|error| Error::failed("spawn a thread", error))?;
            state.has_thread = true;
        }
        state.tasks.push_back(task);
        self.pushed.fetch_add(1, Ordering::Release);
        self.task_pushed.notify_one();
        Ok(())
    }

    /// Pushes a task that moves `bytes`. If nothing is ahead of it, and it takes less time than waking the queue's
    /// thread would, it runs here and now.
    pub(super) fn push_move(
        self: &Arc<Self>,
        bytes: u64,
        task: impl FnOnce() + Send + 'static,
    ) -> Result<()> {
        if bytes > LEAST_SHARE || !self.end().is_reached() {
            return self.push(Box::new(task));
        }
        task();
        Ok(())
    }

    /// Lets the thread end once it has run every task.
    pub(crate) fn close(&self) {
        self.state.lock().closed = true;
        self.task_pushed.notify_one();
    }

    /// Waits for the tasks so far.
    pub(crate) fn drain(self: &Arc<Self>) {
        self.end().wait();
    }

    pub(super) fn end(self: &Arc<Self>) -> Point {
        Point { queue: Arc::clone(self), tasks: self.pushed.load(Ordering::Acquire), time: None }
    }

    pub(super) fn timed_end(self: &Arc<Self>) -> Result<Point> {
        let time = Arc::new(OnceLock::new());
        let to_set = Arc::clone(&time);
        self.push(Box::new(move || _ = to_set.set(Instant::now())))?;
        Ok(Point { time: Some(time), ..self.end() })
    }

    fn run(&self) {
        let mut state = self.state.lock();
        loop {
            match state.tasks.pop_front() {
                Some(task) => {
                    MutexGuard::unlocked(&mut state, task);
                    self.finished.fetch_add(1, Ordering::Release);
                    self.task_finished.notify_all();
                }
                None if state.closed => return,
                None => self.task_pushed.wait(&mut state),
            }
        }
    }
}

impl Point {
    pub(super) fn is_reached(&self) -> bool {
        self.queue.finished.load(Ordering::Acquire) >= self.tasks
    }

    pub(super) fn wait(&self) {
        if !self.is_reached() {
            self.queue.task_finished.wait_while(&mut self.queue.state.lock(), |_| !self.is_reached());
        }
    }

    pub(super) fn time(&self) -> Option<Instant> {
        self.time.as_ref()?.get().copied()
    }
}
