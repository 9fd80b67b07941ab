//! Where a block that missed should come from. This file only decides.

use forebay_heap::{FreeRuns, Run, Stitch};

use super::books::Books;
use super::policy::Sizes;
use super::survey::{Survey, Wait};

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
    /// Idle memory and `growth` bytes of new pages, mapped into a new window unless they are neighbours.
    Pages { stitch: Stitch, growth: u64 },
    /// A new chunk with this many usable bytes.
    Chunk(u64),
}

impl Plan {
    /// The idle memory that the plan takes, for a block of `len`.
    pub(super) fn idle_runs(&self, len: u64) -> FreeRuns {
        match self {
            Plan::Run(run) => [*run].into_iter().collect(),
            Plan::Window { pieces, .. } => pieces.iter().copied().collect(),
            Plan::Pages { stitch, .. } => stitch.pieces(len).into_iter().collect(),
            Plan::Chunk(_) => FreeRuns::default(),
        }
    }
}

pub(super) struct Planner<'a> {
    pub(super) books: &'a Books,
    pub(super) survey: &'a Survey<'a>,
    pub(super) sizes: Sizes,
    pub(super) len: u64,
    /// What to take beyond `len` from a run that has more.
    pub(super) extra: u64,
    pub(super) reserved: u64,
    /// The growth that the slack allows, and that the limit allows.
    pub(super) slack: u64,
    pub(super) room: u64,
}

impl Planner<'_> {
    pub(super) fn plan(&self, round: Round) -> Option<Plan> {
        let ready = self.survey.free(Wait::None, 0);
        if let Some(plan) = self.reuse(&ready) {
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
            if let Some(plan) = self.reuse(&free) {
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

    fn reuse(&self, free: &FreeRuns) -> Option<Plan> {
        if let Some(run) = free.best_fit(self.len) {
            return Some(Plan::Run(run.first(self.len.saturating_add(self.extra))));
        }
        self.books.windows.find(free, self.len).map(|(address, pieces)| Plan::Window { address, pieces })
    }

    fn stitch(&self, free: &FreeRuns, room: u64, at_any_price: bool) -> Option<Plan> {
        let stitch = Stitch::plan(free, &self.books.backing.pages, self.len);
        let gathered = stitch.gathered().min(self.len);
        let saved = gathered.saturating_sub(self.books.backing.extendable(free, self.len).len());
        let growth = (self.len - gathered).next_multiple_of(self.sizes.grain);
        let is_wanted = gathered > 0 && (at_any_price || self.sizes.is_worth_stitching(self.len, saved));
        (is_wanted && growth <= room).then_some(Plan::Pages { stitch, growth })
    }

    fn grow(&self, free: &FreeRuns, room: u64, ahead: bool) -> Option<Plan> {
        if !self.sizes.moves_pages {
            return self.chunk(room, ahead);
        }
        let lead = self.books.backing.extendable(free, self.len);
        let needed = (self.len - lead.len()).next_multiple_of(self.sizes.grain);
        let step = if ahead { self.sizes.growth_step(self.reserved) } else { 0 };
        let growth = needed.max(self.sizes.whole_grains(step.min(self.slack).min(room)));
        (growth <= room).then(|| Plan::Pages { stitch: Stitch::starting_with(lead), growth })
    }

    fn chunk(&self, room: u64, ahead: bool) -> Option<Plan> {
        let padding = self.books.backing.chunk_padding();
        let (room, half_of_all_room) = (room.checked_sub(padding)?, (self.room - padding) / 2);
        let step = if ahead { self.sizes.growth_step(self.reserved).min(half_of_all_room) } else { 0 };
        (self.len <= room).then(|| Plan::Chunk(self.len.max(self.sizes.whole_grains(step))))
    }
}
