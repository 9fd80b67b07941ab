//! A pipeline of three stages that take equally long alone, beside its slowest stage and beside plain loops.

use std::time::Instant;

use anyhow::{Result, ensure};
use forebay::{
    Arena, AsView, AsViewMut, Buffer, Device, Grid, Kernel, KernelSource, Module, NativeStream, Pipeline,
    PipelineOptions, Stream,
};
use forebay_hal::StreamHandle;

use super::timing::{median, source_for};
use super::{Filter, Group, Row};

const SOURCE: &str = "#include <forebay_kernel.h>
FB_KERNEL void mix(FB_GLOBAL const fb_u32 *in, fb_u32 in_len, FB_GLOBAL fb_u32 *out, fb_u64 len, fb_u32 rounds) {
    FB_FOR_EACH(i, len) {
        fb_u32 x = in[(fb_u32)i % in_len];
        for (fb_u32 round = 0; round < rounds; round++) x = (x ^ x >> 15) * 0x2C1B3C6Du;
        out[i] = x;
    }
}";
const WGSL: &str = "@group(0) @binding(0) var<storage, read> input: array<u32>;
@group(0) @binding(2) var<storage, read_write> output: array<u32>;
@group(0) @binding(4) var<uniform> rounds: u32;
@compute @workgroup_size(fb_threads_x) fn mix(me: FbThread) {
    for (var i = fb_item(me); i < arrayLength(&output); i += fb_items()) {
        var x = input[i % arrayLength(&input)];
        for (var round = 0u; round < rounds; round++) { x = (x ^ (x >> 15)) * 0x2C1B3C6Du; }
        output[i] = x;
    }
}";
/// All inputs together, which no cache holds.
const INPUT_BYTES: usize = 512 << 20;
/// The most that an output is longer than its input.
const MOST_OUTPUT: usize = 4;
const ROUNDS: usize = 5;

fn mix(value: u32, rounds: u32) -> u32 {
    (0..rounds).fold(value, |x, _| (x ^ x >> 15).wrapping_mul(0x2C1B_3C6D))
}

struct Mix {
    kernel: Option<Kernel>,
    rounds: u32,
}

impl Mix {
    fn queue(
        &self,
        stream: &Stream,
        input: &impl AsView<Element = u32>,
        output: &mut impl AsViewMut<Element = u32>,
    ) -> forebay::Result<()> {
        let (in_len, len, rounds) = (input.view().len(), output.view().len(), self.rounds);
        match &self.kernel {
            // SAFETY: the arguments are the kernel's, with the buffers' lengths.
            Some(kernel) => unsafe {
                stream.launch(kernel, Grid::items(len), (input, in_len as u32, output, len, rounds))
            },
            None => stream.run("mix", len, (input, output), move |items, (input, output)| {
                items.zip(output).for_each(|(i, out)| *out = mix(input[i % in_len], rounds));
            }),
        }
    }
}

/// Seconds for each of `count` calls made back to back, until the stream is idle.
fn time(stream: &Stream, count: usize, mut call: impl FnMut(usize) -> Result<()>) -> Result<f64> {
    let start = Instant::now();
    (0..count).try_for_each(&mut call)?;
    stream.synchronize()?;
    Ok(start.elapsed().as_secs_f64() / count as f64)
}

/// Batches of one size, and the buffers for running their stages without a pipeline.
struct Load<'a> {
    inputs: Vec<&'a [u32]>,
    output_len: usize,
    mixer: &'a mut Mix,
    batches: usize,
    streams: [Stream; 2],
    on_device: [Buffer<u32>; 2],
    pinned: [Buffer<u32>; 2],
    arena: Arena,
}

impl<'a> Load<'a> {
    fn new(device: &Device, mixer: &'a mut Mix, words: &'a [u32], len: usize) -> Result<Self> {
        let (stream, most) = (device.stream()?, MOST_OUTPUT * len);
        Ok(Self {
            inputs: words.chunks_exact(len).collect(),
            output_len: len,
            mixer,
            batches: (words.len() / len).clamp(160, 400),
            on_device: [stream.alloc(len)?, stream.alloc(most)?],
            pinned: [device.pinned_pool().alloc(&stream, len)?, device.pinned_pool().alloc(&stream, most)?],
            arena: Arena::new(&stream, 5 * 4 * (len + most) as u64)?,
            streams: [stream, device.stream()?],
        })
    }

