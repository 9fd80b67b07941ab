//! What a warm allocation and free must not do.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use forebay::{Buffer, Stream};
use forebay_conformance::sim::{Sim, SimOptions};

thread_local!(static HEAP_CALLS: Cell<u64> = const { Cell::new(0) });

struct Counting;

// SAFETY: it passes each call on to the system allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        HEAP_CALLS.set(HEAP_CALLS.get() + 1);
        // SAFETY: the caller's promise.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        HEAP_CALLS.set(HEAP_CALLS.get() + 1);
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

fn churn(stream: &Stream, slots: &mut [Buffer<u8>]) {
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..5000 {
        let (slot, most) = (random.usize(..slots.len()), 1 << random.u8(1..22));
        slots[slot] = stream.alloc(random.usize(1..most)).unwrap();
    }
    slots.fill_with(Buffer::default);
}

#[test]
fn a_warm_allocation_and_free_calls_neither_the_driver_nor_the_system_allocator() {
    for exposed in [false, true] {
        let sim = Sim::new(SimOptions { granule: Some(2 << 20), ..SimOptions::default() });
        let stream = sim.device().stream().unwrap();
        if exposed {
            stream.native();
        }
        let mut slots: Vec<Buffer<u8>> = (0..100).map(|_| Buffer::default()).collect();
        (0..3).for_each(|_| churn(&stream, &mut slots));
        assert!(HEAP_CALLS.get() > 0 && sim.calls().contains(&"create_page"), "the counters see nothing");

        let driver_calls = sim.calls().len();
        let heap_calls = HEAP_CALLS.get();
        churn(&stream, &mut slots);
        assert_eq!(HEAP_CALLS.get(), heap_calls);
        assert_eq!(sim.calls().len(), driver_calls);
    }
}

#[test]
fn work_on_one_stream_needs_no_event() {
    let sim = Sim::new(SimOptions::default());
    let stream = sim.device().stream().unwrap();
    let mut kept = stream.alloc_zeroed::<u8>(100).unwrap();
    for len in (100..4_000_000).step_by(130_001) {
        let mut next = stream.alloc_zeroed(len).unwrap();
        stream.copy(&mut next.slice_mut(..kept.len()).unwrap(), &kept).unwrap();
        kept = next;
    }
    assert!(stream.pool().stats().pages_moved > 0);
    assert_eq!(sim.calls().iter().find(|call| call.contains("event") || call.contains("synchronize")), None);
}

#[test]
fn a_buffer_that_has_settled_on_another_stream_needs_no_more_events() {
    let sim = Sim::new(SimOptions::default());
    let device = sim.device();
    let (io, work) = (device.stream().unwrap(), device.stream().unwrap());
    let (weights, mut output) = (io.upload(&[1u8; 64]).unwrap(), work.alloc(64).unwrap());
    (0..100).for_each(|_| work.copy(&mut output, &weights).unwrap());
    let before = sim.calls().len();
    (0..10).for_each(|_| work.copy(&mut output, &weights).unwrap());
    assert_eq!(sim.calls()[before..], ["copy"; 10]);
}
