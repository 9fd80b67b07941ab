//! Kinds of memory, and hints about them.

/// Who can address some memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MemoryKind {
    /// The device alone, unless it shares the host's memory.
    Device,
    /// Both. It stays on the host, and the device reaches it over the link.
    Pinned,
    /// Both. The driver moves it to whichever uses it.
    Managed,
    /// The host alone, unless the device shares the host's memory.
    Pageable,
}

/// When a device's writes become visible to the host and to other devices.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Coherence {
    /// Once the kernel has completed.
    Coarse,
    /// While the kernel runs, after a system-wide fence.
    Fine,
}

/// Where managed memory can be.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Location {
    /// In the host's memory.
    Host,
    /// In the memory of the buffer's device.
    Device,
}

/// A hint about managed memory. It changes speed, never results.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Advice {
    /// Each reader keeps a copy, and a write is slow.
    ReadMostly,
    /// It stays here if others can reach it here.
    PreferredLocation(Location),
    /// It stays mapped for this user wherever it is.
    AccessedBy(Location),
}

/// A driver's name for a chunk, valid in other processes of the same machine.
pub type ChunkExport = [u8; 64];
