//! What every block knows about where it came from.

use std::sync::Arc;

use crate::MemoryKind;
use crate::context::Context;
use crate::order::{OtherUses, Stamps, Timeline};

/// The first field of both kinds of owner, a pool's shard and a loan, so that a block needs one pointer.
#[repr(C)]
pub(crate) struct Home {
    /// Of the stream that made the block.
    pub(crate) timeline: Arc<Timeline>,
    pub(crate) context: Arc<Context>,
    pub(crate) kind: MemoryKind,
    /// Whether another process may write the memory.
    pub(crate) is_shared: bool,
}

impl Home {
    /// Whether the host can read and write the memory directly.
    pub(crate) fn is_on_host(&self) -> bool {
        self.timeline.driver.is_on_host(self.kind)
    }

    /// For a block that is being dropped: the count at home, and the pending stamps elsewhere, that
    /// cover all work on it.
    pub(crate) fn final_stamps(&self, used: u64, others: &OtherUses) -> (u64, Stamps) {
        let (count, elsewhere) = others.last_by_stream(self.timeline.slot);
        let mut stamps: Stamps = elsewhere.iter().map(|stamp| self.context.past_unseen_work(stamp)).collect();
        stamps.retain(|stamp| !self.context.is_known_complete(stamp));
        (self.timeline.past_unseen_work(count.max(used)), stamps)
    }
}
