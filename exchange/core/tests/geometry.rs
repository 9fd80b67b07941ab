//! Cutting arrays up, and planning for many ranks. None of it needs MPI to be running.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use forebay_exchange::{Holding, Schedule, Tile};

thread_local!(static ALLOCATED: Cell<usize> = const { Cell::new(0) });

struct Counting;

// SAFETY: it is the system's allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATED.set(ALLOCATED.get() + layout.size());
        // SAFETY: the caller's promise.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

#[test]
fn slabs_pencils_and_bricks_cover_the_array() {
    let shape = [7, 3, 10];
    for ranks in 1..=24 {
        let holding = |rank| Holding {
            from: vec![Tile::brick(&shape, ranks, rank).unwrap()],
            to: vec![
                if ranks % 2 == 0 {
                    Tile::slab(&shape, 1, ranks, rank)
                } else {
                    Tile::pencil(&shape, 0, ranks, rank)
                }
                .unwrap(),
            ],
        };
        let holdings: Vec<Holding> = (0..ranks).map(holding).collect();
        let moved = (0..ranks).map(|rank| {
            let schedule = Schedule::redistribution(&shape, &holdings, rank).unwrap();
            assert!(schedule.sends().all(|(peer, _)| peer != rank), "the own block entered the transport");
            schedule.kept() + schedule.sends().map(|(_, len)| len).sum::<usize>()
        });
        assert_eq!(moved.sum::<usize>(), 7 * 3 * 10);
    }
}

#[test]
fn a_pencil_has_its_axis_whole_and_fastest() {
    let pencil = Tile::pencil(&[8, 9, 10], 1, 4, 3).unwrap();
    assert_eq!(pencil, Tile::new(&[4..8, 0..9, 5..10]).ordered(&[2, 0, 1]));
    assert_eq!(Tile::brick(&[8, 8, 8], 8, 1).unwrap(), Tile::new(&[0..4, 0..4, 4..8]));
}

#[test]
fn a_cut_that_cannot_be_made_is_refused() {
    assert!(Tile::slab(&[4, 4], 2, 2, 0).is_err());
    assert!(Tile::brick(&[4, 4], 0, 0).is_err());
    assert!(Tile::pencil(&[4], 0, 2, 0).is_err());
    assert!(Tile::of_grid(&[4, 4], &[2, 0], 0).is_err());
    assert!(Schedule::redistribution(&[0], &[], 0).is_err());
}

#[test]
fn memory_for_a_schedule_grows_linearly_with_ranks() {
    let allocated = |ranks: usize| {
        let shape = [ranks, ranks, 4];
        let slab = |axis, rank| vec![Tile::slab(&shape, axis, ranks, rank).unwrap()];
        let holdings: Vec<_> =
            (0..ranks).map(|rank| Holding { from: slab(0, rank), to: slab(1, rank) }).collect();
        let before = ALLOCATED.get();
        assert_eq!(Schedule::redistribution(&shape, &holdings, 5).unwrap().sends().count(), ranks - 1);
        ALLOCATED.get() - before
    };
    assert!(allocated(65_536) <= 17 * allocated(4096));
}
