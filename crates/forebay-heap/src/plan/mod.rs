//! Offsets in one block for buffers whose lifetimes are known beforehand.

mod greedy;
mod problem;
mod search;
mod skyline;
mod waiting;

use std::fmt;

use self::problem::Problem;

/// A buffer that is live from `lower` up to, not including, `upper`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Lifetime {
    /// The first moment at which it is live, in any unit.
    pub lower: u64,
    /// The first moment at which it is no longer live.
    pub upper: u64,
    /// Its size.
    pub bytes: u64,
}

/// How much work [`plan`] may do. Work is counted in steps, so a result never depends on the clock.
#[derive(Clone, Copy, Debug)]
pub enum Effort {
    /// Two greedy passes: microseconds for a batch's buffers.
    Quick,
    /// Up to some seconds of search after those. Never worse than `Quick`.
    Thorough,
}

/// Where each buffer goes. Two that are ever live together share no byte.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Placement {
    /// One for each buffer, in the order given. Zero for a buffer that is empty or never live.
    pub offsets: Vec<u64>,
    /// The largest offset plus size. It covers buffers that are never live, too.
    pub planned_bytes: u64,
    /// The most bytes that are live at once, without padding. No placement needs fewer.
    pub peak_live_bytes: u64,
}

impl Placement {
    /// The most buffers that [`plan`] takes.
    pub const MOST_BUFFERS: usize = 2_000_000;
}

/// Why [`plan`] refused. An `index` counts the buffers from zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "each variant describes its fields")]
pub enum PlanError {
    /// The buffer at `index` has `lower` above `upper`.
    EndsBeforeStart { index: usize, lower: u64, upper: u64 },
    /// The sizes up to that at `index`, each rounded up to the alignment, sum to 2^64 or more.
    SizesOverflow { index: usize },
    /// There are `count` buffers, which is over [`Placement::MOST_BUFFERS`].
    TooManyBuffers { count: usize },
    /// The `alignment` is not a power of two.
    BadAlignment { alignment: u64 },
}

impl fmt::Display for PlanError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::EndsBeforeStart { index, lower, upper } => {
                write!(f, "buffer {index} ends before it starts: lower {lower} is above upper {upper}")
            }
            Self::SizesOverflow { index } => {
                write!(f, "the sum of the aligned sizes overflows 64 bits at buffer {index}")
            }
            Self::TooManyBuffers { count } => {
                let limit = Placement::MOST_BUFFERS;
                write!(f, "{count} buffers are over the limit of {limit}; plan them in parts")
            }
            Self::BadAlignment { alignment } => write!(f, "the alignment {alignment} is not a power of two"),
        }
    }
}

impl std::error::Error for PlanError {}

/// Places buffers at multiples of `alignment`, in as few bytes as `effort` finds.
///
/// ```
/// use forebay_heap::{Effort, Lifetime, plan};
///
/// let chain = [0, 1, 2].map(|step| Lifetime { lower: step, upper: step + 2, bytes: 256 });
/// let placement = plan(&chain, 256, Effort::Quick)?;
/// assert_eq!(placement.planned_bytes, 512);
/// assert_eq!(placement.offsets[0], placement.offsets[2]);
/// # Ok::<(), forebay_heap::PlanError>(())
/// ```
pub fn plan(buffers: &[Lifetime], alignment: u64, effort: Effort) -> Result<Placement, PlanError> {
    check(buffers, alignment)?;
    let problem = Problem::new(buffers, alignment);
    let packing = match effort {
        Effort::Quick => greedy::pack(&problem, effort),
        Effort::Thorough => search::improve(&problem, greedy::pack(&problem, effort)),
    };
    let mut offsets = vec![0; buffers.len()];
    for (span, offset) in problem.spans.iter().zip(packing.offsets) {
        offsets[span.buffer as usize] = offset;
    }
    let ends = buffers.iter().zip(&offsets).map(|(buffer, offset)| offset + buffer.bytes);
    Ok(Placement {
        planned_bytes: ends.max().unwrap_or(0),
        offsets,
        peak_live_bytes: problem.peak_live_bytes,
    })
}

/// Every height in a packing is a sum of distinct sizes, so none overflows after this.
fn check(buffers: &[Lifetime], alignment: u64) -> Result<(), PlanError> {
    if !alignment.is_power_of_two() {
        return Err(PlanError::BadAlignment { alignment });
    }
    if buffers.len() > Placement::MOST_BUFFERS {
        return Err(PlanError::TooManyBuffers { count: buffers.len() });
    }
    let mut total = 0u64;
    for (index, &Lifetime { lower, upper, bytes }) in buffers.iter().enumerate() {
        if lower > upper {
            return Err(PlanError::EndsBeforeStart { index, lower, upper });
        }
        let sum = bytes.checked_next_multiple_of(alignment).and_then(|bytes| total.checked_add(bytes));
        total = sum.ok_or(PlanError::SizesOverflow { index })?;
    }
    Ok(())
}
