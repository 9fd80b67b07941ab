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

fn spawn<T: 'static + Send>(work: impl FnOnce() -> T + Send + 'static) -> thread::JoinHandle<T> {
    thread::Builder::new().stack_size(STACK).spawn(work).unwrap()
}

/// Runs `first`, then `one` beside `other`, and then `last` with what `one` returned.
fn model<T: 'static>(first: fn(&World), one: fn(&World) -> T, other: fn(&World), last: fn(&World, T)) {
    let run = move || {
        let world = Arc::new(World::new());
        first(&world);
        let shared = Arc::clone(&world);
        let beside = spawn(move || other(&shared));
        let result = one(&world);
        beside.join().unwrap();
        last(&world, result);
        world.home.timeline.driver.sim.violations()
    };
    loom::model(move || assert_eq!(spawn(run).join().unwrap(), [""; 0]));
}

#[test]
fn an_event_or_a_wait_on_another_thread_vouches_for_no_later_work() {
    let others: [fn(&World); 4] = [
        |world| drop(world.home.timeline.record(false).unwrap()),
        |world| world.home.timeline.synchronize(world.home.handle).unwrap(),
        |world| _ = world.home.timeline.is_idle(world.home.handle).unwrap(),
        |world| world.home.timeline.poll().unwrap(),
    ];
    for other in others {
        let busy = |world: &World| _ = world.home.timeline.tick();
        model(busy, |world| world.use_on_side_after(world.home.write(), true), other, |_, ()| ());
    }
}

#[test]
fn a_wait_is_skipped_only_once_another_thread_has_queued_it() {
    let read = |world: &World| world.use_on_side_after(1, false);
    model(|world| assert_eq!(world.home.write(), 1), read, read, |_, ()| ());
}

#[test]
fn a_writer_follows_two_readers_that_guessed_their_counts_at_once() {
    let read = |world: &World| {
        world.home.queue(false);
        Usage::record_quietly(&world.home.timeline, [(&world.usage, false)].into_iter());
        // With no event between the reads, a count that is too low would do no harm.
        world.home.timeline.record(false).unwrap();
    };
    let write = |world: &World, ()| {
        let access = Access { bytes: 0..BYTES, is_whole: true, writes: true, is_hull: false };
        let mut stamps = Stamps::default();
        world.usage.dependencies(world.home.timeline.slot, world.side.timeline.slot, &access, &mut stamps);
        world.use_on_side_after(stamps.iter().next().unwrap().count, true);
    };
    model(|_| (), read, read, write);
}

#[test]
fn a_free_covers_unseen_work_while_another_thread_records() {
    let free = |world: &World| {
        world.home.queue(true);
        world.home.timeline.past_unseen_work(0)
    };
    let record = |world: &World| drop(world.home.timeline.record(false).unwrap());
    model(
        |world| world.home.timeline.expose(),
        free,
        record,
        |world, count| world.use_on_side_after(count, true),
    );
}

#[test]
fn a_free_covers_unseen_work_while_its_stream_closes() {
    let unseen = |world: &World| {
        world.home.timeline.expose();
        world.home.queue(true);
    };
    let free = |world: &World| world.use_on_side_after(world.home.timeline.past_unseen_work(0), true);
    model(unseen, free, |world| world.home.timeline.close().unwrap(), |_, ()| ());
}
