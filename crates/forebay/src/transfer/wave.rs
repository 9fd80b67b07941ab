//! Sending a batch's pieces to the device, a stage at a time.

use std::ops::Range;

use forebay_hal::Piece;
use forebay_hal::cpu::{self, Stores};

use super::route::Route;
use super::staged::wave_bytes;
use super::staging::Stage;
use crate::{Address, Result, Stream};

/// A piece this long is cheaper as a copy of its own.
const LONGEST_ON_DEVICE: u64 = 16 << 20;
const LONGEST_WITH_HOST: u64 = 1 << 20;
const ENTRY_BYTES: u64 = size_of::<Piece>() as u64;
/// Writing this much table takes about as long as a launch, so the device starts early at little cost.
const TABLE_WAVE: u64 = 64 << 10;
const STAGED_ALIGNMENT: u64 = 16;

/// The pieces that one kernel copies. They share one stage: the data of pageable ends fills it from the
/// front, and their table from the back.
pub(super) struct Wave<'a> {
    stream: &'a Stream,
    stage: Option<Stage<'a>>,
    /// Stage bytes that the whole batch needs.
    total: u64,
    has_data: bool,
    data_end: Address,
    table: Range<Address>,
    to_pack: Vec<Piece>,
    to_unpack: Vec<Piece>,
}

/// The stage bytes that a piece needs.
#[inline(always)]
pub(super) fn stage_bytes(bytes: u64, route: Route) -> u64 {
    let entries = bytes.div_ceil(Piece::MOST_BYTES);
    entries * ENTRY_BYTES
        + if route == Route::OnDevice { 0 } else { bytes.next_multiple_of(STAGED_ALIGNMENT) }
}

#[inline(always)]
pub(super) fn is_long(piece: &Piece, route: Route) -> bool {
    route == Route::BetweenDevices
        || piece.bytes > if route == Route::OnDevice { LONGEST_ON_DEVICE } else { LONGEST_WITH_HOST }
}

/// The bytes of these pieces on the device, if each is short enough to be a table's entry as it is.
pub(super) fn bytes_if_entries(pieces: &[Piece]) -> Option<u64> {
    const _: () = assert!(Piece::MOST_BYTES.is_power_of_two());
    let (sum, bits) =
        pieces.iter().fold((0, 0), |(sum, bits), piece| (sum + piece.bytes, bits | (piece.bytes - 1)));
    (bits < Piece::MOST_BYTES).then_some(sum)
}

impl<'a> Wave<'a> {
    /// For pieces whose [`stage_bytes`] add up to `total`. If it `has_data`, some have a pageable end.
    pub(super) fn new(stream: &'a Stream, total: u64, has_data: bool) -> Self {
        let (data_end, table, to_pack, to_unpack) = Default::default();
        Self { stream, stage: None, total, has_data, data_end, table, to_pack, to_unpack }
    }

    /// # Safety
    /// The piece is valid on `route`, and ordered.
    #[inline(always)]
    pub(super) unsafe fn add(&mut self, mut piece: Piece, route: Route) -> Result<()> {
        loop {
            let mut entry = Piece { bytes: piece.bytes.min(Piece::MOST_BYTES), ..piece };
            let needed = stage_bytes(entry.bytes, route);
            if self.data_end + needed > self.table.start {
                // SAFETY: the promise of each earlier call.
                unsafe { self.start_next() }?;
            }
            if route != Route::OnDevice {
                let middle = self.data_end;
                self.data_end = middle + (needed - ENTRY_BYTES);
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
            self.table.start.0 -= ENTRY_BYTES;
            // SAFETY: the stage is the host's until the kernel is queued, and has room for the entry.
            unsafe { (self.table.start.0 as *mut Piece).write(entry) };
            if piece.bytes == entry.bytes {
                return Ok(());
            }
            piece = Piece {
                to: piece.to + entry.bytes,
                from: piece.from + entry.bytes,
                bytes: piece.bytes - entry.bytes,
            };
        }
    }

    /// # Safety
    /// As [`add`](Self::add) on the device, for pieces that [`bytes_if_entries`] accepts.
    pub(super) unsafe fn add_entries(&mut self, mut pieces: &[Piece]) -> Result<()> {
        loop {
            let room = ((self.table.start.0 - self.data_end.0) / ENTRY_BYTES) as usize;
            let (now, later) = pieces.split_at(room.min(pieces.len()));
            if !now.is_empty() {
                self.table.start.0 -= size_of_val(now) as u64;
                // SAFETY: the stage is the host's until the kernel is queued, and has room for the entries.
                unsafe {
                    (self.table.start.0 as *mut Piece).copy_from_nonoverlapping(now.as_ptr(), now.len())
                };
            }
            if later.is_empty() {
                return Ok(());
            }
            pieces = later;
            // SAFETY: the promise of each earlier call.
            unsafe { self.start_next() }?;
        }
    }

    /// # Safety
    /// As [`send`](Self::send).
    #[cold]
    unsafe fn start_next(&mut self) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.send() }?;
        let bytes = self
            .total
            .min(if self.has_data { wave_bytes(self.total) } else { TABLE_WAVE })
            .next_multiple_of(STAGED_ALIGNMENT);
        let start = self.stage.insert(self.stream.stage(bytes)?).address;
        (self.data_end, self.table) = (start, start + bytes..start + bytes);
        Ok(())
    }

    /// # Safety
    /// As [`add`](Self::add), for each piece added.
    pub(super) unsafe fn send(&mut self) -> Result<()> {
        let Some(stage) = self.stage.take() else { return Ok(()) };
        let (stream, staged) = (self.stream, self.data_end.0 - stage.address.0);
        let entries = ((self.table.end.0 - self.table.start.0) / ENTRY_BYTES) as usize;
        // SAFETY: the caller's promise. The stage is the host's until the kernel is queued, and again once it
        // has completed.
        unsafe {
            cpu::copy_pieces(&self.to_pack, Stores::for_stage(staged));
            let table = self.table.start;
            stream.queue(format_args!("copy {entries} pieces"), move |backend, stream| {
                backend.copy_pieces(stream, std::slice::from_raw_parts(table.0 as *const Piece, entries))
            })?;
            let count = stage.note_queued(false)?;
            if !self.to_unpack.is_empty() {
                cpu::wake_helpers(staged);
                stream.timeline.synchronize_to(count)?;
                cpu::copy_pieces(&self.to_unpack, Stores::Cached);
                stage.finish();
            }
        }
        self.to_pack.clear();
        self.to_unpack.clear();
        Ok(())
    }
}
