//! The live blocks that a pool knows one by one, and their bytes by name.

use std::fmt;
use std::sync::Arc;

use hashbrown::HashMap;

use super::Origin;
use crate::Address;

/// Past this many, a name is forgotten with its last block, so that names made up for each block cannot pile up.
const MOST_REMEMBERED_NAMES: usize = 4096;

/// Which live blocks a pool lists.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Tracking {
    /// Those that have been named. Others cost nothing.
    #[default]
    Named,
    /// All that are allocated from now on. The pool reports those that are still live when it closes.
    Blocks,
    /// The same, each with its [`Origin`].
    Backtraces,
}

/// A block of a pool.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct LiveBlock {
    /// Where it begins.
    pub address: Address,
    /// Its size, as it was asked for.
    pub bytes: u64,
    /// Empty if it has none.
    pub name: Arc<str>,
    /// Where it was allocated, under [`Tracking::Backtraces`].
    pub origin: Option<Origin>,
}

impl fmt::Display for LiveBlock {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &*self.name {
            "" => f.write_str("an unnamed block")?,
            name => write!(f, "the block {name:?}")?,
        }
        write!(f, " of {} bytes at {:#x}", self.bytes, self.address.0)
    }
}

/// The blocks of one name in one pool.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Holder {
    /// Never empty.
    pub name: Arc<str>,
    /// How many are live.
    pub blocks: u64,
    /// Their size, as it was asked for.
    pub live_bytes: u64,
    /// The most that `live_bytes` has been.
    pub peak_bytes: u64,
    /// What they take of the pool, with their padding and any guards.
    pub reserved_bytes: u64,
}

#[derive(Default)]
pub(super) struct Ledger {
    /// Each with the bytes that it takes of the pool.
    blocks: HashMap<Address, (LiveBlock, u64)>,
    holders: HashMap<Arc<str>, Holder>,
}

impl Ledger {
    /// It takes the place of any block at its address.
    pub(super) fn add(&mut self, block: LiveBlock, reserved: u64) {
        self.remove(block.address);
        if !block.name.is_empty() {
            let new = || Holder { name: Arc::clone(&block.name), ..Holder::default() };
            let holder = self.holders.entry(Arc::clone(&block.name)).or_insert_with(new);
            holder.blocks += 1;
            holder.live_bytes += block.bytes;
            holder.reserved_bytes += reserved;
            holder.peak_bytes = holder.peak_bytes.max(holder.live_bytes);
        }
        self.blocks.insert(block.address, (block, reserved));
    }

    pub(super) fn remove(&mut self, address: Address) -> Option<LiveBlock> {
        let (block, reserved) = self.blocks.remove(&address)?;
        if let Some(holder) = self.holders.get_mut(&block.name) {
            holder.blocks -= 1;
            holder.live_bytes -= block.bytes;
            holder.reserved_bytes -= reserved;
            if holder.blocks == 0 && self.holders.len() > MOST_REMEMBERED_NAMES {
                self.holders.remove(&block.name);
            }
        }
        Some(block)
    }

    pub(super) fn get(&self, address: Address) -> Option<&LiveBlock> {
        self.blocks.get(&address).map(|(block, _)| block)
    }

    pub(super) fn blocks(&self) -> Vec<LiveBlock> {
        self.blocks.values().map(|(block, _)| block.clone()).collect()
    }

    pub(super) fn holders(&self) -> Vec<Holder> {
        self.holders.values().cloned().collect()
    }

    pub(super) fn reset_peaks(&mut self) {
        self.holders.values_mut().for_each(|holder| holder.peak_bytes = holder.live_bytes);
    }
}
