//! Kernels, callbacks and graphs on raw memory.
//!
//! Such work can reach memory that it does not declare. So its stream is treated from then on as one whose
//! [native handle](Stream::native) is exposed, which keeps everything on it in order.

use std::ops::Range;
use std::sync::Arc;

use forebay_hal::Parameters;
use smallvec::SmallVec;

use super::{Memory, index};
use crate::foreign::UseList;
use crate::{
    Arguments, Constant, ErrorLog, Graph, Grid, HostArguments, Indirect, Items, Kernel, Result, Stream,
};

/// One argument of a kernel whose parameters are known only at run time.
#[derive(Debug)]
pub enum Argument<'a> {
    /// Passed as these bytes.
    Value(&'a [u8]),
    /// Passed as a pointer that the kernel reads through.
    Read(Memory),
    /// The same, and it may write.
    Write(Memory),
    /// Not passed: the kernel finds it through other memory, and may write it.
    Indirect(Memory),
    /// A null pointer, for an empty allocation.
    Empty,
    /// See [`Constant`].
    Constant(&'a Constant<u8>),
    /// See [`ErrorLog`].
    Log(&'a ErrorLog),
}

struct List<'a, 'b>(&'a mut [Argument<'b>]);

impl<'a> Arguments<'a> for List<'a, '_> {
    fn pass(self, list: &mut UseList<'a>, parameters: &mut Parameters) {
        static NOTHING: std::sync::LazyLock<crate::Buffer<u8>> = std::sync::LazyLock::new(Default::default);
        for argument in self.0 {
            match argument {
                Argument::Value(bytes) => parameters.push_value(bytes),
                Argument::Read(memory) => (&*memory).pass(list, parameters),
                Argument::Write(memory) => memory.pass(list, parameters),
                Argument::Indirect(memory) => Indirect(memory).pass(list, parameters),
                Argument::Empty => (&*NOTHING).pass(list, parameters),
                Argument::Constant(constant) => constant.pass(list, parameters),
                Argument::Log(log) => log.pass(list, parameters),
            }
        }
    }
}

impl<'a> HostArguments<'a> for List<'a, '_> {
    type Lent = ();

    fn lend(self, _: usize, list: &mut UseList<'a>) -> Result<()> {
        self.pass(list, &mut Parameters::default());
        list.iter().try_for_each(|used| used.span.on_host::<u8>(true).map(drop))
    }
}

/// As [`Stream::launch`].
///
/// # Safety
/// The arguments have the types of the kernel's parameters, and all memory that it uses is live.
pub unsafe fn launch(
    stream: &Stream,
    kernel: &Kernel,
    grid: Grid,
    arguments: &mut [Argument<'_>],
) -> Result<()> {
    stream.timeline.expose();
    // SAFETY: the caller's promise.
    unsafe { stream.launch(kernel, grid, List(arguments)) }
}

/// As [`Stream::run`], for a kernel that finds its memory by itself. `uses` only orders it with other streams.
pub fn run(
    stream: &Stream,
    name: &str,
    items: Items,
    uses: &mut [Argument<'_>],
    kernel: impl Fn(Range<usize>) + Send + Sync + 'static,
) -> Result<()> {
    stream.timeline.expose();
    stream.run(name, items, List(uses), move |items, ()| kernel(items))
}

/// As [`Stream::callback`], for one that may use raw memory.
pub fn callback(stream: &Stream, callback: impl FnOnce() + Send + 'static) -> Result<()> {
    stream.timeline.expose();
    stream.callback(callback)
}

/// As [`Stream::replay`], for a graph of raw memory, which it finds by itself.
///
/// # Safety
/// No other thread makes a conflicting use of that memory meanwhile.
pub unsafe fn replay(stream: &Stream, graph: &mut Graph) -> Result<()> {
    stream.timeline.expose();
    // What is not found has been freed, and the graph has it.
    let live: SmallVec<_, 8> = graph
        .held_blocks()
        .filter_map(|(start, keeper, writes)| {
            index::find_known(start, |entry| Arc::ptr_eq(&entry.block().usage.keeper(), keeper))
                .map(|entry| (entry, writes))
        })
        .collect();
    let uses = live.iter().map(|(entry, writes)| (entry.block().whole(), writes));
    let uses: UseList<'_> =
        uses.map(|(span, &writes)| if writes { span.write() } else { span.read() }).collect();
    stream.replay_with(graph, &uses)
}
