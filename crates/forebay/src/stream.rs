use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;

use forebay_hal::{Backend, StreamHandle};

use crate::MemoryKind;
use crate::driver::{Driver, log_failure};
use crate::memory::{Home, Use};
use crate::order::{Stamps, Timeline, wait_within};
use crate::pool::Shard;
use crate::process::as_callback;
use crate::{Barrier, Buffer, Device, Error, Event, NativeStream, Pod, Pool, Priority, Result};

/// Options for [`Device::stream_with`].
#[derive(Clone, Debug, Default)]
pub struct StreamOptions {
    /// Which stream's work the device prefers. The host ignores it.
    pub priority: Priority,
    /// What [`Stream::alloc`] draws on, if not the device's own pool.
    pub pool: Option<Pool>,
}

/// A queue of work that a device runs in order.
///
/// Calls return once their work is queued, unless they say that they wait. Any thread may use a
/// stream. Dropping it does not wait, and its queued work still runs.
pub struct Stream {
    pub(crate) shard: Arc<Shard>,
    pub(crate) timeline: Arc<Timeline>,
    pub(crate) handle: StreamHandle,
    is_adopted: bool,
    id: u64,
    callback_panicked: Arc<AtomicBool>,
    pool: Pool,
    device: Device,
}

impl Stream {
    pub(crate) fn create(device: &Device, options: StreamOptions) -> Result<Self> {
        let driver = &device.context.driver;
        let pool = options.pool.unwrap_or_else(|| device.pool().clone());
        driver.require_same("create a stream", pool.driver())?;
        let handle = driver.call("create a stream", |backend| backend.create_stream(options.priority))?;
        // SAFETY: the stream was just created, and nothing else has it.
        Self::open(device, pool, handle, false).inspect_err(|_| unsafe { destroy(driver, handle) })
    }

    /// # Safety
    /// As [`Device::adopt_stream`].
    pub(crate) unsafe fn adopt(device: &Device, native: NativeStream) -> Result<Self> {
        // SAFETY: the caller's promise.
        let handle = device
            .context
            .driver
            .call("adopt a stream", |backend| unsafe { backend.adopt_stream(native) })?;
        Self::open(device, device.pool().clone(), handle, true).inspect(|stream| stream.timeline.expose())
    }

    fn open(device: &Device, pool: Pool, handle: StreamHandle, is_adopted: bool) -> Result<Self> {
        static NEXT_ID: AtomicU64 = AtomicU64::new(1);
        let timeline = Arc::clone(device.context.open_timeline(handle)?);
        Ok(Self {
            shard: Arc::clone(pool.shard(&timeline)),
            timeline,
            handle,
            is_adopted,
            id: NEXT_ID.fetch_add(1, Ordering::Relaxed),
            callback_panicked: Arc::default(),
            pool,
            device: device.clone(),
        })
    }

    /// The device that runs it.
    pub fn device(&self) -> &Device {
        &self.device
    }

    /// The pool that [`alloc`](Self::alloc) draws on.
    pub fn pool(&self) -> &Pool {
        &self.pool
    }

    /// A number that no other stream of this process has had, unlike a native handle.
    pub fn id(&self) -> u64 {
        self.id
    }

    /// Allocates `len` elements of arbitrary value.
    #[inline(always)]
    pub fn alloc<T: Pod>(&self, len: usize) -> Result<Buffer<T>> {
        Buffer::allocate(&self.shard, len)
    }

    /// Marks the end of the work queued so far.
    pub fn record(&self) -> Result<Event> {
        Event::record(self, false)
    }

    /// As [`record`](Self::record), for an event that [`Event::elapsed_since`] accepts.
    pub fn record_timed(&self) -> Result<Event> {
        Event::record(self, true)
    }

    /// Makes later work wait for `event`, without blocking the host. Buffers need no such call.
    pub fn wait(&self, event: &Event) -> Result<()> {
        self.driver().require_same("wait for an event", &event.mark.driver)?;
        self.driver().permit("wait for an event")?;
        self.timeline.wait_for_mark(event.slot, &event.mark)
    }

