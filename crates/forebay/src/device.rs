use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use forebay_hal::Backend;

use crate::context::Context;
use crate::driver::Driver;
use crate::order::wait_within;
use crate::{MemoryInfo, NativeStream, Pool, Properties, Result, Stream, StreamOptions};

/// An open GPU, or the host. Clones, and later opens of the same name, are the same device.
///
/// It can be used from any thread. On CUDA it works in the primary context, and leaves each
/// thread's current context as it found it.
#[derive(Clone)]
pub struct Device {
    pub(crate) context: Arc<Context>,
    pool: Pool,
    pinned_pool: Pool,
}

impl Device {
    /// A device over a back end of your own. Each call makes a distinct device.
    pub fn from_backend(name: impl Into<String>, backend: Arc<dyn Backend>) -> Self {
        crate::driver::log_failure(crate::inspect::apply_environment());
        Self::over(Context::new(Driver::new(name.into(), backend)))
    }

    pub(crate) fn over(context: Arc<Context>) -> Self {
        let [pool, pinned_pool] = Pool::defaults_of(&context);
        Self { pool, pinned_pool, context }
    }

    /// The back end under it, for calls that bypass Forebay's pools and ordering.
    pub fn backend(&self) -> &Arc<dyn Backend> {
        &self.context.driver.backend
    }

    /// The name that opens it, such as `cuda:0`.
    pub fn name(&self) -> &str {
        &self.context.driver.name
    }

    /// What it is and what it can do.
    pub fn properties(&self) -> &Properties {
        &self.context.driver.properties
    }

    /// Free and total memory by the driver's count. What pools hold idle is not free.
    pub fn memory_info(&self) -> Result<MemoryInfo> {
        self.context.driver.call("read the free memory", |backend| backend.memory_info())
    }

    /// The pool that streams allocate from unless they are given another.
    pub fn pool(&self) -> &Pool {
        &self.pool
    }

    /// The pool of pinned memory that mirrors, graphs and pipelines draw on.
    pub fn pinned_pool(&self) -> &Pool {
        &self.pinned_pool
    }

    /// A new stream that is ordered with no other.
    pub fn stream(&self) -> Result<Stream> {
        self.stream_with(StreamOptions::default())
    }

    /// A new stream with a priority or a pool of its own.
    pub fn stream_with(&self, options: StreamOptions) -> Result<Stream> {
        Stream::create(self, options)
    }

    /// Takes a stream that other code created and may go on using. Dropping the result ends the
    /// adoption and leaves the stream alive.
    ///
    /// It behaves as a stream whose [`native`](Stream::native) handle has been exposed. CUDA's
    /// per-thread default stream means that of the calling thread.
    ///
    /// # Safety
    /// `native` is a stream of this device's back end, and stays alive until the result is dropped.
    /// If other code captures a graph on it, no Forebay call on this device overlaps the call that
    /// begins the capture.
    pub unsafe fn adopt_stream(&self, native: NativeStream) -> Result<Stream> {
        // SAFETY: the caller's promise.
        unsafe { Stream::adopt(self, native) }
    }

    /// Waits for the work on a stream of other code's, without making a [`Stream`] of it.
    ///
    /// # Safety
    /// As [`adopt_stream`](Self::adopt_stream), until the call returns.
    pub unsafe fn synchronize_native(&self, native: NativeStream) -> Result<()> {
        let driver = &self.context.driver;
        // SAFETY: the caller's promise, and the adoption ends last.
        unsafe {
            let stream = driver.adopt(native)?;
            let waited = driver
                .require_not_capturing(stream)
                .and_then(|()| driver.synchronize_stream("wait for a stream", stream));
            waited.and(driver.end_adoption(stream))
        }
    }

    /// Waits for all work on the device, including work that other libraries queued.
    pub fn synchronize(&self) -> Result<()> {
        self.context.synchronize_device().and_then(|()| self.context.after_wait())
    }

    /// Waits, for at most `timeout`, for the work queued so far on every created or adopted stream.
    pub fn synchronize_timeout(&self, timeout: Duration) -> Result<()> {
        self.context.driver.permit("wait for the device")?;
        let mut pending = Vec::new();
        for timeline in self.context.timelines() {
            pending.extend(timeline.mark_at_end()?.map(|mark| (&**timeline, mark)));
        }
        wait_within(timeout, pending)?;
        self.context.after_wait()
    }
}

impl PartialEq for Device {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.context, &other.context)
    }
}

impl Eq for Device {}

impl fmt::Debug for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Device({}, {})", self.name(), self.properties().model)
    }
}
