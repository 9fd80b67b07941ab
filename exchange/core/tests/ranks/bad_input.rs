//! A fault on one rank is the same error on all, and they can go on.

use std::hash::{DefaultHasher, Hash, Hasher};

use anyhow::{Context, Result, ensure};
use forebay_exchange::mpi::traits::CommunicatorCollectives;
use forebay_exchange::{Error, ErrorKind, Ghosts, PlanOptions, Route, Tile};

use crate::World;
use crate::layouts::Transposition;

pub fn require_alike(world: &World, error: Option<&Error>) -> Result<()> {
    let (mut hasher, mut all) = (DefaultHasher::new(), vec![0u64; world.ranks.count()]);
    format!("{error:?}").hash(&mut hasher);
    world.comm.all_gather_into(&hasher.finish(), &mut all[..]);
    ensure!(all.iter().all(|&hash| hash == all[0]), "the ranks differ; this one has {error:?}");
    Ok(())
}

fn refused<V>(world: &World, outcome: Result<V, Error>, kind: ErrorKind, words: &str) -> Result<()> {
    let error = outcome.err().with_context(|| format!("no error says {words:?}"))?;
    ensure!(error.kind == kind && error.to_string().contains(words), "{error:?} should say {words:?}");
    require_alike(world, Some(&error))
}

fn is_last(world: &World) -> bool {
    world.ranks.rank() + 1 == world.ranks.count()
}

pub fn wrong_boxes_fail_alike_everywhere(world: &World) -> Result<()> {
    let (ranks, options) = (&world.ranks, &PlanOptions::default());
    let (shape, top) = ([2 * ranks.count(), 4], 2 * ranks.rank());
    let good = [Tile::slab(&shape, 0, ranks.count(), ranks.rank())?];
    let rows = |columns| Tile::new(&[top..top + 2, columns]);
    #[expect(clippy::reversed_empty_ranges, reason = "it is the fault")]
    let faults = [
        (vec![rows(0..3)], "leave a gap"),
        (vec![rows(0..4), Tile::new(&[0..1, 0..1])], "overlap"),
        // The count is right, since the gap is as large as the overlap.
        (vec![rows(0..2), rows(1..3)], "overlap"),
        (vec![rows(0..5)], "not within the shape"),
        (vec![rows(3..1)], "not within the shape"),
        (vec![Tile::new(&[0..1, 0..1, 0..1])], "not within the shape"),
        (vec![rows(0..4).ordered(&[1, 1])], "not an order"),
    ];
    for (bad, words) in &faults {
        let mine = if is_last(world) { &bad[..] } else { &good[..] };
        refused(world, ranks.redistribute::<u8>(&shape, mine, &good, options), ErrorKind::Invalid, words)?;
        refused(world, ranks.redistribute::<u8>(&shape, &good, mine, options), ErrorKind::Invalid, words)?;
    }
    let halo =
        |width, is_periodic| ranks.halo::<u8>(&shape, &good[0], &[Ghosts { width, is_periodic }; 2], options);
    refused(world, halo(100, true), ErrorKind::Invalid, "wraps more than once")?;
    refused(world, halo(usize::MAX, false), ErrorKind::Invalid, "overflows")?;
    refused(
        world,
        ranks.redistribute::<u8>(&[1 << 40; 2], &[], &[], options),
        ErrorKind::Invalid,
        "overflows",
    )?;
    refused(world, ranks.all_to_all::<u64>(usize::MAX / 7, options), ErrorKind::Invalid, "overflows")?;
    let counts = vec![1; ranks.count() + usize::from(is_last(world))];
    refused(world, ranks.all_to_all_varying::<u8>(&counts, options), ErrorKind::Invalid, "counts for")?;
    if ranks.device().name() == "host" {
        let nccl = PlanOptions { route: Some(Route::Nccl), ..Default::default() };
        refused(world, ranks.all_to_all::<u8>(1, &nccl), ErrorKind::Unavailable, "NCCL needs a CUDA device")?;
    }
    Transposition::new(world, options)?.check(world)
}

pub fn disagreements_fail_alike_everywhere(world: &World) -> Result<()> {
    let (ranks, options, odd) = (&world.ranks, &PlanOptions::default(), usize::from(is_last(world)));
    let outcomes = [
        (ranks.redistribute::<u8>(&[0, 4 + odd], &[], &[], options).map(drop), "the shape"),
        (ranks.all_to_all::<u8>(1 + odd, options).map(drop), "the count"),
        (
            ranks.all_to_all::<u8>(1, &PlanOptions { share_among: 1 + odd, ..*options }).map(drop),
            "the options",
        ),
        (
            if odd == 1 {
                ranks.all_to_all::<f32>(1, options).map(drop)
            } else {
                ranks.all_to_all::<f64>(1, options).map(drop)
            },
            "the element's size",
        ),
        (if odd == 1 { ranks.trim() } else { ranks.all_to_all::<u8>(1, options).map(drop) }, "the call"),
    ];
    for (outcome, what) in outcomes {
        match ranks.count() {
            1 => outcome?,
            _ => refused(world, outcome, ErrorKind::Invalid, &format!("disagree on {what}"))?,
        }
    }
    Ok(())
}

pub fn running_out_of_memory_fails_alike_everywhere(world: &World) -> Result<()> {
    let (ranks, huge) = (&world.ranks, if is_last(world) { 1 << 50 } else { 1 });
    refused(
        world,
        ranks.shareable_pool(huge),
        ErrorKind::OutOfMemory,
        &format!("rank {}", ranks.count() - 1),
    )?;
    refused(world, ranks.agree(world.stream.alloc::<u8>(huge)), ErrorKind::OutOfMemory, "out of memory")?;
    for options in world.every_way() {
        let counts: Vec<usize> = (0..ranks.count()).map(|to| if to == 0 { huge } else { 1 }).collect();
        match ranks.all_to_all_varying::<u8>(&counts, &options) {
            // A rank's own block needs no staging, however large it is.
            outcome if ranks.count() == 1 => drop(outcome?),
            outcome => refused(world, outcome, ErrorKind::OutOfMemory, "out of memory")?,
        }
    }
    Transposition::new(world, &PlanOptions::default())?.check(world)
}

pub fn a_wrong_buffer_changes_no_output(world: &World) -> Result<()> {
    let stream = &world.stream;
    for options in world.every_way() {
        let mut case = Transposition::new(world, &options)?;
        let (mut output, _) = case.buffers(world)?;
        let short = &case.input[usize::from(is_last(world))..];
        let input = stream.upload(short)?;
        refused(world, case.plan.run(stream, &mut output, &input), ErrorKind::Invalid, "the input has")?;
        let failed = case.plan.start(stream, output, input).finish().err().context("it was accepted")?;
        require_alike(world, Some(&failed.error))?;
        let (output, input) = *failed.buffers;
        ensure!(
            stream.download(&output)? == vec![0; case.expected.len()] && stream.download(&input)? == short
        );
        case.check(world)?;
    }
    Ok(())
}
