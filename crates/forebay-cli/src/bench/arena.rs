//! What an arena's allocation costs, with its share of opening and ending the scopes.

use std::hint::black_box;

use anyhow::Result;
use forebay::{Arena, Device, Scope};

use super::timing::race_in_bursts;
use super::{Group, Row};

const NAMES: [&str; 8] = ["words", "samples", "signals", "peaks", "charges", "keys", "order", "bins"];

pub fn run(device: &Device) -> Result<Vec<Row>> {
    let (stream, mut random) = (device.stream()?, fastrand::Rng::with_seed(1));
    let arena = Arena::new(&stream, 128 << 20)?;
    let requests: Vec<(&str, usize)> =
        (0..1000).map(|_| (NAMES[random.usize(..8)], random.usize(1..16 << 10))).collect();
    let allocate = |scope: &Scope<'_>, requests: &[(&'static str, usize)]| {
        requests
            .iter()
            .try_for_each(|&(name, len)| scope.alloc::<u32>(name, len).map(|view| _ = black_box(view)))
    };
    let cases = [
        ("arena, 1,000 in a batch", 1000, 0),
        ("arena, 1,000 in scratch scopes of 20", 1000, 20),
        ("arena, 10 in a batch", 10, 0),
    ];
    let row = |(case, count, in_scope): (&str, usize, usize)| {
        let (requests, mut live) = (&requests[..count], Vec::with_capacity(count));
        let mut in_arena = |_| {
            Ok(arena.batch(&stream, |batch| match in_scope {
                0 => allocate(batch, requests),
                _ => requests
                    .chunks(in_scope)
                    .try_for_each(|some| batch.scratch(|scratch| allocate(scratch, some))),
            })?)
        };
        let mut in_pool = |_| {
            for some in requests.chunks(if in_scope == 0 { count } else { in_scope }) {
                some.iter()
                    .try_for_each(|&(_, len)| stream.alloc::<u32>(len).map(|buffer| live.push(buffer)))?;
                live.clear();
            }
            Ok(())
        };
        let [arena, pool] = race_in_bursts(|| Ok(()), [&mut in_arena, &mut in_pool])?
            .map(|seconds| seconds * 1e9 / count as f64);
        Ok(Row::of_times(Group::Pipeline, case, "ns", arena, pool, "Forebay's pool"))
    };
    cases.into_iter().map(row).collect()
}
