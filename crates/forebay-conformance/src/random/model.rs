//! A buffer, and what it should hold.

use std::ops::Range;

use forebay::{Buffer, Graph};
use rangemap::RangeMap;

pub(super) type Values = Vec<(Range<usize>, u32)>;

pub(super) struct Modelled {
    pub(super) buffer: Buffer<u32>,
    /// A graph that sets these elements to this value.
    pub(super) graph: Option<(Graph, Range<usize>, u32)>,
    /// The elements whose values are known.
    known: RangeMap<usize, u32>,
}

impl Modelled {
    pub(super) fn new(buffer: Buffer<u32>) -> Self {
        Self { buffer, graph: None, known: RangeMap::new() }
    }

    pub(super) fn values(&self, range: Range<usize>) -> Values {
        let parts = self.known.overlapping(&range);
        let parts = parts.map(|(part, &value)| (part.start.max(range.start)..part.end.min(range.end), value));
        parts.filter(|(part, _)| !part.is_empty()).collect()
    }

    /// Runs `write`, after which `range` holds `values` and is otherwise unknown. If it fails, all of it is unknown.
    pub(super) fn write(
        &mut self,
        range: Range<usize>,
        values: impl IntoIterator<Item = (Range<usize>, u32)>,
        write: impl FnOnce(&mut Self) -> forebay::Result<()>,
    ) -> forebay::Result<()> {
        if !range.is_empty() {
            self.known.remove(range);
        }
        write(self)?;
        self.known.extend(values.into_iter().filter(|(part, _)| !part.is_empty()));
        Ok(())
    }
}
