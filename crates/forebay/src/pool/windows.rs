//! Mappings that show scattered pages as one range.
//!
//! A window stays mapped after its block is freed. That costs only addresses, and a load that
//! repeats itself soon finds every shape it needs with no driver call. A window can also grow at either
//! edge, so a new shape often needs only some of its pages mapped.

use std::ops::Range;
use std::time::Instant;

use forebay_hal::Address;
use forebay_heap::{FreeRuns, Run, Side, Window};

use super::backing::Backing;
use crate::Result;
use crate::context::Context;
use crate::driver::log_failure;
use crate::order::Stamps;

/// Bound the time of a search, and the host's count of mappings, which Linux caps at 65,530.
const MOST_WINDOWS: usize = 1024;
const MOST_MAPPINGS: usize = 16_384;
const MARGIN_IN_SPANS: u64 = 4;

#[derive(Default)]
pub(super) struct Windows {
    all: Vec<Mapped>,
    clock: u64,
}

#[derive(Default)]
struct Mapped {
    /// The reservation, in which the layout's offsets count.
    start: u64,
    capacity: u64,
    layout: Window,
    /// The clock at each time that pages were added, and the layout's offsets just after.
    stages: Vec<(u64, Range<u64>)>,
    mappings: usize,
    live_blocks: usize,
    /// Of the blocks that have been freed here.
    stamps: Stamps,
    last_used: u64,
}

/// Free memory at the edge of a window, which new mappings can extend to a block.
pub(super) struct Edge {
    window: usize,
    pub(super) side: Side,
    pub(super) pieces: Vec<Run>,
}

impl Edge {
    pub(super) fn len(&self) -> u64 {
        self.pieces.iter().map(Run::len).sum()
    }
}

impl Mapped {
    fn holds(&self, address: u64) -> bool {
        (self.start..self.start + self.capacity).contains(&address)
    }
}

impl Windows {
    /// An address at which `len` bytes of `free` are already mapped side by side, and those bytes.
    ///
    /// The place that was mapped earliest wins. The answer then stays the same however much has been
    /// mapped since, so a load that repeats is placed as it was the last time, and moves nothing.
    pub(super) fn find(&self, free: &FreeRuns, len: u64) -> Option<(u64, Vec<Run>)> {
        let mut best: Option<(u64, &Mapped, u64)> = None;
        for window in &self.all {
            let is_earlier = |clock: u64| best.is_none_or(|(found, ..)| clock < found);
            let found_in = |(clock, bounds): &(u64, Range<u64>)| {
                Some((*clock, window, window.layout.find(free, len, bounds.clone())?))
            };
            // Each stage contains those before it, so most windows are ruled out by their last.
            if is_earlier(window.stages[0].0) && window.stages.last().and_then(found_in).is_some() {
                best = window
                    .stages
                    .iter()
                    .take_while(|(clock, _)| is_earlier(*clock))
                    .find_map(found_in)
                    .or(best);
            }
        }
        best.map(|(_, window, offset)| (window.start + offset, window.layout.pieces(offset, len)))
    }

    /// The longest edge of `free` that is shorter than `len` and has `room` addresses beyond it.
    pub(super) fn longest_edge(&self, free: &FreeRuns, len: u64, room: u64) -> Option<Edge> {
        let edges = self.all.iter().enumerate().flat_map(|(index, window)| {
            let offsets = window.layout.offsets();
            let sides = [(Side::Front, offsets.start), (Side::Back, window.capacity - offsets.end)];
            let roomy = sides.into_iter().filter(move |&(_, beyond)| beyond >= room);
            roomy.map(move |(side, _)| Edge {
                window: index,
                side,
                pieces: window.layout.free_edge(free, side),
            })
        });
        edges.filter(|edge| (1..len).contains(&edge.len())).max_by_key(Edge::len)
    }

