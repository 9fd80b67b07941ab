//! Backtracking search for a lower packing of a small problem.
//!
//! In a packing where nothing can sink further, each span lies on the floor or on another. So the
//! search builds upwards, and asks of one span at a time: does it lie on what is placed, or not?

use std::cmp::Reverse;

use super::problem::{Packing, Problem, Span};

/// Each level of the recursion has its own list of spans, so this bounds the stack and the memory.
const MOST_SPANS: usize = 1000;
/// Steps are sections visited. Those for the least height come first, as it is often reachable.
const STEPS_FOR_LEAST_HEIGHT: u64 = 500_000_000;
const STEPS_FOR_OTHER_HEIGHTS: u64 = 80_000_000;
const MOST_STEPS: u64 = 1_000_000_000;
/// The work of copying and sorting one span.
const STEPS_PER_SPAN: usize = 16;
const DEAD_ENDS_BEFORE_RESTART: u64 = 100;

/// Tries the least height, and then bisects between what failed and what is known.
pub fn improve(problem: &Problem, mut best: Packing) -> Packing {
    if problem.spans.len() > MOST_SPANS {
        return best;
    }
    let mut search = Search::new(problem);
    let mut lowest_untried = problem.least_height;
    while lowest_untried < best.height && search.steps < MOST_STEPS {
        let (ceiling, steps) = match search.steps {
            0 => (lowest_untried, STEPS_FOR_LEAST_HEIGHT),
            _ => (lowest_untried.midpoint(best.height), STEPS_FOR_OTHER_HEIGHTS),
        };
        match search.pack_under(ceiling, steps) {
            Some(packing) => best = packing,
            None => lowest_untried = ceiling + 1,
        }
    }
    best
}

#[derive(Clone, Copy)]
struct Unplaced {
    span: Span,
    index: u32,
    /// The top of the placed spans under it.
    rest: u64,
    /// It does not lie at `rest`, so it waits for another span to raise that.
    is_barred: bool,
}

#[derive(Clone, Copy, Default)]
struct Section {
    /// Bytes still to place.
    load: u64,
    /// The least `rest` of a span here that is not barred.
    floor: u64,
    /// The spans that might lie on `floor`.
    choices: u32,
    /// One of them can be placed now.
    is_ready: bool,
}

struct Search<'a> {
    spans: &'a [Span],
    ceiling: u64,
    offsets: Vec<u64>,
    /// For each span. Among the choices for a section, the greatest is tried first.
    urgencies: Vec<u128>,
    /// Scratch space of [`Self::choose`].
    sections: Vec<Section>,
    /// How often each section has overflowed. It outlasts restarts, which turn to the hard part first.
    blame: Vec<u64>,
    restarts: u64,
    dead_ends_left: u64,
    steps: u64,
    last_step: u64,
}

impl<'a> Search<'a> {
    fn new(Problem { spans, sections, .. }: &'a Problem) -> Self {
        Search {
            spans,
            ceiling: 0,
            offsets: vec![0; spans.len()],
            urgencies: Vec::new(),
            sections: vec![Section::default(); *sections as usize],
            blame: vec![1; *sections as usize],
            restarts: 0,
            dead_ends_left: 0,
            steps: 0,
            last_step: 0,
        }
    }

    fn pack_under(&mut self, ceiling: u64, steps: u64) -> Option<Packing> {
        (self.ceiling, self.last_step) = (ceiling, self.steps + steps);
        let unplaced = |(index, &span)| Unplaced { span, index, rest: 0, is_barred: false };
        while self.steps < self.last_step {
            self.restart();
            if self.place_all(&mut (0..).zip(self.spans).map(unplaced).collect::<Vec<_>>()) {
                let height = self.offsets.iter().zip(self.spans).map(|(at, span)| at + span.bytes).max()?;
                return Some(Packing { offsets: self.offsets.clone(), height });
            }
            if self.dead_ends_left > 0 {
                break; // Every branch was tried, or the steps are spent.
            }
        }
        None
    }

    /// An early mistake is costly to undo, so many short tries in varied orders beat one long one.
    fn restart(&mut self) {
        self.restarts += 1;
        self.dead_ends_left = DEAD_ENDS_BEFORE_RESTART << (self.restarts.trailing_zeros() / 2);
        let urgency = |(index, span): (u64, &Span)| {
            let (length, bytes) = (u128::from(span.end - span.first), u128::from(span.bytes));
            let noise = ((index + 1) * self.restarts).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 54;
            [bytes, length * bytes, length][self.restarts as usize % 3] * u128::from(1024 + noise)
        };
        self.urgencies = (0..).zip(self.spans).map(urgency).collect();
    }

