//! `forebay selftest --soak`

use std::time::Duration;

use bytesize::ByteSize;
use forebay::Device;
use serde::Serialize;

use crate::report::{Report, table};

#[derive(Serialize)]
pub struct Soak {
    backend: String,
    seed: u64,
    programs: u64,
    operations: u64,
    refusals: u64,
    checked_bytes: u64,
    holdings: Vec<Holding>,
    left_out: Option<String>,
}

#[derive(Serialize)]
struct Holding {
    name: &'static str,
    early: u64,
    late: u64,
    has_grown: bool,
}

pub fn run(device: &Device, seed: u64, seconds: u32) -> anyhow::Result<Soak> {
    let (backend, time) = (device.name().to_owned(), Duration::from_secs(seconds.into()));
    let forebay_conformance::Soak { programs, operations, refusals, checked_bytes, holdings, left_out } =
        match backend.as_str() {
            "sim" => forebay_conformance::soak_simulated(seed, time)?,
            _ => forebay_conformance::soak(device, seed, time)?,
        };
    let holdings = holdings
        .into_iter()
        .map(|forebay_conformance::Holding { name, early, late, has_grown }| Holding {
            name,
            early,
            late,
            has_grown,
        })
        .collect();
    Ok(Soak { backend, seed, programs, operations, refusals, checked_bytes, holdings, left_out })
}

impl Report for Soak {
    fn text(&self) -> String {
        let Self { backend, seed, programs, operations, refusals, .. } = self;
        let mut lines = vec![format!(
            "{programs} programs from seed {seed} on {backend}: {operations} operations, {refusals} requests refused \
             for want of memory, {} checked and right",
            ByteSize(self.checked_bytes)
        )];
        lines.extend(self.left_out.iter().map(|reason| format!("No kernel was launched: {reason}")));
        let row = |Holding { name, early, late, has_grown }: &Holding| {
            [
                if *has_grown { "GROWS" } else { "ok" }.to_owned(),
                format!("{name}: {early} early, {late} late"),
            ]
        };
        lines.push(match self.holdings[..] {
            [] => "Too few programs ran to tell whether anything grows.".to_owned(),
            _ => table(self.holdings.iter().map(row)),
        });
        lines.join("\n")
    }

    fn succeeded(&self) -> bool {
        !self.holdings.iter().any(|holding| holding.has_grown)
    }
}
