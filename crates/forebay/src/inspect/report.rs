//! Who holds the process's memory, as data and as a table.

use std::fmt;
use std::sync::{Arc, Once, Weak};

use bytesize::ByteSize;
use parking_lot::Mutex;

use super::{Holder, LiveBlock};
use crate::PoolStats;
use crate::pool::PoolCore;
use crate::process::Generation;

const MOST_NAMES_SHOWN: usize = 20;
const MOST_BLOCKS_SHOWN: usize = 10;

static POOLS: Mutex<Vec<(Generation, Weak<PoolCore>)>> = Mutex::new(Vec::new());

pub(crate) fn add_pool(pool: &Arc<PoolCore>) {
    extern "C" fn at_exit() {
        // In a forked child, the holder may be gone.
        let pools = POOLS.try_lock_for(std::time::Duration::from_millis(100)).map(|pools| living(&pools));
        pools.unwrap_or_default().iter().for_each(|pool| pool.report_leaks());
    }
    static WATCHING: Once = Once::new();
    // SAFETY: the handler is an ordinary function.
    WATCHING.call_once(|| _ = unsafe { libc::atexit(at_exit) });
    let mut pools = POOLS.lock();
    pools.retain(|(_, pool)| pool.strong_count() > 0);
    pools.push((Generation::current(), Arc::downgrade(pool)));
}

fn living(pools: &[(Generation, Weak<PoolCore>)]) -> Vec<Arc<PoolCore>> {
    pools
        .iter()
        .filter(|(generation, _)| !generation.is_parent())
        .filter_map(|(_, pool)| pool.upgrade())
        .collect()
}

pub(super) fn all_pools() -> Vec<Arc<PoolCore>> {
    living(&POOLS.lock())
}

/// Every pool of the process that has ever held memory.
///
/// ```
/// let stream = forebay::Device::best()?.stream()?;
/// let _weights = stream.alloc::<f32>(1000)?.named("weights");
/// assert_eq!(stream.pool().report().holders[0].live_bytes, 4000);
/// println!("{}", forebay::Report::now());
/// # Ok::<(), forebay::Error>(())
/// ```
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Report {
    /// Oldest first.
    pub pools: Vec<PoolReport>,
}

impl Report {
    /// The report at this moment. It waits for no device.
    pub fn now() -> Self {
        let is_used = |pool: &PoolReport| pool.stats.allocations > 0 || pool.stats.peak_reserved_bytes > 0;
        Self { pools: all_pools().iter().map(|pool| pool.report()).filter(is_used).collect() }
    }
}

/// Who holds one pool's memory.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct PoolReport {
    /// The device's name.
    pub device: String,
    /// The pool's.
    pub name: String,
    /// Its counters, which cover every block.
    pub stats: PoolStats,
    /// Its names, the one with the most live bytes first.
    pub holders: Vec<Holder>,
    /// The blocks that its [`Tracking`](crate::Tracking) lists, largest first.
    pub blocks: Vec<LiveBlock>,
}

impl PoolReport {
    /// The live bytes of the blocks that have no name.
    pub fn unnamed_bytes(&self) -> u64 {
        self.stats.live_bytes.saturating_sub(self.holders.iter().map(|holder| holder.live_bytes).sum())
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let tables: Vec<_> = self.pools.iter().map(PoolReport::to_string).collect();
        f.write_str(&if tables.is_empty() {
            "no pool has held memory".to_owned()
        } else {
            tables.join("\n\n")
        })
    }
}

impl fmt::Display for PoolReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { device, name, stats, holders, blocks } = self;
        let row = |f: &mut fmt::Formatter<'_>, bytes: &[u64], blocks: &str, name: fmt::Arguments<'_>| {
            let cell = |column: usize| {
                bytes.get(column).map(|&bytes| ByteSize(bytes).to_string()).unwrap_or_default()
            };
            write!(f, "\n{:>11}{:>11}{:>11}{blocks:>9}  {name}", cell(0), cell(1), cell(2))
        };
        write!(f, "{:>11}{:>11}{:>11}{:>9}", "Live", "Peak", "Reserved", "Blocks")?;
        let whole = [stats.live_bytes, stats.peak_live_bytes, stats.reserved_bytes];
        row(f, &whole, "", format_args!("pool {name:?} on {device}"))?;
        let (shown, others) = holders.split_at(holders.len().min(MOST_NAMES_SHOWN));
        for Holder { name, blocks, live_bytes, peak_bytes, reserved_bytes } in shown {
            row(
                f,
                &[*live_bytes, *peak_bytes, *reserved_bytes],
                &blocks.to_string(),
                format_args!("  {name:?}"),
            )?;
        }
        if !others.is_empty() {
            let live = others.iter().map(|holder| holder.live_bytes).sum();
            row(f, &[live], "", format_args!("  {} more names", others.len()))?;
        }
        if !holders.is_empty() && self.unnamed_bytes() > 0 {
            row(f, &[self.unnamed_bytes()], "", format_args!("  unnamed"))?;
        }
        if !blocks.is_empty() {
            write!(f, "\nThe largest of {} listed blocks:", blocks.len())?;
        }
        blocks.iter().take(MOST_BLOCKS_SHOWN).try_for_each(|block| {
            write!(f, "\n  {block}")?;
            block.origin.iter().try_for_each(|origin| write!(f, ", allocated in{origin}"))
        })
    }
}
