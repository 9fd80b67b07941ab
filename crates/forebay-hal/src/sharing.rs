//! What it takes to be the allocator of a library that has streams and graphs of its own.

use crate::{Backend, Callback, Result, StreamHandle};

/// A driver that can tell what other code does with its streams.
///
/// # Safety
/// The contract of [`Backend`] holds here too.
#[expect(clippy::missing_safety_doc, reason = "the contract of `Backend` covers every method")]
pub unsafe trait Sharing {
    /// A number that no other stream has had, unlike its handle. The stream is not capturing.
    unsafe fn stream_identity(&self, stream: StreamHandle) -> Result<u64>;
    /// The number of the capture that the stream is part of, if any.
    unsafe fn capture(&self, stream: StreamHandle) -> Result<Option<u64>>;
    /// Runs `callback` once the graph that `stream` is capturing, its copies and their launches are all gone.
    unsafe fn after_captured_graph(&self, stream: StreamHandle, callback: Callback) -> Result<()>;
    /// Lets the kernels of `peer` use this device's pages, now and from now on.
    fn admit_peer(&self, peer: &dyn Backend) -> Result<()>;
}