    /// Maps `pieces` side by side, against `edge` or else in a new window. Returns the address of the
    /// block that they make, and how many pages were mapped.
    pub(super) fn map(
        &mut self,
        backing: &Backing,
        edge: Option<&Edge>,
        pieces: &[Run],
    ) -> Result<(u64, u64)> {
        let began = Instant::now();
        let (added, first_piece) = Window::over(pieces, &backing.pages);
        let span = added.offsets().end;
        let (index, at, block) = if let Some(edge) = edge {
            let offsets = self.all[edge.window].layout.offsets();
            match edge.side {
                Side::Front => (edge.window, offsets.start - span, offsets.start - span + first_piece),
                Side::Back => (edge.window, offsets.end, offsets.end - edge.len()),
            }
        } else {
            let margin = self.open(backing, span)?;
            (self.all.len() - 1, margin, margin + first_piece)
        };
        let (window, added, mut moved) = (&mut self.all[index], added.shifted(at), 0);
        let mapped = added.pages(&backing.pages).try_for_each(|(offset, bytes, page)| {
            // SAFETY: the page is live, and the addresses are reserved and beyond the window's pages.
            backing.driver.call_paging(format_args!("map a page of {bytes} bytes"), |paging| unsafe {
                paging.map(Address(window.start + offset), page, bytes).map(|()| moved += 1)
            })
        });
        if let Err(error) = mapped {
            added
                .pages(&backing.pages)
                .take(moved)
                .for_each(|(offset, bytes, _)| unmap(backing, window.start + offset, bytes));
            if edge.is_none() {
                close(&self.all.remove(index), backing);
            }
            return Err(error);
        }
        window.layout.merge(added);
        window.stages.push((self.clock, window.layout.offsets()));
        window.mappings += moved;
        backing.counters.note_moves(moved as u64, began.elapsed());
        Ok((window.start + block, moved as u64))
    }

    /// Adds an empty window with room for `span` bytes between two margins, and returns the margin.
    fn open(&mut self, backing: &Backing, span: u64) -> Result<u64> {
        let reserve = |margin: u64| {
            let capacity = span + 2 * margin;
            let start = backing.driver.call_paging(format_args!("reserve {capacity} addresses"), |paging| {
                paging.reserve_addresses(capacity)
            });
            start.map(|Address(start)| (start, capacity, margin))
        };
        let (start, capacity, margin) = reserve(span * MARGIN_IN_SPANS).or_else(|_| reserve(0))?;
        self.all.push(Mapped { start, capacity, ..Mapped::default() });
        Ok(margin)
    }

    /// Notes a block at an address that [`find`](Self::find) or [`map`](Self::map) gave, and returns
    /// its home addresses.
    pub(super) fn occupy(&mut self, address: u64, len: u64) -> Vec<Run> {
        self.clock += 1;
        let clock = self.clock;
        let window = self.holding(address);
        window.live_blocks += 1;
        window.last_used = clock;
        window.layout.pieces(address - window.start, len)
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
            if window.layout.offsets().is_empty() {
                close(window, backing);
            }
            !window.layout.offsets().is_empty()
        });
    }

    fn holding(&mut self, address: u64) -> &mut Mapped {
        self.all.iter_mut().find(|window| window.holds(address)).expect("a window outlives its blocks")
    }

    /// Closes the longest unused windows while there are too many. Unmapping does not wait for
    /// kernels, so a window stays until its work has completed. If that leaves far too many, this
    /// returns the stamps to wait for.
    pub(super) fn close_stale(&mut self, context: &Context, backing: &Backing) -> Option<Stamps> {
        loop {
            let mappings: usize = self.all.iter().map(|window| window.mappings).sum();
            let percent_full = (100 * self.all.len() / MOST_WINDOWS).max(100 * mappings / MOST_MAPPINGS);
            if percent_full < 75 {
                return None;
            }
            let unused = self.all.iter().enumerate().filter(|(_, window)| window.live_blocks == 0);
            let (index, oldest) = unused.min_by_key(|(_, window)| window.last_used)?;
            if !oldest.stamps.iter().all(|stamp| context.is_complete_after_polling(stamp)) {
                return (percent_full >= 100).then(|| oldest.stamps.clone());
            }
            let began = Instant::now();
            close(&self.all.remove(index), backing);
            backing.counters.note_moves(0, began.elapsed());
        }
    }
}

/// Nothing uses the window.
fn close(window: &Mapped, backing: &Backing) {
    for (offset, bytes, _) in window.layout.pages(&backing.pages) {
        unmap(backing, window.start + offset, bytes);
    }
    // SAFETY: it is a whole reservation, and now empty.
    log_failure(backing.driver.call_paging("release addresses", |paging| unsafe {
        paging.release_addresses(Address(window.start), window.capacity)
    }));
}

/// `address` holds one page of a window, and no work can reach it there.
fn unmap(backing: &Backing, address: u64, bytes: u64) {
    // SAFETY: as above.
    log_failure(
        backing.driver.call_paging("unmap a page", |paging| unsafe { paging.unmap(Address(address), bytes) }),
    );
}
