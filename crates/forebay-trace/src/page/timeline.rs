//! Live and reserved bytes along the trace. Each column keeps its extremes, so no spike is lost.

use bytesize::ByteSize;

use super::{LABEL_WIDTH, PLOT_WIDTH, grouped, legend};
use crate::Log;

const HEIGHT: f64 = 220.0;
const TOP: f64 = 20.0;

#[derive(Clone, Copy)]
struct Column {
    least_live: u64,
    live: u64,
    reserved: u64,
    original: u64,
}

pub(super) struct Timeline<'a> {
    log: &'a Log,
    columns: Vec<Column>,
    live: u64,
    /// The index in `original_reserved` of the total that holds.
    original: usize,
}

impl<'a> Timeline<'a> {
    pub(super) fn new(log: &'a Log) -> Self {
        let empty = Column { least_live: u64::MAX, live: 0, reserved: 0, original: 0 };
        Self { log, columns: vec![empty; log.step_names.len().min(PLOT_WIDTH)], live: 0, original: 0 }
    }

    pub(super) fn observe(&mut self, step: usize, reserved: u64) {
        let (steps, totals) = (self.log.step_names.len(), &self.log.original_reserved);
        if step >= steps {
            return;
        }
        self.live = self.log.trace.steps[step].live_after(self.live);
        let at = step * self.columns.len() / steps;
        let column = &mut self.columns[at];
        while let Some(&(_, bytes)) = totals.get(self.original + 1).filter(|&&(from, _)| from <= step) {
            (self.original, column.original) = (self.original + 1, column.original.max(bytes));
        }
        *column = Column {
            least_live: column.least_live.min(self.live),
            live: column.live.max(self.live),
            reserved: column.reserved.max(reserved),
            original: column.original.max(totals.get(self.original).map_or(0, |&(_, bytes)| bytes)),
        };
    }

    pub(super) fn peak_reserved_bytes(&self) -> u64 {
        self.columns.iter().map(|column| column.reserved).max().unwrap_or(0)
    }

    pub(super) fn html(&self, peak_steps: usize) -> String {
        let highest = self.columns.iter().map(|column| column.live.max(column.reserved).max(column.original));
        let highest = highest.max().unwrap_or(0).max(1);
        let (tick, steps) = (highest.div_ceil(8).next_power_of_two(), self.log.step_names.len());
        let y = |bytes: u64| TOP + HEIGHT * (1.0 - bytes.min(highest) as f64 / highest as f64);
        let x = |part: usize, whole: usize| LABEL_WIDTH + PLOT_WIDTH * part / whole.max(1);
        let outline = |value: fn(&Column) -> u64| -> String {
            let count = self.columns.len();
            let stair = |(at, column)| format!("V{:.1}H{}", y(value(column)), x(at + 1, count));
            format!(
                "M{LABEL_WIDTH} {}{}",
                y(0),
                self.columns.iter().enumerate().map(stair).collect::<String>()
            )
        };
        let (bottom, right) = (y(0), LABEL_WIDTH + PLOT_WIDTH);
        let mut svg = String::new();
        for bytes in (0..=highest / tick).map(|count| count * tick) {
            let (y, x, label) = (y(bytes), LABEL_WIDTH - 8, ByteSize(bytes));
            svg += &format!("<path class=\"grid\" d=\"M{LABEL_WIDTH} {y:.1}H{right}\"/>");
            svg += &format!("<text class=\"end\" x=\"{x}\" y=\"{:.1}\">{label}</text>", y + 4.0);
        }
        for (quarter, class) in ["start", "middle", "middle", "middle", "end"].into_iter().enumerate() {
            let (x, label) = (x(quarter, 4), grouped((steps * quarter / 4) as u64));
            svg += &format!("<text class=\"{class}\" x=\"{x}\" y=\"{}\">{label}</text>", bottom + 18.0);
        }
        svg += &format!("<path class=\"area spike\" d=\"{}V{bottom}Z\"/>", outline(|column| column.live));
        svg +=
            &format!("<path class=\"area live\" d=\"{}V{bottom}Z\"/>", outline(|column| column.least_live));
        let mut entries = vec![("live", "live")];
        entries.extend((steps > PLOT_WIDTH).then_some(("spike", "live at times, within one column")));
        entries.push(("reserved", "reserved by Forebay"));
        if !self.log.original_reserved.is_empty() {
            svg += &format!("<path class=\"line original\" d=\"{}\"/>", outline(|column| column.original));
            entries.push(("original", "reserved by PyTorch"));
        }
        svg += &format!("<path class=\"line reserved\" d=\"{}\"/>", outline(|column| column.reserved));
        let (peak, class) = (x(peak_steps, steps), if 2 * peak_steps > steps { "end" } else { "start" });
        svg += &format!("<path class=\"peak\" d=\"M{peak} 14V{bottom}\"/>");
        svg += &format!("<text class=\"{class}\" x=\"{peak}\" y=\"11\">peak</text>");
        let (height, legend) = (bottom + 24.0, legend(entries));
        format!(
            "<svg role=\"img\" aria-label=\"Bytes by event\" viewBox=\"0 0 {right} {height}\">{svg}</svg>{legend}"
        )
    }
}
