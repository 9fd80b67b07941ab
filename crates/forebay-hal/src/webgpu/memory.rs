//! wgpu buffers, some of which the host has mapped for life.
//!
//! They are made through wgpu's lower layer. The upper one lets either the host or the device have a buffer, and
//! never both, while a pool's chunk holds many blocks that each go their own way.

use std::sync::Arc;

use wgpu::hal::{self, Device as _};
use wgpu::{BufferUsages, BufferUses};

use super::device::Device;
use crate::{Address, Error, Result};

pub(super) const CHUNK_ALIGNMENT: u64 = 256;
/// wgpu copies, clears and binds nothing smaller.
pub(super) const WORD: u64 = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    /// The host cannot reach it.
    Device,
    /// The host's cached memory, which only the back end touches from there.
    Mapped,
    /// The same, lent to users. They may write a byte while the device writes its neighbour, so the device must not
    /// write part of a word: it would put back the rest.
    Pinned,
    /// The host only writes it, and it is on the device if it can be.
    Values,
    /// All the host's other memory, such as what users register. The device cannot reach it, so the host copies it.
    Foreign,
}

pub(super) struct Storage {
    pub(super) buffer: wgpu::Buffer,
    pub(super) kind: Kind,
    pub(super) bytes: u64,
    pub(super) mapping: Option<Address>,
    /// The device, if the buffer is to be unmapped through it.
    mapped_by: Option<wgpu::Device>,
}

impl Storage {
    /// Its bytes are not initialised.
    pub(super) fn new(device: &Device, kind: Kind, bytes: u64) -> Result<Arc<Self>> {
        const CALL: &str = "create a buffer";
        let (size, most) = (bytes.next_multiple_of(CHUNK_ALIGNMENT), device.limits.max_buffer_size);
        if size > most {
            return Err(Error::failed(CALL, format!("the device's largest has {most} bytes")));
        }
        device.check()?;
        let (mapped_as, usage) = match kind {
            Kind::Device | Kind::Foreign => (BufferUses::empty(), BufferUsages::empty()),
            Kind::Mapped | Kind::Pinned => (BufferUses::MAP_READ, BufferUsages::MAP_READ),
            Kind::Values => (BufferUses::MAP_WRITE, BufferUsages::MAP_WRITE),
        };
        let uses =
            BufferUses::COPY_SRC | BufferUses::COPY_DST | BufferUses::UNIFORM | BufferUses::QUERY_RESOLVE;
        let uses = mapped_as | uses | BufferUses::STORAGE_READ_ONLY | BufferUses::STORAGE_READ_WRITE;
        let usage = usage | BufferUsages::COPY_SRC | BufferUsages::COPY_DST | BufferUsages::UNIFORM;
        let usage = usage | BufferUsages::QUERY_RESOLVE | BufferUsages::STORAGE;
        let refusal = |error| match error {
            hal::DeviceError::OutOfMemory => Error::out_of_memory(CALL, error),
            hal::DeviceError::Lost => device.fail(error),
            _ => Error::failed(CALL, error),
        };
        // SAFETY: the size is within the limit and not zero, the mapping is asked of a mappable buffer, and both
        // descriptors say the same. wgpu owns the buffer from then on. It does not clear it, and
        // no result depends on a byte that has not been written.
        let (buffer, mapping) = unsafe {
            let lower = device.raw.as_hal::<super::Api>().expect("a system has one API");
            let descriptor = hal::BufferDescriptor {
                label: None,
                size,
                usage: uses,
                memory_flags: hal::MemoryFlags::empty(),
            };
            let (raw, _) = lower.create_buffer(&descriptor).map_err(refusal)?;
            let mapping = (!mapped_as.is_empty()).then(|| lower.map_buffer(&raw, 0..size));
            let descriptor = wgpu::BufferDescriptor { label: None, size, usage, mapped_at_creation: false };
            (
                device.make(CALL, |device| device.create_buffer_from_hal::<super::Api>(raw, &descriptor))?,
                mapping,
            )
        };
        let mapping = mapping.transpose().map_err(refusal)?;
        // Kernels take a unit that is aligned on the host to be aligned in the buffer.
        let is_usable = mapping
            .as_ref()
            .is_none_or(|mapping| mapping.is_coherent && mapping.ptr.cast::<u128>().is_aligned());
        let mapped_by = mapping.is_some().then(|| device.raw.clone());
        let mapping = mapping.map(|mapping| Address(mapping.ptr.as_ptr() as u64));
        // An offset in foreign memory is an address.
        let mapping = mapping.or((kind == Kind::Foreign).then_some(Address(0)));
        let storage = Arc::new(Self { buffer, kind, bytes: size, mapping, mapped_by });
        is_usable
            .then_some(storage)
            .ok_or_else(|| Error::failed(CALL, "its mapping is not coherent and aligned"))
    }
}

impl Drop for Storage {
    /// The lower layer must not destroy a buffer that is mapped, and the upper one does not know that this one is.
    fn drop(&mut self) {
        let Some(device) = &self.mapped_by else { return };
        // SAFETY: the buffer is this device's and is mapped, and no place is left to use the mapping.
        unsafe {
            if let Some((lower, raw)) = device.as_hal::<super::Api>().zip(self.buffer.as_hal::<super::Api>())
            {
                lower.unmap_buffer(&raw);
            }
        }
    }
}

/// A byte of a buffer, which it keeps alive.
#[derive(Clone)]
pub(super) struct Place {
    pub(super) storage: Arc<Storage>,
    pub(super) offset: u64,
}

impl Place {
    pub(super) fn start_of(storage: Arc<Storage>) -> Self {
        Self { storage, offset: 0 }
    }

    pub(super) fn at(&self, offset: u64) -> Self {
        Self { storage: Arc::clone(&self.storage), offset }
    }

    pub(super) fn plus(&self, bytes: u64) -> Self {
        self.at(self.offset + bytes)
    }

    pub(super) fn is_foreign(&self) -> bool {
        self.storage.kind == Kind::Foreign
    }

    /// Whether the host may write any of its bytes in a step of a stream.
    pub(super) fn is_the_hosts(&self) -> bool {
        matches!(self.storage.kind, Kind::Pinned | Kind::Foreign)
    }

    pub(super) fn on_host(&self) -> Option<Address> {
        self.storage.mapping.map(|mapping| mapping + self.offset)
    }

    /// # Panics
    /// If the buffer is of [`Kind::Device`].
    pub(super) fn mapped(&self) -> Address {
        self.on_host().expect("the buffer is mapped")
    }
}

/// Cuts `bytes` at `offset` into a head, whole words and a tail, each as its distance from `offset` and its length.
pub(super) fn split_at_words(offset: u64, bytes: u64) -> [(u64, u64); 3] {
    let head = (offset.wrapping_neg() % WORD).min(bytes);
    let words = (bytes - head) / WORD * WORD;
    [(0, head), (head, words), (head + words, bytes - head - words)]
}
