//! Safe programs that unwind, or fail, at the worst moment. None may race or touch freed memory.

use std::panic::{AssertUnwindSafe, catch_unwind, panic_any};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use forebay::{Batch, Error, MemoryKind, Pool, PoolOptions, Priority, Report};
use forebay_conformance::Gate;
use forebay_conformance::sim::{Sim, SimOptions};
use forebay_hal::Backend;
use tracing::span;

const PATIENCE: Duration = Duration::from_secs(10);

struct PanicsWhenDropped;

impl Drop for PanicsWhenDropped {
    fn drop(&mut self) {
        panic!("dropped");
    }
}

#[test]
fn a_pool_outlives_a_hook_that_panics_when_it_is_dropped() {
    const NAME: &str = "with a hook that panics";
    let sim = Sim::new(SimOptions::default());
    let stream = sim.device().stream().unwrap();
    let pool =
        Pool::new(stream.device(), PoolOptions { name: NAME.to_owned(), ..Default::default() }).unwrap();
    // If the test fails, dropping it would touch freed memory.
    let buffer = Box::leak(Box::new(pool.alloc::<u8>(&stream, 0).unwrap()));
    stream.resize(buffer, 2, 7).unwrap();
    let owned = PanicsWhenDropped;
    pool.set_out_of_memory_hook(move |_| size_of_val(&owned) > 0);
    assert!(catch_unwind(AssertUnwindSafe(|| drop(pool))).is_err());

    assert!(Report::now().pools.iter().any(|pool| pool.name == NAME), "the pool went before its buffer");
    stream.resize(buffer, 3, 8).unwrap();
    assert_eq!(stream.download(buffer).unwrap(), [7, 7, 8]);
    drop((std::mem::take(buffer), stream));
    assert_eq!((sim.violations(), sim.resources()), (Vec::new(), 0));
}

#[test]
fn a_batch_keeps_no_part_from_an_iterator_that_panics() {
    let sim = Sim::new(SimOptions::default());
    let device = sim.device();
    let (stream, side) = (device.stream().unwrap(), device.stream().unwrap());
    let (mut first, source) = (stream.alloc::<u8>(4).unwrap(), stream.upload(&[1u8; 4]).unwrap());
    let mut second = side.upload(&[2u8; 4]).unwrap();
    let mut batch = Batch::new();
    batch.add_parts(&mut first, &source, [(0, 0, 4)]).unwrap();
    let parts = std::iter::repeat_n((0, 0, 4), 1000).chain(std::iter::from_fn(|| panic!("no more parts")));
    let destination = second.view_mut();
    assert!(catch_unwind(AssertUnwindSafe(|| batch.add_parts(destination, &source, parts))).is_err());
    stream.copy_batch(batch).unwrap();

    assert_eq!(sim.violations(), [""; 0]);
    assert_eq!([&first, &second].map(|buffer| stream.download(buffer).unwrap()), [[1; 4], [2; 4]]);
}

#[test]
fn a_stream_goes_on_after_a_panic_whose_payload_panics() {
    let stream = Sim::new(SimOptions::default()).device().stream().unwrap();
    stream.callback(|| panic_any(PanicsWhenDropped)).unwrap();
    let waited = stream.synchronize_timeout(PATIENCE);
    assert!(matches!(waited, Err(Error::CallbackPanicked { .. })), "{waited:?}");
    stream.run("kernel", 4, (), |_, ()| panic_any(PanicsWhenDropped)).unwrap();
    let waited = stream.synchronize_timeout(PATIENCE);
    assert!(matches!(waited, Err(Error::KernelPanicked { .. })), "{waited:?}");
}

