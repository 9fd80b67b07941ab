//! Where a block that missed should come from. This file only decides.

use forebay_heap::{FreeRuns, Run, Side, Stitch};

use super::books::Books;
use super::policy::Sizes;
use super::survey::{Survey, Wait};
use super::windows::Edge;

/// The attempts of one miss, in order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Round {
    /// Disturbs no other thread or stream, and grows only within the slack.
    Gentle,
    /// Takes from any stream, behind events already recorded; moves pages; grows to the limit.
    Firm,
    /// Does whatever can still work.
    Last,
}

pub(super) enum Plan {
    /// Idle memory that is contiguous at home.
    Run(Run),
    /// Idle memory that is contiguous in a window.
    Window { address: u64, pieces: Vec<Run> },
    /// Idle memory and `growth` bytes of new pages. Unless they are neighbours already, they are mapped
    /// side by side: against the `edge` of a window, or else in a new one.
    Pages { stitch: Stitch, growth: u64, edge: Option<Edge> },
    /// A new chunk with this many usable bytes.
    Chunk(u64),
}

impl Plan {
    /// The idle memory that the plan takes, for a block of `len`.
    pub(super) fn idle_runs(&self, len: u64) -> FreeRuns {
        match self {
            Plan::Run(run) => [*run].into_iter().collect(),
            Plan::Window { pieces, .. } => pieces.iter().copied().collect(),
            Plan::Pages { stitch, edge, .. } => {
                let mapped = edge.iter().flat_map(|edge| edge.pieces.iter().copied());
                mapped.chain(pieces_to_map(stitch, edge.as_ref(), len)).collect()
            }
            Plan::Chunk(_) => FreeRuns::default(),
        }
    }
}

/// What `stitch` adds to a block of `len`. Any surplus is cut from the block's back.
pub(super) fn pieces_to_map(stitch: &Stitch, edge: Option<&Edge>, len: u64) -> Vec<Run> {
    stitch.pieces(len - edge.filter(|edge| edge.side == Side::Back).map_or(0, Edge::len))
}

pub(super) struct Planner<'a> {
    pub(super) books: &'a Books,
    pub(super) survey: &'a Survey<'a>,
    pub(super) sizes: Sizes,
    pub(super) len: u64,
    /// What to take beyond `len` from a run that has more and needs no wait.
    pub(super) extra: u64,
    pub(super) reserved: u64,
    /// The growth that the slack allows, and that the limit allows.
    pub(super) slack: u64,
    pub(super) room: u64,
}

impl Planner<'_> {
    pub(super) fn plan(&self, round: Round) -> Option<Plan> {
        let ready = self.survey.free(Wait::None, 0);
        if let Some(plan) = self.reuse(&ready, self.extra) {
            return Some(plan);
        }
        let wait = match round {
            Round::Gentle => return self.grow(&ready, self.slack.min(self.room), true),
            Round::Firm => Wait::Recorded,
            Round::Last => Wait::Late,
        };
        // Memory that was freed long ago keeps the two streams furthest apart, so it is tried first.
        let (mut free, mut waits) = (ready.clone(), 0);
        while waits < self.survey.count_pending(wait) {
            waits = (waits * 2).max(1);
            free = self.survey.free(wait, waits);
            if let Some(plan) = self.reuse(&free, 0) {
                return Some(plan);
            }
        }
        let is_last = round == Round::Last;
        let stitched = |free: &FreeRuns, room: u64| self.stitch(free, room, is_last);
        (waits > 0)
            .then(|| stitched(&ready, 0))
            .flatten()
            .or_else(|| stitched(&free, self.room))
            .or_else(|| self.grow(&ready, self.room, !is_last))
            .or_else(|| self.chunk(self.room, false).filter(|_| is_last))
    }

    fn reuse(&self, free: &FreeRuns, extra: u64) -> Option<Plan> {
        if let Some(run) = free.best_fit(self.len) {
            return Some(Plan::Run(run.first(self.len.saturating_add(extra))));
        }
        self.books.windows.find(free, self.len).map(|(address, pieces)| Plan::Window { address, pieces })
    }

    fn stitch(&self, free: &FreeRuns, room: u64, at_any_price: bool) -> Option<Plan> {
        let (stitch, gathered, growth) = self.gather(free, self.len, None);
        let saved = gathered.saturating_sub(self.books.backing.extendable(free, self.len).len());
        if gathered == 0 || growth > room || !(at_any_price || self.sizes.is_worth_stitching(saved)) {
            return None;
        }
        let from_edge = |edge: Edge| {
            let flush = if edge.side == Side::Front { Side::Back } else { Side::Front };
            let (stitch, _, needed) =
                self.gather(&free.without(edge.pieces.iter().copied()), self.len - edge.len(), Some(flush));
            (needed <= growth.max(self.slack.min(room))).then_some(Plan::Pages {
                stitch,
                growth: needed,
                edge: Some(edge),
            })
        };
        // Both end pages of the added part can stick out beyond the block.
        let edge = self.books.windows.longest_edge(free, self.len, self.len + 2 * self.sizes.largest_page());
        edge.filter(|edge| self.sizes.is_worth_extending(edge.len(), self.len))
            .and_then(from_edge)
            .or(Some(Plan::Pages { stitch, growth, edge: None }))
    }

    /// A stitch for `len`, the bytes that it gathers, and the growth that completes it.
    fn gather(&self, free: &FreeRuns, len: u64, flush: Option<Side>) -> (Stitch, u64, u64) {
        let stitch = Stitch::plan(free, &self.books.backing.pages, len, flush);
        let gathered = stitch.gathered().min(len);
        (stitch, gathered, (len - gathered).next_multiple_of(self.sizes.grain))
    }

    fn grow(&self, free: &FreeRuns, room: u64, ahead: bool) -> Option<Plan> {
        if !self.sizes.moves_pages {
            return self.chunk(room, ahead);
        }
        let lead = self.books.backing.extendable(free, self.len);
        let needed = (self.len - lead.len()).next_multiple_of(self.sizes.grain);
        let growth = needed.max(self.sizes.whole_grains(self.step(ahead).min(self.slack).min(room)));
        (growth <= room).then(|| Plan::Pages { stitch: Stitch::starting_with(lead), growth, edge: None })
    }

    fn chunk(&self, room: u64, ahead: bool) -> Option<Plan> {
        self.books
            .backing
            .chunk_len(self.len, self.step(ahead), self.room)
            .filter(|_| self.len <= room)
            .map(Plan::Chunk)
    }

    /// All of a growth goes to the stream that asked.
    fn step(&self, ahead: bool) -> u64 {
        if ahead { self.sizes.growth_step(self.reserved).min(self.extra) } else { 0 }
    }
}
