//! Memory by address: ordering on the simulated device, and look-ups and errors from any thread.
#![expect(clippy::undocumented_unsafe_blocks, reason = "each test is the only user of its memory")]

use std::sync::{Arc, Barrier};

use forebay::raw::{self, Element, Memory, Piece, Shape, SpaceKind};
use forebay::{Address, Device, Error, MemoryKind, Pool, PoolOptions, Region, Space, Stream};
use forebay_conformance::Gate;
use forebay_conformance::sim::{Sim, SimOptions};
use forebay_hal::{Backend, Pattern, StreamHandle};
use parking_lot::{Mutex, MutexGuard};

/// Simulated devices with pointers all have the same ones, and a freed address may go to another test.
fn turn() -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::new(());
    TURN.lock()
}

fn simulated(seed: u64) -> (Arc<Sim>, [Stream; 3]) {
    let sim = Sim::new(SimOptions {
        seed,
        granule: seed.is_multiple_of(2).then_some(4096),
        ..SimOptions::default()
    });
    let device = sim.device();
    (sim, [(); 3].map(|()| device.stream().unwrap()))
}

fn host() -> Stream {
    Device::open("host").unwrap().stream().unwrap()
}

fn allocate(stream: &Stream, bytes: u64) -> Address {
    raw::allocate(stream.pool(), stream, bytes).unwrap()
}

fn address_of<T>(elements: *const [T]) -> Address {
    Address(elements.cast::<T>() as u64)
}

fn bytes_at(stream: &Stream, address: Address, bytes: u64) -> Vec<u8> {
    stream.download(&unsafe { Memory::at(address, bytes) }.unwrap()).unwrap()
}

fn is_refused<T>(result: forebay::Result<T>) -> bool {
    matches!(result, Err(Error::BadAddress { .. }))
}

/// Work that Forebay does not see, as a user's own kernel is.
fn scribble(sim: &Sim, stream: &Stream, address: Address, bytes: u64) {
    unsafe { sim.fill(StreamHandle(stream.native().0 as u64), address, bytes, Pattern::ZERO) }.unwrap();
}

#[test]
fn unseen_work_never_races_with_the_next_owner_of_its_memory() {
    let _turn = turn();
    for seed in (0..40).step_by(2) {
        let ((sim, streams), mut random) = (simulated(seed), fastrand::Rng::with_seed(seed));
        let pool = Pool::new(streams[0].device(), PoolOptions { limit: Some(1 << 20), ..Default::default() })
            .unwrap();
        for _ in 0..200 {
            let ([home, user, freer], bytes) =
                ([(); 3].map(|()| &streams[random.usize(..3)]), random.u64(1..400_000));
            let at_once = random.u8(..4) == 0;
            let address = if at_once {
                raw::allocate_now(&pool, home, bytes)
            } else {
                raw::allocate(&pool, home, bytes)
            }
            .unwrap();
            if !at_once {
                scribble(&sim, home, address, bytes);
                user.follow(home).unwrap();
            }
            scribble(&sim, user, address, bytes);
            match random.u8(..7) {
                0 => unsafe { raw::free_now(address) },
                1..4 => raw::use_on(user, address + (bytes - 1))
                    .and_then(|()| unsafe { raw::free(freer, address) }),
                _ => unsafe { raw::free(user, address) },
            }
            .unwrap();
        }
        assert_eq!((sim.violations(), pool.stats().live_bytes), (vec![], 0), "seed {seed}");
    }
}

#[test]
fn transfers_on_any_stream_keep_their_order_with_or_without_pointers() {
    let _turn = turn();
    for seed in 0..20 {
        let ((sim, streams), mut random) = (simulated(seed), fastrand::Rng::with_seed(seed));
        let mut live: Vec<(Address, Vec<u8>)> = Vec::new();
        for value in 0..=255 {
            let (stream, bytes) = (&streams[random.usize(..3)], random.usize(1..20_000));
            let address = allocate(stream, bytes as u64);
            unsafe { raw::fill(stream, address, &[value], bytes as u64) }.unwrap();
            live.push((address, vec![value; bytes]));
            let [to, from] = [(); 2].map(|()| random.usize(..live.len()));
            let [to_start, from_start] = [to, from].map(|index| random.usize(..live[index].1.len()));
            let len = (live[to].1.len() - to_start).min(live[from].1.len() - from_start);
            let (to_address, from_address) = (live[to].0 + to_start as u64, live[from].0 + from_start as u64);
            unsafe { raw::copy(&streams[random.usize(..3)], to_address, from_address, len as u64) }.unwrap();
            let moved = live[from].1[from_start..][..len].to_vec();
            live[to].1[to_start..][..len].copy_from_slice(&moved);
            while live.len() > if value < 255 { 8 } else { 0 } {
                let (address, expected) = live.swap_remove(random.usize(..live.len()));
                assert_eq!(bytes_at(stream, address, expected.len() as u64), expected, "seed {seed}");
                unsafe { raw::free(&streams[random.usize(..3)], address) }.unwrap();
            }
        }
        assert_eq!(sim.violations(), Vec::<String>::new(), "seed {seed}");
    }
}

