//! Timers.

use std::ffi::c_char;
use std::mem::MaybeUninit;

use forebay::{Activity, Stream, Timings};

use crate::device::{self, OpenDevice};
use crate::device_info::FOREBAY_NAME_BYTES;
use crate::graph::forebay_stream_work;
use crate::handle::{self, get};
use crate::status::{FOREBAY_ERROR_FILE, Failure, call_back, forebay_status, guard};
use crate::values::{Text, User, field, nth, number_of, put, put_text, required};

/// What kind of work a timer measures.
pub type forebay_activity = u32;
/// All that a forebay_step queued.
pub const FOREBAY_ACTIVITY_STEP: forebay_activity = 0;
/// A launch, or a function on the host.
pub const FOREBAY_ACTIVITY_KERNEL: forebay_activity = 1;
/// A replay.
pub const FOREBAY_ACTIVITY_GRAPH: forebay_activity = 2;
/// A copy or a batch, named by its direction.
pub const FOREBAY_ACTIVITY_TRANSFER: forebay_activity = 3;
/// A fill, a callback and the like.
pub const FOREBAY_ACTIVITY_OTHER: forebay_activity = 4;

/// The sum of all work of one name.
#[repr(C)]
pub struct forebay_timer {
    /// The kernel's, step's or graph's name, or the copy's direction.
    pub name: [c_char; FOREBAY_NAME_BYTES],
    /// What kind of work it is.
    pub activity: forebay_activity,
    /// How often it ran.
    pub calls: u64,
    /// How long it ran in all.
    pub seconds: f64,
    /// The bytes copied, or the sizes of the memory that a kernel or graph was given.
    pub bytes: u64,
}

/// Gives the work that `work` queues, your own kernels too, a name for timers and profilers. Steps may nest.
#[unsafe(no_mangle)]
pub extern "C" fn forebay_step(
    stream: *mut Stream,
    name: Text,
    work: forebay_stream_work,
    user: User,
) -> forebay_status {
    guard(|| {
        let work = required(work, "the work")?;
        get(stream)?.step(name.name()?, || call_back(|| work(stream, user)))
    })
}

/// Starts timing each kernel, step, replay and copy of the device, from zero.
#[unsafe(no_mangle)]
pub extern "C" fn forebay_timers_start(device: *mut OpenDevice) -> forebay_status {
    guard(|| Ok(device::get(device)?.device.start_timers()?))
}

/// The times of the work that has completed so far. It does not wait.
#[unsafe(no_mangle)]
pub extern "C" fn forebay_timers_read(
    device: *mut OpenDevice,
    timings: Option<&mut MaybeUninit<*mut Timings>>,
) -> forebay_status {
    guard(|| put(timings, || handle::create(device::get(device)?.device.read_timers()?)))
}

/// Waits for the timed work, stops the timers and gives their times.
#[unsafe(no_mangle)]
pub extern "C" fn forebay_timers_stop(
    device: *mut OpenDevice,
    timings: Option<&mut MaybeUninit<*mut Timings>>,
) -> forebay_status {
    guard(|| put(timings, || handle::create(device::get(device)?.device.stop_timers()?)))
}

/// How many timers there are.
#[unsafe(no_mangle)]
pub extern "C" fn forebay_timings_count(
    timings: *mut Timings,
    count: Option<&mut MaybeUninit<usize>>,
) -> forebay_status {
    guard(|| put(count, || Ok(get(timings)?.timers.len())))
}

/// One of them, in the order in which each first completed.
#[unsafe(no_mangle)]
pub extern "C" fn forebay_timings_get(
    timings: *mut Timings,
    index: usize,
    timer: Option<&mut MaybeUninit<forebay_timer>>,
) -> forebay_status {
    guard(|| {
        let timings = get(timings)?;
        let &forebay::Timer { activity, ref name, calls, time, bytes, .. } = nth(&timings.timers, index)?;
        let activity =
            number_of(activity, &[Activity::Step, Activity::Kernel, Activity::Graph, Activity::Transfer]);
        put(timer, || {
            Ok(forebay_timer { name: field(name), activity, calls, seconds: time.as_secs_f64(), bytes })
        })
    })
}

/// All of them as a table. Such a text lasts until this thread asks for the next.
#[unsafe(no_mangle)]
pub extern "C" fn forebay_timings_table(
    timings: *mut Timings,
    text: Option<&mut MaybeUninit<*const c_char>>,
) -> forebay_status {
    guard(|| put_text(text, || Ok(get(timings)?.to_string())))
}

/// Writes every run in Chrome's trace format, which Perfetto opens.
#[unsafe(no_mangle)]
pub extern "C" fn forebay_timings_write_timeline(timings: *mut Timings, path: Text) -> forebay_status {
    guard(|| {
        let (timings, path) = (get(timings)?, path.get("the path")?);
        let written = std::fs::File::create(path).and_then(|file| timings.write_timeline(file));
        written.map_err(|error| Failure::new(FOREBAY_ERROR_FILE, format!("cannot write {path}: {error}")))
    })
}

/// Frees them.
#[unsafe(no_mangle)]
pub extern "C" fn forebay_timings_destroy(timings: *mut Timings) -> forebay_status {
    guard(|| handle::destroy(timings))
}
