//! A trace, with what else its log said.

use std::cmp::Reverse;

use bytesize::ByteSize;
use serde::Serialize;

use crate::names::Names;
use crate::text::excerpt;
use crate::{HashMap, Trace};

/// The kinds of log.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Format {
    /// As RMM and Forebay write it.
    Csv,
    /// A memory snapshot.
    PyTorch,
    /// A replay log, old or new.
    Umpire,
}

impl Format {
    /// For people.
    pub fn description(self) -> &'static str {
        match self {
            Self::Csv => "CSV log",
            Self::PyTorch => "PyTorch snapshot",
            Self::Umpire => "Umpire replay log",
        }
    }

    /// What errors count in.
    pub(crate) fn place(self) -> &'static str {
        if self == Self::PyTorch { "entry" } else { "line" }
    }
}

/// A pool, device or allocator of the logged program.
#[derive(Debug, Serialize)]
pub struct LoggedPool {
    /// What selects it.
    pub name: String,
    /// Its own peak.
    pub peak_live_bytes: u64,
}

impl LoggedPool {
    /// The first few, for a message.
    pub fn list(pools: &[Self]) -> String {
        const SHOWN: usize = 5;
        let describe = |pool: &Self| format!("{} ({})", excerpt(&pool.name), ByteSize(pool.peak_live_bytes));
        match pools {
            [] => "no allocations".to_owned(),
            [only] if only.name.is_empty() => "no named pools".to_owned(),
            _ => {
                let rest = (pools.len() > SHOWN).then(|| format!("and {} more", pools.len() - SHOWN));
                pools.iter().take(SHOWN).map(describe).chain(rest).collect::<Vec<_>>().join(", ")
            }
        }
    }
}

/// The blocks of one name or stack that are live at the peak. Blocks with neither are grouped by size.
#[derive(Debug, Serialize)]
pub struct Holder {
    /// The first line says it in short. A stack's frames follow, innermost first.
    pub name: String,
    /// Their total size.
    pub bytes: u64,
    /// How many there are.
    pub blocks: u64,
}

impl Holder {
    /// The first line of its name.
    pub fn title(&self) -> &str {
        self.name.lines().next().unwrap_or_default()
    }
}

/// The part of a log that was selected.
pub struct Log {
    /// Its steps.
    pub trace: Trace,
    /// What kind of file it was.
    pub format: Format,
    /// The pool or device that `trace` has. It is empty if the log names none.
    pub pool: String,
    /// Those that were left out, highest peak first.
    pub other_pools: Vec<LoggedPool>,
    /// Blocks that were made before recording began. The trace allocates them first.
    pub earlier_blocks: u64,
    /// Requests that the original allocator refused. They are not in the trace.
    pub failed_requests: u64,
    /// What was left out or assumed.
    pub notes: Vec<String>,
    pub(crate) names: Names,
    /// What the log calls each of the trace's streams.
    pub(crate) stream_handles: Vec<u64>,
    /// One for each step but the frees that close the trace.
    pub(crate) step_names: Vec<u32>,
    /// The step from which each total holds. It is empty if the log does not say.
    pub(crate) original_reserved: Vec<(usize, u64)>,
}

/// The first moment at which the most is live.
pub(crate) struct Peak {
    /// How many steps lead to it.
    pub steps: usize,
    /// Largest first.
    pub holders: Vec<Holder>,
    /// The step that made each live block, and the index of its holder, which may be past those listed.
    pub blocks: Vec<(usize, usize)>,
}

impl Log {
    /// The most that the original allocator reserved, if the log says.
    pub fn original_peak_reserved_bytes(&self) -> Option<u64> {
        self.original_reserved.iter().map(|&(_, bytes)| bytes).max()
    }

    /// The `most` largest holders at the peak, largest first.
    pub fn holders(&self, most: usize) -> Vec<Holder> {
        self.peak(most).holders
    }

    pub(crate) fn peak(&self, most_holders: usize) -> Peak {
        let (mut makers, mut live, mut steps) = (vec![None; self.trace.slots], 0u64, 0);
        while live < self.trace.peak_live_bytes {
            let step = self.trace.steps[steps];
            live = step.live_after(live);
            makers[step.slot as usize] = step.allocates.then_some(steps);
            steps += 1;
        }
        let key = |maker: usize| match self.step_names[maker] {
            Names::NONE => (Names::NONE, self.trace.steps[maker].bytes),
            name => (name, 0),
        };
        let mut totals = HashMap::<_, (u64, u64)>::default();
        for &maker in makers.iter().flatten() {
            let (bytes, blocks) = totals.entry(key(maker)).or_default();
            (*bytes, *blocks) = (bytes.saturating_add(self.trace.steps[maker].bytes), *blocks + 1);
        }
        let mut totals = Vec::from_iter(totals);
        totals.sort_unstable_by_key(|&(key, (bytes, _))| (Reverse(bytes), key));
        totals.truncate(most_holders);
        let rank = |maker| totals.iter().position(|total| total.0 == key(maker)).unwrap_or(usize::MAX);
        let blocks = makers.into_iter().flatten().map(|maker| (maker, rank(maker))).collect();
        let holder = |((name, size), (bytes, blocks))| {
            let name = match name {
                Names::NONE => format!("unnamed, {} each", ByteSize(size)),
                _ => self.names.texts()[name as usize].to_string(),
            };
            Holder { name, bytes, blocks }
        };
        Peak { steps, holders: totals.into_iter().map(holder).collect(), blocks }
    }
}
