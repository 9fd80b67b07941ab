//! The memory that a pool holds from its driver.
//!
//! Each page is mapped once, for its whole life, in a *home*: a large address reservation. Heaps
//! account for a page by that address, wherever else it is mapped.

use std::collections::BTreeMap;
use std::sync::Arc;

use forebay_hal::{Address, PageHandle};
use forebay_heap::{FreeRuns, PageMap, Run};

use super::Extents;
use super::policy::Sizes;
use super::stats::Counters;
use crate::Result;
use crate::driver::{Driver, log_failure};
use crate::space::Supply;

/// Growth by more pages than this asks first whether the device has room, to fail quickly.
const PAGES_WORTH_A_CHECK: u64 = 16;

pub(super) struct Backing {
    pub(super) driver: Arc<Driver>,
    supply: Arc<Supply>,
    pub(super) counters: Arc<Counters>,
    pub(super) extents: Arc<Extents>,
    sizes: Sizes,
    pub(super) pages: PageMap<PageHandle>,
    homes: Vec<Run>,
    /// The parts of homes that have no page.
    vacant: FreeRuns,
    /// By region.
    chunks: BTreeMap<u32, Chunk>,
    regions: u32,
}

/// An ordinary driver allocation.
pub(super) struct Chunk {
    address: Address,
    pub(super) bytes: u64,
    /// The aligned part.
    usable: Run,
}

impl Backing {
    pub(super) fn new(
        driver: Arc<Driver>,
        supply: Arc<Supply>,
        counters: Arc<Counters>,
        extents: Arc<Extents>,
        sizes: Sizes,
    ) -> Self {
        let (pages, homes, vacant, chunks) = Default::default();
        Self { driver, supply, counters, extents, sizes, pages, homes, vacant, chunks, regions: 0 }
    }

    /// The longest of `free` that new pages could extend to `len` bytes. Empty if there is none.
    pub(super) fn extendable(&self, free: &FreeRuns, len: u64) -> Run {
        let before = |vacant: Run| {
            free.ending_at(vacant.start)
                .filter(|run| run.region == vacant.region && run.len() + vacant.len() >= len)
        };
        self.vacant.iter().filter_map(before).max_by_key(Run::len).unwrap_or_default()
    }

    /// Adds `bytes` of contiguous pages, directly after `neighbour` if there is room.
    pub(super) fn add_pages(
        &mut self,
        neighbour: Run,
        bytes: u64,
        page_len: u64,
        ceiling: u64,
    ) -> Result<Run> {
        if bytes / page_len > PAGES_WORTH_A_CHECK {
            self.require_free_memory(bytes)?;
        }
        let roomy = self.vacant.iter().filter(|vacant| vacant.len() >= bytes);
        let site = roomy.min_by_key(|vacant| (vacant.start != neighbour.end, vacant.len()));
        let site = site.map_or_else(|| self.add_home(bytes, ceiling), Ok)?.first(bytes);
        self.vacant = self.vacant.without([site]);

        let mut done = site.first(0);
        while done.end < site.end {
            let page = Run { start: done.end, ..site }.first(page_len);
            if let Err(error) = self.add_page(page) {
                let added: Vec<Run> = self.pages.inside(done).collect();
                added.into_iter().for_each(|page| log_failure(self.remove_page(page)));
                self.vacant = self.vacant.with(Run { start: done.end, ..site });
                return Err(error);
            }
            done.end = page.end;
        }
        self.counters.note_growth(bytes, bytes.div_ceil(page_len));
        Ok(site)
    }

    fn require_free_memory(&self, bytes: u64) -> Result<()> {
        self.driver.call(format_args!("grow a pool by {bytes} bytes"), |backend| {
            match backend.memory_info()?.free {
                free if free < bytes => Err(forebay_hal::Error::out_of_memory(
                    "the driver",
                    format!("{bytes} bytes are not free"),
                )),
                _ => Ok(()),
            }
        })
    }

    fn add_home(&mut self, at_least: u64, ceiling: u64) -> Result<Run> {
        let reserve = |bytes: u64| {
            let start = self.driver.call_paging(format_args!("reserve {bytes} addresses"), |paging| {
                paging.reserve_addresses(bytes)
            })?;
            Ok(Run { start: start.0, end: start.0 + bytes, region: self.regions })
        };
        // Twice the ceiling leaves room for the holes that trimming makes. Where addresses are
        // rationed, homes that double the pool each time keep their number small.
        let [ample, modest] =
            [ceiling * 2, self.counters.reserved()].map(|bytes| self.sizes.whole_grains(bytes).max(at_least));
        let home =
            reserve(ample).or_else(|_: crate::Error| reserve(modest)).or_else(|_| reserve(at_least))?;
        self.regions = self.regions.wrapping_add(1);
        self.homes.push(home);
        self.extents.add(home);
        self.vacant = self.vacant.with(home);
        Ok(home)
    }

