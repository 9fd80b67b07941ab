//! Reading CSV files whose columns are found by name, with errors that name their line.

use std::fmt;
use std::io::BufRead;

use anyhow::{Context, Result, anyhow, bail, ensure};
use bytesize::ByteSize;
use csv_core::ReadRecordResult;

use crate::text::excerpt;

pub(crate) const MOST_LINE_BYTES: usize = 1 << 20;
/// As many as a spreadsheet has.
const MOST_COLUMNS: usize = 16_384;

/// Where a row begins, from 1.
#[derive(Clone, Copy)]
pub struct Line(pub u32);

impl fmt::Display for Line {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "line {}", self.0)
    }
}

/// A row that is not blank.
pub struct Row<'a, const N: usize> {
    /// Where it begins.
    pub line: Line,
    /// Whether a line end follows it. Only the last row can lack one.
    pub is_ended: bool,
    /// The cells of the chosen columns, untrimmed, or what is wrong with the row.
    pub cells: Result<[&'a str; N]>,
}

/// The rows under a header, one at a time.
pub struct CsvFile<R, const N: usize> {
    records: Records<R>,
    columns: [Option<usize>; N],
    width: usize,
}

impl<R: BufRead, const N: usize> CsvFile<R, N> {
    /// Finds the columns `names`, of which the first `required` must be there. The others may read as empty.
    pub fn new(bytes: R, names: [&str; N], required: usize) -> Result<Self> {
        let (mut records, expected) = (Records::new(bytes), names[..required].join(","));
        ensure!(records.advance()?, "line 1: the file is empty; expected the columns {expected}");
        let find = || {
            let header = records.cells()?;
            let header: Vec<_> = (0..records.count).map(header).collect();
            let mut columns = [None; N];
            for (index, name) in names.into_iter().enumerate() {
                let mut matches =
                    (0..header.len()).filter(|&at| header[at].trim().eq_ignore_ascii_case(name));
                columns[index] = matches.next();
                ensure!(
                    columns[index].is_some() || index >= required,
                    "no column {name} in {}; the first row must be a comma-separated header with {expected}{}",
                    excerpt(&header.join(",")),
                    likely_cause(&header, &names)
                );
                ensure!(matches.next().is_none(), "two columns are named {name}");
            }
            Ok(columns)
        };
        Ok(Self { columns: find().context(records.line)?, width: records.filled, records })
    }

    /// `None` at the end.
    pub fn next_row(&mut self) -> Result<Option<Row<'_, N>>> {
        if !self.records.advance()? {
            return Ok(None);
        }
        let Self { records, columns, width } = &*self;
        let cells = records.cells().and_then(|cell| {
            let has_all = records.filled <= *width && columns.iter().all(|&at| at < Some(records.count));
            ensure!(has_all, "{} fields where the header has {width}", records.filled);
            Ok(columns.map(|column| column.map_or("", &cell)))
        });
        Ok(Some(Row { line: records.line, is_ended: records.is_ended, cells }))
    }
}

/// Of a header that lacks one of `names`, as the end of a message.
fn likely_cause(header: &[&str], names: &[&str]) -> &'static str {
    let is_name =
        |cell: &str| names.iter().any(|name| cell.trim().trim_matches('"').eq_ignore_ascii_case(name));
    let has_names_between = |separator| header.iter().flat_map(|cell| cell.split(separator)).any(is_name);
    if header.iter().copied().any(is_name) {
        ""
    } else if has_names_between(';') {
        ", but this one has semicolons"
    } else if has_names_between('\t') {
        ", but this one has tabs"
    } else {
        ", with no title row above it"
    }
}

/// Drives the parser within fixed buffers. It counts lines itself: the parser's count is off after a CR.
struct Records<R> {
    bytes: R,
    parser: csv_core::Reader,
    lines: LineCounter,
    /// The latest record's cells, end to end.
    text: Vec<u8>,
    /// Where each cell begins in `text`, and where the last ends.
    bounds: Vec<usize>,
    count: usize,
    /// Spreadsheets pad rows with empty cells, which this leaves out.
    filled: usize,
    line: Line,
    is_ended: bool,
}

