//! Traces in the CSV form that RMM logs: `Thread,Time,Action,Pointer,Size,Stream`.

use std::collections::HashMap;
use std::fmt;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use csv::{Position, ReaderBuilder, StringRecord, Trim};

use super::{Trace, TraceBuilder};

const HEADER: [&str; 6] = ["Thread", "Time", "Action", "Pointer", "Size", "Stream"];
const MOST_STREAMS: usize = 4096;
const MOST_FILE_BYTES: u64 = 4 << 30;

/// Where a record begins. Its number is counted only if a message needs it, and not by the parser,
/// whose count is off after empty lines and CRLF.
#[derive(Clone, Copy)]
struct Line<'a> {
    file: &'a [u8],
    offset: usize,
}

impl<'a> Line<'a> {
    fn at(file: &'a [u8], position: Option<&Position>) -> Self {
        Self { file, offset: position.map_or(0, Position::byte) as usize }
    }
}

impl fmt::Display for Line<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let start =
            self.offset + self.file[self.offset..].iter().take_while(|byte| b"\r\n".contains(byte)).count();
        let ends_line =
            |&at: &usize| b"\r\n".contains(&self.file[at]) && !self.file[at..].starts_with(b"\r\n");
        write!(f, "line {}", 1 + (0..start).filter(ends_line).count())
    }
}

struct Row<'a> {
    line: Line<'a>,
    allocates: bool,
    pointer: u64,
    bytes: u64,
    stream: u16,
}

/// Reads a trace. Rows count in file order, whatever their thread and time.
pub fn read_csv(path: &Path) -> Result<Trace> {
    let read = || {
        let (file, mut bytes) = (File::open(path)?, Vec::new());
        let is_short = file.metadata()?.len() < MOST_FILE_BYTES
            && (file.take(MOST_FILE_BYTES).read_to_end(&mut bytes)? as u64) < MOST_FILE_BYTES;
        ensure!(is_short, "it is over the limit of {} GiB", MOST_FILE_BYTES >> 30);
        pair_up(&parse(&bytes)?)
    };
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
    let reader = ReaderBuilder::new().has_headers(false).flexible(true).trim(Trim::All).from_reader(file);
    let mut records = reader
        .into_records()
        .filter(|record| !record.as_ref().is_ok_and(|cells| cells.as_slice().is_empty()));
    let line = |record: &StringRecord| Line::at(file, record.position());
    let not_text = |error: csv::Error| anyhow!("{}: the text is not UTF-8", Line::at(file, error.position()));

    let header = records
        .next()
        .with_context(|| format!("line 1: the file is empty; expected {}", HEADER.join(",")))?;
    let header = header.map_err(not_text)?;
    let column = |name: &str| {
        header.iter().position(|cell| cell.eq_ignore_ascii_case(name)).with_context(|| {
            let found = excerpt(&header.iter().collect::<Vec<_>>().join(","));
            format!(
                "{}: no column {name} in {found}; expected the comma-separated header {}",
                line(&header),
                HEADER.join(",")
            )
        })
    };
    let columns = [column("Action")?, column("Pointer")?, column("Size")?, column("Stream")?];

    let (mut rows, mut streams) = (Vec::new(), HashMap::new());
    for record in records {
        let record = record.map_err(not_text)?;
        let line = line(&record);
        rows.extend(
            parse_row(line, &record, header.len(), columns, &mut streams)
                .with_context(|| line.to_string())?,
        );
    }
    Ok(rows)
}

/// `None` for a request that was refused.
fn parse_row<'a>(
    line: Line<'a>,
    record: &StringRecord,
    width: usize,
    columns: [usize; 4],
    streams: &mut HashMap<u64, u16>,
) -> Result<Option<Row<'a>>> {
    let filled = record.len() - record.iter().rev().take_while(|cell| cell.is_empty()).count();
    let has_all = filled <= width && columns.iter().all(|&column| column < filled);
    ensure!(has_all, "{filled} fields where the header has {width}");
    let [action, pointer, size, stream] = columns.map(|column| &record[column]);
    let allocates = match action.to_ascii_lowercase().as_str() {
        "allocate" => true,
        "free" => false,
        "allocate failure" => return Ok(None),
        _ => bail!("the action {} is not allocate, free or allocate failure", excerpt(action)),
    };
    let bytes = size
        .parse()
        .map_err(|_| anyhow!("the size {} is not a whole number of bytes below 2^64", excerpt(size)))?;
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

/// Quoted, escaped, and short enough for a message.
fn excerpt(text: &str) -> String {
    format!("{:?}", text.chars().take(80).collect::<String>())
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