    fn add_page(&mut self, page: Run) -> Result<()> {
        let bytes = page.len();
        let handle = self.driver.call_paging(format_args!("allocate a page of {bytes} bytes"), |paging| {
            let handle = paging.create_page(bytes)?;
            // SAFETY: the page is new, and its addresses were vacant.
            unsafe {
                paging
                    .map(Address(page.start), handle, bytes)
                    .inspect_err(|_| _ = paging.release_page(handle, bytes))?
            };
            Ok(handle)
        })?;
        self.pages.insert(page, handle);
        Ok(())
    }

    /// Gives back a page that is in no heap and no window, and whose work has completed.
    pub(super) fn release_page(&mut self, page: Run) -> Result<()> {
        self.counters.note_release(page.len());
        self.remove_page(page)
    }

    fn remove_page(&mut self, page: Run) -> Result<()> {
        let (bytes, handle) = (page.len(), self.pages.remove(page.start).expect("the page is in the map"));
        // SAFETY: nothing uses the page, and this is its last mapping.
        self.driver.call_paging(format_args!("release a page of {bytes} bytes"), |paging| unsafe {
            // Addresses whose state is unknown are not used again.
            let unmapped =
                paging.unmap(Address(page.start), bytes).inspect(|()| self.vacant = self.vacant.with(page));
            unmapped.and(paging.release_page(handle, bytes))
        })
    }

    /// What a chunk needs beyond its usable bytes to be aligned.
    fn chunk_padding(&self) -> u64 {
        self.sizes.alignment.saturating_sub(self.supply.alignment)
    }

    /// The usable bytes of a chunk for at least `len`, with `room` to grow. `None` if there is too little.
    pub(super) fn chunk_len(&self, len: u64, wanted: u64, room: u64) -> Option<u64> {
        let most = room.checked_sub(self.chunk_padding())? / self.sizes.alignment * self.sizes.alignment;
        let wanted =
            if self.supply.is_one_region { most } else { self.sizes.whole_grains(wanted.min(most / 2)) };
        (len <= most).then_some(len.max(wanted))
    }

    pub(super) fn chunk_holding(&self, address: Address) -> Option<Address> {
        self.chunks
            .values()
            .find(|chunk| (chunk.usable.start..chunk.usable.end).contains(&address.0))
            .map(|chunk| chunk.address)
    }

    pub(super) fn add_chunk(&mut self, len: u64) -> Result<Run> {
        let bytes = len + self.chunk_padding();
        let address = self.supply.allocate(&self.driver, bytes)?;
        let start = address.0.next_multiple_of(self.sizes.alignment);
        let usable = Run { start, end: start + len, region: self.regions };
        self.regions = self.regions.wrapping_add(1);
        self.chunks.insert(usable.region, Chunk { address, bytes, usable });
        self.extents.add(usable);
        self.counters.note_growth(bytes, 1);
        Ok(usable)
    }

    pub(super) fn has_chunks(&self) -> bool {
        !self.chunks.is_empty()
    }

    /// The pages or the chunk that lie wholly inside `run`, from the highest address down.
    pub(super) fn releasable(&self, run: Run) -> impl Iterator<Item = Run> {
        let is_chunk = self.chunks.get(&run.region).is_some_and(|chunk| chunk.usable == run);
        self.pages.inside(run).rev().chain(is_chunk.then_some(run))
    }

    /// Takes a chunk off the books. `None` if `run` is a page.
    pub(super) fn detach_chunk(&mut self, run: Run) -> Option<Chunk> {
        self.chunks.remove(&run.region).inspect(|chunk| self.extents.remove(chunk.usable))
    }

    pub(super) fn release_empty_homes(&mut self) {
        for home in self.homes.extract_if(.., |home| self.pages.inside(*home).next().is_none()) {
            self.vacant = self.vacant.without([home]);
            self.extents.remove(home);
            // SAFETY: the home is a whole reservation with no page in it.
            log_failure(self.driver.call_paging("release addresses", |paging| unsafe {
                paging.release_addresses(Address(home.start), home.len())
            }));
        }
    }
}

impl Chunk {
    /// The chunk is in no heap, and its work has completed. This may wait for the whole device.
    pub(super) fn free(self, driver: &Driver, supply: &Supply, counters: &Counters) -> Result<()> {
        let Self { address, bytes, .. } = self;
        // SAFETY: as above.
        let freed = unsafe { supply.free(driver, address, bytes) };
        counters.note_release(bytes);
        freed
    }
}
