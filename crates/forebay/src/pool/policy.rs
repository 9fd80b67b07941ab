//! Every number that trades memory against driver calls.
//!
//! Creating or moving a page costs about the same whatever its size, so large pages are cheap to
//! handle. But only whole idle pages can move, so each free run strands up to two pages' worth.

use forebay_heap::CachedHeap;

use super::PoolOptions;
use crate::Properties;

/// What stands in for the granule where pages cannot move.
const CHUNK_GRAIN: u64 = 2 << 20;

fn knob(name: &str, default: u64) -> u64 {
    static K: std::sync::LazyLock<std::collections::HashMap<String, u64>> = std::sync::LazyLock::new(|| {
        std::env::vars()
            .filter_map(|(k, v)| Some((k.strip_prefix("K_")?.to_owned(), v.parse().ok()?)))
            .collect()
    });
    if K.is_empty() { default } else { K.get(name).copied().unwrap_or(default) }
}

/// The fixed sizes of one pool, in bytes.
#[derive(Clone, Copy, Debug)]
pub(super) struct Sizes {
    pub(super) alignment: u64,
    pub(super) moves_pages: bool,
    /// The page granule, which all other sizes scale with.
    pub(super) grain: u64,
}

impl Sizes {
    pub(super) fn new(device: &Properties, options: &PoolOptions) -> Self {
        let alignment = options.block_alignment();
        let granule = device.page_granule.filter(|&granule| alignment <= granule);
        Self {
            alignment,
            moves_pages: granule.is_some() && !options.plain_chunks,
            grain: granule.unwrap_or(CHUNK_GRAIN),
        }
    }

    /// Blocks up to this size are cached, and free runs below it are not worth a survey's time.
    pub(super) fn small(self) -> u64 {
        self.grain / 8
    }

    pub(super) fn new_heap(self) -> CachedHeap {
        CachedHeap::new(self.alignment, self.small())
    }

    pub(super) fn whole_grains(self, bytes: u64) -> u64 {
        bytes - bytes % self.grain
    }

    /// Whether moving pages for a block of `len` is worth the `saved` bytes of growth.
    pub(super) fn is_worth_stitching(self, len: u64, saved: u64) -> bool {
        len >= knob("WORTH", 4) * self.grain && saved >= knob("SAVED", 1) * self.grain
    }

    /// The least to grow by when the pool holds `reserved`, so that small requests share a call.
    pub(super) fn growth_step(self, reserved: u64) -> u64 {
        let (share, most) = if self.moves_pages { (knob("STEP", 256), 32) } else { (8, 128) };
        self.whole_grains(reserved / share).clamp(self.grain, most * self.grain)
    }

    /// What a stream that has `live` bytes takes from another beyond its request, to miss less often.
    pub(super) fn extra_to_take(self, live: u64) -> u64 {
        self.whole_grains(live / knob("EXTRA", 8)).max(self.grain)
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
    /// In thousandths of the demand.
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
        if self.moves_at_this_demand > knob("BUY", 4) * pages_held {
            (self.moves_at_this_demand, self.bought_slack) = (0, (self.bought_slack + 20).min(250));
        }
    }

    /// How much the pool may hold before it prefers waits and page moves to growth. Streams need more
    /// slack than one stream does, because taking memory from each other can order them.
    pub(super) fn allowance(&self, sizes: Sizes, users: Users) -> u64 {
        let (thousandths, grains) =
            if users.streams > 1 { (knob("MSLACK", 120), 16) } else { (knob("SLACK", 12), knob("FLOOR", 4)) };
        let slack = (self.demand / 1000 * (thousandths + self.bought_slack)).max(grains * sizes.grain);
        self.demand + slack + users.threads.saturating_sub(1) * 32 * sizes.grain
    }

    /// The size of new pages. Near a ceiling they stay small, so that little can be stranded.
    pub(super) fn page_len(&self, sizes: Sizes, ceiling: u64) -> u64 {
        let wanted = (self.demand / knob("PDIV", 128))
            .clamp(knob("PMIN", 8) * sizes.grain, knob("PMAX", 32) * sizes.grain);
        sizes.whole_grains(wanted.min(ceiling / knob("LDIV", 1024))).max(sizes.grain)
    }
}
