//! A pipeline of three stages that take equally long alone, beside its slowest stage and beside plain loops.

use std::time::Instant;

use anyhow::{Result, ensure};
use bytesize::ByteSize;
use forebay::{
    Arena, AsView, AsViewMut, Device, Grid, Kernel, KernelSource, Module, Pipeline, PipelineOptions, Stream,
};
use forebay_hal::StreamHandle;

use super::timing::median;
use super::{Filter, Group, Row};

const SOURCE: &str = "#include <forebay_kernel.h>
FB_KERNEL void mix(FB_GLOBAL const fb_u32 *in, fb_u32 in_len, FB_GLOBAL fb_u32 *out, fb_u64 len, fb_u32 rounds) {
    FB_FOR_EACH(i, len) {
        fb_u32 x = in[(fb_u32)i % in_len];
        for (fb_u32 round = 0; round < rounds; round++) x = (x ^ x >> 15) * 0x2C1B3C6Du;
        out[i] = x;
    }
}";
/// All inputs together, which no cache holds.
const INPUT_BYTES: usize = 512 << 20;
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

fn compare(device: &Device, mixer: &mut Mix, words: &[u32], bytes: usize) -> Result<Vec<Row>> {
    let (stream, inputs) = (device.stream()?, Vec::from_iter(words.chunks_exact(bytes / 4)));
    let (input_of, count) =
        (|batch: usize| inputs[batch % inputs.len()], (INPUT_BYTES / bytes).clamp(64, 400));
    let (mut input, mut output) = (stream.alloc::<u32>(bytes / 4)?, stream.alloc::<u32>(bytes)?);
    let mut result = device.pinned_pool().alloc::<u32>(&stream, bytes)?;
    let (mut len, mut pageable) = (bytes / 4, vec![1u32; bytes]);

    // The output's length and the kernel's rounds are adjusted until both stages take as long as the upload.
    let mut stages = |len: usize, mixer: &Mix, count: usize| {
        let upload = time(&stream, count, |batch| Ok(stream.upload_into(&mut input, input_of(batch))?))?;
        let compute =
            time(&stream, count, |_| Ok(mixer.queue(&stream, &input, &mut output.slice_mut(..len)?)?))?;
        let download =
            time(&stream, count, |_| Ok(stream.copy(&mut result.slice_mut(..len)?, &output.slice(..len)?)?))?;
        anyhow::Ok([upload, compute, download])
    };
    let mut uploads = Vec::new();
    for _ in 0..7 {
        let [upload, compute, download] = stages(len, mixer, count / 4)?;
        uploads.push(upload);
        let (upload, before) = (median(uploads.clone()), len);
        len = ((len as f64 * upload / download) as usize).clamp(1, bytes);
        mixer.rounds =
            (f64::from(mixer.rounds) * upload / compute * before as f64 / len as f64).round().max(1.0) as u32;
    }

    let arena = Arena::new(&stream, 5 * (bytes + 4 * len) as u64)?;
    let mut pipeline = Pipeline::new(&arena, PipelineOptions::default())?;
    let mut pipelined = || {
        let finished = pipeline.run(0..count, |job, batch| {
            let (input, mut output) = (job.input("input", input_of(batch))?, job.output("output", len)?);
            mixer.queue(job.stream(), &input, &mut output)?;
            job.download(&output)
        });
        for (batch, finished) in finished.enumerate() {
            let (result, input) = (finished.result?, input_of(batch));
            let (result, is_right) = (result.as_slice()?, |i: usize, found: u32| {
                found == mix(input[i % input.len()], mixer.rounds)
            });
            ensure!(
                [0, batch * 7919 % len, len - 1].into_iter().all(|i| is_right(i, result[i])),
                "batch {batch} is wrong"
            );
        }
        Ok(())
    };
    let allocations =
        || device.pool().stats().driver_allocations + device.pinned_pool().stats().driver_allocations;
    let cold = allocations();
    pipelined()?;
    let (warm, mut samples) = (allocations(), Vec::new());
    for _ in 0..ROUNDS {
        let pipelined = time(&stream, 1, |_| pipelined())? / count as f64;
        let [upload, compute, download] = stages(len, mixer, count)?;
        samples.push([pipelined, upload, compute, download]);
    }
    let [pipelined, upload, compute, download] =
        std::array::from_fn(|column| median(samples.iter().map(|sample| sample[column]).collect()) * 1e6);
    let late = allocations() - warm;

    let (mut output, mut result) = (output.slice_mut(..len)?, result.slice_mut(..len)?);
    let mut plain_round = |_| {
        time(&stream, count / 4, |batch| {
            stream.upload_into(&mut input, input_of(batch))?;
            mixer.queue(&stream, &input, &mut output)?;
            Ok(stream.copy(&mut result, &output).and_then(|()| stream.synchronize())?)
        })
    };
    let plain = median((0..ROUNDS).map(&mut plain_round).collect::<Result<_>>()?) * 1e6;
    let (backend, handle) = (device.backend(), |native: forebay::NativeStream| StreamHandle(native.0 as u64));
    // SAFETY: each copy is of a whole buffer that is declared, and is finished with the host's memory on return.
    let native = 1e6
        * time(&stream, count / 8, |batch| unsafe {
            let source = std::slice::from_raw_parts(input_of(batch).as_ptr().cast(), bytes);
            stream.foreign(&mut input, |native, to| backend.upload(handle(native), to, source))??;
            mixer.queue(&stream, &input, &mut output)?;
            Ok(stream.foreign(&output, |native, from| {
                backend.download(handle(native), pageable.as_mut_ptr().cast(), from, 4 * len as u64)
            })??)
        })?;

    let case = format!("pipeline of {}", ByteSize(bytes as u64));
    let row =
        |baseline: f64, name: &str| Row::of_times(Group::Pipeline, &case, "us", pipelined, baseline, name);
    let allocated = Row::of_times(
        Group::Pipeline,
        &case,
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
        row(plain, "Forebay's plain loop, into pinned memory"),
        row(native, "the back end's plain loop"),
        Row { speedup: None, ..allocated },
    ])
}

pub fn run(device: &Device, is_wanted: Filter<'_>) -> Result<Vec<Row>> {
    let sizes = [1 << 20, 4 << 20, 16 << 20, 128 << 20].into_iter();
    let sizes: Vec<usize> =
        sizes.filter(|&bytes| is_wanted(&format!("pipeline of {}", ByteSize(bytes as u64)))).collect();
    if sizes.is_empty() {
        return Ok(Vec::new());
    }
    let compile = || Module::compile(device, &KernelSource::new("mix.cu", SOURCE))?.kernel("mix");
    let mut mixer = Mix { kernel: device.runs_compiled_kernels().then(compile).transpose()?, rounds: 8 };
    let mut random = fastrand::Rng::with_seed(1);
    let words: Vec<u32> = (0..INPUT_BYTES / 4).map(|_| random.u32(..)).collect();
    let rows = sizes
        .into_iter()
        .map(|bytes| compare(device, &mut mixer, &words, bytes))
        .collect::<Result<Vec<_>>>()?;
    Ok(rows.into_iter().flatten().collect())
}
