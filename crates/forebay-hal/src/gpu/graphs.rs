//! Graphs, built by capturing streams that nobody else has.

use parking_lot::RecursiveRwLock;

use super::api::{self, Object};
use super::streams::native;
use super::table::output;
use super::{Gpu, Vendor};
use crate::{GraphHandle, Graphs, Result, StreamHandle};

/// A wait for a whole context spoils any capture in it. Waits share this lock, and a capture owns it.
pub(super) static NO_CAPTURE: RecursiveRwLock<()> = RecursiveRwLock::new(());

// SAFETY: each method is the driver's call of the same meaning.
unsafe impl<V: Vendor> Graphs for Gpu<V> {
    unsafe fn build_graph(
        &self,
        origin: StreamHandle,
        queue: &dyn Fn() -> Result<()>,
    ) -> Result<GraphHandle> {
        // SAFETY: the caller's promise; the capture always ends, and its graph is destroyed once.
        self.context.run_beside_captures(|api| unsafe {
            let capturing = NO_CAPTURE.write();
            api.begin_capture(native::<V>(origin), api::STREAM_CAPTURE_MODE_RELAXED).check()?;
            let (queued, graph) = (queue(), output(|graph| api.end_capture(native::<V>(origin), graph)));
            drop(capturing);
            let ready =
                queued.and(graph.clone()).and_then(|graph| output(|ready| api.instantiate(ready, graph, 0)));
            graph.into_iter().for_each(|graph| _ = api.destroy_graph(graph));
            ready.map(|ready| GraphHandle(ready as u64))
        })
    }

    fn allows_rings_of_forks(&self) -> bool {
        V::ALLOWS_RINGS_OF_FORKS
    }

    unsafe fn launch_graph(&self, stream: StreamHandle, graph: GraphHandle) -> Result<()> {
        // SAFETY: the caller passes a live stream and graph.
        self.context
            .queue(native::<V>(stream), |api, stream| unsafe { api.launch_graph(graph.0 as Object, stream) })
    }

    unsafe fn destroy_graph(&self, graph: GraphHandle) -> Result<()> {
        // SAFETY: the caller passes a live graph.
        self.context.run_beside_captures(|api| unsafe { api.destroy_ready_graph(graph.0 as Object) }.check())
    }
}
