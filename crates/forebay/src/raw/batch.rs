//! Batches of copies between addresses.

pub use forebay_hal::Piece;

use super::end::End;
use crate::{Address, Batch, Result, Stream};

/// Makes every copy as [`Stream::copy_batch`] does, or none if any is out of bounds.
///
/// # Safety
/// As [`copy`](super::copy), and no piece writes what any piece reads or another writes.
pub unsafe fn copy_batch(stream: &Stream, pieces: &[Piece]) -> Result<()> {
    // Neighbours between the same two allocations share one look-up.
    let (mut runs, mut rest) = (Vec::new(), pieces);
    while let Some((&Piece { to, from, bytes }, later)) = rest.split_first() {
        if bytes == 0 {
            rest = later;
            continue;
        }
        let ends = End::pair(stream, (to, bytes), (from, bytes))?;
        let (to_reach, from_reach) = (ends.0.reach(to), ends.1.reach(from));
        let is_alike = |piece: &&Piece| {
            ends.0.holds(&to_reach, piece.to, piece.bytes)
                && ends.1.holds(&from_reach, piece.from, piece.bytes)
        };
        let alike = later.iter().take_while(is_alike).count();
        runs.push((ends, rest.split_off(..=alike).expect("so many are left")));
    }
    let mut batch = Batch::with_capacity(pieces.len());
    for ((to_end, from_end), run) in &runs {
        let Piece { to, from, bytes } = run[0];
        let (to, from) = (to_end.elements::<u8>(to, bytes)?, from_end.elements(from, bytes)?);
        // SAFETY: the caller's promise, and both ends hold the rest of the run.
        unsafe {
            batch.add(to.destination(), from.source())?;
            batch.add_like_last(&run[1..]);
        }
    }
    stream.copy_batch(batch)
}

/// A batch between two allocations, as [`Batch::add_parts`] takes it. A part is `(to, from, bytes)`.
///
/// # Safety
/// As [`copy`](super::copy), and no part writes what any part reads.
pub unsafe fn copy_parts(
    stream: &Stream,
    to: Address,
    from: Address,
    parts: impl Iterator<Item = (usize, usize, usize)> + Clone,
) -> Result<()> {
    let parts = parts.filter(|&(.., bytes)| bytes > 0);
    if parts.clone().next().is_none() {
        return Ok(());
    }
    let to_bytes = End::extent(to, parts.clone().map(|(to, _, bytes)| to.saturating_add(bytes)))?;
    let from_bytes = End::extent(from, parts.clone().map(|(_, from, bytes)| from.saturating_add(bytes)))?;
    let ends = End::pair(stream, (to, to_bytes), (from, from_bytes))?;
    let (to, from) = (ends.0.elements::<u8>(to, to_bytes)?, ends.1.elements(from, from_bytes)?);
    let mut batch = Batch::with_capacity(parts.size_hint().1.unwrap_or(0));
    // SAFETY: the caller's promise.
    unsafe { batch.add_parts(to.destination(), from.source(), parts) }?;
    stream.copy_batch(batch)
}
