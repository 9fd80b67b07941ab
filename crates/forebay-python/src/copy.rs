//! Copies between any two arrays.

use std::ops::Range;
use std::sync::Arc;

use forebay::{Batch, Destination, Layout, Source};
use parking_lot::{RwLockReadGuard, RwLockWriteGuard};
use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::PyTuple;

use crate::buffer::new_array;
use crate::device::Opened;
use crate::errors::{detached, exception};
use crate::operand::{End, Operand};
use crate::placement::Extents;
use crate::storage::{Bytes, Storage};
use crate::stream::{Queue, Stream};

/// Forebay's most, less the axis of an element's bytes.
const MOST_AXES: usize = 14;

/// The locks that stand for the borrows of one copy.
struct Borrowed<'a> {
    to: Option<RwLockWriteGuard<'a, Bytes>>,
    from: Option<RwLockReadGuard<'a, Bytes>>,
    hulls: [Range<u64>; 2],
}

impl<'a> Borrowed<'a> {
    fn new(to: &'a End<'_>, from: &'a End<'_>) -> PyResult<Self> {
        let hulls = [to.placement.hull(), from.placement.hull()];
        let (to, from) = (
            to.storage.as_deref().map(Storage::write).transpose()?,
            from.storage.as_deref().map(Storage::read).transpose()?,
        );
        Ok(Self { to, from, hulls })
    }

    /// # Safety
    /// The two ends are not empty and do not overlap, and their arrays stay alive.
    unsafe fn ends(&mut self) -> forebay::Result<(Destination<'_, u8>, Source<'_, u8>)> {
        let [to, from] = self.hulls.clone();
        let within = |memory: &Bytes, hull: &Range<u64>| {
            let start = hull.start.wrapping_sub(memory.address().0) as usize;
            start..start.saturating_add((hull.end - hull.start) as usize)
        };
        let on_host = |hull: &Range<u64>| {
            std::ptr::slice_from_raw_parts_mut(hull.start as *mut u8, (hull.end - hull.start) as usize)
        };
        let destination = match self.to.as_deref_mut() {
            Some(memory) => memory.slice_mut(within(memory, &to))?.into(),
            // SAFETY: the caller's promise. As in NumPy, other threads must keep off an array that is being written.
            None => unsafe { &mut *on_host(&to) }.into(),
        };
        let source = match self.from.as_deref() {
            Some(memory) => memory.slice(within(memory, &from))?.into(),
            // SAFETY: as above.
            None => unsafe { &*on_host(&from) }.into(),
        };
        Ok((destination, source))
    }
}

fn require_alike(py: Python<'_>, to: &End<'_>, from: &End<'_>) -> PyResult<()> {
    if to.is_read_only {
        Err(PyValueError::new_err("the destination is read-only"))
    } else if to.placement.shape != from.placement.shape {
        let [to, from] = [to, from].map(|end| PyTuple::new(py, &end.placement.shape));
        Err(PyValueError::new_err(format!(
            "the destination's shape is {}, and the source's is {}",
            to?, from?
        )))
    } else if !to.element.is(py, &from.element) {
        let [to, from] = [to, from].map(|end| end.element.describe(py));
        Err(PyTypeError::new_err(format!("the destination's elements are {to}, and the source's are {from}")))
    } else {
        Ok(())
    }
}

fn reversed_axes(end: &End<'_>) -> Extents {
    end.placement.long_axes().filter(|(_, (_, stride))| *stride < 0).map(|(axis, _)| axis).collect()
}

fn share_memory(to: &End<'_>, from: &End<'_>) -> bool {
    let [written, read] = [to, from].map(|end| end.placement.hull());
    written.start < read.end && read.start < written.end
        || to.storage.as_ref().zip(from.storage.as_ref()).is_some_and(|(to, from)| Arc::ptr_eq(to, from))
}

/// An axis that both ends reverse is the same as one that neither does.
fn copy_directly(py: Python<'_>, queue: &Queue, to: &End<'_>, from: &End<'_>) -> PyResult<()> {
    let is_flat = to.placement.is_packed() && from.placement.is_packed();
    let layout = |end: &End<'_>| {
        if is_flat {
            return Ok(Layout::row_major(&[end.placement.bytes()]));
        }
        let axes = end.placement.long_axes().map(|(_, (len, stride))| (len, stride.unsigned_abs()));
        let (extents, strides): (Extents, Extents) = axes.chain([(end.element.bytes, 1)]).unzip();
        Layout::strided(&extents, &strides).map_err(exception)
    };
    let (to_layout, from_layout, mut borrowed) = (layout(to)?, layout(from)?, Borrowed::new(to, from)?);
    // SAFETY: the caller has ruled out empty and overlapping ends, and holds both.
    let (destination, source) = unsafe { borrowed.ends() }.map_err(exception)?;
    let storages = [&to.storage, &from.storage].into_iter().filter_map(Option::as_deref);
    detached(py, || {
        Storage::in_turn(queue, storages, || {
            queue.stream.copy_shaped(destination, &to_layout, source, &from_layout)
        })
    })
}

