//! Folders that several processes write: the kernel cache and the dumps.

use std::fs::{self, File, Metadata};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

/// Creates `folder` if need be, and waits for the lock called `name` in it. The system lets go of a dead
/// process's locks.
pub(crate) fn lock(folder: &Path, name: &str) -> io::Result<File> {
    fs::create_dir_all(folder)?;
    let file = File::options().create(true).append(true).open(folder.join(format!(".{name}.lock")))?;
    file.lock().map(|()| file)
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

/// Has `write` make the file at a hidden path, and gives it its name only once it is whole and on the disk.
pub(crate) fn write_atomically(path: &Path, write: impl FnOnce(&Path) -> io::Result<()>) -> io::Result<()> {
    let hidden = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(path))?.into_temp_path();
    write(&hidden)?;
    File::options().write(true).open(&hidden)?.sync_all()?;
    Ok(hidden.persist(path)?)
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
