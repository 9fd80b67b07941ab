//! The CSV form that RMM logs, `Thread,Time,Action,Pointer,Size,Stream`, to which Forebay adds `Name,Pool`.

use std::io::BufRead;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};

use crate::csv_file::{CsvFile, Line, Row};
use crate::ledger::{Action, Block, Ledger};
use crate::text::{excerpt, parse_number, parse_pointer};
use crate::{Format, Trace};

const HEADER: [&str; 6] = ["Thread", "Time", "Action", "Pointer", "Size", "Stream"];
const ACTIONS: [(&str, Action); 3] =
    [("allocate", Action::Allocate), ("free", Action::Free), ("allocate failure", Action::Fail)];

/// Rows count in file order, whatever their thread and time.
pub(super) fn read(bytes: impl BufRead) -> Result<Ledger> {
    let mut file = CsvFile::new(bytes, ["Action", "Pointer", "Size", "Stream", "Name", "Pool"], 4)?;
    let mut ledger = Ledger::new(Format::Csv);
    while let Some(Row { line, is_ended, cells }) = file.next_row()? {
        match cells.and_then(|cells| add_row(&mut ledger, line, is_ended, cells)) {
            Err(_) if !is_ended => ledger.note_cut_off(line.0),
            added => added.context(line)?,
        }
    }
    Ok(ledger)
}

fn add_row(ledger: &mut Ledger, line: Line, is_ended: bool, cells: [&str; 6]) -> Result<()> {
    let [action, pointer, size, stream, name, pool] = cells;
    let Some(&(_, action)) = ACTIONS.iter().find(|(word, _)| word.eq_ignore_ascii_case(action.trim_ascii()))
    else {
        bail!("the action {} is not allocate, free or allocate failure", excerpt(action.trim()));
    };
    let (stream, pool) = (parse_pointer("stream", stream.trim_ascii())?, unguarded(pool.trim_ascii()));
    ensure!(is_ended || ends_as_earlier_rows_do(ledger, stream, pool), "the row is cut off");
    let block = Block {
        place: line.0,
        bytes: parse_number("size", size)?,
        pointer: parse_pointer("pointer", pointer.trim_ascii())?,
        stream,
        name: ledger.names.number(unguarded(name.trim_start_matches(' ')))?,
        pool: ledger.pool(pool)?,
    };
    match action {
        Action::Allocate => ledger.allocate(block),
        Action::Free => ledger.free(block),
        _ => ledger.push(action, block).map(drop),
    }
}

/// Editors drop the last line end from whole rows, while a cut leaves the start of a stream or a pool.
fn ends_as_earlier_rows_do(ledger: &Ledger, stream: u64, pool: &str) -> bool {
    let is_start =
        ledger.pools.texts().iter().any(|known| known.len() > pool.len() && known.starts_with(pool));
    let is_known = if pool.is_empty() {
        ledger.streams.contains_key(&stream)
    } else {
        ledger.pools.find(pool).is_some()
    };
    ledger.events.is_empty() || (is_known && !is_start)
}

/// Removes the apostrophe that keeps a spreadsheet from running a name.
fn unguarded(cell: &str) -> &str {
    cell.strip_prefix('\'')
        .filter(|name| name.starts_with(['=', '+', '-', '@', '\'', '\t', '\r']))
        .unwrap_or(cell)
}

/// Writes a trace as RMM would have logged it.
pub fn write_csv(path: &Path, trace: &Trace) -> Result<()> {
    let mut writer =
        csv::Writer::from_path(path).with_context(|| format!("cannot write {}", path.display()))?;
    writer.write_record(HEADER)?;
    for step in &trace.steps {
        let action = if step.allocates { "allocate" } else { "free" };
        let (pointer, stream) = (format!("{:#x}", u64::from(step.slot) + 1), format!("{:#x}", step.stream));
        writer.serialize((1, "00:00:00.000000", action, pointer, step.bytes, stream))?;
    }
    Ok(writer.flush()?)
}
