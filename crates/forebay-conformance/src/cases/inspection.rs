use std::sync::mpsc;

use anyhow::{Result, bail, ensure};
use forebay::{
    Address, Buffer, Damage, Device, Error, MemoryKind, Pool, PoolOptions, Space, Stream, Tracking, raw,
};

use super::{ensure_filled, ensure_says, grain, limited, streams_of};
use crate::Gate;

fn checked() -> PoolOptions {
    PoolOptions { check: true, ..PoolOptions::default() }
}

/// Queues the write of one byte, as a faulty kernel would. Dropping the result waits for it.
fn plant(stream: &Stream, Address(start): Address, offset: i64, kind: MemoryKind) -> Result<Buffer<u8>> {
    // SAFETY: it breaks the rule on purpose, in memory that check mode keeps from every buffer.
    let mut stray = unsafe { stream.wrap(Address(start.wrapping_add_signed(offset)), 1, kind, ()) }?;
    stream.fill(&mut stray, 1)?;
    Ok(stray)
}

fn damage_in(outcome: forebay::Result<()>) -> Result<(Damage, i64, String)> {
    match outcome {
        Err(Error::Corrupted(found)) => {
            ensure!(found.block.origin.is_some(), "{found} has no origin");
            Ok((found.damage(), found.offset, found.block.name.to_string()))
        }
        other => bail!("the damage was not found: {other:?}"),
    }
}

fn holders_of(pool: &Pool) -> Vec<(String, u64, u64, u64)> {
    let holders = pool.report().holders.into_iter();
    holders.map(|held| (held.name.to_string(), held.blocks, held.live_bytes, held.peak_bytes)).collect()
}

cases! {
    fn a_report_has_the_bytes_of_each_name(device: &Device) -> Result<()> {
        let (pool, [stream]) = streams_of(device, limited(16 * grain(device)))?;
        let (mut a, b) = (stream.alloc::<u8>(1000)?.named("weights"), stream.alloc::<u8>(500)?.named("weights"));
        let (_unnamed, scratch) = (stream.alloc::<u8>(77)?, raw::allocate(&pool, &stream, 2000)?);
        raw::set_name(scratch, "scratch")?;
        drop(b);
        stream.resize(&mut a, 1100, 0)?;
        ensure_eq!(holders_of(&pool), [("scratch".into(), 1, 2000, 2000), ("weights".into(), 1, 1100, 1500)]);
        ensure_eq!((pool.report().unnamed_bytes(), pool.report().holders[1].reserved_bytes), (77, 1280));
        ensure_says(stream.alloc::<u8>(17 * grain(device) as usize), r#"holders are "scratch" 2.0 KiB, "weights" 1.1 KiB"#)?;

        // SAFETY: nothing uses it.
        unsafe { raw::free(&stream, scratch) }?;
        drop(a);
        pool.reset_peaks();
        ensure_eq!(holders_of(&pool), [("scratch".into(), 0, 0, 0), ("weights".into(), 0, 0, 0)]);
        Ok(())
    }

    fn a_pool_that_closes_reports_the_blocks_that_it_tracks(device: &Device) -> Result<()> {
        let ((pool, [stream]), (sender, reports)) = (streams_of(device, PoolOptions::default())?, mpsc::channel());
        // Enough to be on the fast path.
        (0..2000).try_for_each(|_| stream.alloc::<u8>(100).map(drop))?;
        pool.set_tracking(Tracking::Backtraces)?;
        pool.set_leak_hook(move |report| _ = sender.send(report.clone()));
        let (small, large) = (stream.alloc::<u8>(100)?, stream.alloc::<u8>(200)?.named("large"));
        drop((stream.alloc::<u8>(300)?, pool));
        ensure!(reports.try_recv().is_err(), "a stream still has the pool");
        drop(stream);
        let blocks = reports.try_recv()?.blocks;
        let found = Vec::from_iter(blocks.iter().map(|block| (block.address, block.bytes, &*block.name, block.origin.is_some())));
        ensure_eq!(found, [(large.address(), 200, "large", true), (small.address(), 100, "", true)]);
        Ok(())
    }

    fn check_mode_finds_one_byte_on_either_side_of_a_block(device: &Device) -> Result<()> {
        for space in [Space::Device, Space::Pinned, Space::Host(Default::default())] {
            let (pool, [stream]) = streams_of(device, PoolOptions { space, ..checked() })?;
            for (offset, damage) in [(1001, Damage::Overrun), (-1, Damage::Underrun)] {
                let mut buffer = stream.alloc::<u8>(1001)?.named("samples");
                stream.fill(&mut buffer, 7)?;
                pool.check()?;
                drop(plant(&stream, buffer.address(), offset, pool.kind())?);
                ensure_eq!(damage_in(pool.check())?, (damage, offset, "samples".into()));
                ensure_filled(&stream, &buffer, 7)?;

                drop(plant(&stream, buffer.address(), offset, pool.kind())?);
                drop(buffer);
                ensure_eq!(damage_in(stream.synchronize())?, (damage, offset, "samples".into()));
                pool.check()?;
            }
        }
        Ok(())
    }

    fn check_mode_finds_a_write_that_is_queued_after_a_free(device: &Device) -> Result<()> {
        let (pool, [home, user]) = streams_of(device, checked())?;
        let (mut buffer, mut copy) = (home.alloc::<u8>(5000)?.named("samples"), home.alloc::<u8>(5000)?);
        home.fill(&mut buffer, 7)?;
        let (gate, address) = (Gate::on(&user)?, buffer.address());
        user.copy(&mut copy, &buffer)?;
        drop(buffer);
        let stray = plant(&user, address, 4321, pool.kind());
        gate.open_late()?;
        drop(stray?);
        ensure_eq!(damage_in(device.synchronize())?, (Damage::WriteAfterFree, 4321, "samples".into()));
        ensure_filled(&user, &copy, 7)
    }

    fn check_mode_examines_freed_memory_before_it_is_reused(device: &Device) -> Result<()> {
        let len = 5 * grain(device) as usize;
        let (pool, [stream]) = streams_of(device, PoolOptions { limit: Some(8 * grain(device)), ..checked() })?;
        let address = stream.alloc::<u8>(len)?.named("old").address();
        (0..5).try_for_each(|_| stream.synchronize())?;
        drop(plant(&stream, address, len as i64 - 1, pool.kind())?);
        let _new = stream.alloc_zeroed::<u8>(len)?;
        ensure_eq!(damage_in(stream.synchronize())?, (Damage::WriteAfterFree, len as i64 - 1, "old".into()));
        ensure_eq!((pool.stats().live_bytes, pool.stats().peak_live_bytes), (len as u64, len as u64));
        ensure_says(Pool::new(device, PoolOptions::default())?.check(), "not in check mode")
    }
}
