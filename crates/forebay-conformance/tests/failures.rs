//! Stuck, faulting and panicking work. Each test spoils a device of its own.

use std::time::{Duration, Instant};

use forebay::{
    Arena, Buffer, Device, Dump, Dumps, Error, ErrorLog, Grid, Job, Module, Pipeline, PipelineOptions, Pool,
    PoolOptions, Stream,
};
use forebay_conformance::sim::{Sim, SimOptions};
use forebay_conformance::{Axpy, Gate, kernel_source};

const TIMEOUT: Duration = Duration::from_millis(100);

fn private_host() -> Device {
    Device::from_backend("host", (forebay_hal::host::FAMILY.open)(0).unwrap())
}

#[test]
fn the_watchdog_ends_every_kind_of_wait_and_names_the_stuck_kernel() {
    type Wait = fn(&Stream, &Buffer<u32>) -> forebay::Result<()>;
    let waits: [Wait; 10] = [
        |stream, _| stream.synchronize_timeout(Duration::from_secs(50)),
        |stream, _| {
            std::iter::repeat_with(|| stream.is_idle())
                .find(|idle| !matches!(idle, Ok(false)))
                .unwrap()
                .map(drop)
        },
        |stream, _| stream.synchronize(),
        |stream, _| stream.device().synchronize(),
        // SAFETY: the stream is live.
        |stream, _| unsafe { stream.device().synchronize_native(stream.native()) },
        |stream, _| stream.record()?.synchronize(),
        |stream, buffer| stream.download(buffer).map(drop),
        |_, buffer| buffer.as_slice().map(drop),
        |stream, _| stream.device().start_timers().and_then(|()| stream.device().stop_timers()).map(drop),
        |stream, _| (0..1000).try_for_each(|_| stream.callback(|| ())),
    ];
    for wait in waits {
        let device = private_host();
        device.set_watchdog(Some(TIMEOUT));
        let (work, waiter) = (device.stream().unwrap(), device.stream().unwrap());
        let (mut first, mut second) = (work.alloc_zeroed::<u32>(1).unwrap(), waiter.alloc::<u32>(1).unwrap());
        work.run("quick", 1, &mut first, |_, _| ()).unwrap();
        work.run("endless", 1, &mut first, |_, _| std::thread::sleep(Duration::from_secs(60))).unwrap();
        waiter.copy(&mut second, &first).unwrap();
        let (start, stuck) = (Instant::now(), wait(&waiter, &second).unwrap_err().to_string());
        let wanted = format!(
            "the watchdog of host found the kernel \"endless\" on stream {} still running after 100ms",
            work.id()
        );
        assert_eq!(stuck, wanted);
        let later = device.stream().unwrap_err();
        assert!(matches!(later, Error::Poisoned { .. }) && later.to_string().contains(&wanted), "{later}");
        drop((first, second, work, waiter, device));
        assert!(start.elapsed() < Duration::from_secs(30), "something waited for the kernel");
    }
}

#[test]
fn the_watchdog_lets_a_long_queue_of_short_work_finish() {
    let device = private_host();
    device.set_watchdog(Some(Duration::from_secs(1)));
    let stream = device.stream().unwrap();
    (0..300).for_each(|_| {
        stream.run("short", 1, (), |_, ()| std::thread::sleep(Duration::from_millis(5))).unwrap()
    });
    stream.synchronize().unwrap();
}

#[test]
fn a_poisoned_device_gives_nothing_back() {
    let sim = Sim::new(SimOptions::default());
    let device = sim.device();
    let (stream, pool) = (device.stream().unwrap(), Pool::new(&device, PoolOptions::default()).unwrap());
    let (gate, mut buffer) = (Gate::on(&stream).unwrap(), pool.alloc::<u8>(&stream, 1 << 20).unwrap());
    device.set_watchdog(Some(TIMEOUT));
    stream.zero(&mut buffer).unwrap();
    let stuck = stream.download(&buffer).unwrap_err().to_string();
    assert!(stuck.contains("work that it did not see queued"), "{stuck}");
    let calls = sim.calls().len();
    drop((buffer, pool, stream, device, gate));
    assert_eq!((sim.calls().len(), sim.violations()), (calls, vec![]));
}

#[test]
fn a_host_kernels_panic_fails_every_result_until_it_is_cleared() {
    let device = private_host();
    let (work, other) = (device.stream().unwrap(), device.stream().unwrap());
    let (mut torn, mut copy) = (work.alloc_zeroed::<u32>(64).unwrap(), other.alloc::<u32>(64).unwrap());
    work.run("divide", 64, &mut torn, |items, _| assert!(!items.contains(&13), "item 13")).unwrap();
    other.copy(&mut copy, &torn).unwrap();
    for result in
        [other.download(&copy).map(drop), copy.as_slice().map(drop), work.synchronize(), device.synchronize()]
    {
        assert!(
            matches!(result, Err(Error::KernelPanicked { kernel, message }) if kernel == "divide" && message == "item 13")
        );
    }
    assert!(device.clear_panic().is_some() && device.clear_panic().is_none());
    assert_eq!(other.download(&copy).unwrap(), [0; 64]);
}

