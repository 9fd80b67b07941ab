use std::fmt;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};

use super::{PoolCore, PoolOptions, PoolStats, Shard};
use crate::context::Context;
use crate::driver::Driver;
use crate::order::Timeline;
use crate::space::Supply;
use crate::{Buffer, Device, Error, MemoryKind, OutOfMemory, Pod, PoolReport, Result, Stream, Tracking};

/// Memory of one [`Space`](crate::Space) that buffers are allocated from and return to. Clones are the same pool.
///
/// A warm allocation or free calls neither the driver nor the system allocator, and threads on
/// separate streams share no lock. Where the device has virtual memory, the pool maps idle pages side
/// by side instead of growing, so it holds little more than its peak of live bytes. Buffers never move.
///
/// The pool lives until its last handle, stream and buffer are gone. Whichever goes last waits for the
/// work on the pool's memory, and gives that memory back.
#[derive(Clone)]
pub struct Pool(Arc<Handle>);

/// Its drop tells the core that only buffers still need it.
struct Handle(Option<Arc<PoolCore>>);

#[derive(Default)]
pub(crate) struct WeakPool(Weak<Handle>);

impl Pool {
    /// A new pool on `device`.
    pub fn new(device: &Device, options: PoolOptions) -> Result<Self> {
        options.validate()?;
        device.context.driver.permit("create a pool")?;
        let supply = Supply::open(&device.context.driver, &options.space, options.coherence)?;
        let pool = Self::over(&device.context, supply, &options);
        pool.set_retention(options.retention);
        pool.reserve(options.reserve).map(|()| pool)
    }

    /// The device's own pools, of its memory and of pinned memory.
    pub(crate) fn defaults_of(context: &Arc<Context>) -> [Self; 2] {
        let supplies: [fn(&Driver) -> Supply; 2] = [Supply::of_device, Supply::of_pinned];
        [("default", &context.default_pool, supplies[0]), ("pinned", &context.pinned_pool, supplies[1])].map(
            |(name, known, supply)| {
                let mut known = known.lock();
                known.0.upgrade().map(Self).unwrap_or_else(|| {
                    let options = PoolOptions { name: name.to_owned(), ..PoolOptions::default() };
                    let pool = Self::over(context, supply(&context.driver), &options);
                    known.0 = Arc::downgrade(&pool.0);
                    pool
                })
            },
        )
    }

    fn over(context: &Arc<Context>, supply: Supply, options: &PoolOptions) -> Self {
        let core = Arc::new(PoolCore::new(Arc::clone(context), supply, options));
        context.add_pool(&core);
        context.has_upkeep.fetch_or(core.inspector.checker.is_some(), Relaxed);
        crate::inspect::add_pool(&core);
        Self(Arc::new(Handle(Some(core))))
    }

    /// What errors call it.
    pub fn name(&self) -> &str {
        &self.core().name
    }

    /// Who can address its memory.
    pub fn kind(&self) -> MemoryKind {
        self.core().supply.kind
    }

    /// Whether the host can.
    pub fn is_on_host(&self) -> bool {
        self.driver().is_on_host(self.kind())
    }

    /// Allocates `len` elements of arbitrary value, in the order of `stream`.
    #[inline]
    pub fn alloc<T: Pod>(&self, stream: &Stream, len: usize) -> Result<Buffer<T>> {
        stream.driver().require_same("allocate", self.driver())?;
        stream.alloc_from(self, self.shard(&stream.timeline), len)
    }

    /// Its counters. Reading them takes no lock.
    pub fn stats(&self) -> PoolStats {
        self.core().stats()
    }

    /// Who holds its memory.
    pub fn report(&self) -> PoolReport {
        self.core().report()
    }

    /// Changes which blocks it lists from now on.
    pub fn set_tracking(&self, tracking: Tracking) -> Result<()> {
        self.driver().permit("track a pool's blocks")?;
        self.core().inspector.set_tracking(tracking);
        self.core().refresh_watch();
        Ok(())
    }

