//! A [`Space`] as one pool draws on it.

use std::io;
use std::sync::Arc;

use forebay_hal::cpu::{HostChunks, system_memory};

use super::mapped::{Mapped, Store};
use super::shared::Segment;
use super::{ChunkSource, Region, Space};
use crate::driver::Driver;
use crate::{Address, Coherence, Error, MemoryKind, Result};

/// Large enough to be no limit, and small enough to double.
const UNLIMITED: u64 = 1 << 62;

pub(crate) struct Supply {
    pub(crate) kind: MemoryKind,
    pub(crate) alignment: u64,
    /// The most that it could ever give.
    pub(crate) capacity: u64,
    /// Whether it has just one chunk to give, which should then be as large as it can be.
    pub(crate) is_one_region: bool,
    /// The name and start of its segment, if other processes can write it.
    pub(crate) shared: Option<(String, Address)>,
    /// What its chunks are asked for, where the driver has a choice.
    coherence: Option<Coherence>,
    /// `None` for the driver.
    source: Option<Arc<dyn ChunkSource>>,
}

impl Supply {
    pub(crate) fn of_device(driver: &Driver) -> Self {
        Self::of_driver(driver, MemoryKind::Device, driver.properties.total_memory)
    }

    pub(crate) fn of_pinned(driver: &Driver) -> Self {
        Self::of_driver(driver, MemoryKind::Pinned, system_memory().total)
    }

    pub(crate) fn open(driver: &Driver, space: &Space, coherence: Option<Coherence>) -> Result<Self> {
        let refuse = |problem: String| Err(Error::invalid("create a pool", problem));
        let mapped = |store: Store, capacity: u64| {
            Self::of_source(Arc::new(Mapped { store, chunks: HostChunks::default() }), capacity)
        };
        let supply = match space {
            Space::Device => Self::of_device(driver),
            Space::Pinned => Self::of_pinned(driver),
            Space::Managed if !driver.properties.has_managed_memory => {
                return refuse(format!(
                    "{} has no managed memory that the host can use while it works",
                    driver.name
                ));
            }
            Space::Managed => Self::of_driver(
                driver,
                MemoryKind::Managed,
                system_memory().total + driver.properties.total_memory,
            ),
            Space::Host(pages) => mapped(Store::Memory(*pages), system_memory().total),
            Space::File(folder) if !folder.is_dir() => {
                return refuse(format!("{} is not a folder", folder.display()));
            }
            Space::File(folder) => mapped(Store::Folder(folder.clone()), UNLIMITED),
            Space::Shared { name, bytes } if !(1..=system_memory().total).contains(bytes) => {
                return refuse(format!(
                    "the segment {name:?} must have from 1 byte to the host's memory, not {bytes}"
                ));
            }
            Space::Shared { name, bytes } => {
                let segment = Segment::create(name, *bytes)?;
                let start = segment.start;
                // SAFETY: the segment is new and zeroed. Other processes reach it only through unsafe calls.
                let region = unsafe { Region::new(start, *bytes, MemoryKind::Pageable, segment) };
                Self { shared: Some((name.clone(), start)), ..Self::of_region(&region) }
            }
            Space::Lent(source) if !source.alignment().is_power_of_two() => {
                return refuse(format!(
                    "the source's alignment, {}, is not a power of two",
                    source.alignment()
                ));
            }
            Space::Lent(source) => Self::of_source(Arc::clone(source), UNLIMITED),
            Space::Region(region) => Self::of_region(region),
        };
        let (backend, kind) = (&driver.backend, supply.kind);
        match coherence {
            Some(coherence) if !backend.is_coherent(kind, coherence) => {
                refuse(format!("{kind:?} memory of {} cannot have {coherence:?} coherence", driver.name))
            }
            Some(Coherence::Fine) if backend.is_always_fine(kind) => Ok(supply),
            Some(Coherence::Fine) if supply.source.is_some() => refuse(format!(
                "{kind:?} memory of {} is known to have Fine coherence only if Forebay allocates it",
                driver.name
            )),
            _ => Ok(Self { coherence, ..supply }),
        }
    }

    fn of_driver(driver: &Driver, kind: MemoryKind, capacity: u64) -> Self {
        Self {
            kind,
            alignment: driver.properties.chunk_alignment,
            capacity,
            is_one_region: false,
            shared: None,
            coherence: None,
            source: None,
        }
    }

    fn of_source(source: Arc<dyn ChunkSource>, capacity: u64) -> Self {
        Self {
            kind: source.kind(),
            alignment: source.alignment(),
            capacity,
            is_one_region: false,
            shared: None,
            coherence: None,
            source: Some(source),
        }
    }

    fn of_region(region: &Region) -> Self {
        Self {
            is_one_region: true,
            ..Self::of_source(Arc::clone(&region.0) as _, region.0.bytes.min(UNLIMITED))
        }
    }

    /// Whether it is the device's memory, straight from the driver.
    pub(crate) fn is_the_devices_own(&self) -> bool {
        self.kind == MemoryKind::Device && self.source.is_none()
    }

    /// Whether the device's pages will do for it. They cannot be asked for fine coherence.
    pub(crate) fn can_be_pages(&self) -> bool {
        self.is_the_devices_own() && self.coherence != Some(Coherence::Fine)
    }

    pub(crate) fn allocate(&self, driver: &Driver, bytes: u64) -> Result<Address> {
        driver.call(format_args!("allocate a chunk of {bytes} bytes"), |backend| match &self.source {
            None => backend.allocate(self.kind, self.coherence, bytes),
            Some(source) => source.allocate(bytes).map_err(|error| match error.kind() {
                io::ErrorKind::OutOfMemory | io::ErrorKind::StorageFull => {
                    forebay_hal::Error::out_of_memory("the space", error)
                }
                _ => forebay_hal::Error::failed("the space", error),
            }),
        })
    }

    /// # Safety
    /// `chunk` came from [`allocate`](Self::allocate) with `bytes`, and its work has completed.
    pub(crate) unsafe fn free(&self, driver: &Driver, chunk: Address, bytes: u64) -> Result<()> {
        // SAFETY: the caller's promise.
        driver.call_behind_all_work(format_args!("free a chunk of {bytes} bytes"), |backend| unsafe {
            let Some(source) = &self.source else { return backend.free(self.kind, chunk, bytes) };
            source.free(chunk, bytes);
            Ok(())
        })
    }
}
