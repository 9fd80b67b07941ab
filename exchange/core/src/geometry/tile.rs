//! Boxes of the global array, and the usual ways to cut it up.

use std::ops::Range;

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use crate::error::require;
use crate::{Error, Result};

/// The most axes that an array has. A copy takes 15, of which an element's bytes need some.
pub const MOST_AXES: usize = 12;

pub(crate) type PerAxis<T> = SmallVec<T, 3>;

/// A box of the global array that one rank holds, packed in some order of its axes. It may be empty.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tile {
    ranges: PerAxis<Range<usize>>,
    order: PerAxis<usize>,
}

impl Tile {
    /// These global indices on each axis, with the last axis fastest in memory.
    pub fn new(ranges: &[Range<usize>]) -> Self {
        Self { ranges: ranges.iter().cloned().collect(), order: (0..ranges.len()).collect() }
    }

    /// The same box, whose axes lie in memory in this order, slowest first.
    pub fn ordered(self, order: &[usize]) -> Self {
        Self { order: order.into(), ..self }
    }

    /// The share of `rank` when axis `i` is cut into `grid[i]` parts. Ranks count fastest along the last axis.
    /// Parts differ by at most one index, and are empty where an axis has too few.
    pub fn of_grid(shape: &[usize], grid: &[usize], rank: usize) -> Result<Self> {
        require!(shape.len() == grid.len(), "the grid {grid:?} does not suit the shape {shape:?}");
        require!(rank < product(grid.iter().copied())?, "the grid {grid:?} has no rank {rank}");
        let (mut ranges, mut rest) = (PerAxis::new(), rank);
        for (&len, &parts) in shape.iter().zip(grid).rev() {
            let start = |part: usize| part * (len / parts) + part.min(len % parts);
            ranges.insert(0, start(rest % parts)..start(rest % parts + 1));
            rest /= parts;
        }
        Ok(Self::new(&ranges))
    }

    /// The share of `rank` when only `axis` is cut.
    pub fn slab(shape: &[usize], axis: usize, ranks: usize, rank: usize) -> Result<Self> {
        require!(axis < shape.len(), "the shape {shape:?} has no axis {axis}");
        Self::cut(shape, |cut| cut == axis, ranks, rank)
    }

    /// The share of `rank` when all axes but `axis` are cut. That one is the fastest in memory.
    pub fn pencil(shape: &[usize], axis: usize, ranks: usize, rank: usize) -> Result<Self> {
        require!(axis < shape.len(), "the shape {shape:?} has no axis {axis}");
        let order: PerAxis<usize> = (axis + 1..shape.len()).chain(0..=axis).collect();
        Ok(Self::cut(shape, |cut| cut != axis, ranks, rank)?.ordered(&order))
    }

    /// The share of `rank` when all axes are cut, into boxes that are near to cubes.
    pub fn brick(shape: &[usize], ranks: usize, rank: usize) -> Result<Self> {
        Self::cut(shape, |_| true, ranks, rank)
    }

    /// Gives each prime factor of `ranks`, largest first, to the axis whose parts are then longest.
    fn cut(shape: &[usize], may_cut: impl Fn(usize) -> bool, ranks: usize, rank: usize) -> Result<Self> {
        require!(rank < ranks && ranks <= i32::MAX as usize, "there is no rank {rank} of {ranks}");
        let mut grid = vec![1; shape.len()];
        for factor in prime_factors(ranks).into_iter().rev() {
            let axes = (0..shape.len()).rev().filter(|&axis| may_cut(axis));
            let longest = axes.max_by_key(|&axis| shape[axis] / grid[axis]);
            grid[longest.ok_or_else(|| Error::invalid(format!("{shape:?} has no axis to cut")))?] *= factor;
        }
        Self::of_grid(shape, &grid, rank)
    }

    /// Its global indices on each axis.
    pub fn ranges(&self) -> &[Range<usize>] {
        &self.ranges
    }

    /// Its axes as they lie in memory, slowest first.
    pub fn order(&self) -> &[usize] {
        &self.order
    }

    /// The number of elements, or `usize::MAX` if that overflows.
    pub fn len(&self) -> usize {
        self.ranges.iter().map(Range::len).fold(1, usize::saturating_mul)
    }

    /// Whether there are no elements.
    pub fn is_empty(&self) -> bool {
        self.ranges.iter().any(Range::is_empty)
    }

    pub(super) fn validate(&self, shape: &[usize]) -> Result<()> {
        let Self { ranges, order } = self;
        require!((1..=MOST_AXES).contains(&shape.len()), "an array has 1 to {MOST_AXES} axes, not {shape:?}");
        let fits = |(range, &len): (&Range<usize>, &usize)| range.start <= range.end && range.end <= len;
        require!(
            ranges.len() == shape.len() && ranges.iter().zip(shape).all(fits),
            "the box {ranges:?} is not within the shape {shape:?}"
        );
        require!(
            order.len() == shape.len() && (0..shape.len()).all(|axis| order.contains(&axis)),
            "{order:?} is not an order of {} axes",
            shape.len()
        );
        Ok(())
    }

    pub(super) fn shared_with(&self, other: &Tile) -> Option<PerAxis<Range<usize>>> {
        self.ranges.iter().zip(&other.ranges).map(|(a, b)| overlap(a, b)).collect()
    }
}

pub(super) fn overlap(a: &Range<usize>, b: &Range<usize>) -> Option<Range<usize>> {
    Some(a.start.max(b.start)..a.end.min(b.end)).filter(|range| !range.is_empty())
}

/// It leaves room for the sums that halos and offsets need.
pub(super) fn product(factors: impl Iterator<Item = usize> + Clone) -> Result<usize> {
    const MOST: usize = usize::MAX / 8;
    let bound = factors.clone().map(|factor| factor.max(1)).fold(1, usize::saturating_mul);
    require!(bound <= MOST, "the size of {:?} overflows", factors.collect::<Vec<_>>());
    Ok(factors.product())
}

fn prime_factors(mut number: usize) -> Vec<usize> {
    let (mut factors, mut divisor) = (Vec::new(), 2);
    while number > 1 {
        match number % divisor {
            0 => {
                factors.push(divisor);
                number /= divisor;
            }
            _ if divisor * divisor > number => divisor = number,
            _ => divisor += 1,
        }
    }
    factors
}
