use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use crate::context::Context;
use crate::order::{Mark, wait_within};
use crate::slots::Slot;
use crate::{Error, Result, Stream};

/// A fixed point in a stream. It may outlive the stream.
#[derive(Clone)]
pub struct Event {
    pub(crate) mark: Arc<Mark>,
    pub(crate) slot: Slot,
    is_timed: bool,
    context: Arc<Context>,
}

impl Event {
    pub(crate) fn record(stream: &Stream, is_timed: bool) -> Result<Self> {
        stream.permit_now("record an event")?;
        let (mark, slot) = (stream.timeline.record(is_timed)?, stream.timeline.slot);
        Ok(Self { mark, slot, is_timed, context: Arc::clone(&stream.device().context) })
    }

    /// Whether the work before it has completed. It does not block.
    pub fn is_complete(&self) -> Result<bool> {
        self.context.timeline(self.slot).query_mark(&self.mark)
    }

    /// Waits for the work before it.
    pub fn synchronize(&self) -> Result<()> {
        self.context.timeline(self.slot).synchronize_mark(&self.mark).and_then(|()| self.context.after_wait())
    }

    /// Waits, for at most `timeout`, for the work before it.
    pub fn synchronize_timeout(&self, timeout: Duration) -> Result<()> {
        Self::synchronize_all_timeout([self], timeout)
    }

    /// Waits for every one of `events`, which may be of different devices.
    pub fn synchronize_all<'a>(events: impl IntoIterator<Item = &'a Event>) -> Result<()> {
        events.into_iter().try_for_each(Event::synchronize)
    }

    /// Waits, for at most `timeout` in all, for every one of `events`.
    pub fn synchronize_all_timeout<'a>(
        events: impl IntoIterator<Item = &'a Event>,
        timeout: Duration,
    ) -> Result<()> {
        let events: Vec<&Event> = events.into_iter().collect();
        wait_within(
            timeout,
            events.iter().map(|event| (&**event.context.timeline(event.slot), Arc::clone(&event.mark))),
        )?;
        events.iter().try_for_each(|event| event.context.after_wait())
    }

    /// Waits for both events, and returns the device's time from `start` to this one. Both must
    /// come from [`Stream::record_timed`].
    pub fn elapsed_since(&self, start: &Event) -> Result<Duration> {
        const OPERATION: &str = "measure elapsed time";
        self.context.driver.require_same(OPERATION, &start.context.driver)?;
        if !(self.is_timed && start.is_timed) {
            return Err(Error::invalid(OPERATION, "both events must come from `record_timed`"));
        }
        Self::synchronize_all([start, self])?;
        // SAFETY: the marks keep both events alive.
        let elapsed = self
            .context
            .driver
            .call(OPERATION, |backend| unsafe { backend.elapsed(start.mark.event, self.mark.event) });
        elapsed?.ok_or_else(|| Error::invalid(OPERATION, "the start event came after the end event"))
    }
}

impl fmt::Debug for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Event(on {})", self.context.driver.name)
    }
}
