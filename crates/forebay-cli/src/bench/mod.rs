//! `forebay bench`

mod arena;
mod batches;
mod copies;
mod cuda_peers;
mod extremes;
mod launch;
mod loads;
mod native;
mod permutations;
mod pipeline;
mod pool;
mod timing;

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
    /// Time only the transfer and pipeline cases whose names contain this, or any of several separated by |
    #[arg(long, value_name = "TEXT")]
    only: Option<String>,
    /// Write the pool loads and the batches into this folder as CSV, for other programs, and time nothing
    #[arg(long, value_name = "FOLDER")]
    export_loads: Option<PathBuf>,
}

#[derive(Clone, Copy, Serialize, ValueEnum)]
#[serde(rename_all = "lowercase")]
enum Group {
    /// Allocating and freeing
    Pool,
    /// The slowest allocations, freeing on another thread, 1,000 streams and a million blocks
    Extremes,
    /// Uploads, downloads, pinning, batches and permutations
    Transfer,
    /// Launches and replays
    Launch,
    /// Arenas, and three overlapping stages
    Pipeline,
}

#[derive(Serialize)]
pub struct Row {
    group: Group,
    case: String,
    unit: &'static str,
    forebay: f64,
    baseline: f64,
    baseline_name: String,
    /// Above one, Forebay is the faster. A count has none.
    speedup: Option<f64>,
}

impl Row {
    fn of_times(
        group: Group,
        case: &str,
        unit: &'static str,
        forebay: f64,
        baseline: f64,
        baseline_name: &str,
    ) -> Self {
        Self {
            group,
            case: case.to_owned(),
            unit,
            forebay,
            baseline,
            baseline_name: baseline_name.to_owned(),
            speedup: Some(baseline / forebay),
        }
    }

    /// From Forebay's seconds and the baseline's.
    fn of_latency(case: &str, [forebay, baseline]: [f64; 2], baseline_name: &str) -> Self {
        Self::of_times(Group::Transfer, case, "us", forebay * 1e6, baseline * 1e6, baseline_name)
    }

    fn of_bandwidth(case: &str, bytes: usize, seconds: [f64; 2], baseline_name: &str) -> Self {
        let [forebay, baseline] = seconds.map(|seconds| bytes as f64 / seconds / 1e9);
        Self { unit: "GB/s", forebay, baseline, ..Self::of_latency(case, seconds, baseline_name) }
    }
}

/// Says which cases to run.
type Filter<'a> = &'a dyn Fn(&str) -> bool;

fn call_name(device: &Device, cuda: &'static str, host: &'static str) -> &'static str {
    match device.name().split(':').next() {
        Some("cuda") => cuda,
        Some("host") => host,
        _ => "the back end's own call",
    }
}

pub fn run(device: &Device, options: &Options) -> Result<Vec<Row>> {
    if let Some(folder) = &options.export_loads {
        return loads::export(folder).and_then(|()| batches::export_loads(folder)).map(|()| Vec::new());
    }
    let is_wanted =
        |case: &str| options.only.as_ref().is_none_or(|text| text.split('|').any(|text| case.contains(text)));
    let mut rows = Vec::new();
    for group in options.group.as_ref().map_or(Group::value_variants(), std::slice::from_ref) {
        rows.extend(match group {
            Group::Pool => pool::run(device)?,
            Group::Extremes => extremes::run(device)?,
            Group::Launch => launch::run(device)?,
            Group::Pipeline => {
                let arena = if is_wanted("arena") { arena::run(device)? } else { Vec::new() };
                arena.into_iter().chain(pipeline::run(device, &is_wanted)?).collect()
            }
            Group::Transfer => {
                let parts = [
                    copies::run(device, &is_wanted)?,
                    batches::run(device, &is_wanted)?,
                    permutations::run(device, &is_wanted)?,
                ];
                parts.into_iter().flatten().collect()
            }
        });
    }
    anyhow::ensure!(!rows.is_empty(), "no case matches {:?}", options.only.as_deref().unwrap_or_default());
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
                row.speedup.map_or_else(String::new, |speedup| format!("{speedup:.2}x")),
            ]
        });
        table([header].into_iter().chain(rows))
    }
}
