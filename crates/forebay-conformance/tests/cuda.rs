//! Living beside other users of the CUDA driver. Run with `-- --ignored --test-threads 1`.

#![cfg(target_os = "linux")]

use std::sync::LazyLock;
use std::time::Duration;

use forebay::{Device, Error, Grid, Layout, Module, NativeStream, Pool, PoolOptions, Stream};
use forebay_conformance::Gate;
use forebay_hal::{Compilation, SourceFile};

const PER_THREAD: NativeStream = NativeStream(2);
const LEN: usize = 2 << 20;

// SAFETY: the driver's initialisers have no conditions.
static DRIVER: LazyLock<libloading::Library> =
    LazyLock::new(|| unsafe { libloading::Library::new("libcuda.so.1") }.unwrap());

/// Calls the driver with word-sized arguments, and expects success.
macro_rules! driver {
    ($name:ident($($argument:expr),*)) => {
        // SAFETY: each call here matches its declaration in `cuda.h`.
        assert_eq!(0, unsafe {
            DRIVER.get::<unsafe extern "C" fn($(driver!(@word $argument)),*) -> u32>(stringify!($name)).unwrap()($($argument as usize),*)
        }, stringify!($name))
    };
    (@word $argument:expr) => { usize };
}

fn current_context() -> usize {
    let mut context = 0usize;
    driver!(cuCtxGetCurrent(&raw mut context));
    context
}

