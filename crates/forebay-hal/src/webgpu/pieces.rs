//! Many copies of any alignment in one launch. The contract of `transfers.rs` covers each `unsafe` method.

use std::collections::BTreeMap;
use std::ops::Range;

use super::WebGpu;
use super::builtin::Builtin;
use super::kernel::Bound;
use super::memory::{Kind, Place, split_at_words};
use super::operation::Operation;
use crate::{Address, Piece, Result, builtin};

pub(super) fn piece(to: u64, from: u64, bytes: u64) -> Piece {
    Piece { to: Address(to), from: Address(from), bytes }
}

/// Finds the address at which a piece's buffer would begin. The next piece is usually in the same chunk.
#[derive(Default)]
struct Origins {
    chunk: Range<u64>,
    origin: u64,
}

impl Origins {
    fn of(&mut self, gpu: &WebGpu, address: Address) -> u64 {
        if !self.chunk.contains(&address.0) {
            let Some(chunk) = gpu.chunks.range_of(address) else { return 0 };
            *self = Self { chunk, origin: address.0 - gpu.place(address).offset };
        }
        self.origin
    }
}

impl Operation<'_> {
    pub(super) unsafe fn copy_table(&mut self, table: &[Piece]) -> Result<()> {
        let (gpu, mut to, mut from) = (self.gpu, Origins::default(), Origins::default());
        let mut groups = BTreeMap::<[u64; 2], Vec<Piece>>::new();
        for whole in table {
            let origins = [to.of(gpu, whole.to), from.of(gpu, whole.from)];
            groups.entry(origins).or_default().push(piece(
                whole.to.0 - origins[0],
                whole.from.0 - origins[1],
                whole.bytes,
            ));
        }
        groups.into_iter().try_for_each(|([to, from], pieces)| {
            let (to, from) = (gpu.place(pieces[0].to + to), gpu.place(pieces[0].from + from));
            // SAFETY: the caller's promise.
            unsafe { self.copy_pieces(&to, &from, pieces) }
        })
    }

    /// The pieces' addresses are offsets in the buffers of `to` and `from`. Some may be empty.
    pub(super) unsafe fn copy_pieces(
        &mut self,
        to: &Place,
        from: &Place,
        mut pieces: Vec<Piece>,
    ) -> Result<()> {
        let mut ends = Vec::new();
        // SAFETY: the caller's promise.
        unsafe {
            if to.is_foreign() || from.is_foreign() {
                return self.copy_pieces_by_host(to, from, pieces);
            } else if to.is_the_hosts() {
                for whole in &mut pieces {
                    let part = |(skip, bytes)| piece(whole.to.0 + skip, whole.from.0 + skip, bytes);
                    let [head, words, tail] = split_at_words(whole.to.0, whole.bytes).map(part);
                    ends.extend([head, tail].into_iter().filter(|end| end.bytes > 0));
                    *whole = words;
                }
            }
            self.copy_pieces_with_kernel(to, from, pieces)?;
            if ends.is_empty() { Ok(()) } else { self.copy_pieces_by_host(to, from, ends) }
        }
    }

    unsafe fn copy_pieces_with_kernel(
        &mut self,
        to: &Place,
        from: &Place,
        mut pieces: Vec<Piece>,
    ) -> Result<()> {
        pieces.retain(|piece| piece.bytes > 0);
        let window = self.reach() - Piece::MOST_BYTES;
        let windows = |piece: &Piece| (piece.to.0 / window, piece.from.0 / window);
        if !pieces.is_sorted_by_key(windows) {
            pieces.sort_unstable_by_key(windows);
        }
        const MOST_IN_TABLE: usize = 1 << 18;
        for pieces in
            pieces.chunk_by(|a, b| windows(a) == windows(b)).flat_map(|pieces| pieces.chunks(MOST_IN_TABLE))
        {
            let hull = |place: &Place, start: fn(&Piece) -> u64| {
                let first = pieces.iter().map(start).fold(u64::MAX, u64::min);
                let end = pieces.iter().map(|piece| start(piece) + piece.bytes).fold(0, u64::max);
                self.bind_around(&place.at(first), end - first).0
            };
            let (destination, source) = (hull(to, |piece| piece.to.0), hull(from, |piece| piece.from.0));
            // It is bound as writable, so it cannot share a buffer with uniforms.
            let bytes = size_of::<[u32; 4]>() as u64 * pieces.len() as u64;
            let table = self.scratch(Kind::Values, bytes)?;
            for (index, piece) in pieces.iter().enumerate() {
                let row = [
                    piece.to.0 - destination.place.offset,
                    piece.from.0 - source.place.offset,
                    piece.bytes,
                    0,
                ];
                // SAFETY: the scratch is this operation's, and has a row for each piece.
                unsafe { (table.mapped().0 as *mut [u32; 4]).add(index).write(row.map(|word| word as u32)) };
            }
            let blocks = builtin::blocks_for_pieces(pieces.len() as u64);
            self.run_builtin(
                Builtin::CopyPieces,
                blocks,
                [destination, source, Bound { place: table, bytes }],
            )?;
        }
        Ok(())
    }
}
