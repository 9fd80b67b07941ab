//! Pageable chunks: anonymous memory, and files.

use std::fs::File;
use std::io;
use std::path::PathBuf;

use forebay_hal::cpu::HostChunks;
use memmap2::MmapMut;

use super::ChunkSource;
use crate::{Address, HostPages, MemoryKind};

pub(super) enum Store {
    Memory(HostPages),
    Folder(PathBuf),
}

pub(super) struct Mapped {
    pub(super) store: Store,
    pub(super) chunks: HostChunks,
}

/// Sizes a new file and maps it. On Linux its blocks are allocated now, because a full disk would
/// otherwise show as a bus error at some later write.
///
/// # Safety
/// Nothing will shorten the file while it is mapped.
pub(super) unsafe fn map_new_file(file: &File, bytes: u64) -> io::Result<MmapMut> {
    #[cfg(target_os = "linux")]
    match rustix::fs::fallocate(file, rustix::fs::FallocateFlags::empty(), 0, bytes) {
        Err(rustix::io::Errno::OPNOTSUPP) => {}
        allocated => allocated?,
    }
    file.set_len(bytes)?;
    // SAFETY: the caller's promise.
    unsafe { memmap2::MmapOptions::new().len(bytes as usize).map_mut(file) }
}

// SAFETY: each chunk is a new, zeroed mapping that nothing else can reach.
unsafe impl ChunkSource for Mapped {
    fn kind(&self) -> MemoryKind {
        MemoryKind::Pageable
    }

    fn alignment(&self) -> u64 {
        HostChunks::ALIGNMENT
    }

    fn allocate(&self, bytes: u64) -> io::Result<Address> {
        match &self.store {
            Store::Memory(pages) => self.chunks.allocate(bytes, *pages).map_err(|error| match error.kind {
                forebay_hal::ErrorKind::OutOfMemory => io::Error::new(io::ErrorKind::OutOfMemory, error),
                _ => io::Error::other(error),
            }),
            Store::Folder(folder) => {
                // SAFETY: the file has no name, so nothing else can open it.
                let mapping =
                    tempfile::tempfile_in(folder).and_then(|file| unsafe { map_new_file(&file, bytes) });
                let name_the_folder =
                    |error: io::Error| io::Error::new(error.kind(), format!("{}: {error}", folder.display()));
                mapping.map(|mapping| self.chunks.keep(mapping)).map_err(name_the_folder)
            }
        }
    }

    unsafe fn free(&self, chunk: Address, _bytes: u64) {
        self.chunks.free(chunk);
    }
}
