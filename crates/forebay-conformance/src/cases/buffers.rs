use anyhow::{Result, ensure};
use forebay::{Buffer, Device, Error, Pod, PoolOptions, Stream};

use super::{ensure_filled, streams_of};
use crate::sim::{Sim, SimOptions};

/// Fills some elements at each byte offset that `T` allows, and checks the bytes around them too.
fn fill_at_offsets<T: Pod>(stream: &Stream, value: T, bytes_of_value: &[u8]) -> Result<()> {
    for (offset, count) in
        (0..8).step_by(align_of::<T>()).flat_map(|offset| [1, 7, 1000].map(|count| (offset, count)))
    {
        let range = offset..offset + count * size_of::<T>();
        let mut wanted = vec![0xFF; range.end + 9];
        let mut buffer = stream.upload(&wanted)?;
        stream.fill(&mut buffer.slice_mut(range.clone())?.cast_mut()?, value)?;
        wanted[range].copy_from_slice(&bytes_of_value.repeat(count));
        ensure!(stream.download(&buffer)? == wanted, "{count} of {bytes_of_value:?} at offset {offset}");
    }
    Ok(())
}

cases! {
    fn data_survives_upload_copy_and_download(device: &Device) -> Result<()> {
        let stream = device.stream()?;
        for len in [1, 3, 255, 4097, 1_000_003] {
            let data: Vec<u32> = (0..len).map(|index: u32| index.wrapping_mul(2_654_435_761)).collect();
            let mut copy = stream.alloc(data.len())?;
            stream.copy(&mut copy, &stream.upload(&data)?)?;
            ensure!(stream.download(&copy)? == data, "{len} elements changed on the way");
        }
        Ok(())
    }

    fn a_host_slice_may_change_as_soon_as_its_upload_returns(device: &Device) -> Result<()> {
        let stream = device.stream()?;
        let mut data = vec![1u8; 3 << 20];
        let buffer = stream.upload(&data)?;
        data.fill(2);
        ensure_filled(&stream, &buffer, 1)
    }

    fn fill_takes_any_element_at_any_offset(device: &Device) -> Result<()> {
        let stream = device.stream()?;
        fill_at_offsets(&stream, 7u8, &[7])?;
        fill_at_offsets(&stream, 0x0102u16, &0x0102u16.to_ne_bytes())?;
        fill_at_offsets(&stream, 1.5f32, &1.5f32.to_ne_bytes())?;
        fill_at_offsets(&stream, -0.1f64, &(-0.1f64).to_ne_bytes())?;
        fill_at_offsets(&stream, [1u8, 2, 3], &[1, 2, 3])?;
        fill_at_offsets(&stream, [1u8, 2, 1], &[1, 2, 1])?;
        fill_at_offsets(&stream, [1u8, 2, 3, 4], &[1, 2, 3, 4])?;
        fill_at_offsets(&stream, [[9u8, 8]; 6], &[9, 8].repeat(6))
    }

    fn reused_memory_is_zeroed_on_request(device: &Device) -> Result<()> {
        let (_pool, [stream]) = streams_of(device, PoolOptions::default())?;
        let used = stream.upload(&[0xFFu8; 1001])?.address();
        let zeroed = stream.alloc_zeroed::<u8>(1001)?;
        ensure_eq!(zeroed.address(), used);
        ensure_filled(&stream, &zeroed, 0)
    }

    fn differences_are_counted_at_any_offset_and_length(device: &Device) -> Result<()> {
        fn check<T: Pod + From<u8> + PartialEq>(stream: &Stream) -> Result<()> {
            let data: Vec<T> = (0..70_001).map(|index| T::from(if index % 5 == 0 || index % 7 == 0 { 1 } else { 9 })).collect();
            let (buffer, mut counter, mut wanted) = (stream.upload(&data)?, stream.alloc_zeroed::<u64>(1)?, 0);
            for range in [0..1, 1..2, 3..14, 5..37, 0..64, 7..70_001, 0..70_000] {
                stream.count_differences(&mut counter, &buffer.slice(range.clone())?, T::from(9))?;
                wanted += data[range].iter().filter(|&&element| element != T::from(9)).count() as u64;
                ensure_eq!(stream.download(&counter)?, [wanted]);
            }
            Ok(())
        }
        let stream = device.stream()?;
        check::<u8>(&stream).and(check::<u16>(&stream)).and(check::<u32>(&stream))
    }

    fn views_reach_only_their_own_elements(device: &Device) -> Result<()> {
        let stream = device.stream()?;
        let mut buffer = stream.upload(&[0u16, 1, 2, 3, 4, 5, 6, 7])?;
        let (front, back) = buffer.split_at_mut(4)?;
        stream.copy(&mut back.slice_mut(1..=2)?, &front.view().slice(..2)?)?;
        stream.upload_into(&mut buffer.slice_mut(2..4)?.cast_mut()?, &[u32::MAX])?;
        let mut tail = [0; 7];
        stream.download_into(&mut tail, &buffer.slice(1..)?)?;
        ensure_eq!(tail, [1, u16::MAX, u16::MAX, 4, 0, 1, 7]);
        Ok(())
    }

    fn bad_ranges_casts_and_lengths_are_refused_and_change_nothing(device: &Device) -> Result<()> {
        let stream = device.stream()?;
        let (mut buffer, short) = (stream.upload(&[5u8; 12])?, stream.upload(&[6u8; 11])?);
        ensure_fails!(buffer.slice(4..13), Error::OutOfBounds { start: 4, end: 13, len: 12 });
        ensure_fails!(buffer.slice(..=usize::MAX), Error::OutOfBounds { .. });
        ensure_fails!(buffer.slice(buffer.len()..4), Error::OutOfBounds { .. });
        ensure_fails!(buffer.split_at_mut(13), Error::OutOfBounds { .. });
        ensure_fails!(buffer.cast::<u64>(), Error::InvalidArgument { .. });
        ensure_fails!(buffer.slice(2..10)?.cast::<u32>(), Error::InvalidArgument { .. });
        ensure_fails!(stream.copy(&mut buffer, &short), Error::LengthMismatch { destination: 12, from: 11, .. });
        ensure_fails!(stream.upload_into(&mut buffer, &[0; 13]), Error::LengthMismatch { .. });
        ensure_fails!(stream.download_into(&mut [0; 1], &buffer), Error::LengthMismatch { .. });
        ensure_fails!(stream.count_differences(&mut stream.alloc(2)?, &short, 0), Error::InvalidArgument { .. });
        ensure_filled(&stream, &buffer, 5)
    }

    fn sizes_that_overflow_are_refused(device: &Device) -> Result<()> {
        let stream = device.stream()?;
        ensure_fails!(stream.alloc::<u8>(usize::MAX - 3), Error::SizeOverflow { .. });
        ensure_fails!(stream.alloc::<f64>(usize::MAX / 8 + 1), Error::SizeOverflow { element_bytes: 8, .. });
        ensure_fails!(stream.alloc::<u8>((1 << 62) - 1), Error::OutOfMemory(_));
        Ok(())
    }

    fn empty_buffers_work_everywhere(device: &Device) -> Result<()> {
        let (pool, [a, b]) = streams_of(device, super::limited(0))?;
        let (mut empty, other): (Buffer<f64>, _) = (a.alloc_zeroed(0)?, b.upload(&[])?);
        b.copy(&mut empty, &other)?;
        a.fill(&mut empty, 0.1)?;
        let (mut front, back) = empty.split_at_mut(0)?;
        b.foreign((&mut front, &back), |_, _| ())?;
        ensure_eq!(b.download(&empty.cast::<[u8; 3]>()?)?.len(), 0);
        ensure_eq!(pool.stats().reserved_bytes, 0);

        let mut full = device.pool().alloc::<u8>(&a, 4)?;
        a.fill(&mut full, 1)?;
        a.fill(&mut full.slice_mut(4..)?, 2)?;
        ensure_filled(&a, &full, 1)
    }

    fn arguments_of_another_device_are_refused(device: &Device) -> Result<()> {
        let other_device = Sim::new(SimOptions::default()).device();
        let (stream, other) = (device.stream()?, other_device.stream()?);
        let (mut own, mut foreign) = (stream.upload(&[1u8; 8])?, other.upload(&[2u8; 8])?);
        ensure_fails!(stream.fill(&mut foreign, 0), Error::WrongDevice { other, .. } if &*other == "sim");
        ensure_fails!(stream.foreign((&mut own, &foreign), |_, _| ()), Error::WrongDevice { .. });
        ensure_fails!(stream.wait(&other.record()?), Error::WrongDevice { .. });
        ensure_fails!(other_device.pool().alloc::<u8>(&stream, 1), Error::WrongDevice { .. });
        ensure_filled(&stream, &own, 1).and(ensure_filled(&other, &foreign, 2))
    }
}
