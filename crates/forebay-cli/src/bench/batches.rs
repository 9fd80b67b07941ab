//! Many small copies at once.

use anyhow::{Result, ensure};
use forebay::{Batch, Device, Pool, PoolOptions, Source, Space};
use forebay_hal::Piece;

use super::timing::{RawStream, noise, race};
use super::{Filter, Row};

/// Batches take turns over this much, which is more than any cache holds.
const SPREAD: usize = 512 << 20;

struct Load {
    name: &'static str,
    pieces: usize,
    /// Sizes are log-uniform. Unless they are all one size, so are alignments.
    bytes: (usize, usize),
    sources: &'static [&'static str],
}

const LOADS: [Load; 4] = [
    Load {
        name: "1000 x 4 KiB",
        pieces: 1000,
        bytes: (4096, 4096),
        sources: &["pageable", "pinned", "device"],
    },
    Load { name: "10000 x 1 B to 1 KiB", pieces: 10_000, bytes: (1, 1 << 10), sources: &["device"] },
    Load { name: "10000 x 1 B to 64 KiB", pieces: 10_000, bytes: (1, 64 << 10), sources: &["device"] },
    Load { name: "1000 x 16 B to 1 MiB", pieces: 1000, bytes: (16, 1 << 20), sources: &["device"] },
];

/// A piece, by its offsets in a stretch of the destination and of the source.
#[derive(Clone, Copy, serde::Serialize)]
struct Offsets {
    to: usize,
    from: usize,
    bytes: usize,
}

impl Load {
    /// The pieces in destination order, and the stretch that holds them. No two are neighbours.
    fn offsets(&self) -> (Vec<Offsets>, usize) {
        let (mut random, (least, most), mut end) = (fastrand::Rng::with_seed(1), self.bytes, 0);
        let mut next = |_| {
            let bytes = (least as f64 * (most as f64 / least as f64).powf(random.f64())) as usize;
            let [to, from] = [(); 2].map(|()| end + if least == most { bytes } else { random.usize(1..32) });
            end = to.max(from) + bytes;
            Offsets { to, from, bytes }
        };
        ((0..self.pieces).map(&mut next).collect(), end.next_multiple_of(4096))
    }
}

pub fn export_loads(folder: &std::path::Path) -> Result<()> {
    for load in &LOADS {
        let mut writer = csv::Writer::from_path(folder.join(format!("batch {}.csv", load.name)))?;
        load.offsets().0.iter().try_for_each(|piece| writer.serialize(piece))?;
        writer.flush()?;
    }
    Ok(())
}

pub fn run(device: &Device, is_wanted: Filter<'_>) -> Result<Vec<Row>> {
    let all = LOADS.iter().flat_map(|load| {
        load.sources.iter().map(move |&source| (format!("batch {} from {source}", load.name), load, source))
    });
    let cases: Vec<_> = all.filter(|(case, ..)| is_wanted(case)).collect();
    if cases.is_empty() {
        return Ok(Vec::new());
    }
    let (stream, raw, data) = (device.stream()?, RawStream::on(device)?, noise(SPREAD));
    let mut pinned = Pool::new(device, PoolOptions { space: Space::Pinned, ..Default::default() })?
        .alloc(&stream, SPREAD)?;
    stream.upload_into(&mut pinned, &data)?;
    let (on_device, mut destination, mut rows) =
        (stream.upload(&data)?, stream.alloc::<u8>(SPREAD)?, Vec::new());
    for (case, load, source) in cases {
        let (offsets, stretch) = load.offsets();
        let start = |turn: usize| turn % (SPREAD / stretch) * stretch;
        let buffer = [("pinned", &pinned), ("device", &on_device)]
            .into_iter()
            .find(|(name, _)| *name == source)
            .map(|(_, buffer)| buffer);
        let (to, from) = (
            destination.address(),
            buffer.map_or(forebay::Address(data.as_ptr() as u64), |buffer| buffer.address()),
        );
        let ours = |destination: &mut forebay::Buffer<u8>, turn: usize| -> Result<()> {
            let source: Source<'_, u8> = match buffer {
                Some(buffer) => buffer.slice(start(turn)..)?.into(),
                None => data[start(turn)..].into(),
            };
            let (mut batch, parts) = (
                Batch::with_capacity(offsets.len()),
                offsets.iter().map(|piece| (piece.to, piece.from, piece.bytes)),
            );
            batch.add_parts(destination.slice_mut(start(turn)..)?, source, parts)?;
            Ok(stream.copy_batch(batch).and_then(|()| stream.synchronize())?)
        };
        stream.zero(&mut destination)?;
        ours(&mut destination, 0)?;
        let (found, mut wanted) = (stream.download(&destination.slice(..stretch)?)?, vec![0; stretch]);
        offsets.iter().for_each(|piece| {
            wanted[piece.to..][..piece.bytes].copy_from_slice(&data[piece.from..][..piece.bytes])
        });
        ensure!(found == wanted, "{case} copied wrong bytes");

        let mut baseline_name = "";
        let mut theirs = |turn: usize| {
            let place = |piece: &Offsets| Piece {
                to: to + (start(turn) + piece.to) as u64,
                from: from + (start(turn) + piece.from) as u64,
                bytes: piece.bytes as u64,
            };
            // SAFETY: the pieces are disjoint and in memory that stays idle until the wait.
            baseline_name = unsafe {
                raw.backend.copy_batch_natively(raw.handle, &offsets.iter().map(place).collect::<Vec<_>>())
            }?;
            raw.synchronize()
        };
        let seconds = race(stretch, [&mut |turn| ours(&mut destination, turn), &mut theirs])?;
        rows.push(Row::of_latency(&case, seconds, baseline_name));
    }
    Ok(rows)
}
