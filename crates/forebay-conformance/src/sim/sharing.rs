//! Other libraries' streams and graphs on the simulated device. Each stream has one graph.

use forebay_hal::{Backend, Callback, Result, Sharing, StreamHandle};

use super::Sim;

impl Sim {
    /// Destroys the graphs that have been captured, as their owner might.
    pub fn destroy_captured_graphs(&self) {
        let callbacks = std::mem::take(&mut self.state.lock().after_graphs);
        callbacks.into_iter().for_each(|callback| callback());
    }
}

// SAFETY: a stream's index is never used again, and callbacks wait for `destroy_captured_graphs`.
unsafe impl Sharing for Sim {
    unsafe fn stream_identity(&self, stream: StreamHandle) -> Result<u64> {
        self.call("stream_identity", |state| state.streams.find_undisturbed(stream).map(|index| index as u64))
    }

    unsafe fn capture(&self, stream: StreamHandle) -> Result<Option<u64>> {
        self.call("capture", |state| {
            state
                .streams
                .find(stream)
                .map(|index| state.streams.all[index].is_capturing.then_some(index as u64))
        })
    }

    unsafe fn after_captured_graph(&self, _stream: StreamHandle, callback: Callback) -> Result<()> {
        self.call("after_captured_graph", |state| {
            state.after_graphs.push(callback);
            Ok(())
        })
    }

    fn admit_peer(&self, _peer: &dyn Backend) -> Result<()> {
        self.call("admit_peer", |_| Ok(()))
    }
}
