//! Traces in the CSV form that RMM logs: `Thread,Time,Action,Pointer,Size,Stream`.

use std::collections::HashMap;
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};

use super::{Trace, TraceBuilder};
use crate::csv_file::{self, Line, excerpt, parse_number};

const HEADER: [&str; 6] = ["Thread", "Time", "Action", "Pointer", "Size", "Stream"];
const MOST_STREAMS: usize = 4096;
const MOST_FILE_BYTES: u64 = 4 << 30;

struct Row<'a> {
    line: Line<'a>,
    allocates: bool,
    pointer: u64,
    bytes: u64,
    stream: u16,
}

/// Reads a trace. Rows count in file order, whatever their thread and time.
pub fn read_csv(path: &Path) -> Result<Trace> {
    let read = || pair_up(&parse(&csv_file::read(path, MOST_FILE_BYTES)?)?);
    read().with_context(|| format!("cannot read the trace {}", path.display()))
}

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

fn parse(file: &[u8]) -> Result<Vec<Row<'_>>> {
    let (mut rows, mut streams) = (Vec::new(), HashMap::new());
    csv_file::for_each_row(file, ["Action", "Pointer", "Size", "Stream"], |line, cells| {
        rows.extend(parse_row(line, cells.map(str::trim), &mut streams)?);
        Ok(())
    })?;
    Ok(rows)
}

/// `None` for a request that was refused.
fn parse_row<'a>(
    line: Line<'a>,
    [action, pointer, size, stream]: [&str; 4],
    streams: &mut HashMap<u64, u16>,
) -> Result<Option<Row<'a>>> {
    let allocates = match action.to_ascii_lowercase().as_str() {
        "allocate" => true,
        "free" => false,
        "allocate failure" => return Ok(None),
        _ => bail!("the action {} is not allocate, free or allocate failure", excerpt(action)),
    };
    let bytes = parse_number("size", size)?;
    let next = streams.len() as u16;
    let stream = *streams.entry(parse_pointer("stream", stream)?).or_insert(next);
    ensure!(streams.len() <= MOST_STREAMS, "more than {MOST_STREAMS} streams");
    Ok(Some(Row { line, allocates, pointer: parse_pointer("pointer", pointer)?, bytes, stream }))
}

/// Reads what C's `%p` prints.
fn parse_pointer(what: &str, text: &str) -> Result<u64> {
    let digits = if text == "(nil)" {
        "0"
    } else {
        text.strip_prefix("0x").or(text.strip_prefix("0X")).unwrap_or(text)
    };
    u64::from_str_radix(digits, 16)
        .map_err(|_| anyhow!("the {what} {} is not a hexadecimal address", excerpt(text)))
}

/// Matches each free with its allocation.
fn pair_up(rows: &[Row<'_>]) -> Result<Trace> {
    let mut builder = TraceBuilder::default();
    // For each pointer: its last row, and its slot while it is live.
    let mut pointers: HashMap<u64, (&Row<'_>, Option<u32>)> = HashMap::new();
    // A log can begin after its program has, so a pointer that is first seen being freed was live.
    for row in rows.iter().filter(|row| row.bytes > 0) {
        pointers
            .entry(row.pointer)
            .or_insert_with(|| (row, (!row.allocates).then(|| builder.allocate(row.bytes, row.stream))));
    }
    for row in rows {
        let Row { line, pointer, bytes, stream, .. } = *row;
        // Empty blocks can all have one pointer, so they cannot be matched, and need not be.
        let Some((last, slot)) = pointers.get_mut(&pointer).filter(|_| bytes > 0) else {
            if row.allocates {
                let slot = builder.allocate(0, stream);
                builder.free(slot, None);
            }
            continue;
        };
        *slot = match (row.allocates, *slot) {
            (true, None) => Some(builder.allocate(bytes, stream)),
            (true, Some(_)) => {
                bail!("{line}: {pointer:#x} is allocated again while live since {}", last.line)
            }
            (false, None) => bail!("{line}: {pointer:#x} was already freed on {}", last.line),
            (false, Some(slot)) => {
                ensure!(
                    bytes == last.bytes,
                    "{line}: frees {bytes} bytes, but {} allocated {}",
                    last.line,
                    last.bytes
                );
                builder.free(slot, Some(stream));
                None
            }
        };
        *last = row;
    }
    Ok(builder.finish())
}
