//! The orders in which greedy passes are tried. The lowest packing wins.

use std::cmp::Reverse;

use super::Effort;
use super::problem::{Packing, Problem, Span};
use super::skyline;
use super::waiting::Waiting;

/// Largest area, earliest start, longest life. Each is the best on some loads.
const URGENCIES: [fn(&Span) -> u128; 3] = [
    |span| u128::from(span.end - span.first) * u128::from(span.bytes),
    |span| (u128::from(!span.first) << 64) | u128::from(span.end),
    |span| (u128::from(span.end - span.first) << 64) | u128::from(span.bytes),
];
const QUICK_PASSES: usize = 2;
const THOROUGH_PASSES: usize = 1000;
/// No pass beyond the quick ones starts after this much work.
const THOROUGH_STEPS: u64 = 300_000_000;

pub fn pack(problem: &Problem, effort: Effort) -> Packing {
    let (passes, steps) = match effort {
        Effort::Quick => (QUICK_PASSES, 0),
        Effort::Thorough => (THOROUGH_PASSES, THOROUGH_STEPS),
    };
    let mut waiting = Waiting::new(&problem.spans);
    let mut order = by_urgency(problem, URGENCIES[0]);
    let mut best = skyline::pack(problem, &mut waiting, &order);
    // What `order` gave, where that was no improvement.
    let mut setback = None;
    for pass in 1..passes {
        if best.height == problem.least_height || (pass >= QUICK_PASSES && waiting.steps >= steps) {
            break;
        }
        let next = match URGENCIES.get(pass) {
            Some(&urgency) => by_urgency(problem, urgency),
            None => {
                let goal = problem.least_height.midpoint(best.height);
                promote_above(goal, problem, &order, setback.as_ref().unwrap_or(&best))
            }
        };
        let packing = skyline::pack(problem, &mut waiting, &next);
        if packing.height < best.height {
            (order, best, setback) = (next, packing, None);
        } else if pass >= URGENCIES.len() {
            // Going on from a worse order is what gets the passes out of a local minimum.
            (order, setback) = (next, Some(packing));
        }
    }
    best
}

fn by_urgency(problem: &Problem, urgency: fn(&Span) -> u128) -> Vec<u32> {
    let mut order: Vec<u32> = (0..problem.spans.len() as u32).collect();
    order.sort_by_cached_key(|&index| Reverse(urgency(&problem.spans[index as usize])));
    order
}

/// Moves each span that `packing` left reaching above `goal` halfway to the front of `order`.
fn promote_above(goal: u64, problem: &Problem, order: &[u32], packing: &Packing) -> Vec<u32> {
    let top = |index: u32| packing.offsets[index as usize] + problem.spans[index as usize].bytes;
    let new_rank = |rank: u32, index| if top(index) > goal { rank / 2 } else { rank + 1 };
    let mut ranked: Vec<_> = (0..).zip(order).map(|(rank, &index)| (new_rank(rank, index), index)).collect();
    ranked.sort_by_key(|&(rank, _)| rank);
    ranked.into_iter().map(|(_, index)| index).collect()
}
