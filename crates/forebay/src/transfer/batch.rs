//! Many unrelated copies for the price of one.

use std::ops::Range;

use forebay_hal::cpu::{self, Stores};
use forebay_hal::{Piece, ShapedCopy};
use smallvec::SmallVec;

use super::place::Place;
use super::route::{Route, direction};
use super::wave::{Wave, bytes_if_entries, is_long, stage_bytes};
use super::{Destination, Source, require_same_len};
use crate::monitor::Label;
use crate::{Address, Error, Pod, Result, Stream};

/// Copies for [`Stream::copy_batch`], each between any spaces, devices and host slices.
///
/// ```
/// let stream = forebay::Device::best()?.stream()?;
/// let (mut masses, mut ids) = (stream.alloc::<f32>(2)?, stream.alloc::<u64>(3)?);
/// let mut batch = forebay::Batch::new();
/// batch.add(&mut masses, &[1.0, 16.0])?;
/// batch.add(ids.slice_mut(1..)?, &[7, 8])?;
/// stream.copy_batch(batch)?;
/// assert_eq!(stream.download(&ids.slice(1..)?)?, [7, 8]);
/// # Ok::<(), forebay::Error>(())
/// ```
#[derive(Default)]
pub struct Batch<'a> {
    pieces: Vec<Piece>,
    groups: Vec<Group<'a>>,
    /// The ids of the last group's buffers, if it can take more pieces.
    last_buffers: Option<(usize, usize)>,
}

/// Consecutive pieces between the same two buffers, which are ordered as one use of each.
struct Group<'a> {
    to: Place<'a>,
    from: Place<'a>,
    first_piece: usize,
    /// Whether the places cover every piece, and not just the first.
    covers_all: bool,
}

impl<'a> Place<'a> {
    /// Zero for a host slice.
    #[inline(always)]
    fn buffer_id(&self) -> usize {
        self.used.as_ref().map_or(0, |used| std::ptr::from_ref(used.span.block) as usize)
    }

    /// Widens it to this `end` of all `pieces`.
    #[inline(always)]
    fn covering(self, pieces: &[Piece], end: impl Fn(&Piece) -> Address) -> Self {
        let Some(used) = self.used.filter(|_| pieces.len() > 1) else { return self };
        let widen = |hull: Range<Address>, piece: &Piece| {
            hull.start.min(end(piece))..hull.end.max(end(piece) + piece.bytes)
        };
        used.over_hull(pieces.iter().fold(end(&pieces[0])..end(&pieces[0]), widen)).into()
    }
}

impl<'a> Batch<'a> {
    /// An empty batch.
    pub fn new() -> Self {
        Self::default()
    }

    /// An empty batch with room for `copies`.
    pub fn with_capacity(copies: usize) -> Self {
        Self { pieces: Vec::with_capacity(copies), ..Self::default() }
    }

    /// Adds a copy. The lengths must agree, and may be zero.
    #[inline(always)]
    pub fn add<T: Pod>(
        &mut self,
        destination: impl Into<Destination<'a, T>>,
        source: impl Into<Source<'a, T>>,
    ) -> Result<()> {
        let (destination, source) = (destination.into(), source.into());
        require_same_len("add to a batch", destination.len, source.len)?;
        let (to, from, bytes) = (destination.place, source.place, (source.len * size_of::<T>()) as u64);
        if bytes == 0 {
            return Ok(());
        }
        let buffers = Some((to.buffer_id(), from.buffer_id()));
        if self.last_buffers != buffers {
            self.last_buffers = buffers;
            self.groups.push(Group { to, from, first_piece: self.pieces.len(), covers_all: false });
        }
        self.pieces.push(Piece { to: to.address, from: from.address, bytes });
        Ok(())
    }

    /// Adds copies between the same two ends as the last piece that [`add`](Self::add) added.
    ///
    /// # Safety
    /// They lie in the same two buffers or in host memory, as that does, and could all be borrowed as it was.
    pub(crate) unsafe fn add_like_last(&mut self, pieces: &[Piece]) {
        self.pieces.extend_from_slice(pieces);
    }

    /// Adds many copies between the same two ends, at less cost than [`add`](Self::add) for each.
    ///
    /// A part is `(to, from, len)`: where it begins in the destination and in the source, and its length.
    /// Parts that overlap in the destination are refused, and then none is added.
    pub fn add_parts<T: Pod>(
        &mut self,
        destination: impl Into<Destination<'a, T>>,
        source: impl Into<Source<'a, T>>,
        parts: impl IntoIterator<Item = (usize, usize, usize)>,
    ) -> Result<()> {
        const RUN: usize = 64;
        /// Takes back the pieces past a length. If `parts` panics, they would otherwise join the last group.
        struct Undo<'p>(&'p mut Vec<Piece>, usize);
        impl Drop for Undo<'_> {
            fn drop(&mut self) {
                self.0.truncate(self.1);
            }
        }

        let (destination, source, first_piece) = (destination.into(), source.into(), self.pieces.len());
        let undo = Undo(&mut self.pieces, first_piece);
        let (to, from, bytes) =
            (destination.place, source.place, |elements: usize| (elements * size_of::<T>()) as u64);
        // A loop that could grow the list would keep its values on the stack, around that call.
        let (mut parts, mut run, mut made) = (parts.into_iter(), [Piece::default(); RUN], RUN);
        while made == RUN {
            made = 0;
            while made < RUN
                && let Some((to_start, from_start, count)) = parts.next()
            {
                for (start, len) in [(to_start, destination.len), (from_start, source.len)] {
                    if start > len || count > len - start {
                        return Err(Error::OutOfBounds { start, end: start.saturating_add(count), len });
                    }
                }
                run[made] = Piece {
                    to: to.address + bytes(to_start),
                    from: from.address + bytes(from_start),
                    bytes: bytes(count),
                };
                made += usize::from(bytes(count) > 0);
            }
            undo.0.extend_from_slice(&run[..made]);
        }
        let added = &mut undo.0[first_piece..];
        if let Some(twice) = written_twice(added) {
            let element = (twice.0 - to.address.0) / bytes(1);
            return Err(Error::invalid("add to a batch", format!("two parts write element {element}")));
        }
        if !added.is_empty() {
            self.last_buffers = None;
            self.groups.push(Group { to, from, first_piece, covers_all: true });
        }
        std::mem::forget(undo);
        Ok(())
    }
}

