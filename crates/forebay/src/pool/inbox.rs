//! Blocks that other threads have freed. They wait here, so that the shard's own thread keeps its bias and its cache
//! lines. Whoever next locks the shard takes them back.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};

use parking_lot::Mutex;

use super::shard::Parked;

#[repr(align(128))]
pub(super) struct Inbox {
    /// Each with its count on the shard's timeline. `None` once the pool's last handle has gone, since any free may
    /// then be the one that ends the pool.
    blocks: Mutex<Option<Vec<(Parked, u64)>>>,
    /// It changes only under that lock.
    bytes: AtomicU64,
}

impl Inbox {
    pub(super) fn new() -> Self {
        Self { blocks: Mutex::new(Some(Vec::new())), bytes: AtomicU64::new(0) }
    }

    pub(super) fn bytes(&self) -> u64 {
        self.bytes.load(Acquire)
    }

    /// Returns the block if the inbox is closed.
    pub(super) fn post(&self, block: Parked, count: u64) -> Option<Parked> {
        let Some(blocks) = &mut *self.blocks.lock() else { return Some(block) };
        self.bytes.store(self.bytes() + block.bytes, Release);
        blocks.push((block, count));
        None
    }

    /// `take_back` makes the shard stop counting a block's bytes.
    #[cold]
    pub(super) fn empty(&self, closes: bool, mut take_back: impl FnMut(Parked, u64)) {
        let mut blocks = self.blocks.lock();
        blocks
            .iter_mut()
            .flat_map(|blocks| blocks.drain(..))
            .for_each(|(block, count)| take_back(block, count));
        self.bytes.store(0, Release);
        blocks.take_if(|_| closes);
    }
}