    /// Seconds a batch of each stage alone. The upload is the quicker of a plain loop's and a pipeline's.
    fn stages(&mut self) -> Result<[f64; 3]> {
        let Self { inputs, streams: [stream, _], on_device: [input, output], pinned: [_, result], .. } = self;
        let (count, input_of) = (self.batches / 4, |batch: usize| inputs[batch % inputs.len()]);
        let (mut output, mut result) =
            (output.slice_mut(..self.output_len)?, result.slice_mut(..self.output_len)?);
        let mut uploads: Pipeline<()> = Pipeline::new(&self.arena, PipelineOptions::default())?;
        let pipelined = time(stream, 1, |_| {
            let mut finished =
                uploads.run(0..count, |job, batch| job.input("input", input_of(batch)).map(drop));
            Ok(finished.try_for_each(|batch| batch.result)?)
        })?;
        Ok([
            time(stream, count, |batch| Ok(stream.upload_into(input, input_of(count + batch))?))?
                .min(pipelined / count as f64),
            time(stream, count, |_| Ok(self.mixer.queue(stream, input, &mut output)?))?,
            time(stream, count, |_| Ok(stream.copy(&mut result, &output)?))?,
        ])
    }

    /// Adjusts the output's length and the kernel's rounds until those stages take as long as the upload.
    fn balance(&mut self) -> Result<()> {
        let mut uploads = Vec::new();
        for _ in 0..7 {
            let [upload, compute, download] = self.stages()?;
            uploads.push(upload);
            let (upload, before) = (median(uploads.clone()), self.output_len as f64);
            self.output_len = ((before * upload / download) as usize).clamp(1, self.on_device[1].len());
            let rounds = f64::from(self.mixer.rounds) * upload / compute * before / self.output_len as f64;
            self.mixer.rounds = rounds.round().max(1.0) as u32;
        }
        Ok(())
    }

    /// From an empty pipeline to an empty one.
    fn pipelined(&self, pipeline: &mut Pipeline<Buffer<u32>>) -> Result<f64> {
        let (start, len, input_of) =
            (Instant::now(), self.output_len, |batch| self.inputs[batch % self.inputs.len()]);
        let finished = pipeline.run(0..self.batches, |job, batch| {
            let (input, mut output) = (job.input("input", input_of(batch))?, job.output("output", len)?);
            self.mixer.queue(job.stream(), &input, &mut output)?;
            job.download(&output)
        });
        for (batch, finished) in finished.enumerate() {
            let (result, input, at) =
                (finished.result?, input_of(batch), len - 1 - batch * batch * 7919 % len);
            ensure!(
                result.as_slice()?[at] == mix(input[at % input.len()], self.mixer.rounds),
                "batch {batch} is wrong"
            );
        }
        Ok(start.elapsed().as_secs_f64() / self.batches as f64)
    }

    /// The link's limit: both copies at once, with pinned memory at each end, and no kernel.
    fn duplex(&mut self) -> Result<f64> {
        let Self {
            streams: [up, down],
            on_device: [input, output],
            pinned: [source, result],
            output_len,
            ..
        } = self;
        time(up, self.batches / 4, |batch| {
            up.copy(input, source)?;
            down.copy(&mut result.slice_mut(..*output_len)?, &output.slice(..*output_len)?)?;
            if batch + 1 == self.batches / 4 { Ok(up.follow(down)?) } else { Ok(()) }
        })
    }