#[test]
fn work_is_stamped_even_if_the_logger_panics() {
    static HAS_PANICKED: AtomicBool = AtomicBool::new(false);
    struct Logger;
    impl tracing::Subscriber for Logger {
        fn event(&self, _: &tracing::Event<'_>) {
            HAS_PANICKED.store(true, Ordering::Relaxed);
            panic!("cannot log");
        }
        fn enabled(&self, _: &tracing::Metadata<'_>) -> bool {
            true
        }
        fn new_span(&self, _: &span::Attributes<'_>) -> span::Id {
            span::Id::from_u64(1)
        }
        fn record(&self, _: &span::Id, _: &span::Record<'_>) {}
        fn record_follows_from(&self, _: &span::Id, _: &span::Id) {}
        fn enter(&self, _: &span::Id) {}
        fn exit(&self, _: &span::Id) {}
    }
    // Timers collect their events now and then as an operation ends, and log a call that fails there.
    let fail_call = |index: usize| {
        let sim = Sim::new(SimOptions::default());
        let device = sim.device();
        let streams = [(); 2].map(|()| device.stream().unwrap());
        let mut buffer = streams[0].alloc::<u8>(4).unwrap();
        device.start_timers().unwrap();
        let failing = sim.calls().len() + index;
        sim.fail_call(failing);
        for stream in streams.iter().cycle().take(80) {
            let fill = || tracing::subscriber::with_default(Logger, || stream.fill(&mut buffer, 1));
            _ = catch_unwind(AssertUnwindSafe(fill));
        }
        assert_eq!(sim.violations(), [""; 0], "after failing call {failing}");
        (failing < sim.calls().len()).then_some(())
    };
    assert!((0..).map_while(fail_call).count() > 80 && HAS_PANICKED.load(Ordering::Relaxed));
}

#[test]
fn a_stuck_stream_gets_no_copy_into_a_peer() {
    let sim = Sim::new(SimOptions::default());
    let (stream, peer) = (sim.device().stream().unwrap(), sim.device().stream().unwrap());
    let (own, mut remote) = (stream.upload(&[1u8; 4]).unwrap(), peer.alloc::<u8>(4).unwrap());
    stream.device().set_watchdog(Some(Duration::from_millis(20)));
    let _gate = Gate::on(&stream).unwrap();
    let copied = stream.copy(&mut remote, &own);
    assert!(matches!(copied, Err(Error::Stuck { .. })), "{copied:?}");

    peer.fill(&mut remote, 2).unwrap();
    assert_eq!(sim.violations(), [""; 0]);
}

#[test]
fn a_copy_that_cannot_be_waited_for_poisons_the_peer() {
    let poisons_the_peer = |&seed: &u64| {
        let sim = Sim::new(SimOptions { seed, ..SimOptions::default() });
        let (stream, peer) = (sim.device().stream().unwrap(), sim.device().stream().unwrap());
        let (own, mut remote) = (stream.upload(&[1u8; 4]).unwrap(), peer.alloc::<u8>(4).unwrap());
        stream.synchronize().unwrap();
        // The seed decides whether the copy has completed when the watchdog first looks.
        stream.device().set_watchdog(Some(Duration::ZERO));
        let (copied, filled) = (stream.copy(&mut remote, &own), peer.fill(&mut remote, 2));
        assert_eq!(sim.violations(), [""; 0], "{copied:?}");
        assert_eq!(copied.is_ok(), filled.is_ok(), "{copied:?} and {filled:?}");
        matches!(filled, Err(Error::Poisoned { .. }))
    };
    assert!((0..32).filter(poisons_the_peer).count() > 0);
}

/// Forebay takes a direct upload for a wait, and gives its destination no stamp.
#[test]
fn the_simulated_devices_upload_has_completed_on_return() {
    let sim = Sim::new(SimOptions::default());
    let [stream, side] = [(); 2].map(|()| sim.create_stream(Priority::Normal).unwrap());
    let chunk = sim.allocate(MemoryKind::Device, None, 256).unwrap();
    // SAFETY: the streams and the chunk are live, and the first upload has completed before the second.
    [stream, side]
        .into_iter()
        .try_for_each(|stream| unsafe { sim.upload(stream, chunk, &[1; 256]) })
        .unwrap();
    assert_eq!(sim.violations(), [""; 0]);
}
