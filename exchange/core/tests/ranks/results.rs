//! Every route gives the right array.

use anyhow::{Context, Result, ensure};
use fastrand::Rng;
use forebay_exchange::mpi::topology::Color;
use forebay_exchange::mpi::traits::Communicator;
use forebay_exchange::{Ghosts, PlanOptions, Ranks, Route, Tile};

use crate::World;
use crate::layouts::{Transposition, indices, random_shape, random_share, random_tiles, value, values};

const SEEDS: u64 = 5;
const UNTOUCHED: u32 = u32::MAX;

fn for_each_seed(world: &World, check: impl Fn(&mut Rng, &PlanOptions) -> Result<()>) -> Result<()> {
    for (way, options) in (0..).zip(world.every_way()) {
        for seed in way * SEEDS..(way + 1) * SEEDS {
            check(&mut Rng::with_seed(seed), &options)
                .with_context(|| format!("seed {seed}, {options:?}"))?;
        }
    }
    Ok(())
}

pub fn random_layouts_give_the_global_array(world: &World) -> Result<()> {
    let World { ranks, stream, .. } = world;
    for_each_seed(world, |random, options| {
        let (shape, components) = (random_shape(random), random.usize(1..=4));
        let (from, to) = (random_share(random, &shape, world), random_share(random, &shape, world));
        let mut plan = ranks.redistribute(&shape, &from, &to, &PlanOptions { components, ..*options })?;
        ensure!(options.route.is_none() || plan.route().is_none() || plan.route() == options.route);
        // Each call has other buffers: ordinary, shareable, and then some of each.
        for (salt, is_shareable) in (0..).zip([false, true, ranks.rank() % 2 == 0]) {
            let sent = values(&from, components, salt);
            let mut input = world.upload(&sent, is_shareable)?;
            let mut output = world.upload(&vec![UNTOUCHED; plan.output_len()], false)?;
            if random.bool() {
                plan.run(stream, &mut output, &input)?;
            } else {
                (output, input) = plan.start(stream, output, input).finish()?;
            }
            ensure!(stream.download(&output)? == values(&to, components, salt), "{from:?} to {to:?}");
            ensure!(stream.download(&input)? == sent, "the input changed");
        }
        Ok(())
    })
}

pub fn halos_are_filled_with_their_corners(world: &World) -> Result<()> {
    let World { ranks, stream, .. } = world;
    for_each_seed(world, |random, options| {
        let shape = random_shape(random);
        let tile = random_tiles(random, &shape, ranks.count()).swap_remove(ranks.rank());
        let ghosts = |&len: &usize| Ghosts { width: random.usize(..=len.min(3)), is_periodic: random.bool() };
        let ghosts: Vec<Ghosts> = shape.iter().map(ghosts).collect();
        let mut halo = ranks.halo(&shape, &tile, &ghosts, options)?;

        let padded: Vec<_> = tile
            .ranges()
            .iter()
            .zip(&ghosts)
            .map(|(own, ghosts)| own.start..own.end + 2 * ghosts.width)
            .collect();
        let padded = Tile::new(&padded).ordered(tile.order());
        let field = |has_ghosts: bool, salt| -> Vec<u32> {
            let global = |(axis, at): (usize, usize)| {
                let (at, len) = (at as isize - ghosts[axis].width as isize, shape[axis] as isize);
                let at = if has_ghosts && ghosts[axis].is_periodic { at.rem_euclid(len) } else { at };
                let known = if has_ghosts { 0..shape[axis] } else { tile.ranges()[axis].clone() };
                usize::try_from(at).ok().filter(|at| known.contains(at))
            };
            let cells = indices(&padded).filter(|_| !tile.is_empty());
            let cells =
                cells.map(|index| index.into_iter().enumerate().map(global).collect::<Option<Vec<_>>>());
            cells.map(|index| index.map_or(UNTOUCHED, |index| value(&index, salt))).collect()
        };
        let mut ordinary = world.upload(&field(false, 0), false)?;
        halo.update(stream, &mut ordinary)?;
        ensure!(stream.download(&ordinary)? == field(true, 0), "{tile:?} with {ghosts:?}");
        let shareable = halo.start(stream, world.upload(&field(false, 1), true)?).finish()?;
        ensure!(stream.download(&shareable)? == field(true, 1), "shareable {tile:?} with {ghosts:?}");
        Ok(())
    })
}

