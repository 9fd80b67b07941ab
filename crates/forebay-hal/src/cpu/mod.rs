//! Moving bytes with the CPU's cores. The host back end runs these on its streams, and transfers to any
//! device stage through them.

mod mapping;
mod shaped;
mod stores;
mod team;
mod transpose;

pub(crate) use mapping::system;
pub use mapping::{HostChunks, HostPages, prefer_huge_pages, system_memory};
pub use stores::Stores;
pub use team::{threads, wake_helpers};

use crate::{Address, Pattern, Piece, ShapedCopy};

/// About ten microseconds of work: less is not worth another thread.
pub const LEAST_SHARE: u64 = 64 << 10;
const MOST_SHARE: u64 = 1 << 20;

/// How much of `bytes` one task takes. Several tasks for each thread even out their speeds.
fn share_of(bytes: u64) -> u64 {
    (bytes / (2 * team::threads() as u64)).clamp(LEAST_SHARE, MOST_SHARE).next_multiple_of(4096)
}

/// Runs `task` on each share of `bytes`, given as an offset and a length.
fn for_each_share(bytes: u64, task: impl Fn(u64, u64) + Sync) {
    let share = share_of(bytes);
    team::for_each(bytes.div_ceil(share) as usize, &|index| {
        let offset = index as u64 * share;
        task(offset, share.min(bytes - offset));
    });
}

/// Copies on as many threads as help, and has finished on return.
///
/// # Safety
/// The host may read and write those bytes now, and none is written twice or both written and read.
pub unsafe fn copy(copy: &ShapedCopy, stores: Stores) {
    // SAFETY: the caller's promise; shares and parts write disjoint bytes.
    unsafe {
        if let Some(Piece { to, from, bytes }) = copy.as_flat() {
            for_each_share(bytes, |offset, bytes| {
                stores.fenced(|| stores.copy(to + offset, from + offset, bytes))
            });
        } else {
            let parts: Vec<ShapedCopy> = copy.parts(share_of(copy.bytes())).collect();
            team::for_each(parts.len(), &|index| stores.fenced(|| shaped::copy(&parts[index], stores)));
        }
    }
}

/// As [`copy`], for pieces of about one size or less than a share each.
///
/// # Safety
/// As [`copy`], for all pieces together.
pub unsafe fn copy_pieces(pieces: &[Piece], stores: Stores) {
    let bytes = pieces.iter().map(|piece| piece.bytes + 64).sum::<u64>();
    let in_a_task = pieces.len().div_ceil(bytes.div_ceil(share_of(bytes)).max(1) as usize).max(1);
    team::for_each(pieces.len().div_ceil(in_a_task), &|index| {
        let pieces = pieces[index * in_a_task..].iter().take(in_a_task);
        // SAFETY: the caller's promise.
        stores.fenced(|| pieces.for_each(|piece| unsafe { stores.copy(piece.to, piece.from, piece.bytes) }));
    });
}

/// Fills on as many threads as help.
///
/// # Safety
/// The host may write those bytes now.
pub unsafe fn fill(start: Address, bytes: u64, pattern: Pattern) {
    // SAFETY: the caller's promise; shares are disjoint, and begin at whole patterns.
    for_each_share(bytes, |offset, bytes| unsafe {
        pattern.fill(std::slice::from_raw_parts_mut((start + offset).0 as *mut u8, bytes as usize));
    });
}

/// Counts, on as many threads as help, the elements that are not `pattern`.
///
/// # Safety
/// The host may read those bytes now.
pub unsafe fn count_differences(start: Address, bytes: u64, pattern: Pattern) -> u64 {
    let count = std::sync::atomic::AtomicU64::new(0);
    for_each_share(bytes, |offset, bytes| {
        // SAFETY: the caller's promise.
        let share = unsafe { std::slice::from_raw_parts((start + offset).0 as *const u8, bytes as usize) };
        count.fetch_add(pattern.count_differences(share), std::sync::atomic::Ordering::Relaxed);
    });
    count.into_inner()
}
