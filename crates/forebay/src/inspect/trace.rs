//! The process's trace. Each row is handed to the system as it happens, so a killed program loses none.

use std::cell::Cell;
use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::{SystemTime, UNIX_EPOCH};

use parking_lot::Mutex;

use super::report::all_pools;
use super::{Inspector, announce};
use crate::process::Generation;
use crate::slots::Slot;
use crate::{Error, Result};

const HEADER: &str = "Thread,Time,Action,Pointer,Size,Stream,Name,Pool\n";
/// A spreadsheet would run a cell that begins with one of these, or drop the apostrophe.
const ESCAPED: [char; 7] = ['=', '+', '-', '@', '\'', '\t', '\r'];

static IS_ON: AtomicBool = AtomicBool::new(false);
static RECORDER: Mutex<Option<Recorder>> = Mutex::new(None);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Action {
    Allocate,
    Free,
    Failure,
}

#[derive(Clone, Copy)]
pub(super) struct Row {
    pub(super) action: Action,
    pub(super) address: u64,
    pub(super) bytes: u64,
    pub(super) slot: Slot,
}

struct Recorder {
    path: PathBuf,
    generation: Generation,
    /// The first failure takes its place.
    file: io::Result<File>,
    /// By the inspector's id.
    labels: HashMap<u64, String>,
    uses_of_label: HashMap<String, u64>,
    /// The last row, its pool and its length, while it is an allocation with no name.
    nameless: Option<(Row, u64, usize)>,
}

/// Writes every allocation and free of every pool to a new CSV file, until [`stop_trace`] or the end of the process,
/// and returns the file's path. If `path` exists, the name gains the process's id.
pub fn start_trace(path: impl AsRef<Path>) -> Result<PathBuf> {
    const OPERATION: &str = "write the trace";
    let (wanted, generation) = (path.as_ref(), Generation::current());
    let path = {
        let mut recorder = RECORDER.lock();
        if let Some(running) = recorder.as_ref().filter(|running| running.generation == generation) {
            return Err(Error::file(
                OPERATION,
                wanted,
                format!("one is going to {}", running.path.display()),
            ));
        }
        let (path, file) = create(wanted).map_err(|error| Error::file(OPERATION, wanted, error))?;
        let (labels, uses_of_label) = Default::default();
        *recorder = Some(Recorder {
            path: path.clone(),
            generation,
            file: Ok(file),
            labels,
            uses_of_label,
            nameless: None,
        });
        IS_ON.store(true, SeqCst);
        path
    };
    all_pools().iter().for_each(|pool| pool.refresh_watch());
    Ok(path)
}

/// Ends the trace, if there is one. It fails if some rows could not be written.
pub fn stop_trace() -> Result<()> {
    let stopped = {
        let mut recorder = RECORDER.lock();
        IS_ON.store(false, SeqCst);
        recorder.take()
    };
    all_pools().iter().for_each(|pool| pool.refresh_watch());
    stopped.map_or(Ok(()), |Recorder { file, path, .. }| {
        file.map(drop).map_err(|error| Error::file("finish the trace", &path, error))
    })
}

fn create(wanted: &Path) -> io::Result<(PathBuf, File)> {
    if wanted.is_dir() {
        return Err(io::ErrorKind::IsADirectory.into());
    }
    let (mut path, mut stem) = (wanted.to_owned(), wanted.file_stem().unwrap_or_default().to_owned());
    stem.push(format!("-{}", std::process::id()));
    for attempt in 1.. {
        match File::create_new(&path) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
            created => {
                return created.and_then(|mut file| file.write_all(HEADER.as_bytes()).map(|()| (path, file)));
            }
        }
        let mut name = stem.clone();
        if attempt > 1 {
            name.push(format!("-{attempt}"));
        }
        path = wanted.with_file_name(name);
        path.add_extension(wanted.extension().unwrap_or_default());
    }
    unreachable!("numbers do not run out")
}

pub(super) fn is_on() -> bool {
    IS_ON.load(SeqCst)
}

pub(super) fn write(pool: &Inspector, row: Row, name: &str) {
    with_recorder(|recorder| recorder.write(pool, row, name, 0));
}

/// A block is named after it is allocated, so its row is written again if it is still the last. Otherwise the name
/// is on the row of its free alone.
pub(super) fn add_name(pool: &Inspector, address: u64, name: &str) {
    with_recorder(|recorder| match recorder.nameless {
        Some((row, id, len)) if (id, row.address) == (pool.id, address) => {
            recorder.write(pool, row, name, len)
        }
        _ => {}
    });
}

fn with_recorder(action: impl FnOnce(&mut Recorder)) {
    if is_on()
        && let Some(recorder) = RECORDER.lock().as_mut().filter(|recorder| !recorder.generation.is_parent())
    {
        action(recorder);
    }
}

fn thread_number() -> u64 {
    static THREADS: AtomicU64 = AtomicU64::new(0);
    thread_local!(static NUMBER: Cell<u64> = const { Cell::new(0) });
    if NUMBER.get() == 0 {
        NUMBER.set(THREADS.fetch_add(1, Relaxed) + 1);
    }
    NUMBER.get()
}

fn as_text(cell: &str) -> String {
    if cell.starts_with(ESCAPED) { format!("'{cell}") } else { cell.to_owned() }
}

impl Recorder {
    /// The row takes the place of the file's last `replaced` bytes, and is no shorter.
    fn write(&mut self, pool: &Inspector, row: Row, name: &str, replaced: usize) {
        let Ok(file) = &mut self.file else { return };
        let label = self.labels.entry(pool.id).or_insert_with(|| {
            let label = as_text(&format!("{}/{}", pool.driver.name, pool.name));
            match self.uses_of_label.entry(label.clone()).and_modify(|uses| *uses += 1).or_insert(1) {
                1 => label,
                uses => format!("{label}#{uses}"),
            }
        });
        let written = line(row, name, label).and_then(|mut line| {
            if replaced > 0 {
                file.seek(SeekFrom::Current(-(replaced as i64)))?;
                // Another thread's number may be shorter.
                line.splice(..0, std::iter::repeat_n(b'0', replaced.saturating_sub(line.len())));
            }
            file.write_all(&line).map(|()| line.len())
        });
        match written {
            Ok(len) => {
                self.nameless =
                    (row.action == Action::Allocate && name.is_empty()).then_some((row, pool.id, len))
            }
            Err(error) => {
                announce(format_args!("the trace {} ends early: {error}", self.path.display()));
                self.file = Err(error);
            }
        }
    }
}

fn line(Row { action, address, bytes, slot }: Row, name: &str, pool: &str) -> io::Result<Vec<u8>> {
    let action = match action {
        Action::Allocate => "allocate",
        Action::Free => "free",
        Action::Failure => "allocate failure",
    };
    let (now, mut line) =
        (SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default(), Vec::with_capacity(128));
    let (hour, minute, second) = (now.as_secs() / 3600 % 24, now.as_secs() / 60 % 60, now.as_secs() % 60);
    write!(line, "{},{hour:02}:{minute:02}:{second:02}.{:06},", thread_number(), now.subsec_micros())?;
    write!(line, "{action},{address:#x},{bytes},{:#x},", slot + 1)?;
    let mut cells = csv::WriterBuilder::new().buffer_capacity(64).from_writer(line);
    cells.write_record([&as_text(name), pool])?;
    cells.into_inner().map_err(csv::IntoInnerError::into_error)
}
