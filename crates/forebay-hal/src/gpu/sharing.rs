//! Living under another library on CUDA.

use super::api::{self, Object};
use super::streams::native;
use super::table::output;
use super::{Gpu, run_callback};
use crate::cuda::Cuda;
use crate::{Backend, Callback, Error, Result, Sharing, StreamHandle};

const USER_OBJECT_NO_DESTRUCTOR_SYNC: u32 = 1;
const GRAPH_USER_OBJECT_MOVE: u32 = 1;

impl Gpu<Cuda> {
    /// The capture's number and its graph.
    ///
    /// # Safety
    /// `stream` is live.
    unsafe fn capture_of(&self, stream: StreamHandle) -> Result<Option<(u64, Object)>> {
        let (mut status, mut id, mut graph) = (api::STREAM_CAPTURE_STATUS_NONE, 0, 0);
        // SAFETY: the caller's promise; the dependencies are optional.
        self.context.run(|api| unsafe {
            let (stream, none) = (native::<Cuda>(stream), std::ptr::null_mut());
            api.own.capture_info(stream, &mut status, &mut id, &mut graph, none, none.cast()).check()
        })?;
        Ok((status != api::STREAM_CAPTURE_STATUS_NONE).then_some((id, graph)))
    }
}

// SAFETY: each method is the driver's call of the same meaning.
unsafe impl Sharing for Gpu<Cuda> {
    unsafe fn stream_identity(&self, stream: StreamHandle) -> Result<u64> {
        // SAFETY: the caller passes a live stream.
        self.context.run(|api| output(|id| unsafe { api.own.stream_id(native::<Cuda>(stream), id) }))
    }

    unsafe fn capture(&self, stream: StreamHandle) -> Result<Option<u64>> {
        // SAFETY: the caller passes a live stream.
        Ok(unsafe { self.capture_of(stream) }?.map(|(id, _)| id))
    }

    unsafe fn after_captured_graph(&self, stream: StreamHandle, callback: Callback) -> Result<()> {
        // SAFETY: the caller passes a live stream. The box belongs to the user object once that exists, and the object
        // to the graph once it is retained.
        unsafe {
            let found = self.capture_of(stream)?.filter(|&(_, graph)| graph != 0);
            let (_, graph) =
                found.ok_or_else(|| Error::failed("cuStreamGetCaptureInfo", "the capture has failed"))?;
            let callback = Box::into_raw(Box::new(callback));
            self.context.run_beside_captures(|api| {
                let create = |object| {
                    api.own.create_user_object(
                        object,
                        callback.cast(),
                        run_callback,
                        1,
                        USER_OBJECT_NO_DESTRUCTOR_SYNC,
                    )
                };
                let object = output(create).inspect_err(|_| drop(Box::from_raw(callback)))?;
                let retained = api.own.retain_user_object(graph, object, 1, GRAPH_USER_OBJECT_MOVE).check();
                retained.inspect_err(|_| _ = api.own.release_user_object(object, 1))
            })
        }
    }

    fn admit_peer(&self, peer: &dyn Backend) -> Result<()> {
        let peer: Option<&Self> = (peer as &dyn std::any::Any).downcast_ref();
        self.admit(
            peer.ok_or_else(|| Error::unsupported("admit a peer", "it is no CUDA device"))?.context.device,
        )
    }
}
