//! Pools on a device that is short of memory, or whose streams are slow or out of reach.

use std::sync::Arc;

use forebay::{Device, Error, Module, Pool, PoolOptions, Stream};
use forebay_conformance::sim::{Sim, SimOptions};
use forebay_conformance::{Gate, kernel_source};

const PAGE: usize = 4096;

fn device_of(pages: usize) -> (Arc<Sim>, Device, [Stream; 2]) {
    let sim = Sim::new(SimOptions { memory: (pages * PAGE) as u64, ..SimOptions::default() });
    let device = sim.device();
    let streams = [(); 2].map(|()| device.stream().unwrap());
    (sim, device, streams)
}

#[test]
fn a_pool_takes_the_idle_memory_of_its_siblings() {
    for plain_chunks in [false, true] {
        let (sim, device, [stream, _]) = device_of(64);
        let sibling = Pool::new(&device, PoolOptions { plain_chunks, ..Default::default() }).unwrap();
        stream.fill(&mut sibling.alloc::<u8>(&stream, 60 * PAGE).unwrap(), 1).unwrap();
        let _all = stream.alloc::<u8>(64 * PAGE).unwrap();
        assert_eq!((sibling.stats().reserved_bytes, sim.violations()), (0, vec![]));
    }
}

#[test]
fn streams_graphs_and_modules_get_the_idle_memory_of_pools() {
    let (sim, device, [stream, _]) = device_of(64);
    sim.need_room_for_streams(PAGE as u64);
    let mut output = stream.alloc::<u8>(PAGE).unwrap();
    let take_the_rest = || stream.alloc_zeroed::<u8>(63 * PAGE).unwrap();

    let rest = take_the_rest();
    assert!(device.stream().unwrap_err().to_string().contains("out of memory"));
    drop(rest);
    device.stream().unwrap();

    let fills = |main: &Stream| {
        main.fork()?.fill(&mut output, 1).and_then(|()| main.fill(&mut output, 2))?;
        drop(take_the_rest());
        Ok::<_, Error>(())
    };
    stream.capture("fills", fills).unwrap();

    drop(take_the_rest());
    Module::compile(&device, &kernel_source(&device)).unwrap();
    assert_eq!(sim.violations(), [""; 0]);
}

#[test]
fn a_checked_pools_first_block_gets_the_idle_memory_of_its_siblings() {
    let (sim, device, [stream, _]) = device_of(64);
    let checked = Pool::new(&device, PoolOptions { check: true, ..PoolOptions::default() }).unwrap();
    drop(stream.alloc_zeroed::<u8>(64 * PAGE).unwrap());
    checked.alloc::<u8>(&stream, PAGE).unwrap();
    assert_eq!(sim.violations(), [""; 0]);
}

#[test]
fn a_refusal_by_the_driver_is_reported_in_its_words_and_holds_no_more_memory() {
    let (sim, device, [stream, _]) = device_of(64);
    let sibling = Pool::new(&device, PoolOptions::default()).unwrap();
    let _held = sibling.alloc::<u8>(&stream, 60 * PAGE).unwrap();
    let message = stream.alloc::<u8>(5 * PAGE).unwrap_err().to_string();
    assert_eq!(
        message,
        "out of memory on sim: asked for 20.0 KiB (20480 bytes); pool \"default\" has 0 B live and 0 B idle; \
         the device has 16.0 KiB free of 256.0 KiB; the largest holders are pool \"unnamed\" 240.0 KiB; \
         create_page: out of memory"
    );
    assert_eq!(sim.bytes_held(), 60 * PAGE as u64);
}

#[test]
fn a_size_past_32_bits_is_exact() {
    let sim = Sim::new(SimOptions { granule: Some(2 << 20), ..SimOptions::default() });
    let stream = sim.device().stream().unwrap();
    let buffer = stream.alloc::<f64>(1024 * 9600 * 120).unwrap();
    assert_eq!((buffer.len(), stream.pool().stats().live_bytes), (1024 * 9600 * 120, 9_437_184_000));
    assert_eq!(sim.bytes_held(), stream.pool().stats().reserved_bytes);
}

#[test]
fn a_producer_far_ahead_of_its_consumer_gets_two_buffers_and_no_more() {
    let (sim, device, [producer, consumer]) = device_of(100_000);
    let mut output = consumer.alloc::<u8>(1).unwrap();
    let gate = Gate::on(&consumer).unwrap();
    for round in 0..50 {
        let batch = producer.alloc_zeroed::<u8>(1000 * PAGE).unwrap();
        consumer.copy(&mut output, &batch.slice(..1).unwrap()).unwrap();
        if round == 1 {
            producer.synchronize_timeout(std::time::Duration::from_secs(10)).expect("the stages overlap");
        }
    }
    assert!(device.pool().stats().peak_reserved_bytes < (2500 * PAGE) as u64);
    gate.open().unwrap();
    assert_eq!(sim.violations(), [""; 0]);
}

