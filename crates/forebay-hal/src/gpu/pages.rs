//! Virtual memory management.

use std::collections::BTreeMap;
use std::ffi::c_int;

use super::api::{self, Access, Location, PageProperties};
use super::table::output;
use super::{Gpu, Vendor};
use crate::{Address, PageHandle, Paging, Result};

/// Where `gpuDirectRDMACapable` lies among a page's flags.
const RDMA_CAPABLE: usize = 1;

fn location(device: c_int) -> Location {
    Location { kind: api::MEM_LOCATION_TYPE_DEVICE, id: device }
}

fn page_properties(device: c_int) -> PageProperties {
    PageProperties { kind: api::MEM_ALLOCATION_TYPE_PINNED, location: location(device), ..Default::default() }
}

pub(super) fn granule<V: Vendor>(api: &V, device: c_int) -> Result<u64> {
    // SAFETY: the properties are valid and outlive the call.
    let bytes = output(|bytes| unsafe {
        api.page_granule(bytes, &page_properties(device), api::MEM_ALLOC_GRANULARITY_MINIMUM)
    })?;
    Ok((bytes as u64).max(V::LEAST_GRANULE))
}

/// A mapping is for the devices that it names, so a peer that comes later must be added to each.
#[derive(Default)]
pub(super) struct Mappings {
    bytes: BTreeMap<Address, u64>,
    peers: Vec<c_int>,
}

fn access(device: c_int) -> Access {
    Access { location: location(device), flags: api::MEM_ACCESS_FLAGS_PROT_READWRITE }
}

impl<V: Vendor> Gpu<V> {
    pub(super) fn admit(&self, peer: c_int) -> Result<()> {
        let mut mappings = self.mappings.lock();
        if mappings.peers.contains(&peer) {
            return Ok(());
        }
        // SAFETY: each is a whole mapping, which the lock keeps.
        self.context.run_beside_captures(|api| unsafe {
            mappings
                .bytes
                .iter()
                .try_for_each(|(at, &bytes)| api.set_access(at.0, bytes as usize, &access(peer), 1).check())
        })?;
        mappings.peers.extend((peer != self.context.device).then_some(peer));
        Ok(())
    }
}

// SAFETY: each method is the driver's call of the same meaning.
unsafe impl<V: Vendor> Paging for Gpu<V> {
    fn reserve_addresses(&self, bytes: u64) -> Result<Address> {
        let alignment = self.properties.page_granule.unwrap_or(0) as usize;
        // SAFETY: the driver checks the size.
        self.context.run_beside_captures(|api| unsafe {
            output(|start| api.reserve_addresses(start, bytes as usize, alignment, 0, 0)).map(Address)
        })
    }

    unsafe fn release_addresses(&self, start: Address, bytes: u64) -> Result<()> {
        // SAFETY: the caller passes a whole, empty reservation.
        self.context
            .run_beside_captures(|api| unsafe { api.release_addresses(start.0, bytes as usize) }.check())
    }

    fn create_page(&self, bytes: u64) -> Result<PageHandle> {
        let mut properties = page_properties(self.context.device);
        properties.flags[RDMA_CAPABLE] = self.has_pages_for_rdma.into();
        let _room = self.room.read();
        // SAFETY: the driver checks the size, and the properties outlive the call.
        self.context.run_beside_captures(|api| unsafe {
            output(|page| api.create_page(page, bytes as usize, &properties, 0)).map(PageHandle)
        })
    }

    unsafe fn release_page(&self, page: PageHandle, _bytes: u64) -> Result<()> {
        // SAFETY: the caller passes a live page.
        self.context.run_beside_captures(|api| unsafe { api.release_page(page.0) }.check())
    }

    unsafe fn map(&self, at: Address, page: PageHandle, bytes: u64) -> Result<()> {
        let mut mappings = self.mappings.lock();
        let users = Vec::from_iter([self.context.device].iter().chain(&mappings.peers).copied().map(access));
        // SAFETY: the caller passes a live page and reserved addresses that are not in use.
        self.context.run_beside_captures(|api| unsafe {
            api.map(at.0, bytes as usize, 0, page.0, 0).check()?;
            api.set_access(at.0, bytes as usize, users.as_ptr(), users.len())
                .check()
                .inspect_err(|_| _ = api.unmap(at.0, bytes as usize))
        })?;
        mappings.bytes.insert(at, bytes);
        Ok(())
    }

    unsafe fn unmap(&self, at: Address, bytes: u64) -> Result<()> {
        self.mappings.lock().bytes.remove(&at);
        // SAFETY: the caller passes one whole mapping that no work uses.
        self.context.run_beside_captures(|api| unsafe { api.unmap(at.0, bytes as usize) }.check())
    }
}
