//! What `forebay replay` prints.

use bytesize::ByteSize;
use forebay_trace::text::excerpt;
use forebay_trace::{Format, Holder, LoggedPool};
use serde::Serialize;

use crate::report::{Report, table};

#[derive(Serialize)]
pub struct Replay {
    pub backend: String,
    pub format: Format,
    pub pool: String,
    pub other_pools: Vec<LoggedPool>,
    pub streams: usize,
    pub allocations: u64,
    pub earlier_blocks: u64,
    pub failed_requests: u64,
    #[serde(flatten)]
    pub measures: Measures,
    pub original_peak_reserved_bytes: Option<u64>,
    pub holders: Vec<Holder>,
    pub notes: Vec<String>,
}

#[derive(Serialize)]
pub struct Measures {
    pub peak_live_bytes: u64,
    pub peak_reserved_bytes: u64,
    /// How far the driver's count of free memory fell.
    pub driver_held_bytes: u64,
    pub first_pass_ms: f64,
    pub first_pass_pages_moved: u64,
    pub first_pass_page_move_ms: f64,
    pub warm_ns_per_pair: f64,
    pub pages_moved: u64,
    pub verified: bool,
}

impl Replay {
    fn log_rows(&self) -> Vec<(&str, String)> {
        let Self { earlier_blocks: earlier, failed_requests: failed, .. } = *self;
        let pool = if self.pool.is_empty() { String::new() } else { format!(", {}", excerpt(&self.pool)) };
        let mut rows = vec![("played", format!("{}{pool}", self.format.description()))];
        if !self.other_pools.is_empty() {
            rows.push(("not played", format!("{}; pick with --pool", LoggedPool::list(&self.other_pools))));
        }
        let earlier =
            if earlier > 0 { format!(", and {earlier} made before recording") } else { String::new() };
        rows.push(("allocations", format!("{}{earlier}", self.allocations)));
        rows.extend((failed > 0).then(|| ("refused requests", format!("{failed}, not played"))));
        rows.push(("streams", self.streams.to_string()));
        rows
    }

    fn measured_rows(&self) -> Vec<(&str, String)> {
        let measures = &self.measures;
        let Measures { peak_live_bytes: live, first_pass_pages_moved: moved, first_pass_ms, .. } = *measures;
        let Measures { first_pass_page_move_ms: move_ms, warm_ns_per_pair, pages_moved, .. } = *measures;
        let reserved =
            |bytes| format!("{} ({:.3} times live)", ByteSize(bytes), bytes as f64 / live.max(1) as f64);
        let verified = if measures.verified { ", every block verified" } else { "" };
        let mut rows = vec![
            ("peak live", ByteSize(live).to_string()),
            ("peak reserved", reserved(measures.peak_reserved_bytes)),
        ];
        rows.extend(self.original_peak_reserved_bytes.map(|bytes| ("PyTorch reserved", reserved(bytes))));
        rows.push((
            "first pass",
            format!("{first_pass_ms:.1} ms{verified}; {moved} pages moved in {move_ms:.1} ms"),
        ));
        rows.push((
            "warm passes",
            format!("{warm_ns_per_pair:.0} ns a pair; {} pages moved", pages_moved - moved),
        ));
        rows
    }
}

impl Report for Replay {
    fn text(&self) -> String {
        let holders = self.holders.iter().enumerate().map(|(rank, holder)| {
            let label = if rank == 0 { "largest holders" } else { "" };
            (label, format!("{:>10}  {}", ByteSize(holder.bytes).to_string(), excerpt(holder.title())))
        });
        let rows =
            [("device", self.backend.clone())].into_iter().chain(self.log_rows()).chain(self.measured_rows());
        let rows = rows.chain(holders).chain(self.notes.iter().map(|note| ("note", note.clone())));
        table(rows.map(|(name, value)| [name.to_owned(), value]))
    }
}
