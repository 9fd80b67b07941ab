use std::collections::HashSet;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use anyhow::{Result, ensure};
use forebay::{
    Atomic, ByValue, Device, Error, ErrorLog, Grid, Items, KernelError, KernelSource, Language, Module,
    Stream,
};

use super::{buffer_of, ensure_says, ramp};
use crate::{Axpy, Gate, kernel_source};

fn module(device: &Device) -> Result<Module> {
    Ok(Module::compile(device, &kernel_source(device))?)
}

/// `append` reports the odd ones of its values, in the order of the stream that it is given.
fn ensure_log_works(
    device: &Device,
    append: impl Fn(&Stream, &ErrorLog, &[u32]) -> Result<()>,
) -> Result<()> {
    let (a, b) = (device.stream()?, device.stream()?);
    let mut log = ErrorLog::new(&a, 8)?;
    append(&a, &log, &[2, 4])?;
    log.check(&b)?;

    let gate = Gate::on(&a)?;
    append(&a, &log, &[0, 0, 5])?;
    let opener = std::thread::spawn(|| gate.open_late());
    let Err(Error::Reported(errors)) = log.check(&b) else { anyhow::bail!("the error was lost") };
    opener.join().expect("it does not panic")?;
    ensure_eq!(
        (&errors.entries[..], errors.overflow),
        (&[KernelError { code: 7, values: [2, 5, 9] }][..], 0)
    );
    ensure_eq!(errors.to_string(), "kernels reported 1 error: code 7 with [2, 5, 9]");

    append(&a, &log, &ramp(2000))?;
    append(&b, &log, &ramp(600))?;
    let Err(Error::Reported(errors)) = log.check(&a) else { anyhow::bail!("the errors were lost") };
    ensure_eq!((errors.entries.len(), errors.overflow), (8, 1292));
    ensure!(
        errors.entries.iter().all(|entry| entry.values[0] == entry.values[1] && entry.values[0] % 2 == 1)
    );
    Ok(log.check(&a)?)
}

