//! Spaces, and the options of a pool.

use std::ffi::c_void;
use std::io;
use std::sync::Arc;

use forebay::raw::SpaceKind;
use forebay::{
    Address, ChunkSource, Coherence, Device, HostPages, MemoryKind, PoolOptions, Region, Space, Tracking,
};

use crate::lending::{enclosing, own_memory_kind};
use crate::status::{Failure, Result};
use crate::values::{Text, User, address, pick, required};

/// What memory a pool serves.
pub type forebay_space = u32;
/// The device's own.
pub const FOREBAY_SPACE_DEVICE: forebay_space = 0;
/// Host memory that kernels can address, and that copies without blocking.
pub const FOREBAY_SPACE_PINNED: forebay_space = 1;
/// Memory that the driver moves to whoever uses it.
pub const FOREBAY_SPACE_MANAGED: forebay_space = 2;
/// Plain host memory.
pub const FOREBAY_SPACE_HOST: forebay_space = 3;
/// Unnamed files in the folder `path`, mapped.
pub const FOREBAY_SPACE_FILE: forebay_space = 4;
/// A new segment of `bytes`, which other processes can open by the name `path`.
pub const FOREBAY_SPACE_SHARED: forebay_space = 5;
/// Memory of yours: the `bytes` at `region`, or else chunks from `allocate_chunk`.
pub const FOREBAY_SPACE_LENT: forebay_space = 6;

pub(crate) const SPACES: [SpaceKind; 7] = [
    SpaceKind::Device,
    SpaceKind::Pinned,
    SpaceKind::Managed,
    SpaceKind::Host,
    SpaceKind::File,
    SpaceKind::Shared,
    SpaceKind::Lent,
];

/// Who can address some memory.
pub type forebay_memory_kind = u32;
/// The device alone, unless it shares the host's memory.
pub const FOREBAY_MEMORY_DEVICE: forebay_memory_kind = 0;
/// Both; it stays on the host.
pub const FOREBAY_MEMORY_PINNED: forebay_memory_kind = 1;
/// Both; the driver moves it.
pub const FOREBAY_MEMORY_MANAGED: forebay_memory_kind = 2;
/// The host alone, unless the device shares the host's memory.
pub const FOREBAY_MEMORY_PAGEABLE: forebay_memory_kind = 3;

pub(crate) const KINDS: [MemoryKind; 4] =
    [MemoryKind::Device, MemoryKind::Pinned, MemoryKind::Managed, MemoryKind::Pageable];

/// When a kernel's writes must become visible to the host and to other devices.
pub type forebay_coherence = u32;
/// Whatever the memory has.
pub const FOREBAY_COHERENCE_ANY: forebay_coherence = 0;
/// Once it has completed.
pub const FOREBAY_COHERENCE_COARSE: forebay_coherence = 1;
/// While it runs, after a system-wide fence.
pub const FOREBAY_COHERENCE_FINE: forebay_coherence = 2;

/// Which live allocations a pool lists.
pub type forebay_tracking = u32;
/// Those that have been named.
pub const FOREBAY_TRACK_NAMED: forebay_tracking = 0;
/// All. It reports those that are still live when it closes.
pub const FOREBAY_TRACK_BLOCKS: forebay_tracking = 1;
/// The same, each with a backtrace.
pub const FOREBAY_TRACK_BACKTRACES: forebay_tracking = 2;

pub(crate) const TRACKINGS: [Tracking; 3] = [Tracking::Named, Tracking::Blocks, Tracking::Backtraces];

/// Gives a chunk that nothing else uses and no work is pending on, or null if there is no room.
pub type forebay_allocate_chunk = Option<extern "C" fn(bytes: usize, user: User) -> *mut c_void>;
/// Takes back a chunk whose work has completed.
pub type forebay_free_chunk = Option<extern "C" fn(chunk: *mut c_void, bytes: usize, user: User)>;

