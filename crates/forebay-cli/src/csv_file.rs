//! Reading CSV files whose columns are found by name, with errors that name their line.

use std::fmt;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use bytesize::ByteSize;
use csv::{Position, ReaderBuilder, StringRecord};

/// Where a record begins. Its number is counted only if a message needs it, and not by the parser,
/// whose count is off after empty lines and CRLF.
#[derive(Clone, Copy)]
pub struct Line<'a> {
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

/// The whole of a file that is shorter than `limit`. A pipe has no length, so the read is bounded too.
pub fn read(path: &Path, limit: u64) -> Result<Vec<u8>> {
    let (file, mut bytes) = (File::open(path)?, Vec::new());
    let is_short =
        file.metadata()?.len() < limit && (file.take(limit).read_to_end(&mut bytes)? as u64) < limit;
    ensure!(is_short, "it is over the limit of {}", ByteSize(limit));
    Ok(bytes)
}

/// Gives `visit` each row's cells in the columns `names`, untrimmed. Its errors get the row's line.
pub fn for_each_row<'a, const N: usize>(
    file: &'a [u8],
    names: [&str; N],
    mut visit: impl FnMut(Line<'a>, [&str; N]) -> Result<()>,
) -> Result<()> {
    let mut reader = ReaderBuilder::new().has_headers(false).flexible(true).from_reader(file);
    let mut next_filled = |record: &mut StringRecord| -> Result<Option<Line<'a>>> {
        let not_text =
            |error: csv::Error| anyhow!("{}: the text is not UTF-8", Line::at(file, error.position()));
        while reader.read_record(record).map_err(not_text)? {
            let line = Line::at(file, record.position());
            // The parser lets an open quote swallow the rows after it.
            let raw = &file[line.offset..reader.position().byte() as usize];
            let is_open = record.as_slice().contains(['\r', '\n'])
                && raw.iter().filter(|&&byte| byte == b'"').count() % 2 == 1;
            ensure!(!is_open, "{line}: a quote is never closed");
            if filled_cells(record) > 0 {
                return Ok(Some(line));
            }
        }
        Ok(None)
    };

    let mut record = StringRecord::new();
    let line = next_filled(&mut record)?
        .with_context(|| format!("line 1: the file is empty; expected the columns {}", names.join(",")))?;
    let (columns, width) = (find_columns(&record, names).context(line.to_string())?, filled_cells(&record));
    while let Some(line) = next_filled(&mut record)? {
        let filled = filled_cells(&record);
        let has_all = filled <= width && columns.iter().all(|&column| column < record.len());
        ensure!(has_all, "{line}: {filled} fields where the header has {width}");
        visit(line, columns.map(|column| &record[column])).with_context(|| line.to_string())?;
    }
    Ok(())
}

/// Spreadsheets pad rows with empty cells, which do not count.
fn filled_cells(record: &StringRecord) -> usize {
    record.len() - record.iter().rev().take_while(|cell| cell.trim().is_empty()).count()
}

fn find_columns<const N: usize>(header: &StringRecord, names: [&str; N]) -> Result<[usize; N]> {
    let mut columns = [0; N];
    for (column, name) in columns.iter_mut().zip(names) {
        let mut matches = (0..header.len()).filter(|&at| header[at].trim().eq_ignore_ascii_case(name));
        *column = matches.next().with_context(|| {
            let found = excerpt(&header.iter().collect::<Vec<_>>().join(","));
            format!(
                "no column {name} in {found}; the first row must be a comma-separated header with {}",
                names.join(",")
            )
        })?;
        ensure!(matches.next().is_none(), "two columns are named {name}");
    }
    Ok(columns)
}

pub fn parse_number(what: &str, cell: &str) -> Result<u64> {
    let refusal =
        |_| anyhow!("the {what} {} is not a whole number in plain digits below 2^64", excerpt(cell));
    cell.trim().parse().map_err(refusal)
}

/// Quoted, escaped, and short enough for a message.
pub fn excerpt(text: &str) -> String {
    format!("{:?}", text.chars().take(80).collect::<String>())
}