    /// Runs `work`, whose operations on `side` follow all that is queued here so far. Whatever is queued
    /// here afterwards follows them, even if `work` fails or panics.
    ///
    /// ```
    /// # let device = forebay::Device::best()?;
    /// # let (main, side) = (device.stream()?, device.stream()?);
    /// # let (source, mut own, mut others) = (main.upload(&[1u8; 8])?, main.alloc(4)?, main.alloc(4)?);
    /// main.fork_join(&side, || {
    ///     side.copy(&mut own, &source.slice(..4)?)?;
    ///     main.copy(&mut others, &source.slice(4..)?)
    /// })?;
    /// # Ok::<(), forebay::Error>(())
    /// ```
    pub fn fork_join<R, E: From<Error>>(
        &self,
        side: &Stream,
        work: impl FnOnce() -> Result<R, E>,
    ) -> Result<R, E> {
        side.wait(&self.record()?)?;
        let outcome = catch_unwind(AssertUnwindSafe(work));
        let joined = side.record().and_then(|end| self.wait(&end)).or_else(|_| side.synchronize());
        let result = outcome.unwrap_or_else(|panic| std::panic::resume_unwind(panic))?;
        Ok(joined.map(|()| result)?)
    }

    /// Whether all queued work has completed. It does not block.
    pub fn is_idle(&self) -> Result<bool> {
        self.timeline.require_not_capturing(self.handle)?;
        self.timeline.is_idle(self.handle)
    }

    /// Waits for all queued work.
    pub fn synchronize(&self) -> Result<()> {
        self.driver().permit("wait for a stream")?;
        if self.timeline.may_be_busy() {
            self.drain()?;
        }
        self.after_wait()
    }

    /// The wait alone, without the upkeep and the report of panics that follow a user's.
    pub(crate) fn drain(&self) -> Result<()> {
        self.timeline.require_not_capturing(self.handle)?;
        self.timeline.synchronize(self.handle)
    }

    /// Waits, for at most `timeout`, for the work queued so far.
    pub fn synchronize_timeout(&self, timeout: Duration) -> Result<()> {
        self.driver().permit("wait for a stream")?;
        wait_within(timeout, self.timeline.mark_at_end()?.map(|mark| (&*self.timeline, mark)))?;
        self.after_wait()
    }

    fn after_wait(&self) -> Result<()> {
        self.device.context.after_wait();
        if self.callback_panicked.swap(false, Ordering::Relaxed) {
            return Err(Error::CallbackPanicked { device: self.device.name().to_owned() });
        }
        Ok(())
    }

    /// Runs `callback` on another thread, after earlier work and before later work.
    ///
    /// It may drop anything, but calls that need the driver fail there. CUDA may run the callbacks of
    /// all streams on one thread. If it panics, the stream's next `synchronize` says so.
    pub fn callback(&self, callback: impl FnOnce() + Send + 'static) -> Result<()> {
        let panicked = Arc::clone(&self.callback_panicked);
        let guarded = Box::new(move || {
            as_callback(|| {
                _ = panicked.fetch_or(catch_unwind(AssertUnwindSafe(callback)).is_err(), Ordering::Relaxed)
            });
        });
        // SAFETY: the stream is live, and the callback neither unwinds nor reaches the back end.
        self.enqueue("queue a callback", 0, &[], |backend| unsafe { backend.callback(self.handle, guarded) })
    }

    #[inline]
    pub(crate) fn driver(&self) -> &Driver {
        &self.timeline.driver
    }

