//! Waits that end when work is stuck. A driver's own wait cannot be ended, so these poll before it.

use std::fmt::Display;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use forebay_hal::StreamHandle;

use super::spans::Spans;
use super::{Activity, WATCHDOG};
use crate::driver::Driver;
use crate::order::poll_until;
use crate::{Device, Error, Result};

impl Device {
    /// Limits how long one operation may run while the host waits or polls, or lifts the limit.
    ///
    /// A wait or query that finds one running for longer returns [`Error::Stuck`] with its name, and poisons the
    /// device: nothing more can be queued, and no memory is given back. It sees the work that is
    /// queued from now on, at the price of two events an operation.
    pub fn set_watchdog(&self, timeout: Option<Duration>) {
        let monitor = &self.context.driver.monitor;
        let nanoseconds = timeout.and_then(|timeout| timeout.as_nanos().try_into().ok());
        monitor.watchdog_nanoseconds.store(nanoseconds.unwrap_or(u64::MAX), Relaxed);
        monitor.set(WATCHDOG, timeout.is_some());
    }
}

impl Spans {
    /// The operations that are running, each with how long it has been seen to.
    fn running(&mut self, driver: &Driver) -> Result<Vec<(String, Duration)>> {
        self.collect(driver)?;
        let mut running = Vec::new();
        for (stream, spans) in &mut self.pending {
            let Some(span) = spans.iter_mut().find(|span| span.activity != Activity::Step) else { continue };
            // SAFETY: the span owns its event.
            if span.running_since.is_some() || unsafe { driver.has_reached(span.start) }? {
                let time = span.running_since.get_or_insert_with(Instant::now).elapsed();
                running.push((format!("the {} {:?} on stream {stream}", span.activity, span.name), time));
            }
        }
        Ok(running)
    }
}

impl Driver {
    /// If the watchdog is on, returns only once `is_done`, or work is stuck.
    #[inline]
    pub(crate) fn watch(&self, mut is_done: impl FnMut() -> Result<bool>) -> Result<()> {
        if self.monitor.has(WATCHDOG) { self.poll_watching(&mut is_done) } else { Ok(()) }
    }

    #[cold]
    fn poll_watching(&self, is_done: &mut dyn FnMut() -> Result<bool>) -> Result<()> {
        let (mut collected, mut last_sign) = (0, Instant::now());
        let look = || {
            if is_done()? {
                return Ok(true);
            }
            let (is_running, now_collected) = self.look_for_stuck_work()?;
            if std::mem::replace(&mut collected, now_collected) != now_collected || is_running {
                last_sign = Instant::now();
            }
            if last_sign.elapsed() > self.watchdog_timeout() {
                return Err(self.give_up_on("work that it did not see queued"));
            }
            Ok(false)
        };
        poll_until(Instant::now(), Duration::MAX, look).map(drop)
    }

    /// For a query that has found work unfinished, since its caller may go on asking for ever.
    #[inline]
    pub(crate) fn watch_once(&self) -> Result<()> {
        if self.monitor.has(WATCHDOG) { self.look_for_stuck_work().map(drop) } else { Ok(()) }
    }

    /// Returns whether anything is running, and how many spans have ended.
    fn look_for_stuck_work(&self) -> Result<(bool, u64)> {
        let (mut spans, timeout) = (self.monitor.spans.lock(), self.watchdog_timeout());
        let running = spans.running(self)?;
        let stuck: Vec<&str> = running.iter().filter(|work| work.1 > timeout).map(|work| &*work.0).collect();
        if stuck.is_empty() {
            Ok((!running.is_empty(), spans.collected))
        } else {
            Err(self.give_up_on(&stuck.join(" and ")))
        }
    }

    fn watchdog_timeout(&self) -> Duration {
        Duration::from_nanos(self.monitor.watchdog_nanoseconds.load(Relaxed))
    }

    fn give_up_on(&self, work: &str) -> Error {
        let (device, timeout) = (self.name.as_str().into(), self.watchdog_timeout());
        self.poison(Error::Stuck { device, work: work.into(), timeout })
    }

    /// Tells whether the spans that are queued now have all ended.
    pub(super) fn end_of_queued_spans(&self) -> impl FnMut() -> Result<bool> {
        let last = self.monitor.spans.lock().queued;
        move || {
            let mut spans = self.monitor.spans.lock();
            spans.collect(self)?;
            Ok(spans.pending.values().filter_map(|spans| spans.front()).all(|span| span.number > last))
        }
    }

    /// Call this before a driver call that may wait for the whole device.
    pub(crate) fn watch_all_work(&self) -> Result<()> {
        if self.monitor.has(WATCHDOG) { self.watch(self.end_of_queued_spans()) } else { Ok(()) }
    }

    /// Call this before a driver call that may wait for `stream`.
    ///
    /// # Safety
    /// The stream is live.
    #[inline]
    pub(crate) unsafe fn watch_stream(&self, stream: StreamHandle) -> Result<()> {
        if !self.monitor.has(WATCHDOG) {
            return Ok(());
        }
        // Other threads may keep the stream from ever being idle.
        // SAFETY: the caller's promise; the event is destroyed once.
        unsafe {
            let end = self.call("record an event", |backend| backend.record_event(stream, false))?;
            let watched = self.watch(|| self.has_reached(end));
            self.discard(end);
            watched
        }
    }

    /// # Safety
    /// The stream is live.
    pub(crate) unsafe fn synchronize_stream(
        &self,
        operation: impl Display,
        stream: StreamHandle,
    ) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe {
            self.watch_stream(stream)?;
            self.call(operation, |backend| backend.synchronize_stream(stream))
        }
    }
}
