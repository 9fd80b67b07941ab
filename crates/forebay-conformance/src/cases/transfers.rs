use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use forebay::{Batch, Buffer, Device, Error, Layout, MemoryKind, Space};

use super::{buffer_of, ensure_filled, limited, pool_of, pools_of_every_space, random_bytes, streams_of};
use crate::Gate;
use crate::sim::{Sim, SimOptions};

cases! {
    fn pageable_copies_are_right_at_every_size_and_offset(device: &Device) -> Result<()> {
        let (stream, mut random) = (device.stream()?, fastrand::Rng::with_seed(2));
        let data = random_bytes(&mut random, 40 << 20);
        let (mut buffer, mut back) = (stream.alloc::<u8>(data.len())?, vec![0; data.len()]);
        for len in (0..26).flat_map(|bits| [(1 << bits) - 1, (1 << bits) + 1]).chain([16 << 10, 512 << 10, 8 << 20]) {
            let [from, at, to] = [(); 3].map(|()| random.usize(1..200));
            stream.fill(&mut buffer.slice_mut(at - 1..=at + len)?, 7)?;
            stream.upload_into(&mut buffer.slice_mut(at..at + len)?, &data[from..from + len])?;
            (back[to - 1], back[to + len + 2]) = (8, 8);
            stream.download_into(&mut back[to..to + len + 2], &buffer.slice(at - 1..=at + len)?)?;
            ensure!(back[to - 1..].starts_with(&[&[8, 7], &data[from..from + len], &[7, 8]].concat()), "{len} bytes");
        }
        Ok(())
    }

    fn small_uploads_do_not_wait_for_a_busy_stream(device: &Device) -> Result<()> {
        let (_pool, [stream]) = streams_of(device, Default::default())?;
        let mut buffers = (0..40).map(|_| stream.alloc::<u8>(3000)).collect::<Result<Vec<_>, _>>()?;
        let gate = Gate::on(&stream)?;
        (0..).zip(&mut buffers).try_for_each(|(value, buffer)| stream.upload_into(buffer, &[value; 3000]))?;
        gate.open()?;
        (0..).zip(&buffers).try_for_each(|(value, buffer)| ensure_filled(&stream, buffer, value))
    }

    fn a_stuck_stream_does_not_hold_up_anothers_transfers(device: &Device) -> Result<()> {
        let (_pool, [stuck, free]) = streams_of(device, Default::default())?;
        let (mut first, mut second) = (stuck.alloc::<u8>(256 << 10)?, free.alloc::<u8>(256 << 10)?);
        let gate = Gate::on(&stuck)?;
        stuck.upload_into(&mut first, &vec![1; 256 << 10])?;
        (0..40).try_for_each(|value| free.upload_into(&mut second, &vec![value; 256 << 10]))?;
        ensure_filled(&free, &second, 39)?;
        gate.open()?;
        ensure_filled(&stuck, &first, 1)
    }

    fn threads_transfer_at_the_same_time(device: &Device) -> Result<()> {
        std::thread::scope(|scope| {
            let round_trips = |seed: u64| -> Result<()> {
                let (stream, mut random) = (device.stream()?, fastrand::Rng::with_seed(seed));
                for len in [5_000_000, 70_000, 900_000, 6_000_000] {
                    let data = random_bytes(&mut random, len);
                    ensure!(stream.download(&stream.upload(&data)?)? == data, "{len} bytes on thread {seed}");
                }
                Ok(())
            };
            let threads: Vec<_> = (0..6).map(|seed| scope.spawn(move || round_trips(seed))).collect();
            threads.into_iter().try_for_each(|thread| thread.join().expect("a thread panicked"))
        })
    }

    fn overlapping_ranges_are_copied_as_if_through_scratch(device: &Device) -> Result<()> {
        let (stream, mut random) = (device.stream()?, fastrand::Rng::with_seed(3));
        let pools = pools_of_every_space(device)?;
        for (pool, len) in pools.iter().map(|pool| (pool, 5000)).chain([(&pools[0], 35 << 20)]) {
            let mut wanted = random_bytes(&mut random, len);
            let mut buffer = buffer_of(pool, &stream, &wanted)?;
            for (source, destination) in [(0..len - 1, 1), (3..len, 0), (0..100, 100), (7..90, 7), (9..9, len)] {
                stream.copy_within(&mut buffer, source.clone(), destination)?;
                wanted.copy_within(source, destination);
            }
            ensure_fails!(stream.copy_within(&mut buffer, 0..10, len - 9), Error::OutOfBounds { .. });
            ensure!(stream.download(&buffer)? == wanted, "{len} bytes in {pool:?}");
        }
        Ok(())
    }

    fn resizing_keeps_contents_and_space_even_through_empty(device: &Device) -> Result<()> {
        let stream = device.stream()?;
        for pool in pools_of_every_space(device)? {
            let mut buffer = buffer_of(&pool, &stream, &[1u64, 2, 3])?;
            let kind = buffer.kind();
            drop(pool);
            stream.resize(&mut buffer, 5, 9)?;
            ensure_eq!(stream.download(&buffer)?, [1, 2, 3, 9, 9]);
            stream.resize(&mut buffer, 2, 0)?;
            ensure_eq!(stream.download(&buffer)?, [1, 2]);
            stream.resize(&mut buffer, 0, 0)?;
            stream.reallocate(&mut buffer, 1_000_000)?;
            ensure_eq!((buffer.len(), buffer.kind()), (1_000_000, kind));
        }
        Ok(())
    }

    fn a_failed_resize_keeps_the_buffer_and_reallocation_needs_no_room_for_it(device: &Device) -> Result<()> {
        let (_pool, [stream]) = streams_of(device, limited(1 << 16))?;
        let mut buffer = stream.upload(&vec![3u8; 40_000])?;
        ensure_fails!(stream.resize(&mut buffer, 50_000, 0), Error::OutOfMemory(_));
        ensure_fails!(stream.reallocate(&mut buffer, usize::MAX), Error::SizeOverflow { .. });
        ensure_eq!(stream.download(&buffer)?, vec![3; 40_000]);
        Ok(stream.reallocate(&mut buffer, 50_000)?)
    }

    fn a_buffer_moves_through_every_space_and_another_device(device: &Device) -> Result<()> {
        let (stream, data) = (device.stream()?, random_bytes(&mut fastrand::Rng::with_seed(4), 100_001));
        let (mut buffer, mut pools) = (stream.upload(&data)?, pools_of_every_space(device)?);
        pools.extend([Sim::new(SimOptions::default()).device().pool().clone(), pool_of(device, Space::Pinned)?]);
        for pool in &pools {
            stream.move_to(&mut buffer, pool)?;
            ensure_eq!(pools.iter().map(|pool| pool.stats().live_bytes).sum::<u64>(), pool.stats().live_bytes);
        }
        ensure!(buffer.kind() == Some(MemoryKind::Pinned) && buffer.as_slice()? == data, "the data changed on the way");
        Ok(())
    }

    fn copies_between_devices_follow_the_work_of_both(device: &Device) -> Result<()> {
        let twin = Device::from_backend("twin", Arc::clone(device.backend()));
        for other in [twin, Sim::new(SimOptions::default()).device()] {
            let (near, far) = (device.stream()?, other.stream()?);
            let (mut here, mut there) = (near.alloc::<u8>(60_000)?, far.alloc::<u8>(60_000)?);
            for (value, stream) in [(1, &near), (3, &far)] {
                near.fill(&mut here, value)?;
                stream.copy(&mut there, &here)?;
                near.fill(&mut here, 0)?;
                ensure_filled(&far, &there, value)?;
                far.fill(&mut there, value + 1)?;
                stream.copy(&mut here, &there)?;
                far.fill(&mut there, 0)?;
                ensure_filled(&near, &here, value + 1)?;
            }
            let (square, mut batch) = (Layout::row_major(&[2, 2]), Batch::new());
            near.copy_shaped(&mut there, &square, &near.upload(&[1u8, 2, 3, 4])?, &square.permuted(&[1, 0])?)?;
            batch.add(here.slice_mut(..4)?, there.slice(..4)?)?;
            near.copy_batch(batch)?;
            ensure_eq!(near.download(&here.slice(..4)?)?, [1, 3, 2, 4]);
        }
        Ok(())
    }

    fn a_fork_follows_earlier_work_and_is_joined_on_every_path(device: &Device) -> Result<()> {
        let (main, side) = (device.stream()?, device.stream()?);
        let is_held = |stream: &forebay::Stream| matches!(stream.synchronize_timeout(Duration::from_millis(5)), Err(Error::Timeout { .. }));
        let gate = Gate::on(&main)?;
        ensure!(main.fork_join(&side, || anyhow::Ok(is_held(&side)))?, "the side stream ran ahead");
        gate.open()?;
        for path in ["success", "error", "panic"] {
            let mut gate = None;
            let work = || {
                gate = Some(Gate::on(&side)?);
                match path {
                    "success" => Ok(main.synchronize_timeout(Duration::from_secs(10))?),
                    "error" => bail!("on purpose"),
                    _ => resume_unwind(Box::new("on purpose")),
                }
            };
            let outcome = catch_unwind(AssertUnwindSafe(|| main.fork_join(&side, work)));
            ensure_eq!(outcome.map_or("panic", |result| result.map_or("error", |()| "success")), path);
            ensure!(is_held(&main), "there was no join after {path}");
            gate.context("the work did not run")?.open()?;
        }
        Ok(())
    }

    fn random_batches_across_spaces_agree_with_plain_copies(device: &Device) -> Result<()> {
        const LEN: usize = 3 << 20;
        let (streams, pools, mut random) = ([device.stream()?, device.stream()?], pools_of_every_space(device)?, fastrand::Rng::with_seed(5));
        let (data, before) = (random_bytes(&mut random, LEN), random_bytes(&mut random, LEN));
        let sources = pools.iter().map(|pool| buffer_of(pool, &streams[0], &data)).collect::<Result<Vec<_>>>()?;
        for most_bits in [5, 12, 16, 21] {
            let mut buffers: Vec<Buffer<u8>> = pools.iter().map(|pool| buffer_of(pool, &streams[0], &before)).collect::<Result<_>>()?;
            let (mut slice, mut wanted, mut batch) = (before.clone(), vec![before.clone(); pools.len() + 1], Batch::new());
            let (mut rests, mut slice_rest) = (buffers.iter_mut().map(|buffer| Some(buffer.view_mut())).collect::<Vec<_>>(), &mut slice[..]);
            let mut ends = vec![0; wanted.len()];
            let (mut to, mut from) = (0, 0);
            for _ in 0..1500 {
                if random.u8(..3) == 0 {
                    (to, from) = (random.usize(..=pools.len()), random.usize(..=pools.len()));
                }
                let (gap, most) = (random.usize(..20), 1usize << random.u32(..=most_bits));
                let len = random.usize(..=most);
                let (start, at) = (random.usize(..=LEN - len), ends[to] + gap);
                if at + len > LEN {
                    continue;
                }
                let destination: forebay::Destination<'_, u8> = match rests.get_mut(to) {
                    Some(rest) => {
                        let (piece, after) = rest.take().context("it is put back")?.split_at_mut(gap + len)?;
                        *rest = Some(after);
                        piece.slice_mut(gap..)?.into()
                    }
                    None => (&mut slice_rest.split_off_mut(..gap + len).context("it fits")?[gap..]).into(),
                };
                match sources.get(from) {
                    Some(source) => batch.add(destination, source.slice(start..start + len)?)?,
                    None => batch.add(destination, &data[start..start + len])?,
                }
                wanted[to][at..at + len].copy_from_slice(&data[start..start + len]);
                ends[to] = at + len;
            }
            streams[1].copy_batch(batch)?;
            ensure!(slice == wanted[pools.len()], "the slice differs, with pieces of up to 2^{most_bits} bytes");
            for ((buffer, wanted), pool) in buffers.iter().zip(&wanted).zip(&pools) {
                ensure!(&streams[0].download(buffer)? == wanted, "{pool:?} differs, with pieces of up to 2^{most_bits} bytes");
            }
        }
        Ok(())
    }

    fn parts_of_one_buffer_come_in_any_order_but_must_not_overlap(device: &Device) -> Result<()> {
        let stream = device.stream()?;
        let (source, mut buffer) = (stream.upload(&[1u16, 2, 3, 4])?, stream.alloc_zeroed::<u16>(6)?);
        let (mut spare, mut batch) = ([[0u16; 6]; 2], Batch::new());
        let [overlapped, overrun] = &mut spare;
        ensure_fails!(batch.add_parts(overlapped, &source, [(3, 0, 2), (1, 0, 3)]), Error::InvalidArgument { .. });
        ensure_fails!(batch.add_parts(overrun, &source, [(0, 0, 1), (1, 3, usize::MAX)]), Error::OutOfBounds { .. });
        batch.add_parts(&mut buffer, &source, [(4, 0, 2), (6, 4, 0), (0, 1, 3)])?;
        stream.copy_batch(batch)?;
        ensure_eq!((stream.download(&buffer)?, spare), (vec![2, 3, 4, 0, 1, 2], [[0; 6]; 2]));
        Ok(())
    }

    fn a_batch_takes_empty_pieces_and_refuses_unequal_ones(device: &Device) -> Result<()> {
        let stream = device.stream()?;
        let (mut empty, mut buffer, mut other, mut batch) = (stream.alloc::<u8>(0)?, stream.alloc::<u8>(2)?, [0u8; 2], Batch::new());
        batch.add(&mut empty, &[0u8; 0])?;
        ensure_fails!(batch.add(&mut other, &[1u8; 3]), Error::LengthMismatch { .. });
        batch.add(&mut buffer, &[5u8; 2])?;
        stream.copy_batch(batch).and(stream.copy_batch(Batch::new()))?;
        ensure_filled(&stream, &buffer, 5)
    }
}
