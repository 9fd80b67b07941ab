//! The blocks of `docs/exchange.md`, one after another.

use anyhow::{Result, ensure};
use forebay_exchange::{PlanOptions, Ranks, Tile};
use forebay_manual::block;
use num_complex::Complex64;

use crate::World;
use crate::layouts::values;

pub fn each_way_of_running_transposes_the_pencils(world: &World) -> Result<()> {
    let (communicator, device) = (mpi::topology::SimpleCommunicator::world(), world.ranks.device().clone());
    let (stream, shape) = (device.stream()?, [7, 6, 8]);
    let field = |axis, salt| -> Result<Vec<Complex64>> {
        let tile = Tile::pencil(&shape, axis, world.ranks.count(), world.ranks.rank())?;
        Ok(values(&[tile], 1, salt).into_iter().map(|value| f64::from(value).into()).collect())
    };
    let (input, mut output) = (stream.upload(&field(2, 0)?)?, stream.alloc(field(1, 0)?.len())?);
    block!("exchange/exchange-across-ranks.rs");
    ensure!(stream.download(&output)? == field(1, 0)?);

    let bytes = 1 << 20;
    block!("exchange/routes.rs");
    ensure!(pool.stats().live_bytes == 16 * plan.input_len() as u64);
    let mut input = input;
    stream.upload_into(&mut input, &field(2, 1)?)?;

    let mut parts = [stream.alloc::<u8>(9)?, stream.alloc(9)?];
    let (side, other_work) = (device.stream()?, &mut parts);
    let compute = |part| side.zero(part);
    block!("exchange/overlapping.rs");
    ensure!(stream.download(&output)? == field(1, 1)? && stream.download(&input)? == field(2, 1)?);
    Ok(())
}
