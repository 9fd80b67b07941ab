//! Pageable uploads and downloads, and pinning.

use std::time::Instant;

use anyhow::{Result, ensure};
use bytesize::ByteSize;
use forebay::{Device, Pool, PoolOptions, Space};

use super::native::Wgpu;
use super::timing::{RawStream, median, noise, race};
use super::{Filter, Row, call_name};

const KIB: usize = 1 << 10;
const MIB: usize = 1 << 20;
const GIB: usize = 1 << 30;
/// Copies take turns over this much, which is more than any cache holds.
const LEAST_SPREAD: usize = 768 * MIB;

/// A size, and how far it is from alignment.
const CASES: [(usize, usize); 16] = [
    (1, 0),
    (1001, 3),
    (4 * KIB, 0),
    (16 * KIB, 0),
    (40_003, 1),
    (64 * KIB, 0),
    (100_001, 5),
    (256 * KIB, 0),
    (600_001, 9),
    (MIB, 0),
    (3_000_017, 7),
    (16 * MIB, 0),
    (100_000_003, 13),
    (256 * MIB, 0),
    (GIB + 1, 1),
    (4 * GIB, 0),
];

fn name(direction: &str, bytes: usize, skew: usize) -> String {
    if skew == 0 {
        format!("{direction} {}", ByteSize(bytes as u64))
    } else {
        format!("{direction} {bytes} B at +{skew}")
    }
}

pub fn run(device: &Device, is_wanted: Filter<'_>) -> Result<Vec<Row>> {
    let mut rows = pageable(device, is_wanted)?;
    rows.extend(pinned(device, is_wanted)?);
    rows.extend(on_device(device, is_wanted)?);
    if is_wanted("pin 1 GiB") {
        rows.push(pinning(device)?);
    }
    device.pool().trim()?;
    Ok(rows)
}

fn pageable(device: &Device, is_wanted: Filter<'_>) -> Result<Vec<Row>> {
    let room = device.memory_info()?.free.min(forebay_hal::cpu::system_memory().free) / 4;
    let room = room.min(device.backend().largest_chunk().saturating_sub(4 * KIB as u64)) as usize;
    let is_either_wanted = |&(bytes, skew): &(usize, usize)| {
        ["upload", "download"].iter().any(|way| is_wanted(&name(way, bytes, skew)))
    };
    let (cases, too_large): (Vec<_>, Vec<_>) =
        CASES.into_iter().filter(is_either_wanted).partition(|&(bytes, _)| bytes <= room);
    too_large.iter().for_each(|&(bytes, _)| {
        eprintln!("note: there is no room for a buffer to time copies of {}", ByteSize(bytes as u64))
    });
    let Some(&(largest, _)) = cases.last() else { return Ok(Vec::new()) };

    let (stream, raw, spread) =
        (device.stream()?, RawStream::on(device)?, largest.max(LEAST_SPREAD).next_multiple_of(4) + 4 * KIB);
    let (data, mut back, mut buffer) = (noise(spread), vec![1; spread], stream.alloc::<u8>(spread)?);
    // No timed copy then reads zeros, or is the first to touch a page.
    stream.upload_into(&mut buffer, &data).and_then(|()| stream.synchronize())?;
    let wgpu = Wgpu::of(device)?.map(|wgpu| wgpu.for_copies(&data, largest)).transpose()?;
    let baseline_name = if wgpu.is_some() { "plain wgpu" } else { copy_name(device) };
    let (base, mut rows, mut turns) = (buffer.address(), Vec::new(), 0);
    for (bytes, skew) in cases {
        turns += 1000;
        let stride = (bytes + skew).next_multiple_of(4 * KIB);
        let range = |turn: usize| {
            (turns + turn) % (spread / stride) * stride + skew
                ..(turns + turn) % (spread / stride) * stride + skew + bytes
        };
        let mut row = |way: &str, seconds: [f64; 2]| {
            let case = name(way, bytes, skew);
            rows.push(if bytes < MIB {
                Row::of_latency(&case, seconds, baseline_name)
            } else {
                Row::of_bandwidth(&case, bytes, seconds, baseline_name)
            });
        };
        if is_wanted(&name("upload", bytes, skew)) {
            let mut ours = |turn| {
                Ok(stream
                    .upload_into(&mut buffer.slice_mut(range(turn))?, &data[range(turn)])
                    .and_then(|()| stream.synchronize())?)
            };
            let mut theirs = |turn| {
                if let Some(wgpu) = &wgpu {
                    return wgpu.upload(&data, range(turn));
                }
                // SAFETY: the range is in the buffer, on which nothing is pending.
                Ok(unsafe {
                    raw.backend.upload(raw.handle, base + range(turn).start as u64, &data[range(turn)])
                }?)
            };
            row("upload", race(bytes, [&mut ours, &mut theirs])?);
        }
        if is_wanted(&name("download", bytes, skew)) {
            let to = back.as_mut_ptr();
            // SAFETY: the range is in both the vector and the buffer, and the two actions never run at once.
            let slice = |turn| unsafe { std::slice::from_raw_parts_mut(to.add(range(turn).start), bytes) };
            let mut ours = |turn| {
                Ok(stream
                    .download_into(slice(turn), &buffer.slice(range(turn))?)
                    .and_then(|()| stream.synchronize())?)
            };
            let mut theirs = |turn| {
                if let Some(wgpu) = &wgpu {
                    return wgpu.download(slice(turn), range(turn));
                }
                // SAFETY: as above.
                Ok(unsafe {
                    raw.backend.download(
                        raw.handle,
                        slice(turn).as_mut_ptr(),
                        base + range(turn).start as u64,
                        bytes as u64,
                    )
                }?)
            };
            row("download", race(bytes, [&mut ours, &mut theirs])?);
        }
        // The baseline has written the same bytes, so Forebay's are checked on cleared memory.
        stream.zero(&mut buffer.slice_mut(range(0))?)?;
        back[range(0)].fill(0);
        stream.upload_into(&mut buffer.slice_mut(range(0))?, &data[range(0)])?;
        stream.download_into(&mut back[range(0)], &buffer.slice(range(0))?)?;
        ensure!(back[range(0)] == data[range(0)], "{bytes} bytes changed on the way");
    }
    Ok(rows)
}

