//! Turning ended spans into times.

use std::time::{Duration, Instant};

use forebay_hal::{EventHandle, nvtx};

use super::spans::Span;
use super::{Interval, Label, TIMERS, Timings};
use crate::driver::Driver;
use crate::order::poll_until;
use crate::{Device, Error, Result};

/// A driver gives times as `f32`, so each is measured from an event that is at most about this old.
const ANCHOR_LIFE: Duration = Duration::from_secs(1);

pub(super) struct Session {
    /// Spans up to this number were queued before it began.
    first: u64,
    began: Instant,
    pub(super) anchor: EventHandle,
    anchor_time: Duration,
    timings: Timings,
}

impl Session {
    /// `span` has ended. It may get another event to destroy in place of its start.
    pub(super) fn add(&mut self, driver: &Driver, stream: u64, span: &mut Span) -> Result<()> {
        if span.number <= self.first {
            return Ok(());
        }
        // SAFETY: the span and the session own these events, which are timed and complete.
        let elapsed =
            |start, end| driver.call("read a timer", |backend| unsafe { backend.elapsed(start, end) });
        let start = match elapsed(self.anchor, span.start)? {
            Some(since) => self.anchor_time + since,
            None => self.anchor_time.saturating_sub(elapsed(span.start, self.anchor)?.unwrap_or_default()),
        };
        let interval = Interval {
            timer: 0,
            stream: Some(stream),
            start,
            time: elapsed(span.start, span.end)?.unwrap_or_default(),
            bytes: span.bytes,
        };
        self.timings.add(span.activity, &span.name, interval);
        if start > self.anchor_time + ANCHOR_LIFE {
            std::mem::swap(&mut self.anchor, &mut span.start);
            self.anchor_time = start;
        }
        Ok(())
    }
}

impl Driver {
    /// Times work that the calling thread does itself.
    #[inline]
    pub(crate) fn time_on_host(&self, label: Label<'_>, work: impl FnOnce()) {
        if !self.monitor.is_active() {
            return work();
        }
        let (_range, start) = (nvtx::Range::begin(label.name), Instant::now());
        work();
        let time = start.elapsed();
        if let Some(session) = &mut self.monitor.spans.lock().session {
            let start = start.saturating_duration_since(session.began);
            session.timings.add(
                label.activity,
                label.name,
                Interval { timer: 0, stream: None, start, time, bytes: label.bytes },
            );
        }
    }
}

impl Device {
    /// Starts timing each kernel, step, replay and copy, from zero. Streams go on running side by side.
    pub fn start_timers(&self) -> Result<()> {
        let (driver, idle) = (&self.context.driver, self.stream()?);
        let anchor = idle.record_bare()?;
        // SAFETY: nothing else has the event.
        idle.drain().inspect_err(|_| unsafe { driver.discard(anchor) })?;
        let mut spans = driver.monitor.spans.lock();
        let (first, began, timings) = (spans.queued, Instant::now(), Timings::new(self.name()));
        let earlier =
            spans.session.replace(Session { first, began, anchor, anchor_time: Duration::ZERO, timings });
        // SAFETY: the earlier session is over.
        earlier.into_iter().for_each(|earlier| unsafe { driver.discard(earlier.anchor) });
        driver.monitor.set(TIMERS, true);
        Ok(())
    }

    /// The times of the work that has completed so far. It does not wait.
    pub fn read_timers(&self) -> Result<Timings> {
        let driver = &self.context.driver;
        driver.permit(READ)?;
        let mut spans = driver.monitor.spans.lock();
        spans.collect(driver)?;
        spans.session.as_ref().map(|session| session.timings.clone()).ok_or_else(not_started)
    }

    /// Waits for the timed work, and returns its times.
    pub fn stop_timers(&self) -> Result<Timings> {
        let driver = &self.context.driver;
        driver.permit(READ)?;
        driver.monitor.set(TIMERS, false);
        let mut has_ended = driver.end_of_queued_spans();
        driver.watch(&mut has_ended)?;
        poll_until(Instant::now(), Duration::MAX, has_ended)?;
        let session = driver.monitor.spans.lock().session.take().ok_or_else(not_started)?;
        // SAFETY: the session is over.
        unsafe { driver.discard(session.anchor) };
        Ok(session.timings)
    }
}

const READ: &str = "read the timers";

fn not_started() -> Error {
    Error::invalid(READ, "they are not running; call `start_timers`")
}
