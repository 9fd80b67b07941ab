use std::time::Duration;

use anyhow::{Result, ensure};
use forebay::Location::{Device as OnDevice, Host};
use forebay::{Arena, Buffer, Device, Error, Job, Mirror, Pipeline, PipelineOptions, Role};

use super::{ensure_says, ramp};
use crate::{Axpy, Gate};

const AMPLE: Duration = Duration::from_secs(10);

fn pipeline_of<R>(arena: &Arena, depth: usize) -> Result<Pipeline<R>> {
    Ok(Pipeline::new(arena, PipelineOptions { depth, ..PipelineOptions::default() })?)
}

/// Multiplies by way of scratch.
fn times(job: &Job<'_>, axpy: &Axpy, a: u32, values: &[u32]) -> forebay::Result<Buffer<u32>> {
    let (input, mut output) = (job.input("input", values)?, job.output("output", values.len())?);
    job.scratch(|scratch| {
        let mut product = scratch.alloc_zeroed("product", values.len())?;
        axpy.queue(job.stream(), a, &input, &mut product)?;
        job.stream().copy(&mut output, &product)
    })?;
    job.download(&output)
}

fn ensure_all_right(pipeline: &mut Pipeline<Buffer<u32>>, axpy: &Axpy, a: u32) -> Result<()> {
    let len = |index: u64| (index * 7919 % 3000) as usize;
    let mut count = 0;
    for batch in pipeline.run(0..40, |job, index| times(job, axpy, a, &ramp(len(index)))) {
        ensure_eq!(batch.index, count);
        ensure!(
            batch.result?.as_slice()?.iter().copied().eq(ramp(len(count)).iter().map(|x| a * x)),
            "batch {count} is wrong"
        );
        count += 1;
    }
    ensure_eq!((count, pipeline.under_way()), (40, 0));
    Ok(())
}

