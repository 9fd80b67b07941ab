//! A stream's count of its work, and what is known about its progress.
//!
//! The count rises only *after* work is queued, and is read *before* an event is recorded or a
//! wait begins. So whatever vouches for a count covers all work up to it, from any thread.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use forebay_hal::StreamHandle;

use super::{Mark, Stamp};
use crate::driver::Driver;
use crate::slots::Slot;
use crate::sync::{AtomicU64, Mutex};
use crate::{Error, Result};

/// Losing an old mark is safe, because any later one covers it.
const MOST_MARKS: usize = 128;
const EXPOSED: u64 = u64::MAX;

/// It outlives its stream, and its count runs on through each stream that takes its slot.
#[repr(align(128))]
pub(crate) struct Timeline {
    pub(crate) slot: Slot,
    pub(crate) driver: Arc<Driver>,
    queued: AtomicU64,
    completed: AtomicU64,
    /// Zero if Forebay sees all of the stream's work, [`EXPOSED`] if others can queue some, and the
    /// final count once such a stream is closed.
    unseen: AtomicU64,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    stream: Option<StreamHandle>,
    /// Oldest first.
    marks: VecDeque<Arc<Mark>>,
    /// For each slot, the count that this stream has already been made to wait for.
    waited: Vec<u64>,
    /// Whether the stream's owner may destroy it or capture on it at any time, but during a visit.
    is_away: bool,
    visits: u32,
}

/// While it lives, a stream that is away may be used.
pub(crate) struct Visit<'a>(&'a Timeline);

impl Drop for Visit<'_> {
    fn drop(&mut self) {
        self.0.state.lock().visits -= 1;
    }
}

/// The counts up to which a timeline can be waited for on the device.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Reach {
    /// With an event that was recorded close behind the work.
    pub(crate) recorded: u64,
    /// With any event, even a new one behind all that is queued.
    pub(crate) late: u64,
}

impl Timeline {
    pub(crate) fn new(slot: Slot, driver: Arc<Driver>, stream: StreamHandle) -> Self {
        let state = Mutex::new(State { stream: Some(stream), ..State::default() });
        let zero = || AtomicU64::new(0);
        Self { slot, driver, queued: zero(), completed: zero(), unseen: zero(), state }
    }

    /// Takes on `stream` if the last one is closed and its work has completed.
    pub(crate) fn try_open(&self, stream: StreamHandle) -> bool {
        let mut state = self.state.lock();
        let is_free = state.stream.is_none() && self.retire_marks(&mut state).is_ok() && !self.may_be_busy();
        if is_free {
            *state = State { stream: Some(stream), ..State::default() };
            self.unseen.store(0, SeqCst);
        }
        is_free
    }

    /// Lets go of the stream, and leaves a last mark behind its work.
    pub(crate) fn close(&self) -> Result<()> {
        let mut state = self.state.lock();
        let stream = self.usable(&state);
        state.stream = None;
        if self.is_exposed() {
            self.unseen.store(self.queued() + 1, SeqCst);
            self.tick();
        }
        if !self.may_be_busy() {
            return Ok(());
        }
        let stream = stream?;
        self.record_on(stream, &mut state, false, false).map(drop).or_else(|_| self.synchronize(stream))
    }

    /// Counts one operation that has just been queued.
    #[inline]
    pub(crate) fn tick(&self) -> u64 {
        self.queued.fetch_add(1, SeqCst) + 1
    }

    #[inline]
    pub(crate) fn queued(&self) -> u64 {
        self.queued.load(SeqCst)
    }

    #[inline]
    pub(crate) fn completed(&self) -> u64 {
        self.completed.load(SeqCst)
    }

    pub(crate) fn note_completed(&self, count: u64) {
        self.completed.fetch_max(count, SeqCst);
    }

    /// From now on, others may queue work that Forebay does not see.
    pub(crate) fn expose(&self) {
        self.unseen.store(EXPOSED, SeqCst);
    }

    #[inline]
    pub(crate) fn is_exposed(&self) -> bool {
        self.unseen.load(SeqCst) == EXPOSED
    }

    pub(crate) fn set_away(&self, is_away: bool) {
        self.state.lock().is_away = is_away;
    }

