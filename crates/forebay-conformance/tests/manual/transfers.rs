//! `transfers.md`.

use anyhow::Result;
use forebay::{Batch, Layout};
use forebay_manual::block;

use crate::on_sim;

#[test]
fn boxes_are_reversed_packed_and_converted() -> Result<()> {
    on_sim(&[], |_, stream| {
        let (nx, ny, nz, h, w, pitch) = (2, 3, 2, 2, 2, 3);
        let counting = Vec::from_iter(0..12u32);
        let (a, grid) = (stream.upload(&counting)?, stream.upload(&counting)?);
        let (mut b, mut halo) = (stream.alloc::<u32>(12)?, stream.alloc::<u32>(6)?);
        let (rows, mut image) = (vec![1.0f64, 2.0, -1.0, 3.0, 4.0, -1.0], stream.alloc::<f32>(4)?);
        block!("transfers/boxes.rs");
        assert_eq!(stream.download(&b)?, [0, 6, 2, 8, 4, 10, 1, 7, 3, 9, 5, 11]);
        assert_eq!(stream.download(&halo)?, [0, 2, 4, 6, 8, 10]);
        assert_eq!(stream.download(&image)?, [1.0, 2.0, 3.0, 4.0]);
        Ok(())
    })
}

#[test]
fn a_batch_makes_all_its_copies() -> Result<()> {
    on_sim(&[], |_, stream| {
        let (host_masses, mut masses) = (vec![1.0f64, 16.0], stream.alloc::<f64>(2)?);
        let (table, mut packed) = (stream.upload(&Vec::from_iter(0..1000u16))?, stream.alloc::<u16>(20)?);
        block!("transfers/batches.rs");
        assert_eq!(stream.download(&masses)?, host_masses);
        assert_eq!(stream.download(&packed)?, Vec::from_iter((700..716).chain(90..94)));
        Ok(())
    })
}
