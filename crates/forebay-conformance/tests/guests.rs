//! Other libraries' allocations on the simulated device, which sees their unordered accesses and disturbed captures.
#![expect(
    clippy::undocumented_unsafe_blocks,
    reason = "each test is the only user of its streams and memory"
)]

use std::sync::Arc;

use forebay::guest::{GraphPoolId, GuestStream, Guests};
use forebay::{Address, Error, NativeStream, Priority};
use forebay_conformance::sim::{Sim, SimOptions};
use forebay_hal::{Backend, Pattern, StreamHandle};
use parking_lot::{Mutex, MutexGuard};

const MIB: u64 = 1 << 20;
const POOL: GraphPoolId = [1, 0];

/// A library on a simulated device. Those all have the same addresses, so there is one at a time.
struct Library {
    sim: Arc<Sim>,
    guests: Arc<Guests>,
    _turn: MutexGuard<'static, ()>,
}

fn handle(stream: GuestStream) -> StreamHandle {
    StreamHandle(stream.native.0 as u64)
}

impl Library {
    fn new(seed: u64, memory: u64) -> Self {
        static TURN: Mutex<()> = Mutex::new(());
        let (_turn, sim) = (TURN.lock(), Sim::new(SimOptions { seed, memory, granule: Some(16 << 10) }));
        Self { guests: Guests::new(&sim.device()), sim, _turn }
    }

    fn stream(&self, is_lasting: bool) -> GuestStream {
        GuestStream {
            native: NativeStream(self.sim.create_stream(Priority::Normal).unwrap().0 as usize),
            is_lasting,
        }
    }

    fn write(&self, stream: GuestStream, address: Address, bytes: u64) {
        unsafe { self.sim.fill(handle(stream), address, bytes, Pattern::ZERO) }.unwrap();
    }

    fn follow(&self, waiter: GuestStream, other: GuestStream) {
        unsafe { self.sim.wait_event(handle(waiter), self.sim.record_event(handle(other), false).unwrap()) }
            .unwrap();
    }

    fn allocate(&self, stream: GuestStream, pool: Option<GraphPoolId>, bytes: u64) -> Address {
        unsafe { self.guests.allocate(0, stream, pool, bytes) }.unwrap()
    }

    fn free(&self, address: Address, current: GuestStream) {
        unsafe { self.guests.free(address, || Some(current)) }.unwrap().unwrap();
    }

    fn live_bytes(&self) -> u64 {
        self.guests.device().pool().stats().live_bytes
    }
}

impl Drop for Library {
    fn drop(&mut self) {
        assert!(std::thread::panicking() || self.sim.violations().is_empty(), "{:?}", self.sim.violations());
    }
}

/// Returns how many races there were.
fn use_across_streams(seed: u64, declares: bool) -> usize {
    let (library, mut random) = (Library::new(seed, MIB), fastrand::Rng::with_seed(seed));
    let mut streams = [true, true, false, false].map(|is_lasting| library.stream(is_lasting));
    for _ in 0..150 {
        let ([home, user], bytes) = ([(); 2].map(|()| streams[random.usize(..4)]), random.u64(1..700_000));
        let address = library.allocate(home, None, bytes);
        _ = unsafe { library.sim.fill(handle(home), address, bytes, Pattern::ZERO) };
        library.follow(user, home);
        _ = unsafe { library.sim.fill(handle(user), address, bytes, Pattern::ZERO) };
        let records = declares && random.bool();
        if records {
            assert!(unsafe { library.guests.record_use(address, user) }.unwrap());
        }
        library.free(address, if declares && !records { user } else { home });
        if random.u8(..8) == 0 {
            // The new stream gets the old one's handle.
            unsafe { library.sim.destroy_stream(handle(streams[3])) }.unwrap();
            (0..3).for_each(|index| {
                library.free(library.allocate(streams[index], None, 500_000), streams[index])
            });
            streams[3] = library.stream(false);
        }
    }
    assert_eq!((library.live_bytes(), library.guests.tally(0).blocks.current), (0, 0));
    library.sim.take_violations().len()
}

#[test]
fn streams_share_a_full_device_without_a_race_though_some_come_and_go() {
    (0..20).for_each(|seed| assert_eq!(use_across_streams(seed, true), 0, "seed {seed}"));
    assert!(use_across_streams(0, false) > 0, "the check cannot see an undeclared use");
}

