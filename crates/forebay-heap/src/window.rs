//! A second view of pages, side by side in an order of its own.

use std::ops::Range;

use crate::{FreeRuns, PageMap, Run};

/// One end of a window or block.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    /// Towards lower addresses.
    Front,
    /// Towards higher addresses.
    Back,
}

/// Whole pages that are neighbours both in the window and at home.
#[derive(Clone, Copy, Debug)]
struct Segment {
    offset: u64,
    home: Run,
}

impl Segment {
    fn offset_of(&self, address: u64) -> u64 {
        self.offset + (address - self.home.start)
    }

    fn end(&self) -> u64 {
        self.offset + self.home.len()
    }
}

/// The layout of a mapping that shows pages from anywhere as one range. Pages are named by their
/// *home* addresses, which is where the heaps account for them. A page can appear more than once.
#[derive(Clone, Debug, Default)]
pub struct Window {
    /// In offset order. Removing a page leaves a hole.
    segments: Vec<Segment>,
}

impl Window {
    /// The layout in which the `pieces` of a [`Stitch`](crate::Stitch) are contiguous, from offset
    /// zero, and the offset at which they begin.
    ///
    /// # Panics
    /// If there is no piece, or one lies outside `pages`.
    pub fn over<P: Copy>(pieces: &[Run], pages: &PageMap<P>) -> (Window, u64) {
        let mut window = Window { segments: Vec::with_capacity(pieces.len()) };
        for &piece in pieces {
            let home = pages.cover(piece).expect("stitched pieces lie in pages");
            window.segments.push(Segment { offset: window.offsets().end, home });
        }
        let offset = window.segments[0].offset_of(pieces[0].start);
        (window, offset)
    }

    /// From the start of the first page to the end of the last. Empty once every page is removed.
    pub fn offsets(&self) -> Range<u64> {
        self.segments.first().map_or(0, |first| first.offset)..self.segments.last().map_or(0, Segment::end)
    }

    /// The same layout, `distance` further on.
    pub fn shifted(mut self, distance: u64) -> Window {
        self.segments.iter_mut().for_each(|segment| segment.offset += distance);
        self
    }

    /// Adds the pages of `other`, whose offsets this window does not use.
    pub fn merge(&mut self, other: Window) {
        self.segments.extend(other.segments);
        self.segments.sort_by_key(|segment| segment.offset);
    }

    /// Each page in the window: its offset, its length and its handle.
    pub fn pages<P: Copy>(&self, pages: &PageMap<P>) -> impl Iterator<Item = (u64, u64, P)> {
        self.segments.iter().flat_map(|segment| {
            let pages = pages.overlapping(segment.home);
            pages.map(|(page, handle)| (segment.offset_of(page.start), page.len(), handle))
        })
    }

    /// The offset of `len` contiguous bytes whose home addresses are distinct and all free. It is
    /// the front of the first free stretch that has such a front. Only the pages within `bounds`, an
    /// earlier result of [`offsets`](Self::offsets), count.
    pub fn find(&self, free: &FreeRuns, len: u64, bounds: Range<u64>) -> Option<u64> {
        let (last, mut start, mut end) = (bounds.end, bounds.start, bounds.start);
        for segment in self.segments.iter().filter(|segment| bounds.contains(&segment.offset)) {
            if end != segment.offset {
                (start, end) = (segment.offset, segment.offset);
            }
            if last - start < len {
                return None;
            }
            for run in free.within(segment.home) {
                let offset = segment.offset_of(run.start);
                if offset != end {
                    start = offset;
                }
                end = offset + run.len();
                if end - start >= len && are_disjoint(self.pieces(start, len)) {
                    return Some(start);
                }
            }
        }
        None
    }

    /// The home addresses of the free stretch that touches the window's edge on `side`, in offset
    /// order. Empty if it holds some byte twice.
    pub fn free_edge(&self, free: &FreeRuns, side: Side) -> Vec<Run> {
        let (offsets, count, mut len) = (self.offsets(), self.segments.len(), 0);
        for index in 0..count {
            let segment = &self.segments[if side == Side::Front { index } else { count - 1 - index }];
            let run = match side {
                Side::Front => free
                    .within(segment.home)
                    .next()
                    .filter(|run| segment.offset_of(run.start) == offsets.start + len),
                Side::Back => free
                    .within(segment.home)
                    .last()
                    .filter(|run| segment.offset_of(run.end) == offsets.end - len),
            };
            let Some(run) = run else { break };
            len += run.len();
        }
        let pieces = self.pieces(if side == Side::Front { offsets.start } else { offsets.end - len }, len);
        if are_disjoint(pieces.clone()) { pieces } else { Vec::new() }
    }

    /// The home addresses of `len` bytes at `offset`.
    pub fn pieces(&self, offset: u64, len: u64) -> Vec<Run> {
        let piece = |segment: &Segment| {
            let from = offset.saturating_sub(segment.offset);
            let to = (offset + len).saturating_sub(segment.offset).min(segment.home.len());
            let Run { start, region, .. } = segment.home;
            (from < to).then(|| Run { start: start + from, end: start + to, region })
        };
        self.segments.iter().filter_map(piece).collect()
    }

    /// Takes a page out, and returns each offset at which it was.
    pub fn remove(&mut self, page: Run) -> Vec<u64> {
        let holds = |segment: &Segment| segment.home.start <= page.start && page.end <= segment.home.end;
        let mut offsets = Vec::new();
        while let Some(index) = self.segments.iter().position(holds) {
            let segment = self.segments[index];
            offsets.push(segment.offset_of(page.start));
            let before = Segment { home: Run { end: page.start, ..segment.home }, ..segment };
            let after = Segment {
                offset: segment.offset_of(page.end),
                home: Run { start: page.end, ..segment.home },
            };
            self.segments
                .splice(index..=index, [before, after].into_iter().filter(|rest| !rest.home.is_empty()));
        }
        offsets
    }
}

fn are_disjoint(mut runs: Vec<Run>) -> bool {
    runs.sort_unstable_by_key(|run| run.start);
    runs.windows(2).all(|pair| pair[0].end <= pair[1].start)
}
