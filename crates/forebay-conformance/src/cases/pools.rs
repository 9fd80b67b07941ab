use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Result, ensure};
use forebay::{Buffer, Device, Error, Pool, PoolOptions, Stream};

use super::{ensure_filled, grain, limited, streams_of};
use crate::Gate;

/// `options` with and without page moves.
fn both_modes(options: PoolOptions) -> [PoolOptions; 2] {
    [false, true].map(|plain_chunks| PoolOptions { plain_chunks, ..options.clone() })
}

/// Buffers of `len` bytes, each filled with its index.
fn numbered(stream: &Stream, count: u8, len: u64) -> Result<Vec<(u8, Buffer<u8>)>> {
    (0..count)
        .map(|index| {
            let mut buffer = stream.alloc(len as usize)?;
            stream.fill(&mut buffer, index)?;
            Ok((index, buffer))
        })
        .collect()
}

cases! {
    fn statistics_count_requested_bytes_across_streams(device: &Device) -> Result<()> {
        let (pool, [a, b]) = streams_of(device, PoolOptions::default())?;
        drop(a.alloc::<u8>(5000)?);
        let (_kept, dropped) = (b.alloc::<u8>(3001)?, a.alloc::<u32>(1000)?);
        drop(dropped);
        let stats = pool.stats();
        ensure_eq!((stats.allocations, stats.live_bytes, stats.peak_live_bytes), (3, 3001, 7001));
        ensure!(7001 <= stats.reserved_bytes && stats.reserved_bytes == stats.peak_reserved_bytes, "{stats:?}");
        pool.reset_peaks();
        drop(a.alloc::<u8>(10)?);
        ensure_eq!(pool.stats().peak_live_bytes, 3011);
        Ok(())
    }

    fn buffers_have_the_alignment_asked_for(device: &Device) -> Result<()> {
        for options in [1, 64, 4096, 2 << 20].map(|alignment| PoolOptions { alignment, ..Default::default() }) {
            for options in both_modes(options.clone()) {
                let (_pool, [stream]) = streams_of(device, options.clone())?;
                for buffer in [stream.alloc::<u8>(1)?, stream.alloc(4097)?, stream.alloc(3 << 20)?, stream.alloc(17)?] {
                    ensure!(buffer.address().0 % options.alignment == 0, "{buffer:?} with {options:?}");
                }
            }
        }
        Ok(())
    }

    fn bad_options_are_refused(device: &Device) -> Result<()> {
        for alignment in [0, 48, 4 << 20, u64::MAX] {
            ensure_fails!(Pool::new(device, PoolOptions { alignment, ..Default::default() }), Error::InvalidArgument { .. });
        }
        ensure_fails!(Pool::new(device, PoolOptions { reserve: 2048, ..limited(1024) }), Error::InvalidArgument { .. });
        ensure_fails!(Pool::new(device, PoolOptions { reserve: u64::MAX, ..Default::default() }), Error::OutOfMemory(_));
        Ok(())
    }

    fn a_reserve_serves_every_stream_without_the_driver(device: &Device) -> Result<()> {
        for options in both_modes(PoolOptions { reserve: 16 * grain(device), ..Default::default() }) {
            let (pool, [a, b]) = streams_of(device, options)?;
            let before = pool.stats();
            ensure_eq!(before.reserved_bytes, 16 * grain(device));
            let _buffers = (numbered(&a, 3, 2 * grain(device))?, numbered(&b, 3, 2 * grain(device))?);
            ensure_eq!(pool.stats().driver_allocations, before.driver_allocations);
        }
        Ok(())
    }

    fn a_request_over_the_limit_says_what_is_held_and_changes_nothing(device: &Device) -> Result<()> {
        let limit = 8 * grain(device);
        let (pool, [stream]) = streams_of(device, PoolOptions { name: "tight".to_owned(), ..limited(limit) })?;
        let (kept, reserved) = (numbered(&stream, 2, grain(device))?, pool.stats().reserved_bytes);
        ensure_fails!(stream.alloc::<u8>(limit as usize), Error::OutOfMemory(report)
            if (report.asked, report.live, report.limit) == (limit, 2 * grain(device), Some(limit))
                && report.to_string().contains("\"tight\""));
        ensure_eq!((pool.stats().reserved_bytes, pool.stats().failures), (reserved, 1));
        ensure_filled(&stream, &kept[1].1, 1)
    }

    fn an_empty_pool_serves_its_whole_limit(device: &Device) -> Result<()> {
        for limit in [1024, 3 * grain(device) / 2, 4 * grain(device)] {
            for options in both_modes(PoolOptions { reserve: 256, ..limited(limit) }) {
                let (pool, [stream]) = streams_of(device, options)?;
                ensure_filled(&stream, &stream.alloc_zeroed(limit as usize)?, 0)?;
                ensure_eq!(pool.stats().peak_reserved_bytes, limit);
            }
        }
        Ok(())
    }

    fn idle_memory_does_not_count_against_the_limit(device: &Device) -> Result<()> {
        for options in both_modes(limited(16 * grain(device))) {
            let (_pool, [a, b]) = streams_of(device, options)?;
            drop(numbered(&a, 1, 8 * grain(device))?);
            drop(numbered(&a, 1, 12 * grain(device))?);
            ensure_filled(&b, &b.alloc_zeroed(16 * grain(device) as usize)?, 0)?;
        }
        Ok(())
    }

    fn scattered_idle_memory_serves_one_large_request(device: &Device) -> Result<()> {
        let (pool, [stream]) = streams_of(device, limited(32 * grain(device)))?;
        let mut buffers = numbered(&stream, 16, 2 * grain(device))?;
        let gate = Gate::on(&stream)?;
        buffers.retain(|(index, _)| index % 2 == 1);
        let mut moves = Vec::new();
        if device.properties().page_granule.is_none() {
            gate.open()?;
        } else {
            drop(numbered(&stream, 1, 16 * grain(device))?);
            gate.open()?;
        }
        for value in [100, 101] {
            let mut large = stream.alloc::<u8>(16 * grain(device) as usize)?;
            stream.fill(&mut large, value)?;
            ensure_filled(&stream, &large, value)?;
            moves.push(pool.stats().pages_moved);
        }
        ensure!(moves[0] == moves[1], "a recurring shape moved pages again");
        ensure_eq!(moves[0] > 0, device.properties().page_granule.is_some());
        buffers.iter().try_for_each(|(index, buffer)| ensure_filled(&stream, buffer, *index))
    }

    fn plain_chunks_never_move(device: &Device) -> Result<()> {
        let (pool, [stream]) = streams_of(device, PoolOptions { plain_chunks: true, ..Default::default() })?;
        let mut buffers = numbered(&stream, 8, 4 * grain(device))?;
        buffers.retain(|(index, _)| index % 2 == 1);
        ensure_filled(&stream, &stream.alloc_zeroed(16 * grain(device) as usize)?, 0)?;
        ensure_eq!(pool.stats().pages_moved, 0);
        Ok(())
    }

    fn trim_waits_for_pending_frees(device: &Device) -> Result<()> {
        for options in both_modes(PoolOptions::default()) {
            let (pool, [stream]) = streams_of(device, options)?;
            let mut buffer = stream.alloc::<u8>(8 * grain(device) as usize)?;
            let (gate, reserved) = (Gate::on(&stream)?, pool.stats().reserved_bytes);
            stream.fill(&mut buffer, 1)?;
            drop(buffer);
            let opener = std::thread::spawn(|| gate.open_late());
            ensure_eq!((pool.trim()?, pool.stats().reserved_bytes), (reserved, 0));
            opener.join().expect("the opener panicked")?;
        }
        Ok(())
    }

    fn trim_spares_live_buffers_even_in_moved_pages(device: &Device) -> Result<()> {
        let (pool, [stream]) = streams_of(device, PoolOptions::default())?;
        let mut buffers = numbered(&stream, 12, 5 * grain(device) / 2)?;
        buffers.retain(|(index, _)| index % 2 == 1);
        drop(numbered(&stream, 1, 12 * grain(device))?);
        buffers.extend(numbered(&stream, 1, 6 * grain(device))?);
        pool.trim()?;
        ensure_eq!(pool.trim()?, 0);
        buffers.extend(numbered(&stream, 3, 3 * grain(device))?);
        buffers.iter().try_for_each(|(index, buffer)| ensure_filled(&stream, buffer, *index))?;
        drop(buffers);
        pool.trim()?;
        ensure_eq!(pool.stats().reserved_bytes, 0);
        Ok(())
    }

    fn a_wait_gives_back_what_is_over_the_retention(device: &Device) -> Result<()> {
        for retention in [0, 8 << 20] {
            for options in both_modes(PoolOptions { retention: Some(retention), ..Default::default() }) {
                let (pool, [stream]) = streams_of(device, options)?;
                drop(numbered(&stream, 8, 2 << 20)?);
                ensure!(pool.stats().reserved_bytes >= 16 << 20, "a free called the driver");
                stream.synchronize_timeout(Duration::from_secs(20))?;
                let reserved = pool.stats().reserved_bytes;
                ensure!(retention / 2 <= reserved && reserved <= retention, "{reserved} bytes remain of {retention}");
            }
        }
        Ok(())
    }

    fn the_limit_can_change_while_it_covers_the_live_bytes(device: &Device) -> Result<()> {
        let (pool, [stream]) = streams_of(device, limited(8 * grain(device)))?;
        let buffers = numbered(&stream, 8, grain(device))?;
        ensure_fails!(pool.set_limit(Some(grain(device))), Error::InvalidArgument { .. });
        drop(buffers);
        pool.set_limit(Some(grain(device)))?;
        ensure!(pool.stats().reserved_bytes <= grain(device), "{:?}", pool.stats());
        ensure_fails!(numbered(&stream, 2, grain(device)), _);
        pool.set_limit(None)?;
        numbered(&stream, 9, grain(device)).map(drop)
    }

    fn the_hook_can_free_memory_for_a_failing_request(device: &Device) -> Result<()> {
        let (pool, [stream]) = streams_of(device, limited(16 * grain(device)))?;
        let cache = Arc::new(Mutex::new(numbered(&stream, 16, grain(device))?));
        let evictable = Arc::clone(&cache);
        pool.set_out_of_memory_hook(move |_| evictable.lock().is_ok_and(|mut cache| cache.pop().is_some()));
        let _large = stream.alloc::<u8>(12 * grain(device) as usize)?;
        ensure_eq!(cache.lock().map_or(0, |cache| cache.len()), 4);

        pool.set_out_of_memory_hook(|_| true);
        ensure_fails!(stream.alloc::<u8>(1), Error::OutOfMemory(_));
        Ok(())
    }

    fn buffers_outlive_their_pool_and_stream(device: &Device) -> Result<()> {
        let (pool, [stream]) = streams_of(device, PoolOptions::default())?;
        let buffers = numbered(&stream, 3, grain(device))?;
        drop((pool, stream));
        let other = device.stream()?;
        buffers.into_iter().try_for_each(|(index, buffer)| ensure_filled(&other, &buffer, index))
    }
}
