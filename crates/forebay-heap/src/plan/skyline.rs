//! One greedy pass: fill the valleys of what is placed, from the bottom up.

use super::problem::{Packing, Problem};
use super::waiting::Waiting;

/// Sections over which what is placed has one height.
#[derive(Clone, Copy)]
struct Ledge {
    first: u32,
    end: u32,
    height: u64,
}

/// Each valley takes the span that comes first in `order` among those that fit its width. A valley
/// that none fits is given up, and rises to its lower neighbour.
pub fn pack(problem: &Problem, waiting: &mut Waiting<'_>, order: &[u32]) -> Packing {
    waiting.refill(order);
    let mut packing = Packing { offsets: vec![0; order.len()], height: 0 };
    // The skyline is `behind`, whose heights fall, and then `ahead` from its top.
    let mut behind: Vec<Ledge> = Vec::new();
    let mut ahead = vec![Ledge { first: 0, end: problem.sections, height: 0 }];
    while let Some(mut ledge) = ahead.pop() {
        while let Some(level) = ahead.pop_if(|next| next.height == ledge.height) {
            ledge.end = level.end;
        }
        if ahead.last().is_some_and(|next| next.height < ledge.height) {
            behind.push(ledge);
            continue;
        }
        if let Some(rank) = waiting.take_within(ledge.first, ledge.end) {
            let index = order[rank] as usize;
            let span = problem.spans[index];
            let top = Ledge { first: span.first, end: span.end, height: ledge.height + span.bytes };
            packing.offsets[index] = ledge.height;
            packing.height = packing.height.max(top.height);
            let parts = [Ledge { first: span.end, ..ledge }, top, Ledge { end: span.first, ..ledge }];
            ahead.extend(parts.into_iter().filter(|part| part.first < part.end));
        } else if let Some(height) =
            behind.last().into_iter().chain(ahead.last()).map(|side| side.height).min()
        {
            ahead.push(Ledge { height, ..ledge });
        }
        ahead.extend(behind.pop());
    }
    packing
}
