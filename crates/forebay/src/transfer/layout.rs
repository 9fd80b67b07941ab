//! Strided boxes of elements, and copies between them.

use std::ops::Range;

use forebay_hal::{Axis, MOST_AXES, ShapedCopy, Unit};
use smallvec::SmallVec;

use super::{Destination, Source};
use crate::{Error, Pod, Result, Stream};

const OPERATION: &str = "copy a box";

/// Where the elements of an N-dimensional box lie in a buffer or slice. Everything counts in elements.
///
/// ```
/// use forebay::{Device, Layout};
///
/// let stream = Device::best()?.stream()?;
/// let triples = [1.0f64, 2.0, 3.0, 4.0, 5.0, 6.0]; // xyz of two atoms
/// let mut separate = stream.alloc::<f32>(6)?; // all x, all y, all z
/// let by_atom = Layout::row_major(&[3, 2]).permuted(&[1, 0])?;
/// stream.copy_shaped(&mut separate, &by_atom, &triples, &Layout::row_major(&[2, 3]))?;
/// assert_eq!(stream.download(&separate)?, [1.0, 4.0, 2.0, 5.0, 3.0, 6.0]);
/// # Ok::<(), forebay::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Layout {
    offset: usize,
    /// The extent and stride of each axis. Arithmetic on them saturates, which puts the box out of bounds.
    axes: SmallVec<(usize, usize), 4>,
}

impl Layout {
    /// Packed, with the last axis fastest, as in C.
    pub fn row_major(extents: &[usize]) -> Self {
        let mut layout = Self::packed(extents.iter().rev());
        layout.axes.reverse();
        layout
    }

    /// Packed, with the first axis fastest, as in Fortran.
    pub fn column_major(extents: &[usize]) -> Self {
        Self::packed(extents.iter())
    }

    fn packed<'a>(fastest_first: impl Iterator<Item = &'a usize>) -> Self {
        let axes = fastest_first
            .scan(1usize, |stride, &len| Some((len, std::mem::replace(stride, stride.saturating_mul(len)))));
        Self { offset: 0, axes: axes.collect() }
    }

    /// With any strides. In a source, a stride of zero repeats an element.
    pub fn strided(extents: &[usize], strides: &[usize]) -> Result<Self> {
        if extents.len() != strides.len() {
            return Err(Error::invalid(
                "make a layout",
                format!("{} extents and {} strides", extents.len(), strides.len()),
            ));
        }
        Ok(Self { offset: 0, axes: extents.iter().copied().zip(strides.iter().copied()).collect() })
    }

    /// The same elements, where axis `i` is the former axis `order[i]`, as NumPy's `transpose` has it.
    pub fn permuted(&self, order: &[usize]) -> Result<Self> {
        let mut sorted = order.to_vec();
        sorted.sort_unstable();
        if !sorted.into_iter().eq(0..self.axes.len()) {
            return Err(Error::invalid(
                "permute a layout",
                format!("{order:?} is not an order of {} axes", self.axes.len()),
            ));
        }
        Ok(Self { offset: self.offset, axes: order.iter().map(|&axis| self.axes[axis]).collect() })
    }

    /// The part of the box with one range of indices on each axis.
    pub fn within(&self, ranges: &[Range<usize>]) -> Result<Self> {
        if ranges.len() != self.axes.len() {
            return Err(Error::invalid(
                "narrow a layout",
                format!("{} ranges for {} axes", ranges.len(), self.axes.len()),
            ));
        }
        let mut part = self.clone();
        for (&Range { start, end }, (len, stride)) in ranges.iter().zip(&mut part.axes) {
            if start > end || end > *len {
                return Err(Error::OutOfBounds { start, end, len: *len });
            }
            (*len, part.offset) = (end - start, part.offset.saturating_add(start.saturating_mul(*stride)));
        }
        Ok(part)
    }

    /// The number of indices on each axis.
    pub fn extents(&self) -> Vec<usize> {
        self.axes.iter().map(|&(len, _)| len).collect()
    }

    /// The box is not empty.
    fn require_within(&self, len: usize) -> Result<()> {
        let last = self
            .axes
            .iter()
            .fold(self.offset, |last, &(len, stride)| last.saturating_add((len - 1).saturating_mul(stride)));
        if last < len {
            Ok(())
        } else {
            Err(Error::OutOfBounds { start: self.offset, end: last.saturating_add(1), len })
        }
    }

    /// Each stride must step past all that smaller strides reach. The box is within bounds.
    fn require_distinct_elements(&self) -> Result<()> {
        let mut axes: SmallVec<_, 4> = self.axes.iter().filter(|&&(len, _)| len > 1).collect();
        axes.sort_unstable_by_key(|&&(_, stride)| stride);
        let reach = axes
            .into_iter()
            .try_fold(0, |reach, &(len, stride)| (stride > reach).then(|| reach + (len - 1) * stride));
        reach.map(drop).ok_or_else(|| {
            Error::invalid(OPERATION, format!("the destination's axes overlap or interleave: {self:?}"))
        })
    }
}

