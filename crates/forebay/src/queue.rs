//! The one way onto a stream: order the uses, make the back end's calls, and stamp the uses.

use std::fmt::Display;
use std::sync::Arc;

use forebay_hal::{Backend, StreamHandle};

use crate::memory::{Home, Use};
use crate::monitor::{Label, OpenSpan};
use crate::order::{Stamps, Usage};
use crate::{MemoryKind, Result, Stream};

/// A back-end call that queues work on the stream that it is given. A graph makes it again and again.
pub(crate) trait Call:
    Fn(&dyn Backend, StreamHandle) -> forebay_hal::Result<()> + Send + Sync + 'static
{
}

impl<F: Fn(&dyn Backend, StreamHandle) -> forebay_hal::Result<()> + Send + Sync + 'static> Call for F {}

impl Stream {
    /// Makes one call in order with the other uses of the same memory.
    #[inline]
    pub(crate) fn enqueue(&self, label: Label<'_>, uses: &[Use<'_>], call: impl Call) -> Result<()> {
        if self.is_plain(uses) {
            return self.call_plainly(|| label, uses, |backend| call(backend, self.handle));
        }
        let _ordered = self.order(label, uses)?;
        self.queue(label, call)
    }

    /// Whether a call needs nothing but a stamp: the stream is Forebay's alone and unwatched, and every use is
    /// of a whole buffer in device memory that only this stream has lately touched.
    #[inline(always)]
    pub(crate) fn is_plain(&self, uses: &[Use<'_>]) -> bool {
        for used in uses {
            let block = used.span.block;
            let Some(home) = block.home() else { return false };
            let is_own = Arc::ptr_eq(&home.timeline, &self.timeline) && home.kind == MemoryKind::Device;
            if !(is_own && used.access().is_whole && block.usage.is_quiet()) {
                return false;
            }
        }
        self.lane.is_none() && !self.timeline.is_exposed() && self.driver().is_plain()
    }

    /// Makes a call that [`is_plain`](Self::is_plain), at the price of one atomic read-modify-write.
    #[inline(always)]
    pub(crate) fn call_plainly<'a>(
        &self,
        label: impl FnOnce() -> Label<'a>,
        uses: &[Use<'_>],
        call: impl FnOnce(&dyn Backend) -> forebay_hal::Result<()>,
    ) -> Result<()> {
        let called = call(&**self.driver().backend);
        Usage::record_quietly(&self.timeline, uses.iter().map(|used| (&*used.span.block.usage, used.writes)));
        called.map_err(|cause| self.driver().error(&label(), cause))
    }

    /// Makes, or captures, a call whose uses are ordered.
    #[inline]
    pub(crate) fn queue(&self, operation: impl Display, call: impl Call) -> Result<()> {
        match &self.lane {
            None => self.driver().call(operation, |backend| call(backend, self.handle)),
            Some(lane) => lane.push(Box::new(call)),
        }
    }

    /// As [`enqueue`](Self::enqueue), for a call that also waits for the stream, and that no graph can hold.
    pub(crate) fn run_to_completion(
        &self,
        label: Label<'_>,
        uses: &[Use<'_>],
        call: impl FnOnce(&dyn Backend) -> forebay_hal::Result<()>,
    ) -> Result<()> {
        let (ordered, count) = (self.order(label, uses)?, self.timeline.count_so_far());
        // SAFETY: the stream is live.
        unsafe { self.driver().watch_stream(self.handle) }?;
        self.driver().call(label, call)?;
        self.timeline.note_completed(count);
        ordered.completed();
        Ok(())
    }

    /// Makes this stream wait for what `uses` must follow. Queue the work, then drop the result.
    #[inline]
    pub(crate) fn order<'a>(&'a self, label: Label<'_>, uses: &'a [Use<'a>]) -> Result<Ordered<'a>> {
        self.timeline.require_not_capturing(self.handle)?;
        self.order_foreign(label, uses)
    }

    /// As [`order`](Self::order), for work whose owner may be capturing the stream.
    #[inline]
    pub(crate) fn order_foreign<'a>(&'a self, label: Label<'_>, uses: &'a [Use<'a>]) -> Result<Ordered<'a>> {
        let (driver, stamps) = (self.driver(), self.dependencies(label.operation, uses)?);
        if let Some(lane) = &self.lane {
            return lane.order(label, uses).map(|()| Ordered {
                stream: self,
                uses,
                waited: false,
                span: None,
            });
        }
        let waited = !stamps.is_empty() && self.device().context.order_after(&self.timeline, &stamps)?;
        let span = if driver.monitor.is_active() { self.begin_span(label)? } else { None };
        Ok(Ordered { stream: self, uses, waited, span })
    }

    /// The stamps on other streams that `uses` must follow.
    #[inline]
    pub(crate) fn dependencies(&self, operation: &'static str, uses: &[Use<'_>]) -> Result<Stamps> {
        self.driver().permit(operation)?;
        let mut stamps = Stamps::default();
        for (used, home) in with_homes(uses) {
            self.driver().require_same(operation, &home.timeline.driver)?;
            used.span.block.usage.dependencies(
                home.timeline.slot,
                self.timeline.slot,
                &used.access(),
                &mut stamps,
            );
        }
        Ok(stamps)
    }
}

/// The uses that touch any memory, each with its buffer's home.
#[inline]
pub(crate) fn with_homes<'a>(uses: &'a [Use<'a>]) -> impl Iterator<Item = (&'a Use<'a>, &'a Home)> {
    let touching = uses.iter().filter(|used| used.span.bytes > 0);
    touching.filter_map(|used| Some((used, used.span.block.home()?)))
}

/// Stamps its uses when dropped, so that work is covered even if queuing it fails half-way or
/// panics. It never reaches user code, which could forget it.
pub(crate) struct Ordered<'a> {
    stream: &'a Stream,
    uses: &'a [Use<'a>],
    waited: bool,
    span: Option<Box<OpenSpan<'a>>>,
}

impl Ordered<'_> {
    /// Work that has completed needs no stamp.
    pub(crate) fn completed(mut self) {
        drop(self.span.take());
        std::mem::forget(self);
    }
}

impl Drop for Ordered<'_> {
    #[inline]
    fn drop(&mut self) {
        if let Some(lane) = &self.stream.lane {
            return lane.stamp(self.uses);
        }
        drop(self.span.take());
        let timeline = &self.stream.timeline;
        let stamp = timeline.stamp(timeline.tick());
        let mut is_crossing = false;
        for (used, home) in with_homes(self.uses) {
            is_crossing |=
                used.span.block.usage.record(home.timeline.slot, &used.access(), stamp, self.waited);
            // The host is likely to be such a buffer's next user.
            is_crossing |= home.kind != MemoryKind::Device;
        }
        if is_crossing {
            // Without this event the next user records a later one, which is slower but as safe.
            _ = timeline.record(false);
        }
    }
}
