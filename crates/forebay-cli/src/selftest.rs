//! `forebay selftest`

use std::time::Instant;

use anyhow::ensure;
use forebay::Device;
use serde::Serialize;

use crate::report::{Report, table};

#[derive(clap::Args)]
pub struct Options {
    /// Run only the cases whose names contain this
    filter: Option<String>,
}

#[derive(Serialize)]
pub struct Selftest {
    backend: String,
    passed: usize,
    failed: usize,
    cases: Vec<Outcome>,
}

#[derive(Serialize)]
struct Outcome {
    name: &'static str,
    milliseconds: u128,
    error: Option<String>,
}

pub fn run(device: &Device, options: &Options) -> anyhow::Result<Selftest> {
    let filter = options.filter.as_deref().unwrap_or_default();
    let cases: Vec<Outcome> = forebay_conformance::cases()
        .filter(|case| case.name.contains(filter))
        .map(|case| {
            let start = Instant::now();
            let error = case.run(device).err().map(|error| format!("{error:#}"));
            Outcome { name: case.name, milliseconds: start.elapsed().as_millis(), error }
        })
        .collect();
    ensure!(!cases.is_empty(), "no case has {filter:?} in its name");
    let failed = cases.iter().filter(|case| case.error.is_some()).count();
    Ok(Selftest { backend: device.name().to_owned(), passed: cases.len() - failed, failed, cases })
}

impl Report for Selftest {
    fn text(&self) -> String {
        let rows = self.cases.iter().map(|case| match &case.error {
            None => ["ok".to_owned(), case.name.to_owned()],
            Some(error) => ["FAILED".to_owned(), format!("{}: {error}", case.name)],
        });
        format!("{}\n{} passed and {} failed on {}", table(rows), self.passed, self.failed, self.backend)
    }

    fn succeeded(&self) -> bool {
        self.failed == 0
    }
}