    /// `unplaced` is in order of `first`. Groups that share no section are solved apart, so that a dead
    /// end in one never tries the other's alternatives.
    fn place_all(&mut self, unplaced: &mut [Unplaced]) -> bool {
        let mut end = 0;
        let is_joined = |this: &Unplaced, next: &Unplaced| {
            end = end.max(this.span.end);
            next.span.first < end
        };
        let mut groups: Vec<_> = unplaced.chunk_by_mut(is_joined).collect();
        let blame = |member: &Unplaced| self.blame[member.span.first as usize];
        groups.sort_by_cached_key(|group| Reverse(group.iter().map(blame).max()));
        groups.into_iter().all(|group| self.place_group(group))
    }

    fn place_group(&mut self, group: &mut [Unplaced]) -> bool {
        while self.dead_ends_left > 0 && self.steps < self.last_step {
            let Some(position) = self.choose(group) else {
                self.dead_ends_left -= 1;
                break;
            };
            let mut others = group.to_vec();
            let Unplaced { span, index, rest, .. } = others.remove(position);
            let top = rest + span.bytes;
            for other in others.iter_mut().filter(|other| other.span.meets(&span) && other.rest < top) {
                (other.rest, other.is_barred) = (top, false);
            }
            self.offsets[index as usize] = rest;
            if self.place_all(&mut others) {
                return true;
            }
            // A twin would fail in the same way.
            let shape = |span: Span| (span.first, span.end, span.bytes);
            group.iter_mut().for_each(|member| member.is_barred |= shape(member.span) == shape(span));
        }
        false
    }

    /// The position of the next span to decide on, or `None` at a dead end.
    fn choose(&mut self, group: &[Unplaced]) -> Option<usize> {
        let extent = group[0].span.first as usize..group.iter().map(|member| member.span.end).max()? as usize;
        self.sections[extent.clone()].fill(Section::default());
        self.weigh(group)?;

        let mut ready = Vec::new();
        for (position, member) in group.iter().enumerate().filter(|(_, member)| !member.is_barred) {
            let sections = &mut self.sections[member.span.sections()];
            // Otherwise a span that rests lower might still go under it.
            let is_ready = sections.iter().all(|section| section.floor == member.rest);
            for section in sections {
                section.choices += u32::from(section.floor == member.rest);
                section.is_ready |= is_ready;
            }
            ready.extend(is_ready.then_some(position));
        }
        // Few choices count for most, then blame. With room to spare, a gap is one more choice.
        let tightest = extent.filter(|&at| self.sections[at].is_ready).max_by_key(|&at| {
            let Section { load, floor, choices, .. } = self.sections[at];
            let choices = u64::from(choices) + u64::from(load < self.ceiling - floor);
            (self.blame[at] << 32) / choices.pow(4)
        })?;
        ready.retain(|&position| group[position].span.sections().contains(&tightest));
        ready.into_iter().max_by_key(|&position| self.urgencies[group[position].index as usize])
    }

    /// Fills in each section's load and floor. `None` if at some height the spans that cannot lie any
    /// lower are too much for the room above it.
    fn weigh(&mut self, group: &[Unplaced]) -> Option<()> {
        let mut by_height = Vec::with_capacity(group.len());
        for member in group {
            self.steps += (member.span.sections().len() + STEPS_PER_SPAN) as u64;
            let mut lowest = member.rest;
            if member.is_barred {
                self.steps += group.len() as u64;
                let props = group.iter().filter(|it| it.index != member.index && it.span.meets(&member.span));
                lowest = props.map(|prop| prop.rest + prop.span.bytes).min()?.max(lowest + 1);
            }
            by_height.push((lowest, member));
        }
        by_height.sort_by_key(|&(lowest, _)| Reverse(lowest));
        for (lowest, member) in by_height {
            let (room, mut heaviest) = (self.ceiling.saturating_sub(lowest), 0);
            for section in &mut self.sections[member.span.sections()] {
                section.load += member.span.bytes;
                heaviest = heaviest.max(section.load);
                if !member.is_barred {
                    section.floor = lowest;
                }
            }
            if heaviest > room {
                member
                    .span
                    .sections()
                    .for_each(|at| self.blame[at] += u64::from(self.sections[at].load > room));
                return None;
            }
        }
        Some(())
    }
}
