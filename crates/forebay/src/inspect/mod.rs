//! Seeing inside the pools: who holds their memory, a trace of it, and check mode.
//!
//! None of it touches the fast path. A *watched* pool withholds its shards' bias, so that every allocation and free
//! takes the slow one. In any other pool, only the free of a block that has been named does.

mod asan;
mod check;
mod damage;
mod inspector;
mod ledger;
mod origin;
mod probe;
mod report;
mod settings;
mod trace;

use std::fmt::Display;
use std::io::Write;

pub(crate) use check::{Freed, Sweep};
pub use damage::{Corruption, Damage};
pub(crate) use inspector::Inspector;
pub use ledger::{Holder, LiveBlock, Tracking};
pub use origin::Origin;
pub(crate) use report::add_pool;
pub use report::{PoolReport, Report};
pub(crate) use settings::{apply_environment, is_set};
pub use trace::{start_trace, stop_trace};

/// For what the user has asked to be told. Programs in other languages have no subscriber.
fn announce(message: impl Display) {
    if tracing::enabled!(tracing::Level::WARN) {
        tracing::warn!("{message}");
    } else {
        _ = std::io::stderr().write_all(format!("forebay: {message}\n").as_bytes());
    }
}
