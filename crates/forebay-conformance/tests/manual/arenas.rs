//! `arenas.md`.

use std::cell::Cell;

use anyhow::Result;
use forebay::{Arena, Device, Grid, Pipeline, PipelineOptions, Plan, Stream, ViewMut};
use forebay_conformance::sim::SimKernel;
use forebay_manual::block;

use crate::{load, on_sim};

#[test]
fn only_the_permanent_buffer_outlives_the_batch() -> Result<()> {
    let (stream, n, len) = (Device::open("host")?.stream()?, 64, 128);
    let sort = |stream: &Stream, hits: &mut ViewMut<u32>, keys: &mut ViewMut<u64>| {
        stream.zero(hits).and_then(|()| stream.zero(keys))
    };
    block!("arenas/arenas.rs");
    let mut names = arena.stats()?.names;
    names.sort_by_key(|held| held.name);
    let bytes = Vec::from_iter(names.iter().map(|held| (held.name, held.live_bytes, held.peak_bytes)));
    assert_eq!(bytes, [("geometry", 256, 256), ("hits", 0, 512), ("keys", 0, 1024)]);
    assert_eq!(geometry.len(), n);
    Ok(())
}

#[test]
fn a_stage_has_both_planned_buffers() -> Result<()> {
    on_sim(&[], |_, stream| {
        let input = [0u16; 800];
        let find_peaks = |stream: &Stream, raw: &ViewMut<u16>, peaks: &mut ViewMut<u32>| {
            stream.fill(peaks, raw.len() as u32)
        };
        Arena::new(&stream, 1 << 20)?.batch(&stream, |batch| {
            block!("arenas/planned-lifetimes.rs");
            assert_eq!(stream.download(&stages.enter(2)?.get(peaks)?)?, [800; 100]);
            Ok(())
        })
    })
}

const COUNT: SimKernel = SimKernel {
    name: "count",
    parameter_bytes: &[8, 8, 8],
    arrays: |values| vec![(values[0], values[2], false), (values[1], 256, true)],
    body: |_, arrays| {
        let [frames, bins] = arrays else { unreachable!() };
        frames.iter().for_each(|&frame| bins[frame as usize] += 1);
    },
};

#[test]
fn each_batch_of_a_pipeline_gets_its_own_counts() -> Result<()> {
    on_sim(&[COUNT], |device, stream| {
        let (arena, count) = (Arena::new(&stream, 1 << 20)?, load(&device, COUNT)?);
        // More batches than slots, so that some outputs reuse memory.
        let batches = (0..12u32).map(|index| vec![index; 5]);
        let shown = Cell::new(0);
        let show = |index: u64, bins: &[u32]| {
            assert_eq!((index, bins[index as usize], bins.iter().sum::<u32>()), (shown.get(), 5, 5));
            shown.set(index + 1);
        };
        block!("arenas/pipelines.rs");
        assert_eq!(shown.get(), 12);
        Ok(())
    })
}
