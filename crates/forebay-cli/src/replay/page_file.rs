//! Writing the page so that nothing is lost: it replaces only a page, and only once it is whole.

use std::fs::File;
use std::io::{Read, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use tempfile::NamedTempFile;

pub struct PageFile(PathBuf);

impl PageFile {
    /// Fails now, rather than after a long run, if `path` cannot take a page.
    pub fn check(path: &Path) -> Result<Self> {
        let check = || {
            if !path.try_exists()? {
                let file = Self(std::path::absolute(path)?);
                return file.draft().map(|_| file);
            }
            ensure!(path.is_file(), "it is not a regular file");
            let mut start = Vec::new();
            File::open(path)?.take(64).read_to_end(&mut start)?;
            // No log begins so, which protects the input under any name, and logs that a wildcard put here.
            ensure!(
                start.is_empty() || start.starts_with(b"<"),
                "it exists and is not a page; choose another name"
            );
            let file = Self(path.canonicalize()?);
            file.draft().map(|_| file)
        };
        check().with_context(|| format!("cannot write {}", path.display()))
    }

    fn draft(&self) -> Result<NamedTempFile> {
        let folder = self.0.parent().context("it has no folder")?;
        // Opened as any new file is, so that the umask sets its permissions.
        Ok(tempfile::Builder::new().make_in(folder, |path| File::create_new(path))?)
    }

    pub fn write(self, html: &str) -> Result<()> {
        let write = || {
            let mut draft = self.draft()?;
            if let Ok(old) = self.0.metadata() {
                draft.as_file().set_permissions(old.permissions())?;
            }
            draft.write_all(html.as_bytes())?;
            draft.persist(&self.0).map_err(|failure| failure.error)?;
            anyhow::Ok(())
        };
        write().with_context(|| format!("cannot write {}", self.0.display()))
    }
}
