//! The device's one queue. A submission costs many times what a command does, so commands go in numbered *batches*.
//!
//! An idle device gets its work at once. Otherwise a batch stays open until someone waits for it, it is full, or a
//! short time has passed. The locks are taken in the order of their fields.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex, MutexGuard};

use super::command::{self, Command};
use super::device::Device;
use crate::Result;

const LONGEST_DELAY: Duration = Duration::from_micros(100);
const MOST_COMMANDS: usize = 512;
/// Beyond this the host waits, as it does on any driver's full queue.
const MOST_IN_FLIGHT: usize = 64;
/// A sleeping wait wakes later than a short copy takes.
const LONGEST_SPIN: Duration = Duration::from_micros(500);
/// Between two such waits, the process can exit.
const LONGEST_SLEEP: Duration = Duration::from_millis(50);

pub(super) struct Queue {
    pub(super) device: Device,
    /// Whether the device has cores of its own, so that spinning takes none from it.
    may_spin: bool,
    /// Keeps batches in order while they are encoded.
    submitting: Mutex<()>,
    open: Mutex<OpenBatch>,
    in_flight: Mutex<VecDeque<Submission>>,
    has_work: Condvar,
    submitted: AtomicU64,
    completed: AtomicU64,
}

struct OpenBatch {
    number: u64,
    commands: Vec<Command>,
    /// `None` once the device is closing, when nothing may be delayed.
    previous_at: Option<Instant>,
}

struct Submission {
    batch: u64,
    index: u64,
    _commands: Vec<Command>,
}

impl Queue {
    pub(super) fn new(device: Device, may_spin: bool) -> Self {
        Self {
            device,
            may_spin,
            submitting: Mutex::default(),
            open: Mutex::new(OpenBatch {
                number: 1,
                commands: Vec::new(),
                previous_at: Some(Instant::now()),
            }),
            in_flight: Mutex::default(),
            has_work: Condvar::new(),
            submitted: AtomicU64::new(0),
            completed: AtomicU64::new(0),
        }
    }

    /// Puts `commands` behind all earlier ones, and returns their batch. A failure shows at the next call.
    pub(super) fn push(&self, commands: impl IntoIterator<Item = Command>) -> u64 {
        let mut open = self.open.lock();
        let (batch, was_empty) = (open.number, open.commands.is_empty());
        open.commands.extend(commands);
        let is_due = open.commands.len() >= MOST_COMMANDS
            || was_empty && self.completed.load(Ordering::Acquire) + 1 == batch
            || was_empty && open.previous_at.is_none_or(|at| at.elapsed() > LONGEST_DELAY);
        drop(open);
        if is_due {
            _ = self.submit(batch);
        } else if was_empty {
            self.has_work.notify_one();
        }
        batch
    }

    /// The work of a thread that submits the batches that nobody else does, until [`close`](Self::close).
    pub(super) fn submit_leftovers(&self) {
        let mut open = self.open.lock();
        while open.previous_at.is_some() {
            if open.commands.is_empty() {
                self.has_work.wait(&mut open);
                continue;
            }
            let batch = open.number;
            let submitted = MutexGuard::unlocked(&mut open, || {
                std::thread::sleep(LONGEST_DELAY);
                self.submit(batch)
            });
            if submitted.is_err() {
                return;
            }
        }
    }

    pub(super) fn close(&self) {
        self.open.lock().previous_at = None;
        self.has_work.notify_one();
    }

    fn submit(&self, batch: u64) -> Result<()> {
        if self.submitted.load(Ordering::Acquire) >= batch {
            return Ok(());
        }
        let _in_order = self.submitting.lock();
        if self.submitted.load(Ordering::Acquire) >= batch {
            return Ok(());
        }
        let commands = {
            let mut open = self.open.lock();
            open.number = batch + 1;
            open.previous_at = open.previous_at.map(|_| Instant::now());
            std::mem::take(&mut open.commands)
        };
        let index = self.device.submit(|encoder| command::encode(&commands, encoder))?;
        let mut in_flight = self.in_flight.lock();
        in_flight.push_back(Submission { batch, index, _commands: commands });
        let (oldest, is_full) = (in_flight[0].batch, in_flight.len() > MOST_IN_FLIGHT);
        drop(in_flight);
        self.submitted.store(batch, Ordering::Release);
        if is_full {
            self.wait(oldest)?;
        }
        // Scratch is free only once its batch is known to have completed.
        for earlier in oldest..batch {
            if !self.is_complete(earlier)? {
                break;
            }
        }
        Ok(())
    }

    fn completes_within(&self, batch: u64, timeout: Duration) -> Result<bool> {
        self.device.check()?;
        if batch > self.submitted.load(Ordering::Acquire) {
            return Ok(false);
        }
        if batch > self.completed.load(Ordering::Acquire) {
            let index = self.in_flight.lock().iter().find(|sent| sent.batch == batch).map(|sent| sent.index);
            if !index.map_or(Ok(true), |index| self.device.poll(index, timeout))? {
                return Ok(false);
            }
            let mut in_flight = self.in_flight.lock();
            while in_flight.pop_front_if(|sent| sent.batch <= batch).is_some() {}
            self.completed.fetch_max(batch, Ordering::AcqRel);
        }
        Ok(true)
    }

    pub(super) fn is_complete(&self, batch: u64) -> Result<bool> {
        self.completes_within(batch, Duration::ZERO)
    }

    pub(super) fn wait(&self, batch: u64) -> Result<()> {
        self.submit(batch)?;
        let start = Instant::now();
        let timeout =
            || if self.may_spin && start.elapsed() < LONGEST_SPIN { Duration::ZERO } else { LONGEST_SLEEP };
        while !self.completes_within(batch, timeout())? {}
        Ok(())
    }

    /// Waits for every command that has been pushed. No host work can hold one of those back.
    pub(super) fn finish(&self) -> Result<()> {
        let open = self.open.lock();
        let last = open.number - u64::from(open.commands.is_empty());
        drop(open);
        self.wait(last)
    }
}
