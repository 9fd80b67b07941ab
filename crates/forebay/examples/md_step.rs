//! Molecular-dynamics steps as a collective-variables module such as Colvars drives them.
//!
//! The engine keeps its atoms on the device. Each step it hands the module the atoms that it asked for, as
//! separate x, y and z arrays of doubles, and clears the forces that the module may apply. The module
//! restrains the distance between two groups on the host, which needs the periodic lattice. That comes down
//! on a side stream meanwhile. A plain loop over host vectors checks the result.
//!
//! Run it with `cargo run --release --example md_step`.

use forebay::{Batch, Buffer, Device, Layout, Pool, PoolOptions, Result, Space, Stream};

const ATOMS: usize = 20_000;
/// The module asks for every `STRIDE`th atom. The first half of those are one group, and the rest the other.
const STRIDE: usize = 5;
const REQUESTED: usize = ATOMS / STRIDE;
const STEPS: usize = 20;

/// Three cell vectors and an origin.
type Lattice = [f64; 12];

fn lattice_at(step: usize) -> Lattice {
    let edge = 60.0 - 0.01 * step as f64;
    [edge, 0.0, 0.0, 0.0, edge, 0.0, 0.0, 0.0, edge, 0.0, 0.0, 0.0]
}

fn initial_positions() -> Vec<[f32; 3]> {
    (0..ATOMS).map(|atom| [3.0, 7.0, 11.0].map(|k| atom as f32 * 0.002 + (atom as f32 * k).sin())).collect()
}

fn masses() -> Vec<f32> {
    (0..REQUESTED).map(|atom| [1.008, 12.011, 15.999][atom % 3]).collect()
}

/// Adds the forces of a harmonic restraint on the distance between the two centres of mass. Positions and
/// forces hold all x, then all y, then all z.
fn restrain(positions: &[f64], masses: &[f32], lattice: &[f64], forces: &mut [f64]) {
    const REST_LENGTH: f64 = 5.0;
    const STIFFNESS: f64 = 40.0;
    let totals = [&masses[..REQUESTED / 2], &masses[REQUESTED / 2..]]
        .map(|group| f64::from(group.iter().sum::<f32>()));
    let weight =
        |atom: usize| f64::from(masses[atom]) / if atom < REQUESTED / 2 { -totals[0] } else { totals[1] };
    let separation = [0, 1, 2].map(|axis| {
        let direct: f64 = (0..REQUESTED).map(|atom| weight(atom) * positions[axis * REQUESTED + atom]).sum();
        direct - (direct / lattice[4 * axis]).round() * lattice[4 * axis]
    });
    let distance = separation.iter().map(|part| part * part).sum::<f64>().sqrt();
    for (index, force) in forces.iter_mut().enumerate() {
        *force -= STIFFNESS * (distance - REST_LENGTH) * separation[index / REQUESTED] / distance
            * weight(index % REQUESTED);
    }
}

/// Stands in for the engine's integrator.
fn advance(positions: &mut [[f32; 3]], forces: &[[f32; 3]]) {
    for (position, force) in positions.iter_mut().zip(forces) {
        *position = [0, 1, 2].map(|axis| position[axis] + 0.5 * force[axis]);
    }
}

fn with_plain_loops() -> Vec<[f32; 3]> {
    let (mut positions, masses) = (initial_positions(), masses());
    for step in 0..STEPS {
        let requested =
            (0..3 * REQUESTED).map(|index| positions[index % REQUESTED * STRIDE][index / REQUESTED].into());
        let (mut applied, mut forces) = (vec![0.0; 3 * REQUESTED], vec![[0.0; 3]; ATOMS]);
        restrain(&requested.collect::<Vec<f64>>(), &masses, &lattice_at(step), &mut applied);
        for (index, force) in applied.into_iter().enumerate() {
            forces[index % REQUESTED * STRIDE][index / REQUESTED] = force as f32;
        }
        advance(&mut positions, &forces);
    }
    positions
}

/// What the module keeps on the device, and its pinned copies on the host.
struct Module {
    positions: Buffer<f64>,
    applied: Buffer<f64>,
    host_positions: Buffer<f64>,
    host_applied: Buffer<f64>,
    host_masses: Buffer<f32>,
    host_lattice: Buffer<f64>,
}

impl Module {
    fn new(stream: &Stream) -> Result<Self> {
        let pinned = Pool::new(stream.device(), PoolOptions { space: Space::Pinned, ..Default::default() })?;
        Ok(Self {
            positions: stream.alloc(3 * REQUESTED)?,
            applied: stream.alloc(3 * REQUESTED)?,
            host_positions: pinned.alloc(stream, 3 * REQUESTED)?,
            host_applied: pinned.alloc(stream, 3 * REQUESTED)?,
            host_masses: pinned.alloc(stream, REQUESTED)?,
            host_lattice: pinned.alloc(stream, 12)?,
        })
    }
}

fn with_forebay(device: &Device) -> Result<Vec<[f32; 3]>> {
    let (main, side) = (device.stream()?, device.stream()?);
    let (mut positions, mut forces) = (main.upload(&initial_positions())?, main.alloc::<[f32; 3]>(ATOMS)?);
    let (masses, mut lattice, mut module) =
        (main.upload(&masses())?, main.alloc::<f64>(12)?, Module::new(&main)?);
    let (in_engine, in_module) =
        (Layout::strided(&[3, REQUESTED], &[1, 3 * STRIDE])?, Layout::row_major(&[3, REQUESTED]));
    for step in 0..STEPS {
        main.upload_into(&mut lattice, &lattice_at(step))?;
        main.fork_join(&side, || {
            let mut extras = Batch::new();
            extras.add(&mut module.host_lattice, &lattice)?;
            extras.add(&mut module.host_masses, &masses)?;
            side.copy_batch(extras)?;

            // One copy picks the atoms, separates their axes and widens them.
            main.copy_shaped(&mut module.positions, &in_module, positions.cast::<f32>()?, &in_engine)?;
            main.zero(&mut module.applied)?;
            main.copy(&mut module.host_positions, &module.positions)?;
            main.copy(&mut module.host_applied, &module.applied)
        })?;

        // Each slice waits for the copy that fills it, and for nothing else.
        let Module { host_positions, host_masses, host_lattice, host_applied, applied, .. } = &mut module;
        restrain(
            host_positions.as_slice()?,
            host_masses.as_slice()?,
            host_lattice.as_slice()?,
            host_applied.as_mut_slice()?,
        );
        main.copy(applied, host_applied)?;
        main.zero(&mut forces)?;
        main.copy_shaped(forces.cast_mut::<f32>()?, &in_engine, &*applied, &in_module)?;

        let mut moved = main.download(&positions)?;
        advance(&mut moved, &main.download(&forces)?);
        main.upload_into(&mut positions, &moved)?;
    }
    main.download(&positions)
}

fn main() -> Result<()> {
    let device = Device::best()?;
    let (found, wanted) = (with_forebay(&device)?, with_plain_loops());
    assert!(found == wanted && found != initial_positions(), "the two methods disagree, or nothing moved");
    println!("{STEPS} steps of {ATOMS} atoms on {} match the plain loops exactly", device.name());
    Ok(())
}

#[test]
fn the_steps_match_plain_loops() {
    main().unwrap();
}
