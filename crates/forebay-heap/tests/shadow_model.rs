//! Random operations on the heap, checked against a map of what should be free.

use forebay_heap::{BlockId, CachedHeap, FreeRuns, Run};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use rangemap::RangeMap;

const ALIGNMENT: u64 = 16;
const REGION: u64 = 1 << 16;

#[derive(Clone, Debug)]
enum Step {
    Give { unit: u64, units: u64 },
    Take { bytes: u64 },
    Free { pick: usize },
    WithdrawFree { pick: usize },
    WithdrawTaken { pick: usize },
    Compare,
}

fn step() -> impl Strategy<Value = Step> {
    prop_oneof![
        2 => (0..4 * REGION / ALIGNMENT, 1..4096u64).prop_map(|(unit, units)| Step::Give { unit, units }),
        8 => (0..15u32, any::<u64>()).prop_map(|(bits, n)| Step::Take { bytes: 1 + n % (1 << bits) }),
        6 => any::<usize>().prop_map(|pick| Step::Free { pick }),
        1 => any::<usize>().prop_map(|pick| Step::WithdrawFree { pick }),
        1 => any::<usize>().prop_map(|pick| Step::WithdrawTaken { pick }),
        1 => Just(Step::Compare),
    ]
}

struct Model {
    heap: CachedHeap,
    /// Free addresses, with the count that they were freed with.
    free: RangeMap<u64, u64>,
    taken: Vec<(BlockId, u64, Run)>,
}

fn run(start: u64, end: u64) -> Run {
    Run { start, end, region: (start / REGION) as u32 }
}

impl Model {
    fn expected_runs(&self) -> FreeRuns {
        self.free.iter().flat_map(|(range, _)| split_at_regions(range.start, range.end)).collect()
    }

    fn apply(&mut self, step: Step, count: u64) {
        match step {
            Step::Give { unit, units } => {
                let start = unit * ALIGNMENT;
                let wanted = split_at_regions(start, start + units * ALIGNMENT)[0];
                let owned: FreeRuns =
                    self.expected_runs().iter().chain(self.taken.iter().map(|t| t.2)).collect();
                for new in owned.outside(wanted) {
                    self.heap.flush().give(new, count);
                    self.free.insert(new.start..new.end, count);
                }
            }
            Step::Take { bytes } => self.take(bytes),
            Step::Free { pick } if !self.taken.is_empty() => {
                let (id, bytes, block) = self.taken.swap_remove(pick % self.taken.len());
                self.heap.free(id, bytes, count);
                self.free.insert(block.start..block.end, count);
            }
            Step::WithdrawTaken { pick } if !self.taken.is_empty() => {
                let (id, bytes, block) = self.taken.swap_remove(pick % self.taken.len());
                assert_eq!(self.heap.withdraw(id, bytes), block);
            }
            Step::WithdrawFree { pick } if !self.free.is_empty() => {
                let blocks: Vec<_> = self.heap.flush().free_blocks().collect();
                let block = blocks[pick % blocks.len()];
                assert_eq!(self.heap.flush().withdraw(block.id), block.run);
                self.free.remove(block.run.start..block.run.end);
            }
            _ => {
                let mut actual: Vec<Run> = self.heap.flush().free_blocks().map(|block| block.run).collect();
                actual.sort_by_key(|run| run.start);
                assert_eq!(actual, self.expected_runs().iter().collect::<Vec<_>>());
            }
        }
    }

    fn take(&mut self, bytes: u64) {
        let len = self.heap.block_len(bytes);
        assert!(bytes <= len && len <= (bytes + bytes / 32).next_multiple_of(ALIGNMENT) + ALIGNMENT);
        let block = self.heap.take(bytes).or_else(|| {
            self.heap.flush();
            self.heap.take(bytes)
        });
        let Some(block) = block else {
            assert_eq!(self.expected_runs().best_fit(len + len / 32), None, "refused {bytes}");
            return;
        };
        let range = block.start..block.start + len;
        assert_eq!(block.start % ALIGNMENT, 0);
        assert_eq!(split_at_regions(range.start, range.end).len(), 1, "a block spans two regions");
        assert_eq!(self.free.gaps(&range).next(), None, "a block was not free");
        assert!(self.free.overlapping(&range).all(|(_, &count)| count <= block.count), "a count was lost");
        self.taken.push((block.id, bytes, run(range.start, range.end)));
        self.free.remove(range);
    }
}

fn split_at_regions(start: u64, end: u64) -> Vec<Run> {
    (start / REGION..end.div_ceil(REGION))
        .map(|r| run(start.max(r * REGION), end.min((r + 1) * REGION)))
        .collect()
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn heap_agrees_with_a_shadow_model(steps in prop::collection::vec(step(), 1..400)) {
        let mut model = Model { heap: CachedHeap::new(ALIGNMENT, 2048), free: RangeMap::new(), taken: Vec::new() };
        for (count, step) in (1..).zip(steps.into_iter().chain([Step::Compare])) {
            model.apply(step, count);
        }
    }
}

#[test]
fn a_block_just_given_serves_a_request_of_exactly_its_length() {
    for units in [1, 63, 65, 1000, 123_457, (1 << 40) + 1] {
        let mut heap = CachedHeap::new(256, 256);
        heap.flush().give(Run { start: 512, end: 512 + units * 256, region: 0 }, 0);
        assert_eq!(heap.take(units * 256).map(|block| block.start), Some(512));
    }
}

#[test]
fn blocks_taken_after_a_scattered_emptying_get_ids_in_order() {
    const COUNT: usize = 20_000;
    let mut heap = forebay_heap::Heap::new(16);
    heap.give(Run { start: 0, end: 1 << 30, region: 0 }, 0);
    for _ in 0..3 {
        let blocks: Vec<_> = (0..COUNT).map(|_| heap.take(16).unwrap()).collect();
        assert!(blocks.iter().zip(0..).all(|(block, index)| block.start == 16 * index));
        assert!(blocks.is_sorted_by_key(|block| block.id.0));
        (0..COUNT).for_each(|index| heap.free(blocks[index * 7919 % COUNT].id, 0));
    }
}
