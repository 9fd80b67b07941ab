//! The Rust blocks of the README and `docs`. Each test supplies a block's free variables and checks its outcome.

mod arenas;
mod coverage;
mod debugging;
mod kernels;
mod memory;
mod streams;
mod transfers;

use std::path::Path;
use std::sync::Once;
use std::{env, fs};

use anyhow::Result;
use forebay::{Device, Kernel, Module, Stream};
use forebay_conformance::kernel_source;
use forebay_conformance::sim::{Sim, SimKernel, SimOptions};

/// Runs a test on a simulated device that has these kernels, and fails it for any race.
fn on_sim(kernels: &[SimKernel], test: impl FnOnce(Device, Stream) -> Result<()>) -> Result<()> {
    let sim = Sim::new(SimOptions::default());
    kernels.iter().for_each(|&kernel| sim.define_kernel(kernel));
    let device = sim.device();
    test(device.clone(), device.stream()?)?;
    assert_eq!(sim.violations(), [""; 0]);
    Ok(())
}

fn load(device: &Device, kernel: SimKernel) -> forebay::Result<Kernel> {
    Module::compile(device, &kernel_source(device))?.kernel(kernel.name)
}

/// For blocks that name files. All tests share it, because a process has one current folder.
fn enter_scratch_folder() {
    static ENTERED: Once = Once::new();
    ENTERED.call_once(|| {
        let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("manual");
        if folder.exists() {
            fs::remove_dir_all(&folder).unwrap();
        }
        fs::create_dir_all(&folder).unwrap();
        env::set_current_dir(folder).unwrap();
    });
}
