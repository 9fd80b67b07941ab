//! Reads the allocation logs of Forebay, RMM, PyTorch and Umpire into a [`Trace`], and draws a replay of one.
//!
//! ```
//! let csv = "Action,Pointer,Size,Stream\nallocate,0x10,64,0\nallocate,0x80,32,0\nfree,0x10,64,0\n";
//! let log = forebay_trace::read(csv.as_bytes(), None)?;
//! assert_eq!(log.trace.peak_live_bytes, 96);
//! # anyhow::Ok(())
//! ```

#![forbid(unsafe_code)]

pub mod csv_file;
mod formats;
pub mod input;
mod ledger;
mod log;
mod names;
mod page;
mod pickle;
mod selection;
pub mod text;
mod trace;

pub use formats::{MOST_FILE_BYTES, read, write_csv};
pub use log::{Format, Holder, Log, LoggedPool};
pub use page::Page;
pub use trace::{Step, Trace, TraceBuilder};

type HashMap<K, V> = std::collections::HashMap<K, V, foldhash::fast::RandomState>;
