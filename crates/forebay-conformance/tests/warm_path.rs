//! What a warm allocation and free must not do.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use forebay::{Address, Arena, Buffer, Pipeline, Scope, Stream, raw};
use forebay_conformance::Axpy;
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
fn a_warm_raw_allocation_and_free_calls_neither_the_driver_nor_the_system_allocator() {
    let sim = Sim::new(SimOptions { granule: Some(2 << 20), ..SimOptions::default() });
    let stream = sim.device().stream().unwrap();
    let pools = [stream.pool(), stream.device().pinned_pool()];
    let churn = || {
        let (mut slots, mut random) = ([Address(0); 100], fastrand::Rng::with_seed(1));
        for step in 0..5100 {
            let (slot, bytes) = (&mut slots[step % 100], if step < 5000 { random.u64(1..9000) } else { 0 });
            // SAFETY: the memory is never used.
            unsafe { raw::free(&stream, *slot) }.unwrap();
            *slot = raw::allocate(pools[step % 2], &stream, bytes).unwrap();
        }
    };
    stream.native();
    (0..3).for_each(|_| churn());
    let driver_calls = sim.calls().len();
    let heap_calls = HEAP_CALLS.get();
    churn();
    assert_eq!((HEAP_CALLS.get(), sim.calls().len()), (heap_calls, driver_calls));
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

#[test]
fn a_warm_arena_calls_neither_the_driver_nor_the_system_allocator() {
    let sim = Sim::new(SimOptions::default());
    let stream = sim.device().stream().unwrap();
    let arena = Arena::new(&stream, 1 << 20).unwrap();
    let some = |scope: &Scope<'_>| (0..100).try_for_each(|len| scope.alloc::<u32>("some", len).map(drop));
    let batch = || arena.batch(&stream, |batch| some(batch).and_then(|()| batch.scratch(some))).unwrap();
    (0..2).for_each(|_| batch());
    let driver_calls = sim.calls().len();
    let heap_calls = HEAP_CALLS.get();
    batch();
    assert_eq!((HEAP_CALLS.get(), sim.calls().len()), (heap_calls, driver_calls));
}

#[test]
fn a_warm_pipeline_makes_no_driver_allocation() {
    let sim = Sim::new(SimOptions::default());
    let (device, values, mut random) = (sim.device(), vec![1; 100_000], fastrand::Rng::with_seed(1));
    let (arena, axpy) =
        (Arena::new(&device.stream().unwrap(), 8 << 20).unwrap(), Axpy::new(&device).unwrap());
    let mut pipeline = Pipeline::new(&arena, Default::default()).unwrap();
    let mut allocations_in = |lens: Vec<usize>| {
        let before = sim.calls().len();
        let finished = pipeline.run(lens, |job, len| {
            let (x, mut y) = (job.input("x", &values[..len])?, job.output("y", len)?);
            axpy.queue(job.stream(), 1, &x, &mut y).and_then(|()| job.download(&y))
        });
        finished.for_each(|batch| drop(batch.result.unwrap()));
        sim.calls()[before..]
            .iter()
            .filter(|call| ["allocate", "create_page", "map", "register"].contains(call))
            .count()
    };
    assert!(allocations_in([[100_000; 20], [100; 20]].concat()) > 0);
    assert_eq!(allocations_in((0..200).map(|_| random.usize(..=100_000)).collect()), 0);
}

#[test]
fn a_launch_or_replay_on_one_stream_is_one_driver_call_for_each_kernel() {
    let sim = Sim::new(SimOptions::default());
    let stream = sim.device().stream().unwrap();
    let (axpy, x, mut y) =
        (Axpy::new(stream.device()).unwrap(), stream.alloc(9).unwrap(), stream.alloc(9).unwrap());
    let (mut graph, ()) = stream.capture("one", |stream| axpy.queue(stream, 1, &x, &mut y)).unwrap();
    let before = sim.calls().len();
    for _ in 0..3 {
        axpy.queue(&stream, 1, &x, &mut y).and_then(|()| stream.replay(&mut graph, (&x, &mut y))).unwrap();
    }
    assert_eq!(sim.calls()[before..], ["launch"; 6]);
}
