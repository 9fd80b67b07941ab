//! Folders that several processes write: the kernel cache and the dumps.

use std::fs::{self, File, Metadata};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use crate::driver::log_failure;

/// The right to write in a folder. The system takes it from a process that dies.
pub(crate) struct Turn {
    _lock: File,
    /// Where its holder's file lies until it is whole.
    partial: PathBuf,
}

impl Turn {
    /// Creates `folder` if need be, and waits for the turn called `name` in it.
    pub(crate) fn take(folder: &Path, name: &str) -> io::Result<Self> {
        fs::create_dir_all(folder)?;
        let lock = File::options().create(true).append(true).open(folder.join(format!(".{name}.lock")))?;
        lock.lock().map(|()| Self { _lock: lock, partial: folder.join(format!(".{name}.partial")) })
    }

    /// Has `write` make the file at a hidden path, and names it only once it is whole and on the disk. What a
    /// killed writer left there goes too.
    pub(crate) fn write(&self, path: &Path, write: impl FnOnce(&Path) -> io::Result<()>) -> io::Result<()> {
        let hidden = self.partial.join("file");
        fs::create_dir_all(&self.partial)?;
        let synced = write(&hidden).and_then(|()| File::options().write(true).open(&hidden)?.sync_all());
        let written = synced.and_then(|()| fs::rename(&hidden, path));
        log_failure(fs::remove_dir_all(&self.partial));
        written
    }
}

/// The files of `folder` whose names end in `.extension`.
pub(crate) fn list(folder: &Path, extension: &str) -> io::Result<Vec<(PathBuf, Metadata)>> {
    let paths = fs::read_dir(folder)?.flatten().map(|entry| entry.path());
    let wanted = paths.filter(|path| path.extension().is_some_and(|found| found == extension));
    Ok(wanted
        .filter_map(|path| Some((path.metadata().ok()?, path)))
        .map(|(about, path)| (path, about))
        .collect())
}

/// Reads a whole file, unless it has more than `most_bytes`.
pub(crate) fn read(path: &Path, most_bytes: u64) -> io::Result<Vec<u8>> {
    let (file, mut bytes) = (File::open(path)?, Vec::new());
    let len = file.metadata()?.len();
    if len <= most_bytes {
        bytes.try_reserve_exact(len as usize)?;
        if file.take(most_bytes + 1).read_to_end(&mut bytes)? as u64 <= most_bytes {
            return Ok(bytes);
        }
    }
    Err(io::Error::other(format!("it is over the limit of {}", bytesize::ByteSize(most_bytes))))
}
