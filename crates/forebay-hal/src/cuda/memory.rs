//! CUDA's memory, whose coherence is fixed for each kind.

use std::ffi::c_int;

use super::Cuda;
use super::api::attribute;
use crate::cpu::HostChunks;
use crate::gpu::table::output;
use crate::gpu::{Memory, Vendor, api};
use crate::{Address, Coherence, Error, MemoryKind, Result};

pub(crate) struct CudaMemory {
    /// Whether the device sees registered memory at the host's addresses. If so, registering huge pages
    /// that many threads have faulted in is far quicker than the driver's own allocation.
    can_register: bool,
    chunks: HostChunks,
}

impl Memory<Cuda> for CudaMemory {
    const ALWAYS_FINE: &[MemoryKind] = &[MemoryKind::Pinned, MemoryKind::Managed, MemoryKind::Pageable];

    fn of(api: &Cuda, device: c_int) -> Result<Self> {
        let can_register = api.attribute(device, attribute::CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM)? != 0;
        Ok(Self { can_register, chunks: HostChunks::default() })
    }

    fn has_fine_device_memory(&self) -> bool {
        false
    }

    unsafe fn allocate_device(&self, api: &Cuda, _: Option<Coherence>, bytes: u64) -> Result<Address> {
        // SAFETY: the caller's promise.
        output(|chunk| unsafe { api.allocate(chunk, bytes as usize) }).map(Address)
    }

    /// Managed memory is fine, which is at least what anyone asks for.
    unsafe fn mark_managed(&self, _: &Cuda, _: Option<Coherence>, _: Address, _: u64) -> Result<()> {
        Ok(())
    }

    unsafe fn allocate_pinned(&self, api: &Cuda, _: Option<Coherence>, bytes: u64) -> Result<Address> {
        // SAFETY: the caller's promise; a new chunk is writable and not yet pinned.
        unsafe {
            if !self.can_register {
                return output(|chunk| {
                    api.allocate_pinned(chunk, bytes as usize, api::MEMHOST_PORTABLE_AND_DEVICEMAP)
                })
                .map(Address);
            }
            let chunk = self.chunks.allocate_resident(bytes)?;
            self.register(api, chunk, bytes).map(|()| chunk).inspect_err(|_| self.chunks.free(chunk))
        }
    }

    unsafe fn free_pinned(&self, api: &Cuda, chunk: Address) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe {
            if !self.can_register {
                return api.free_pinned(chunk.0).check();
            }
            // Addresses that the driver may still take for pinned must not be handed out again.
            api.unregister(chunk.0).check().map(|()| self.chunks.free(chunk))
        }
    }

    unsafe fn register(&self, api: &Cuda, start: Address, bytes: u64) -> Result<()> {
        if !self.can_register {
            return Err(Error::failed(
                "cuMemHostRegister",
                "this device cannot use the host's address of registered memory",
            ));
        }
        // SAFETY: the caller's promise.
        unsafe { api.register(start.0, bytes as usize, api::MEMHOST_PORTABLE_AND_DEVICEMAP) }.check()
    }
}
