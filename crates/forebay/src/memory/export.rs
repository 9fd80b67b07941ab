//! Buffers in other processes.

use std::sync::Arc;

use forebay_hal::ChunkExport;

use super::Span;
use super::loan::checked_bytes;
use crate::driver::{Driver, log_failure};
use crate::space::shared::Segment;
use crate::{Address, Buffer, Error, MemoryKind, Pod, Result, Stream};

const IMPORT: &str = "import a buffer";
const DEVICE_TAG: &[u8; 8] = b"FOREBAYD";
const SHARED_TAG: &[u8; 8] = b"FOREBAYS";

/// Names a live buffer for other processes of the same machine and version of Forebay.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Export {
    origin: Origin,
    offset: u64,
    bytes: u64,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Origin {
    Chunk(ChunkExport),
    Segment(String),
}

impl Export {
    /// What to send to the other process.
    pub fn to_bytes(&self) -> Vec<u8> {
        let (tag, origin) = match &self.origin {
            Origin::Chunk(handle) => (DEVICE_TAG, &handle[..]),
            Origin::Segment(name) => (SHARED_TAG, name.as_bytes()),
        };
        [
            tag,
            &self.offset.to_le_bytes(),
            &self.bytes.to_le_bytes(),
            &(origin.len() as u64).to_le_bytes(),
            origin,
        ]
        .concat()
    }

    /// Reads what [`to_bytes`](Self::to_bytes) wrote.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        let parse = || {
            let (head, origin) = bytes.split_at_checked(32)?;
            let &[tag, offset, bytes, origin_len] = head.as_chunks::<8>().0 else { return None };
            let origin = match &tag {
                _ if origin.len() as u64 != u64::from_le_bytes(origin_len) => return None,
                DEVICE_TAG => Origin::Chunk(origin.try_into().ok()?),
                SHARED_TAG => Origin::Segment(str::from_utf8(origin).ok()?.to_owned()),
                _ => return None,
            };
            Some(Self { origin, offset: u64::from_le_bytes(offset), bytes: u64::from_le_bytes(bytes) })
        };
        parse().ok_or_else(|| {
            Error::invalid(IMPORT, format!("these {} bytes are not a whole Forebay export", bytes.len()))
        })
    }
}

impl<T: Pod> Buffer<T> {
    /// Waits for the work on this buffer, and names it for [`Stream::import`] in another process.
    ///
    /// It must come from a [`Space::Shared`](crate::Space::Shared) pool, or from a device pool with
    /// [`plain_chunks`](crate::PoolOptions::plain_chunks). The other process can reach the whole segment or
    /// chunk. Keep the buffer until that process has dropped its own.
    pub fn export(&self) -> Result<Export> {
        Export::of(self.view().span)
    }
}

impl Export {
    pub(crate) fn of(span: Span<'_>) -> Result<Self> {
        let shard = span.block.shard().filter(|_| span.bytes > 0);
        let shard =
            shard.ok_or_else(|| Error::invalid("export a buffer", "it is empty or not from a pool"))?;
        span.write().wait_on_host()?;
        let (origin, start) = shard.pool().export(span.address())?;
        Ok(Export { origin, offset: span.address().0 - start.0, bytes: span.bytes })
    }
}

struct Imported(Arc<Driver>, Address);

impl Drop for Imported {
    fn drop(&mut self) {
        // SAFETY: the chunk was imported, and its work has completed.
        log_failure(
            self.0.call_behind_all_work("close an import", |backend| unsafe { backend.close_import(self.1) }),
        );
    }
}

impl Stream {
    /// A buffer over one that another process exported. Dropping it waits for its work.
    ///
    /// # Safety
    /// The exported buffer outlives this one. Forebay orders nothing across processes, so the two must agree
    /// on who uses it when, and wait for their work before handing it over.
    pub unsafe fn import<T: Pod>(&self, export: &Export) -> Result<Buffer<T>> {
        let &Export { ref origin, offset, bytes } = export;
        match origin {
            Origin::Segment(name) => self.lend_segment(Segment::open(name)?, offset, bytes),
            Origin::Chunk(handle) => {
                // SAFETY: the caller's promise.
                let chunk = self.driver().call(IMPORT, |backend| unsafe { backend.import_chunk(handle) })?;
                let imported = Imported(Arc::clone(&self.timeline.driver), chunk);
                self.lend_shared(Address(chunk.0.saturating_add(offset)), bytes, MemoryKind::Device, imported)
            }
        }
    }

    /// A buffer over all whole elements of the [`Space::Shared`](crate::Space::Shared) segment `name`. The
    /// first buffer of that space's pool is at its start.
    ///
    /// # Safety
    /// As [`import`](Self::import), except that the segment stays mapped even if its pool goes.
    pub unsafe fn open_shared<T: Pod>(&self, name: &str) -> Result<Buffer<T>> {
        let segment = Segment::open(name)?;
        let bytes = segment.len() - segment.len() % size_of::<T>() as u64;
        self.lend_segment(segment, 0, bytes)
    }

    fn lend_segment<T: Pod>(&self, segment: Segment, offset: u64, bytes: u64) -> Result<Buffer<T>> {
        if offset.checked_add(bytes).is_none_or(|end| end > segment.len()) {
            return Err(Error::invalid(
                IMPORT,
                format!("the segment has {} bytes, too few for this export", segment.len()),
            ));
        }
        self.lend_shared(segment.start + offset, bytes, MemoryKind::Pageable, segment)
    }

    fn lend_shared<T: Pod>(
        &self,
        start: Address,
        bytes: u64,
        kind: MemoryKind,
        owner: impl Send + 'static,
    ) -> Result<Buffer<T>> {
        if checked_bytes::<T>(IMPORT, start, bytes as usize / size_of::<T>())? != bytes {
            return Err(Error::invalid(
                IMPORT,
                format!("{bytes} bytes are not a whole number of {}", std::any::type_name::<T>()),
            ));
        }
        self.lend(start, bytes, kind, true, owner)
    }
}
