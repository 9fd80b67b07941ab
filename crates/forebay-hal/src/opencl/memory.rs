//! Chunks, and what an address stands for.
//!
//! A device chunk is shared virtual memory, or else a buffer object with a made-up address. Any other address is
//! the host's, which copy commands can reach and kernels cannot.

use std::ptr::{null, null_mut};
use std::sync::Arc;

use cl3::command_queue::{enqueue_map_buffer, enqueue_unmap_mem_object};
use cl3::memory::{self, CL_MAP_READ, CL_MAP_WRITE, CL_MEM_ALLOC_HOST_PTR, CL_MEM_READ_WRITE};

use super::api::{Object, Raw};
use super::device::CHUNK_ALIGNMENT;
use super::queue::Queue;
use crate::chunk_table::ChunkTable;
use crate::{Address, Error, Result};

/// Device memory. Dropping it frees it.
pub(super) enum Storage {
    Buffer(Object),
    Shared { allocation: usize, context: Arc<Object> },
}

impl Storage {
    pub(super) fn new(context: &Arc<Object>, has_pointers: bool, bytes: u64) -> Result<Self> {
        if !has_pointers {
            return buffer(context, CL_MEM_READ_WRITE, bytes).map(Self::Buffer);
        }
        // SAFETY: the context is live. The call gives no reason for a refusal.
        let allocated = unsafe {
            memory::svm_alloc(context.raw, CL_MEM_READ_WRITE, (bytes + CHUNK_ALIGNMENT) as usize, 0)
        };
        let allocation =
            allocated.map_err(|_| Error::out_of_memory("clSVMAlloc", "it was refused"))? as usize;
        Ok(Self::Shared { allocation, context: Arc::clone(context) })
    }

    pub(super) fn start(&self) -> Place {
        match self {
            Self::Buffer(buffer) => Place { base: Base::Buffer(buffer.raw as usize), offset: 0 },
            Self::Shared { allocation, .. } => {
                Place { base: Base::Shared(allocation.next_multiple_of(CHUNK_ALIGNMENT as usize)), offset: 0 }
            }
        }
    }
}

impl Drop for Storage {
    fn drop(&mut self) {
        if let Self::Shared { allocation, context } = self {
            // SAFETY: its owner has waited for the work on it.
            _ = unsafe { memory::svm_free(context.raw, *allocation as Raw) };
        }
    }
}

fn buffer(context: &Object, flags: u64, bytes: u64) -> Result<Object> {
    // SAFETY: the context is live, and no memory is lent.
    unsafe {
        Object::new(
            "clCreateBuffer",
            memory::create_buffer(context.raw, flags, bytes as usize, null_mut()),
            memory::release_mem_object,
        )
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Base {
    Host,
    Buffer(usize),
    Shared(usize),
}

/// A byte of memory. On the host, its offset is its address.
#[derive(Clone, Copy)]
pub(super) struct Place {
    pub(super) base: Base,
    pub(super) offset: u64,
}

impl Place {
    pub(super) fn on_host(address: Address) -> Self {
        Self { base: Base::Host, offset: address.0 }
    }

    pub(super) fn is_on_host(self) -> bool {
        self.base == Base::Host
    }

    /// Of no use for a buffer object.
    pub(super) fn pointer(self) -> Raw {
        (self.offset as usize + if let Base::Shared(start) = self.base { start } else { 0 }) as Raw
    }
}

#[derive(Default)]
pub(super) struct Chunks {
    on_device: ChunkTable<Storage>,
    /// Each is a buffer object that stays mapped, and where that mapping begins.
    pinned: ChunkTable<(Object, usize)>,
}

impl Chunks {
    #[inline]
    pub(super) fn place(&self, address: Address) -> Place {
        let found = self.on_device.find(address, |storage, offset| Place { offset, ..storage.start() });
        found.unwrap_or(Place::on_host(address))
    }

    pub(super) fn is_pageable(&self, address: Address) -> bool {
        self.on_device.find(address, |_, _| ()).or_else(|| self.pinned.find(address, |_, _| ())).is_none()
    }

    pub(super) fn add(&self, storage: Storage, bytes: u64) -> Address {
        let start = match storage {
            Storage::Shared { .. } => Address(storage.start().pointer() as u64),
            Storage::Buffer(_) => Address::make_up(bytes),
        };
        self.on_device.insert(start, bytes, storage)
    }

    pub(super) fn remove(&self, chunk: Address) {
        self.on_device.remove(chunk);
    }

    /// Drivers pin such buffers, and copy at full speed from their mappings.
    pub(super) fn pin(&self, context: &Object, idle: &Queue, bytes: u64) -> Result<Address> {
        let (buffer, mut mapping) =
            (buffer(context, CL_MEM_ALLOC_HOST_PTR, bytes + CHUNK_ALIGNMENT)?, null_mut());
        let (access, bytes) = (CL_MAP_READ | CL_MAP_WRITE, (bytes + CHUNK_ALIGNMENT) as usize);
        // SAFETY: the buffer is new and has this size. Its bytes are set before anyone can read them.
        unsafe {
            idle.push("clEnqueueMapBuffer", |queue| {
                enqueue_map_buffer(queue, buffer.raw, 1, access, 0, bytes, &mut mapping, 0, null())
            })?;
            crate::cpu::fill(Address(mapping as u64), bytes as u64, crate::Pattern::ZERO);
        }
        let start = Address((mapping as u64).next_multiple_of(CHUNK_ALIGNMENT));
        Ok(self.pinned.insert(start, bytes as u64 - CHUNK_ALIGNMENT, (buffer, mapping as usize)))
    }

    pub(super) fn unpin(&self, idle: &Queue, chunk: Address) -> Result<()> {
        let Some((buffer, mapping)) = self.pinned.remove(chunk) else { return Ok(()) };
        // SAFETY: this undoes the mapping of `pin`.
        unsafe {
            idle.push("clEnqueueUnmapMemObject", |queue| {
                enqueue_unmap_mem_object(queue, buffer.raw, mapping as Raw, 0, null())
            })
        }?
        .wait()
    }
}
