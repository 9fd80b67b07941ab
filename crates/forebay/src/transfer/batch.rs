//! Many unrelated copies for the price of one.

use std::ops::Range;

use forebay_hal::cpu::{self, Stores};
use forebay_hal::{Piece, ShapedCopy};

use super::place::Place;
use super::route::Route;
use super::staged::{stores_for_stage, wave_bytes};
use super::staging::Stage;
use super::{Destination, Source, require_same_len};
use crate::{Pod, Result, Stream};

/// A piece this long is cheaper as a copy of its own.
const LONGEST_ON_DEVICE: u64 = 16 << 20;
const LONGEST_WITH_HOST: u64 = 1 << 20;
const ENTRY_BYTES: u64 = size_of::<Piece>() as u64;
const STAGED_ALIGNMENT: u64 = 16;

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
}

/// Consecutive pieces between the same two buffers, which are ordered as one use of each.
struct Group<'a> {
    to: Place<'a>,
    from: Place<'a>,
    pieces: Range<usize>,
}

impl<'a> Place<'a> {
    #[inline]
    fn is_in_same_buffer(&self, other: &Place<'a>) -> bool {
        let block = |place: &Place<'_>| place.used.as_ref().map(|used| std::ptr::from_ref(used.span.block));
        block(self) == block(other)
    }

    #[inline]
    fn include(&mut self, other: &Place<'a>) {
        if let (Some(used), Some(other)) = (&mut self.used, &other.used) {
            used.include(other.span);
        }
    }
}

impl<'a> Batch<'a> {
    /// An empty batch.
    pub fn new() -> Self {
        Self::default()
    }

    /// An empty batch with room for `copies`.
    pub fn with_capacity(copies: usize) -> Self {
        Self { pieces: Vec::with_capacity(copies), groups: Vec::new() }
    }

    /// Adds a copy. The lengths must agree, and may be zero.
    #[inline]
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
        let index = self.pieces.len();
        self.pieces.push(Piece { to: to.address, from: from.address, bytes });
        match self.groups.last_mut() {
            Some(group) if group.to.is_in_same_buffer(&to) && group.from.is_in_same_buffer(&from) => {
                group.to.include(&to);
                group.from.include(&from);
                group.pieces.end += 1;
            }
            _ => self.groups.push(Group { to, from, pieces: index..index + 1 }),
        }
        Ok(())
    }
}

/// The pieces that one kernel copies. Its table, and the data of pageable ends, go in one stage.
struct Wave<'a> {
    stream: &'a Stream,
    stage: Option<Stage<'a>>,
    /// Stage bytes that the rest of the batch needs, and that this wave may take.
    remaining: u64,
    capacity: u64,
    staged: u64,
    table: Vec<Piece>,
    to_pack: Vec<Piece>,
    to_unpack: Vec<Piece>,
}

/// An upper bound on the stage bytes that a piece needs.
fn stage_bytes(bytes: u64, route: Route) -> u64 {
    let entries = bytes.div_ceil(Piece::MOST_BYTES);
    entries * ENTRY_BYTES
        + if route == Route::OnDevice { 0 } else { bytes.next_multiple_of(STAGED_ALIGNMENT) }
}

fn is_long(piece: &Piece, route: Route) -> bool {
    route == Route::BetweenDevices
        || piece.bytes > if route == Route::OnDevice { LONGEST_ON_DEVICE } else { LONGEST_WITH_HOST }
}

