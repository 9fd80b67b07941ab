//! `kernels.md` and `graphs.md`.

use std::fs;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::Result;
use forebay::{Atomic, Device, Grid, KernelSource, Module, Stream};
use forebay_conformance::kernel_source;
use forebay_conformance::sim::SimKernel;
use forebay_manual::{block, folder};

use crate::{enter_scratch_folder, load, on_sim};

fn add_scaled(a: f32, arrays: &mut [Vec<u32>]) {
    let [x, y] = arrays else { unreachable!() };
    for (y, &x) in y.iter_mut().zip(&*x) {
        *y = (f32::from_bits(*y) + a * f32::from_bits(x)).to_bits();
    }
}

const AXPY: SimKernel = SimKernel {
    name: "axpy",
    parameter_bytes: &[8, 8, 4, 8],
    arrays: |values| vec![(values[0], values[3], false), (values[1], values[3], true)],
    body: |values, arrays| add_scaled(f32::from_bits(values[2] as u32), arrays),
};

const ADD: SimKernel = SimKernel {
    name: "add",
    parameter_bytes: &[8, 8, 8],
    arrays: |values| vec![(values[0], values[2], false), (values[1], values[2], true)],
    body: |_, arrays| add_scaled(1.0, arrays),
};

/// The launch reads `axpy.cu`, so one process can check only one language.
fn check_axpy(device: Device, stream: Stream, source: &str) -> Result<()> {
    enter_scratch_folder();
    fs::copy(format!("{}/{source}", folder!()), "axpy.cu")?;
    let (x, mut y) = (stream.upload(&[1.0f32, 2.0, 3.0])?, stream.upload(&[10.0f32; 3])?);
    block!("kernels/kernels.rs");
    assert_eq!(stream.download(&y)?, [12.0, 14.0, 16.0]);
    Ok(())
}

#[test]
fn axpy_is_launched() -> Result<()> {
    on_sim(&[AXPY], |device, stream| check_axpy(device, stream, "kernels/kernels.c"))
}

#[test]
#[ignore = "needs FOREBAY_DEVICE to name a device that compiles kernels"]
fn axpy_is_compiled_in_the_language_of_the_device() -> Result<()> {
    let device = Device::best()?;
    let is_wgsl = device.kernel_language() == Some(forebay::Language::Wgsl);
    let source = if is_wgsl { "kernels/wgsl.wgsl" } else { "kernels/kernels.c" };
    check_axpy(device.clone(), device.stream()?, source)
}

#[test]
fn another_stream_reads_the_constant_as_written() -> Result<()> {
    on_sim(&[], |device, stream| {
        let (module, other) = (Module::compile(&device, &kernel_source(&device))?, device.stream()?);
        let (calibrate, grid) = (module.kernel("read_table")?, Grid::items(8));
        let mut samples = other.alloc::<f32>(8)?;
        block!("kernels/constant-memory.rs");
        assert_eq!(other.download(&samples)?[4..6], [1.5, 2.5]);
        Ok(())
    })
}

#[test]
fn a_host_kernel_scales_and_counts() -> Result<()> {
    let (stream, gain) = (Device::open("host")?.stream()?, 0.5);
    let x = stream.upload(&Vec::from_iter((0..1600u16).map(f32::from)))?;
    let (mut y, mut bins) = (stream.alloc::<f32>(1600)?, stream.alloc_zeroed::<u32>(16)?);
    block!("kernels/host-kernels.rs");
    assert_eq!(stream.download(&y)?, Vec::from_iter((0..1600u16).map(|x| f32::from(x) / 2.0)));
    assert_eq!(stream.download(&bins)?, [100; 16]);
    Ok(())
}

#[test]
fn each_replay_pushes_and_then_advances() -> Result<()> {
    on_sim(&[ADD], |device, stream| {
        let (push, advance, n) = (load(&device, ADD)?, load(&device, ADD)?, 2);
        let (mut positions, grid, steps) = (stream.upload(&[1.0f32, 3.0])?, Grid::items(n), 10);
        block!("graphs/graphs.rs");
        // Each step doubles them.
        assert_eq!(stream.download(&positions)?, [1024.0, 3072.0]);
        Ok(())
    })
}
