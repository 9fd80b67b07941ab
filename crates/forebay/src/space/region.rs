use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use super::ChunkSource;
use crate::{Address, MemoryKind};

/// A range of memory to lend to a pool, as [`Space::Region`](crate::Space::Region). Clones are the same
/// range, and one pool at a time can hold it.
#[derive(Clone)]
pub struct Region(pub(super) Arc<Lendable>);

pub(super) struct Lendable {
    pub(super) start: Address,
    pub(super) bytes: u64,
    kind: MemoryKind,
    is_lent: AtomicBool,
    _owner: Box<dyn Send + Sync>,
}

impl Region {
    /// `owner` is dropped once no pool or clone needs the range, and all work on it has completed.
    ///
    /// # Safety
    /// Until then the range is initialised memory of `kind`, for the device of each pool that gets it,
    /// and nothing else uses it.
    pub unsafe fn new(
        start: Address,
        bytes: u64,
        kind: MemoryKind,
        owner: impl Send + Sync + 'static,
    ) -> Self {
        Self(Arc::new(Lendable {
            start,
            bytes,
            kind,
            is_lent: AtomicBool::new(false),
            _owner: Box::new(owner),
        }))
    }
}

// SAFETY: the promise of `Region::new`; the flag keeps the range from being given out twice.
unsafe impl ChunkSource for Lendable {
    fn kind(&self) -> MemoryKind {
        self.kind
    }

    fn alignment(&self) -> u64 {
        1 << self.start.0.trailing_zeros().min(32)
    }

    fn allocate(&self, bytes: u64) -> io::Result<Address> {
        if bytes > self.bytes || self.is_lent.swap(true, Ordering::AcqRel) {
            return Err(io::Error::new(io::ErrorKind::OutOfMemory, "the region is in use"));
        }
        Ok(self.start)
    }

    unsafe fn free(&self, _chunk: Address, _bytes: u64) {
        self.is_lent.store(false, Ordering::Release);
    }
}

impl std::fmt::Debug for Region {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Region({} bytes of {:?} at {:#x})", self.0.bytes, self.0.kind, self.0.start.0)
    }
}
