//! A second view of pages, side by side in an order of its own.

use crate::{FreeRuns, PageMap, Run};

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
}

/// The layout of a mapping that shows pages from anywhere as one range. Pages are named by their
/// *home* addresses, which is where the heaps account for them.
#[derive(Clone, Debug)]
pub struct Window {
    len: u64,
    /// The longest block that holds no byte twice: the first page can also be the last.
    longest_block: u64,
    /// In offset order. Removing a page leaves a hole.
    segments: Vec<Segment>,
}

impl Window {
    /// The window in which the `pieces` of a [`Stitch`](crate::Stitch) are contiguous, and the
    /// offset at which they begin.
    ///
    /// # Panics
    /// If there is no piece, or one lies outside `pages`.
    pub fn over<P: Copy>(pieces: &[Run], pages: &PageMap<P>) -> (Window, u64) {
        let mut window = Window { len: 0, longest_block: 0, segments: Vec::with_capacity(pieces.len()) };
        for &piece in pieces {
            let home = pages.cover(piece).expect("stitched pieces lie in pages");
            window.segments.push(Segment { offset: window.len, home });
            window.len += home.len();
        }
        let (first, last) = (window.segments[0], window.segments[pieces.len() - 1]);
        let repeats = pieces.len() > 1 && (last.home.start..last.home.end).contains(&first.home.start);
        window.longest_block = if repeats { last.offset_of(first.home.start) } else { window.len };
        let offset = first.offset_of(pieces[0].start);
        (window, offset)
    }

    /// The bytes of address space that the window spans.
    pub fn span(&self) -> u64 {
        self.len
    }

    /// Whether every page has been removed.
    pub fn is_empty(&self) -> bool {
        self.segments.is_empty()
    }

    /// Each page in the window: its offset, its length and its handle.
    pub fn pages<P: Copy>(&self, pages: &PageMap<P>) -> impl Iterator<Item = (u64, u64, P)> {
        self.segments.iter().flat_map(|segment| {
            let pages = pages.overlapping(segment.home);
            pages.map(|(page, handle)| (segment.offset_of(page.start), page.len(), handle))
        })
    }

    /// The offset of the first `len` contiguous bytes whose home addresses are all free.
    pub fn find(&self, free: &FreeRuns, len: u64) -> Option<u64> {
        if len > self.longest_block {
            return None;
        }
        let (mut start, mut end) = (0, 0);
        for segment in &self.segments {
            if end != segment.offset {
                (start, end) = (segment.offset, segment.offset);
            }
            if self.len - start < len {
                return None;
            }
            for run in free.within(segment.home) {
                let offset = segment.offset_of(run.start);
                if offset != end {
                    start = offset;
                }
                end = offset + run.len();
                if end - start >= len {
                    return Some(start);
                }
            }
        }
        None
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
