//! `forebay selftest`

use std::time::Instant;

use anyhow::ensure;
use forebay::Device;
use forebay_conformance::Verdict;
use serde::Serialize;

use crate::report::{Report, table};

#[derive(clap::Args)]
pub struct Options {
    /// Run only the cases whose names contain this
    #[arg(conflicts_with = "soak")]
    filter: Option<String>,
    /// Instead, run random programs for this long and check every byte. Some take nearly all of a GPU's free memory.
    #[arg(long, value_name = "SECONDS")]
    pub soak: Option<u32>,
    /// The seed of the first random program
    #[arg(long, value_name = "N", default_value_t = 0, requires = "soak")]
    pub seed: u64,
}

#[derive(Serialize)]
pub struct Selftest {
    backend: String,
    passed: usize,
    failed: usize,
    unsupported: usize,
    cases: Vec<Outcome>,
}

#[derive(Serialize)]
struct Outcome {
    name: &'static str,
    milliseconds: u128,
    error: Option<String>,
    /// What the device lacks for it.
    unsupported: Option<String>,
}

pub fn run(device: &Device, options: &Options) -> anyhow::Result<Selftest> {
    let filter = options.filter.as_deref().unwrap_or_default();
    let cases: Vec<Outcome> = forebay_conformance::cases()
        .filter(|case| case.name.contains(filter))
        .map(|case| {
            let start = Instant::now();
            let (error, unsupported) = match case.run(device) {
                Ok(Verdict::Passed) => (None, None),
                Ok(Verdict::Unsupported(reason)) => (None, Some(reason)),
                Err(error) => (Some(format!("{error:#}")), None),
            };
            Outcome { name: case.name, milliseconds: start.elapsed().as_millis(), error, unsupported }
        })
        .collect();
    ensure!(!cases.is_empty(), "no case has {filter:?} in its name");
    let failed = cases.iter().filter(|case| case.error.is_some()).count();
    let unsupported = cases.iter().filter(|case| case.unsupported.is_some()).count();
    let passed = cases.len() - failed - unsupported;
    Ok(Selftest { backend: device.name().to_owned(), passed, failed, unsupported, cases })
}

impl Report for Selftest {
    fn text(&self) -> String {
        let rows = self.cases.iter().map(|case| match (&case.error, &case.unsupported) {
            (None, None) => ["ok".to_owned(), case.name.to_owned()],
            (None, Some(reason)) => ["not run".to_owned(), format!("{}: {reason}", case.name)],
            (Some(error), _) => ["FAILED".to_owned(), format!("{}: {error}", case.name)],
        });
        let Self { backend, passed, failed, unsupported, .. } = self;
        let rest =
            if *unsupported > 0 { format!("; {unsupported} could not run there") } else { String::new() };
        format!("{}\n{passed} passed and {failed} failed on {backend}{rest}", table(rows))
    }

    fn succeeded(&self) -> bool {
        self.failed == 0
    }
}
