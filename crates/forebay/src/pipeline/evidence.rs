//! What a batch keeps on the host in case it fails. By then its device memory has been reused, or is out of reach.

use std::sync::Arc;

use crate::dump::Element;
use crate::{Buffer, Dump, Pod, Result, Stream};

/// Pinned bytes that the device only reads.
struct Input(Arc<Buffer<u8>>);

impl AsRef<[u8]> for Input {
    fn as_ref(&self) -> &[u8] {
        // SAFETY: nothing writes the buffer once it is here. This needs no driver, so it works on a poisoned device.
        self.0.view().span.on_host(false).map_or(&[], |bytes| unsafe { bytes.as_ref() })
    }
}

/// Adds a pinned copy of `elements` to `dump`, and returns that copy to upload from.
pub(super) fn keep<T: Pod>(
    stream: &Stream,
    name: &str,
    elements: &[T],
    dump: &mut Dump,
) -> Result<Arc<Buffer<u8>>> {
    let mut kept = stream.device().pinned_pool().alloc::<u8>(stream, size_of_val(elements))?;
    stream.upload_into(&mut kept, bytemuck::cast_slice(elements))?;
    let kept = Arc::new(kept);
    dump.add_bytes(name, Element::of::<T>(), Input(Arc::clone(&kept))).map(|()| kept)
}