#[test]
fn a_graphs_freed_memory_stays_its_own_until_the_pool_is_released() {
    let library = Library::new(1, 8 * MIB);
    let ([main, capturing], guests) = ([(); 2].map(|()| library.stream(true)), &library.guests);
    for stream in [main, capturing] {
        let earlier = library.allocate(stream, None, 7 * MIB);
        library.write(stream, earlier, 7 * MIB);
        library.free(earlier, stream);
    }
    guests.begin_capture(POOL);
    library.sim.set_capturing(capturing.native, true);
    let temporary = library.allocate(capturing, Some(POOL), 3 * MIB);
    library.free(temporary, capturing);
    assert_eq!(library.allocate(capturing, Some(POOL), MIB), temporary);
    let refused = unsafe { guests.allocate(0, capturing, Some(POOL), 6 * MIB) };
    assert!(
        matches!(refused, Err(Error::OutOfMemory(_))) && !library.sim.calls().contains(&"synchronize_device")
    );
    library.sim.set_capturing(capturing.native, false);
    guests.end_capture(POOL).unwrap();
    library.free(temporary, main);

    let replayer = library.stream(true);
    guests.trim().unwrap();
    library.write(replayer, temporary, 3 * MIB);
    assert!(unsafe { guests.allocate(0, main, None, 6 * MIB) }.is_err());
    library.write(replayer, temporary, 3 * MIB);
    guests.release(POOL);
    let all = library.allocate(main, None, 8 * MIB);
    library.write(main, all, 8 * MIB);
    library.free(all, main);
    assert_eq!((guests.tally(0).failures, guests.holders(POOL), library.live_bytes()), (2, 0, 0));
}

#[test]
fn a_graphs_block_that_another_stream_used_is_not_taken_again_in_that_capture() {
    let library = Library::new(2, 8 * MIB);
    let ([first, side], guests) = ([(); 2].map(|()| library.stream(true)), &library.guests);
    guests.begin_capture(POOL);
    let crossed = library.allocate(first, Some(POOL), 2 * MIB);
    unsafe { guests.record_use(crossed, side) }.unwrap();
    library.free(crossed, first);
    let second = library.allocate(first, Some(POOL), 2 * MIB);
    library.free(second, first);
    let third = library.allocate(side, Some(POOL), 2 * MIB);
    assert!(second != crossed && ![crossed, second].contains(&third));
    guests.end_capture(POOL).unwrap();
    guests.begin_capture(POOL);
    let again = [(); 2].map(|()| library.allocate(first, Some(POOL), 2 * MIB));
    assert!(again.contains(&crossed) && again.contains(&second));
    assert!(guests.end_capture(POOL).is_ok() && guests.end_capture(POOL).is_err());
}

#[test]
fn a_capture_that_nobody_announced_keeps_its_memory_until_its_graph_is_gone() {
    let library = Library::new(3, 8 * MIB);
    let stream = library.stream(false);
    for _ in 0..10 {
        library.sim.set_capturing(stream.native, true);
        let [temporary, result] = [3 * MIB, 1000].map(|bytes| library.allocate(stream, None, bytes));
        library.free(temporary, stream);
        library.sim.set_capturing(stream.native, false);
        library.guests.trim().unwrap();
        library.write(stream, temporary, 3 * MIB);
        library.sim.destroy_captured_graphs();
        library.free(result, stream);
    }
    assert_eq!(library.live_bytes(), 0);
}

#[test]
fn a_checkpoint_brings_back_the_blocks_that_were_live() {
    let library = Library::new(4, 8 * MIB);
    let (stream, guests) = (library.stream(true), &library.guests);
    guests.hold(POOL);
    let [a, b] = [1000, 5000].map(|bytes| library.allocate(stream, Some(POOL), bytes));
    library.free(a, stream);
    let checkpoint = guests.checkpoint(POOL).unwrap();
    library.free(b, stream);
    let over_both = library.allocate(stream, Some(POOL), 9000);
    let restored = unsafe { guests.restore(&checkpoint) }.unwrap();
    assert_eq!(
        (restored.freed, restored.allocated, guests.tally(0).requested.current),
        (vec![over_both], vec![b], 5000)
    );
    assert_eq!(library.allocate(stream, Some(POOL), 1000), a);
    assert!(library.allocate(stream, Some(POOL), 2000) >= b + 5000);
    assert_eq!(guests.blocks(0).len(), 3);
    guests.release(POOL);
    assert!(unsafe { guests.restore(&checkpoint) }.is_err());
}

#[test]
fn each_account_counts_its_own_blocks() {
    let library = Library::new(5, 8 * MIB);
    let (stream, guests) = (library.stream(true), &library.guests);
    let other = unsafe { guests.allocate(1, stream, None, 7) }.unwrap();
    let [first, second, empty] = [1000, 10, 0].map(|bytes| library.allocate(stream, None, bytes));
    library.free(first, stream);
    let tally = guests.tally(0);
    assert_eq!(
        (tally.requested.current, tally.allocated.peak, tally.blocks.added, empty),
        (10, 1280, 2, Address(0))
    );
    guests.reset_peaks(0);
    guests.reset_sums(0);
    assert_eq!(
        (guests.tally(0).allocated.peak, guests.tally(0).blocks.added, guests.tally(1).requested.current),
        (256, 0, 7)
    );
    assert_eq!(unsafe { guests.free(first, || None) }.unwrap(), None);
    [second, other].into_iter().for_each(|address| library.free(address, stream));
}
