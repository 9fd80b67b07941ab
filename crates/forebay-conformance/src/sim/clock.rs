//! Vector clocks, and the history of a range of bytes.

/// The `index`th operation of a stream, from one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Moment {
    pub(super) stream: usize,
    pub(super) index: u64,
}

/// For each stream, how many of its operations are sure to have completed.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Clock(Vec<u64>);

impl Clock {
    pub(super) fn get(&self, stream: usize) -> u64 {
        self.0.get(stream).copied().unwrap_or(0)
    }

    pub(super) fn include(&mut self, Moment { stream, index }: Moment) {
        self.0.resize(self.0.len().max(stream + 1), 0);
        self.0[stream] = self.0[stream].max(index);
    }

    pub(super) fn join(&mut self, other: &Clock) {
        other.moments().for_each(|moment| self.include(moment));
    }

    /// A moment of `other` that this clock does not follow.
    pub(super) fn first_missing(&self, other: &Clock) -> Option<Moment> {
        other.moments().find(|moment| self.get(moment.stream) < moment.index)
    }

    fn moments(&self) -> impl Iterator<Item = Moment> {
        self.0.iter().enumerate().map(|(stream, &index)| Moment { stream, index })
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct History {
    writes: Clock,
    uses: Clock,
}

impl History {
    /// Adds an access at `now`, and returns an earlier one that it races with.
    pub(super) fn access(&mut self, now: Moment, clock: &Clock, writes: bool) -> Option<Moment> {
        let race = clock.first_missing(if writes { &self.uses } else { &self.writes });
        if writes {
            *self = History::default();
            self.writes.include(now);
        }
        self.uses.include(now);
        race
    }
}