cases! {
    fn a_kernel_covers_every_item_of_any_count(device: &Device) -> Result<()> {
        let (stream, axpy) = (device.stream()?, Axpy::new(device)?);
        for len in [0, 1, 255, 256, 257, 100_003] {
            let (x, mut y) = (stream.upload(&ramp(len))?, stream.upload(&ramp(len + 2))?);
            axpy.queue(&stream, 3, &x, &mut y.slice_mut(..len)?)?;
            let wanted = ramp(len + 2).into_iter().map(|i| if (i as usize) < len { 4 * i } else { i });
            ensure!(stream.download(&y)?.into_iter().eq(wanted), "wrong for {len} items");
        }
        Ok(())
    }

    fn a_kernels_arguments_order_it_against_other_streams(device: &Device) -> Result<()> {
        let (writer, work, axpy) = (device.stream()?, device.stream()?, Axpy::new(device)?);
        let (mut x, mut y) = (writer.alloc_zeroed::<u32>(999)?, work.alloc_zeroed::<u32>(999)?);
        let gate = Gate::on(&writer)?;
        writer.fill(&mut x, 1)?;
        axpy.queue(&work, 5, &x, &mut y)?;
        gate.open_late()?;
        device.synchronize()?;
        let gate = Gate::on(&work)?;
        axpy.queue(&work, 2, &x, &mut y)?;
        writer.fill(&mut x, 100)?;
        gate.open_late()?;
        ensure_eq!(writer.download(&y)?, [7; 999]);
        Ok(())
    }

    fn a_kernel_takes_views_at_any_offset_of_one_buffer(device: &Device) -> Result<()> {
        let (stream, axpy) = (device.stream()?, Axpy::new(device)?);
        for pool in [device.pool(), device.pinned_pool()] {
            for middle in [64, 67] {
                let mut both = buffer_of(pool, &stream, &ramp(middle + 5))?;
                let (x, y) = both.view_mut().split_at_mut(middle)?;
                axpy.queue(&stream, 100, &x.view().slice(1..5)?, &mut y.slice_mut(..4)?)?;
                let added = |i: u32| i.checked_sub(middle as u32).filter(|&at| at < 4).map_or(0, |at| 100 * (at + 1));
                ensure!(stream.download(&both)?.into_iter().eq(ramp(middle + 5).into_iter().map(|i| i + added(i))));
            }
        }
        Ok(())
    }

    fn kernels_take_hundreds_of_different_parts_of_a_buffer_in_turn(device: &Device) -> Result<()> {
        const LEN: usize = 700;
        let (streams, axpy) = ([device.stream()?, device.stream()?], Axpy::new(device)?);
        let (x, mut y) = (streams[0].upload(&[1u32; LEN])?, streams[1].alloc_zeroed::<u32>(LEN)?);
        for len in 1..=LEN {
            axpy.queue(&streams[len / 50 % 2], 1, &x.slice(..len)?, &mut y.slice_mut(..len)?)?;
            if len % 200 == 0 {
                device.synchronize()?;
            }
        }
        ensure!(streams[0].download(&y)?.into_iter().eq((1..=LEN as u32).rev()));

        let mut rows = streams[0].alloc_zeroed::<u32>(LEN * 1024)?;
        for row in 0..LEN {
            axpy.queue(&streams[row / 50 % 2], 1, &x, &mut rows.slice_mut(row * 1024..row * 1024 + LEN)?)?;
        }
        ensure!(streams[0].download(&rows)?.into_iter().eq((0..LEN * 1024).map(|at| u32::from(at % 1024 < LEN))));
        Ok(())
    }

    fn compiled_kernels_run_each_of_very_many_blocks_once(device: &Device) -> Result<()> {
        const LEN: usize = 2 * 140_000;
        let (stream, axpy) = (device.stream()?, module(device)?.kernel("axpy")?);
        let (x, mut y) = (stream.upload(&ramp(LEN))?, stream.alloc_zeroed::<u32>(LEN)?);
        // SAFETY: the arguments are the kernel's.
        unsafe { stream.launch(&axpy, Grid::items(LEN).threads(2), (&x, &mut y, 1u32, LEN)) }?;
        ensure!(stream.download(&y)? == ramp(LEN));
        Ok(())
    }

    fn compiled_kernels_get_the_grid_and_values_that_were_asked_for(device: &Device) -> Result<()> {
        let (stream, describe) = (device.stream()?, module(device)?.kernel("describe")?);
        let mut out = stream.alloc::<u32>(9)?;
        let mut shape_of = |grid: Grid| -> Result<Vec<u32>> {
            stream.zero(&mut out)?;
            // SAFETY: the arguments are the kernel's, and it writes nine words.
            unsafe { stream.launch(&describe, grid, (1u8, &mut out, ByValue([10u32, 20, 30]))) }?;
            Ok(stream.download(&out)?)
        };
        ensure_eq!(shape_of(Grid::blocks([2, 3, 4], [8, 4, 2]))?, [2, 3, 4, 8, 4, 2, 11, 21, 31]);
        ensure_eq!(shape_of(Grid::items(129).threads(64))?[..6], [3, 1, 1, 64, 1, 1]);
        let best = describe.best_threads(0)?;
        let occupancy = describe.occupancy(best, 0)?;
        ensure!(occupancy.share > 0.5 && occupancy.share <= 1.0, "{occupancy:?}");
        ensure_eq!(shape_of(Grid::resident())?[..6], [occupancy.blocks, 1, 1, best, 1, 1]);
        ensure!(describe.occupancy(best, describe.info().most_dynamic_shared_bytes)?.blocks < occupancy.blocks);
        ensure_eq!(shape_of(Grid::items(0))?, [0; 9]);
        ensure_eq!(shape_of(Grid::blocks([5, 0, 1], [1, 1, 1]))?, [0; 9]);
        Ok(())
    }

    fn compiled_kernels_can_have_all_the_shared_memory(device: &Device) -> Result<()> {
        let (stream, reverse) = (device.stream()?, module(device)?.kernel("reverse")?);
        let bytes = reverse.info().most_dynamic_shared_bytes;
        let len = bytes as usize / 4;
        let mut x = stream.upload(&ramp(len))?;
        // SAFETY: the arguments are the kernel's, and its one block has a word for each element.
        unsafe { stream.launch(&reverse, Grid::items(1).shared_bytes(bytes), (&mut x, len)) }?;
        ensure!(stream.download(&x)?.into_iter().rev().eq(ramp(len)));
        Ok(())
    }

    fn compiled_kernels_refuse_wrong_arguments_and_grids(device: &Device) -> Result<()> {
        let (stream, module) = (device.stream()?, module(device)?);
        let (axpy, x, mut y) = (module.kernel("axpy")?, stream.upload(&[1u32])?, stream.upload(&[5u32])?);
        ensure_says(module.kernel("saxpy"), "has no \"saxpy\"")?;
        for (grid, problem) in [
            (Grid::items(1).threads(0), "a block has 0 threads"),
            (Grid::blocks([1; 3], [512, 64, 1]), "a block has 32768 threads"),
            (Grid::items(usize::MAX), "blocks"),
            (Grid::items(1).shared_bytes(1 << 30), "shared bytes"),
        ] {
            // SAFETY: the arguments are the kernel's.
            ensure_says(unsafe { stream.launch(&axpy, grid, (&x, &mut y, 1u32, 1u64)) }, problem)?;
        }
        if axpy.info().parameter_bytes.is_some() {
            // SAFETY: the driver tells the sizes, so these are refused.
            unsafe {
                ensure_says(stream.launch(&axpy, Grid::items(1), (&x, &mut y, 1u32)), "has 4 parameters, and was given 3")?;
                let wide = stream.launch(&axpy, Grid::items(0), (&x, &mut y, 1.0f64, 1u64));
                ensure_says(wide, "\"axpy\": parameter 3 has 4 bytes, and its argument has 8")?;
            }
        }
        ensure_eq!(stream.download(&y)?, [5]);
        Ok(())
    }

    fn compiled_kernels_that_fail_name_the_users_line(device: &Device) -> Result<()> {
        module(device)?;
        let (name, text) = match device.kernel_language() {
            Some(Language::Wgsl) => ("mine.wgsl", "const N = 1;\n\nconst M = out_of_order;\n"),
            _ => ("mine.cu", "#include <forebay_kernel.h>\n\n#error out_of_order\n"),
        };
        ensure_fails!(Module::compile(device, &KernelSource::new(name, text)), Error::Compile { log, .. }
            if ["(3)", ":3"].iter().any(|line| log.contains(&format!("{name}{line}"))) && log.contains("out_of_order"));
        Ok(())
    }

    fn compiled_kernels_read_constants_in_stream_order(device: &Device) -> Result<()> {
        let (writer, work, module) = (device.stream()?, device.stream()?, module(device)?);
        let (read_table, mut table) = (module.kernel("read_table")?, module.constant::<u32>(&writer, "table")?);
        ensure_says(module.constant::<u32>(&writer, "table"), "already has a handle")?;
        ensure_says(module.constant::<u32>(&writer, "chair"), "does not exist")?;
        ensure_fails!(writer.write_constant(&mut table, 7, &[1, 2]), Error::OutOfBounds { .. });
        let (mut first, mut second) = (work.alloc::<u32>(8)?, work.alloc::<u32>(8)?);
        writer.write_constant(&mut table, 0, &ramp(8))?;
        let gate = Gate::on(&work)?;
        // SAFETY: the arguments are the kernel's, and it writes eight words.
        unsafe {
            work.launch(&read_table, Grid::items(8), (&mut first, &table))?;
            writer.write_constant(&mut table, 5, &[50, 60])?;
            work.launch(&read_table, Grid::items(8), (&mut second, &table))?;
        }
        gate.open_late()?;
        drop((table, read_table, module));
        ensure_eq!([work.download(&first)?, work.download(&second)?], [ramp(8), vec![0, 1, 2, 3, 4, 50, 60, 7]]);
        Ok(())
    }

    fn compiled_kernels_report_errors(device: &Device) -> Result<()> {
        let report_odd = module(device)?.kernel("report_odd")?;
        ensure_log_works(device, |stream, log, values| {
            // SAFETY: the arguments are the kernel's.
            Ok(unsafe { stream.launch(&report_odd, Grid::items(values.len()), (&stream.upload(values)?, values.len(), log)) }?)
        })
    }

    fn host_kernels_report_errors(device: &Device) -> Result<()> {
        ensure_log_works(device, |stream, log, values| {
            let values = values.to_vec();
            Ok(stream.run("report odd", values.len(), log, move |items, log| {
                items.filter(|&i| values[i] % 2 == 1).for_each(|i| log.report(7, [i as u32, values[i], 9]));
            })?)
        })
    }

    fn host_kernels_run_between_a_streams_other_work(device: &Device) -> Result<()> {
        let (stream, pinned) = (device.stream()?, device.pinned_pool());
        let (mut x, mut rows) = (pinned.alloc::<u32>(&stream, 1000)?, pinned.alloc::<u32>(&stream, 3000)?);
        let (source, mut counts) = (stream.upload(&ramp(1000))?, buffer_of(pinned, &stream, &[0u64; 4])?);
        let mut result = stream.alloc(3000)?;
        let gate = Gate::on(&stream)?;
        stream.copy(&mut x, &source)?;
        stream.run("spread", 1000, (&x, &mut rows, Atomic(&mut counts)), |items, (x, rows, counts)| {
            for (row, &x) in rows.chunks_mut(3).zip(&x[items]) {
                row.copy_from_slice(&[3 * x, 3 * x + 1, 3 * x + 2]);
                counts[x as usize % 4].fetch_add(1, Relaxed);
            }
        })?;
        stream.copy(&mut result, &rows)?;
        gate.open_late()?;
        ensure_eq!((stream.download(&result)?, counts.as_slice()?), (ramp(3000), &[250; 4][..]));
        ensure_says(stream.run("uneven", 7, &mut rows, |_, _| ()), "3000 elements cannot be shared out among 7 items")?;
        ensure_eq!(stream.run("far", 1, &source, |_, _| ()).is_ok(), device.properties().shares_host_memory);
        Ok(())
    }

    fn host_kernels_use_as_many_threads_as_they_are_told(device: &Device) -> Result<()> {
        let (stream, cores) = (device.stream()?, std::thread::available_parallelism()?.get());
        for (items, wanted) in [(Items::new(4096).on_threads(1), 1), (Items::new(4096).on_threads(2), cores.min(2)), (4096.into(), cores)] {
            let threads = Arc::new(Mutex::new(HashSet::new()));
            let (seen, start) = (Arc::clone(&threads), std::time::Instant::now());
            stream.run("meet", items, (), move |_, ()| {
                seen.lock().unwrap().insert(std::thread::current().id());
                while seen.lock().unwrap().len() < wanted && start.elapsed().as_secs() < 10 {
                    std::thread::yield_now();
                }
            })?;
            stream.synchronize()?;
            ensure_eq!(threads.lock().unwrap().len(), wanted);
        }
        ensure_says(stream.run("nobody", Items::new(1).on_threads(0), (), |_, ()| ()), "at least one thread")
    }
}
