//! Counts, events and a buffer's usage. Two streams use one buffer, and the simulated device sees any race.

use std::sync::Arc;

use forebay_hal::{Address, Backend, Location, MemoryKind, Pattern, Priority, StreamHandle};
use loom::thread;

use crate::driver::Driver;
use crate::order::{Access, Stamps, Timeline, Usage};

const BYTES: u64 = 256;
/// In words. Loom's own is too short for the report of a panic.
const STACK: usize = 1 << 15;

struct Stream {
    timeline: Timeline,
    handle: StreamHandle,
    buffer: Address,
}

impl Stream {
    fn queue(&self, writes: bool) {
        // SAFETY: the stream and the buffer are live, and the simulated device survives a race.
        let call = |backend: &dyn Backend| unsafe {
            match writes {
                true => backend.fill(self.handle, self.buffer, BYTES, Pattern::ZERO),
                false => backend.prefetch(self.handle, self.buffer, BYTES, Location::Device),
            }
        };
        self.timeline.driver.call("use the buffer", call).unwrap();
    }

    /// Returns its count.
    fn write(&self) -> u64 {
        self.queue(true);
        self.timeline.tick()
    }
}

struct World {
    home: Stream,
    side: Stream,
    usage: Usage,
}

impl World {
    fn new() -> Self {
        let driver = Arc::new(Driver::new());
        let buffer = driver.sim.allocate(MemoryKind::Device, None, BYTES).unwrap();
        let [home, side] = [0, 1].map(|slot| {
            let handle = driver.sim.create_stream(Priority::Normal).unwrap();
            Stream { timeline: Timeline::new(slot, Arc::clone(&driver), handle), handle, buffer }
        });
        Self { home, side, usage: Usage::after(0) }
    }

    fn use_on_side_after(&self, count: u64, writes: bool) {
        self.side.timeline.wait_for(&self.home.timeline, count).unwrap();
        self.side.queue(writes);
    }
}

fn spawn(work: impl FnOnce() + Send + 'static) -> thread::JoinHandle<()> {
    thread::Builder::new().stack_size(STACK).spawn(work).unwrap()
}

/// Runs `first`, then the two `rivals` at once, and then `last`.
fn model(first: fn(&World), rivals: [fn(&World); 2], last: fn(&World)) {
    // Loom misses some interleavings of a load and a store, and which depends on the thread that it tries first.
    for [one, other] in [rivals, [rivals[1], rivals[0]]] {
        let run = move || {
            let world = Arc::new(World::new());
            first(&world);
            let shared = Arc::clone(&world);
            let beside = spawn(move || other(&shared));
            one(&world);
            beside.join().unwrap();
            last(&world);
            assert_eq!(world.home.timeline.driver.sim.violations(), [""; 0]);
        };
        loom::model(move || spawn(run).join().unwrap());
    }
}

fn record(world: &World) {
    world.home.timeline.record(false).unwrap();
}

fn free_and_reuse(world: &World) {
    world.use_on_side_after(world.home.timeline.past_unseen_work(0), true);
}

#[test]
fn an_event_or_a_wait_on_another_thread_vouches_for_no_later_work() {
    let others: [fn(&World); 4] = [
        record,
        |world| world.home.timeline.synchronize(world.home.handle).unwrap(),
        |world| _ = world.home.timeline.is_idle(world.home.handle).unwrap(),
        |world| world.home.timeline.poll().unwrap(),
    ];
    for other in others {
        let write_twice = |world: &World| world.use_on_side_after(world.home.write(), true);
        model(|world| _ = world.home.timeline.tick(), [write_twice, other], |_| ());
    }
}

#[test]
fn a_wait_is_skipped_only_once_another_thread_has_queued_it() {
    let read = |world: &World| world.use_on_side_after(1, false);
    model(|world| assert_eq!(world.home.write(), 1), [read, read], |_| ());
}

#[test]
fn a_writer_follows_a_reader_whose_count_another_has_overwritten() {
    fn read(world: &World) {
        world.home.queue(false);
        Usage::record_quietly(&world.home.timeline, [(&world.usage, false)].into_iter());
    }
    // With no event between the reads, a count that is too low would do no harm.
    let read_twice = |world: &World| [read, record, read].iter().for_each(|step| step(world));
    model(
        |_| (),
        [read_twice, read],
        |world| {
            let access = Access { bytes: 0..BYTES, is_whole: true, writes: true, is_hull: false };
            let mut stamps = Stamps::default();
            world.usage.dependencies(
                world.home.timeline.slot,
                world.side.timeline.slot,
                &access,
                &mut stamps,
            );
            world.use_on_side_after(stamps.iter().next().unwrap().count, true);
        },
    );
}

#[test]
fn a_free_covers_unseen_work_while_another_thread_records() {
    let write_and_free = |world: &World| {
        world.home.queue(true);
        free_and_reuse(world);
    };
    model(|world| world.home.timeline.expose(), [write_and_free, record], |_| ());
}

#[test]
fn a_free_covers_unseen_work_while_its_stream_closes() {
    let write = |world: &World| {
        world.home.timeline.expose();
        world.home.queue(true);
    };
    model(write, [free_and_reuse, |world| world.home.timeline.close().unwrap()], |_| ());
}
