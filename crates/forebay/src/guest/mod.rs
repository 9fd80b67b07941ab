//! A device's pool as the allocator of other libraries, such as PyTorch and CuPy.
//!
//! Such a *guest* has streams and graphs of its own. It names a stream by its handle when it allocates, and gives
//! only an address when it frees. All guests of a device share its pool, so none hoards what another needs.

mod books;
mod graph_pool;
mod graphs;
mod streams;

use std::sync::Arc;

use parking_lot::Mutex;

use self::books::{Books, Live};
pub use self::books::{Checkpoint, Level, Tally};
pub use self::graphs::Restored;
use self::streams::Streams;
use crate::driver::log_failure;
use crate::{Address, Buffer, Device, Error, NativeStream, Result, Stream, raw};

/// That of the device's pool.
const ALIGNMENT: u64 = 256;
/// Retired memory beyond this share of the device is worth a wait for all work.
const MOST_RETIRED_SHARE: u64 = 8;

/// A guest's stream, which is live during the call that it is given to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub struct GuestStream {
    /// Its handle.
    pub native: NativeStream,
    /// Whether it is never destroyed, as default streams are not. Otherwise Forebay touches it only during such calls,
    /// and other streams get what it has freed only once the device has been waited for, which a want of memory does.
    pub is_lasting: bool,
}

/// A number of the caller's choice, under which allocations are counted.
pub type Account = u32;

/// A guest's name for the memory that one or more of its graphs share. Forebay's own begin with `u64::MAX`.
pub type GraphPoolId = [u64; 2];

/// A live allocation.
#[derive(Clone, Copy, Debug)]
#[expect(missing_docs, reason = "the fields are the allocation's arguments and result")]
pub struct GuestBlock {
    pub address: Address,
    pub bytes: u64,
    pub stream: NativeStream,
    pub graph_pool: Option<GraphPoolId>,
}

/// The guests of one device. Make one for each device: it takes the out-of-memory hook of that device's pool.
///
/// The caller of each `unsafe` method promises that each [`GuestStream`] is of this device, and is what it says.
pub struct Guests {
    device: Device,
    streams: Streams,
    books: Mutex<Books>,
}

#[expect(clippy::missing_safety_doc, reason = "one contract, stated above, covers every method")]
impl Guests {
    /// It has none yet.
    pub fn new(device: &Device) -> Arc<Self> {
        let guests =
            Arc::new(Self { device: device.clone(), streams: Streams::new(device), books: Mutex::default() });
        let weak = Arc::downgrade(&guests);
        device.pool().set_out_of_memory_hook(move |_| {
            weak.upgrade().is_some_and(|guests| guests.reclaim().unwrap_or(false))
        });
        guests
    }

    /// The device.
    pub fn device(&self) -> &Device {
        &self.device
    }

    /// Allocates in the order of `stream`, from `graph_pool` if that is given. No bytes give the address zero.
    ///
    /// If the stream is capturing a graph of which the guest has said nothing, the graph gets a pool of its own.
    pub unsafe fn allocate(
        self: &Arc<Self>,
        account: Account,
        stream: GuestStream,
        graph_pool: Option<GraphPoolId>,
        bytes: u64,
    ) -> Result<Address> {
        if bytes == 0 {
            return Ok(Address(0));
        }
        self.device.context.driver.permit("allocate")?;
        // SAFETY: the caller's promise.
        let placed = unsafe {
            let known = self.streams.find(stream)?;
            match graph_pool.map_or_else(|| self.pool_of_capture(&known), |id| Ok(Some(id)))? {
                Some(id) => self
                    .allocate_for_graphs(id, stream.native, bytes)
                    .map(|address| (address, known, Some(id))),
                None => self.streams.visit(stream, known, |known| {
                    Ok((raw::allocate(known.pool(), known, bytes)?, Arc::clone(known), None))
                }),
            }
        };
        let mut books = self.books.lock();
        let (address, stream, graph_pool) = placed.inspect_err(|error| {
            books.tallies.entry(account).or_default().failures +=
                u64::from(matches!(error, Error::OutOfMemory(_)));
        })?;
        books.add(address, Live { bytes, account, stream, graph_pool, has_crossed: false });
        let is_hoarding = graph_pool.is_none() && self.is_hoarding(&books);
        drop(books);
        if is_hoarding {
            log_failure(self.reclaim().map(drop));
        }
        Ok(address)
    }

    /// Frees behind all that is queued on the stream that allocated it, on those given to
    /// [`record_use`](Self::record_use), and on the guest's `current` stream. Guests rely on the last, because their
    /// own pools give a block to no stream but the first.
    ///
    /// Returns its size, or `None` if it is no guest's block here. Nothing uses the memory from now on.
    pub unsafe fn free(
        &self,
        address: Address,
        current: impl FnOnce() -> Option<GuestStream>,
    ) -> Result<Option<u64>> {
        // A lock's holder may be gone in a forked child, and at exit nothing is allocated again.
        if self
            .device
            .context
            .driver
            .generation
            .barrier()
            .is_some_and(|barrier| barrier != crate::Barrier::InCallback)
        {
            return Ok(Some(0));
        }
        let mut books = self.books.lock();
        let Some(live) = books.remove(address) else { return Ok(None) };
        live.graph_pool.into_iter().for_each(|id| books.give_back(id, address, live.has_crossed));
        let is_hoarding = self.is_hoarding(&books);
        drop(books);
        let current =
            current().filter(|current| is_hoarding || current.native.0 as u64 != live.stream.handle.0);
        // SAFETY: the caller's promise.
        unsafe {
            let current = current.map(|current| self.streams.find(current)).transpose();
            match (live.graph_pool, current) {
                (None, current) => {
                    let declared = current
                        .and_then(|current| current.map_or(Ok(()), |current| raw::use_on(&current, address)));
                    raw::free(&live.stream, address).and(declared)?;
                }
                (_, Ok(Some(current))) if is_hoarding && self.streams.capture_of(&current)?.is_none() => {
                    _ = self.reclaim()?
                }
                _ => {}
            }
        }
        Ok(Some(live.bytes))
    }

