//! Lifetimes reduced to what decides a placement.

use std::ops::Range;

use super::Lifetime;

/// A buffer that needs room. A section is a stretch of time, and two spans share one exactly if
/// their buffers are ever live together.
#[derive(Clone, Copy)]
pub struct Span {
    pub first: u32,
    /// Past the last section, so above `first`.
    pub end: u32,
    /// Rounded up to the alignment, and not zero.
    pub bytes: u64,
    /// The index among the caller's buffers.
    pub buffer: u32,
}

impl Span {
    pub fn sections(&self) -> Range<usize> {
        self.first as usize..self.end as usize
    }

    pub fn meets(&self, other: &Span) -> bool {
        self.first < other.end && other.first < self.end
    }
}

pub struct Problem {
    /// In order of `first`.
    pub spans: Vec<Span>,
    pub sections: u32,
    pub peak_live_bytes: u64,
    /// The peak of the rounded sizes. No packing is lower.
    pub least_height: u64,
}

/// An offset for each span of a [`Problem`].
pub struct Packing {
    pub offsets: Vec<u64>,
    pub height: u64,
}

impl Problem {
    /// The sum of the rounded sizes must fit 64 bits.
    pub fn new(buffers: &[Lifetime], alignment: u64) -> Problem {
        let mut edges = Vec::with_capacity(2 * buffers.len());
        for (index, buffer) in (0u32..).zip(buffers) {
            if buffer.bytes > 0 && buffer.lower < buffer.upper {
                edges.extend([(buffer.lower, true, index), (buffer.upper, false, index)]);
            }
        }
        edges.sort_by_key(|&(time, begins, _)| (u128::from(time) << 1) | u128::from(begins));

        let spans = Vec::with_capacity(buffers.len());
        let mut problem = Problem { spans, sections: 0, peak_live_bytes: 0, least_height: 0 };
        let mut span_of = vec![0; buffers.len()];
        let (mut live, mut rounded_live, mut is_growing) = (0, 0, false);
        for (_, begins, buffer) in edges {
            let asked = buffers[buffer as usize].bytes;
            let bytes = asked.next_multiple_of(alignment);
            if begins {
                span_of[buffer as usize] = problem.spans.len();
                problem.spans.push(Span { first: problem.sections, end: 0, bytes, buffer });
                (live, rounded_live) = (live + asked, rounded_live + bytes);
                problem.peak_live_bytes = problem.peak_live_bytes.max(live);
                problem.least_height = problem.least_height.max(rounded_live);
            } else {
                // Only a moment whose live set is in no other's needs a section.
                problem.sections += u32::from(is_growing);
                problem.spans[span_of[buffer as usize]].end = problem.sections;
                (live, rounded_live) = (live - asked, rounded_live - bytes);
            }
            is_growing = begins;
        }
        problem
    }
}