fn use_primary_context() {
    let mut context = 0usize;
    driver!(cuDevicePrimaryCtxRetain(&raw mut context, 0));
    driver!(cuCtxSetCurrent(context));
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn the_callers_context_is_left_as_it_was() {
    let exercise = || {
        let before = current_context();
        let stream = Device::open("cuda:0").unwrap().stream().unwrap();
        let buffer = stream.upload(&[3u8; 100]).unwrap();
        assert_eq!((stream.download(&buffer).unwrap(), current_context()), (vec![3; 100], before));
        drop((stream.record().unwrap(), stream, buffer));
        assert_eq!(current_context(), before);
    };
    let device = Device::open("cuda:0").unwrap();
    assert_eq!(current_context(), 0);
    exercise();

    let (mut other, mut stream) = (0usize, 0usize);
    driver!(cuCtxCreate_v2(&raw mut other, 0, 0));
    exercise();
    driver!(cuStreamCreate(&raw mut stream, 1));
    // SAFETY: the stream is live.
    let refusal = unsafe { device.adopt_stream(NativeStream(stream)) }.unwrap_err();
    assert!(refusal.to_string().contains("primary context"), "{refusal}");
    driver!(cuCtxDestroy_v2(other));
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn per_thread_default_streams_share_no_pending_block_even_after_a_thread_ends() {
    let device = Device::open("cuda:0").unwrap();
    let pool = Pool::new(&device, PoolOptions { limit: Some(LEN as u64), ..Default::default() }).unwrap();
    // SAFETY: the default stream is always live.
    let adopt = || unsafe { device.adopt_stream(PER_THREAD) }.unwrap();
    let (gate, first) = std::thread::scope(|scope| {
        let work = || {
            use_primary_context();
            let stream = adopt();
            let (buffer, gate) = (pool.alloc::<u8>(&stream, LEN).unwrap(), Gate::on(&stream).unwrap());
            driver!(cuMemsetD8Async(buffer.address().0, 1, LEN, PER_THREAD.0));
            (gate, stream)
        };
        scope.spawn(work).join().unwrap()
    });
    assert!(!first.is_idle().unwrap());
    let second = adopt();
    let mut reused = pool.alloc::<u8>(&second, LEN).unwrap();
    second.fill(&mut reused, 2).unwrap();
    gate.open_late().unwrap();
    device.synchronize().unwrap();
    assert_eq!(second.download(&reused).unwrap(), vec![2; LEN]);
    first.synchronize_timeout(Duration::from_secs(5)).unwrap();
    assert!((0..1000).any(|_| first.is_idle().unwrap()));
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn a_capture_by_other_code_stays_valid() {
    let device = Device::open("cuda:0").unwrap();
    use_primary_context();
    let (captured, other) = (device.stream().unwrap(), device.stream().unwrap());
    let native = captured.native().0;
    drop(captured.alloc_zeroed::<u8>(LEN).unwrap());
    let mut graph = 0usize;

    driver!(cuStreamBeginCapture_v2(native, 0));
    let target = captured.alloc::<u8>(64 * LEN).unwrap();
    driver!(cuMemsetD8Async(target.address().0, 5, target.len(), native));
    assert_eq!(other.download(&other.alloc_zeroed::<u8>(LEN).unwrap()).unwrap(), vec![0; LEN]);
    other.record().unwrap().synchronize().unwrap();
    assert!(matches!(captured.synchronize(), Err(Error::Capturing { .. })));
    device.pool().trim().unwrap();
    driver!(cuStreamEndCapture(native, &raw mut graph));
    driver!(cuGraphDestroy(graph));
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn reserved_bytes_agree_with_the_drivers_count_up_to_a_full_device() {
    let device = Device::open("cuda:0").unwrap();
    let (stream, pool) = (device.stream().unwrap(), Pool::new(&device, PoolOptions::default()).unwrap());
    let free = || device.memory_info().unwrap().free;
    let before = free();
    let mut buffers: Vec<_> = std::iter::from_fn(|| pool.alloc::<u8>(&stream, 500 << 20).ok()).collect();
    assert!(free() < 510 << 20, "{} bytes were refused while free", free());
    // The page tables take a little.
    assert!((before - free()).abs_diff(pool.stats().reserved_bytes) <= before / 1000);

    let mut keep = false;
    buffers.retain(|_| (keep ^= true, keep).1);
    let mut large = pool.alloc::<u8>(&stream, (before / 5 * 2) as usize).unwrap();
    let mut wrong = pool.alloc::<u64>(&stream, 1).unwrap();
    stream.fill(&mut wrong, 0).unwrap();
    stream.fill(&mut large, 9).unwrap();
    buffers.iter_mut().for_each(|buffer| stream.fill(buffer, 1).unwrap());
    stream.count_differences(&mut wrong, &large, 9).unwrap();
    assert_eq!(stream.download(&wrong).unwrap(), [0]);

    drop((buffers, large, wrong));
    pool.trim().unwrap();
    assert!(free().abs_diff(before) <= 4 << 20, "{} bytes were not given back", before - free());
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn copies_of_more_than_2_to_the_32_elements_are_right() {
    const ROWS: usize = 65_537;
    const COLUMNS: usize = 65_539;
    let stream = Device::open("cuda:0").unwrap().stream().unwrap();
    let cycle = Vec::from_iter((0..2 * COLUMNS).map(|index| (index % 251) as u8));
    // Row `r` is the cycle from `r` on, so a transposed row is too.
    let is_right = |bytes: &[u8], len: usize| {
        bytes.chunks(len).enumerate().all(|(r, row)| row == &cycle[r % 251..][..len])
    };
    let mut host: Vec<u8> = Vec::with_capacity(ROWS * COLUMNS);
    (0..ROWS).for_each(|r| host.extend_from_slice(&cycle[r % 251..][..COLUMNS]));
    let (source, mut transposed) = (stream.upload(&host).unwrap(), stream.alloc::<u8>(host.len()).unwrap());
    let from = Layout::row_major(&[ROWS, COLUMNS]).permuted(&[1, 0]).unwrap();
    stream.copy_shaped(&mut transposed, &Layout::row_major(&[COLUMNS, ROWS]), &source, &from).unwrap();
    stream.download_into(&mut host, &transposed).unwrap();
    assert!(is_right(&host, ROWS));
    stream.copy(&mut transposed, &source).unwrap();
    assert!(is_right(&stream.download(&transposed).unwrap(), COLUMNS));
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn binaries_load_and_launch_whatever_context_is_current() {
    let (device, file) = (Device::open("cuda:0").unwrap(), |name: &str, text: &str| SourceFile {
        name: name.into(),
        text: text.into(),
    });
    let (main, headers) = (
        file("kernels.cu", include_str!("../src/kernels.cu")),
        vec![file("forebay_kernel.h", forebay::PRELUDE)],
    );
    let compiled =
        device.backend().kernels().unwrap().compile(&Compilation { main, headers, options: Vec::new() });
    let cubin = compiled.unwrap().binary.unwrap();
    // SAFETY: each binary is a compiler's output, the start of one, or text.
    let load = |binary: &[u8]| unsafe { Module::load(&device, "given", binary) };
    assert!(load(&cubin[..cubin.len() - 1]).unwrap_err().to_string().contains("cut off"));
    assert!(load(b".version 7.0\n.target sm_50\nnonsense").unwrap_err().to_string().contains("line 3"));
    load(b".version 7.0\n.target sm_50\n.address_size 64\n.visible .entry k() { ret; }")
        .unwrap()
        .kernel("k")
        .unwrap();

    let (axpy, mut other) = (load(&cubin).unwrap().kernel("axpy").unwrap(), 0usize);
    assert_eq!(axpy.info().parameter_bytes, Some(vec![8, 8, 4, 8]));
    assert!((1..=255).contains(&axpy.info().registers));
    driver!(cuCtxCreate_v2(&raw mut other, 0, 0));
    // SAFETY: default streams are always live.
    for stream in [device.stream(), unsafe { device.adopt_stream(PER_THREAD) }, unsafe {
        device.adopt_stream(NativeStream(0))
    }] {
        let stream = stream.unwrap();
        let (x, mut y) = (stream.upload(&[2u32]).unwrap(), stream.upload(&[1u32]).unwrap());
        // SAFETY: the arguments are the kernel's.
        let mut launch =
            |stream: &Stream| unsafe { stream.launch(&axpy, Grid::items(1), (&x, &mut y, 3u32, 1u64)) };
        launch(&stream).unwrap();
        stream.replay(&mut stream.capture("again", launch).unwrap().0, (&x, &mut y)).unwrap();
        assert_eq!((stream.download(&y).unwrap(), current_context()), (vec![13], other));
    }
    driver!(cuCtxDestroy_v2(other));
    device.set_profiling(true).and_then(|()| device.set_profiling(false)).unwrap();
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn another_threads_waits_and_trims_spoil_no_capture() {
    let device = Device::open("cuda:0").unwrap();
    std::thread::scope(|scope| {
        let capturer = scope.spawn(|| {
            let stream = device.stream().unwrap();
            let mut buffer = stream.alloc::<u32>(100).unwrap();
            for round in 0..300 {
                let fills = |main: &Stream| {
                    (0..20).try_for_each(|_| {
                        main.fill(&mut buffer, 0).and_then(|()| main.fork()?.fill(&mut buffer, round))
                    })
                };
                stream.replay(&mut stream.capture("fills", fills).unwrap().0, &mut buffer).unwrap();
                assert_eq!(stream.download(&buffer).unwrap(), [round; 100]);
            }
        });
        let (stream, pool) = (
            device.stream().unwrap(),
            Pool::new(&device, PoolOptions { plain_chunks: true, ..Default::default() }).unwrap(),
        );
        while !capturer.is_finished() {
            stream.zero(&mut pool.alloc::<u8>(&stream, LEN).unwrap()).unwrap();
            device.synchronize().and_then(|()| pool.trim()).unwrap();
            forebay_conformance::Axpy::new(&device).unwrap();
        }
    });
}

#[test]
#[ignore = "needs an NVIDIA GPU, and takes all of its memory"]
fn streams_on_a_full_card_are_refused_until_its_memory_is_idle() {
    let device = Device::open("cuda:0").unwrap();
    let (stream, pool) = (device.stream().unwrap(), Pool::new(&device, PoolOptions::default()).unwrap());
    let many = || (0..2000).map(|_| device.stream()).collect::<Vec<_>>();
    // The driver then has streams to recycle, which is when its failures crash.
    drop([(); 64].map(|()| device.stream().unwrap()));
    let fill = |bytes| Vec::from_iter(std::iter::from_fn(|| pool.alloc::<u8>(&stream, bytes).ok()));
    let ballast = [1 << 30, LEN].map(fill);
    assert!(many().iter().all(Result::is_err));
    drop(ballast);
    assert!(many().iter().all(Result::is_ok));
}
