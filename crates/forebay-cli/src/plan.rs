//! `forebay plan`

use std::borrow::Cow;
use std::io::BufRead;
use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, ensure};
use forebay_heap::{Effort, Lifetime, Placement, PlanError, plan};
use forebay_trace::csv_file::CsvFile;
use forebay_trace::input;
use forebay_trace::text::parse_number;
use serde::Serialize;

use crate::report::Report;

const MOST_FILE_BYTES: u64 = 256 << 20;

#[derive(clap::Args)]
pub struct Options {
    /// A CSV file with the columns id, lower, upper and size. A buffer is live from lower until just
    /// before upper
    file: PathBuf,
    /// Make every offset a multiple of this power of two
    #[arg(long, value_name = "BYTES", default_value_t = 1, value_parser = parse_alignment)]
    alignment: u64,
}

fn parse_alignment(text: &str) -> Result<u64, &'static str> {
    text.parse()
        .ok()
        .filter(|bytes: &u64| bytes.is_power_of_two())
        .ok_or("expected a power of two, such as 256")
}

#[derive(Serialize)]
pub struct Plan {
    peak_live_bytes: u64,
    planned_bytes: u64,
    rows: Vec<Row>,
}

#[derive(Serialize)]
struct Row {
    id: String,
    lower: u64,
    upper: u64,
    size: u64,
    offset: u64,
}

pub fn run(options: &Options) -> Result<Plan> {
    let read = || {
        let (file, _) = input::open(&options.file, MOST_FILE_BYTES)?;
        plan_file(input::bounded(file, MOST_FILE_BYTES), options.alignment)
    };
    read().with_context(|| format!("cannot plan {}", options.file.display()))
}

fn plan_file(bytes: impl BufRead, alignment: u64) -> Result<Plan> {
    let (mut ids, mut lines, mut buffers) = (Vec::new(), Vec::new(), Vec::new());
    let mut add = |[id, lower, upper, size]: [&str; 4]| {
        ensure!(buffers.len() < Placement::MOST_BUFFERS, "over the limit of {} buffers", buffers.len());
        buffers.push(Lifetime {
            lower: parse_number("lower", lower)?,
            upper: parse_number("upper", upper)?,
            bytes: parse_number("size", size)?,
        });
        ids.push(id.to_owned());
        Ok(())
    };
    let mut file = CsvFile::new(bytes, ["id", "lower", "upper", "size"], 4)?;
    while let Some(row) = file.next_row()? {
        row.cells.and_then(&mut add).context(row.line)?;
        lines.push(row.line);
    }
    if let Some((id, line)) = ids.last().zip(lines.last()) {
        ensure!(!ends_with_totals(id, &buffers), "{line}: {id:?} sums the rows above; delete or rename it");
    }
    let Placement { offsets, planned_bytes, peak_live_bytes } = plan(&buffers, alignment, Effort::Thorough)
        .map_err(|error| match error {
        PlanError::EndsBeforeStart { index, lower, upper } => {
            anyhow!("{}: lower {lower} is above upper {upper}", lines[index])
        }
        PlanError::SizesOverflow { index } => {
            anyhow!("{}: the size {} takes the sum of sizes past 64 bits", lines[index], buffers[index].bytes)
        }
        other => other.into(),
    })?;
    let row =
        |((id, Lifetime { lower, upper, bytes }), offset)| Row { id, lower, upper, size: bytes, offset };
    Ok(Plan {
        peak_live_bytes,
        planned_bytes,
        rows: ids.into_iter().zip(buffers).zip(offsets).map(row).collect(),
    })
}

/// A spreadsheet's row of totals would pass for one more buffer.
fn ends_with_totals(last_id: &str, buffers: &[Lifetime]) -> bool {
    let [above @ .., last] = buffers else { return false };
    let is_sum = |cell: fn(&Lifetime) -> u64| {
        above.iter().map(|buffer| u128::from(cell(buffer))).sum::<u128>() == cell(last).into()
    };
    last_id.trim().eq_ignore_ascii_case("total")
        && above.len() > 1
        && is_sum(|buffer| buffer.lower)
        && is_sum(|buffer| buffer.upper)
        && is_sum(|buffer| buffer.bytes)
}

/// Puts an apostrophe before an id that a spreadsheet would run. One that already has such
/// apostrophes gets another, so that two ids never become the same.
fn defused(id: &str) -> Cow<'_, str> {
    let bare = id.trim_start_matches(|first: char| first == '\'' || first.is_whitespace());
    if bare.starts_with(['=', '+', '-', '@']) { format!("'{id}").into() } else { id.into() }
}

impl Plan {
    fn csv(&self) -> Result<String> {
        let mut writer = csv::Writer::from_writer(Vec::new());
        writer.write_record(["id", "lower", "upper", "size", "offset"])?;
        for Row { id, lower, upper, size, offset } in &self.rows {
            writer.serialize((defused(id), lower, upper, size, offset))?;
        }
        Ok(String::from_utf8(writer.into_inner()?)?)
    }
}

impl Report for Plan {
    fn text(&self) -> String {
        self.csv().expect("rows of text and numbers can be written to memory")
    }
}