    pub(crate) fn visit(&self) -> Visit<'_> {
        self.state.lock().visits += 1;
        Visit(self)
    }

    pub(crate) fn is_open(&self) -> bool {
        self.state.lock().stream.is_some()
    }

    /// Raises `count` past all unseen work that has been queued so far. On an exposed stream that
    /// is the *next* count, which no event recorded before now vouches for.
    #[inline]
    pub(crate) fn past_unseen_work(&self, count: u64) -> u64 {
        // In this order, a close in between cannot leave the result beyond the final count.
        let next = self.queued() + 1;
        count.max(next.min(self.unseen.load(SeqCst)))
    }

    /// The count that a wait for the whole device, begun after this call, vouches for.
    pub(crate) fn count_for_device_wait(&self) -> u64 {
        let _not_closing = self.state.lock();
        self.count_so_far()
    }

    /// Refuses to disturb a capture that the stream's other users have begun.
    #[inline]
    pub(crate) fn require_not_capturing(&self, stream: StreamHandle) -> Result<()> {
        // SAFETY: callers pass this timeline's stream while they keep it open.
        if self.is_exposed() { unsafe { self.driver.require_not_capturing(stream) } } else { Ok(()) }
    }

    /// Records an event behind all work queued so far.
    pub(crate) fn record(&self, timed: bool) -> Result<Arc<Mark>> {
        let mut state = self.state.lock();
        self.record_on(self.usable(&state)?, &mut state, timed, false)
    }

    /// Queues work from outside any [`Stream`](crate::Stream), if the stream can be used now.
    pub(crate) fn queue(
        &self,
        operation: &'static str,
        call: impl FnOnce(&dyn forebay_hal::Backend, StreamHandle) -> forebay_hal::Result<()>,
    ) -> Result<Stamp> {
        let state = self.state.lock();
        let stream = self.usable(&state)?;
        self.driver.call(operation, |backend| call(backend, stream)).map(|()| self.stamp(self.tick()))
    }

    /// Learns what has completed, without blocking.
    pub(crate) fn poll(&self) -> Result<()> {
        if !self.may_be_busy() {
            return Ok(());
        }
        let mut state = self.state.lock();
        self.retire_marks(&mut state)?;
        let Some(stream) = self.usable(&state).ok().filter(|_| state.marks.is_empty() && self.may_be_busy())
        else {
            return Ok(());
        };
        // A stream that is never idle still shows its progress through the probe.
        if self.is_idle(stream)? { Ok(()) } else { self.record_on(stream, &mut state, false, true).map(drop) }
    }

    /// `stream` is this timeline's, and the caller keeps it open.
    pub(crate) fn is_idle(&self, stream: StreamHandle) -> Result<bool> {
        let count = self.count_so_far();
        // SAFETY: the stream is open.
        let is_idle = self.driver.call("query a stream", |backend| unsafe { backend.is_idle(stream) })?;
        self.note_answer(is_idle, count)
    }

    /// `stream` is this timeline's, and the caller keeps it open.
    pub(crate) fn synchronize(&self, stream: StreamHandle) -> Result<()> {
        let count = self.count_so_far();
        // SAFETY: the stream is open.
        unsafe { self.driver.synchronize_stream("wait for a stream", stream) }?;
        self.note_completed(count);
        Ok(())
    }

    /// Blocks until the first `count` operations have completed.
    pub(crate) fn synchronize_to(&self, count: u64) -> Result<()> {
        self.mark_covering(count)?.map_or(Ok(()), |mark| self.synchronize_mark(&mark))
    }

    pub(crate) fn synchronize_mark(&self, mark: &Mark) -> Result<()> {
        mark.synchronize().map(|()| self.note_completed(mark.count))
    }

    pub(crate) fn query_mark(&self, mark: &Mark) -> Result<bool> {
        self.note_answer(mark.is_complete()?, mark.count)
    }

    fn note_answer(&self, is_complete: bool, count: u64) -> Result<bool> {
        if !is_complete {
            return self.driver.watch_once().map(|()| false);
        }
        self.note_completed(count);
        Ok(true)
    }

    /// A mark behind all work queued so far. `None` if that is known to have completed.
    pub(crate) fn mark_at_end(&self) -> Result<Option<Arc<Mark>>> {
        self.mark_covering(self.past_unseen_work(self.queued()))
    }

    /// The count of `other` that this stream's next work is already sure to follow.
    pub(crate) fn follows(&self, other: &Timeline) -> u64 {
        if other.slot == self.slot {
            return u64::MAX;
        }
        other.completed().max(self.state.lock().waited.get(other.slot as usize).copied().unwrap_or(0))
    }

    /// Makes this stream's later work follow the first `count` operations of `other`. Returns
    /// whether that took a new wait.
    pub(crate) fn wait_for(&self, other: &Timeline, count: u64) -> Result<bool> {
        if count <= other.completed() || count <= self.follows(other) {
            return Ok(false);
        }
        other
            .mark_covering(count)?
            .map_or(Ok(false), |mark| self.wait_for_mark(other.slot, &mark).map(|()| true))
    }

    pub(crate) fn wait_for_mark(&self, slot: Slot, mark: &Mark) -> Result<()> {
        let mut state = self.state.lock();
        let stream = self.usable(&state)?;
        // SAFETY: the lock keeps the stream open, and the mark keeps its event alive.
        self.driver.call("order two streams", |backend| unsafe { backend.wait_event(stream, mark.event) })?;
        self.tick();
        let slots = state.waited.len().max(slot as usize + 1);
        state.waited.resize(slots, 0);
        state.waited[slot as usize] = state.waited[slot as usize].max(mark.count);
        Ok(())
    }

    pub(crate) fn reach(&self) -> Reach {
        let state = self.state.lock();
        let last = |wanted: fn(&Mark) -> bool| {
            state.marks.iter().rfind(|mark| wanted(mark)).map_or(0, |mark| mark.count)
        };
        let late = if self.usable(&state).is_ok() { u64::MAX } else { last(|_| true) };
        Reach { recorded: last(|mark| !mark.is_probe), late }
    }

    pub(crate) fn stamp(&self, count: u64) -> Stamp {
        Stamp { slot: self.slot, count }
    }

    pub(crate) fn may_be_busy(&self) -> bool {
        self.is_exposed() || self.completed() < self.queued()
    }

    /// The count that an event or wait begun after this call vouches for.
    pub(crate) fn count_so_far(&self) -> u64 {
        if self.is_exposed() { self.tick() } else { self.queued() }
    }

    fn usable(&self, state: &State) -> Result<StreamHandle> {
        let stream = state.stream.filter(|_| !state.is_away || state.visits > 0);
        let stream = stream.ok_or_else(|| Error::Unreachable { device: self.driver.name.clone() })?;
        self.require_not_capturing(stream).map(|()| stream)
    }

    /// The earliest mark that covers `count`, recorded now if need be. `None` if none is needed.
    fn mark_covering(&self, count: u64) -> Result<Option<Arc<Mark>>> {
        let mut state = self.state.lock();
        if count <= self.completed() {
            return Ok(None);
        }
        match state.marks.get(state.marks.partition_point(|mark| mark.count < count)) {
            Some(mark) => Ok(Some(Arc::clone(mark))),
            None => self.record_on(self.usable(&state)?, &mut state, false, false).map(Some),
        }
    }

    fn record_on(
        &self,
        stream: StreamHandle,
        state: &mut State,
        timed: bool,
        is_probe: bool,
    ) -> Result<Arc<Mark>> {
        let (count, completed) = (self.count_so_far(), self.completed());
        // SAFETY: the lock around `state` keeps the stream open.
        let event =
            self.driver.call("record an event", |backend| unsafe { backend.record_event(stream, timed) })?;
        let mark = Arc::new(Mark { driver: Arc::clone(&self.driver), event, count, is_probe });
        let stale = state.marks.partition_point(|mark| mark.count <= completed);
        state.marks.drain(..stale.max((state.marks.len() + 1).saturating_sub(MOST_MARKS)));
        state.marks.push_back(Arc::clone(&mark));
        Ok(mark)
    }

    /// Drops the marks that have completed. They do so in order, so few need a query.
    fn retire_marks(&self, state: &mut State) -> Result<()> {
        let (mut done, mut pending) =
            (state.marks.partition_point(|mark| mark.count <= self.completed()), state.marks.len());
        while done < pending {
            let middle = done.midpoint(pending);
            if self.query_mark(&state.marks[middle])? { done = middle + 1 } else { pending = middle }
        }
        state.marks.drain(..done);
        Ok(())
    }
}
