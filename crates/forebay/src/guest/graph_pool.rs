//! Memory that a guest's graphs have in them. A replay writes it whether or not the guest has freed it, so it stays
//! with the graphs for as long as any lives. Within them, only the stream that freed a block takes it again.

use std::collections::{BTreeMap, BTreeSet};

use forebay_heap::{Heap, Run};
use hashbrown::HashMap;

use super::ALIGNMENT;
use crate::{Buffer, NativeStream};

const LEAST_SEGMENT: u64 = 2 << 20;
/// A block that is larger has a segment of its own size.
const MOST_SHARED_SEGMENT: u64 = 64 << 20;

#[derive(Default)]
pub(super) struct GraphPool {
    pub(super) holders: u32,
    /// The guest's calls to begin that have not ended.
    pub(super) captures: u32,
    /// By their region.
    segments: BTreeMap<u32, Segment>,
    next_region: u32,
    bytes: u64,
    heaps: HashMap<NativeStream, Heap>,
    /// By their start.
    taken: BTreeMap<u64, Run>,
    /// Freed blocks that other streams have used. They count as taken until the device has been waited for.
    pub(super) deferred: BTreeSet<u64>,
}

struct Segment {
    memory: Buffer<u8>,
    run: Run,
    stream: NativeStream,
}

impl GraphPool {
    pub(super) fn take(&mut self, stream: NativeStream, bytes: u64) -> Option<Run> {
        let heap = self.heaps.get_mut(&stream)?;
        let id = heap.take(bytes.checked_next_multiple_of(ALIGNMENT)?)?.id;
        let run = heap.withdraw(id);
        self.taken.insert(run.start, run);
        Some(run)
    }

    /// What to grow by for a `block`, and the least that would do.
    pub(super) fn segment_sizes(&self, block: u64) -> [u64; 2] {
        let exact = block.checked_next_multiple_of(ALIGNMENT).unwrap_or(u64::MAX);
        [
            exact.max((self.bytes / 8).clamp(LEAST_SEGMENT, MOST_SHARED_SEGMENT).next_multiple_of(ALIGNMENT)),
            exact,
        ]
    }

    /// Returns the first block of a new segment.
    pub(super) fn grow(&mut self, stream: NativeStream, memory: Buffer<u8>, bytes: u64) -> Run {
        let start = memory.address().0;
        let run = Run { start, end: start + memory.len() as u64, region: self.next_region };
        self.heaps.entry(stream).or_insert_with(|| Heap::new(ALIGNMENT)).give(run, 0);
        self.segments.insert(run.region, Segment { memory, run, stream });
        (self.next_region, self.bytes) = (run.region + 1, self.bytes + run.len());
        self.take(stream, bytes).expect("the run just given fits")
    }

    pub(super) fn run_at(&self, start: u64) -> Run {
        self.taken[&start]
    }

    pub(super) fn give(&mut self, start: u64) {
        let Some(run) = self.taken.remove(&start) else { return };
        // A pool that nobody holds has no heaps.
        if let Some(heap) = self.heaps.get_mut(&self.segments[&run.region].stream) {
            heap.give(run, 0);
        }
    }

    /// Gives back those of `starts` that are still deferred.
    pub(super) fn give_deferred(&mut self, starts: &BTreeSet<u64>) {
        for &start in starts {
            if self.deferred.remove(&start) {
                self.give(start);
            }
        }
    }

    /// Whether `run` lies in a segment that is still here.
    pub(super) fn has(&self, run: Run) -> bool {
        self.segments
            .get(&run.region)
            .is_some_and(|segment| segment.run.start <= run.start && run.end <= segment.run.end)
    }

    /// Makes exactly `runs` taken.
    pub(super) fn reset(&mut self, runs: impl Iterator<Item = Run>) {
        (self.taken, self.deferred) = (runs.map(|run| (run.start, run)).collect(), BTreeSet::new());
        self.rebuild_heaps();
    }

    pub(super) fn rebuild_heaps(&mut self) {
        self.heaps.clear();
        for Segment { run, stream, .. } in self.segments.values() {
            let (heap, mut start) =
                (self.heaps.entry(*stream).or_insert_with(|| Heap::new(ALIGNMENT)), run.start);
            let taken = self.taken.range(run.start..run.end).map(|(_, taken)| (taken.start, taken.end));
            for (end, next) in taken.chain([(run.end, run.end)]) {
                if start < end {
                    heap.give(Run { start, end, ..*run }, 0);
                }
                start = next;
            }
        }
    }

    /// For a pool that nobody holds: gives up its segments that have no block, or just that of `region`.
    pub(super) fn shed(&mut self, region: Option<u32>) -> Vec<Buffer<u8>> {
        self.heaps.clear();
        std::mem::take(&mut self.deferred).into_iter().for_each(|start| self.give(start));
        let is_empty = |_: &u32, segment: &mut Segment| {
            self.taken.range(segment.run.start..segment.run.end).next().is_none()
        };
        let regions = region.map_or(0..=u32::MAX, |region| region..=region);
        let shed =
            Vec::from_iter(self.segments.extract_if(regions, is_empty).map(|(_, segment)| segment.memory));
        self.bytes -= shed.iter().map(|memory| memory.len() as u64).sum::<u64>();
        shed
    }

    pub(super) fn is_empty(&self) -> bool {
        self.segments.is_empty()
    }
}