#[test]
fn devices_without_pointers_never_share_an_address() {
    let _turn = turn();
    let [(_, [first, ..]), (_, [second, ..])] = [1, 3].map(simulated);
    let [a, b] = [&first, &second].map(|stream| allocate(stream, 4));
    assert_eq!(
        [a, b].map(|address| raw::describe(address).unwrap().device),
        [first.device().clone(), second.device().clone()]
    );
    unsafe {
        raw::fill(&first, a, &[9], 4).and_then(|()| raw::copy(&second, b, a, 4)).unwrap();
        assert_eq!(bytes_at(&second, b, 4), [9; 4]);
        assert!(matches!(raw::free(&first, b), Err(Error::WrongDevice { .. })));
        raw::free(&first, a).and_then(|()| raw::free(&second, b)).unwrap();
        assert!(is_refused(raw::copy(&first, address_of([0u8; 4].as_mut_slice() as *mut [u8]), a, 4)));
    }
}

#[test]
fn every_byte_of_every_space_is_described() {
    let (_turn, stream, folder) = (turn(), host(), tempfile::tempdir().unwrap());
    let spaces = [
        (Space::Device, SpaceKind::Device),
        (Space::Pinned, SpaceKind::Pinned),
        (Space::Host(Default::default()), SpaceKind::Host),
        (Space::File(folder.path().to_owned()), SpaceKind::File),
    ];
    for (space, kind) in spaces {
        let pool =
            Pool::new(stream.device(), PoolOptions { name: "mine".to_owned(), space, ..Default::default() })
                .unwrap();
        let all: Vec<_> =
            (1..200).map(|bytes| (raw::allocate(&pool, &stream, bytes).unwrap(), bytes)).collect();
        drop(pool);
        raw::set_name(all[7].0 + 3, "eighth").unwrap();
        for (base, bytes) in all {
            let found = raw::describe(base + (bytes - 1)).unwrap();
            assert_eq!(
                (found.base, found.bytes, found.space, found.pool.as_deref()),
                (base, bytes, kind, Some("mine"))
            );
            assert_eq!(found.name, if bytes == 8 { "eighth" } else { "" });
            assert!(is_refused(raw::describe(base + bytes)));
            unsafe { raw::free(&stream, base) }.unwrap();
        }
    }
}

#[test]
fn bad_frees_and_copies_are_refused_and_change_nothing() {
    let (_turn, stream, mut own) = (turn(), host(), [5u8; 200]);
    let (kept, freed, own) = (allocate(&stream, 100), allocate(&stream, 100), address_of(&raw mut own));
    unsafe {
        raw::free(&stream, freed).unwrap();
        for address in [freed, own, kept + 16] {
            assert!(is_refused(raw::free(&stream, address)) && is_refused(raw::free_now(address)));
        }
        raw::copy(&stream, kept, own, 100).unwrap();
        assert!(matches!(raw::copy(&stream, kept + 1, own, 100), Err(Error::OutOfBounds { .. })));
        assert!(matches!(raw::copy(&stream, own, kept, 101), Err(Error::OutOfBounds { .. })));
        assert!(
            is_refused(raw::copy(&stream, freed, own, 1))
                && is_refused(raw::copy(&stream, kept, Address(0), 1))
        );
        let pieces =
            [Piece { to: kept, from: kept + 50, bytes: 0 }, Piece { to: kept + 99, from: own, bytes: 2 }];
        assert!(raw::copy_batch(&stream, &pieces).is_err());
        assert!(matches!(
            raw::allocate(stream.pool(), &stream, u64::MAX - 3),
            Err(Error::SizeOverflow { .. })
        ));
        assert!(raw::resize(&stream, kept, 1 << 61).is_err());
        assert_eq!(bytes_at(&stream, kept, 100), [5; 100]);
        raw::free(&stream, kept).unwrap();
    }
}

#[test]
#[cfg(target_os = "linux")]
fn memory_that_the_host_cannot_read_is_not_taken_for_the_hosts() {
    let (_turn, stream, bytes) = (turn(), host(), 8 << 20);
    unsafe {
        let reserved = libc::mmap(
            std::ptr::null_mut(),
            bytes,
            libc::PROT_NONE,
            libc::MAP_PRIVATE | libc::MAP_ANONYMOUS,
            -1,
            0,
        );
        assert!(is_refused(raw::copy(
            &stream,
            address_of([0u8; 8].as_mut_slice() as *mut [u8]),
            Address(reserved as u64 + (4 << 20)),
            8
        )));
        libc::munmap(reserved, bytes);
    }
}

