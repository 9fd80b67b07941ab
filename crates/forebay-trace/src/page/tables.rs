//! The page's tables: holders, sizes and streams.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use bytesize::ByteSize;

use super::{colour, escaped, grouped};
use crate::log::Peak;
use crate::text::clip;
use crate::{Holder, Log, Step};

const LISTED_STREAMS: usize = 16;

/// Each row is a label in HTML, a count, and bytes live at the peak.
fn table(log: &Log, headings: [&str; 2], rows: impl Iterator<Item = (String, u64, u64)>) -> String {
    let row = |(label, count, bytes)| {
        let share = 100.0 * bytes as f64 / log.trace.peak_live_bytes.max(1) as f64;
        let bar = format!("<td class=\"bar\"><div style=\"width:{share:.1}%\"></div></td>");
        format!(
            "<tr><td>{label}</td><td>{}</td><td>{}</td><td>{share:.1}%</td>{bar}</tr>\n",
            grouped(count),
            ByteSize(bytes)
        )
    };
    let ([label, count], rows) = (headings, rows.map(row).collect::<String>());
    format!(
        "<table><tr><th>{label}</th><th>{count}</th><th>At the peak</th><th>Share</th><th></th></tr>\n{rows}</table>"
    )
}

pub(super) fn holders(log: &Log, peak: &Peak) -> String {
    let row = |(rank, holder): (usize, &Holder)| {
        let title =
            format!("<i class=\"{}\"></i><bdi>{}</bdi>", colour(rank), escaped(clip(holder.title(), 200)));
        let label = match holder.name.split_once('\n') {
            Some((_, stack)) => {
                format!("<details><summary>{title}</summary><pre>{}</pre></details>", escaped(stack))
            }
            None => title,
        };
        (label, holder.blocks, holder.bytes)
    };
    let unlisted = |(blocks, bytes): (u64, u64), holder: &Holder| {
        (blocks - holder.blocks, bytes.saturating_sub(holder.bytes))
    };
    let (blocks, bytes) =
        peak.holders.iter().fold((peak.blocks.len() as u64, log.trace.peak_live_bytes), unlisted);
    let rest = (blocks > 0).then(|| ("<i class=\"rest\"></i>all others".to_owned(), blocks, bytes));
    table(log, ["Name or stack", "Blocks"], peak.holders.iter().enumerate().map(row).chain(rest))
}

/// For each class of block: its allocations in the whole trace, and its bytes at the peak.
fn totals(log: &Log, peak: &Peak, class: fn(Step) -> u32) -> BTreeMap<u32, (u64, u64)> {
    let mut totals = BTreeMap::<_, (u64, u64)>::new();
    for &step in log.trace.steps.iter().filter(|step| step.allocates) {
        totals.entry(class(step)).or_default().0 += 1;
    }
    for step in peak.blocks.iter().map(|&(maker, _)| log.trace.steps[maker]) {
        totals.entry(class(step)).and_modify(|(_, bytes)| *bytes = bytes.saturating_add(step.bytes));
    }
    totals
}

pub(super) fn sizes(log: &Log, peak: &Peak) -> String {
    // The exponent of the next power of four, from 256 bytes up.
    let class = |step: Step| ((step.bytes.max(256) - 1).ilog2() / 2 + 1).min(31);
    let row = |(class, (count, bytes))| (format!("up to {}", ByteSize(4u64.pow(class))), count, bytes);
    table(log, ["Size", "Allocations"], totals(log, peak, class).into_iter().map(row))
}

pub(super) fn streams(log: &Log, peak: &Peak) -> String {
    let mut streams = Vec::from_iter(totals(log, peak, |step| step.stream.into()));
    streams.sort_by_key(|&(_, (count, bytes))| Reverse((bytes, count)));
    let unlisted = streams.split_off(streams.len().min(LISTED_STREAMS));
    let sum = |(count, bytes): (u64, u64), &(_, more): &(u32, (u64, u64))| {
        (count + more.0, bytes.saturating_add(more.1))
    };
    let (count, bytes) = unlisted.iter().fold((0, 0), sum);
    let rest = (count > 0).then(|| (format!("{} others", unlisted.len()), count, bytes));
    let row = |(stream, (count, bytes)): (u32, _)| {
        (format!("{:#x}", log.stream_handles[stream as usize]), count, bytes)
    };
    table(log, ["Stream", "Allocations"], streams.into_iter().map(row).chain(rest))
}
