//! Reports, traces and check mode.

use std::ffi::c_char;
use std::mem::MaybeUninit;

use forebay::{PoolReport, Report};

use crate::device_info::FOREBAY_NAME_BYTES;
use crate::handle::{self, get};
use crate::pool::NamedPool;
use crate::pool_options::{TRACKINGS, forebay_tracking};
use crate::status::{forebay_status, guard};
use crate::values::{Text, field, nth, pick, put, put_text};

/// The live allocations of one name in one pool. Sizes are in bytes.
#[repr(C)]
pub struct forebay_holder {
    /// What forebay_set_name gave them.
    pub name: [c_char; FOREBAY_NAME_BYTES],
    /// How many are live.
    pub blocks: u64,
    /// Their size, as it was asked for.
    pub live_bytes: u64,
    /// The most that that has been.
    pub peak_bytes: u64,
    /// What they take of the pool, with their padding and any guards.
    pub reserved_bytes: u64,
}

/// A live allocation.
#[repr(C)]
pub struct forebay_live_block {
    /// Empty if it has none.
    pub name: [c_char; FOREBAY_NAME_BYTES],
    /// Its pointer as a number, on a device that has pointers.
    pub address: u64,
    /// Its size, as it was asked for.
    pub bytes: u64,
}

/// Writes every allocation and free to a new CSV file, and gives its path: if `path` exists, the name gains the
/// process's id. Such a text lasts until this thread asks for the next.
#[unsafe(no_mangle)]
pub extern "C" fn forebay_trace_start(
    path: Text,
    used_path: Option<&mut MaybeUninit<*const c_char>>,
) -> forebay_status {
    guard(|| put_text(used_path, || Ok(forebay::start_trace(path.get("the path")?)?.display().to_string())))
}

/// Ends the trace, if there is one. It fails if some rows could not be written.
#[unsafe(no_mangle)]
pub extern "C" fn forebay_trace_stop() -> forebay_status {
    guard(|| Ok(forebay::stop_trace()?))
}

/// Who holds the memory of every pool, as a table.
#[unsafe(no_mangle)]
pub extern "C" fn forebay_memory_table(text: Option<&mut MaybeUninit<*const c_char>>) -> forebay_status {
    guard(|| put_text(text, || Ok(Report::now().to_string())))
}

/// Changes which allocations the pool lists from now on.
#[unsafe(no_mangle)]
pub extern "C" fn forebay_pool_set_tracking(
    pool: *mut NamedPool,
    tracking: forebay_tracking,
) -> forebay_status {
    guard(|| Ok(get(pool)?.pool.set_tracking(pick(tracking, &TRACKINGS, "tracking")?)?))
}

/// In check mode, waits for the device and examines every guard and all freed memory of the pool.
#[unsafe(no_mangle)]
pub extern "C" fn forebay_pool_check(pool: *mut NamedPool) -> forebay_status {
    guard(|| Ok(get(pool)?.pool.check()?))
}

/// Who holds the pool's memory now.
#[unsafe(no_mangle)]
pub extern "C" fn forebay_report_create(
    pool: *mut NamedPool,
    report: Option<&mut MaybeUninit<*mut PoolReport>>,
) -> forebay_status {
    guard(|| put(report, || handle::create(get(pool)?.pool.report())))
}

/// How many names it has.
#[unsafe(no_mangle)]
pub extern "C" fn forebay_report_count_holders(
    report: *mut PoolReport,
    count: Option<&mut MaybeUninit<usize>>,
) -> forebay_status {
    guard(|| put(count, || Ok(get(report)?.holders.len())))
}

/// One of them, the largest first.
#[unsafe(no_mangle)]
pub extern "C" fn forebay_report_get_holder(
    report: *mut PoolReport,
    index: usize,
    holder: Option<&mut MaybeUninit<forebay_holder>>,
) -> forebay_status {
    guard(|| {
        let report = get(report)?;
        let &forebay::Holder { ref name, blocks, live_bytes, peak_bytes, reserved_bytes, .. } =
            nth(&report.holders, index)?;
        put(holder, || {
            Ok(forebay_holder { name: field(name), blocks, live_bytes, peak_bytes, reserved_bytes })
        })
    })
}

/// How many allocations it lists.
#[unsafe(no_mangle)]
pub extern "C" fn forebay_report_count_blocks(
    report: *mut PoolReport,
    count: Option<&mut MaybeUninit<usize>>,
) -> forebay_status {
    guard(|| put(count, || Ok(get(report)?.blocks.len())))
}

/// One of them, the largest first.
#[unsafe(no_mangle)]
pub extern "C" fn forebay_report_get_block(
    report: *mut PoolReport,
    index: usize,
    block: Option<&mut MaybeUninit<forebay_live_block>>,
) -> forebay_status {
    guard(|| {
        let report = get(report)?;
        let forebay::LiveBlock { name, address, bytes, .. } = nth(&report.blocks, index)?;
        put(block, || Ok(forebay_live_block { name: field(name), address: address.0, bytes: *bytes }))
    })
}

/// Frees it.
#[unsafe(no_mangle)]
pub extern "C" fn forebay_report_destroy(report: *mut PoolReport) -> forebay_status {
    guard(|| handle::destroy(report))
}
