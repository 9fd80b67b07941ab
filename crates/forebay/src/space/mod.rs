//! The kinds of memory that a pool can serve, and where each gets its chunks.

mod mapped;
mod region;
pub(crate) mod shared;
mod supply;

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

pub(crate) use supply::Supply;

use crate::{Address, HostPages, MemoryKind};

/// What memory a [`Pool`](crate::Pool) serves. Any stream of the pool's device can copy between any two.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub enum Space {
    /// The device's own memory.
    #[default]
    Device,
    /// Host memory that kernels can address, and that copies at the speed of the link without blocking.
    Pinned,
    /// Memory that the driver moves to whoever uses it. It may be larger than the device's.
    Managed,
    /// Plain host memory.
    Host(HostPages),
    /// Unnamed files in this folder, mapped. They vanish with the pool.
    File(PathBuf),
    /// One new segment of host memory that other processes can open by name until the pool is gone.
    Shared {
        /// From 1 to 200 letters, digits, dots, dashes and underscores.
        name: String,
        /// The segment's size.
        bytes: u64,
    },
    /// Chunks from an allocator of your own.
    Lent(Arc<dyn ChunkSource>),
    /// One range of memory of your own.
    Region(Region),
}

/// An allocator that a pool takes its chunks from. It must not allocate from that pool.
///
/// # Safety
/// Each chunk is initialised memory of the stated kind and alignment for the pool's device. Until it
/// is freed, nothing else uses it and no work is pending on it.
pub unsafe trait ChunkSource: Send + Sync {
    /// Who can address its chunks.
    fn kind(&self) -> MemoryKind;
    /// A power of two that every chunk begins at a multiple of.
    fn alignment(&self) -> u64;
    /// An error of kind `OutOfMemory` or `StorageFull` makes the pool reclaim memory and try again.
    fn allocate(&self, bytes: u64) -> std::io::Result<Address>;
    /// Takes back a chunk whose work has completed.
    ///
    /// # Safety
    /// It came from [`allocate`](Self::allocate) with this size, and is freed once.
    unsafe fn free(&self, chunk: Address, bytes: u64);
}

impl fmt::Debug for dyn ChunkSource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "ChunkSource({:?})", self.kind())
    }
}

pub use region::Region;
