//! Faults that other memory runtimes have shipped, where no conformance case plays them already.

use std::sync::Arc;

use forebay::{Arena, Device, Error, Layout, Pipeline, Pool, PoolOptions, Stream, StreamOptions, raw};
use forebay_conformance::Gate;
use forebay_conformance::sim::{Sim, SimOptions};

const PAGE: usize = 4096;
const LEN: usize = 16 * PAGE;

/// On the host, where a race spoils the data, and on a simulated device, which sees any.
fn on_both(check: impl Fn(&Device)) {
    let sim = Sim::new(SimOptions::default());
    [Device::open("host").unwrap(), sim.device()].iter().for_each(check);
    assert_eq!(sim.violations(), [""; 0]);
}

/// A stream whose pool has `LEN` bytes, so that a second buffer of that size takes the memory of the first.
fn tight_stream(device: &Device) -> Stream {
    let pool = Pool::new(device, PoolOptions { limit: Some(LEN as u64), ..Default::default() }).unwrap();
    device.stream_with(StreamOptions { pool: Some(pool), ..Default::default() }).unwrap()
}

fn overwrite_pool(stream: &Stream) {
    stream.fill(&mut stream.alloc::<u8>(LEN).unwrap(), 9).unwrap();
}

fn simulated() -> (Arc<Sim>, Stream) {
    let sim = Sim::new(SimOptions::default());
    let stream = sim.device().stream().unwrap();
    (sim, stream)
}

#[test]
#[expect(clippy::forget_non_drop, reason = "that these guard nothing is what it checks")]
fn forgetting_what_a_copy_borrowed_does_not_free_its_source_early() {
    on_both(|device| {
        let (owner, reader) = (tight_stream(device), device.stream().unwrap());
        let (arena, mut seen) = (Arena::new(&owner, LEN as u64).unwrap(), reader.alloc::<u8>(LEN).unwrap());
        let gate = Gate::on(&reader).unwrap();
        let copied = arena.batch(&owner, |batch| {
            let mut source = batch.alloc::<u8>("source", LEN)?;
            owner.fill(&mut source, 1)?;
            reader.copy(&mut seen, &source)?;
            std::mem::forget(source);
            Ok::<_, Error>(())
        });
        drop((copied.unwrap(), arena));
        overwrite_pool(&owner);
        gate.open_late().unwrap();
        assert!(reader.download(&seen).unwrap() == [1; LEN]);
    });
}

#[test]
fn a_pipeline_that_is_polled_once_and_dropped_keeps_its_buffers_until_their_work_ends() {
    on_both(|device| {
        let (stream, values, mut gate) = (tight_stream(device), vec![1u8; PAGE], None);
        let mut seen = device.pool().alloc::<u8>(&stream, PAGE).unwrap();
        let arena = Arena::new(&stream, LEN as u64).unwrap();
        let mut pipeline = Pipeline::<()>::new(&arena, Default::default()).unwrap();
        let earlier = pipeline.submit(|job| {
            gate = Some(Gate::on(job.stream())?);
            job.stream().copy(&mut seen, &job.input("values", &values)?)
        });
        assert!(earlier.is_none() && pipeline.poll().is_none());
        drop((pipeline, arena, values));
        overwrite_pool(&stream);
        gate.unwrap().open_late().unwrap();
        assert!(stream.download(&seen).unwrap() == [1; PAGE]);
    });
}

#[test]
fn every_way_of_releasing_ends_with_nothing_held() {
    let ways: [fn(&Pool, &Stream) -> forebay::Result<()>; 4] = [
        |pool, _| pool.trim().map(drop),
        |pool, _| pool.set_limit(Some(0)),
        |pool, stream| {
            pool.set_retention(Some(0));
            stream.synchronize()
        },
        // The hook releases from inside an allocation, and always asks for another try.
        |pool, stream| {
            let (own, too_much) = (pool.clone(), 64 * LEN);
            pool.set_out_of_memory_hook(move |_| own.trim().is_ok());
            assert!(matches!(pool.alloc::<u8>(stream, too_much), Err(Error::OutOfMemory(_))));
            pool.set_out_of_memory_hook(|_| false);
            Ok(())
        },
    ];
    for (release, plain_chunks) in ways.into_iter().flat_map(|way| [(way, false), (way, true)]) {
        let (sim, stream) = simulated();
        let options = PoolOptions { plain_chunks, limit: Some(32 * LEN as u64), ..Default::default() };
        let pool = Pool::new(stream.device(), options).unwrap();
        let mut buffers = Vec::from_iter((1..30).map(|part| pool.alloc::<u8>(&stream, part * 3001).unwrap()));
        buffers.iter_mut().for_each(|buffer| stream.fill(buffer, 1).unwrap());
        fastrand::Rng::with_seed(1).shuffle(&mut buffers);
        drop(buffers);
        release(&pool, &stream).unwrap();
        assert_eq!((pool.stats().reserved_bytes, sim.bytes_held(), sim.violations()), (0, 0, vec![]));
    }
}

#[test]
fn a_million_rows_of_one_byte_take_a_few_driver_calls() {
    const ROWS: usize = 1_000_000;
    let (sim, stream) = simulated();
    let (pitched, packed) = (Layout::strided(&[ROWS, 1], &[3, 1]).unwrap(), Layout::row_major(&[ROWS, 1]));
    let wide = Vec::from_iter((0..3 * ROWS).map(|index| (index % 251) as u8));
    let (mut column, mut back) = (stream.alloc::<u8>(ROWS).unwrap(), vec![0u8; 3 * ROWS]);
    let before = sim.calls().len();
    stream.copy_shaped(&mut column, &packed, &wide[..], &pitched).unwrap();
    stream.copy_shaped(&mut back[..], &pitched, &column, &packed).unwrap();
    assert!(sim.calls().len() - before < 100, "{} calls", sim.calls().len() - before);
    assert!(back.chunks(3).zip(wide.chunks(3)).all(|(found, row)| found == [row[0], 0, 0]));
}

#[test]
fn an_allocation_of_many_pages_is_described_whole_from_any_of_them() {
    let (sim, stream) = simulated();
    let base = raw::allocate(stream.pool(), &stream, 100 * LEN as u64).unwrap();
    assert!(sim.calls().iter().filter(|&&call| call == "create_page").count() > 1);
    for offset in (0..100 * LEN as u64).step_by(PAGE) {
        let found = raw::describe(base + offset).unwrap();
        assert_eq!((found.base, found.bytes), (base, 100 * LEN as u64));
    }
    // SAFETY: the address is not used again.
    unsafe { raw::free(&stream, base) }.unwrap();
}
