//! Where the pool put each block that is live at the peak, as rows of rising addresses.

use std::collections::BTreeMap;

use super::{COLOURED_HOLDERS, LABEL_WIDTH, PLOT_WIDTH, colour, escaped, legend};
use crate::Log;
use crate::log::Peak;

const ROWS: usize = 10;
const ROW_HEIGHT: usize = 20;
/// A gap longer than this share of the live bytes is drawn shortened: chunks can lie terabytes apart.
const LONG_GAP_SHARE: u64 = 40;
const SHORTENED_GAP_SHARE: u64 = 400;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Fill {
    Holder(usize),
    Gap,
    LongGap,
}

struct Span {
    /// Where it begins in the drawing, in bytes.
    position: u64,
    address: u64,
    fill: Fill,
}

/// The spans in order, and their whole length.
fn spans(log: &Log, peak: &Peak, addresses: &[u64]) -> (Vec<Span>, u64) {
    let placed = |&(maker, holder): &(usize, usize)| {
        let step = log.trace.steps[maker];
        (step.bytes > 0).then(|| (addresses[step.slot as usize], step.bytes, holder.min(COLOURED_HOLDERS)))
    };
    let mut blocks: Vec<_> = peak.blocks.iter().filter_map(placed).collect();
    blocks.sort_unstable();
    let (mut spans, mut position, live) = (Vec::new(), 0u64, log.trace.peak_live_bytes);
    let mut push = |address, length, fill| {
        spans.push(Span { position, address, fill });
        position = position.saturating_add(length);
    };
    let mut end = blocks.first().map_or(0, |block| block.0);
    for (address, bytes, holder) in blocks {
        match address.saturating_sub(end) {
            0 => {}
            gap if gap > live / LONG_GAP_SHARE => {
                push(end, live.div_ceil(SHORTENED_GAP_SHARE), Fill::LongGap)
            }
            gap => push(end, gap, Fill::Gap),
        }
        push(address, bytes, Fill::Holder(holder));
        end = address.saturating_add(bytes);
    }
    (spans, position)
}

pub(super) fn html(log: &Log, peak: &Peak, addresses: &[u64]) -> String {
    let (spans, length) = spans(log, peak, addresses);
    if spans.is_empty() {
        return "<p>Nothing is ever live.</p>".to_owned();
    }
    let position = |cell: usize| (u128::from(length) * cell as u128 / (ROWS * PLOT_WIDTH) as u128) as u64;
    let span_at = |cell| spans.partition_point(|span| span.position <= position(cell)) - 1;
    let (mut svg, mut paths) = (String::new(), BTreeMap::<Fill, String>::new());
    for row in 0..ROWS {
        let cells: Vec<_> = (row * PLOT_WIDTH..(row + 1) * PLOT_WIDTH).map(span_at).collect();
        let (first, y) = (&spans[cells[0]], row * ROW_HEIGHT + ROW_HEIGHT / 2);
        let address = first.address.saturating_add(position(row * PLOT_WIDTH) - first.position);
        svg += &format!("<text class=\"end\" x=\"{}\" y=\"{}\">{address:#x}</text>", LABEL_WIDTH - 8, y + 4);
        let mut x = LABEL_WIDTH;
        for run in cells.chunk_by(|left, right| left == right) {
            // A hairline parts blocks that are wide enough to spare it.
            let width = run.len() - usize::from(run.len() > 3);
            *paths.entry(spans[run[0]].fill).or_default() += &format!("M{x} {y}h{width}");
            x += run.len();
        }
    }
    let (rest, gap, long_gap) = (("rest", "other holders"), ("gap", "gap"), ("skip", "long gap, shortened"));
    for (fill, path) in paths {
        let (class, title) = match fill {
            Fill::Holder(holder @ ..COLOURED_HOLDERS) => (&*colour(holder), peak.holders[holder].title()),
            Fill::Holder(_) => rest,
            Fill::Gap => gap,
            Fill::LongGap => long_gap,
        };
        svg += &format!("<path class=\"band {class}\" d=\"{path}\"><title>{}</title></path>", escaped(title));
    }
    let (width, height, legend) =
        (LABEL_WIDTH + PLOT_WIDTH, ROWS * ROW_HEIGHT, legend([rest, gap, long_gap]));
    format!(
        "<svg role=\"img\" aria-label=\"Blocks by address\" viewBox=\"0 0 {width} {height}\">{svg}</svg>{legend}"
    )
}