    /// Declares that `stream` uses the block at `address`. Returns `false` if that is no guest's block here.
    pub unsafe fn record_use(&self, address: Address, stream: GuestStream) -> Result<bool> {
        self.device.context.driver.permit("declare a use")?;
        // SAFETY: the caller's promise.
        let (known, mut books) = (unsafe { self.streams.find(stream) }?, self.books.lock());
        let Some(live) = books.live.get_mut(&address) else { return Ok(false) };
        if Arc::ptr_eq(&live.stream, &known) {
            return Ok(true);
        } else if live.graph_pool.is_some() {
            live.has_crossed = true;
            return Ok(true);
        }
        drop(books);
        if stream.is_lasting || self.streams.capture_of(&known)?.is_some() {
            return raw::use_on(&known, address).map(|()| true);
        }
        // SAFETY: the caller's promise.
        unsafe { self.visit(stream, |known| raw::use_on(known, address)) }.map(|()| true)
    }

    /// Lends the guest's stream to `work`, as one of Forebay's.
    pub unsafe fn visit<T>(&self, stream: GuestStream, work: impl FnOnce(&Stream) -> Result<T>) -> Result<T> {
        // SAFETY: the caller's promise.
        unsafe {
            let known = self.streams.find(stream)?;
            known.timeline.require_not_capturing(known.handle)?;
            // This may be the only chance to learn that earlier uses have completed.
            self.streams.visit(stream, known, |known| known.timeline.poll().and_then(|()| work(known)))
        }
    }

    /// Drops a buffer that any stream may have used, behind all work on the device. It waits, unless a guest is capturing.
    pub fn drop_behind_all_work(&self, buffer: Buffer<u8>) {
        if self.device.context.driver.generation.barrier().is_none() {
            self.books.lock().retire(buffer);
            log_failure(self.reclaim().map(drop));
        } else {
            std::mem::forget(buffer);
        }
    }

    fn is_hoarding(&self, books: &Books) -> bool {
        books.retired_bytes > self.device.properties().total_memory / MOST_RETIRED_SHARE
    }

    /// Waits for the device, which makes all freed memory free for every stream. Returns `false` during a capture.
    fn reclaim(&self) -> Result<bool> {
        let mut books = self.books.lock();
        let (retired, _) = (std::mem::take(&mut books.retired), std::mem::take(&mut books.retired_bytes));
        let deferred =
            Vec::from_iter(books.graph_pools.iter().map(|(&id, pool)| (id, pool.deferred.clone())));
        drop(books);
        let (waited, mut books) = (self.streams.synchronize_device(), self.books.lock());
        if matches!(waited, Ok(true)) {
            for (id, starts) in deferred {
                books.graph_pools.entry(id).and_modify(|pool| pool.give_deferred(&starts));
            }
        } else {
            retired.into_iter().for_each(|memory| books.retire(memory));
        }
        drop(books);
        waited
    }

    /// Gives all idle memory back to the driver, and returns its bytes. It waits for the device, unless a guest is capturing.
    pub fn trim(&self) -> Result<u64> {
        self.device.context.driver.permit("trim a pool")?;
        self.reclaim().and_then(|_| self.device.pool().trim())
    }

    /// About the most bytes that an allocation could get now.
    pub fn largest_allocation(&self) -> Result<u64> {
        let (pool, free) = (self.device.pool(), self.device.memory_info()?.free);
        let stats = pool.stats();
        Ok((stats.reserved_bytes + free)
            .min(pool.limit().unwrap_or(u64::MAX))
            .saturating_sub(stats.live_bytes))
    }

    /// Lets the kernels of `peer` use this device's pool.
    pub fn admit_peer(&self, peer: &Device) -> Result<()> {
        self.streams.call(|sharing| sharing.admit_peer(&**peer.backend()))
    }

    /// The counters of `account`.
    pub fn tally(&self, account: Account) -> Tally {
        self.books.lock().tallies.get(&account).copied().unwrap_or_default()
    }

    /// Lowers its peaks, and the pool's, to their present values.
    pub fn reset_peaks(&self, account: Account) {
        self.books
            .lock()
            .tallies
            .entry(account)
            .or_default()
            .levels()
            .into_iter()
            .for_each(|level| level.peak = level.current);
        self.device.pool().reset_peaks();
    }

    /// Sets its sums and failures to zero.
    pub fn reset_sums(&self, account: Account) {
        let mut books = self.books.lock();
        let tally = books.tallies.entry(account).or_default();
        tally.levels().into_iter().for_each(|level| (level.added, level.removed) = (0, 0));
        tally.failures = 0;
    }

    /// Its live blocks, in the order of their addresses.
    pub fn blocks(&self, account: Account) -> Vec<GuestBlock> {
        let books = self.books.lock();
        let own = books.live.iter().filter(|(_, live)| live.account == account);
        let mut blocks = Vec::from_iter(own.map(|(&address, live)| GuestBlock {
            address,
            bytes: live.bytes,
            stream: NativeStream(live.stream.handle.0 as usize),
            graph_pool: live.graph_pool,
        }));
        blocks.sort_unstable_by_key(|block| block.address);
        blocks
    }
}
