//! What guests have allocated.

use std::sync::Arc;

use forebay_heap::Run;
use hashbrown::HashMap;

use super::graph_pool::GraphPool;
use super::{ALIGNMENT, Account, GraphPoolId};
use crate::{Address, Buffer, Error, Result, Stream};

/// A quantity that rises and falls.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(C)]
pub struct Level {
    /// What it is now.
    pub current: u64,
    /// The most that it has been.
    pub peak: u64,
    /// The sum of its rises.
    pub added: u64,
    /// The sum of its falls.
    pub removed: u64,
}

impl Level {
    fn rise(&mut self, by: u64) {
        (self.current, self.added) = (self.current + by, self.added + by);
        self.peak = self.peak.max(self.current);
    }

    fn fall(&mut self, by: u64) {
        (self.current, self.removed) = (self.current - by, self.removed + by);
    }
}

/// One [`Account`]'s counters.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(C)]
pub struct Tally {
    /// Its live blocks.
    pub blocks: Level,
    /// Their bytes, as they were asked for.
    pub requested: Level,
    /// Their bytes, rounded to the alignment.
    pub allocated: Level,
    /// Allocations that ran out of memory.
    pub failures: u64,
}

impl Tally {
    pub(super) fn levels(&mut self) -> [&mut Level; 3] {
        [&mut self.blocks, &mut self.requested, &mut self.allocated]
    }
}

#[derive(Clone)]
pub(super) struct Live {
    pub(super) bytes: u64,
    pub(super) account: Account,
    pub(super) stream: Arc<Stream>,
    pub(super) graph_pool: Option<GraphPoolId>,
    /// For a block of a graph pool: whether another stream has used it.
    pub(super) has_crossed: bool,
}

impl Live {
    fn amounts(&self) -> [u64; 3] {
        [1, self.bytes, self.bytes.next_multiple_of(ALIGNMENT)]
    }
}

/// Which blocks of a graph pool were live at some time.
pub struct Checkpoint {
    pub(super) id: GraphPoolId,
    pub(super) blocks: Vec<(Run, Live)>,
}

#[derive(Default)]
pub(super) struct Books {
    pub(super) live: HashMap<Address, Live>,
    pub(super) tallies: HashMap<Account, Tally>,
    pub(super) graph_pools: HashMap<GraphPoolId, GraphPool>,
    /// Memory that any stream may still use. It is dropped once the device has been waited for.
    pub(super) retired: Vec<Buffer<u8>>,
    pub(super) retired_bytes: u64,
}

impl Books {
    pub(super) fn add(&mut self, address: Address, live: Live) {
        let levels = self.tallies.entry(live.account).or_default().levels();
        levels.into_iter().zip(live.amounts()).for_each(|(level, amount)| level.rise(amount));
        self.live.insert(address, live);
    }

    pub(super) fn remove(&mut self, address: Address) -> Option<Live> {
        let live = self.live.remove(&address)?;
        let levels = self.tallies.entry(live.account).or_default().levels();
        levels.into_iter().zip(live.amounts()).for_each(|(level, amount)| level.fall(amount));
        Some(live)
    }

    pub(super) fn blocks_of(&self, id: GraphPoolId) -> impl Iterator<Item = (&Address, &Live)> {
        self.live.iter().filter(move |(_, live)| live.graph_pool == Some(id))
    }

    pub(super) fn hold(&mut self, id: GraphPoolId) -> &mut GraphPool {
        let pool = self.graph_pools.entry(id).or_default();
        if pool.holders == 0 {
            pool.rebuild_heaps();
        }
        pool.holders += 1;
        pool
    }

    pub(super) fn held(&mut self, operation: &'static str, id: GraphPoolId) -> Result<&mut GraphPool> {
        let pool = self.graph_pools.get_mut(&id).filter(|pool| pool.holders > 0);
        pool.ok_or_else(|| Error::invalid(operation, format!("no graph holds the pool {id:?}")))
    }

    pub(super) fn release(&mut self, id: GraphPoolId) {
        self.graph_pools.entry(id).and_modify(|pool| pool.holders = pool.holders.saturating_sub(1));
        self.shed(id, None);
    }

    pub(super) fn give_back(&mut self, id: GraphPoolId, Address(start): Address, has_crossed: bool) {
        let pool = self.graph_pools.get_mut(&id).expect("a pool stays while it has blocks");
        let region = pool.run_at(start).region;
        if has_crossed {
            _ = pool.deferred.insert(start)
        } else {
            pool.give(start)
        }
        self.shed(id, Some(region));
    }

    fn shed(&mut self, id: GraphPoolId, region: Option<u32>) {
        let Some(pool) = self.graph_pools.get_mut(&id).filter(|pool| pool.holders == 0) else { return };
        let (segments, is_gone) = (pool.shed(region), pool.is_empty() && pool.captures == 0);
        segments.into_iter().for_each(|segment| self.retire(segment));
        if is_gone {
            self.graph_pools.remove(&id);
        }
    }

    pub(super) fn retire(&mut self, memory: Buffer<u8>) {
        self.retired_bytes += memory.len() as u64;
        self.retired.push(memory);
    }
}
