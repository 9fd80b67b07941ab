use std::io;
use std::path::PathBuf;

use bytesize::ByteSize;

use super::Dump;
use crate::{Error, Result, files};

const EXTENSION: &str = "safetensors";
const OPERATION: &str = "write a dump in";

/// A folder of dumps with a quota, which counts every safetensors file there, of any process.
#[derive(Clone, Debug)]
pub struct Dumps {
    /// It is created if need be.
    pub folder: PathBuf,
    /// By default, 100.
    pub most_files: usize,
    /// By default, 10 GiB.
    pub most_bytes: u64,
}

impl Dumps {
    /// With the default quota.
    pub fn new(folder: impl Into<PathBuf>) -> Self {
        Self { folder: folder.into(), most_files: 100, most_bytes: 10 << 30 }
    }

    /// Writes `LABEL-N.safetensors` with the first free number, whole or not at all, and returns its path. A
    /// dump that would pass the quota is refused: no earlier one is ever deleted or replaced.
    pub fn write(&self, label: &str, dump: &Dump) -> Result<PathBuf> {
        let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_".contains(&byte);
        if !(1..=200).contains(&label.len()) || !label.bytes().all(is_plain) {
            let problem = format!(
                "the label {label:?} must have from 1 to 200 letters, digits, dashes and underscores"
            );
            return Err(Error::file(OPERATION, &self.folder, problem));
        }
        self.write_within_quota(label, dump).map_err(|error| Error::file(OPERATION, &self.folder, error))
    }

    fn write_within_quota(&self, label: &str, dump: &Dump) -> io::Result<PathBuf> {
        let turn = files::Turn::take(&self.folder, "dumps")?;
        let earlier = files::list(&self.folder, EXTENSION)?;
        let used: u64 = earlier.iter().map(|(_, about)| about.len()).sum();
        let require_room = |bytes: u64| {
            if earlier.len() < self.most_files && used.saturating_add(bytes) <= self.most_bytes {
                return Ok(());
            }
            let [bytes, used, most] = [bytes, used, self.most_bytes].map(ByteSize);
            let (files, most_files) = (earlier.len(), self.most_files);
            Err(io::Error::other(format!(
                "{bytes} more would pass its quota: it has {files} of {most_files} files and {used} of {most}"
            )))
        };
        require_room(dump.data_bytes())?;
        let mut paths = (1..).map(|number| self.folder.join(format!("{label}-{number}.{EXTENSION}")));
        let path = paths.find(|path| path.symlink_metadata().is_err()).expect("numbers do not run out");
        turn.write(&path, |hidden| dump.write(hidden).and_then(|()| require_room(hidden.metadata()?.len())))?;
        Ok(path)
    }
}