    /// Sets what to call if blocks are still live when its last handle and stream are gone, or at exit. Without a
    /// hook, a pool that tracks all blocks logs the report.
    pub fn set_leak_hook(&self, hook: impl FnOnce(&PoolReport) + Send + 'static) {
        // The old hook may own buffers, so it is dropped after the lock.
        let old = self.core().inspector.leak_hook.lock().replace(Box::new(hook));
        drop(old);
    }

    /// In [check mode](PoolOptions::check), waits for the device and examines every guard and all freed memory.
    pub fn check(&self) -> Result<()> {
        self.core().check()
    }

    /// Lowers its peaks to their present values.
    pub fn reset_peaks(&self) {
        self.core().reset_peaks();
    }

    /// Grows the pool until it holds at least `bytes`.
    pub fn reserve(&self, bytes: u64) -> Result<()> {
        self.core().reserve(bytes)
    }

    /// Waits for the work on freed memory, gives back every idle page and chunk, and returns the
    /// bytes given back.
    pub fn trim(&self) -> Result<u64> {
        self.trim_to(0)
    }

    /// As [`trim`](Self::trim), but stops once the pool holds at most `bytes`.
    pub fn trim_to(&self, bytes: u64) -> Result<u64> {
        self.core().trim_to(bytes)
    }

    /// See [`PoolOptions::limit`].
    pub fn limit(&self) -> Option<u64> {
        self.core().limit()
    }

    /// Changes the limit, and trims down towards it. It must cover the live bytes.
    pub fn set_limit(&self, limit: Option<u64>) -> Result<()> {
        const OPERATION: &str = "set a pool's limit";
        let (limit, live) = (limit.unwrap_or(u64::MAX), self.core().live());
        self.driver().permit(OPERATION)?;
        if live > limit {
            return Err(Error::invalid(OPERATION, format!("{live} bytes are live, which is over {limit}")));
        }
        let previous = self.core().limit.swap(limit, Relaxed);
        self.trim_to(limit).map(drop).inspect_err(|_| self.core().limit.store(previous, Relaxed))
    }

    /// See [`PoolOptions::retention`].
    pub fn set_retention(&self, retention: Option<u64>) {
        self.core().retention.store(retention.unwrap_or(u64::MAX), Relaxed);
        self.core().context.has_upkeep.fetch_or(retention.is_some(), Relaxed);
    }

    /// Sets what to call when an allocation is about to fail, in place of any earlier hook.
    ///
    /// The hook runs on the allocating thread with no lock held. If it drops buffers or raises the
    /// limit, it returns `true` and the allocation is tried again. Retries end once eight in a row
    /// have freed nothing. A request that is larger than the device fails without it.
    pub fn set_out_of_memory_hook(&self, hook: impl Fn(&OutOfMemory) -> bool + Send + Sync + 'static) {
        self.core().replace_hook(Some(Arc::new(hook)));
    }

    pub(crate) fn context(&self) -> &Arc<Context> {
        &self.core().context
    }

    #[inline]
    pub(crate) fn driver(&self) -> &Driver {
        &self.core().context.driver
    }

    #[inline]
    pub(crate) fn shard(&self, timeline: &Arc<Timeline>) -> &Arc<Shard> {
        let core = self.core();
        core.shards.get(timeline.slot).unwrap_or_else(|| core.add_shard(timeline))
    }

    #[inline]
    pub(crate) fn core(&self) -> &Arc<PoolCore> {
        self.0.0.as_ref().expect("only the handle's drop takes the core")
    }
}

impl PartialEq for Pool {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Pool {}

impl Drop for Handle {
    fn drop(&mut self) {
        if let Some(core) = self.0.take() {
            Arc::clone(&core.context.driver).dispose(move || core.orphan());
        }
    }
}

impl fmt::Debug for Pool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Pool({:?} on {})", self.name(), self.driver().name)
    }
}
