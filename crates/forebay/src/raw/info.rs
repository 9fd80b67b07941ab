//! What an address is.

use super::index;
use crate::{Address, Device, MemoryKind, Result, Space};

/// A [`Space`] without its options.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "each is the space of the same name")]
pub enum SpaceKind {
    Device,
    Pinned,
    Managed,
    Host,
    File,
    Shared,
    /// Also a region, and memory that was wrapped, registered or imported.
    Lent,
}

impl SpaceKind {
    pub(crate) fn of(space: &Space, kind: MemoryKind) -> Self {
        match (space, kind) {
            (Space::Lent(_) | Space::Region(_), _) => Self::Lent,
            (Space::File(_), _) => Self::File,
            (Space::Shared { .. }, _) => Self::Shared,
            (_, MemoryKind::Device) => Self::Device,
            (_, MemoryKind::Pinned) => Self::Pinned,
            (_, MemoryKind::Managed) => Self::Managed,
            (_, MemoryKind::Pageable) => Self::Host,
        }
    }
}

/// A raw allocation.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Description {
    /// Where it begins.
    pub base: Address,
    /// Its size, as it was asked for.
    pub bytes: u64,
    /// What [`set_name`] or its arena calls it, or nothing.
    pub name: String,
    /// The name of its pool, unless it has none.
    pub pool: Option<String>,
    /// The space of its pool.
    pub space: SpaceKind,
    /// Who can address it.
    pub kind: MemoryKind,
    /// The device whose streams can use it.
    pub device: Device,
}

/// Describes the allocation that holds `address`.
pub fn describe(address: Address) -> Result<Description> {
    let entry = index::get("describe", address)?;
    let (home, pool, name) = (entry.home(), entry.pool.upgrade(), entry.name());
    Ok(Description {
        base: entry.base,
        bytes: entry.block().bytes,
        name: name.as_deref().unwrap_or_default().to_owned(),
        space: pool.as_ref().map_or(SpaceKind::Lent, |pool| pool.space),
        pool: pool.map(|pool| pool.name.clone()),
        kind: home.kind,
        device: Device::over(home.context.clone()),
    })
}

/// Names the allocation that holds `address`. The empty allocation, zero, keeps no name.
pub fn set_name(address: Address, name: &str) -> Result<()> {
    if address.0 != 0 {
        index::get("name", address)?.set_name(name);
    }
    Ok(())
}
