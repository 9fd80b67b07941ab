use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use anyhow::{Context, Result, ensure};
use forebay::{
    Address, Advice, ChunkSource, Coherence, Device, Error, Export, HostPages, Location, MemoryKind, Pool,
    PoolOptions, Region, Space,
};
use forebay_hal::Backend;

use super::{buffer_of, ensure_filled, pool_of, pools_of_every_space, random_bytes, unique_name};
use crate::Gate;

/// Lends the back end's own chunks, and counts the bytes that are out.
struct Lender(Arc<dyn Backend>, AtomicU64);

// SAFETY: each chunk is new from the back end.
unsafe impl ChunkSource for Lender {
    fn kind(&self) -> MemoryKind {
        MemoryKind::Device
    }

    fn alignment(&self) -> u64 {
        64
    }

    fn allocate(&self, bytes: u64) -> std::io::Result<Address> {
        self.1.fetch_add(bytes, Ordering::Relaxed);
        self.0.allocate(MemoryKind::Device, None, bytes).map_err(std::io::Error::other)
    }

    unsafe fn free(&self, chunk: Address, bytes: u64) {
        // SAFETY: the caller's promise.
        if unsafe { self.0.free(MemoryKind::Device, chunk, bytes) }.is_ok() {
            self.1.fetch_sub(bytes, Ordering::Relaxed);
        }
    }
}

