//! Named segments of host memory, which other processes can map.

use std::fs::File;
use std::io;

use memmap2::MmapMut;

use crate::{Address, Error, Result};

const LONGEST_NAME: usize = 200;

pub(crate) struct Segment {
    mapping: MmapMut,
    pub(crate) start: Address,
    /// The name to remove on drop, in the process that created it.
    created: Option<String>,
}

impl Segment {
    pub(crate) fn create(name: &str, bytes: u64) -> Result<Self> {
        Self::map("create shared memory", name, true, |file| {
            // SAFETY: processes that open a segment do not resize it.
            unsafe { super::mapped::map_new_file(file, bytes) }.inspect_err(|_| system::unlink(name))
        })
    }

    pub(crate) fn open(name: &str) -> Result<Self> {
        Self::map("open shared memory", name, false, |file| match file.metadata()?.len() {
            0 => Err(io::Error::other("its creator has not sized it yet")),
            // SAFETY: a segment's creator does not resize it.
            _ => unsafe { MmapMut::map_mut(file) },
        })
    }

    pub(crate) fn len(&self) -> u64 {
        self.mapping.len() as u64
    }

    fn map(
        operation: &'static str,
        name: &str,
        create: bool,
        map: impl FnOnce(&File) -> io::Result<MmapMut>,
    ) -> Result<Self> {
        let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"._-".contains(&byte);
        if !(1..=LONGEST_NAME).contains(&name.len()) || !name.bytes().all(is_plain) {
            return Err(Error::invalid(
                operation,
                format!("{name:?} is not 1 to {LONGEST_NAME} letters, digits, dots, dashes and underscores"),
            ));
        }
        let mapping = system::open(name, create).and_then(|file| map(&file));
        let mut mapping = mapping.map_err(|error| Error::invalid(operation, format!("{name:?}: {error}")))?;
        Ok(Self {
            start: Address(mapping.as_mut_ptr() as u64),
            mapping,
            created: create.then(|| name.to_owned()),
        })
    }
}

impl Drop for Segment {
    fn drop(&mut self) {
        self.created.iter().for_each(|name| system::unlink(name));
    }
}

#[cfg(unix)]
mod system {
    use rustix::shm::{self, Mode, OFlags};

    pub(super) fn open(name: &str, create: bool) -> std::io::Result<std::fs::File> {
        let flags = if create { OFlags::RDWR | OFlags::CREATE | OFlags::EXCL } else { OFlags::RDWR };
        Ok(shm::open(format!("/{name}"), flags, Mode::RUSR | Mode::WUSR)?.into())
    }

    pub(super) fn unlink(name: &str) {
        match shm::unlink(format!("/{name}")) {
            // Its users may remove the name once they have all opened it.
            Err(rustix::io::Errno::NOENT) => {}
            outcome => crate::driver::log_failure(outcome),
        }
    }
}

#[cfg(not(unix))]
mod system {
    pub(super) fn open(_name: &str, _create: bool) -> std::io::Result<std::fs::File> {
        Err(std::io::ErrorKind::Unsupported.into())
    }

    pub(super) fn unlink(_name: &str) {}
}
