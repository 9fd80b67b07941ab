//! The shape and strides of an array.

use std::ops::Range;

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use smallvec::SmallVec;

pub(crate) type Extents = SmallVec<usize, 4>;
pub(crate) type Strides = SmallVec<isize, 4>;

/// Where the elements of an array lie. Strides are in bytes.
#[derive(Clone)]
pub(crate) struct Placement {
    /// That of the first element, which is not the lowest if a stride is negative.
    pub(crate) address: u64,
    pub(crate) shape: Extents,
    pub(crate) strides: Strides,
    pub(crate) element_bytes: usize,
}

impl Placement {
    /// In C order, at address zero.
    pub(crate) fn packed(shape: &[usize], element_bytes: usize) -> PyResult<Self> {
        let mut strides = Strides::from_iter(std::iter::repeat_n(0, shape.len()));
        let place = |inner: isize, (stride, &len): (&mut isize, &usize)| {
            *stride = inner;
            inner.checked_mul(isize::try_from(len.max(1)).ok()?)
        };
        let fits = strides.iter_mut().zip(shape).rev().try_fold(element_bytes as isize, place);
        fits.ok_or_else(|| PyValueError::new_err(format!("an array of the shape {shape:?} is too large")))?;
        Ok(Self { address: 0, shape: shape.into(), strides, element_bytes })
    }

    pub(crate) fn bytes(&self) -> usize {
        self.shape.iter().fold(self.element_bytes, |bytes, &len| bytes.saturating_mul(len))
    }

    /// The length and stride of each axis that has several indices, with its number.
    pub(crate) fn long_axes(&self) -> impl DoubleEndedIterator<Item = (usize, (usize, isize))> {
        self.shape
            .iter()
            .copied()
            .zip(self.strides.iter().copied())
            .enumerate()
            .filter(|(_, (len, _))| *len > 1)
    }

    pub(crate) fn is_packed(&self) -> bool {
        let next = |inner: usize, (_, (len, stride)): (usize, (usize, isize))| {
            (stride == inner as isize).then(|| inner * len)
        };
        self.long_axes().rev().try_fold(self.element_bytes, next).is_some()
    }

    /// The addresses from its lowest byte to its highest. `None` if they overflow.
    pub(crate) fn checked_hull(&self) -> Option<Range<u64>> {
        if self.bytes() == 0 {
            return Some(self.address..self.address);
        }
        self.long_axes().try_fold(
            self.address..self.address.checked_add(self.element_bytes as u64)?,
            |hull, (_, (len, stride))| {
                let reach = (len as u64 - 1).checked_mul(stride.unsigned_abs() as u64)?;
                Some(if stride < 0 {
                    hull.start.checked_sub(reach)?..hull.end
                } else {
                    hull.start..hull.end.checked_add(reach)?
                })
            },
        )
    }

    pub(crate) fn hull(&self) -> Range<u64> {
        self.checked_hull().expect("it lies in memory")
    }
}