/// A byte that two of `pieces` write. It sorts them unless they ascend.
fn written_twice(pieces: &mut [Piece]) -> Option<Address> {
    let out_of_order = |pieces: &[Piece]| {
        pieces.array_windows().find_map(|[first, next]| (first.to + first.bytes > next.to).then_some(next.to))
    };
    out_of_order(pieces)?;
    pieces.sort_unstable_by_key(|piece| piece.to);
    out_of_order(pieces)
}

impl Stream {
    /// Makes every copy of `batch`, in no order, with one kernel for thousands of them.
    ///
    /// It blocks as [`copy`](Self::copy) does, and is finished with all host slices on return.
    pub fn copy_batch(&self, batch: Batch<'_>) -> Result<()> {
        self.driver().permit("copy a batch")?;
        let (mut routed, mut uses, mut on_host, mut total) = (Vec::new(), Vec::new(), Vec::new(), 0);
        let routes = batch.groups.iter().map(|group| self.route(&group.to, &group.from));
        let routes = routes.collect::<Result<Vec<_>>>()?;
        let (mut label, mut host_bytes, mut entries) = (None::<Label<'_>>, 0, SmallVec::<_, 1>::new());
        let ends = batch.groups.iter().skip(1).map(|group| group.first_piece).chain([batch.pieces.len()]);
        for ((group, end), &route) in batch.groups.iter().zip(ends).zip(&routes) {
            let pieces = &batch.pieces[group.first_piece..end];
            let (to, from) = match *group {
                Group { to, from, covers_all: true, .. } => (to, from),
                Group { to, from, .. } => {
                    (to.covering(pieces, |piece| piece.to), from.covering(pieces, |piece| piece.from))
                }
            };
            let mut bytes = 0;
            match route {
                Route::OnDevice => uses.extend(to.used.into_iter().chain(from.used)),
                Route::Upload => self.wait_on_host(&[&from]).map(|()| uses.extend(to.used))?,
                Route::Download => self.wait_on_host(&[&to]).map(|()| uses.extend(from.used))?,
                Route::OnHost => self.wait_on_host(&[&to, &from])?,
                Route::BetweenDevices => {}
            }
            let pieces = match (route == Route::OnDevice).then(|| bytes_if_entries(pieces)).flatten() {
                Some(all) => {
                    entries.push(pieces);
                    (bytes, total) = (all, total + size_of_val(pieces) as u64);
                    &[]
                }
                None => pieces,
            };
            for piece in pieces {
                if is_long(piece, route) {
                    // SAFETY: adding checked the piece against borrows that are disjoint from all others.
                    unsafe { self.transfer(to, from, &ShapedCopy::flat(*piece)) }?;
                } else if route == Route::OnHost {
                    on_host.push(*piece);
                    host_bytes += piece.bytes;
                } else {
                    total += stage_bytes(piece.bytes, route);
                    bytes += piece.bytes;
                }
            }
            let direction = direction(&to, &from);
            let is_mixed = label.is_some_and(|label| label.operation != direction);
            let operation = if is_mixed { "copy a mixed batch" } else { direction };
            label = Some(Label::transfer(operation, bytes + label.map_or(0, |label| label.bytes)));
            routed.extend(
                (route != Route::OnHost)
                    .then(|| (route, pieces.iter().filter(move |piece| !is_long(piece, route)))),
            );
        }
        let check_received = || routes.iter().try_for_each(|&route| self.check_received(route));
        let Some(label) = label else { return Ok(()) };
        if host_bytes > 0 {
            // SAFETY: as above, and the host has waited for these.
            let copy = || unsafe { cpu::copy_pieces(&on_host, Stores::Cached) };
            self.driver().time_on_host(Label::transfer(label.operation, host_bytes), copy);
        }
        if total == 0 {
            return check_received();
        }

        let _ordered = self.order(label, &uses)?;
        let has_data = routed.iter().any(|(route, _)| matches!(route, Route::Upload | Route::Download));
        let mut wave = Wave::new(self, total, has_data);
        // SAFETY: as above; the device's ends are ordered, and the host has waited for the others.
        unsafe {
            entries.into_iter().try_for_each(|pieces| wave.add_entries(pieces))?;
            for (route, mut pieces) in routed {
                // A constant route lets the commonest loop shrink to a few instructions.
                match route {
                    Route::OnDevice => pieces.try_for_each(|&piece| wave.add(piece, Route::OnDevice))?,
                    _ => pieces.try_for_each(|&piece| wave.add(piece, route))?,
                }
            }
            wave.send()?;
        }
        check_received()
    }
}