#[test]
fn of_threads_that_free_the_same_addresses_exactly_one_succeeds_for_each() {
    let (_turn, stream, start) = (turn(), host(), Barrier::new(4));
    let pool = Pool::new(stream.device(), PoolOptions::default()).unwrap();
    let all: Vec<_> = (0..3000).map(|_| raw::allocate(&pool, &stream, 64).unwrap()).collect();
    let free_all = |thread: usize| {
        let own = stream.device().stream().unwrap();
        start.wait();
        all.iter()
            .filter(|&&address| unsafe { raw::free([&stream, &own][thread % 2], address) }.is_ok())
            .count()
    };
    let freed: usize = std::thread::scope(|scope| {
        let threads: Vec<_> = (0..3).map(|thread| scope.spawn(move || free_all(thread))).collect();
        free_all(0) + threads.into_iter().map(|thread| thread.join().unwrap()).sum::<usize>()
    });
    assert_eq!((freed, pool.stats().live_bytes), (all.len(), 0));
}

#[test]
fn threads_that_share_a_stream_never_get_the_same_bytes() {
    let (_turn, stream, start) = (turn(), host(), Barrier::new(3));
    let pool = Pool::new(stream.device(), PoolOptions::default()).unwrap();
    let churn = |thread: u8| {
        start.wait();
        for round in 0..200 {
            let sizes = (0..50).map(|index| 1 + (round * 50 + index) * 37 % 900);
            let blocks = Vec::from_iter(sizes.map(|len| {
                let address = raw::allocate(&pool, &stream, len as u64).unwrap();
                std::ptr::slice_from_raw_parts_mut(address.0 as *mut u8, len)
            }));
            blocks.iter().for_each(|&block| unsafe { &mut *block }.fill(thread));
            for block in blocks {
                assert!(unsafe { &*block }.iter().all(|&byte| byte == thread));
                unsafe { raw::free(&stream, address_of(block)) }.unwrap();
            }
        }
    };
    std::thread::scope(|scope| (0..3).for_each(|thread| _ = scope.spawn(move || churn(thread))));
    assert_eq!((pool.stats().allocations, pool.stats().live_bytes), (3 * 200 * 50, 0));
}

#[test]
fn a_pool_inside_a_raw_allocation_frees_only_its_own_blocks() {
    let (_turn, stream) = (turn(), host());
    let outer = allocate(&stream, 4096);
    let space = Space::Region(unsafe { Region::new(outer, 4096, MemoryKind::Device, ()) });
    let pool = Pool::new(stream.device(), PoolOptions { space, ..Default::default() }).unwrap();
    let inner = raw::allocate(&pool, &stream, 16).unwrap();
    assert_eq!((inner, raw::describe(inner).unwrap().bytes), (outer, 16));
    unsafe { raw::free(&stream, inner) }.unwrap();
    assert!(is_refused(unsafe { raw::free(&stream, inner) }));
    assert_eq!((pool.stats().live_bytes, raw::describe(outer).unwrap().bytes), (0, 4096));
    drop(pool);
    unsafe { raw::free(&stream, outer) }.unwrap();
}

#[test]
fn a_batch_checks_a_piece_that_follows_others_from_the_host() {
    let (_turn, stream, mut own) = (turn(), host(), [1u8; 8]);
    let ([to, small], own) = ([64, 4].map(|bytes| allocate(&stream, bytes)), address_of(&raw mut own));
    let pieces = |bytes| [Piece { to, from: own, bytes: 8 }, Piece { to: to + 8, from: small, bytes }];
    unsafe {
        assert!(matches!(raw::copy_batch(&stream, &pieces(5)), Err(Error::OutOfBounds { .. })));
        raw::fill(&stream, small, &[2], 4).and_then(|()| raw::copy_batch(&stream, &pieces(4))).unwrap();
        assert_eq!(bytes_at(&stream, to + 6, 4), [1, 1, 2, 2]);
        raw::free(&stream, to).and_then(|()| raw::free(&stream, small)).unwrap();
    }
}

#[test]
fn boxes_of_one_allocation_may_interleave() {
    let (_turn, stream) = (turn(), host());
    let (grid, values) = (allocate(&stream, 9), [1u8, 2, 3, 4, 5, 6, 7, 8, 9]);
    let shape =
        Shape { element: Element::Bytes(1), extents: &[3, 3], to_strides: &[1, 3], from_strides: &[3, 1] };
    unsafe {
        raw::copy(&stream, grid, address_of(&values), 9)
            .and_then(|()| raw::copy_shaped(&stream, grid, grid, shape))
    }
    .unwrap();
    assert_eq!(bytes_at(&stream, grid, 9), [1, 4, 7, 2, 5, 8, 3, 6, 9]);
    unsafe { raw::free_now(grid) }.unwrap();
}

#[test]
fn a_free_on_a_busy_stream_does_not_wait_and_its_memory_is_not_given_to_another() {
    let (_turn, busy, other) = (turn(), host(), host());
    let address = allocate(&other, 1 << 20);
    let gate = Gate::on(&busy).unwrap();
    unsafe { raw::free(&busy, address) }.unwrap();
    let next = allocate(&other, 1 << 20);
    assert!(next != address || !other.is_idle().unwrap());
    gate.open().unwrap();
    unsafe { raw::free(&other, next) }.unwrap();
}