#[derive(Default)]
struct LineCounter {
    ended: u32,
    last_byte: u8,
}

impl LineCounter {
    fn pass(&mut self, bytes: &[u8]) {
        for &byte in bytes {
            let ends_line = byte == b'\r' || (byte == b'\n' && self.last_byte != b'\r');
            *self = Self { ended: self.ended.saturating_add(ends_line.into()), last_byte: byte };
        }
    }
}

fn is_line_end(byte: &u8) -> bool {
    matches!(byte, b'\r' | b'\n')
}

impl<R: BufRead> Records<R> {
    fn new(bytes: R) -> Self {
        Self {
            bytes,
            parser: csv_core::Reader::new(),
            lines: LineCounter::default(),
            text: vec![0; MOST_LINE_BYTES],
            bounds: vec![0; MOST_COLUMNS + 1],
            count: 0,
            filled: 0,
            line: Line(1),
            is_ended: true,
        }
    }

    /// Moves to the next record that is not blank, if there is one.
    fn advance(&mut self) -> Result<bool> {
        while self.skip_line_ends()? && self.parse()? {
            let is_filled =
                |&at: &usize| !self.text[self.bounds[at]..self.bounds[at + 1]].trim_ascii().is_empty();
            if let Some(last) = (0..self.count).rfind(is_filled) {
                self.filled = last + 1;
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Whether anything follows them.
    fn skip_line_ends(&mut self) -> Result<bool> {
        loop {
            let input = self.bytes.fill_buf()?;
            let count = input.iter().take_while(|byte| is_line_end(byte)).count();
            if count == 0 {
                return Ok(!input.is_empty());
            }
            self.lines.pass(&input[..count]);
            self.bytes.consume(count);
        }
    }

    fn parse(&mut self) -> Result<bool> {
        let (line, mut length, mut quotes) = (Line(self.lines.ended.saturating_add(1)), 0, 0);
        (self.line, self.count) = (line, 0);
        loop {
            let input = self.bytes.fill_buf()?;
            let (result, read, written, cells) =
                self.parser.read_record(input, &mut self.text[length..], &mut self.bounds[1 + self.count..]);
            let raw = &input[..read];
            // A whole record that lost only its separators had no quotes, and so is one line.
            if result == ReadRecordResult::Record
                && length + self.count + quotes == 0
                && read == written + cells
            {
                self.lines.pass(&raw[read.saturating_sub(2)..]);
            } else {
                self.lines.pass(raw);
                quotes += raw.iter().filter(|&&byte| byte == b'"').count();
            }
            (length, self.count, self.is_ended) = (length + written, self.count + cells, !input.is_empty());
            self.bytes.consume(read);
            match result {
                ReadRecordResult::InputEmpty => {}
                ReadRecordResult::End => return Ok(false),
                ReadRecordResult::Record => {
                    // The parser lets an open quote swallow the rows after it.
                    let is_open = quotes % 2 == 1 && self.text[..length].iter().any(is_line_end);
                    ensure!(!is_open, "{line}: a quote is never closed");
                    return Ok(true);
                }
                ReadRecordResult::OutputFull => {
                    let limit = ByteSize(MOST_LINE_BYTES as u64);
                    bail!("{line}: the row is over the limit of {limit}, or a quote is never closed")
                }
                ReadRecordResult::OutputEndsFull => bail!("{line}: over the limit of {MOST_COLUMNS} columns"),
            }
        }
    }

    /// The latest record's cells, by number.
    fn cells<'a>(&'a self) -> Result<impl Fn(usize) -> &'a str> {
        let bounds = &self.bounds[..=self.count];
        let text = str::from_utf8(&self.text[..bounds[self.count]])
            .ok()
            .filter(|text| bounds.iter().all(|&at| text.is_char_boundary(at)))
            .ok_or_else(|| anyhow!("the text is not UTF-8"))?;
        Ok(move |at: usize| &text[bounds[at]..bounds[at + 1]])
    }
}
