//! The spans that have been queued and not yet seen to end.

use std::collections::{BTreeMap, VecDeque};
use std::time::Instant;

use forebay_hal::{EventHandle, nvtx};

use super::timers::Session;
use super::{Activity, Label, TIMERS, WATCHDOG};
use crate::driver::{Driver, log_failure};
use crate::{Result, Stream};

/// Ended spans are collected whenever a stream has a multiple of this many.
const COLLECTED_AT_ONCE: usize = 32;
/// A driver blocks a launch once its queue is full, and the watchdog cannot end that wait.
const MOST_WATCHED: usize = 192;

pub(super) struct Span {
    /// Rises in the order of queuing.
    pub(super) number: u64,
    pub(super) activity: Activity,
    pub(super) name: String,
    pub(super) bytes: u64,
    pub(super) start: EventHandle,
    pub(super) end: EventHandle,
    /// When the watchdog first saw it run.
    pub(super) running_since: Option<Instant>,
}

#[derive(Default)]
pub(super) struct Spans {
    /// By the id of their stream, in the order of their ends. No list is empty.
    pub(super) pending: BTreeMap<u64, VecDeque<Span>>,
    pub(super) queued: u64,
    pub(super) collected: u64,
    pub(super) session: Option<Session>,
}

impl Driver {
    /// # Safety
    /// `event` is live.
    pub(super) unsafe fn has_reached(&self, event: EventHandle) -> Result<bool> {
        // SAFETY: the caller's promise.
        self.call("query an event", |backend| unsafe { backend.is_complete(event) })
    }

    /// # Safety
    /// `event` is live, and is not used again.
    pub(super) unsafe fn discard(&self, event: EventHandle) {
        // SAFETY: the caller's promise.
        log_failure(self.call("destroy an event", |backend| unsafe { backend.destroy_event(event) }));
    }
}

impl Spans {
    /// Hands the spans that have ended to the timers.
    pub(super) fn collect(&mut self, driver: &Driver) -> Result<()> {
        let collected = self.pending.iter_mut().try_for_each(|(&stream, spans)| {
            // SAFETY: each span owns its events, and a session that keeps one gives up another.
            unsafe {
                while spans.front().map_or(Ok(false), |span| driver.has_reached(span.end))? {
                    let Some(mut span) = spans.pop_front() else { break };
                    self.collected += 1;
                    let added = self
                        .session
                        .as_mut()
                        .map_or(Ok(()), |session| session.add(driver, stream, &mut span));
                    [span.start, span.end].into_iter().for_each(|event| driver.discard(event));
                    added?;
                }
            }
            Ok(())
        });
        self.pending.retain(|_, spans| !spans.is_empty());
        collected
    }

    pub(super) fn into_events(self) -> Vec<EventHandle> {
        let of_spans = self.pending.into_values().flatten().flat_map(|span| [span.start, span.end]);
        of_spans.chain(self.session.map(|session| session.anchor)).collect()
    }
}

/// A span whose work is being queued. Dropping it queues its end.
pub(crate) struct OpenSpan<'a> {
    stream: &'a Stream,
    span: Option<Span>,
    _range: Option<nvtx::Range>,
}

impl Stream {
    #[cold]
    pub(crate) fn begin_span(&self, label: Label<'_>) -> Result<Option<Box<OpenSpan<'_>>>> {
        let (driver, Label { activity, name, bytes, .. }) = (self.driver(), label);
        driver.permit(label)?;
        let mut open = OpenSpan { stream: self, span: None, _range: nvtx::Range::begin(name) };
        if driver.monitor.has(TIMERS | WATCHDOG) && self.may_record() {
            let pending = || driver.monitor.spans.lock().pending.get(&self.id()).map_or(0, VecDeque::len);
            driver.watch(|| Ok(pending() < MOST_WATCHED))?;
            let (start, name) = (self.record_bare()?, name.to_owned());
            open.span =
                Some(Span { number: 0, activity, name, bytes, start, end: start, running_since: None });
        }
        Ok(Some(Box::new(open)))
    }

    /// An event would land inside the graph that the stream's other users are capturing.
    fn may_record(&self) -> bool {
        self.timeline.require_not_capturing(self.handle).is_ok()
    }

    pub(super) fn record_bare(&self) -> Result<EventHandle> {
        // SAFETY: the stream is live.
        self.driver().call("record an event", |backend| unsafe { backend.record_event(self.handle, true) })
    }
}

impl Drop for OpenSpan<'_> {
    fn drop(&mut self) {
        let (Some(span), stream, driver) = (self.span.take(), self.stream, self.stream.driver()) else {
            return;
        };
        let Some(Ok(end)) = stream.may_record().then(|| stream.record_bare()) else {
            // SAFETY: the span is given up.
            return unsafe { driver.discard(span.start) };
        };
        let mut spans = driver.monitor.spans.lock();
        spans.queued += 1;
        let (number, pending) = (spans.queued, spans.pending.entry(stream.id()).or_default());
        pending.push_back(Span { number, end, ..span });
        if pending.len().is_multiple_of(COLLECTED_AT_ONCE) || spans.pending.len() > COLLECTED_AT_ONCE {
            log_failure(spans.collect(driver));
        }
    }
}
