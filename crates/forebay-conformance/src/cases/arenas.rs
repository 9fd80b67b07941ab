use anyhow::Result;
use forebay::{Arena, Device, Error, Plan, PoolOptions};

use super::{ensure_filled, ensure_says, grain, limited, streams_of};
use crate::Gate;

const KIB: usize = 1024;

cases! {
    fn an_arena_gives_out_its_whole_budget_and_no_more(device: &Device) -> Result<()> {
        let stream = device.stream()?;
        let arena = Arena::new(&stream, 10 * KIB as u64)?;
        let geometry = arena.permanent::<u8>(&stream, "geometry", 2 * KIB)?;
        for _ in 0..2 {
            arena.batch(&stream, |batch| {
                let _hits = batch.alloc::<u8>("hits", 3 * KIB)?;
                batch.scratch(|outer| {
                    outer.alloc::<u32>("keys", KIB / 4)?;
                    outer.scratch(|inner| {
                        inner.alloc::<u8>("keys", 4 * KIB)?;
                        ensure_says(outer.alloc::<u8>("late", 0), "has another open inside it")?;
                        ensure_says(
                            inner.alloc::<u8>("sorted", 1),
                            "\"sorted\" asks for 1 B (1 bytes), and 0 B of the 10.0 KiB budget is free; \
                             largest holders: \"keys\" 5.0 KiB, \"hits\" 3.0 KiB, \"geometry\" 2.0 KiB",
                        )
                    })?;
                    anyhow::Ok(batch.alloc::<u8>("tracks", 4 * KIB).map(drop)?)
                })?;
                ensure_fails!(batch.alloc::<u64>("absurd", usize::MAX / 4), Error::SizeOverflow { .. });
                ensure_says(arena.permanent::<u8>(&stream, "nested", 1), "inside a batch")?;
                anyhow::Ok(batch.alloc::<u8>("last", KIB).map(drop)?)
            })?;
        }
        let stats = arena.stats()?;
        let keys = stats.names[0];
        ensure_eq!((keys.name, keys.allocations, keys.live_bytes, keys.peak_bytes), ("keys", 4, 0, 5 * KIB as u64));
        ensure_eq!((stats.permanent_bytes, stats.peak_bytes), (2 * KIB as u64, 10 * KIB as u64));
        ensure_fails!(arena.permanent::<u8>(&stream, "all", 10 * KIB), Error::ArenaExhausted(_));
        drop(geometry);
        Ok(arena.permanent::<u8>(&stream, "all", 10 * KIB).map(drop)?)
    }

    fn scratch_is_reused_only_after_every_stream_that_touched_it(device: &Device) -> Result<()> {
        let (main, side) = (device.stream()?, device.stream()?);
        let (arena, mut seen) = (Arena::new(&main, 4 * KIB as u64)?, main.alloc::<u8>(4 * KIB)?);
        let gate = Gate::on(&side)?;
        arena.batch(&main, |batch| {
            batch.scratch(|scratch| {
                let mut first = scratch.alloc::<u8>("first", 4 * KIB)?;
                main.fill(&mut first, 1)?;
                side.copy(&mut seen, &first)
            })?;
            batch.scratch(|scratch| main.fill(&mut scratch.alloc::<u8>("second", KIB)?, 2))
        })?;
        let third = device.stream()?;
        arena.batch(&third, |batch| third.fill(&mut batch.alloc::<u8>("third", KIB)?, 3))?;
        let mut fourth = arena.permanent::<u8>(&third, "fourth", 4 * KIB)?;
        third.fill(&mut fourth, 4)?;
        gate.open_late()?;
        ensure_filled(&main, &seen, 1)
    }

    fn a_dropped_arena_is_reused_only_after_its_work(device: &Device) -> Result<()> {
        let (bytes, (_pool, [main, side])) = (grain(device), streams_of(device, limited(grain(device)))?);
        let arena = Arena::new(&main, bytes)?;
        let gate = Gate::on(&side)?;
        arena.batch(&side, |batch| side.fill(&mut batch.alloc::<u8>("late", bytes as usize)?, 1))?;
        drop(arena);
        let reused = main.alloc_zeroed::<u8>(bytes as usize)?;
        gate.open_late()?;
        device.synchronize()?;
        ensure_filled(&main, &reused, 0)
    }

    fn a_permanent_buffer_keeps_its_arena(device: &Device) -> Result<()> {
        let (pool, [stream]) = streams_of(device, PoolOptions::default())?;
        let mut kept = Arena::new(&stream, 8 * KIB as u64)?.permanent::<u8>(&stream, "kept", 100)?;
        stream.fill(&mut kept, 5)?;
        ensure_eq!(pool.stats().live_bytes, 8 * KIB as u64);
        ensure_filled(&stream, &kept, 5)?;
        drop(kept);
        ensure_eq!(pool.stats().live_bytes, 0);
        Ok(())
    }

    fn planned_buffers_share_memory_in_order(device: &Device) -> Result<()> {
        let (main, side, mut plan) = (device.stream()?, device.stream()?, Plan::new());
        let (raw, clean) = (plan.declare::<u8>("raw", 0..=1, 0)?, plan.declare::<u8>("clean", 1..=3, 0)?);
        let (late, arena) = (plan.declare::<u8>("late", 3..=3, 0)?, Arena::new(&main, 16 * KIB as u64)?);
        let stranger = Plan::new().declare::<u8>("stranger", 0..=9, 1)?;
        for len in [8 * KIB, KIB] {
            [raw, clean, late].into_iter().try_for_each(|buffer| plan.set_len(buffer, len))?;
            ensure_eq!((plan.bytes()?, plan.peak_live_bytes()?), (2 * len as u64, 2 * len as u64));
            arena.batch(&main, |batch| {
                let (mut stages, gate) = (batch.alloc_plan("chain", &mut plan)?, Gate::on(&side)?);
                main.fill(&mut stages.enter(0)?.get(raw)?, 1)?;
                let stage = stages.enter(1)?;
                side.copy(&mut stage.get(clean)?, &stage.get(raw)?)?;
                ensure_says(stage.get(raw), "taken in stage 1 already")?;
                ensure_says(stage.get(late), "\"late\" is live in stages 3..=3, not in 1")?;
                ensure_says(stage.get(stranger), "another plan")?;
                ensure_says(stages.enter(1), "does not come after")?;
                let stage = stages.enter(3)?;
                main.fill(&mut stage.get(late)?, 2)?;
                gate.open_late()?;
                ensure_filled(&main, &stage.get(clean)?, 1)
            })?;
        }
        ensure_says(plan.over(main.alloc(KIB)?.view_mut()), "it needs 2048 bytes")
    }
}
