//! Logs of every format, read as the program reads them.

mod browser;
mod csv_logs;
mod gzip;
mod page;
mod properties;
mod pytorch;
mod umpire;
mod writers;

use forebay_trace::Log;

fn read(file: impl AsRef<[u8]>) -> Log {
    forebay_trace::read(file.as_ref(), None).unwrap()
}

fn read_pool(file: impl AsRef<[u8]>, pool: &str) -> Log {
    forebay_trace::read(file.as_ref(), Some(pool)).unwrap()
}

#[track_caller]
fn assert_refused(file: impl AsRef<[u8]>, complaint: &str) {
    let message = format!("{:#}", forebay_trace::read(file.as_ref(), None).err().expect(complaint));
    assert!(message.contains(complaint), "{message}");
}

/// Each step's size, negative for a free.
fn changes(log: &Log) -> Vec<i64> {
    log.trace.steps.iter().map(|step| step.bytes as i64 * if step.allocates { 1 } else { -1 }).collect()
}

fn holders(log: &Log) -> Vec<String> {
    log.holders(10).iter().map(|holder| format!("{} {}", holder.title(), holder.bytes)).collect()
}