/// The link's own speed, which is the ceiling for every other copy.
fn pinned(device: &Device, is_wanted: Filter<'_>) -> Result<Vec<Row>> {
    const BYTES: usize = 256 * MIB;
    let mut rows = Vec::new();
    for (case, is_upload) in [("pinned upload 256.0 MiB", true), ("pinned download 256.0 MiB", false)] {
        if !is_wanted(case) {
            continue;
        }
        let (stream, raw, data) = (device.stream()?, RawStream::on(device)?, noise(BYTES));
        let pool = Pool::new(device, PoolOptions { space: Space::Pinned, ..Default::default() })?;
        let ends = (stream.alloc::<u8>(BYTES)?, pool.alloc::<u8>(&stream, BYTES)?);
        let (mut destination, mut source) = if is_upload { ends } else { (ends.1, ends.0) };
        stream.upload_into(&mut source, &data)?;
        stream.copy(&mut destination, &source)?;
        ensure!(stream.download(&destination)? == data, "{case} changed the bytes");
        let (to, from) = (destination.address(), source.address());
        let mut ours = |_| Ok(stream.copy(&mut destination, &source).and_then(|()| stream.synchronize())?);
        let mut theirs = |_| {
            // SAFETY: nothing is pending on either buffer.
            unsafe { raw.backend.copy(raw.handle, to, from, BYTES as u64) }?;
            raw.synchronize()
        };
        rows.push(Row::of_bandwidth(case, BYTES, race(BYTES, [&mut ours, &mut theirs])?, copy_name(device)));
    }
    Ok(rows)
}

/// Only wgpu's copy is not Forebay's own.
fn on_device(device: &Device, is_wanted: Filter<'_>) -> Result<Vec<Row>> {
    let sizes =
        [MIB, 4 * MIB, 32 * MIB, 512 * MIB].map(|bytes| (name("copy on the device", bytes, 0), bytes));
    let sizes = Vec::from_iter(sizes.into_iter().filter(|(case, _)| is_wanted(case)));
    let Some(wgpu) = (!sizes.is_empty()).then(|| Wgpu::of(device)).transpose()?.flatten() else {
        return Ok(Vec::new());
    };
    let time = |(case, bytes): (String, usize)| {
        let (stream, theirs) = (device.stream()?, wgpu.copier(bytes as u64));
        let (source, mut copy) = (stream.upload(&noise(bytes))?, stream.alloc::<u8>(bytes)?);
        let mut ours = |_| Ok(stream.copy(&mut copy, &source).and_then(|()| stream.synchronize())?);
        Ok(Row::of_bandwidth(&case, 2 * bytes, race(bytes, [&mut ours, &mut |_| theirs()])?, "plain wgpu"))
    };
    sizes.into_iter().map(time).collect()
}

fn copy_name(device: &Device) -> &'static str {
    call_name(device, "cuMemcpyAsync", "the host's own copy")
}

fn pinning(device: &Device) -> Result<Row> {
    let (stream, mut ours, mut theirs) = (device.stream()?, Vec::new(), Vec::new());
    for _ in 0..3 {
        let (pool, start) =
            (Pool::new(device, PoolOptions { space: Space::Pinned, ..Default::default() })?, Instant::now());
        let buffer = pool.alloc::<u8>(&stream, GIB)?;
        ours.push(start.elapsed().as_secs_f64());
        drop((buffer, pool));
        theirs.push(device.backend().time_native_pinning(GIB as u64)?.as_secs_f64());
    }
    Ok(Row::of_latency(
        "pin 1 GiB",
        [median(ours), median(theirs)],
        call_name(device, "cuMemHostAlloc", "mmap"),
    ))
}
