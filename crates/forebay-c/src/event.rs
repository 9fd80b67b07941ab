//! Events.

use std::mem::MaybeUninit;

use forebay::{Event, Stream};

use crate::handle::{self, get};
use crate::status::{forebay_status, guard};
use crate::values::{duration, put};

/// A new event that marks the end of the work queued so far. It may outlive the stream.
#[unsafe(no_mangle)]
pub extern "C" fn forebay_event_record(
    stream: *mut Stream,
    is_timed: bool,
    event: Option<&mut MaybeUninit<*mut Event>>,
) -> forebay_status {
    let record = if is_timed { Stream::record_timed } else { Stream::record };
    guard(|| put(event, || handle::create(record(&*get(stream)?)?)))
}

/// Destroys an event. Waits for it that are already queued still hold.
#[unsafe(no_mangle)]
pub extern "C" fn forebay_event_destroy(event: *mut Event) -> forebay_status {
    guard(|| handle::destroy(event))
}

/// Makes the stream's later work wait for the event, without blocking the host.
#[unsafe(no_mangle)]
pub extern "C" fn forebay_stream_wait(stream: *mut Stream, event: *mut Event) -> forebay_status {
    guard(|| Ok(get(stream)?.wait(&*get(event)?)?))
}

/// Whether the work before it has completed. It does not block.
#[unsafe(no_mangle)]
pub extern "C" fn forebay_event_is_complete(
    event: *mut Event,
    is_complete: Option<&mut MaybeUninit<bool>>,
) -> forebay_status {
    guard(|| put(is_complete, || Ok(get(event)?.is_complete()?)))
}

/// Waits for the work before it.
#[unsafe(no_mangle)]
pub extern "C" fn forebay_event_synchronize(event: *mut Event) -> forebay_status {
    guard(|| Ok(get(event)?.synchronize()?))
}

/// The same, for at most so long.
#[unsafe(no_mangle)]
pub extern "C" fn forebay_event_synchronize_timeout(event: *mut Event, seconds: f64) -> forebay_status {
    guard(|| Ok(get(event)?.synchronize_timeout(duration(seconds)?)?))
}

/// Waits for two timed events, and gives the device's time between them.
#[unsafe(no_mangle)]
pub extern "C" fn forebay_event_elapsed(
    start: *mut Event,
    end: *mut Event,
    seconds: Option<&mut MaybeUninit<f64>>,
) -> forebay_status {
    guard(|| put(seconds, || Ok(get(end)?.elapsed_since(&*get(start)?)?.as_secs_f64())))
}
