//! What it costs the host to queue a launch or a replay.

use anyhow::{Context, Result};
use forebay::{Arena, AsViewMut, Buffer, Device, Grid, Kernel, KernelSource, Module, Stream};
use forebay_hal::{
    Compilation, KernelHandle, Kernels, LaunchShape, Memory, ModuleHandle, Parameters, Passing,
};

use super::cuda_peers::{CudaPeers, KERNEL, PTX};
use super::timing::{RawStream, race_in_bursts, source_for};
use super::{Group, Row};

const LEN: usize = 256;
const SOURCE: &str = "#include <forebay_kernel.h>
FB_KERNEL void empty(FB_GLOBAL int *a, FB_GLOBAL int *b, FB_GLOBAL int *c, FB_GLOBAL int *d, fb_u64 len) {}";
/// It names each argument, because one that is unused is not bound.
const WGSL: &str = "@group(0) @binding(0) var<storage, read> a: array<u32>;
@group(0) @binding(1) var<storage, read> b: array<u32>;
@group(0) @binding(2) var<storage, read> c: array<u32>;
@group(0) @binding(3) var<storage, read_write> d: array<u32>;
@group(0) @binding(4) var<uniform> len: vec2u;
@compute @workgroup_size(256) fn empty() { if len.y > 0 { d[0] = a[0] + b[0] + c[0]; } }";

type Buffers = [Buffer<u32>; 4];

fn buffers(stream: &Stream) -> Result<Buffers> {
    Ok([
        stream.alloc_zeroed(LEN)?,
        stream.alloc_zeroed(LEN)?,
        stream.alloc_zeroed(LEN)?,
        stream.alloc_zeroed(LEN)?,
    ])
}

/// An empty kernel that reads three buffers and writes a fourth.
struct Empty(Option<Kernel>);

impl Empty {
    #[inline]
    fn queue(
        &self,
        stream: &Stream,
        [a, b, c, d]: &mut [impl AsViewMut<Element = u32>; 4],
    ) -> forebay::Result<()> {
        match &self.0 {
            // SAFETY: the arguments are the kernel's, and it touches nothing.
            Some(kernel) => unsafe { stream.launch(kernel, Grid::items(LEN), (&*a, &*b, &*c, d, LEN)) },
            None => stream.run(KERNEL, 1, (&*a, &*b, &*c, d), |_, _| ()),
        }
    }
}

/// The same kernel straight on a back end.
struct BareKernel<'a> {
    kernels: &'a dyn Kernels,
    module: ModuleHandle,
    kernel: KernelHandle,
    parameters: Parameters,
}

impl<'a> BareKernel<'a> {
    fn load(kernels: &'a dyn Kernels, (name, text): (&str, &str), buffers: &Buffers) -> Result<Self> {
        let compiled = kernels.compile(&Compilation::of(name, text))?;
        let mut parameters = Parameters::default();
        for buffer in buffers {
            parameters.push_memory(Memory {
                start: buffer.address(),
                bytes: 4 * LEN as u64,
                passing: Passing::Written,
            });
        }
        parameters.push_value(&[0; 8]);
        // SAFETY: it is the compiler's output.
        unsafe {
            let module = kernels.load_module(&compiled.binary.context(compiled.log)?)?;
            Ok(Self {
                kernels,
                module,
                kernel: kernels.kernel(module, KERNEL)?.context("no kernel")?.0,
                parameters,
            })
        }
    }

    fn launch(&self, stream: &RawStream<'_>) -> Result<()> {
        let shape = LaunchShape { blocks: [1; 3], threads: [LEN as u32, 1, 1], shared_bytes: 0 };
        // SAFETY: the arguments are the kernel's, and it touches nothing.
        Ok(unsafe { self.kernels.launch(stream.handle, self.kernel, &shape, &self.parameters) }?)
    }
}

impl Drop for BareKernel<'_> {
    fn drop(&mut self) {
        // SAFETY: each race ends with a wait for the device.
        _ = unsafe { self.kernels.unload_module(self.module) };
    }
}

