//! Every number that trades memory against driver calls.
//!
//! Creating or moving a page costs about the same whatever its size, so large pages are cheap to
//! handle. But only whole idle pages can move, so each free run strands up to two pages' worth.

use forebay_heap::CachedHeap;

use super::PoolOptions;
use crate::Properties;
use crate::space::Supply;

/// What stands in for the granule where pages cannot move.
const CHUNK_GRAIN: u64 = 2 << 20;

/// Slack, in thousandths of the demand. Several streams need more than one does, because each has
/// free runs of its own, and taking from another can order the two.
const SLACK_OF_ONE_STREAM: u64 = 12;
const SLACK_OF_MANY_STREAMS: u64 = 180;
/// One stream that buys once stays within 3%, and twice within 5%.
const SLACK_BOUGHT_AT_ONCE: u64 = 17;
const MOST_SLACK: u64 = 240;

/// More streams than this are a crowd: too many to visit them all for one allocation.
pub(super) const CROWD: usize = 16;

/// The fixed sizes of one pool, in bytes.
#[derive(Clone, Copy, Debug)]
pub(super) struct Sizes {
    pub(super) alignment: u64,
    pub(super) moves_pages: bool,
    /// The page granule, which all other sizes scale with.
    pub(super) grain: u64,
}

impl Sizes {
    pub(super) fn new(device: &Properties, supply: &Supply, options: &PoolOptions) -> Self {
        let alignment = options.block_alignment();
        let granule = device.page_granule.filter(|&granule| alignment <= granule);
        Self {
            alignment,
            moves_pages: granule.is_some() && !options.plain_chunks && supply.can_be_pages(),
            grain: granule.unwrap_or(CHUNK_GRAIN),
        }
    }

    /// Blocks up to this size are cached, and free runs below it are not worth a survey's time.
    pub(super) fn small(self) -> u64 {
        self.grain / 8
    }

    pub(super) fn largest_page(self) -> u64 {
        32 * self.grain
    }

    pub(super) fn new_heap(self) -> CachedHeap {
        CachedHeap::new(self.alignment, self.small())
    }

    pub(super) fn whole_grains(self, bytes: u64) -> u64 {
        bytes - bytes % self.grain
    }

    /// Whether moving a block's pages is worth the `saved` bytes of growth.
    pub(super) fn is_worth_stitching(self, saved: u64) -> bool {
        saved >= 8 * self.grain
    }

    /// Whether a window's edge saves enough of a block's mappings to give up a better first piece.
    pub(super) fn is_worth_extending(self, edge: u64, block: u64) -> bool {
        edge >= block / 4
    }

    /// The least to grow by when the pool holds `reserved`, so that small requests share a call.
    pub(super) fn growth_step(self, reserved: u64) -> u64 {
        let (share, most) = if self.moves_pages { (256, self.largest_page()) } else { (8, 128 * self.grain) };
        self.whole_grains(reserved / share).clamp(self.grain, most)
    }
}

/// Who is using a pool.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Users {
    pub(super) streams: u64,
    pub(super) threads: u64,
}

/// What the pool has learnt about its load.
#[derive(Default)]
pub(super) struct Policy {
    /// The most bytes wanted at any miss since the last release.
    demand: u64,
    moves_at_this_demand: u64,
    bought_slack: u64,
}

impl Policy {
    pub(super) fn note_demand(&mut self, bytes: u64) {
        if bytes > self.demand {
            (self.demand, self.moves_at_this_demand) = (bytes, 0);
        }
    }

    /// Buys slack when moves keep recurring although the demand has stopped rising.
    pub(super) fn note_moves(&mut self, moved: u64, pages_held: u64) {
        self.moves_at_this_demand += moved;
        if self.moves_at_this_demand > 4 * pages_held {
            (self.moves_at_this_demand, self.bought_slack) = (0, self.bought_slack + SLACK_BOUGHT_AT_ONCE);
        }
    }

    /// How much the pool may hold before it prefers waits and page moves to growth.
    pub(super) fn allowance(&self, sizes: Sizes, users: Users) -> u64 {
        let (slack, least_grains) = if users.streams > 1 {
            (SLACK_OF_MANY_STREAMS, (2 * users.streams).max(16))
        } else {
            (SLACK_OF_ONE_STREAM, 4)
        };
        let slack = self.demand / 1000 * (slack + self.bought_slack).min(MOST_SLACK);
        // Taking memory from another thread stalls that thread, so each gets room to swing in.
        self.demand
            + slack.max(least_grains * sizes.grain)
            + users.threads.saturating_sub(1) * 32 * sizes.grain
    }

    /// What a stream takes from a free run beyond its request. Whole runs keep memory in one piece and
    /// misses rare, but threads would take them back and forth, and so would a crowd.
    pub(super) fn extra_to_take(&self, sizes: Sizes, users: Users) -> u64 {
        match users.threads {
            _ if users.streams > CROWD as u64 => {
                sizes.whole_grains(self.demand / users.streams / 2).max(sizes.grain)
            }
            0 | 1 => u64::MAX,
            threads => sizes.whole_grains(self.demand / (threads * threads)).max(sizes.grain),
        }
    }

    /// The size of new pages for a `block`. Near a ceiling they stay small, so that little is stranded.
    pub(super) fn page_len(&self, sizes: Sizes, block: u64, ceiling: u64) -> u64 {
        let wanted = (self.demand / 192).max(block / 24).clamp(4 * sizes.grain, sizes.largest_page());
        sizes.whole_grains(wanted.min(ceiling / 1024)).max(sizes.grain)
    }
}
