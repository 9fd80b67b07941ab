use std::sync::mpsc;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use forebay::{Barrier, Device, Error, Event, PoolOptions, Priority, StreamOptions};

use super::{ensure_filled, streams_of};
use crate::Gate;

const SHORT: Duration = Duration::from_millis(5);
const AMPLE: Duration = Duration::from_secs(20);

cases! {
    fn the_device_describes_itself(device: &Device) -> Result<()> {
        let (properties, memory) = (device.properties(), device.memory_info()?);
        ensure!(!properties.model.is_empty() && properties.compute_units > 0, "{properties:?}");
        ensure!(0 < memory.free && memory.free <= memory.total, "{memory:?}");
        ensure_eq!(memory.total, properties.total_memory);
        ensure_eq!(device.backend().paging().is_some(), properties.page_granule.is_some());
        Ok(())
    }

    fn queries_and_time_outs_do_not_wait_for_a_busy_stream(device: &Device) -> Result<()> {
        let (busy, idle) = (device.stream()?, device.stream()?);
        let gate = Gate::on(&busy)?;
        let (pending, done) = (busy.record()?, idle.record()?);
        ensure!(!busy.is_idle()? && !pending.is_complete()?, "gated work counts as complete");
        ensure_fails!(busy.synchronize_timeout(SHORT), Error::Timeout { waited: SHORT, .. });
        ensure_fails!(pending.synchronize_timeout(Duration::ZERO), Error::Timeout { .. });
        ensure_fails!(Event::synchronize_all_timeout([&done, &pending], SHORT), Error::Timeout { .. });
        ensure_fails!(device.synchronize_timeout(SHORT), Error::Timeout { .. });
        done.synchronize_timeout(Duration::MAX)?;
        gate.open()?;
        device.synchronize_timeout(AMPLE)?;
        ensure!(busy.is_idle()? && pending.is_complete()?, "finished work counts as pending");
        Ok(())
    }

    fn every_kind_of_wait_covers_earlier_work(device: &Device) -> Result<()> {
        let (stream, other) = (device.stream()?, device.stream()?);
        let waits: [&dyn Fn() -> forebay::Result<()>; 7] = [
            &|| stream.synchronize(),
            &|| stream.synchronize_timeout(AMPLE),
            &|| stream.record()?.synchronize(),
            &|| Event::synchronize_all(&[other.record()?, stream.record()?]),
            &|| other.wait(&stream.record()?).and(other.synchronize()),
            &|| device.synchronize(),
            &|| device.synchronize_timeout(AMPLE),
        ];
        for (index, wait) in waits.into_iter().enumerate() {
            let (sender, receiver) = mpsc::channel();
            stream.callback(move || {
                std::thread::sleep(SHORT);
                _ = sender.send(());
            })?;
            wait()?;
            ensure!(receiver.try_recv().is_ok(), "wait {index} returned early");
        }
        Ok(())
    }

    fn work_and_events_outlive_their_stream(device: &Device) -> Result<()> {
        let (stream, other) = (device.stream()?, device.stream()?);
        let mut buffer = stream.alloc::<u8>(4096)?;
        let gate = Gate::on(&stream)?;
        let event = stream.record()?;
        stream.fill(&mut buffer, 3)?;
        drop(stream);
        ensure!(!event.is_complete()?, "gated work counts as complete");
        gate.open()?;
        ensure_filled(&other, &buffer, 3)?;
        ensure!(event.is_complete()?, "finished work counts as pending");
        Ok(())
    }

    fn elapsed_time_spans_the_work_between_two_events(device: &Device) -> Result<()> {
        let stream = device.stream()?;
        let (began, start) = (Instant::now(), stream.record_timed()?);
        start.synchronize()?;
        let gate = Gate::on(&stream)?;
        std::thread::sleep(4 * SHORT);
        let end = stream.record_timed()?;
        gate.open()?;
        let elapsed = end.elapsed_since(&start)?;
        ensure!(3 * SHORT <= elapsed && elapsed <= began.elapsed() + SHORT, "{elapsed:?}");
        ensure_fails!(start.elapsed_since(&end), Error::InvalidArgument { .. });
        ensure_fails!(stream.record()?.elapsed_since(&start), Error::InvalidArgument { .. });
        Ok(())
    }

    fn streams_of_every_priority_run_and_have_distinct_ids(device: &Device) -> Result<()> {
        let mut ids = Vec::new();
        for priority in [Priority::Low, Priority::Normal, Priority::High] {
            let stream = device.stream_with(StreamOptions { priority, ..StreamOptions::default() })?;
            ensure_filled(&stream, &stream.alloc_zeroed(100)?, 0)?;
            ensure!(!ids.contains(&stream.id()), "an id was used twice");
            ids.push(stream.id());
        }
        Ok(())
    }

    fn callbacks_run_in_order(device: &Device) -> Result<()> {
        let (stream, (sender, receiver)) = (device.stream()?, mpsc::channel());
        for index in 0..50 {
            let sender = sender.clone();
            stream.callback(move || _ = sender.send(index))?;
        }
        stream.synchronize()?;
        ensure_eq!(receiver.try_iter().collect::<Vec<_>>(), Vec::from_iter(0..50));
        Ok(())
    }

    fn a_panic_in_a_callback_is_reported_once_and_the_stream_goes_on(device: &Device) -> Result<()> {
        let stream = device.stream()?;
        stream.callback(|| std::panic::resume_unwind(Box::new("on purpose")))?;
        ensure_fails!(stream.synchronize(), Error::CallbackPanicked { .. });
        stream.synchronize()?;
        ensure_filled(&stream, &stream.alloc_zeroed(100)?, 0)
    }

    fn a_callback_may_drop_anything_but_not_call_the_driver(device: &Device) -> Result<()> {
        let (pool, [owned]) = streams_of(device, PoolOptions::default())?;
        let (buffer, event) = (owned.alloc_zeroed::<u8>(1 << 16)?, owned.record()?);
        let (stream, (sender, receiver)) = (device.stream()?, mpsc::channel());
        stream.callback(move || {
            _ = sender.send(owned.synchronize());
            drop((pool, owned, event, buffer));
        })?;
        stream.synchronize_timeout(AMPLE)?;
        ensure_fails!(receiver.try_recv()?, Error::Forbidden { barrier: Barrier::InCallback, .. });
        Ok(())
    }

    fn threads_share_streams_and_pass_buffers_around(device: &Device) -> Result<()> {
        let (pool, [shared, own @ ..]) = streams_of::<5>(device, PoolOptions::default())?;
        let (sender, receiver) = mpsc::sync_channel(4);
        std::thread::scope(|scope| {
            let producers = [0, 1, 2, 3].map(|thread| {
                let (sender, streams) = (sender.clone(), [&shared, &own[thread]]);
                scope.spawn(move || -> Result<()> {
                    for round in 0..60 {
                        let (value, len) = ((thread * 60 + round) as u8, 1 + round * round * 37);
                        let mut buffer = streams[round % 2].alloc(len)?;
                        streams[round / 2 % 2].fill(&mut buffer, value)?;
                        sender.send((buffer, value))?;
                    }
                    Ok(())
                })
            });
            drop(sender);
            receiver.into_iter().try_for_each(|(buffer, value)| ensure_filled(&shared, &buffer, value))?;
            producers.into_iter().try_for_each(|producer| producer.join().expect("a producer panicked"))
        })?;
        ensure_eq!((pool.stats().allocations, pool.stats().live_bytes), (240, 0));
        Ok(())
    }
}
