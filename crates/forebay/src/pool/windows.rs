//! Mappings that show scattered pages as one range.
//!
//! A window stays mapped after its block is freed. That costs only addresses, and a load that
//! repeats itself soon finds every shape it needs with no driver call.

use std::time::Instant;

use forebay_hal::Address;
use forebay_heap::{FreeRuns, Run, Window};

use super::backing::Backing;
use crate::Result;
use crate::context::Context;
use crate::driver::log_failure;
use crate::order::Stamps;

/// Bound the time of a search, and the host's count of mappings, which Linux caps at 65,530.
const MOST_WINDOWS: usize = 1024;
const MOST_MAPPINGS: usize = 16_384;

#[derive(Default)]
pub(super) struct Windows {
    /// By span, so that a search finds a close fit first.
    all: Vec<Mapped>,
    clock: u64,
}

struct Mapped {
    start: u64,
    layout: Window,
    mappings: usize,
    live_blocks: usize,
    /// Of the blocks that have been freed here.
    stamps: Stamps,
    last_used: u64,
}

impl Mapped {
    fn holds(&self, address: u64) -> bool {
        (self.start..self.start + self.layout.span()).contains(&address)
    }
}

impl Windows {
    /// An address at which `len` bytes of `free` are already mapped side by side, and those bytes.
    pub(super) fn find(&self, free: &FreeRuns, len: u64) -> Option<(u64, Vec<Run>)> {
        self.all[self.all.partition_point(|window| window.layout.span() < len)..].iter().find_map(|window| {
            let offset = window.layout.find(free, len)?;
            Some((window.start + offset, window.layout.pieces(offset, len)))
        })
    }

    /// Maps the pieces of a stitch side by side. Returns their address and the pages mapped.
    pub(super) fn open(
        &mut self,
        context: &Context,
        backing: &Backing,
        pieces: &[Run],
    ) -> Result<(u64, u64)> {
        let began = Instant::now();
        self.close_stale(context, backing);
        let (layout, offset) = Window::over(pieces, &backing.pages);
        let span = layout.span();
        let Address(start) = backing
            .driver
            .call_paging(format_args!("reserve {span} addresses"), |paging| paging.reserve_addresses(span))?;
        let mut window =
            Mapped { start, layout, mappings: 0, live_blocks: 0, stamps: Stamps::default(), last_used: 0 };
        let mapped = window.layout.pages(&backing.pages).try_for_each(|(offset, bytes, page)| {
            // SAFETY: the page is live, and the addresses were just reserved.
            backing.driver.call_paging(format_args!("map a page of {bytes} bytes"), |paging| unsafe {
                paging.map(Address(start + offset), page, bytes).map(|()| window.mappings += 1)
            })
        });
        if let Err(error) = mapped {
            close(&window, backing);
            return Err(error);
        }
        let moved = window.mappings as u64;
        backing.counters.note_moves(moved, began.elapsed());
        self.all.insert(self.all.partition_point(|other| other.layout.span() < span), window);
        Ok((start + offset, moved))
    }

    /// Notes a new block at an address that [`find`](Self::find) or [`open`](Self::open) gave.
    pub(super) fn occupy(&mut self, address: u64) {
        self.clock += 1;
        let clock = self.clock;
        let window = self.holding(address);
        window.live_blocks += 1;
        window.last_used = clock;
    }

    /// Notes that a block has been freed, and returns its home addresses.
    pub(super) fn vacate(&mut self, address: u64, len: u64, stamps: &Stamps) -> Vec<Run> {
        let window = self.holding(address);
        window.live_blocks -= 1;
        window.stamps.extend(stamps.iter());
        window.layout.pieces(address - window.start, len)
    }

    /// Unmaps, from every window, a page that is idle and whose work has completed.
    pub(super) fn remove_page(&mut self, backing: &Backing, page: Run) {
        self.all.retain_mut(|window| {
            for offset in window.layout.remove(page) {
                unmap(backing, window.start + offset, page.len());
                window.mappings -= 1;
            }
            if window.layout.is_empty() {
                close(window, backing);
            }
            !window.layout.is_empty()
        });
    }

    fn holding(&mut self, address: u64) -> &mut Mapped {
        self.all.iter_mut().find(|window| window.holds(address)).expect("a window outlives its blocks")
    }

    fn close_stale(&mut self, context: &Context, backing: &Backing) {
        while self.all.len() >= MOST_WINDOWS
            || self.all.iter().map(|window| window.mappings).sum::<usize>() > MOST_MAPPINGS
        {
            let unused = self.all.iter().enumerate().filter(|(_, window)| window.live_blocks == 0);
            let Some((index, oldest)) = unused.min_by_key(|(_, window)| window.last_used) else { return };
            // Unmapping does not wait for kernels, so the window stays until its work has completed.
            if !oldest.stamps.iter().all(|stamp| context.is_complete_after_polling(stamp)) {
                return;
            }
            close(&self.all.remove(index), backing);
        }
    }
}

/// Nothing uses the window, and its first `mappings` pages are mapped.
fn close(window: &Mapped, backing: &Backing) {
    for (offset, bytes, _) in window.layout.pages(&backing.pages).take(window.mappings) {
        unmap(backing, window.start + offset, bytes);
    }
    // SAFETY: it is a whole reservation, and now empty.
    log_failure(backing.driver.call_paging("release addresses", |paging| unsafe {
        paging.release_addresses(Address(window.start), window.layout.span())
    }));
}

/// `address` holds one page of a window, and no work can reach it there.
fn unmap(backing: &Backing, address: u64, bytes: u64) {
    // SAFETY: as above.
    log_failure(
        backing.driver.call_paging("unmap a page", |paging| unsafe { paging.unmap(Address(address), bytes) }),
    );
}
