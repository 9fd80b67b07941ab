//! The conformance suite on every back end that needs no GPU. `forebay selftest` runs it on one.

use forebay::Device;
use forebay_conformance::sim::{Sim, SimOptions};
use forebay_conformance::{Verdict, cases};

fn failures(device: &Device) -> Vec<String> {
    let failure = |case: forebay_conformance::Case| {
        let is_supported = device.runs_compiled_kernels() || !case.name.starts_with("compiled_kernels");
        match case.run(device) {
            Ok(verdict) if (verdict == Verdict::Passed) == is_supported => None,
            Ok(verdict) => Some(format!("{}: {verdict:?}", case.name)),
            Err(error) => Some(format!("{}: {error:#}", case.name)),
        }
    };
    cases().filter_map(failure).collect()
}

fn assert_sim_conforms(options: SimOptions) {
    let sim = Sim::new(options);
    assert_eq!(failures(&sim.device()), [""; 0]);
    assert_eq!(sim.violations(), [""; 0]);
    assert_eq!(sim.resources(), 0);
}

#[test]
fn the_host_conforms() {
    assert_eq!(failures(&Device::open("host").unwrap()), [""; 0]);
}

#[test]
fn the_simulated_device_conforms() {
    assert_sim_conforms(SimOptions::default());
}

#[test]
fn a_device_without_pages_or_pointers_conforms() {
    assert_sim_conforms(SimOptions { granule: None, ..SimOptions::default() });
}
