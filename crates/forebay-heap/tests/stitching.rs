//! Stitches and windows, checked byte by byte on small random layouts.

use std::collections::BTreeSet;

use forebay_heap::{FreeRuns, PageMap, Run, Side, Stitch, Window};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

fn run(start: u64, end: u64) -> Run {
    Run { start, end, region: 0 }
}

/// Pages of the given lengths, each with its own start as its handle.
fn pages(lengths: &[u64]) -> (PageMap<u64>, u64) {
    let (mut map, mut top) = (PageMap::default(), 0);
    for len in lengths {
        map.insert(run(top, top + len), top);
        top += len;
    }
    (map, top)
}

fn free_runs(pattern: &[bool], top: u64) -> FreeRuns {
    (0..top).filter(|&byte| pattern[byte as usize]).map(|byte| run(byte, byte + 1)).collect()
}

fn bytes(runs: impl IntoIterator<Item = Run>) -> Vec<u64> {
    runs.into_iter().flat_map(|run| run.start..run.end).collect()
}

/// The home address behind each offset of the window.
fn mapping(window: &Window, pages: &PageMap<u64>) -> Vec<Option<u64>> {
    let mut homes = vec![None; window.offsets().end as usize];
    for (offset, len, start) in window.pages(pages) {
        (0..len).for_each(|byte| homes[(offset + byte) as usize] = Some(start + byte));
    }
    homes
}

fn mostly_free() -> impl Strategy<Value = Vec<bool>> {
    prop::collection::vec(prop::bool::weighted(0.85), 160)
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(2), failure_persistence: None, ..Default::default() })]

    #[test]
    fn a_stitch_is_contiguous_in_its_window_and_uses_every_idle_page_before_falling_short(
        lengths in prop::collection::vec(1..8u64, 1..20), pattern in mostly_free(), len in 1..80u64,
    ) {
        let (pages, top) = pages(&lengths);
        let free = free_runs(&pattern, top);
        let stitch = Stitch::plan(&free, &pages, len, None);
        let idle_pages: u64 = free.iter().flat_map(|run| pages.inside(run)).map(|page| page.len()).sum();
        prop_assert!(stitch.gathered() >= len.min(idle_pages));

        let pieces = stitch.pieces(len);
        let block = bytes(pieces.iter().copied());
        prop_assert_eq!(block.len() as u64, len.min(stitch.gathered()));
        prop_assert_eq!(block.iter().collect::<BTreeSet<_>>().len(), block.len());
        prop_assert!(block.iter().all(|&byte| pattern[byte as usize]));
        if !pieces.is_empty() {
            let (window, offset) = Window::over(&pieces, &pages);
            let seen: Vec<_> = mapping(&window, &pages).into_iter().skip(offset as usize).take(block.len()).collect();
            prop_assert_eq!(seen, block.into_iter().map(Some).collect::<Vec<_>>());
        }
    }

    #[test]
    fn a_window_finds_the_first_free_stretch_even_after_losing_a_page(
        lengths in prop::collection::vec(1..8u64, 4..20), before in mostly_free(), after in mostly_free(),
        lost in 0..140u64, len in 1..16u64,
    ) {
        let (pages, top) = pages(&lengths);
        let pieces = Stitch::plan(&free_runs(&before, top), &pages, 60, None).pieces(60);
        prop_assume!(!pieces.is_empty());
        let (mut window, _) = Window::over(&pieces, &pages);
        let mut homes = mapping(&window, &pages);
        if let Some(page) = pages.containing(lost) {
            let offsets: Vec<u64> = (0..).zip(&homes).filter(|(_, h)| **h == Some(page.start)).map(|(o, _)| o).collect();
            prop_assert_eq!(window.remove(page), offsets);
            homes.iter_mut().for_each(|home| *home = home.filter(|home| !(page.start..page.end).contains(home)));
            homes.truncate(window.offsets().end as usize);
            prop_assert_eq!(&mapping(&window, &pages), &homes);
        }

        // A page can appear twice in a window, but a block must not hold a byte twice.
        let usable = |stretch: &[Option<u64>]| {
            let free: BTreeSet<_> = stretch.iter().flatten().filter(|&&home| after[home as usize]).collect();
            free.len() == stretch.len()
        };
        let is_free = |home: &&Option<u64>| home.is_some_and(|home| after[home as usize]);
        let front: Vec<_> = homes.iter().skip_while(|home| home.is_none()).take_while(is_free).copied().collect();
        let back = &homes[homes.len() - homes.iter().rev().take_while(is_free).count()..];
        for (side, edge) in [(Side::Front, &front[..]), (Side::Back, back)] {
            let expected: Vec<u64> = edge.iter().flatten().copied().filter(|_| usable(edge)).collect();
            prop_assert_eq!(bytes(window.free_edge(&free_runs(&after, top), side)), expected);
        }

        let found = window.find(&free_runs(&after, top), len, window.offsets());
        prop_assert_eq!(found, homes.windows(len as usize).position(usable).map(|offset| offset as u64));
        if let Some(offset) = found {
            let expected: Vec<u64> = homes[offset as usize..][..len as usize].iter().flatten().copied().collect();
            prop_assert_eq!(bytes(window.pieces(offset, len)), expected);
        }
    }
}

#[test]
fn a_page_that_both_opens_and_closes_a_window_never_gives_one_byte_twice() {
    let (pages, top) = pages(&[8, 4]);
    let (window, offset) = Window::over(&[run(5, 12), run(0, 3)], &pages);
    assert_eq!((offset, window.offsets()), (5, 0..20));
    let everything: FreeRuns = [run(0, top)].into_iter().collect();
    assert_eq!(window.find(&everything, 12, 0..20), Some(0));
    assert_eq!(window.find(&everything, 13, 0..20), None);
}