    /// Makes one back-end call, of `bytes`, in order with the other uses of the same memory.
    pub(crate) fn enqueue(
        &self,
        operation: &'static str,
        bytes: u64,
        uses: &[Use<'_>],
        call: impl FnOnce(&dyn Backend) -> forebay_hal::Result<()>,
    ) -> Result<()> {
        let _ordered = self.order(operation, uses)?;
        match bytes {
            0 => self.driver().call(operation, call),
            _ => self.driver().call(format_args!("{operation} {bytes} bytes"), call),
        }
    }

    /// As [`enqueue`](Self::enqueue), for a call that also waits for the stream.
    pub(crate) fn run_to_completion(
        &self,
        operation: &'static str,
        bytes: u64,
        uses: &[Use<'_>],
        call: impl FnOnce(&dyn Backend) -> forebay_hal::Result<()>,
    ) -> Result<()> {
        let (ordered, count) = (self.order(operation, uses)?, self.timeline.count_so_far());
        self.driver().call(format_args!("{operation} {bytes} bytes"), call)?;
        self.timeline.note_completed(count);
        ordered.completed();
        Ok(())
    }

    /// Makes this stream wait for what `uses` must follow. Queue the work, then drop the result.
    pub(crate) fn order<'a>(&'a self, operation: &'static str, uses: &'a [Use<'a>]) -> Result<Ordered<'a>> {
        self.timeline.require_not_capturing(self.handle)?;
        self.order_foreign(operation, uses)
    }

    /// As [`order`](Self::order), for work whose owner may be capturing the stream.
    pub(crate) fn order_foreign<'a>(
        &'a self,
        operation: &'static str,
        uses: &'a [Use<'a>],
    ) -> Result<Ordered<'a>> {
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
        let waited = self.device.context.order_after(&self.timeline, &stamps)?;
        Ok(Ordered { timeline: &self.timeline, uses, waited })
    }
}

/// The uses that touch any memory, each with its buffer's home.
fn with_homes<'a>(uses: &'a [Use<'a>]) -> impl Iterator<Item = (&'a Use<'a>, &'a Home)> {
    let touching = uses.iter().filter(|used| used.span.bytes > 0);
    touching.filter_map(|used| Some((used, used.span.block.home()?)))
}

/// Stamps its uses when dropped, so that work is covered even if queuing it fails half-way or
/// panics. It never reaches user code, which could forget it.
pub(crate) struct Ordered<'a> {
    timeline: &'a Timeline,
    uses: &'a [Use<'a>],
    waited: bool,
}

impl Ordered<'_> {
    /// Work that has completed needs no stamp.
    pub(crate) fn completed(self) {
        std::mem::forget(self);
    }
}

impl Drop for Ordered<'_> {
    fn drop(&mut self) {
        let stamp = self.timeline.stamp(self.timeline.tick());
        let mut is_crossing = false;
        for (used, home) in with_homes(self.uses) {
            is_crossing |=
                used.span.block.usage.record(home.timeline.slot, &used.access(), stamp, self.waited);
            // The host is likely to be such a buffer's next user.
            is_crossing |= home.kind != MemoryKind::Device;
        }
        if is_crossing {
            // Without this event the next user records a later one, which is slower but as safe.
            _ = self.timeline.record(false);
        }
    }
}

/// # Safety
/// `handle` is a created stream that nothing will use again.
unsafe fn destroy(driver: &Driver, handle: StreamHandle) {
    // SAFETY: the caller's promise.
    log_failure(driver.call("destroy a stream", |backend| unsafe { backend.destroy_stream(handle) }));
}

impl Drop for Stream {
    fn drop(&mut self) {
        let (context, timeline) = (Arc::clone(&self.device.context), Arc::clone(&self.timeline));
        let (handle, is_adopted) = (self.handle, self.is_adopted);
        let close = move || {
            context.close_timeline(&timeline);
            if !is_adopted {
                // SAFETY: the stream is dropped, and its timeline has let go of it.
                unsafe { destroy(&context.driver, handle) };
            }
        };
        match self.driver().generation.barrier() {
            // The owner may destroy an adopted stream as soon as this returns.
            Some(Barrier::InCallback) if is_adopted => close(),
            _ => self.driver().dispose(close),
        }
    }
}

impl fmt::Debug for Stream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Stream({} on {})", self.id, self.device.name())
    }
}
