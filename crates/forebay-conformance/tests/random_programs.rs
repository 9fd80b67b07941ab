//! Seeded programs on the simulated device, whose checker sees every unordered access.

use std::time::Duration;

use forebay_conformance::sim::{Sim, SimOptions};
use forebay_conformance::{run_random_program, soak, soak_simulated};

#[test]
fn random_programs_have_no_unordered_access_and_leak_nothing() {
    let mut seen = std::collections::BTreeSet::new();
    for seed in 0..200 {
        let sim =
            Sim::new(SimOptions { seed, granule: (seed % 8 != 0).then_some(4096), ..SimOptions::default() });
        run_random_program(&sim.device(), seed, 1500)
            .unwrap_or_else(|error| panic!("seed {seed}: {error:#}"));
        assert_eq!(sim.violations(), [""; 0], "seed {seed}");
        assert_eq!(sim.resources(), 0, "seed {seed}");
        seen.extend(sim.calls());
    }
    for call in ["wait_event", "map", "unmap", "free", "is_complete", "synchronize_event"] {
        assert!(seen.contains(call), "no program reached {call}");
    }
}

#[test]
fn threads_that_take_each_others_memory_have_no_unordered_access() {
    let sim = Sim::new(SimOptions::default());
    let device = sim.device();
    device.pool().set_limit(Some(400 << 10)).unwrap();
    std::thread::scope(|scope| {
        for seed in 0..4 {
            let stream = device.stream().unwrap();
            scope.spawn(move || {
                let mut random = fastrand::Rng::with_seed(seed);
                for _ in 0..1500 {
                    let mut buffer = stream.alloc::<u8>(random.usize(1..64 << 10)).unwrap();
                    stream.fill(&mut buffer, seed as u8).unwrap();
                    match random.u8(..50) {
                        0 => _ = stream.pool().trim().unwrap(),
                        1 => {
                            assert!(stream.download(&buffer).unwrap().iter().all(|&byte| byte == seed as u8))
                        }
                        _ => {}
                    }
                }
            });
        }
    });
    drop(device);
    assert_eq!((sim.violations(), sim.resources()), (vec![], 0));
}

#[test]
fn the_checker_catches_removed_waits_in_every_program() {
    for seed in 0..10 {
        let sim = Sim::new(SimOptions { seed, ..SimOptions::default() });
        sim.ignore_waits(true);
        let device = sim.device();
        // Wrong data may end the program early, which is as good.
        _ = run_random_program(&device, seed, 300);
        assert!(
            sim.violations().iter().any(|violation| violation.contains("is not ordered after")),
            "seed {seed}"
        );
    }
}

#[test]
fn the_checker_catches_one_removed_wait_through_a_page_alias() {
    for remove_wait in [false, true] {
        let sim = Sim::new(SimOptions::default());
        let device = sim.device();
        device.pool().set_limit(Some(3 * 4096)).unwrap();
        let (a, b) = (device.stream().unwrap(), device.stream().unwrap());
        let gate = forebay_conformance::Gate::on(&a).unwrap();
        let [first, _kept, last] = [(); 3].map(|()| a.alloc_zeroed::<u8>(4096).unwrap());
        drop((first, last));
        sim.ignore_waits(remove_wait);
        let _moved = b.alloc_zeroed::<u8>(2 * 4096).unwrap();
        assert_eq!(device.pool().stats().pages_moved, 2);
        assert_eq!(sim.violations().is_empty(), !remove_wait);
        gate.open().unwrap();
        device.synchronize().unwrap();
    }
}

#[test]
fn programs_go_on_past_a_failed_call() {
    // A soak runs one program on each core, however short it is.
    for first_seed in (0..400).step_by(2) {
        let soak = soak_simulated(first_seed, Duration::ZERO).unwrap();
        assert!(soak.operations >= 100 * soak.programs && soak.checked_bytes > 0, "{soak:?}");
    }
}

#[test]
fn a_soak_of_many_threads_has_no_unordered_access() {
    // Every fourth seed would take all of the device's memory.
    for seed in (0..12).filter(|seed| seed % 4 != 3) {
        let sim = Sim::new(SimOptions { seed, ..SimOptions::default() });
        let soak = soak(&sim.device(), seed, Duration::ZERO).unwrap();
        assert!(soak.operations >= 400, "{soak:?}");
        assert_eq!((sim.violations(), sim.resources()), (vec![], 0));
    }
}

#[test]
#[ignore = "takes a minute; tools/sanitize runs it"]
fn a_soak_of_the_host_finds_no_wrong_byte() {
    let soak = soak(&forebay::Device::open("host").unwrap(), 0, Duration::from_secs(60)).unwrap();
    assert!(soak.checked_bytes > 0, "{soak:?}");
}
