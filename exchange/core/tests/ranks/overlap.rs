//! Start and finish.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use forebay_conformance::Gate;
use forebay_exchange::mpi::Threading;
use forebay_exchange::mpi::environment::{Universe, threading_support};
use forebay_exchange::{ErrorKind, PlanOptions, Route, Tile};

use crate::World;
use crate::layouts::Transposition;

pub fn start_returns_before_the_input_is_ready(world: &World) -> Result<()> {
    let (stream, writer) = (&world.stream, world.ranks.device().stream()?);
    for (way, options) in world.every_way().into_iter().enumerate() {
        let mut case = Transposition::new(world, &options)?;
        // NCCL connects at its first use, which may wait for the device.
        case.check(world)?;
        let (output, source) = case.buffers(world)?;
        let mut input = world.upload(&vec![0; source.len()], way % 2 == 0)?;
        stream.synchronize()?;
        let gate = Gate::on(&writer)?;
        writer.copy(&mut input, &source)?;
        let is_only_queued = case.plan.route() == Some(Route::Nccl);
        let mut pending = case.plan.start(stream, output, input);
        ensure!(
            is_only_queued || !(0..20).any(|_| pending.progress()),
            "it ended before its input was written"
        );
        gate.open_late()?;
        while !pending.progress() {
            std::thread::yield_now();
        }
        ensure!(stream.download(&pending.finish()?.0)? == case.expected, "{options:?}");
    }
    Ok(())
}

/// With threads, rank 0 waits in MPI for the others to finish, which they can only if its exchange moves by itself.
pub fn a_thread_finishes_without_further_calls(world: &World) -> Result<()> {
    let has_thread = threading_support() == Threading::Multiple;
    let barrier = || forebay_exchange::mpi::traits::CommunicatorCollectives::barrier(&world.comm);
    for options in world.every_way() {
        let mut case = Transposition::new(world, &options)?;
        let (output, input) = case.buffers(world)?;
        let pending = case.plan.start(&world.stream, output, input);
        let waits_first = has_thread && world.ranks.rank() == 0;
        waits_first.then(barrier);
        let (output, _) = pending.finish()?;
        (!waits_first).then(barrier);
        ensure!(world.stream.download(&output)? == case.expected);
    }
    Ok(())
}

pub fn ranks_may_finish_plans_in_different_orders(world: &World) -> Result<()> {
    for options in world.every_way() {
        let mut cases = [Transposition::new(world, &options)?, Transposition::new(world, &options)?];
        let mut started = Vec::new();
        for case in &mut cases {
            let (output, input) = case.buffers(world)?;
            started.push((case.plan.start(&world.stream, output, input), &case.expected));
        }
        started.rotate_left(world.ranks.rank() % 2);
        for (pending, expected) in started {
            ensure!(world.stream.download(&pending.finish()?.0)? == *expected);
        }
    }
    Ok(())
}

pub fn a_forgotten_exchange_is_harmless(world: &World) -> Result<()> {
    for options in world.every_way() {
        let mut case = Transposition::new(world, &options)?;
        for is_last_use in [false, true] {
            let (output, input) = case.buffers(world)?;
            std::mem::forget(case.plan.start(&world.stream, output, input));
            if !is_last_use {
                case.check(world)?;
            }
        }
    }
    Ok(())
}

pub fn finalising_ends_a_started_exchange(world: World, universe: Universe) -> Result<()> {
    let mut case = Transposition::new(&world, &PlanOptions::default())?;
    let (output, input) = case.buffers(&world)?;
    let pending = case.plan.start(&world.stream, output, input);
    drop(universe);
    let (mut output, input) = pending.finish()?;
    ensure!(world.stream.download(&output)? == case.expected);
    let late = case.plan.run(&world.stream, &mut output, &input);
    ensure!(late.is_err_and(|error| error.kind == ErrorKind::Unavailable));
    Ok(())
}

/// It reads clocks, so it is a measurement to make by hand. Rank 0 writes its timelines into `TIMELINES`, if set.
pub fn the_self_copy_runs_beside_the_transport(world: &World) -> Result<()> {
    let (ranks, stream, shape) = (&world.ranks, &world.stream, [512, 256, 256]);
    let from = [Tile::slab(&shape, 0, ranks.count(), ranks.rank())?];
    let to = [Tile::slab(&shape, 1, ranks.count(), ranks.rank())?.ordered(&[1, 2, 0])];
    let mut overlaps = Vec::new();
    let default_limit = PlanOptions::default().count_limit;
    for options in
        world.every_way().iter().filter(|way| way.share_among == 1 && way.count_limit == default_limit)
    {
        let mut plan = ranks.redistribute::<f64>(&shape, &from, &to, options)?;
        let (input, mut output) = (stream.alloc_zeroed(plan.input_len())?, stream.alloc(plan.output_len())?);
        plan.run(stream, &mut output, &input)?;
        stream.synchronize()?;
        ranks.device().start_timers()?;
        plan.run(stream, &mut output, &input)?;
        let (timings, route) = (ranks.device().stop_timers()?, plan.route().context("it needs two ranks")?);
        let span = |name: &str| {
            let found = timings.intervals.iter().find(|interval| timings.timers[interval.timer].name == name);
            found
                .map(|interval| interval.start..interval.start + interval.time)
                .with_context(|| format!("no {name}"))
        };
        let (own, transport) = (span("exchange: self copy")?, span("exchange: transport")?);
        let both = own.end.min(transport.end).saturating_sub(own.start.max(transport.start));
        println!(
            "rank {} by {route:?}: self copy {own:.3?}, transport {transport:.3?}, both for {both:.3?}",
            ranks.rank()
        );
        if let Some(folder) = std::env::var_os("TIMELINES").filter(|_| ranks.rank() == 0) {
            let name = format!("{route:?}-{}.json", ranks.count());
            timings.write_timeline(std::fs::File::create(std::path::Path::new(&folder).join(name))?)?;
        }
        overlaps.push(both);
    }
    ensure!(!overlaps.contains(&Duration::ZERO), "they did not overlap on every route");
    Ok(())
}
