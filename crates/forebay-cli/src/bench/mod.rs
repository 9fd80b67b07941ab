//! `forebay bench`

mod pool;

use std::path::PathBuf;

use anyhow::Result;
use clap::ValueEnum;
use forebay::Device;
use serde::Serialize;

use crate::report::{Report, table};

#[derive(clap::Args)]
pub struct Options {
    /// What to time. Default: everything
    group: Option<Group>,
    /// Write the pool group's loads into this folder as traces, and time nothing
    #[arg(long, value_name = "FOLDER")]
    export_loads: Option<PathBuf>,
}

#[derive(Clone, Copy, Serialize, ValueEnum)]
#[serde(rename_all = "lowercase")]
enum Group {
    /// Allocating and freeing
    Pool,
}

#[derive(Serialize)]
pub struct Row {
    group: Group,
    case: String,
    unit: &'static str,
    forebay: f64,
    baseline: f64,
    baseline_name: String,
    /// Above one, Forebay is the faster.
    speedup: f64,
}

pub fn run(device: &Device, options: &Options) -> Result<Vec<Row>> {
    if let Some(folder) = &options.export_loads {
        return pool::export_loads(folder).map(|()| Vec::new());
    }
    let mut rows = Vec::new();
    for group in options.group.as_ref().map_or(Group::value_variants(), std::slice::from_ref) {
        rows.extend(match group {
            Group::Pool => pool::run(device)?,
        });
    }
    Ok(rows)
}

impl Report for Vec<Row> {
    fn text(&self) -> String {
        let header = ["case", "unit", "Forebay", "baseline", "", "speed-up"].map(str::to_owned);
        let rows = self.iter().map(|row| {
            let [forebay, baseline] = [row.forebay, row.baseline].map(|value| format!("{value:.1}"));
            [
                row.case.clone(),
                row.unit.to_owned(),
                forebay,
                baseline,
                row.baseline_name.clone(),
                format!("{:.2}x", row.speedup),
            ]
        });
        table([header].into_iter().chain(rows))
    }
}