#[test]
fn debug_mode_names_the_faulting_launch() {
    for is_debugging in [false, true] {
        let sim = Sim::new(SimOptions::default());
        let device = sim.device();
        device.set_debug(is_debugging);
        let (stream, axpy) = (device.stream().unwrap(), Axpy::new(&device).unwrap());
        let (x, mut y) = (stream.alloc_zeroed(4).unwrap(), stream.alloc_zeroed(4).unwrap());
        sim.fault_after(sim.calls().len());
        let launched = axpy.queue(&stream, 1, &x, &mut y);
        assert_eq!(launched.is_err(), is_debugging);
        let fault = launched.and_then(|()| stream.synchronize()).unwrap_err().to_string();
        assert!(fault.starts_with("a kernel faulted on sim"), "{fault}");
        assert!(
            fault.ends_with(if is_debugging {
                "launch \"axpy\""
            } else {
                "FOREBAY_DEBUG=1 names the kernel"
            }),
            "{fault}"
        );
        assert!(matches!(stream.zero(&mut y), Err(Error::Poisoned { .. })));
    }
}

#[test]
fn debug_mode_leaves_every_address_as_it_was() {
    let addresses = |is_debugging: bool| {
        let device = Sim::new(SimOptions::default()).device();
        device.set_debug(is_debugging);
        let (stream, axpy, mut seen) = (device.stream().unwrap(), Axpy::new(&device).unwrap(), Vec::new());
        let mut pipeline =
            Pipeline::new(&Arena::new(&stream, 1 << 20).unwrap(), PipelineOptions::default()).unwrap();
        let work = |job: &Job<'_>, len: usize| {
            let (x, mut y) = (job.input("x", &vec![1; len])?, job.alloc("y", len)?);
            seen.extend([x.address(), y.address()]);
            axpy.queue(job.stream(), 1, &x, &mut y)
        };
        pipeline.run((1..30).map(|index| index * 7919 % 3000), work).for_each(|batch| batch.result.unwrap());
        let first = seen[0].0;
        let mut offsets: Vec<u64> = seen.iter().map(|address| address.0.wrapping_sub(first)).collect();
        let (single, mut x) = (Sim::new(SimOptions::default()).device(), Buffer::default());
        single.set_debug(is_debugging);
        let (stream, axpy) = (single.stream().unwrap(), Axpy::new(&single).unwrap());
        for len in (1..30).map(|index| index * 7919 % 30_000) {
            let mut y = stream.alloc(len).unwrap();
            axpy.queue(&stream, 1, &stream.alloc(len).unwrap(), &mut y).unwrap();
            offsets.extend([x.address().0, y.address().0]);
            x = y;
        }
        offsets
    };
    assert_eq!(addresses(true), addresses(false));
}

fn check_limit(job: &Job<'_>, values: &[u32], limit: u32) -> forebay::Result<()> {
    job.setting("limit", limit)?;
    let mut input = forebay::Mirror::over(forebay::Role::Input, job.input("values", values)?);
    let mut values = input.update(job.stream(), forebay::Location::Host, ..)?;
    job.stream().run("check", values.len(), (&mut values, job.error_log()), move |_, (values, log)| {
        values.iter().filter(|&&value| value > limit).for_each(|&value| log.report(1, [value, limit, 0]));
        values.fill(0);
    })
}

#[test]
fn a_failed_batch_is_dumped_within_the_quota_and_fails_the_same_way_again() {
    for device in [private_host(), Sim::new(SimOptions::default()).device()] {
        let (folder, arena) =
            (tempfile::tempdir().unwrap(), Arena::new(&device.stream().unwrap(), 1 << 16).unwrap());
        let dumps = Some(Dumps { most_files: 1, ..Dumps::new(folder.path()) });
        let mut pipeline =
            Pipeline::new(&arena, PipelineOptions { dumps, ..PipelineOptions::default() }).unwrap();
        let batches = [[1, 2], [3, 40], [5, 6], [70, 8], [9, 1], [2, 3], [4, 5]];
        let finished: Vec<_> = pipeline.run(batches, |job, values| check_limit(job, &values, 9)).collect();
        let outcomes: Vec<_> = finished.iter().map(|batch| batch.dump.as_ref().map(Result::is_ok)).collect();
        assert_eq!(outcomes, [None, Some(true), None, Some(false), None, None, None]);

        let (path, error) =
            (finished[1].dump.clone().unwrap().unwrap(), finished[1].result.clone().unwrap_err().to_string());
        assert_eq!(path, folder.path().join("batch-1-1.safetensors"));
        let dump = Dump::open(path).unwrap();
        assert_eq!(dump.setting::<String>("forebay.error").unwrap(), error);
        assert!(
            pipeline.submit(|job| check_limit(job, &dump.get("values")?, dump.setting("limit")?)).is_none()
        );
        assert_eq!(pipeline.wait().unwrap().result.unwrap_err().to_string(), error);
    }
}

