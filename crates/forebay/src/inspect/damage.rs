//! What check mode finds.

use std::fmt;

use super::{LiveBlock, Origin};

/// How a block was misused.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Damage {
    /// A write before its start.
    Underrun,
    /// A write past its end.
    Overrun,
    /// A write to it, after its free.
    WriteAfterFree,
}

/// A write to memory that no live block has.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub struct Corruption {
    /// The device's name.
    pub device: String,
    /// The pool's name.
    pub pool: String,
    /// The block beside or in which it fell.
    pub block: LiveBlock,
    /// The first changed byte, counted from the block's start.
    pub offset: i64,
    /// Where the block was freed, if it has been.
    pub freed: Option<Origin>,
}

impl Corruption {
    /// What the offset means.
    pub fn damage(&self) -> Damage {
        match u64::try_from(self.offset) {
            Err(_) => Damage::Underrun,
            Ok(offset) if offset >= self.block.bytes => Damage::Overrun,
            Ok(_) => Damage::WriteAfterFree,
        }
    }
}

impl fmt::Display for Corruption {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { device, pool, block, offset, freed } = self;
        let damage = match self.damage() {
            Damage::Underrun => "an underrun",
            Damage::Overrun => "an overrun",
            Damage::WriteAfterFree => "a write after free",
        };
        write!(f, "{damage} changed byte {offset} of {block}, in pool {pool:?} on {device}")?;
        block.origin.iter().try_for_each(|origin| write!(f, "\n  allocated in{origin}"))?;
        freed.iter().try_for_each(|origin| write!(f, "\n  freed in{origin}"))
    }
}
