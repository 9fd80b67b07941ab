//! Work that a driver launches as one.

use crate::{Result, StreamHandle};

/// A back end's name for a graph that is ready to launch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct GraphHandle(pub u64);

/// A device with graphs of its own.
///
/// # Safety
/// The contract of [`Backend`](crate::Backend) holds here too.
#[expect(clippy::missing_safety_doc, reason = "the contract of `Backend` covers every method")]
pub unsafe trait Graphs {
    /// Makes a graph of the copies, fills, launches, events and waits that `queue` queues, and runs none.
    ///
    /// `queue` uses `origin`, and streams that it forks from and joins to that. Nobody else has them.
    unsafe fn build_graph(&self, origin: StreamHandle, queue: &dyn Fn() -> Result<()>)
    -> Result<GraphHandle>;
    /// Whether the forks in [`build_graph`](Self::build_graph) may wait for each other in a ring.
    fn allows_rings_of_forks(&self) -> bool {
        true
    }
    /// Queues all the work of a graph.
    unsafe fn launch_graph(&self, stream: StreamHandle, graph: GraphHandle) -> Result<()>;
    /// Destroys a graph whose launches have completed.
    unsafe fn destroy_graph(&self, graph: GraphHandle) -> Result<()>;
}