pub(crate) fn copy_between<'py>(
    py: Python<'py>,
    queue: &Queue,
    to: &End<'py>,
    from: &End<'py>,
) -> PyResult<()> {
    require_alike(py, to, from)?;
    let has_few_axes = to.placement.long_axes().count() <= MOST_AXES
        || to.placement.is_packed() && from.placement.is_packed();
    if to.placement.bytes() == 0 {
        return Ok(());
    } else if has_few_axes && reversed_axes(to) == reversed_axes(from) && !share_memory(to, from) {
        return copy_directly(py, queue, to, from);
    }
    // Forebay has no negative strides and takes no overlap, so NumPy does that part, on the host.
    let numpy = py.import("numpy")?;
    let on_host = |end: &End<'py>| match &end.numpy {
        Some(array) => Ok((array.clone(), None)),
        None => {
            let twin = new_array(end.element.stand_in(py)?, &end.placement.shape, None)?;
            let twin = End::of_numpy(
                numpy.call_method1("flip", (twin, PyTuple::new(py, reversed_axes(end))?))?.cast_into()?,
            )?;
            PyResult::Ok((twin.numpy.clone().expect("it is NumPy's"), Some(twin)))
        }
    };
    let ((written, to_twin), (read, from_twin)) = (on_host(to)?, on_host(from)?);
    from_twin.iter().try_for_each(|twin| copy_directly(py, queue, twin, from))?;
    numpy.call_method1("copyto", (written, read))?;
    to_twin.iter().try_for_each(|twin| copy_directly(py, queue, to, twin))
}

fn queue_for<'a, 'py: 'a>(
    py: Python<'_>,
    stream: Option<&Stream>,
    operands: impl Iterator<Item = &'a Operand<'py>>,
) -> PyResult<Queue> {
    if let Some(stream) = stream {
        return Ok(stream.0.clone());
    }
    let mut fallback = None;
    for operand in operands {
        match operand.queue()? {
            Some((true, queue)) => return Ok(queue),
            Some((false, queue)) if fallback.is_none() || queue.opened.device.name() != "host" => {
                fallback = Some(queue)
            }
            _ => {}
        }
    }
    fallback.map_or_else(|| detached(py, || Opened::named(Some("host"))).map(Opened::queue), Ok)
}

/// Copies between arrays of the same shape and type: buffers, NumPy's, or any with DLPack or the CUDA array interface.
///
/// Between two of Forebay's own buffers it only queues the copy. It is finished with any other array on return.
#[pyfunction]
#[pyo3(signature = (destination, source, *, stream=None))]
pub(crate) fn copy<'py>(
    py: Python<'py>,
    destination: &Bound<'py, PyAny>,
    source: &Bound<'py, PyAny>,
    stream: Option<&Stream>,
) -> PyResult<()> {
    let (to, from) = (Operand::destination(destination)?, Operand::source(source)?);
    let queue = queue_for(py, stream, [&to, &from].into_iter())?;
    copy_between(py, &queue, &to.into_end(&queue)?, &from.into_end(&queue)?)
}

/// Makes many copies as one, in no order. Each pair is a destination and a source, as for `copy`.
///
/// No destination may overlap another array of the batch. If a pair is refused, none is copied.
#[pyfunction]
#[pyo3(signature = (pairs, *, stream=None))]
pub(crate) fn copy_batch<'py>(
    py: Python<'py>,
    pairs: &Bound<'py, PyAny>,
    stream: Option<&Stream>,
) -> PyResult<()> {
    let operands = pairs.try_iter()?.map(|pair| {
        let [to, from]: [Bound<'py, PyAny>; 2] = pair?.extract()?;
        Ok([Operand::destination(&to)?, Operand::source(&from)?])
    });
    let operands = operands.collect::<PyResult<Vec<_>>>()?;
    let queue = queue_for(py, stream, operands.iter().flatten())?;
    let ends = operands
        .into_iter()
        .map(|[to, from]| Ok([to.into_end(&queue)?, from.into_end(&queue)?]))
        .collect::<PyResult<Vec<_>>>()?;
    ends.iter().try_for_each(|[to, from]| require_alike(py, to, from))?;
    let ends = ends.iter().filter(|[to, _]| to.placement.bytes() > 0);
    let (packed, mut singles): (Vec<_>, Vec<_>) =
        ends.partition(|pair| pair.iter().all(|end| end.placement.is_packed()));
    require_disjoint(&packed)?;
    let (mut borrowed, mut storages) = (Vec::new(), Vec::new());
    for pair @ [to, from] in packed {
        // Two parts of one pinned array cannot be borrowed at once.
        match Borrowed::new(to, from) {
            Ok(pair) => borrowed.push(pair),
            Err(_) => singles.push(pair),
        }
        storages.extend(pair.iter().filter_map(|end| end.storage.as_deref()));
    }
    let mut batch = Batch::with_capacity(borrowed.len());
    for pair in &mut borrowed {
        // SAFETY: the ends are held, not empty, and disjoint.
        unsafe { pair.ends() }.and_then(|(to, from)| batch.add(to, from)).map_err(exception)?;
    }
    detached(py, || Storage::in_turn(&queue, storages.iter().copied(), || queue.stream.copy_batch(batch)))?;
    drop(borrowed);
    singles.into_iter().try_for_each(|[to, from]| copy_between(py, &queue, to, from))
}

fn require_disjoint(pairs: &[&[End<'_>; 2]]) -> PyResult<()> {
    let mut hulls = Vec::from_iter(
        pairs.iter().flat_map(|[to, from]| [(to.placement.hull(), true), (from.placement.hull(), false)]),
    );
    hulls.sort_unstable_by_key(|(hull, _)| hull.start);
    let disjoint = hulls.into_iter().try_fold((0, 0), |(written, touched), (hull, writes)| {
        (hull.start >= if writes { touched } else { written })
            .then(|| (if writes { hull.end } else { written }, hull.end.max(touched)))
    });
    disjoint
        .map(drop)
        .ok_or_else(|| PyValueError::new_err("a destination overlaps another array of the batch"))
}