pub fn run(device: &Device) -> Result<Vec<Row>> {
    let (peers, source) = (CudaPeers::of(device, LEN)?, source_for(device, SOURCE, WGSL));
    let module = match peers {
        // SAFETY: the text is whole PTX.
        Some(_) => Some(unsafe { Module::load(device, "empty.ptx", PTX.as_bytes()) }?),
        None => device
            .runs_compiled_kernels()
            .then(|| Module::compile(device, &KernelSource::new(source.0, source.1)))
            .transpose()?,
    };
    let empty = Empty(module.map(|module| module.kernel(KERNEL)).transpose()?);
    let (streams, raw) =
        ([device.stream()?, device.stream()?], [RawStream::on(device)?, RawStream::on(device)?]);
    let mut own = [buffers(&streams[0])?, buffers(&streams[1])?];
    let kernels = device.backend().kernels().filter(|_| peers.is_none());
    let bare = kernels.map(|kernels| BareKernel::load(kernels, source, &own[0])).transpose()?;
    let raw_name = if peers.is_some() { "cuLaunchKernel" } else { "the back end's own call" };
    let raw_launch = |stream: usize| match (&peers, &bare) {
        (Some(peers), _) => peers.launch_raw(stream),
        (_, Some(bare)) => bare.launch(&raw[stream]),
        // SAFETY: the stream is live, and the callback does nothing.
        _ => Ok(unsafe { raw[stream].backend.callback(raw[stream].handle, Box::new(|| ())) }?),
    };
    let mut rows = Vec::new();
    let mut race = |case: &str, name: &str, actions: [&mut dyn FnMut(usize) -> Result<()>; 2]| {
        let [forebay, baseline] =
            race_in_bursts(|| Ok(device.synchronize()?), actions)?.map(|seconds| seconds * 1e9);
        rows.push(Row::of_times(Group::Launch, case, "ns", forebay, baseline, name));
        anyhow::Ok(())
    };

    race(
        "launch with 4 buffers",
        raw_name,
        [&mut |_| Ok(empty.queue(&streams[0], &mut own[0])?), &mut |_| raw_launch(0)],
    )?;
    Arena::new(&streams[0], 1 << 20)?.batch(&streams[0], |batch| {
        let mut views =
            [batch.alloc("a", LEN)?, batch.alloc("b", LEN)?, batch.alloc("c", LEN)?, batch.alloc("d", LEN)?];
        race(
            "the same from an arena",
            raw_name,
            [&mut |_| Ok(empty.queue(&streams[0], &mut views)?), &mut |_| raw_launch(0)],
        )
    })?;
    let mut apart = |turn: usize| Ok(empty.queue(&streams[turn % 2], &mut own[turn % 2])?);
    race("2 streams, own buffers", raw_name, [&mut apart, &mut |turn| raw_launch(turn % 2)])?;
    if let Some(peers) = &peers {
        const SAFE: &str = "cudarc's safe API";
        race(
            "2 streams, own buffers",
            SAFE,
            [&mut apart, &mut |turn| peers.launch_safely(turn % 2, turn % 2)],
        )?;
        let mut shared = buffers(&streams[0])?;
        let mut passed = |turn: usize| Ok(empty.queue(&streams[turn % 2], &mut shared)?);
        race(
            "2 streams, the same buffers",
            SAFE,
            [&mut passed, &mut |turn| peers.launch_safely(turn % 2, 0)],
        )?;
    }
    for launches in [1, 10, 50] {
        let mut all = buffers(&streams[0])?;
        let (mut graph, ()) = streams[0]
            .capture("launches", |stream| (0..launches).try_for_each(|_| empty.queue(stream, &mut all)))?;
        let ([a, b, c, d], case) = (&mut all, format!("replay {launches} with 4 buffers"));
        let mut replay = |_| Ok(streams[0].replay(&mut graph, (&*a, &*b, &*c, &mut *d))?);
        match peers.as_ref().map(|peers| peers.graph_of(launches)).transpose()? {
            Some(graph) => race(&case, "cuGraphLaunch", [&mut replay, &mut |_| graph.launch()]),
            None => {
                race(&case, raw_name, [&mut replay, &mut |_| (0..launches).try_for_each(|_| raw_launch(0))])
            }
        }?;
    }
    Ok(rows)
}
