//! Passing the pieces of a batch through scratch, for back ends whose kernels cannot reach one of their ends.

use crate::{Address, Piece};

const ALIGNMENT: u64 = 16;

/// Pieces that fit in the scratch together. Its addresses are offsets in it.
#[derive(Default)]
pub(crate) struct Load {
    /// From each source to the scratch.
    pub(crate) gather: Vec<Piece>,
    /// From the scratch to each destination.
    pub(crate) scatter: Vec<Piece>,
    pub(crate) bytes: u64,
}

/// The loads that take turns with one scratch, and its size: at most `most`, which holds any one piece.
pub(crate) fn pack(pieces: &[Piece], most: u64) -> (Vec<Load>, u64) {
    let (mut loads, mut load) = (Vec::new(), Load::default());
    for piece in pieces {
        let bytes = piece.bytes.next_multiple_of(ALIGNMENT);
        if load.bytes + bytes > most {
            loads.push(std::mem::take(&mut load));
        }
        load.gather.push(Piece { to: Address(load.bytes), ..*piece });
        load.scatter.push(Piece { from: Address(load.bytes), ..*piece });
        load.bytes += bytes;
    }
    loads.push(load);
    let bytes = loads.iter().map(|load| load.bytes).fold(0, u64::max);
    (loads, bytes)
}
