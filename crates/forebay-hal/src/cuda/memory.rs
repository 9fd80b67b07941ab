//! Pinned host memory.

use std::ffi::c_int;

use super::api::{self, Api, attribute, output};
use crate::cpu::HostChunks;
use crate::{Address, Error, Result};

pub(super) struct Pinning {
    /// Whether the device sees registered memory at the host's addresses. If so, registering huge pages
    /// that many threads have faulted in is far quicker than the driver's own allocation.
    can_register: bool,
    chunks: HostChunks,
}

impl Pinning {
    pub(super) fn of(api: &Api, device: c_int) -> Result<Self> {
        // SAFETY: `device` came from the driver.
        let answer = output(|value| unsafe {
            api.device_attribute(value, attribute::CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM, device)
        });
        Ok(Self { can_register: answer? != 0, chunks: HostChunks::default() })
    }

    /// # Safety
    /// A context is current.
    pub(super) unsafe fn allocate(&self, api: &Api, bytes: u64) -> Result<Address> {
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

    /// # Safety
    /// A context is current, and `chunk` came from [`allocate`](Self::allocate) and is no longer used.
    pub(super) unsafe fn free(&self, api: &Api, chunk: Address) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe {
            if !self.can_register {
                return api.free_pinned(chunk.0).check();
            }
            // Addresses that the driver may still take for pinned must not be handed out again.
            api.unregister(chunk.0).check().map(|()| self.chunks.free(chunk))
        }
    }

    /// # Safety
    /// As [`Backend::register`](crate::Backend::register), with a context current.
    pub(super) unsafe fn register(&self, api: &Api, start: Address, bytes: u64) -> Result<()> {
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
