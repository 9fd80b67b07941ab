//! Compiled kernels on disk. An entry is a checksum, the length of the compiler's log, the log and the binary.

use std::path::{Path, PathBuf};
use std::time::SystemTime;
use std::{fs, io};

use forebay_hal::{Compilation, Compiled};
use sha2::{Digest, Sha256};

use crate::Result;
use crate::driver::log_failure;
use crate::files::{self, Turn};

const EXTENSION: &str = "kernels";
/// Beyond this, the entries that have gone unused the longest are deleted.
const MOST_BYTES: u64 = 1 << 30;

/// Where compiled kernels are kept. `None` if there is to be no cache.
pub fn folder() -> Option<PathBuf> {
    match std::env::var_os("FOREBAY_CACHE_DIR") {
        Some(folder) => Some(folder).filter(|folder| !folder.is_empty()).map(PathBuf::from),
        None => dirs::cache_dir().map(|cache| cache.join("forebay")),
    }
}

fn key(compiler: &str, Compilation { main, headers, options }: &Compilation) -> String {
    let files = [main].into_iter().chain(headers).flat_map(|file| [&*file.name, &*file.text]);
    let mut hash = Sha256::new_with_prefix((headers.len() as u64).to_le_bytes());
    for text in [compiler].into_iter().chain(files).chain(options.iter().map(String::as_str)) {
        hash.update((text.len() as u64).to_le_bytes());
        hash.update(text);
    }
    hash.finalize().iter().map(|byte| format!("{byte:02x}")).collect()
}

/// `None` if it is missing or damaged.
fn read(path: &Path) -> Option<Compiled> {
    let entry = files::read(path, MOST_BYTES).ok()?;
    let (checksum, contents) = entry.split_first_chunk::<32>()?;
    let (log_bytes, rest) = contents.split_first_chunk().filter(|_| Sha256::digest(contents) == *checksum)?;
    let (log, binary) = rest.split_at_checked(u64::from_le_bytes(*log_bytes) as usize)?;
    _ = fs::File::open(path).and_then(|file| file.set_modified(SystemTime::now()));
    Some(Compiled { binary: Some(binary.to_vec()), log: String::from_utf8_lossy(log).into_owned() })
}

fn write(turn: &Turn, path: &Path, log: &str, binary: &[u8]) -> io::Result<()> {
    let contents = [&(log.len() as u64).to_le_bytes(), log.as_bytes(), binary].concat();
    turn.write(path, |hidden| fs::write(hidden, [&Sha256::digest(&contents)[..], &contents].concat()))
}

fn evict(folder: &Path, most_bytes: u64) -> io::Result<()> {
    let (mut entries, mut bytes) = (files::list(folder, EXTENSION)?, 0);
    entries.sort_by_key(|(_, about)| std::cmp::Reverse(about.modified().ok()));
    for (path, about) in entries {
        bytes += about.len();
        if bytes > most_bytes {
            // Another process may have been quicker.
            _ = fs::remove_file(path);
        }
    }
    Ok(())
}

/// Processes that want the same entry take turns, so only the first compiles. A cache that cannot be written
/// costs time and nothing else.
pub(super) fn get_or_compile(
    folder: &Path,
    compiler: &str,
    compilation: &Compilation,
    compile: impl FnOnce() -> Result<Compiled>,
) -> Result<Compiled> {
    let key = key(compiler, compilation);
    let path = folder.join(&key).with_extension(EXTENSION);
    if let Some(compiled) = read(&path) {
        return Ok(compiled);
    }
    // Lock files are never deleted, so there are only 256.
    let turn = Turn::take(folder, &key[..2]);
    if let Some(compiled) = read(&path) {
        return Ok(compiled);
    }
    let compiled = compile()?;
    if let Some(binary) = &compiled.binary {
        let written = turn.and_then(|turn| write(&turn, &path, &compiled.log, binary));
        let written = written.and_then(|()| evict(folder, MOST_BYTES));
        log_failure(
            written.map_err(|error| format!("cannot cache kernels in {}: {error}", folder.display())),
        );
    }
    Ok(compiled)
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicU32, Ordering};
    use std::time::Duration;

    use super::*;
    use crate::KernelSource;

    #[derive(Default)]
    struct Compiler(AtomicU32);

    impl Compiler {
        /// Returns the number of compilations so far.
        fn get(&self, folder: &Path, compiler: &str, source: &KernelSource) -> u32 {
            let binary = Some(format!("{compiler} {source:?}").into_bytes());
            let compiled = get_or_compile(folder, compiler, &source.0, || {
                self.0.fetch_add(1, Ordering::SeqCst);
                std::thread::sleep(Duration::from_millis(10));
                Ok(Compiled { binary: binary.clone(), log: "a warning".to_owned() })
            });
            assert_eq!(
                compiled.map(|compiled| (compiled.binary, compiled.log)).unwrap(),
                (binary, "a warning".into())
            );
            self.0.load(Ordering::SeqCst)
        }
    }

    #[test]
    fn any_change_to_the_inputs_compiles_again() {
        let (folder, compiler, source) =
            (tempfile::tempdir().unwrap(), Compiler::default(), KernelSource::new("a", "b"));
        let changed =
            [KernelSource::new("ab", ""), source.clone().define("N", 1), source.clone().header("-DN=1", "")];
        for (count, source) in (1..).zip([&source].into_iter().chain(&changed)) {
            assert_eq!([(); 2].map(|()| compiler.get(folder.path(), "one", source)), [count; 2]);
        }
        assert_eq!(compiler.get(folder.path(), "another", &source), 5);
    }

    #[test]
    fn a_damaged_entry_or_folder_only_costs_a_compilation() {
        let (folder, compiler, source) =
            (tempfile::tempdir().unwrap(), Compiler::default(), KernelSource::new("a", "b"));
        compiler.get(folder.path(), "one", &source);
        let path = files::list(folder.path(), EXTENSION).unwrap().remove(0).0;
        let whole = fs::read(&path).unwrap();
        let flipped = [&whole[..whole.len() - 1], b"?"].concat();
        for (count, damaged) in (2..).zip([&whole[..0], &whole[..36], &whole[..whole.len() / 2], &flipped]) {
            fs::write(&path, damaged).unwrap();
            assert_eq!([(); 2].map(|()| compiler.get(folder.path(), "one", &source)), [count; 2]);
        }
        assert_eq!(compiler.get(&path.join("below a file"), "one", &source), 6);
    }

    #[test]
    fn the_entries_unused_the_longest_go_first() {
        let (folder, compiler, source) =
            (tempfile::tempdir().unwrap(), Compiler::default(), KernelSource::new("a", "b"));
        ["one", "two", "six", "one"]
            .into_iter()
            .for_each(|name| _ = compiler.get(folder.path(), name, &source));
        evict(folder.path(), 2 * files::list(folder.path(), EXTENSION).unwrap()[0].1.len()).unwrap();
        assert_eq!(["one", "six", "two"].map(|name| compiler.get(folder.path(), name, &source)), [3, 3, 4]);
    }
}