mod sealed {
    pub trait Converts<D> {
        const UNIT: forebay_hal::Unit;
    }
}

/// An element type that a shaped copy can turn into `D`: any type into itself, and `f32` and `f64` into each other.
pub trait ConvertTo<D>: Pod + sealed::Converts<D> {}

impl<S: Pod + sealed::Converts<D>, D> ConvertTo<D> for S {}

impl<T> sealed::Converts<T> for T {
    const UNIT: Unit = Unit::Bytes(size_of::<T>() as u64);
}

impl sealed::Converts<f64> for f32 {
    const UNIT: Unit = Unit::Widen;
}

impl sealed::Converts<f32> for f64 {
    const UNIT: Unit = Unit::Narrow;
}

impl Stream {
    /// Copies a box between two layouts with the same extents, and converts its elements on the way.
    ///
    /// It blocks as [`copy`](Self::copy) does, and is finished with a host slice on return. Once axes that
    /// continue each other on both sides are joined, a box has at most 15 that are longer than one.
    pub fn copy_shaped<'a, D: Pod, S: ConvertTo<D>>(
        &self,
        destination: impl Into<Destination<'a, D>>,
        destination_layout: &Layout,
        source: impl Into<Source<'a, S>>,
        source_layout: &Layout,
    ) -> Result<()> {
        const { assert!(size_of::<D>() > 0, "elements must have a size") };
        let ((destination, to), (source, from)) =
            ((destination.into(), destination_layout), (source.into(), source_layout));
        let pairs = || to.axes.iter().zip(&from.axes);
        if to.axes.len() != from.axes.len() || pairs().any(|(to, from)| to.0 != from.0) {
            let (to, from) = (to.extents(), from.extents());
            return Err(Error::invalid(
                OPERATION,
                format!("the destination's extents are {to:?} and the source's {from:?}"),
            ));
        }
        if to.axes.iter().any(|&(len, _)| len == 0) {
            return Ok(());
        }
        to.require_within(destination.len)
            .and(from.require_within(source.len))
            .and_then(|()| to.require_distinct_elements())?;

        let (to_bytes, from_bytes) = (
            |elements: usize| (elements * size_of::<D>()) as u64,
            |elements: usize| (elements * size_of::<S>()) as u64,
        );
        let axes = pairs().filter(|(to, _)| to.0 > 1).map(|(to, from)| Axis {
            len: to.0 as u64,
            to: to_bytes(to.1),
            from: from_bytes(from.1),
        });
        let copy = ShapedCopy::new(
            destination.place.address + to_bytes(to.offset),
            source.place.address + from_bytes(from.offset),
            S::UNIT,
            axes,
        );
        // Splitting a copy can narrow its unit, which takes one more axis.
        if copy.axes().len() >= MOST_AXES {
            return Err(Error::invalid(
                OPERATION,
                format!("it has {} separate axes, and the most is {}", copy.axes().len(), MOST_AXES - 1),
            ));
        }
        // SAFETY: both boxes are in bounds, the borrows are disjoint, and no element is written twice.
        unsafe { self.transfer(destination.place, source.place, &copy) }
    }
}
