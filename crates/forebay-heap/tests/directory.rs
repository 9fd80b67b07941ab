//! Random listings and removals, checked against a map.

use std::collections::BTreeMap;

use forebay_heap::{CachedHeap, Directory, Run};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

proptest! {
    #![proptest_config(ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn a_directory_holds_exactly_what_is_listed(steps in prop::collection::vec((0..3, 1..5000u32), 0..2000)) {
        let (mut heap, mut directory, mut listed) = (CachedHeap::new(16, 1024), Directory::default(), BTreeMap::new());
        heap.flush().give(Run { start: 0, end: 1 << 30, region: 0 }, 0);
        for (kind, number) in steps {
            if kind > 0 {
                let block = heap.take(number.into()).unwrap();
                directory.insert(&mut heap, block, number);
                listed.insert(block.start, (block.id, number));
                continue;
            }
            let start = listed.keys().nth(number as usize % (listed.len() + 1)).copied().unwrap_or(8);
            let found = directory.remove(&mut heap, start).map(|(block, note)| (block.id, note));
            prop_assert_eq!(found, listed.remove(&start));
            prop_assert!(directory.remove(&mut heap, start).is_none());
            if let Some((id, bytes)) = found {
                heap.free(id, bytes.into(), 0);
            }
        }
        let mut drained = Vec::new();
        directory.drain(&mut heap, |_, block, note| drained.push((block.start, (block.id, note))));
        drained.sort_by_key(|&(start, _)| start);
        prop_assert_eq!(drained, Vec::from_iter(listed));
        prop_assert!(directory.is_unused() && directory.remove(&mut heap, 0).is_none());
    }
}
