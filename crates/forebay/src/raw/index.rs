//! Finding the allocation that holds an address.
//!
//! A block stays *young*, in a hash table of its shard, until something other than a free on its own stream asks for
//! it. It then moves to the ordered index here, for good. An address inside a young block moves all of that shard's,
//! so each block is moved at most once. The index's lock comes before a shard's, and no block is dropped under it.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::{Arc, Weak};

use parking_lot::RwLock;
use smallvec::SmallVec;

use super::entry::Entry;
use super::{SpaceKind, bad_address};
use crate::pool::{Extents, PoolCore};
use crate::{Address, Result};

const NOT_LIVE: &str = "it is in a pool but in no live allocation; it may have been freed already";
const FOREIGN: &str = "Forebay did not allocate it, or it has been freed already";

static INDEX: RwLock<Index> =
    RwLock::new(Index { layers: [BTreeMap::new(), BTreeMap::new()], pools: Vec::new() });

struct Index {
    /// The inner entries and then the others, by base. Those of one layer are disjoint.
    layers: [BTreeMap<Address, Arc<Entry>>; 2],
    /// Those that have had raw allocations.
    pools: Vec<(Arc<Extents>, Weak<PoolCore>)>,
}

impl Index {
    fn layer_of(&mut self, entry: &Entry) -> &mut BTreeMap<Address, Arc<Entry>> {
        &mut self.layers[usize::from(!entry.is_inner)]
    }

    /// The innermost first.
    #[inline]
    fn holding(&self, address: Address) -> impl Iterator<Item = &Arc<Entry>> {
        let nearest = self.layers.iter().filter_map(move |layer| layer.range(..=address).next_back());
        nearest.map(|(_, entry)| entry).filter(move |entry| entry.holds(address))
    }

    fn mature(&mut self, pool: &Arc<PoolCore>, address: Address) -> Option<Arc<Entry>> {
        // Another thread may have moved it while no lock was held.
        if self.holding(address).next().is_none() {
            let entry = |block| Entry::owning(block, Some(pool));
            if let Some(exact) = pool.shards_in_use().find_map(|shard| shard.mature(address.0)).map(entry) {
                self.layer_of(&exact).insert(exact.base, Arc::clone(&exact));
                return Some(exact);
            }
            for shard in pool.shards_in_use() {
                self.layers[1]
                    .extend(shard.mature_all().into_iter().map(entry).map(|entry| (entry.base, entry)));
                if self.holding(address).next().is_some() {
                    break;
                }
            }
        }
        self.holding(address).next().cloned()
    }
}

/// Call this before `pool` has a raw allocation.
pub(super) fn list(pool: &Arc<PoolCore>) {
    if !pool.extents.is_listed.load(Acquire) {
        let mut index = INDEX.write();
        index
            .pools
            .retain(|(extents, known)| known.strong_count() > 0 && !Arc::ptr_eq(extents, &pool.extents));
        index.pools.push((Arc::clone(&pool.extents), Arc::downgrade(pool)));
        pool.extents.is_listed.store(true, Release);
    }
}

/// `None` for an address that is none of Forebay's.
#[inline]
pub(super) fn find(operation: &'static str, address: Address) -> Result<Option<Arc<Entry>>> {
    let index = INDEX.read();
    if let Some(entry) = index.holding(address).next() {
        return Ok(Some(Arc::clone(entry)));
    }
    let around = index.pools.iter().filter(|(extents, _)| extents.holds(address.0));
    let pools: SmallVec<_, 1> = around.filter_map(|(_, pool)| pool.upgrade()).collect();
    drop(index);
    if pools.is_empty() { Ok(None) } else { find_young(operation, address, &pools).map(Some) }
}

/// How far from `address`, which is none of Forebay's, the addresses are sure to be none of Forebay's either.
pub(super) fn unknown_around(address: Address) -> Range<u64> {
    let index = INDEX.read();
    let neighbours = index
        .layers
        .iter()
        .flat_map(|layer| [layer.range(..address).next_back(), layer.range(address..).next()]);
    let entries = neighbours.flatten().map(|(base, entry)| base.0..base.0 + entry.block().bytes);
    let pools = index.pools.iter().flat_map(|(extents, _)| extents.neighbours(address.0));
    entries.chain(pools).fold(0..u64::MAX, |gap, known| {
        if known.start <= address.0 {
            gap.start.max(known.end)..gap.end
        } else {
            gap.start..gap.end.min(known.start)
        }
    })
}

#[inline(never)]
fn find_young(operation: &'static str, address: Address, pools: &[Arc<PoolCore>]) -> Result<Arc<Entry>> {
    for pool in pools {
        // The holder of a shard's lock may be gone.
        if pool.context.driver.generation.is_parent() {
            pool.context.driver.permit(operation)?;
        }
        if let Some(entry) = INDEX.write().mature(pool, address) {
            return Ok(entry);
        }
    }
    Err(bad_address(operation, address, NOT_LIVE))
}

#[inline]
pub(super) fn get(operation: &'static str, address: Address) -> Result<Arc<Entry>> {
    find(operation, address)?.ok_or_else(|| bad_address(operation, address, FOREIGN))
}

/// An entry that has been looked up before, and may lie around an inner one.
pub(super) fn find_known(address: Address, is_wanted: impl Fn(&Entry) -> bool) -> Option<Arc<Entry>> {
    INDEX.read().holding(address).find(|entry| is_wanted(entry)).cloned()
}

pub(super) fn insert(entry: &Arc<Entry>) -> Result<Address> {
    const OPERATION: &str = "add an allocation at";
    if entry.pool.upgrade().is_none_or(|pool| pool.space == SpaceKind::Lent) {
        // A block around it must not stay young, or a free of their common base would take the wrong one.
        _ = find(OPERATION, entry.base);
    }
    let mut index = INDEX.write();
    let (layer, end) = (index.layer_of(entry), entry.base + entry.block().bytes);
    match layer.range(..end).next_back() {
        Some((&base, other)) if base >= entry.base || other.holds(entry.base) => {
            Err(bad_address(OPERATION, entry.base, format!("it overlaps the one at {:#x}", base.0)))
        }
        _ => Ok(layer.entry(entry.base).or_insert_with(|| Arc::clone(entry)).base),
    }
}

/// It fails if another thread was first.
pub(super) fn remove(operation: &'static str, entry: &Arc<Entry>) -> Result<()> {
    let mut index = INDEX.write();
    // A second free of that pool's first block would otherwise take the allocation under it.
    let is_borrower = |(extents, _): &(Arc<Extents>, _)| extents.is_lent && extents.holds(entry.base.0);
    if !entry.is_inner && index.pools.iter().any(is_borrower) {
        return Err(bad_address(
            operation,
            entry.base,
            "it is lent to a pool, which has no live allocation there",
        ));
    }
    let layer = index.layer_of(entry);
    if !layer.get(&entry.base).is_some_and(|known| Arc::ptr_eq(known, entry)) {
        return Err(bad_address(operation, entry.base, NOT_LIVE));
    }
    layer.remove(&entry.base);
    Ok(())
}
