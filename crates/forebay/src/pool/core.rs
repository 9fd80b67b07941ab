use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use parking_lot::Mutex;

use super::backing::Backing;
use super::books::Books;
use super::policy::Sizes;
use super::stats::Counters;
use super::{Extents, PoolOptions, Shard};
use crate::context::Context;
use crate::driver::log_failure;
use crate::inspect::Inspector;
use crate::memory::Origin;
use crate::order::Timeline;
use crate::raw::SpaceKind;
use crate::slots::SlotTable;
use crate::space::Supply;
use crate::{Address, Error, OutOfMemory, Result};

pub(super) type Hook = Arc<dyn Fn(&OutOfMemory) -> bool + Send + Sync>;

/// A pool's state, which its handles and its live blocks keep alive.
pub(crate) struct PoolCore {
    pub(crate) name: String,
    pub(crate) space: SpaceKind,
    pub(crate) extents: Arc<Extents>,
    pub(crate) context: Arc<Context>,
    pub(crate) inspector: Arc<Inspector>,
    /// Whether it has reported its leaks.
    pub(super) is_closed: AtomicBool,
    pub(super) supply: Arc<Supply>,
    pub(super) sizes: Sizes,
    /// `u64::MAX` stands for none in both.
    pub(super) limit: AtomicU64,
    pub(super) retention: AtomicU64,
    pub(super) counters: Arc<Counters>,
    pub(super) shards: SlotTable<Arc<Shard>>,
    pub(super) books: Mutex<Books>,
    /// Held until released memory is really back with the driver, so a failing miss can wait for that.
    pub(super) releasing: Mutex<()>,
    pub(super) hook: Mutex<Option<Hook>>,
}

impl PoolCore {
    pub(super) fn new(context: Arc<Context>, supply: Supply, options: &PoolOptions) -> Self {
        let supply = Arc::new(supply);
        let (sizes, counters) =
            (Sizes::new(&context.driver.properties, &supply, options), Arc::new(Counters::default()));
        let space = SpaceKind::of(&options.space, supply.kind);
        let extents = Arc::new(Extents::new(space == SpaceKind::Lent));
        let backing = Backing::new(
            Arc::clone(&context.driver),
            Arc::clone(&supply),
            Arc::clone(&counters),
            Arc::clone(&extents),
            sizes,
        );
        Self {
            name: options.name.clone(),
            space,
            inspector: Arc::new(Inspector::new(&context.driver, options, supply.kind, sizes.alignment)),
            is_closed: AtomicBool::new(false),
            extents,
            sizes,
            limit: AtomicU64::new(options.limit.unwrap_or(u64::MAX)),
            retention: AtomicU64::new(u64::MAX),
            shards: SlotTable::default(),
            books: Mutex::new(Books::new(backing)),
            releasing: Mutex::default(),
            hook: Mutex::default(),
            supply,
            counters,
            context,
        }
    }

    #[cold]
    pub(super) fn add_shard(self: &Arc<Self>, timeline: &Arc<Timeline>) -> &Arc<Shard> {
        let shard =
            self.shards.get_or_init(timeline.slot, || Arc::new(Shard::new(self, Arc::clone(timeline))));
        // A watch that began meanwhile did not find it.
        shard.refresh_watch();
        shard
    }

    pub(super) fn limit(&self) -> Option<u64> {
        Some(self.limit.load(Relaxed)).filter(|&limit| limit != u64::MAX)
    }

    /// The most that the pool could ever hold.
    pub(super) fn ceiling(&self) -> u64 {
        self.limit.load(Relaxed).min(self.supply.capacity)
    }

    /// What another process can map the live block at `address` by, and where that begins.
    pub(crate) fn export(&self, address: Address) -> Result<(Origin, Address)> {
        const OPERATION: &str = "export a buffer";
        if let Some((name, start)) = &self.supply.shared {
            return Ok((Origin::Segment(name.clone()), *start));
        }
        let chunk =
            self.books.lock().backing.chunk_holding(address).filter(|_| self.supply.is_the_devices_own());
        let chunk = chunk.ok_or_else(|| {
            Error::invalid(OPERATION, "it must be from a shared space, or a device pool with `plain_chunks`")
        })?;
        // SAFETY: a live block keeps its chunk.
        self.context
            .driver
            .call(OPERATION, |backend| unsafe { backend.export_chunk(chunk) })
            .map(|handle| (Origin::Chunk(handle), chunk))
    }

    pub(super) fn replace_hook(&self, hook: Option<Hook>) {
        // The old hook may own buffers, so it is dropped after the lock.
        let old = std::mem::replace(&mut *self.hook.lock(), hook);
        drop(old);
    }

    /// Hands the pool over to its live blocks, once no handle is left to allocate more.
    pub(super) fn orphan(self: Arc<Self>) {
        // This comes first, because the hook's drop may panic.
        self.shards.iter().for_each(|shard| shard.keep_alive_while_in_use(&self));
        self.replace_hook(None);
        self.report_leaks();
    }
}

impl Drop for PoolCore {
    fn drop(&mut self) {
        log_failure(self.trim_to(0).map(drop));
        // What is left had work that could not be waited for. If this fails too, it stays allocated.
        if self.counters.reserved() > 0 {
            log_failure(self.context.synchronize_device().and_then(|()| self.trim_to(0)).map(drop));
        }
        self.books.get_mut().backing.release_empty_homes();
        if self.counters.reserved() > 0 {
            // Dropping the supply could unmap it.
            std::mem::forget(Arc::clone(&self.supply));
        }
    }
}
