//! HIP's memory, each kind of which comes with fine or coarse coherence.

use std::ffi::c_int;

use super::{Hip, api};
use crate::gpu::api::MEMHOST_PORTABLE_AND_DEVICEMAP;
use crate::gpu::table::output;
use crate::gpu::{Memory, Vendor};
use crate::{Address, Coherence, Error, MemoryKind, Result};

pub(crate) struct HipMemory {
    device: c_int,
    has_fine_grain: bool,
}

impl Memory<Hip> for HipMemory {
    const ALWAYS_FINE: &[MemoryKind] = &[MemoryKind::Pageable];

    fn of(hip: &Hip, device: c_int) -> Result<Self> {
        Ok(Self { device, has_fine_grain: hip.attribute(device, api::FINE_GRAIN_SUPPORT)? != 0 })
    }

    fn has_fine_device_memory(&self) -> bool {
        self.has_fine_grain
    }

    unsafe fn allocate_device(&self, hip: &Hip, coherence: Option<Coherence>, bytes: u64) -> Result<Address> {
        let flags = coherence.map(|coherence| match coherence {
            Coherence::Fine => api::DEVICE_MALLOC_FINE_GRAINED,
            Coherence::Coarse => api::DEVICE_MALLOC_DEFAULT,
        });
        // SAFETY: the caller's promise.
        let chunk = output(|chunk| unsafe {
            match flags {
                Some(flags) => hip.own.allocate_with(chunk, bytes as usize, flags),
                None => hip.allocate(chunk, bytes as usize),
            }
        });
        chunk.map(Address)
    }

    unsafe fn mark_managed(
        &self,
        hip: &Hip,
        coherence: Option<Coherence>,
        chunk: Address,
        bytes: u64,
    ) -> Result<()> {
        if coherence != Some(Coherence::Coarse) {
            return Ok(());
        }
        // SAFETY: the caller passes a managed chunk.
        unsafe { hip.advise(chunk.0, bytes as usize, api::MEM_ADVISE_SET_COARSE_GRAIN, self.device) }.check()
    }

    unsafe fn allocate_pinned(&self, hip: &Hip, coherence: Option<Coherence>, bytes: u64) -> Result<Address> {
        let flags = match coherence {
            Some(Coherence::Coarse) => api::HOST_MALLOC_NON_COHERENT,
            // With neither flag, the environment may decide.
            Some(Coherence::Fine) | None => api::HOST_MALLOC_COHERENT,
        };
        // SAFETY: the caller's promise.
        output(|chunk| unsafe { hip.allocate_pinned(chunk, bytes as usize, flags) }).map(Address)
    }

    unsafe fn free_pinned(&self, hip: &Hip, chunk: Address) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { hip.free_pinned(chunk.0) }.check()
    }

    /// HIP's attribute promises the host's address only on integrated devices, so this asks for each range.
    unsafe fn register(&self, hip: &Hip, start: Address, bytes: u64) -> Result<()> {
        // SAFETY: the caller's promise, and nothing has used the range when it is unregistered.
        unsafe {
            hip.register(start.0, bytes as usize, MEMHOST_PORTABLE_AND_DEVICEMAP).check()?;
            let refusal = match output(|address| hip.own.device_address(address, start.0, 0)) {
                Ok(address) if address == start.0 => return Ok(()),
                Ok(_) => Error::unsupported(
                    "hipHostRegister",
                    "this device sees registered memory at another address; use a pinned pool",
                ),
                Err(error) => error,
            };
            _ = hip.unregister(start.0);
            Err(refusal)
        }
    }
}
