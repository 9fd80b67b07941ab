//! Which page backs which addresses.

use std::collections::BTreeMap;

use crate::Run;

/// Disjoint pages of any sizes, each with the caller's handle `P`.
#[derive(Debug)]
pub struct PageMap<P> {
    by_start: BTreeMap<u64, (Run, P)>,
}

impl<P> Default for PageMap<P> {
    fn default() -> Self {
        Self { by_start: BTreeMap::new() }
    }
}

impl<P: Copy> PageMap<P> {
    /// Adds a page that overlaps no other.
    pub fn insert(&mut self, page: Run, handle: P) {
        debug_assert!(self.overlapping(page).next().is_none());
        self.by_start.insert(page.start, (page, handle));
    }

    /// Removes the page that begins at `start`.
    pub fn remove(&mut self, start: u64) -> Option<P> {
        self.by_start.remove(&start).map(|(_, handle)| handle)
    }

    /// The number of pages.
    pub fn len(&self) -> usize {
        self.by_start.len()
    }

    /// Whether there is no page.
    pub fn is_empty(&self) -> bool {
        self.by_start.is_empty()
    }

    /// The page that holds `address`.
    pub fn containing(&self, address: u64) -> Option<Run> {
        let (_, &(page, _)) = self.by_start.range(..=address).next_back()?;
        (address < page.end).then_some(page)
    }

    /// The pages that hold any part of `run`, in address order.
    pub fn overlapping(&self, run: Run) -> impl DoubleEndedIterator<Item = (Run, P)> {
        let start = self.containing(run.start).map_or(run.start, |page| page.start);
        self.by_start.range(start..run.end).map(|(_, &entry)| entry)
    }

    /// The pages that lie wholly inside `run`, in address order.
    pub fn inside(&self, run: Run) -> impl DoubleEndedIterator<Item = Run> {
        let pages = self.by_start.range(run.start..run.end).map(|(_, &(page, _))| page);
        pages.filter(move |page| page.end <= run.end)
    }

    /// `run`, not empty, widened to whole pages. `None` if an end of it is in no page.
    pub fn cover(&self, run: Run) -> Option<Run> {
        Some(Run { start: self.containing(run.start)?.start, end: self.containing(run.end - 1)?.end, ..run })
    }
}
