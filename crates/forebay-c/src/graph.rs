//! Graphs.

use std::mem::MaybeUninit;

use forebay::{Graph, Stream, raw};

use crate::handle::{self, get, get_mut};
use crate::status::{call_back, forebay_status, guard};
use crate::values::{Text, User, put, required};

/// Queues work on `stream`, before the call that it was given to returns. That call passes a failure on.
pub type forebay_stream_work = Option<extern "C" fn(stream: *mut Stream, user: User) -> forebay_status>;

/// Runs `work` with a stream that queues nothing, and makes a graph of its copies, fills, launches, allocations and
/// forks. Pageable sources and values are read now. Work on that stream's native handle is no part of the graph.
/// The graph keeps the memory that its copies and arguments name, even if that is freed.
#[unsafe(no_mangle)]
pub extern "C" fn forebay_capture(
    stream: *mut Stream,
    name: Text,
    work: forebay_stream_work,
    user: User,
    graph: Option<&mut MaybeUninit<*mut Graph>>,
) -> forebay_status {
    guard(|| {
        let (stream, name, work) = (get(stream)?, name.name()?, required(work, "the work")?);
        let record =
            |recorder: &Stream| handle::lend(recorder, |recorder| call_back(|| work(recorder, user)));
        put(graph, || handle::create(stream.capture(name, record)?.0))
    })
}

/// Queues the graph's work on any stream of its device, in order with its earlier replays.
#[unsafe(no_mangle)]
pub extern "C" fn forebay_replay(stream: *mut Stream, graph: *mut Graph) -> forebay_status {
    // SAFETY: the caller's promise.
    guard(|| Ok(unsafe { raw::replay(&*get(stream)?, &mut *get_mut(graph)?) }?))
}

/// Whether the driver launches it as one. If not, each replay queues its calls one by one.
#[unsafe(no_mangle)]
pub extern "C" fn forebay_graph_is_native(
    graph: *mut Graph,
    is_native: Option<&mut MaybeUninit<bool>>,
) -> forebay_status {
    guard(|| put(is_native, || Ok(get(graph)?.is_native())))
}

/// Waits for its last replay.
#[unsafe(no_mangle)]
pub extern "C" fn forebay_graph_destroy(graph: *mut Graph) -> forebay_status {
    guard(|| handle::destroy(graph))
}