cases! {
    fn data_is_copied_between_every_two_spaces(device: &Device) -> Result<()> {
        let (a, b, pools) = (device.stream()?, device.stream()?, pools_of_every_space(device)?);
        let mut random = fastrand::Rng::with_seed(1);
        for (from, to) in pools.iter().flat_map(|from| pools.iter().map(move |to| (from, to))) {
            for len in [1, 1_200_001] {
                let data = random_bytes(&mut random, len + 3);
                let (source, mut copy) = (buffer_of(from, &a, &data)?, to.alloc::<u8>(&a, len + 2)?);
                a.fill(&mut copy, 7)?;
                b.copy(&mut copy.slice_mut(1..=len)?, &source.slice(3..)?)?;
                ensure!(a.download(&copy)? == [&[7], &data[3..], &[7]].concat(), "{len} bytes from {from:?} to {to:?}");
            }
        }
        Ok(())
    }

    fn every_space_takes_any_fill_and_gives_its_memory_back(device: &Device) -> Result<()> {
        let stream = device.stream()?;
        for pool in pools_of_every_space(device)? {
            let mut buffer = pool.alloc::<[f32; 3]>(&stream, 50_001)?;
            stream.fill(&mut buffer, [1.0, 2.0, 3.0])?;
            stream.zero(&mut buffer.slice_mut(50_000..)?)?;
            ensure!(stream.download(&buffer)? == [vec![[1.0, 2.0, 3.0]; 50_000], vec![[0.0; 3]]].concat(), "{pool:?}");
            drop(buffer);
            ensure!(pool.trim()? > 0 && pool.stats().reserved_bytes == 0, "{pool:?} kept memory");
        }
        Ok(())
    }

    fn pinned_memory_is_not_rounded_up(device: &Device) -> Result<()> {
        let (stream, pool, len) = (device.stream()?, pool_of(device, Space::Pinned)?, (9 << 20) + 256);
        ensure_eq!(pool.alloc::<u8>(&stream, len)?.kind(), Some(MemoryKind::Pinned));
        ensure_eq!(pool.stats().reserved_bytes, len as u64);
        Ok(())
    }

    fn a_pinned_source_cannot_change_or_be_reused_during_its_copy(device: &Device) -> Result<()> {
        let (stream, pool) = (device.stream()?, pool_of(device, Space::Pinned)?);
        for is_dropped in [false, true] {
            let (mut source, mut copy) = (buffer_of(&pool, &stream, &[1u8; 10_000])?, stream.alloc(10_000)?);
            let gate = Gate::on(&stream)?;
            stream.copy(&mut copy, &source)?;
            ensure_eq!(source.as_slice()?[0], 1);
            let opener = std::thread::spawn(|| gate.open_late());
            if is_dropped {
                drop(source);
                source = pool.alloc(&stream, 10_000)?;
            }
            source.as_mut_slice()?.fill(2);
            opener.join().expect("the opener panicked")?;
            ensure_filled(&stream, &copy, 1)?;
        }
        Ok(())
    }

    fn a_slice_waits_for_the_write_before_it(device: &Device) -> Result<()> {
        let stream = device.stream()?;
        let (source, mut copy) = (stream.upload(&[5u16; 5000])?, pool_of(device, Space::Pinned)?.alloc(&stream, 5000)?);
        let gate = Gate::on(&stream)?;
        stream.copy(&mut copy, &source)?;
        let opener = std::thread::spawn(|| gate.open_late());
        ensure!(copy.as_slice()? == [5; 5000], "the slice was lent early");
        ensure_eq!(source.as_slice().is_ok(), device.properties().shares_host_memory);
        opener.join().expect("the opener panicked")
    }

    fn managed_memory_takes_hints_or_is_refused(device: &Device) -> Result<()> {
        let (stream, pool) = (device.stream()?, pool_of(device, Space::Managed));
        ensure_fails!(stream.prefetch(&stream.alloc::<u8>(1)?, Location::Host), Error::InvalidArgument { .. });
        ensure_eq!(pool.is_ok(), device.properties().has_managed_memory);
        let Ok(pool) = pool else { return Ok(()) };
        let mut buffer = pool.alloc::<u8>(&stream, 3 << 20)?;
        for (value, location) in [(1, Location::Device), (3, Location::Host)] {
            for advice in [Advice::ReadMostly, Advice::PreferredLocation(location), Advice::AccessedBy(location)] {
                stream.set_advice(&buffer, advice)?;
                buffer.as_mut_slice()?.fill(value);
                stream.prefetch(&buffer, location)?;
                ensure_filled(&stream, &buffer, value)?;
                stream.fill(&mut buffer, value + 1)?;
                ensure!(buffer.as_slice()?.iter().all(|&byte| byte == value + 1), "wrong data under {advice:?}");
                stream.unset_advice(&buffer, advice)?;
            }
        }
        Ok(stream.prefetch(&buffer.slice(..0)?, Location::Host)?)
    }

    fn coherence_is_honoured_or_refused(device: &Device) -> Result<()> {
        let with = |space, coherence| Pool::new(device, PoolOptions { space, coherence: Some(coherence), ..Default::default() });
        for (space, kind) in [(Space::Device, MemoryKind::Device), (Space::Pinned, MemoryKind::Pinned)] {
            with(space.clone(), Coherence::Coarse)?;
            ensure_eq!(with(space, Coherence::Fine).is_ok(), device.backend().is_coherent(kind, Coherence::Fine));
        }
        Ok(())
    }

    fn bad_spaces_are_refused_by_name(device: &Device) -> Result<()> {
        let complaint = |space| pool_of(device, space).and_then(|pool| Ok(pool.reserve(4096)?)).err().context("a bad space worked");
        ensure!(complaint(Space::File("/no/such/folder".into()))?.to_string().contains("/no/such/folder"));
        ensure!(complaint(Space::Shared { name: "../x".to_owned(), bytes: 1 })?.to_string().contains("\"../x\""));
        ensure!(complaint(Space::Shared { name: unique_name(), bytes: u64::MAX })?.to_string().contains("segment"));
        ensure!(complaint(Space::Host(HostPages { huge: false, numa_node: Some(1000) }))?.to_string().contains("NUMA"));
        Ok(())
    }

    fn a_pool_draws_on_a_lent_allocator_and_returns_all(device: &Device) -> Result<()> {
        let (stream, lender) = (device.stream()?, Arc::new(Lender(Arc::clone(device.backend()), AtomicU64::new(0))));
        let pool = pool_of(device, Space::Lent(Arc::clone(&lender) as _))?;
        let buffer = buffer_of(&pool, &stream, &[4u8; 70_000])?;
        ensure!(buffer.address().0 % 256 == 0 && lender.1.load(Ordering::Relaxed) == pool.stats().reserved_bytes);
        drop(pool);
        ensure_filled(&stream, &buffer, 4)?;
        drop(buffer);
        ensure_eq!(lender.1.load(Ordering::Relaxed), 0);
        Ok(())
    }

    fn a_pool_fills_one_lent_region_and_no_more(device: &Device) -> Result<()> {
        let (stream, mut memory, alive) = (device.stream()?, vec![0u8; 100_300], Arc::new(()));
        let start = Address(memory.as_mut_ptr() as u64 + 3);
        // SAFETY: the region owns the vector.
        let region = unsafe { Region::new(start, 100_297, MemoryKind::Pageable, (memory, Arc::clone(&alive))) };
        let (pool, rival) = (pool_of(device, Space::Region(region.clone()))?, pool_of(device, Space::Region(region))?);
        let buffers: Vec<_> = std::iter::from_fn(|| pool.alloc::<u8>(&stream, 1024).ok()).collect();
        ensure_eq!(buffers.len(), 97);
        ensure!(buffers.iter().all(|buffer| start <= buffer.address() && buffer.address() + 1024 <= start + 100_297));
        ensure_fails!(rival.alloc::<u8>(&stream, 1), Error::OutOfMemory(_));
        drop((pool, rival, buffers));
        ensure_eq!(Arc::strong_count(&alive), 1);
        Ok(())
    }

    fn wrapped_memory_outlives_its_work(device: &Device) -> Result<()> {
        let (stream, other) = (device.stream()?, device.stream()?);
        let (inner, mut copy) = (Arc::new(stream.upload(&[6u8; 999])?), other.alloc(999)?);
        // SAFETY: the wrapper holds the memory, which is not used otherwise meanwhile.
        let wrapped = unsafe { stream.wrap::<u8>(inner.address(), 999, MemoryKind::Device, Arc::clone(&inner)) }?;
        let gate = Gate::on(&other)?;
        other.copy(&mut copy, &wrapped)?;
        let opener = std::thread::spawn(|| gate.open_late());
        drop(wrapped);
        stream.fill(&mut Arc::into_inner(inner).context("the owner was not dropped")?, 0)?;
        opener.join().expect("the opener panicked")?;
        // SAFETY: it is refused.
        ensure_fails!(unsafe { stream.wrap::<u32>(Address(2), 1, MemoryKind::Device, ()) }, Error::InvalidArgument { .. });
        ensure_filled(&other, &copy, 6)
    }

    fn registered_ranges_may_share_a_page_but_not_overlap(device: &Device) -> Result<()> {
        let (stream, mut memory) = (device.stream()?, vec![0u8; 5 * 4096]);
        let skip = memory.as_ptr().align_offset(4096);
        let base = memory[skip..].as_mut_ptr();
        // SAFETY: each range is in the vector, which is not touched until the buffers are gone.
        let register = |start: usize, len: usize| unsafe { stream.register(base.add(start), len, ()) };
        let mut second_page = register(4096, 4096)?;
        ensure_fails!(register(0, 8192), Error::InvalidArgument { problem, .. } if problem.contains("overlaps"));
        let (mut early, mut late) = (register(8200, 100)?, register(8300, 100)?);
        stream.copy(&mut second_page, &stream.upload(&[1u8; 4096])?)?;
        stream.fill(&mut early, 2)?;
        drop((second_page, early));
        stream.copy(&mut late, &stream.upload(&[3u8; 100])?)?;
        drop((late, register(0, 8192)?));
        let wanted = [vec![0; 4096], vec![1; 4096], vec![0; 8], vec![2; 100], vec![3; 100], vec![0; 9]].concat();
        ensure!(memory[skip..].starts_with(&wanted), "registered memory holds wrong data");
        Ok(())
    }

    fn registered_memory_takes_every_operation_in_stream_order(device: &Device) -> Result<()> {
        let (stream, axpy, mut memory) = (device.stream()?, crate::Axpy::new(device)?, vec![0u64; 1 + 3 * 6]);
        // SAFETY: the buffer owns the vector.
        let mut all = unsafe { stream.register(memory.as_mut_ptr(), memory.len(), memory) }?;
        let (mut count, words) = all.view_mut().split_at_mut(1)?;
        let (mut first, rest) = words.cast_mut::<u32>()?.split_at_mut(12)?;
        let (mut second, mut third) = rest.split_at_mut(12)?;
        let (source, mut middle) = (stream.upload(&super::ramp(12))?, stream.alloc::<u32>(12)?);
        let (rows, columns) = (forebay::Layout::row_major(&[4, 3]), forebay::Layout::column_major(&[4, 3]));
        let gate = Gate::on(&stream)?;
        stream.copy_shaped(&mut first, &rows, &source, &columns)?;
        stream.copy_shaped(&mut middle, &columns, &first, &rows)?;
        let mut batch = forebay::Batch::new();
        batch.add_parts(&mut second, &middle, [(0, 6, 6), (6, 0, 6)])?;
        stream.copy_batch(batch)?;
        let mut batch = forebay::Batch::new();
        batch.add_parts(&mut middle, &second, [(0, 1, 11), (11, 0, 1)])?;
        stream.copy_batch(batch)?;
        stream.fill(&mut third, 1)?;
        stream.count_differences(&mut count, &first, 4)?;
        axpy.queue(&stream, 2, &first, &mut third)?;
        gate.open_late()?;
        ensure_eq!(stream.download(&middle)?, [7, 8, 9, 10, 11, 0, 1, 2, 3, 4, 5, 6]);
        ensure_eq!((count.view().as_slice()?, third.view().as_slice()?), (&[11][..], &[1, 9, 17, 3, 11, 19, 5, 13, 21, 7, 15, 23][..]));
        Ok(())
    }

    fn the_host_keeps_a_pinned_byte_while_the_device_writes_its_neighbours(device: &Device) -> Result<()> {
        let stream = device.stream()?;
        let (mut word, source) = (buffer_of(device.pinned_pool(), &stream, &[0u8; 4])?, stream.upload(&[9u8; 3])?);
        let (own, mut rest) = word.view_mut().split_at_mut(1)?;
        let own = std::ptr::from_mut(&mut own.into_mut_slice()?[0]);
        for _ in 0..200 {
            stream.copy(&mut rest, &source)?;
            for value in (0..20_000u32).map(|value| value as u8) {
                // SAFETY: the byte is borrowed exclusively.
                let found = unsafe { (own.write_volatile(value), own.read_volatile()).1 };
                ensure_eq!(found, value);
            }
        }
        ensure_filled(&stream, &rest, 9)
    }

    fn shared_memory_is_found_by_name_or_export_until_its_pool_goes(device: &Device) -> Result<()> {
        let (stream, name) = (device.stream()?, unique_name());
        let space = Space::Shared { name: name.clone(), bytes: 1 << 20 };
        let pool = pool_of(device, space.clone())?;
        ensure_fails!(pool_of(device, space), _);
        let (first, second) = (buffer_of(&pool, &stream, &[1u32; 10])?, buffer_of(&pool, &stream, &[2u32; 3])?);
        ensure_fails!(first.as_slice(), Error::InvalidArgument { .. });
        let export = second.export()?.to_bytes();
        ensure_fails!(Export::from_bytes(&export[..export.len() - 1]), Error::InvalidArgument { .. });
        // SAFETY: one side at a time uses the memory, and the originals outlive the others.
        unsafe {
            ensure_eq!(stream.open_shared::<u32>(&name)?.slice(..10)?.as_shared_slice()?.to_vec(), [1; 10]);
            ensure_fails!(stream.import::<u64>(&Export::from_bytes(&export)?), Error::InvalidArgument { .. });
            stream.import::<u32>(&Export::from_bytes(&export)?)?.view_mut().into_shared_mut_slice()?[1] = 9;
            ensure_eq!(stream.download(&second)?, [2, 9, 2]);
            drop((pool, first, second));
            ensure_fails!(stream.open_shared::<u32>(&name), Error::InvalidArgument { .. });
        }
        Ok(())
    }

    fn a_buffer_in_movable_pages_is_not_exported(device: &Device) -> Result<()> {
        let outcome = device.stream()?.alloc::<u8>(100)?.export();
        if device.properties().page_granule.is_some() {
            ensure_fails!(outcome, Error::InvalidArgument { problem, .. } if problem.contains("plain_chunks"));
        }
        Ok(())
    }
}
