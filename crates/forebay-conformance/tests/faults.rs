//! Failing each driver call in turn.

use forebay::{
    Arena, Batch, Device, Error, Layout, Pipeline, PipelineOptions, Pool, PoolOptions, Space, StreamOptions,
};
use forebay_conformance::sim::{Sim, SimOptions};
use forebay_conformance::{Axpy, run_random_program};

fn fail_each_call(program: impl Fn(&Device)) {
    let run = |failing: usize| {
        let sim = Sim::new(SimOptions::default());
        sim.fail_call(failing);
        program(&sim.device());
        let call = sim.calls().get(failing).copied();
        assert_eq!(sim.violations(), [""; 0], "after failing call {failing}, {call:?}");
        assert_eq!(sim.resources(), 0, "after failing call {failing}, {call:?}");
        call
    };
    assert!((0..).map_while(run).count() > 100);
}

/// A failed call must leave everything as it was, so that trying it again works.
fn twice<T>(mut call: impl FnMut() -> forebay::Result<T>) -> T {
    call().unwrap_or_else(|error| {
        assert!(matches!(&error, Error::Driver { device, .. } if &**device == "sim"), "{error}");
        assert!(error.to_string().contains("failed on request"), "{error}");
        call().unwrap()
    })
}

#[test]
fn a_failed_call_can_be_repeated_and_loses_no_data() {
    for plain_chunks in [false, true] {
        fail_each_call(|device| {
            let options =
                PoolOptions { limit: Some(24 * 4096), reserve: 8192, plain_chunks, ..Default::default() };
            let pool = twice(|| Pool::new(device, options.clone()));
            let options = StreamOptions { pool: Some(pool.clone()), ..Default::default() };
            let streams = [(); 2].map(|()| twice(|| device.stream_with(options.clone())));
            twice(|| streams[0].record_timed());
            let mut buffers = Vec::new();
            for (value, pages) in (0u8..).zip([2, 3, 2, 3, 2, 3, 2, 3, 7, 1, 8, 2]) {
                let (own, other) = (&streams[usize::from(value % 2)], &streams[usize::from(1 - value % 2)]);
                if value == 8 {
                    buffers.retain(|(value, _)| value % 2 == 1);
                } else if value == 10 {
                    buffers.retain(|(value, _)| *value != 8);
                    twice(|| pool.trim_to(20 * 4096));
                }
                let mut buffer = twice(|| own.alloc::<u8>(pages * 4096));
                twice(|| other.fill(&mut buffer, value));
                buffers.push((value, buffer));
            }
            for (value, buffer) in &buffers {
                assert!(twice(|| streams[0].download(buffer)).iter().all(|byte| byte == value));
            }
            assert_eq!(pool.stats().pages_moved > 0, !plain_chunks);
            drop(buffers);
            twice(|| streams[1].alloc_zeroed::<u8>(24 * 4096));
            (0..8).for_each(|_| _ = twice(|| streams[0].upload(&[1u8; 5000])));
        });
    }
}

#[test]
fn a_program_that_gives_up_at_a_failure_leaks_nothing() {
    for seed in [1, 2, 3] {
        fail_each_call(|device| _ = run_random_program(device, seed, 120));
    }
}

#[test]
fn transfers_that_give_up_at_a_failure_leak_nothing() {
    let transfers = |device: &Device| -> forebay::Result<()> {
        let (stream, side) = (device.stream()?, device.stream()?);
        let (mut host, square) = (vec![3u64; 400 * 400], Layout::row_major(&[400, 400]));
        let mut on_device = stream.upload(&host)?;
        for space in [Space::Pinned, Space::Managed, Space::Host(Default::default())] {
            let mut buffer =
                Pool::new(device, PoolOptions { space, ..Default::default() })?.alloc(&stream, host.len())?;
            stream.fork_join(&side, || side.copy_shaped(&mut buffer, &square, &on_device, &square))?;
            let (mut batch, (front, back)) = (Batch::new(), host.split_at_mut(1000));
            batch.add(front, buffer.slice(..1000)?)?;
            batch.add(on_device.slice_mut(..500)?, &back[..500])?;
            stream.copy_batch(batch)?;
            stream.resize(&mut buffer, 10, 0)?;
        }
        // SAFETY: the buffer owns the vector.
        let mut registered = unsafe { stream.register(host.as_mut_ptr(), host.len(), host) }?;
        side.copy(&mut registered, &on_device)?;
        assert!(stream.download(&on_device)?.iter().all(|&element| element == 3));
        Ok(())
    };
    transfers(&Sim::new(SimOptions::default()).device()).unwrap();
    fail_each_call(|device| _ = transfers(device));
}

#[test]
fn graphs_timers_and_pipelines_that_give_up_at_a_failure_leak_nothing() {
    let program = |device: &Device| -> forebay::Result<()> {
        let (stream, axpy) = (device.stream()?, Axpy::new(device)?);
        let (x, mut y) = (stream.upload(&[1u32; 9])?, stream.alloc_zeroed(9)?);
        let (mut graph, ()) = stream.capture("forked", |main| {
            let between = main.upload(&[2; 9])?;
            axpy.queue(&main.fork()?, 1, &between, &mut y).and_then(|()| axpy.queue(main, 1, &x, &mut y))
        })?;
        drop(x);
        device.start_timers()?;
        let mut pipeline =
            Pipeline::new(&Arena::new(&stream, 1 << 14)?, PipelineOptions { depth: 2, dumps: None })?;
        let finished = pipeline.run(0..3, |job, _| {
            job.stream().replay(&mut graph, &mut y)?;
            let mut sums = job.input("sums", &[100; 9])?;
            job.stream().run("nothing", 1, job.error_log(), |_, _| ())?;
            axpy.queue(job.stream(), 1, &y, &mut sums).and_then(|()| job.download(&sums))
        });
        for (index, batch) in (1..).zip(finished) {
            assert_eq!(batch.result?.as_slice()?, [100 + 3 * index; 9]);
        }
        device.stop_timers().map(drop)
    };
    // This also fills the kernel cache, so that every later run makes the same calls.
    program(&Sim::new(SimOptions::default()).device()).unwrap();
    fail_each_call(|device| _ = program(device));
}