cases! {
    fn a_pipeline_gives_results_in_order_at_any_depth_and_budget(device: &Device) -> Result<()> {
        let (stream, axpy) = (device.stream()?, Axpy::new(device)?);
        for (depth, budget) in [(1, 1 << 20), (2, 1 << 20), (4, 1 << 20), (4, 3 * 12_032)] {
            ensure_all_right(&mut pipeline_of(&Arena::new(&stream, budget)?, depth)?, &axpy, 3)?;
        }
        ensure_says(pipeline_of::<()>(&Arena::new(&stream, 0)?, 0), "the depth is 0")
    }

    fn a_batch_can_outgrow_the_slots_of_earlier_ones(device: &Device) -> Result<()> {
        let mut pipeline = pipeline_of(&Arena::new(&device.stream()?, 1 << 20)?, 4)?;
        let sizes = [100, 100, 100, 700, 100, 1024].map(|kibibytes: usize| vec![kibibytes as u8; kibibytes << 10]);
        for (batch, input) in pipeline.run(&sizes, |job, input| job.download(&job.input("input", input)?)).zip(&sizes) {
            ensure!(batch.result?.as_slice()? == input);
        }
        Ok(())
    }

    fn two_pipelines_share_one_budget(device: &Device) -> Result<()> {
        let (arena, axpy) = (Arena::new(&device.stream()?, 160 << 10)?, Axpy::new(device)?);
        let run = |a| ensure_all_right(&mut pipeline_of(&arena, 3)?, &axpy, a);
        std::thread::scope(|scope| {
            let other = scope.spawn(|| run(5));
            run(2).and(other.join().expect("it does not panic"))
        })
    }

    fn later_uploads_overlap_a_held_batch_up_to_the_depth(device: &Device) -> Result<()> {
        let (watcher, axpy) = (device.stream()?, Axpy::new(device)?);
        let mut pipeline = pipeline_of(&Arena::new(&watcher, 1 << 20)?, 3)?;
        let (mut gate, mut seen, source) = (None, watcher.alloc::<u32>(500)?, watcher.upload(&ramp(500))?);
        pipeline.run(0..6, |job, _| times(job, &axpy, 1, &ramp(500))).try_for_each(|batch| batch.result.map(drop))?;
        for _ in 0..3 {
            let early = pipeline.submit(|job| {
                gate = gate.take().map_or_else(|| Gate::on(job.stream()), Ok).map(Some)?;
                let (input, mut output) = (job.input_from("input", &source)?, job.output("output", 500)?);
                watcher.copy(&mut seen, &input)?;
                watcher.synchronize_timeout(AMPLE)?;
                job.stream().copy(&mut output, &input)?;
                job.download(&output)
            });
            ensure!(early.is_none());
        }
        ensure!(pipeline.poll().is_none());
        let opener = std::thread::spawn(|| gate.map(Gate::open_late));
        let oldest = pipeline.submit(|job| times(job, &axpy, 1, &ramp(500)));
        opener.join().expect("it does not panic").transpose()?;
        ensure_eq!((oldest.as_ref().map(|batch| batch.index), pipeline.under_way()), (Some(6), 3));
        for batch in oldest.into_iter().chain(pipeline.drain()) {
            ensure!(batch.result?.as_slice()? == ramp(500));
        }
        Ok(())
    }

    fn a_failed_batch_reports_its_own_error_and_the_rest_go_on(device: &Device) -> Result<()> {
        let (stream, axpy) = (device.stream()?, Axpy::new(device)?);
        let mut pipeline = pipeline_of(&Arena::new(&stream, 1 << 20)?, 3)?;
        let finished = pipeline.run(0..12u32, |job, index| {
            job.stream().run("check", 1, job.error_log(), move |_, log| match index {
                2 => log.report(4, [index; 3]),
                5 => std::panic::resume_unwind(Box::new("lost")),
                _ => {}
            })?;
            times(job, &axpy, index, &vec![1; if index == 7 { 1 << 20 } else { 9 }])
        });
        for (index, batch) in (0..).zip(finished) {
            match index {
                2 => ensure_says(batch.result, "1 error: code 4 with [2, 2, 2]")?,
                5 => ensure_fails!(batch.result, Error::KernelPanicked { message, .. } if message == "lost"),
                7 => ensure_fails!(batch.result, Error::ArenaExhausted(_)),
                _ => ensure_eq!(batch.result?.as_slice()?.to_vec(), [index; 9]),
            }
        }
        Ok(())
    }

    fn a_host_step_can_lie_between_device_steps_and_results_go_to_the_callers_memory(device: &Device) -> Result<()> {
        let (stream, axpy, mut own) = (device.stream()?, Axpy::new(device)?, vec![0u32; 6 * 100]);
        // SAFETY: the buffer owns the vector.
        let mut results = unsafe { stream.register(own.as_mut_ptr(), own.len(), own) }?;
        let mut pipeline = pipeline_of(&Arena::new(&stream, 1 << 20)?, 3)?;
        let work = |job: &Job<'_>, index: usize| {
            let (stream, input) = (job.stream(), job.input("input", &[index as u32; 100])?);
            let mut middle = Mirror::over(Role::Both, job.alloc_zeroed::<u32>("middle", 100)?);
            axpy.queue(stream, 2, &input, &mut middle.update(stream, OnDevice, ..)?)?;
            stream.run("square", 100, &mut middle.update(stream, Host, ..)?, |_, all| all.iter_mut().for_each(|x| *x *= *x))?;
            axpy.queue(stream, 1, &input, &mut middle.update(stream, OnDevice, ..)?)?;
            job.download_into(&mut results.slice_mut(100 * index..100 * (index + 1))?, &middle.read(stream, OnDevice)?)
        };
        pipeline.run(0..6, work).try_for_each(|batch| batch.result)?;
        ensure!(results.as_slice()?.iter().copied().eq((0..6).flat_map(|x| [4 * x * x + x; 100])));
        Ok(())
    }
}
