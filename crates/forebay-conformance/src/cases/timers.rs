use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use forebay::{Activity, Device};

use super::{ensure_says, ramp};
use crate::{Axpy, Gate};

cases! {
    fn timers_count_each_kernel_step_replay_and_direction(device: &Device) -> Result<()> {
        let (stream, axpy) = (device.stream()?, Axpy::new(device)?);
        let mut y = stream.alloc_zeroed::<u32>(1000)?;
        let (mut graph, ()) = stream.capture("clear", |stream| stream.zero(&mut y))?;
        ensure_says(device.read_timers(), "not running")?;
        device.start_timers()?;
        for _ in 0..50 {
            let x = stream.upload(&ramp(1000))?;
            stream.step("twice", || (0..2).try_for_each(|_| axpy.queue(&stream, 1, &x, &mut y)))?;
        }
        stream.download(&y.slice(..10)?)?;
        stream.replay(&mut graph, &mut y)?;
        let timings = device.stop_timers()?;
        let mut counts: Vec<_> = timings.timers.iter().map(|timer| (timer.activity, &*timer.name, timer.calls, timer.bytes)).collect();
        counts.sort_unstable();
        ensure_eq!(counts, [
            (Activity::Step, "twice", 50, 0),
            (Activity::Kernel, "axpy", 100, 800_000),
            (Activity::Graph, "clear", 1, 4000),
            (Activity::Transfer, "download", 1, 40),
            (Activity::Transfer, "upload", 50, 200_000),
        ]);
        let time = |activity, name| timings.timer(activity, name).map(|timer| timer.time);
        ensure!(time(Activity::Step, "twice") >= time(Activity::Kernel, "axpy"), "{timings}");
        ensure!(time(Activity::Kernel, "axpy") > Some(Duration::ZERO), "{timings}");
        ensure_eq!(timings.intervals.len(), 202);
        Ok(())
    }

    fn timers_hold_up_neither_the_host_nor_other_streams(device: &Device) -> Result<()> {
        let (held, free) = (device.stream()?, device.stream()?);
        let (mut late, mut soon) = (held.alloc::<u8>(100)?, free.alloc::<u8>(7)?);
        device.synchronize()?;
        device.start_timers()?;
        let gate = Gate::on(&held)?;
        (0..40).try_for_each(|_| held.zero(&mut late).and_then(|()| free.zero(&mut soon)))?;
        free.synchronize_timeout(Duration::from_secs(10))?;
        let (start, fills) = (Instant::now(), |timings: forebay::Timings| timings.timer(Activity::Other, "fill").map(|fills| fills.bytes));
        while fills(device.read_timers()?) != Some(280) {
            ensure!(start.elapsed().as_secs() < 10, "{}", device.read_timers()?);
        }
        gate.open()?;
        ensure_eq!(fills(device.stop_timers()?).context("no fills")?, 4280);
        Ok(())
    }
}
