//! What a batch keeps on the host in case it fails. By then its device memory has been reused, or is out of reach.

use crate::dump::Element;
use crate::{Buffer, Dump, Pod, Result, Stream};

/// Pinned bytes that the device only reads.
struct Input(Buffer<u8>);

impl AsRef<[u8]> for Input {
    fn as_ref(&self) -> &[u8] {
        // SAFETY: nothing writes the buffer once it is here. This needs no driver, so it works on a poisoned device.
        self.0.view().span.on_host(false).map_or(&[], |bytes| unsafe { bytes.as_ref() })
    }
}

/// Uploads by way of a pinned copy, which it adds to `dump`.
pub(super) fn upload_and_keep<T: Pod>(
    stream: &Stream,
    mut destination: crate::ViewMut<'_, T>,
    elements: &[T],
    name: &str,
    dump: &mut Dump,
) -> Result<()> {
    let mut kept = stream.device().pinned_pool().alloc::<u8>(stream, size_of_val(elements))?;
    stream.upload_into(&mut kept, bytemuck::cast_slice(elements))?;
    stream.copy(&mut destination.view_mut().cast_mut()?, &kept)?;
    dump.add_bytes(name, Element::of::<T>(), Input(kept))
}
