//! Ranges of addresses, and a sorted set of the free ones.

/// A range of addresses inside one region. A region is one chunk or one address reservation, and
/// no block spans two, even where their addresses touch.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Run {
    /// The first address.
    pub start: u64,
    /// One past the last address.
    pub end: u64,
    /// The caller's number for the region.
    pub region: u32,
}

impl Run {
    /// The length in bytes.
    pub fn len(&self) -> u64 {
        self.end - self.start
    }

    /// Whether the length is zero.
    pub fn is_empty(&self) -> bool {
        self.start == self.end
    }

    /// The first `len` bytes, or all if there are fewer.
    pub fn first(self, len: u64) -> Run {
        Run { end: self.start + len.min(self.len()), ..self }
    }

    /// Adds this run to the end of `runs`, by extending the last one if it continues that.
    pub fn append_to(self, runs: &mut Vec<Run>) {
        match runs.last_mut() {
            _ if self.is_empty() => {}
            Some(last) if last.end == self.start && last.region == self.region => last.end = self.end,
            _ => runs.push(self),
        }
    }
}

/// Disjoint runs in address order, with neighbours joined.
#[derive(Clone, Debug, Default)]
pub struct FreeRuns(Vec<Run>);

impl FromIterator<Run> for FreeRuns {
    fn from_iter<I: IntoIterator<Item = Run>>(runs: I) -> Self {
        let mut sorted: Vec<Run> = runs.into_iter().collect();
        sorted.sort_unstable_by_key(|run| run.start);
        let mut joined = Vec::with_capacity(sorted.len());
        sorted.into_iter().for_each(|run| run.append_to(&mut joined));
        Self(joined)
    }
}

impl FreeRuns {
    /// All runs, in address order.
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = Run> {
        self.0.iter().copied()
    }

    /// The shortest run of at least `len` bytes.
    pub fn best_fit(&self, len: u64) -> Option<Run> {
        self.iter().filter(|run| run.len() >= len).min_by_key(Run::len)
    }

    /// The run whose last byte is just below `address`.
    pub fn ending_at(&self, address: u64) -> Option<Run> {
        self.0.binary_search_by_key(&address, |run| run.end).ok().map(|index| self.0[index])
    }

    /// Whether any run shares an address with `other`.
    pub fn overlaps(&self, other: Run) -> bool {
        self.within(other).next().is_some()
    }

    /// These runs and `added`, which overlaps none of them.
    pub fn with(&self, added: Run) -> FreeRuns {
        self.iter().chain([added]).collect()
    }

    /// These runs without the addresses of `removed`.
    pub fn without(&self, removed: impl IntoIterator<Item = Run>) -> FreeRuns {
        let removed = FreeRuns::from_iter(removed);
        Self(self.iter().flat_map(|run| removed.outside(run)).collect())
    }

    /// The parts of `bounds` that these runs cover, in address order.
    pub fn within(&self, bounds: Run) -> impl Iterator<Item = Run> {
        let first = self.0.partition_point(|run| run.end <= bounds.start);
        self.0[first..].iter().take_while(move |run| run.start < bounds.end).map(move |run| Run {
            start: run.start.max(bounds.start),
            end: run.end.min(bounds.end),
            ..bounds
        })
    }

    /// The parts of `bounds` that these runs leave uncovered, in address order.
    pub fn outside(&self, bounds: Run) -> impl Iterator<Item = Run> {
        let end = Run { start: bounds.end, ..bounds };
        self.within(bounds)
            .chain([end])
            .scan(bounds.start, move |start, covered| {
                Some(Run { start: std::mem::replace(start, covered.end), end: covered.start, ..bounds })
            })
            .filter(|run| !run.is_empty())
    }
}