#[test]
fn a_batch_that_faults_the_device_is_still_dumped() {
    let (sim, folder) = (Sim::new(SimOptions::default()), tempfile::tempdir().unwrap());
    let arena = Arena::new(&sim.device().stream().unwrap(), 1 << 16).unwrap();
    let options = PipelineOptions { dumps: Some(Dumps::new(folder.path())), ..PipelineOptions::default() };
    let mut pipeline: Pipeline<()> = Pipeline::new(&arena, options).unwrap();
    assert!(pipeline.submit(|job| job.input("values", &[1.5f64, 2.5]).map(drop)).is_none());
    sim.fault_after(sim.calls().len() - 1);
    let batch = pipeline.wait().unwrap();
    assert!(matches!(batch.result, Err(Error::Faulted { .. })));
    assert_eq!(Dump::open(batch.dump.unwrap().unwrap()).unwrap().get::<f64>("values").unwrap(), [1.5, 2.5]);
}

#[test]
fn no_panic_in_a_pipeline_is_lost_or_blamed_on_another_batch() {
    let device = private_host();
    let stream = device.stream().unwrap();
    let (mut count, mut late) =
        (stream.alloc_zeroed::<u32>(1).unwrap(), stream.alloc_zeroed::<u32>(1).unwrap());
    let step = |stream: &Stream| {
        stream.run("count", 1, &mut count, |_, count| assert_ne!((count[0] += 1, count[0]).1, 2))
    };
    let (mut graph, ()) = stream.capture("count", step).unwrap();
    let mut pipeline: Pipeline<()> =
        Pipeline::new(&Arena::new(&stream, 0).unwrap(), PipelineOptions::default()).unwrap();
    let finished = pipeline.run(0..6, |job, index| {
        job.stream().callback(move || assert_ne!(index, 3))?;
        job.stream().replay(&mut graph, &mut count)
    });
    assert_eq!(
        Vec::from_iter(finished.filter(|batch| batch.result.is_err()).map(|batch| batch.index)),
        [1, 3]
    );

    // The batch is returned before its unjoined fork has run.
    let mut gate = None;
    let finished = pipeline.run([()], |job, ()| {
        let side = job.stream().fork()?;
        gate = Some(Gate::on(&side)?);
        side.run("late", 1, &mut late, |_, _| panic!("late"))
    });
    assert_eq!(finished.filter(|batch| batch.result.is_ok()).count(), 1);
    drop(gate);
    assert!(late.as_slice().is_err() && device.clear_panic().is_some());

    assert!(
        pipeline
            .submit(|job| job.stream().run("abandoned", 1, &mut late, |_, _| panic!("abandoned")))
            .is_none()
    );
    drop(pipeline);
    assert!(late.as_slice().is_err());
}

#[test]
fn an_error_log_keeps_its_entries_through_a_panic() {
    let device = Sim::new(SimOptions::default()).device();
    let (stream, module) =
        (device.stream().unwrap(), Module::compile(&device, &kernel_source(&device)).unwrap());
    let (mut log, odd) = (ErrorLog::new(&stream, 8).unwrap(), stream.upload(&[1u32]).unwrap());
    stream.run("other", 1, (), |_, ()| panic!("other")).unwrap();
    // SAFETY: the arguments are the kernel's.
    unsafe { stream.launch(&module.kernel("report_odd").unwrap(), Grid::items(1), (&odd, 1u64, &log)) }
        .unwrap();
    assert!(
        matches!(log.check(&stream), Err(Error::KernelPanicked { .. })) && device.clear_panic().is_some()
    );
    assert!(matches!(log.check(&stream), Err(Error::Reported(errors)) if errors.entries.len() == 1));
}

#[test]
fn a_fork_that_outlives_its_capture_writes_no_freed_memory() {
    let device = private_host();
    let (stream, elements) = (device.stream().unwrap(), vec![1u8; 64 << 20]);
    let mut buffer = stream.alloc(elements.len()).unwrap();
    for _ in 0..10 {
        std::thread::scope(|scope| {
            let (buffer, elements) = (&mut buffer, &elements);
            let upload = stream.capture("cut short", |captured| {
                let side = captured.fork()?;
                let upload = scope.spawn(move || side.upload_into(buffer, elements));
                while device.pinned_pool().stats().live_bytes == 0 {}
                Ok::<_, Error>(upload)
            });
            let (graph, upload) = upload.unwrap();
            drop(graph);
            device.pinned_pool().trim().unwrap();
            upload
                .join()
                .unwrap()
                .err()
                .inspect(|error| assert!(error.to_string().contains("is over"), "{error}"));
        });
        assert_eq!(device.pinned_pool().stats().live_bytes, 0);
    }
}