impl Wave<'_> {
    /// # Safety
    /// The piece is valid on `route`, and ordered.
    #[inline]
    unsafe fn add(&mut self, piece: Piece, route: Route) -> Result<()> {
        for offset in (0..piece.bytes).step_by(Piece::MOST_BYTES as usize) {
            let mut entry = Piece {
                to: piece.to + offset,
                from: piece.from + offset,
                bytes: Piece::MOST_BYTES.min(piece.bytes - offset),
            };
            let needed = stage_bytes(entry.bytes, route);
            if self.staged + self.table.len() as u64 * ENTRY_BYTES + needed > self.capacity {
                // SAFETY: the promise of each earlier call.
                unsafe { self.send() }?;
                let stage = self.stream.stage(self.remaining.min(wave_bytes(self.remaining)))?;
                (self.capacity, self.stage) = (stage.bytes.min(wave_bytes(self.remaining)), Some(stage));
            }
            if let Some(stage) = self.stage.as_ref().filter(|_| route != Route::OnDevice) {
                let middle = stage.address + self.staged;
                self.staged += needed - ENTRY_BYTES;
                if route == Route::Upload {
                    self.to_pack.push(Piece {
                        to: middle,
                        from: std::mem::replace(&mut entry.from, middle),
                        ..entry
                    });
                } else {
                    self.to_unpack.push(Piece {
                        to: std::mem::replace(&mut entry.to, middle),
                        from: middle,
                        ..entry
                    });
                }
            }
            self.remaining -= needed;
            self.table.push(entry);
        }
        Ok(())
    }

    /// # Safety
    /// As [`add`](Self::add), for each piece added.
    unsafe fn send(&mut self) -> Result<()> {
        let Some(stage) = self.stage.take() else { return Ok(()) };
        let stream = self.stream;
        // SAFETY: the caller's promise. The stage has room for the data and the table, and is the host's
        // until the kernel is queued and again once it has completed.
        unsafe {
            cpu::copy_pieces(&self.to_pack, stores_for_stage(self.staged));
            let table = std::slice::from_raw_parts_mut(
                (stage.address + self.staged).0 as *mut Piece,
                self.table.len(),
            );
            table.copy_from_slice(&self.table);
            stream.driver().call(format_args!("copy {} pieces", table.len()), |backend| {
                backend.copy_pieces(stream.handle, table)
            })?;
            let count = stage.note_queued(false)?;
            if !self.to_unpack.is_empty() {
                cpu::wake_helpers(self.staged);
                stream.timeline.synchronize_to(count)?;
                cpu::copy_pieces(&self.to_unpack, Stores::Cached);
                stage.finish();
            }
        }
        [&mut self.table, &mut self.to_pack, &mut self.to_unpack].into_iter().for_each(Vec::clear);
        self.staged = 0;
        Ok(())
    }
}

impl Stream {
    /// Makes every copy of `batch`, in no order, with one kernel for thousands of them.
    ///
    /// It blocks as [`copy`](Self::copy) does, and is finished with all host slices on return.
    pub fn copy_batch(&self, batch: Batch<'_>) -> Result<()> {
        self.driver().permit("copy a batch")?;
        let routed: Vec<_> = batch
            .groups
            .iter()
            .map(|group| (group, self.route(&group.to, &group.from), &batch.pieces[group.pieces.clone()]))
            .collect();
        let (mut uses, mut on_host, mut remaining) = (Vec::new(), Vec::new(), 0);
        for &(Group { to, from, .. }, route, pieces) in &routed {
            match route {
                Route::OnDevice => uses.extend(to.used.into_iter().chain(from.used)),
                Route::Upload => self.wait_on_host(&[from]).map(|()| uses.extend(to.used))?,
                Route::Download => self.wait_on_host(&[to]).map(|()| uses.extend(from.used))?,
                Route::OnHost => self.wait_on_host(&[to, from])?,
                Route::BetweenDevices => {}
            }
            for piece in pieces {
                match route {
                    _ if is_long(piece, route) => {
                        // SAFETY: `add` checked the piece against borrows that are disjoint from all others.
                        unsafe { self.transfer(*to, *from, &ShapedCopy::flat(*piece)) }?
                    }
                    Route::OnHost => on_host.push(*piece),
                    _ => remaining += stage_bytes(piece.bytes, route),
                }
            }
        }
        // SAFETY: as above, and the host has waited for these.
        unsafe { cpu::copy_pieces(&on_host, Stores::Cached) };
        if remaining == 0 {
            return Ok(());
        }

        self.timeline.require_not_capturing(self.handle)?;
        let _ordered = self.order("copy a batch", &uses)?;
        let (table, to_pack, to_unpack) = (Vec::with_capacity(batch.pieces.len()), Vec::new(), Vec::new());
        let mut wave =
            Wave { stream: self, stage: None, remaining, capacity: 0, staged: 0, table, to_pack, to_unpack };
        // SAFETY: as above; the device's ends are ordered, and the host has waited for the others.
        unsafe {
            for &(_, route, pieces) in routed.iter().filter(|(_, route, _)| *route != Route::OnHost) {
                pieces
                    .iter()
                    .filter(|piece| !is_long(piece, route))
                    .try_for_each(|&piece| wave.add(piece, route))?;
            }
            wave.send()
        }
    }
}
