//! A distributed 3-D FFT on pencils, with `rustfft` for the local transforms, checked against the serial result.
//!
//! Usage: mpirun -np N fft

use anyhow::{Context, Result, ensure};
use forebay::{Buffer, Device};
use forebay_exchange::{PlanOptions, Ranks, Tile, mpi};
use num_complex::Complex64;
use rustfft::FftPlanner;

const SHAPE: [usize; 3] = [30, 32, 21];

/// Where each of a tile's elements is in the whole array, which is row-major.
fn places(tile: &Tile) -> Vec<usize> {
    tile.order().iter().fold(vec![0], |places, &axis| {
        let stride: usize = SHAPE[axis + 1..].iter().product();
        places
            .iter()
            .flat_map(|place| tile.ranges()[axis].clone().map(move |at| place + at * stride))
            .collect()
    })
}

/// Transforms each line of `len` consecutive elements.
fn transform(lines: &mut [Complex64], len: usize) {
    if !lines.is_empty() {
        FftPlanner::new().plan_fft_forward(len).process(lines);
    }
}

fn serial(mut field: Vec<Complex64>) -> Result<Vec<Complex64>> {
    for (axis, &len) in SHAPE.iter().enumerate() {
        let places = places(&Tile::pencil(&SHAPE, axis, 1, 0)?);
        let mut lines: Vec<Complex64> = places.iter().map(|&place| field[place]).collect();
        transform(&mut lines, len);
        places.into_iter().zip(lines).for_each(|(place, value)| field[place] = value);
    }
    Ok(field)
}

fn main() -> Result<()> {
    let universe = mpi::initialize().context("MPI is running already")?;
    let stream = Device::open("host")?.stream()?;
    let ranks = Ranks::new(&universe.world(), stream.device())?;
    let pencil = |axis| Tile::pencil(&SHAPE, axis, ranks.count(), ranks.rank());

    let mut random = fastrand::Rng::with_seed(1);
    let whole: Vec<_> =
        (0..SHAPE.iter().product()).map(|_| Complex64::new(random.f64(), random.f64())).collect();
    let mine: Vec<_> = places(&pencil(2)?).into_iter().map(|place| whole[place]).collect();

    let mut field: Buffer<Complex64> = stream.upload(&mine)?;
    transform(field.as_mut_slice()?, SHAPE[2]);
    for axis in [1, 0] {
        let mut plan =
            ranks.redistribute(&SHAPE, &[pencil(axis + 1)?], &[pencil(axis)?], &PlanOptions::default())?;
        let mut next = ranks.agree(stream.alloc(plan.output_len()))?;
        plan.run(&stream, &mut next, &field)?;
        field = next;
        transform(field.as_mut_slice()?, SHAPE[axis]);
    }

    let expected = serial(whole)?;
    let pairs = places(&pencil(0)?).into_iter().zip(field.as_slice()?);
    let error = pairs.map(|(place, value)| (value - expected[place]).norm()).sum::<f64>();
    ensure!(error < 1e-6, "rank {} differs from the serial result by {error:e}", ranks.rank());
    println!("rank {}: {} coefficients match the serial result", ranks.rank(), field.len());
    Ok(())
}
