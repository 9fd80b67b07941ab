use std::sync::Arc;
use std::time::{Duration, Instant};

use forebay_hal::EventHandle;

use super::Timeline;
use crate::driver::{Driver, log_failure};
use crate::{Error, Result};

/// A driver event that vouches for the first `count` operations of its timeline.
pub(crate) struct Mark {
    pub(crate) driver: Arc<Driver>,
    pub(crate) event: EventHandle,
    pub(crate) count: u64,
    /// Recorded only to watch progress, so it lies after work that nobody asked to wait for.
    pub(crate) is_probe: bool,
}

impl Mark {
    pub(super) fn is_complete(&self) -> Result<bool> {
        // SAFETY: the event lives as long as `self`.
        self.driver.call("query an event", |backend| unsafe { backend.is_complete(self.event) })
    }

    pub(super) fn synchronize(&self) -> Result<()> {
        self.driver.watch(|| self.is_complete())?;
        // SAFETY: the event lives as long as `self`.
        self.driver.call("wait for an event", |backend| unsafe { backend.synchronize_event(self.event) })
    }
}

impl Drop for Mark {
    fn drop(&mut self) {
        let (driver, event) = (Arc::clone(&self.driver), self.event);
        self.driver.dispose(move || {
            // SAFETY: this mark was the event's only owner.
            log_failure(driver.call("destroy an event", |backend| unsafe { backend.destroy_event(event) }));
        });
    }
}

/// Polls, because no driver waits with a time-out. Returns `false` once `timeout` has passed since `start`.
pub(crate) fn poll_until(
    start: Instant,
    timeout: Duration,
    mut is_done: impl FnMut() -> Result<bool>,
) -> Result<bool> {
    const SPIN: Duration = Duration::from_micros(200);
    const LONGEST_SLEEP: Duration = Duration::from_millis(1);
    while !is_done()? {
        match start.elapsed() {
            waited if waited >= timeout => return Ok(false),
            waited if waited < SPIN => std::thread::yield_now(),
            waited => std::thread::sleep((waited / 16).min(LONGEST_SLEEP).min(timeout - waited)),
        }
    }
    Ok(true)
}

/// Waits for every mark.
pub(crate) fn wait_within<'a>(
    timeout: Duration,
    pending: impl IntoIterator<Item = (&'a Timeline, Arc<Mark>)>,
) -> Result<()> {
    let start = Instant::now();
    for (timeline, mark) in pending {
        if !poll_until(start, timeout, || timeline.query_mark(&mark))? {
            return Err(Error::Timeout { device: mark.driver.name.clone(), waited: timeout });
        }
    }
    Ok(())
}