#[test]
fn old_windows_are_closed_so_that_mappings_stay_bounded() {
    let (sim, device, [stream, _]) = device_of(400);
    let mut random = fastrand::Rng::with_seed(3);
    let mut slots: Vec<_> = (0..5).map(|_| stream.alloc::<u8>(0).unwrap()).collect();
    while device.pool().stats().pages_moved < 40_000 {
        let slot = random.usize(..slots.len());
        slots[slot] = Default::default();
        slots[slot] = stream.alloc(random.usize(40 * PAGE..78 * PAGE)).unwrap();
        stream.fill(&mut slots[slot].slice_mut(..8).unwrap(), 1).unwrap();
    }
    assert!(sim.resources() < 20_000, "{} resources", sim.resources());
    assert_eq!(sim.violations(), [""; 0]);
}

#[test]
fn a_foreign_capture_is_left_alone() {
    let (sim, device, [exposed, other]) = device_of(16);
    let native = exposed.native();
    let mut kept = exposed.alloc::<u8>(PAGE).unwrap();
    drop(exposed.alloc_zeroed::<u8>(15 * PAGE).unwrap());
    sim.set_capturing(native, true);

    assert!(matches!(other.alloc::<u8>(PAGE), Err(Error::OutOfMemory(_))));
    assert!(matches!(exposed.synchronize(), Err(Error::Capturing { .. })));
    assert!(matches!(exposed.record(), Err(Error::Capturing { .. })));
    assert!(matches!(exposed.fill(&mut kept, 0), Err(Error::Capturing { .. })));
    assert_eq!(device.pool().trim().unwrap(), 0);
    exposed.foreign(&mut exposed.alloc::<u8>(PAGE).unwrap(), |_, _| ()).unwrap();

    sim.set_capturing(native, false);
    other.alloc_zeroed::<u8>(PAGE).unwrap();
    assert_eq!(sim.violations(), [""; 0]);
}

#[test]
fn short_lived_streams_reuse_their_slots_and_memory() {
    let (sim, device, _) = device_of(1000);
    for _ in 0..20_000 {
        drop(device.stream().unwrap().alloc::<u8>(10 * PAGE).unwrap());
    }
    assert_eq!(sim.bytes_held(), 10 * PAGE as u64);
}

#[test]
fn staging_stays_bounded_however_much_is_uploaded() {
    let (sim, _device, [stream, _]) = device_of(1000);
    let (mut buffer, data) = (stream.alloc::<u8>(100_000).unwrap(), vec![1; 100_000]);
    (0..1000).for_each(|_| stream.upload_into(&mut buffer, &data).unwrap());
    let pinned_chunks = sim.calls().iter().filter(|&&call| call == "allocate").count();
    assert!((1..=4).contains(&pinned_chunks), "{pinned_chunks} chunks");
    assert_eq!(sim.violations(), [""; 0]);
}

#[test]
fn a_crowd_of_streams_keeps_an_exact_peak_and_still_shares_a_limit() {
    let sim = Sim::new(SimOptions::default());
    let device = sim.device();
    let streams = Vec::from_iter((0..200).map(|_| device.stream().unwrap()));
    let churn = || {
        let (mut random, mut live, mut peak) = (fastrand::Rng::with_seed(1), Vec::new(), 0);
        for step in 0..20_000 {
            if step >= 1000 {
                live.swap_remove(random.usize(..1000));
            }
            live.push(streams[random.usize(..200)].alloc::<u8>(random.usize(1..500)).unwrap());
            peak = peak.max(live.iter().map(|buffer| buffer.len() as u64).sum());
        }
        peak
    };
    assert_eq!(churn(), device.pool().stats().peak_live_bytes);
    device.pool().reset_peaks();
    assert_eq!(churn(), device.pool().stats().peak_live_bytes);

    let reserved = device.pool().stats().reserved_bytes;
    device.pool().set_limit(Some(reserved)).unwrap();
    streams.iter().step_by(50).for_each(|stream| drop(stream.alloc_zeroed::<u8>(reserved as usize).unwrap()));
    assert_eq!(sim.violations(), [""; 0]);
}

#[test]
fn what_another_thread_frees_is_idle_at_once_and_is_reused_behind_its_work() {
    let sim = Sim::new(SimOptions::default());
    let device = sim.device();
    let pool = Pool::new(&device, PoolOptions { limit: Some(8 * 4096), ..Default::default() }).unwrap();
    let (own, other) = (device.stream().unwrap(), device.stream().unwrap());
    let free_elsewhere = |buffers: Vec<forebay::Buffer<u8>>| {
        let use_and_drop = |mut buffer| other.fill(&mut buffer, 1).unwrap();
        std::thread::scope(|scope| _ = scope.spawn(|| buffers.into_iter().for_each(use_and_drop)));
    };
    for _ in 0..3 {
        let mut buffers = Vec::from_iter((0..8).map(|_| pool.alloc(&own, 4096).unwrap()));
        buffers.iter_mut().for_each(|buffer| own.zero(buffer).unwrap());
        free_elsewhere(buffers);
        assert_eq!((pool.stats().live_bytes, pool.stats().peak_live_bytes), (0, 8 * 4096));
    }
    let [early, last] = [(); 2].map(|()| pool.alloc(&own, 4096).unwrap());
    free_elsewhere(vec![early]);
    drop(pool);
    free_elsewhere(vec![last]);
    assert_eq!((sim.bytes_held(), sim.violations()), (0, vec![]));
}
