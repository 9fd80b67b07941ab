use std::fmt;

use bytesize::ByteSize;

const HOLDERS_IN_MESSAGE: usize = 3;

/// The buffers of one name in an arena.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct NamedMemory {
    /// What they were allocated as.
    pub name: &'static str,
    /// How many there have been.
    pub allocations: u64,
    /// Their size now.
    pub live_bytes: u64,
    /// The most that `live_bytes` has been.
    pub peak_bytes: u64,
}

/// An arena's use. It displays as a table.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ArenaStats {
    /// The arena's size in bytes.
    pub budget: u64,
    /// The bytes that no batch can have.
    pub permanent_bytes: u64,
    /// The most bytes that permanent buffers and one batch have taken, padding included.
    pub peak_bytes: u64,
    /// The largest peak first.
    pub names: Vec<NamedMemory>,
}

impl fmt::Display for ArenaStats {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let width = self.names.iter().map(|named| named.name.chars().count()).max().unwrap_or(0).max(4);
        writeln!(f, "{:width$} {:>11} {:>11} {:>11}", "name", "allocations", "live", "peak")?;
        for &NamedMemory { name, allocations, live_bytes, peak_bytes } in &self.names {
            let [live, peak] = [live_bytes, peak_bytes].map(|bytes| ByteSize(bytes).to_string());
            writeln!(f, "{name:width$} {allocations:11} {live:>11} {peak:>11}")?;
        }
        let [peak, permanent, budget] = [self.peak_bytes, self.permanent_bytes, self.budget].map(ByteSize);
        write!(f, "at most {peak} of the {budget} budget, with {permanent} permanent")
    }
}

/// A request that an arena had no room for.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub struct ArenaExhausted {
    /// The device's name.
    pub device: String,
    /// The buffer's name.
    pub name: &'static str,
    /// Bytes asked for.
    pub asked: u64,
    /// Bytes that no buffer had.
    pub free: u64,
    /// The most of those that lay side by side. It is less only in a pipeline.
    pub longest_free: u64,
    /// The arena's use at that time.
    pub stats: ArenaStats,
}

impl fmt::Display for ArenaExhausted {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { device, name, asked, .. } = self;
        let [free, longest, budget] = [self.free, self.longest_free, self.stats.budget].map(ByteSize);
        write!(
            f,
            "the arena on {device} is exhausted: {name:?} asks for {} ({asked} bytes), ",
            ByteSize(*asked)
        )?;
        write!(f, "and {free} of the {budget} budget is free")?;
        if longest < free {
            write!(f, ", at most {longest} in one piece beside the room kept for overlapping transfers")?;
        }
        let mut holders: Vec<_> = self.stats.names.iter().filter(|named| named.live_bytes > 0).collect();
        holders.sort_by_key(|named| std::cmp::Reverse(named.live_bytes));
        holders.iter().take(HOLDERS_IN_MESSAGE).enumerate().try_for_each(|(index, named)| {
            let lead = if index == 0 { "; largest holders:" } else { "," };
            write!(f, "{lead} {:?} {}", named.name, ByteSize(named.live_bytes))
        })
    }
}
