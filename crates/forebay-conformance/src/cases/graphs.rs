use anyhow::{Result, ensure};
use forebay::{Arena, Batch, Device, Error, Grid, Layout, Module, PoolOptions};

use super::{ensure_filled, ensure_says, grain, limited, ramp, streams_of};
use crate::{Axpy, Gate, kernel_source};

const LEN: usize = 1000;

cases! {
    fn a_graph_runs_nothing_until_it_is_replayed_and_then_all_of_it(device: &Device) -> Result<()> {
        let (stream, axpy) = (device.stream()?, Axpy::new(device)?);
        let (mut x, mut y, mut wide) = (stream.alloc::<u32>(6)?, stream.alloc_zeroed::<u32>(6)?, stream.alloc::<[u32; 3]>(2)?);
        let mut result = device.pinned_pool().alloc::<u32>(&stream, 6)?;
        let (mut graph, ()) = stream.capture("everything", |stream| {
            let (mut turned, offsets) = (stream.alloc_zeroed::<u32>(6)?, stream.upload(&[0, 0, 0, 0, 0, 100])?);
            let columns = Layout::row_major(&[2, 3]).permuted(&[1, 0])?;
            stream.copy_shaped(&mut turned, &Layout::row_major(&[3, 2]), &x, &columns)?;
            stream.fill(&mut wide, [1, 2, 3])?;
            axpy.queue(stream, 1, &offsets, &mut turned)?;
            axpy.queue(stream, 1, &turned, &mut y)?;
            stream.copy(&mut result, &y)
        })?;
        ensure_eq!(graph.is_native(), device.backend().graphs().is_some());
        ensure_eq!(stream.download(&y)?, [0; 6]);
        for round in 1..4 {
            stream.upload_into(&mut x, &ramp(6))?;
            stream.zero(&mut wide)?;
            stream.replay(&mut graph, (&x, &mut y, &mut wide, &mut result))?;
            ensure_eq!(result.as_slice()?, [0, 3, 1, 4, 2, 105].map(|value| round * value));
            ensure_eq!(stream.download(&wide)?, [[1, 2, 3]; 2]);
        }
        Ok(())
    }

    fn a_captured_batch_delivers_its_bytes(device: &Device) -> Result<()> {
        let stream = device.stream()?;
        let (mut from, mut to, mut large) = (stream.alloc::<u32>(4 * LEN)?, stream.alloc_zeroed(4 * LEN + 2)?, stream.alloc(600_000)?);
        let (mut graph, ()) = stream.capture("batch", |stream| {
            let (mut batch, (parts, tail), many) = (Batch::new(), to.split_at_mut(4 * LEN)?, ramp(600_000));
            batch.add_parts(parts, &from, (0..4 * LEN).map(|index| (index, 4 * LEN - 1 - index, 1)))?;
            batch.add(tail, &[7, 8])?;
            batch.add(&mut large, &many)?;
            stream.copy_batch(batch)
        })?;
        for _ in 0..2 {
            stream.upload_into(&mut from, &ramp(4 * LEN))?;
            stream.zero(&mut to).and_then(|()| stream.zero(&mut large))?;
            stream.replay(&mut graph, (&from, &mut to, &mut large))?;
            ensure!(stream.download(&to)?.into_iter().eq(ramp(4 * LEN).into_iter().rev().chain([7, 8])));
            ensure!(stream.download(&large)? == ramp(600_000));
        }
        Ok(())
    }

    fn captured_forks_are_ordered_by_their_buffers_and_joined(device: &Device) -> Result<()> {
        let (stream, axpy) = (device.stream()?, Axpy::new(device)?);
        let (x, mut sum, mut loose) = (stream.upload(&[1u32; LEN])?, stream.alloc_zeroed(LEN)?, stream.alloc_zeroed(LEN)?);
        let (mut graph, late) = stream.capture("forks", |main| {
            let (side, other, _idle) = (main.fork()?, main.fork()?, main.fork()?);
            for a in 1..=10 {
                let mut part = side.alloc_zeroed(LEN)?;
                axpy.queue(&side, a, &x, &mut part)?;
                axpy.queue(main, 1, &part, &mut sum)?;
            }
            main.fork_join(&side, || axpy.queue(&side, 1, &x, &mut sum))?;
            axpy.queue(&other, 1, &sum, &mut loose)?;
            ensure_says(stream.follow(main), "make that one with `fork`")?;
            anyhow::Ok(other)
        })?;
        (0..2).try_for_each(|_| stream.replay(&mut graph, (&x, &mut sum, &mut loose)))?;
        ensure_eq!((stream.download(&sum)?, stream.download(&loose)?), (vec![112; LEN], vec![168; LEN]));
        ensure_says(late.zero(&mut sum), "a capture that is over")
    }

    fn replays_are_ordered_against_each_other_and_other_uses(device: &Device) -> Result<()> {
        let (a, b, c, axpy) = (device.stream()?, device.stream()?, device.stream()?, Axpy::new(device)?);
        let (mut x, mut y, mut total) = (a.alloc_zeroed::<u32>(LEN)?, a.alloc(LEN)?, a.alloc_zeroed(LEN)?);
        let (mut graph, ()) = a.capture("accumulate", |stream| {
            axpy.queue(stream, 1, &x, &mut total)?;
            stream.copy(&mut y, &total)
        })?;
        drop(total);
        let gate = Gate::on(&a)?;
        a.fill(&mut x, 1)?;
        b.replay(&mut graph, (&x, &mut y))?;
        a.fill(&mut x, 10)?;
        c.replay(&mut graph, (&x, &mut y))?;
        b.fill(&mut x, 500)?;
        gate.open_late()?;
        ensure_eq!(a.download(&y)?, [11; LEN]);
        Ok(())
    }

    fn a_graph_keeps_dropped_buffers_alive_until_the_last_graph_goes(device: &Device) -> Result<()> {
        let (pool, [a, b]) = streams_of(device, PoolOptions::default())?;
        let (mut shared, mut out) = (a.upload(&[1u8; LEN])?, a.alloc::<u8>(LEN)?);
        let (mut reader, ()) = a.capture("read", |stream| stream.copy(&mut out, &shared))?;
        let (mut writer, ()) = a.capture("write", |stream| stream.fill(&mut shared, 2))?;
        drop(shared);
        pool.trim()?;
        let others = (0..8).map(|_| a.upload(&[9u8; LEN])).collect::<Result<Vec<_>, _>>()?;
        let gate = Gate::on(&a)?;
        a.replay(&mut reader, &mut out)?;
        b.replay(&mut writer, ())?;
        gate.open_late()?;
        ensure_filled(&a, &out, 1)?;
        drop(writer);
        b.replay(&mut reader, &mut out)?;
        ensure_filled(&a, &out, 2)?;
        others.iter().try_for_each(|other| ensure_filled(&a, other, 9))?;
        drop((others, out));
        ensure_eq!(pool.stats().live_bytes, 2 * LEN as u64);
        drop(reader);
        ensure_eq!(pool.stats().live_bytes, 0);
        Ok(())
    }

    fn a_replay_must_be_lent_every_live_buffer(device: &Device) -> Result<()> {
        let stream = device.stream()?;
        let (x, mut y) = (stream.upload(&[3u8; 8])?, stream.alloc_zeroed::<u8>(16)?);
        let (mut graph, mut made) = stream.capture("halves", |stream| {
            let mut made = stream.alloc::<u8>(8)?;
            stream.copy(&mut made, &x)?;
            stream.copy(&mut y.slice_mut(8..)?, &made).map(|()| made)
        })?;
        ensure_says(stream.replay(&mut graph, (&mut y, &mut made)), "as `&`; it first used that to copy 8 bytes")?;
        ensure_says(stream.replay(&mut graph, (&x, &y, &mut made)), "bytes 8..16")?;
        ensure_says(stream.replay(&mut graph, (&x, &mut y.slice_mut(9..)?, &mut made)), "bytes 8..16")?;
        ensure_says(stream.replay(&mut graph, (&x, &x, &mut y)), "allocate 8 bytes")?;
        let replacement = stream.upload(&[4u8; 8])?;
        ensure_says(stream.replay(&mut graph, (&replacement, &mut y, &mut made)), "does not use the buffer")?;
        ensure_filled(&stream, &y, 0)?;
        stream.replay(&mut graph, (&x, &mut y.slice_mut(8..)?, &mut made))?;
        drop(graph);
        ensure_filled(&stream, &made, 3).and(ensure_filled(&stream, &y.slice(8..)?, 3))
    }

    fn captured_allocations_reuse_each_others_memory(device: &Device) -> Result<()> {
        let (len, (pool, [stream])) = (grain(device) as usize, streams_of(device, PoolOptions::default())?);
        let (mut graph, mut last) = stream.capture("chain", |stream| {
            let mut last = stream.alloc::<u8>(len)?;
            stream.fill(&mut last, 4)?;
            for _ in 0..100 {
                let mut next = stream.alloc(len)?;
                stream.copy(&mut next, &last)?;
                last = next;
            }
            Ok::<_, Error>(last)
        })?;
        ensure_eq!(pool.stats().live_bytes, 2 * len as u64);
        stream.replay(&mut graph, &mut last)?;
        ensure_filled(&stream, &last, 4)
    }

    fn running_out_of_memory_leaves_a_capture_valid(device: &Device) -> Result<()> {
        let (len, options) = (grain(device) as usize, PoolOptions { plain_chunks: true, ..limited(4 * grain(device)) });
        let (_pool, [stream]) = streams_of(device, options)?;
        let mut out = stream.alloc::<u8>(len)?;
        drop(stream.alloc_zeroed::<u8>(len)?);
        let (mut graph, ()) = stream.capture("tight", |stream| {
            let mut first = stream.alloc::<u8>(2 * len)?;
            stream.fill(&mut first, 6)?;
            ensure_fails!(stream.alloc::<u8>(2 * len), Error::OutOfMemory(_));
            anyhow::Ok(stream.copy(&mut out, &first.slice(len..)?)?)
        })?;
        stream.replay(&mut graph, &mut out)?;
        ensure_filled(&stream, &out, 6)
    }

    fn a_block_freed_in_a_capture_disturbs_no_other_stream(device: &Device) -> Result<()> {
        let (pool, [stream, other]) = streams_of(device, PoolOptions::default())?;
        let (source, mut out) = (stream.upload(&[5u8; LEN])?, stream.alloc::<u8>(LEN)?);
        let (mut graph, elsewhere) = stream.capture("beside", |captured| {
            captured.fork()?.copy(&mut out, &source)?;
            drop(source);
            let elsewhere = other.upload(&[8u8; LEN])?;
            pool.trim()?;
            device.synchronize().map(|()| elsewhere)
        })?;
        stream.replay(&mut graph, &mut out)?;
        ensure_filled(&other, &out, 5).and(ensure_filled(&other, &elsewhere, 8))
    }

    fn calls_succeed_after_a_graph_and_then_its_buffer_are_dropped(device: &Device) -> Result<()> {
        let (pool, [stream, other]) = streams_of(device, PoolOptions::default())?;
        let mut buffer = stream.alloc::<u8>(LEN)?;
        let (mut graph, ()) = stream.capture("short-lived", |main| main.fill(&mut buffer, 1).and_then(|()| main.fork()?.zero(&mut buffer)))?;
        other.replay(&mut graph, &mut buffer)?;
        drop(graph);
        drop(buffer);
        (0..300).try_for_each(|_| other.follow(&stream).and_then(|()| stream.record()?.synchronize()))?;
        ensure_filled(&other, &stream.upload(&[2u8; LEN])?, 2)?;
        ensure_eq!(pool.stats().live_bytes, 0);
        Ok(())
    }

    fn what_cannot_be_captured_is_refused_and_spoils_nothing(device: &Device) -> Result<()> {
        let stream = device.stream()?;
        let (arena, mut buffer, event) = (Arena::new(&stream, 4096)?, stream.alloc_zeroed::<u8>(4)?, stream.record()?);
        let (mut empty, ()) = stream.capture("empty", |_| anyhow::Ok(()))?;
        let (mut graph, ()) = stream.capture("refusals", |captured| {
            for refused in [
                captured.synchronize(),
                captured.download(&buffer).map(drop),
                captured.record().map(drop),
                captured.resize(&mut buffer, 9, 0),
                captured.copy(&mut buffer, &captured.alloc(4)?),
                captured.wait(&event),
                captured.callback(|| ()),
                captured.foreign(&buffer, |_, _| ()),
                captured.replay(&mut empty, ()),
                arena.batch(captured, |_| Ok(())),
                arena.batch(&stream, |batch| captured.zero(&mut batch.alloc::<u8>("scratch", 4)?)),
            ] {
                ensure_fails!(refused, Error::NotCapturable { .. });
            }
            anyhow::Ok(captured.fill(&mut buffer, 3)?)
        })?;
        stream.replay(&mut empty, ())?;
        stream.replay(&mut graph, &mut buffer)?;
        ensure_filled(&stream, &buffer, 3)
    }

    fn a_graph_with_a_host_kernel_is_replayed_from_its_list(device: &Device) -> Result<()> {
        let stream = device.stream()?;
        let mut values = stream.alloc_zeroed::<u32>(LEN)?;
        let (mut graph, ()) = stream.capture("round trip", |main| {
            let mut near = device.pinned_pool().alloc::<u32>(main, LEN)?;
            main.copy(&mut near, &values)?;
            main.fork()?.run("count", LEN, &mut near, |_, near| near.iter_mut().for_each(|value| *value += 1))?;
            main.copy(&mut values, &near)
        })?;
        (0..5).try_for_each(|_| stream.replay(&mut graph, &mut values))?;
        ensure_eq!((graph.is_native(), stream.download(&values)?), (false, vec![5; LEN]));
        Ok(())
    }

    fn compiled_kernels_and_constants_live_as_long_as_their_graph(device: &Device) -> Result<()> {
        let (stream, module) = (device.stream()?, Module::compile(device, &kernel_source(device))?);
        let (read_table, mut table, mut copy) = (module.kernel("read_table")?, module.constant(&stream, "table")?, stream.alloc(8)?);
        let (mut graph, ()) = stream.capture("constants", |stream| {
            stream.write_constant(&mut table, 0, &ramp(8))?;
            // SAFETY: the arguments are the kernel's, and it writes eight words.
            unsafe { stream.launch(&read_table, Grid::items(8), (&mut copy, &table)) }
        })?;
        stream.write_constant(&mut table, 0, &[9; 8])?;
        drop((module, read_table, table));
        stream.replay(&mut graph, &mut copy)?;
        ensure_eq!(stream.download::<u32>(&copy)?, ramp(8));
        Ok(())
    }
}