    /// One stage after another, by Forebay's transfers into pinned memory, or else by the back end's own.
    fn plain_loop(&mut self, pageable: Option<&mut [u32]>) -> Result<f64> {
        let Self { inputs, streams: [stream, _], on_device: [input, output], pinned: [_, result], .. } = self;
        let (mut output, mut result) =
            (output.slice_mut(..self.output_len)?, result.slice_mut(..self.output_len)?);
        let (backend, handle) =
            (stream.device().backend(), |native: NativeStream| StreamHandle(native.0 as u64));
        let Some(pageable) = pageable else {
            return time(stream, self.batches / 8, |batch| {
                stream.upload_into(input, inputs[batch % inputs.len()])?;
                self.mixer.queue(stream, input, &mut output)?;
                Ok(stream.copy(&mut result, &output).and_then(|()| stream.synchronize())?)
            });
        };
        let (to, bytes) = (pageable[..output.len()].as_mut_ptr().cast(), 4 * output.len() as u64);
        // SAFETY: each copy is of a whole buffer that is declared, and is finished with the host's memory on return.
        time(stream, self.batches / 16, |batch| unsafe {
            let source =
                std::slice::from_raw_parts(inputs[batch % inputs.len()].as_ptr().cast(), 4 * input.len());
            stream.foreign(&mut *input, |native, to| backend.upload(handle(native), to, source))??;
            self.mixer.queue(stream, input, &mut output)?;
            Ok(stream
                .foreign(&output, |native, from| backend.download(handle(native), to, from, bytes))??)
        })
    }
}

fn compare(device: &Device, case: &str, mut load: Load<'_>) -> Result<Vec<Row>> {
    load.balance()?;
    let allocations =
        || [device.pool(), device.pinned_pool()].map(|pool| pool.stats().driver_allocations).iter().sum();
    let (cold, mut pipeline): (u64, _) =
        (allocations(), Pipeline::new(&load.arena, PipelineOptions::default())?);
    load.pipelined(&mut pipeline)?;
    let (warm, mut late, mut pageable, mut samples) =
        (allocations(), 0, vec![1; load.output_len], Vec::new());
    for _ in 0..ROUNDS {
        let (before, pipelined) = (allocations(), load.pipelined(&mut pipeline)?);
        late += allocations() - before;
        let [upload, compute, download] = load.stages()?;
        let loops = [load.plain_loop(None)?, load.plain_loop(Some(&mut pageable))?];
        samples.push([pipelined, upload, compute, download, load.duplex()?, loops[0], loops[1]]);
    }
    let [pipelined, upload, compute, download, duplex, plain, native] =
        std::array::from_fn(|column| median(samples.iter().map(|sample| sample[column]).collect()) * 1e6);
    let row =
        |baseline: f64, name: &str| Row::of_times(Group::Pipeline, case, "us", pipelined, baseline, name);
    let allocated = Row::of_times(
        Group::Pipeline,
        case,
        "driver allocations",
        late as f64,
        (warm - cold) as f64,
        "its warm-up",
    );
    Ok(vec![
        row(
            upload.max(compute).max(download),
            &format!("slowest of the stages {upload:.0}, {compute:.0} and {download:.0}"),
        ),
        row(duplex, "both copies at once, from pinned memory"),
        row(plain, "Forebay's plain loop, into pinned memory"),
        row(native, "the back end's plain loop"),
        Row { speedup: None, ..allocated },
    ])
}

pub fn run(device: &Device, is_wanted: Filter<'_>) -> Result<Vec<Row>> {
    let cases =
        [1, 4, 16, 128].map(|mebibytes: usize| (format!("pipeline of {mebibytes} MiB"), mebibytes << 18));
    if !cases.iter().any(|(case, _)| is_wanted(case)) {
        return Ok(Vec::new());
    }
    let (name, text) = source_for(device, SOURCE, WGSL);
    let compile = || Module::compile(device, &KernelSource::new(name, text))?.kernel("mix");
    let mut mixer = Mix { kernel: device.runs_compiled_kernels().then(compile).transpose()?, rounds: 8 };
    let (mut random, mut rows) = (fastrand::Rng::with_seed(1), Vec::new());
    let words: Vec<u32> = (0..INPUT_BYTES / 4).map(|_| random.u32(..)).collect();
    for (case, len) in cases.iter().filter(|(case, _)| is_wanted(case)) {
        rows.extend(compare(device, case, Load::new(device, &mut mixer, &words, *len)?)?);
    }
    Ok(rows)
}
