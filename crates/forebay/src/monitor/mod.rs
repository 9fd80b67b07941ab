//! Watching work as it runs. While anything here is on, each operation lies between two events, a *span*.
//! Timers read the spans that have ended, and the watchdog those that have not.

mod label;
mod spans;
mod timers;
mod timings;
mod watchdog;

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU8, AtomicU64};

use forebay_hal::{EventHandle, nvtx};
use parking_lot::Mutex;

pub use label::Activity;
pub(crate) use label::Label;
pub(crate) use spans::OpenSpan;
use spans::Spans;
pub use timings::{Interval, Timer, Timings};

use crate::{Device, Result, Stream};

const TIMERS: u8 = 1;
const WATCHDOG: u8 = 2;
const RANGES: u8 = 4;
const DEBUG: u8 = 8;

pub(crate) struct Monitor {
    flags: AtomicU8,
    watchdog_nanoseconds: AtomicU64,
    spans: Mutex<Spans>,
}

impl Monitor {
    pub(crate) fn new() -> Self {
        let monitor = Self {
            flags: AtomicU8::new(0),
            watchdog_nanoseconds: AtomicU64::new(0),
            spans: Mutex::default(),
        };
        monitor.set(RANGES, nvtx::is_attached());
        monitor.set(DEBUG, crate::inspect::is_set("FOREBAY_DEBUG"));
        monitor
    }

    fn set(&self, flag: u8, is_on: bool) {
        _ = if is_on { self.flags.fetch_or(flag, Relaxed) } else { self.flags.fetch_and(!flag, Relaxed) };
    }

    #[inline]
    fn has(&self, flags: u8) -> bool {
        self.flags.load(Relaxed) & flags != 0
    }

    #[inline]
    pub(crate) fn is_active(&self) -> bool {
        self.has(TIMERS | WATCHDOG | RANGES)
    }

    #[inline]
    pub(crate) fn is_off(&self) -> bool {
        !self.has(u8::MAX)
    }

    #[inline]
    pub(crate) fn is_debugging(&self) -> bool {
        self.has(DEBUG)
    }

    pub(crate) fn take_events(&mut self) -> Vec<EventHandle> {
        std::mem::take(self.spans.get_mut()).into_events()
    }
}

impl Device {
    /// In debug mode each launch, host kernel and replay waits for its work, so that the call that fails is
    /// the one at fault. Buffers keep their sizes and lifetimes. `FOREBAY_DEBUG=1` turns it on from the start.
    pub fn set_debug(&self, is_on: bool) {
        self.context.driver.monitor.set(DEBUG, is_on);
    }

    /// Starts or stops the collection of the vendor's profiler, as for `ncu --profile-from-start off`.
    pub fn set_profiling(&self, is_on: bool) -> Result<()> {
        self.context.driver.call("start or stop the profiler", |backend| backend.set_profiling(is_on))
    }
}

impl Stream {
    /// Gives the work that `work` queues here a name, for timers and profilers. Steps may nest.
    pub fn step<R, E: From<crate::Error>>(
        &self,
        name: &str,
        work: impl FnOnce() -> Result<R, E>,
    ) -> Result<R, E> {
        let is_watched = self.lane.is_none() && self.driver().monitor.is_active();
        let _span = if is_watched {
            self.begin_span(Label::of(Activity::Step, "run the step", name, 0))?
        } else {
            None
        };
        work()
    }

    /// In debug mode, waits for the work just queued. The timeline is not told, so no pool reuses memory sooner.
    #[inline]
    pub(crate) fn finish_if_debugging(&self, label: Label<'_>) -> Result<()> {
        if !self.driver().monitor.is_debugging() || self.lane.is_some() {
            return Ok(());
        }
        // SAFETY: the stream is live.
        unsafe { self.driver().synchronize_stream(label, self.handle) }.and_then(|()| self.failure.check())
    }
}
