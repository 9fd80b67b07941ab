//! Choosing scattered free memory that becomes contiguous once its pages are mapped side by side.

use crate::{FreeRuns, PageMap, Run, Side};

/// Free memory for one block. A page maps only whole, so just the first and the last piece can
/// share their page with other blocks.
#[derive(Clone, Debug, Default)]
pub struct Stitch {
    /// The end of a page. May be empty.
    lead: Run,
    whole_pages: Vec<Run>,
    /// The start of a page. May be empty.
    trail: Run,
}

/// A free run, cut at its first and last page boundary.
struct Parts {
    head: Run,
    body: Run,
    tail: Run,
}

impl Parts {
    fn of<P: Copy>(run: Run, pages: &PageMap<P>) -> Option<Parts> {
        let (first, last) = (pages.containing(run.start)?, pages.containing(run.end - 1)?);
        let start = if first.start == run.start { run.start } else { first.end };
        let end = if last.end == run.end { run.end } else { last.start };
        (start <= end).then_some(Parts {
            head: Run { end: start, ..run },
            body: Run { start, end, ..run },
            tail: Run { start: end, ..run },
        })
    }
}

impl Stitch {
    /// Gathers `len` bytes from few runs, or as much as any stitch of `free` can reach. A side that
    /// is `flush` ends at a page boundary, so that other pages can adjoin it.
    pub fn plan<P: Copy>(free: &FreeRuns, pages: &PageMap<P>, len: u64, flush: Option<Side>) -> Stitch {
        let mut parts: Vec<Parts> = free.iter().filter_map(|run| Parts::of(run, pages)).collect();
        parts.sort_by_key(|parts| std::cmp::Reverse(parts.body.len()));
        let longest = |side: Side, part: fn(&Parts) -> Run| {
            parts.iter().map(part).filter(|_| flush != Some(side)).max_by_key(Run::len).unwrap_or_default()
        };
        let (lead, trail) =
            (longest(Side::Front, |parts| parts.head), longest(Side::Back, |parts| parts.tail));
        let mut missing = len.saturating_sub(lead.len() + trail.len());
        let mut whole_pages = Vec::new();
        for body in parts.iter().map(|parts| parts.body).take_while(|body| !body.is_empty()) {
            let Some(wanted) = (missing > 0).then(|| pages.cover(body.first(missing))).flatten() else {
                break;
            };
            missing = missing.saturating_sub(wanted.len());
            whole_pages.push(wanted);
        }
        // Pieces that are neighbours at home stay neighbours, which shortens the window's description.
        whole_pages.sort_by_key(|body| (body.start != lead.end, body.start));
        Stitch { lead, whole_pages, trail }
    }

    /// A block that is just the free run `lead`, which ends at a page boundary, and pages yet to come.
    pub fn starting_with(lead: Run) -> Stitch {
        Stitch { lead, ..Stitch::default() }
    }

    /// The piece that added pages will follow in the block.
    pub fn last_pages(&self) -> Run {
        self.whole_pages.last().copied().unwrap_or(self.lead)
    }

    /// Adds whole pages that were not free before.
    pub fn add_pages(&mut self, pages: Run) {
        self.whole_pages.push(pages);
    }

    /// The bytes gathered.
    pub fn gathered(&self) -> u64 {
        self.pieces(u64::MAX).iter().map(Run::len).sum()
    }

    /// The first `len` bytes in block order, with neighbours joined.
    pub fn pieces(&self, mut len: u64) -> Vec<Run> {
        let mut pieces = Vec::new();
        for run in [&self.lead].into_iter().chain(&self.whole_pages).chain([&self.trail]) {
            let piece = run.first(len);
            len -= piece.len();
            piece.append_to(&mut pieces);
        }
        pieces
    }
}
