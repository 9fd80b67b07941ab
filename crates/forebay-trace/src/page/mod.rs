//! One self-contained HTML page about a replay. It has no script, and its size does not grow with the trace.

mod address_map;
mod tables;
mod timeline;

use bytesize::ByteSize;

use self::timeline::Timeline;
use crate::log::Peak;
use crate::text::clip;
use crate::{Log, LoggedPool};

const LISTED_HOLDERS: usize = 20;
/// As many as `style.css` has colours for.
const COLOURED_HOLDERS: usize = 8;
/// The drawings' shared geometry.
const PLOT_WIDTH: usize = 1000;
const LABEL_WIDTH: usize = 140;

/// Gathers what a pool does in one pass of a trace, and then draws it.
pub struct Page<'a> {
    log: &'a Log,
    peak: Peak,
    timeline: Timeline<'a>,
    steps: usize,
    /// By slot, until the peak.
    addresses: Vec<u64>,
}

impl<'a> Page<'a> {
    /// A page that has seen no step yet.
    pub fn new(log: &'a Log) -> Self {
        let (peak, addresses) = (log.peak(LISTED_HOLDERS), vec![0; log.trace.slots]);
        Self { log, peak, timeline: Timeline::new(log), steps: 0, addresses }
    }

    /// Call it after each step, in order, with the block's address and what the pool then has reserved.
    pub fn observe(&mut self, address: u64, reserved_bytes: u64) {
        if self.steps < self.peak.steps {
            self.addresses[self.log.trace.steps[self.steps].slot as usize] = address;
        }
        self.timeline.observe(self.steps, reserved_bytes);
        self.steps += 1;
    }

    /// `title` names the log, and `device` where it was played.
    pub fn html(&self, title: &str, device: &str) -> String {
        let Self { log, peak, timeline, addresses, .. } = self;
        let (title, device, format) = (escaped(title), escaped(device), log.format.description());
        let pool = if log.pool.is_empty() { String::new() } else { format!(", {}", escaped(&log.pool)) };
        let others = (!log.other_pools.is_empty())
            .then(|| format!("not played: {}", LoggedPool::list(&log.other_pools)));
        let notes: String = others
            .iter()
            .chain(&log.notes)
            .map(|note| format!("<p class=\"note\">{}</p>", escaped(note)))
            .collect();
        format!(
            include_str!("page.html"),
            style = include_str!("style.css"),
            title = title,
            source = format_args!("{format}{pool}. One pass through an empty pool on {device}."),
            notes = notes,
            figures = self.figures(),
            timeline = timeline.html(peak.steps),
            address_map = address_map::html(log, peak, addresses),
            holders = tables::holders(log, peak),
            sizes = tables::sizes(log, peak),
            streams = tables::streams(log, peak),
        )
    }

    fn figures(&self) -> String {
        let log = self.log;
        let live = log.trace.peak_live_bytes;
        let reserved = |who, bytes: u64| {
            (
                ByteSize(bytes).to_string(),
                format!("reserved by {who}, {:.2} × live", bytes as f64 / live.max(1) as f64),
            )
        };
        let allocations = match (log.earlier_blocks, log.failed_requests) {
            (0, 0) => "allocations".to_owned(),
            (earlier, failed) => format!("allocations; {earlier} earlier, {failed} refused"),
        };
        [
            Some((ByteSize(live).to_string(), "live at the peak".to_owned())),
            Some(reserved("Forebay", self.timeline.peak_reserved_bytes())),
            log.original_peak_reserved_bytes().map(|bytes| reserved("PyTorch", bytes)),
            Some((grouped(log.trace.allocations - log.earlier_blocks), allocations)),
        ]
        .into_iter()
        .flatten()
        .map(|(value, label)| format!("<li><b>{value}</b>{label}</li>"))
        .collect()
    }
}

/// Every text from a log passes through here, and lands only between tags.
fn escaped(text: &str) -> String {
    let visible =
        |character: char| if character.is_control() && character != '\n' { '\u{fffd}' } else { character };
    html_escape::encode_text(&clip(text, 4000).chars().map(visible).collect::<String>()).into_owned()
}

/// With commas between thousands.
fn grouped(number: u64) -> String {
    if number < 1000 {
        number.to_string()
    } else {
        format!("{},{:03}", grouped(number / 1000), number % 1000)
    }
}

/// The CSS class of a holder's colour.
fn colour(holder: usize) -> String {
    if holder < COLOURED_HOLDERS { format!("h{holder}") } else { "rest".to_owned() }
}

fn legend<'a>(entries: impl IntoIterator<Item = (&'a str, &'a str)>) -> String {
    let entry = |(class, label)| format!("<span><i class=\"{class}\"></i>{label}</span>");
    format!("<p class=\"legend\">{}</p>", entries.into_iter().map(entry).collect::<String>())
}