/// All zeros are the defaults. Sizes are in bytes.
#[repr(C)]
pub struct forebay_pool_options {
    /// What memory it serves.
    pub space: forebay_space,
    /// What that memory must guarantee.
    pub coherence: forebay_coherence,
    /// The most that it may reserve, or zero for no limit.
    pub limit: u64,
    /// A power of two up to 2 MiB, or zero for 256.
    pub alignment: u64,
    /// How much to reserve at once.
    pub reserve: u64,
    /// With `has_retention`: whenever the host waits, it gives back idle memory until it holds no more than this.
    pub retention: u64,
    /// Otherwise it keeps everything until it is trimmed or another pool is short.
    pub has_retention: bool,
    /// Takes ordinary driver allocations and moves no pages, as forebay_export and some RDMA libraries need.
    pub plain_chunks: bool,
    /// Check mode, which FOREBAY_CHECK=1 sets for every pool.
    pub check: bool,
    /// For FOREBAY_SPACE_HOST: does without transparent huge pages.
    pub no_huge_pages: bool,
    /// For FOREBAY_SPACE_HOST: keeps the memory on `numa_node`.
    pub has_numa_node: bool,
    /// See `has_numa_node`.
    pub numa_node: u32,
    /// For FOREBAY_SPACE_FILE and FOREBAY_SPACE_SHARED.
    pub path: Text,
    /// For FOREBAY_SPACE_SHARED, and the size of `region`.
    pub bytes: u64,
    /// For FOREBAY_SPACE_LENT, as are all that follow. It must outlive the pool, its streams and its allocations.
    pub region: *mut c_void,
    /// What the region or the chunks are.
    pub kind: forebay_memory_kind,
    /// A power of two that every chunk begins at a multiple of, or zero if there is none to promise.
    pub chunk_alignment: u32,
    /// It must not allocate from this pool.
    pub allocate_chunk: forebay_allocate_chunk,
    /// Its counterpart.
    pub free_chunk: forebay_free_chunk,
    /// What both are given.
    pub user: User,
}

impl forebay_pool_options {
    pub(crate) fn translate(&self, device: &Device) -> Result<PoolOptions> {
        let defaults = PoolOptions::default();
        Ok(PoolOptions {
            space: self.space(device)?,
            coherence: pick(
                self.coherence,
                &[None, Some(Coherence::Coarse), Some(Coherence::Fine)],
                "coherence",
            )?,
            limit: (self.limit > 0).then_some(self.limit),
            alignment: if self.alignment == 0 { defaults.alignment } else { self.alignment },
            reserve: self.reserve,
            retention: self.has_retention.then_some(self.retention),
            plain_chunks: self.plain_chunks,
            check: self.check,
            ..defaults
        })
    }

    fn space(&self, device: &Device) -> Result<Space> {
        let numa_node = self.has_numa_node.then_some(self.numa_node);
        Ok(match pick(self.space, &SPACES, "space")? {
            SpaceKind::Device => Space::Device,
            SpaceKind::Pinned => Space::Pinned,
            SpaceKind::Managed => Space::Managed,
            SpaceKind::Host => Space::Host(HostPages { huge: !self.no_huge_pages, numa_node }),
            SpaceKind::File => Space::File(self.path.get("the path")?.into()),
            SpaceKind::Shared => {
                Space::Shared { name: self.path.get("the path")?.to_owned(), bytes: self.bytes }
            }
            SpaceKind::Lent => self.lent(own_memory_kind(device, self.kind)?)?,
        })
    }

    fn lent(&self, kind: MemoryKind) -> Result<Space> {
        if self.region.is_null() {
            let allocate = required(self.allocate_chunk, "there is no `region`, and `allocate_chunk`")?;
            let (free, alignment) =
                (required(self.free_chunk, "`free_chunk`")?, self.chunk_alignment.max(1).into());
            return Ok(Space::Lent(Arc::new(Chunks { allocate, free, user: self.user, kind, alignment })));
        }
        let start = address(self.region);
        if start.0.checked_add(self.bytes).is_none() {
            return Err(Failure::argument("the size of the region overflows"));
        }
        // SAFETY: the caller's promise.
        Ok(Space::Region(unsafe { Region::new(start, self.bytes, kind, enclosing(start, self.bytes)?) }))
    }
}

struct Chunks {
    allocate: extern "C" fn(usize, User) -> *mut c_void,
    free: extern "C" fn(*mut c_void, usize, User),
    user: User,
    kind: MemoryKind,
    alignment: u64,
}

// SAFETY: the caller's promise.
unsafe impl ChunkSource for Chunks {
    fn kind(&self) -> MemoryKind {
        self.kind
    }

    fn alignment(&self) -> u64 {
        self.alignment
    }

    fn allocate(&self, bytes: u64) -> io::Result<Address> {
        match (self.allocate)(bytes as usize, self.user) {
            chunk if chunk.is_null() => {
                Err(io::Error::new(io::ErrorKind::OutOfMemory, "`allocate_chunk` gave null"))
            }
            chunk if address(chunk).0.is_multiple_of(self.alignment) => Ok(address(chunk)),
            chunk => {
                (self.free)(chunk, bytes as usize, self.user);
                Err(io::Error::other(format!(
                    "`allocate_chunk` gave {chunk:?}, which is not aligned as promised"
                )))
            }
        }
    }

    unsafe fn free(&self, chunk: Address, bytes: u64) {
        (self.free)(chunk.0 as *mut c_void, bytes as usize, self.user);
    }
}
