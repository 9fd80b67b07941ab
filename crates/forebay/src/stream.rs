use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;

use forebay_hal::StreamHandle;

use crate::driver::{Driver, log_failure};
use crate::graph::Lane;
use crate::kernel::Failure;
use crate::monitor::Label;
use crate::order::{Timeline, wait_within};
use crate::pool::Shard;
use crate::process::as_callback;
use crate::raw::OtherShards;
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
    pub(crate) other_shards: OtherShards,
    /// Present if its work goes into a graph. Its own queue then orders only the graph's allocations.
    pub(crate) lane: Option<Lane>,
    /// Where its host kernels leave their panics.
    pub(crate) failure: Arc<Failure>,
    /// Whether its uploads come back to back, so that their rate matters and not the latency of each.
    pub(crate) feeds_pipeline: bool,
    is_adopted: bool,
    id: u64,
    pub(crate) callback_panicked: Arc<AtomicBool>,
    pool: Pool,
    device: Device,
}

impl Stream {
    pub(crate) fn create(device: &Device, options: StreamOptions) -> Result<Self> {
        let driver = &device.context.driver;
        let pool = options.pool.unwrap_or_else(|| device.pool().clone());
        driver.require_same("create a stream", pool.driver())?;
        let create = || driver.call("create a stream", |backend| backend.create_stream(options.priority));
        let handle = device.context.making_room(create)?;
        // SAFETY: the stream was just created, and nothing else has it.
        Self::open(device, pool, handle, false).inspect_err(|_| unsafe { destroy(driver, handle) })
    }

    /// # Safety
    /// As [`Device::adopt_stream`].
    pub(crate) unsafe fn adopt(device: &Device, native: NativeStream) -> Result<Self> {
        let driver = &device.context.driver;
        // SAFETY: the caller's promise; a stream that fails to open keeps no handle.
        unsafe {
            let handle = driver.adopt(native)?;
            Self::open(device, device.pool().clone(), handle, true)
                .inspect(|stream| stream.timeline.expose())
                .inspect_err(|_| log_failure(driver.end_adoption(handle)))
        }
    }

    fn open(device: &Device, pool: Pool, handle: StreamHandle, is_adopted: bool) -> Result<Self> {
        static NEXT_ID: AtomicU64 = AtomicU64::new(1);
        let timeline = Arc::clone(device.context.open_timeline(handle)?);
        Ok(Self {
            shard: Arc::clone(pool.shard(&timeline)),
            timeline,
            handle,
            other_shards: OtherShards::default(),
            lane: None,
            feeds_pipeline: false,
            failure: Arc::clone(&device.context.failure),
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
        self.alloc_from(&self.pool, &self.shard, len)
    }

    #[inline(always)]
    pub(crate) fn alloc_from<T: Pod>(&self, pool: &Pool, shard: &Shard, len: usize) -> Result<Buffer<T>> {
        match &self.lane {
            Some(lane) if len > 0 => Ok(*lane.alloc(self, pool, len)?),
            _ => Buffer::allocate(shard, len),
        }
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
        self.permit_now("wait for an event")?;
        self.timeline.wait_for_mark(event.slot, &event.mark)
    }

    /// Makes later work wait for all that is queued on `other` so far, without blocking the host.
    pub fn follow(&self, other: &Stream) -> Result<()> {
        match (&self.lane, &other.lane) {
            (None, None) => self.wait(&other.record()?),
            (lane, other) => Lane::follow(lane.as_ref(), other.as_ref()),
        }
    }

    /// A new stream with the same pool, whose work follows all that is queued here so far. In a
    /// [capture](Self::capture), it is part of the graph.
    pub fn fork(&self) -> Result<Stream> {
        let mut side = self.sibling()?;
        side.lane = self.lane.as_ref().map(Lane::fork).transpose()?;
        side.follow(self).map(|()| side)
    }

    pub(crate) fn sibling(&self) -> Result<Stream> {
        let options = StreamOptions { pool: Some(self.pool.clone()), ..StreamOptions::default() };
        let mut sibling = Self::create(&self.device, options)?;
        sibling.failure = Arc::clone(&self.failure);
        Ok(sibling)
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
        side.follow(self)?;
        let outcome = catch_unwind(AssertUnwindSafe(work));
        let joined = self.follow(side).or_else(|_| side.synchronize());
        let result = outcome.unwrap_or_else(|panic| std::panic::resume_unwind(panic))?;
        Ok(joined.map(|()| result)?)
    }

    /// Whether all queued work has completed. It does not block.
    pub fn is_idle(&self) -> Result<bool> {
        self.permit_now("query a stream")?;
        self.timeline.require_not_capturing(self.handle)?;
        self.timeline.is_idle(self.handle)
    }

    /// Waits for all queued work.
    pub fn synchronize(&self) -> Result<()> {
        self.permit_now("wait for a stream")?;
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
        self.permit_now("wait for a stream")?;
        wait_within(timeout, self.timeline.mark_at_end()?.map(|mark| (&*self.timeline, mark)))?;
        self.after_wait()
    }

    fn after_wait(&self) -> Result<()> {
        self.device.context.after_wait().and_then(|()| self.report_panic(&self.callback_panicked))
    }

    pub(crate) fn report_panic(&self, callback_panicked: &AtomicBool) -> Result<()> {
        if callback_panicked.swap(false, Ordering::Relaxed) {
            return Err(Error::CallbackPanicked { device: self.device.name().to_owned() });
        }
        Ok(())
    }

    /// Runs `callback` on another thread, after earlier work and before later work.
    ///
    /// It may drop anything, but calls that need the driver fail there. CUDA may run the callbacks of
    /// all streams on one thread. If it panics, the stream's next `synchronize` says so.
    pub fn callback(&self, callback: impl FnOnce() + Send + 'static) -> Result<()> {
        const OPERATION: &str = "queue a callback";
        self.permit_now(OPERATION)?;
        let panicked = Arc::clone(&self.callback_panicked);
        let guarded =
            Box::new(move || _ = panicked.fetch_or(as_callback(callback).is_err(), Ordering::Relaxed));
        let _ordered = self.order(Label::other(OPERATION, 0).named("a callback"), &[])?;
        // SAFETY: the stream is live, and the callback neither unwinds nor reaches the back end.
        self.driver().call(OPERATION, |backend| unsafe { backend.callback(self.handle, guarded) })
    }

    #[inline]
    pub(crate) fn driver(&self) -> &Driver {
        &self.timeline.driver
    }

    /// As [`Driver::permit`], for what cannot be put off until a graph is replayed.
    #[inline]
    pub(crate) fn permit_now(&self, operation: &'static str) -> Result<()> {
        if self.lane.is_some() {
            return Err(Error::NotCapturable {
                operation,
                reason: "captured work runs only when it is replayed",
            });
        }
        self.driver().permit(operation)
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
        if is_adopted {
            let driver = Arc::clone(&self.timeline.driver);
            // SAFETY: the timeline has let go of the stream.
            self.driver().dispose(move || log_failure(unsafe { driver.end_adoption(handle) }));
        }
    }
}

impl fmt::Debug for Stream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Stream({} on {})", self.id, self.device.name())
    }
}
