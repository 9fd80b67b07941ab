//! Times the two transposes of a pencil FFT of complex doubles, as the median of 9 runs of the slowest rank.
//!
//! Usage: mpirun -np N transpose SIDE ROWS [alone]
//!
//! The ranks form a grid with ROWS rows. With `alone` they share no memory, and each MPI route is timed.

use std::time::Instant;

use anyhow::{Context, Result, ensure};
use forebay::Device;
use forebay_exchange::mpi::collective::SystemOperation;
use forebay_exchange::mpi::traits::{Communicator, CommunicatorCollectives};
use forebay_exchange::{PlanOptions, Ranks, Route, Tile, mpi};

fn median_ms(world: &impl Communicator, mut work: impl FnMut() -> Result<()>) -> Result<f64> {
    let mut times = [0.0; 9];
    for slowest in &mut times {
        world.barrier();
        let start = Instant::now();
        work()?;
        world.all_reduce_into(&(start.elapsed().as_secs_f64() * 1e3), slowest, SystemOperation::max());
    }
    times.sort_by(f64::total_cmp);
    Ok(times[4])
}

/// Each element holds its global index.
fn contents(tile: &Tile, side: usize) -> Vec<[f64; 2]> {
    let along = |depth: usize| {
        let axis = tile.order()[depth];
        tile.ranges()[axis].clone().map(move |at| (at * side.pow(axis as u32)) as f64)
    };
    along(0)
        .flat_map(|a| along(1).flat_map(move |b| along(2).map(move |c| a + b + c)))
        .map(|index| [index, -index])
        .collect()
}

fn main() -> Result<()> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let number =
        |index: usize| arguments.get(index).and_then(|text| text.parse::<usize>().ok()).filter(|&n| n > 0);
    let (side, rows) = number(0).zip(number(1)).context("usage: transpose SIDE ROWS [alone]")?;
    let universe = mpi::initialize().context("MPI is running already")?;
    let (world, stream) = (universe.world(), Device::best()?.stream()?);
    let ranks = Ranks::new(&world, stream.device())?;

    let (shape, columns) = ([side; 3], ranks.count() / rows);
    ensure!(rows * columns == ranks.count(), "{rows} rows do not divide {} ranks", ranks.count());
    let pencil = |grid: [usize; 3], order: [usize; 3]| {
        Tile::of_grid(&shape, &grid, ranks.rank()).map(|tile| tile.ordered(&order))
    };
    let pencils = [
        pencil([1, rows, columns], [2, 1, 0])?,
        pencil([rows, 1, columns], [0, 2, 1])?,
        pencil([rows, columns, 1], [1, 0, 2])?,
    ];

    let shareable = ranks.shareable_pool(2 * 16 * pencils.iter().map(Tile::len).max().unwrap_or(0) + 1024)?;
    let alone = |route| PlanOptions { route: Some(route), share_among: 1, ..Default::default() };
    let ways = match arguments.get(2) {
        Some(_) => [
            ("pairwise", alone(Route::Pairwise), stream.pool()),
            ("all-to-all", alone(Route::AllToAll), stream.pool()),
        ],
        None => [
            ("ordinary", PlanOptions::default(), stream.pool()),
            ("shareable", PlanOptions::default(), &shareable),
        ],
    };
    for (name, options, pool) in ways {
        let mut times = Vec::new();
        for pair in pencils.windows(2) {
            let mut plan = ranks.redistribute::<[f64; 2]>(&shape, &pair[..1], &pair[1..], &options)?;
            let (mut input, mut output) =
                (pool.alloc(&stream, plan.input_len())?, pool.alloc(&stream, plan.output_len())?);
            stream.upload_into(&mut input, &contents(&pair[0], side))?;
            times.push(median_ms(&world, || {
                plan.run(&stream, &mut output, &input)?;
                Ok(stream.synchronize()?)
            })?);
            ensure!(stream.download(&output)? == contents(&pair[1], side), "the result is wrong");
        }
        if ranks.rank() == 0 {
            let device = stream.device().name();
            println!(
                "Forebay on {device}, {side}^3, grid {rows}x{columns}, {name}: X to Y {:.3} ms, Y to Z {:.3} ms",
                times[0], times[1]
            );
        }
    }
    Ok(())
}