pub fn all_to_all_delivers_each_block(world: &World) -> Result<()> {
    let (ranks, stream, me) = (&world.ranks, &world.stream, world.ranks.rank());
    for options in world.every_way() {
        for is_equal in [true, false] {
            let count = |from: usize, to: usize| if is_equal { 67 } else { (from * 5 + to * 3 + 1) % 4 * 41 };
            let block = |from, to| (0..count(from, to)).map(move |at| [from as u8, to as u8, at as u8]);
            let counts: Vec<usize> = (0..ranks.count()).map(|to| count(me, to)).collect();
            let mut plan = if is_equal {
                ranks.all_to_all(67, &options)
            } else {
                ranks.all_to_all_varying(&counts, &options)
            }?;
            ensure!((0..ranks.count()).all(|from| plan.received_from(from) == count(from, me)));
            for is_shareable in [false, true] {
                let sent: Vec<_> = (0..ranks.count()).flat_map(|to| block(me, to)).collect();
                let mut output = stream.alloc_zeroed(plan.output_len())?;
                plan.run(stream, &mut output, &world.upload(&sent, is_shareable)?)?;
                ensure!(
                    stream
                        .download(&output)?
                        .into_iter()
                        .eq((0..ranks.count()).flat_map(|from| block(from, me)))
                );
            }
        }
    }
    Ok(())
}

pub fn a_shareable_input_is_not_packed(world: &World) -> Result<()> {
    let (device, peers) = (world.ranks.device(), world.ranks.count() as u64 - 1);
    let mut case = Transposition::new(world, &PlanOptions::default())?;
    ensure!(
        case.plan.route().is_none() && case.plan.shares_memory() == (peers > 0),
        "one node needs no transport"
    );
    for (is_shareable, packs) in [(false, peers), (true, 0)] {
        let (input, mut output) =
            (world.upload(&case.input, is_shareable)?, world.stream.alloc(case.expected.len())?);
        device.start_timers()?;
        case.plan.run(&world.stream, &mut output, &input)?;
        let timers = device.stop_timers()?.timers;
        let calls = |name| timers.iter().find(|timer| timer.name == name).map_or(0, |timer| timer.calls);
        ensure!(
            ["exchange: pack", "exchange: unpack", "exchange: self copy"].map(calls) == [packs, peers, 1],
            "{timers:?}"
        );
    }
    Ok(())
}

pub fn a_part_of_the_world_exchanges_alone(world: &World) -> Result<()> {
    let (me, stream) = (world.ranks.rank(), &world.stream);
    let half = world.comm.split_by_color(Color::with_value(me as i32 % 2)).context("no communicator")?;
    let ranks = Ranks::new(&half, stream.device())?;
    let mut plan = ranks.all_to_all(1, &PlanOptions::default())?;
    let mut output = stream.alloc(ranks.count())?;
    plan.run(stream, &mut output, &stream.upload(&vec![me; ranks.count()])?)?;
    ensure!(stream.download(&output)?.into_iter().eq((me % 2..world.ranks.count()).step_by(2)));
    Ok(())
}

pub fn shared_memory_leaves_nothing_behind(world: &World) -> Result<()> {
    let mappings = || {
        Ok::<_, anyhow::Error>(
            std::fs::read_to_string("/proc/self/maps")?.matches("forebay-exchange-").count(),
        )
    };
    world.ranks.trim()?;
    let before = mappings()?;
    let held = (Transposition::new(world, &PlanOptions::default())?, world.ranks.shareable_pool(1000)?);
    ensure!(mappings()? > before || world.ranks.device().name() != "host");
    let own = format!("forebay-exchange-{}-", std::process::id());
    ensure!(
        !std::fs::read_dir("/dev/shm")?
            .flatten()
            .any(|file| file.file_name().to_string_lossy().starts_with(&own))
    );
    drop(held);
    world.ranks.trim()?;
    ensure!(mappings()? == before);
    Ok(())
}

/// Rank 0 sends it to the last rank. It takes about 9 GiB.
pub fn a_message_over_two_gibibytes_arrives(world: &World) -> Result<()> {
    const BYTES: usize = (1 << 31) + 1;
    let (ranks, stream, last) = (&world.ranks, &world.stream, world.ranks.count() - 1);
    let counts: Vec<usize> =
        (0..=last).map(|to| if (ranks.rank(), to) == (0, last) { BYTES } else { 0 }).collect();
    let pattern: Vec<u8> = (0..251 << 12).map(|at| (at % 251) as u8).collect();
    for (route, share_among) in [(Route::Pairwise, 1), (Route::AllToAll, 1), (Route::Pairwise, usize::MAX)] {
        let options = PlanOptions { route: Some(route), share_among, ..Default::default() };
        let mut plan = ranks.all_to_all_varying::<u8>(&counts, &options)?;
        let (mut input, mut output) =
            (stream.alloc(plan.input_len())?, stream.alloc_zeroed(plan.output_len())?);
        let parts = |len: usize| {
            (0..len).step_by(pattern.len()).map(move |start| start..len.min(start + (251 << 12)))
        };
        for part in parts(input.len()) {
            stream.upload_into(&mut input.slice_mut(part.clone())?, &pattern[..part.len()])?;
        }
        plan.run(stream, &mut output, &input)?;
        ensure!(output.len() == if ranks.rank() == last { BYTES } else { 0 });
        for part in parts(output.len()) {
            ensure!(
                stream.download(&output.slice(part.clone())?)? == pattern[..part.len()],
                "{part:?} by {route:?}"
            );
        }
    }
    Ok(())
}
