//! The stream-ordered pool.
//!
//! Each stream allocates from a [`Shard`] of its own. All else happens on a *miss*, under the lock
//! of the pool's [`Books`](books::Books). Locks are taken in this order: `releasing`, `books`, shards by
//! slot. No driver is called under a shard's lock, because a host callback may need that lock to
//! drop a buffer.

mod backing;
mod books;
mod core;
mod extents;
mod free;
mod handle;
mod inbox;
mod miss;
mod neighbours;
mod options;
mod plan;
mod policy;
mod release;
mod shard;
mod stats;
mod survey;
mod watched;
mod windows;
mod young;

pub(crate) use self::core::PoolCore;
pub(crate) use extents::Extents;
pub use handle::Pool;
pub(crate) use handle::WeakPool;
pub use options::PoolOptions;
pub(crate) use shard::{Placed, Shard};
pub use stats::PoolStats;
pub(crate) use watched::LISTED;
