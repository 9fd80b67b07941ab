use std::time::Duration;

use anyhow::{Context, Result};
use forebay::{Address, Buffer, Device, NativeStream, Priority, Stream};
use forebay_hal::{Pattern, StreamHandle};

use super::{ensure_filled, limited, streams_of};
use crate::{Gate, run_random_program};

const LEN: usize = 1 << 16;
const AMPLE: Duration = Duration::from_secs(10);

fn filled(stream: &Stream, value: u8) -> Result<Buffer<u8>> {
    let mut buffer = stream.alloc(LEN)?;
    stream.fill(&mut buffer, value)?;
    Ok(buffer)
}

/// A buffer from the device's own pool, which no case runs short of.
fn scratch(stream: &Stream) -> Result<Buffer<u8>> {
    Ok(stream.device().pool().alloc(stream, LEN)?)
}

/// # Safety
/// `LEN` bytes at `address` may be written in the order of `stream`.
unsafe fn fill_natively(device: &Device, stream: NativeStream, address: Address, value: u8) -> Result<()> {
    let pattern = Pattern::new(&[value]).context("one byte")?;
    // SAFETY: the caller's promise.
    Ok(unsafe { device.backend().fill(StreamHandle(stream.0 as u64), address, LEN as u64, pattern) }?)
}

/// Takes the only block of the pool of `stream`, and checks that gated work does not overwrite it.
fn ensure_reuse_follows(gate: Gate, stream: &Stream) -> Result<()> {
    let reused = filled(stream, 9)?;
    gate.open_late()?;
    stream.device().synchronize()?;
    ensure_filled(stream, &reused, 9)
}

cases! {
    fn a_read_waits_for_a_write_on_another_stream(device: &Device) -> Result<()> {
        let (a, b) = (device.stream()?, device.stream()?);
        let (mut source, mut copy) = (filled(&a, 1)?, scratch(&b)?);
        let gate = Gate::on(&a)?;
        a.fill(&mut source, 2)?;
        b.copy(&mut copy, &source)?;
        gate.open_late()?;
        ensure_filled(&b, &copy, 2)
    }

    fn a_write_waits_for_every_reader(device: &Device) -> Result<()> {
        let (writer, slow, quick) = (device.stream()?, device.stream()?, device.stream()?);
        let (mut source, mut first, mut second) = (filled(&writer, 1)?, scratch(&slow)?, scratch(&quick)?);
        let gate = Gate::on(&slow)?;
        slow.copy(&mut first, &source)?;
        quick.copy(&mut second, &source)?;
        writer.fill(&mut source.slice_mut(100..)?, 2)?;
        gate.open_late()?;
        ensure_filled(&slow, &first, 1).and(ensure_filled(&quick, &second, 1))
    }

    fn readers_do_not_wait_for_each_other(device: &Device) -> Result<()> {
        let (_pool, [slow, quick]) = streams_of(device, Default::default())?;
        let (source, mut first, mut second) = (filled(&quick, 1)?, slow.alloc(LEN)?, quick.alloc(LEN)?);
        let gate = Gate::on(&slow)?;
        slow.copy(&mut first, &source)?;
        quick.copy(&mut second, &source)?;
        quick.synchronize_timeout(AMPLE)?;
        gate.open()
    }

    fn disjoint_halves_are_written_at_the_same_time(device: &Device) -> Result<()> {
        let (_pool, [slow, quick]) = streams_of(device, Default::default())?;
        let mut buffer = slow.alloc::<u8>(LEN)?;
        let gate = Gate::on(&slow)?;
        let (mut front, mut back) = buffer.split_at_mut(1000)?;
        slow.fill(&mut front, 1)?;
        quick.fill(&mut back, 1)?;
        quick.synchronize_timeout(AMPLE)?;
        let mut whole = quick.alloc(LEN)?;
        quick.copy(&mut whole, &buffer)?;
        gate.open_late()?;
        ensure_filled(&quick, &whole, 1)
    }

    fn a_buffer_that_crosses_streams_does_not_wait_for_later_work(device: &Device) -> Result<()> {
        let (_pool, [producer, consumer]) = streams_of(device, Default::default())?;
        let (mut buffer, mut copy) = (filled(&producer, 1)?, consumer.alloc(LEN)?);
        consumer.copy(&mut copy, &buffer)?;
        let gate = Gate::on(&consumer)?;
        producer.fill(&mut buffer, 2)?;
        producer.synchronize_timeout(AMPLE)?;
        gate.open()
    }

    fn a_second_reader_delays_reuse(device: &Device) -> Result<()> {
        let (_pool, [owner, reader]) = streams_of(device, limited(LEN as u64))?;
        let (source, mut copy) = (filled(&owner, 1)?, scratch(&reader)?);
        let gate = Gate::on(&reader)?;
        reader.copy(&mut copy, &source)?;
        drop(source);
        ensure_reuse_follows(gate, &owner)?;
        ensure_filled(&reader, &copy, 1)
    }

    fn a_block_taken_from_a_busy_stream_is_safe_on_a_third(device: &Device) -> Result<()> {
        let (_pool, [busy, taker, third]) = streams_of(device, limited(LEN as u64))?;
        let gate = Gate::on(&busy)?;
        drop(filled(&busy, 1)?);
        let mut reused = taker.alloc::<u8>(LEN)?;
        third.fill(&mut reused, 2)?;
        gate.open_late()?;
        device.synchronize()?;
        ensure_filled(&third, &reused, 2)
    }

    fn a_new_stream_does_not_inherit_a_dropped_streams_pending_blocks(device: &Device) -> Result<()> {
        let (pool, [old]) = streams_of(device, limited(LEN as u64))?;
        let gate = Gate::on(&old)?;
        drop((filled(&old, 1)?, old));
        ensure_reuse_follows(gate, &device.stream_with(forebay::StreamOptions { pool: Some(pool), ..Default::default() })?)
    }

    fn declared_foreign_work_is_ordered_like_forebays_own(device: &Device) -> Result<()> {
        let (a, b) = (device.stream()?, device.stream()?);
        let (mut buffer, mut copy) = (scratch(&a)?, scratch(&a)?);
        let gate = Gate::on(&a)?;
        a.fill(&mut buffer, 1)?;
        // SAFETY: the write is declared.
        b.foreign(&mut buffer, |native, address| unsafe { fill_natively(device, native, address, 2) })??;
        a.copy(&mut copy, &buffer)?;
        gate.open_late()?;
        ensure_filled(&a, &copy, 2)
    }

    fn an_old_event_does_not_vouch_for_unseen_work_on_an_exposed_stream(device: &Device) -> Result<()> {
        let (_pool, [exposed, other]) = streams_of(device, limited(LEN as u64))?;
        let (buffer, native) = (exposed.alloc::<u8>(LEN)?, exposed.native());
        // SAFETY: the stream outlives the adoption.
        let stranger = unsafe { device.adopt_stream(native) }?;
        exposed.synchronize()?;
        let gate = Gate::on(&stranger)?;
        // SAFETY: the buffer was allocated on the exposed stream, and is dropped after this.
        unsafe { fill_natively(device, native, buffer.address(), 1) }?;
        drop(buffer);
        ensure_reuse_follows(gate, &other)
    }

    fn unseen_work_is_covered_after_an_adoption_has_ended(device: &Device) -> Result<()> {
        let (pool, [other]) = streams_of(device, limited(LEN as u64))?;
        let handle = device.backend().create_stream(Priority::Normal)?;
        let native = device.backend().native_stream(handle);
        // SAFETY: the stream outlives both adoptions, and the buffer outlives the queuing of its fill.
        let (gate, buffer) = unsafe {
            let (adopted, stranger) = (device.adopt_stream(native)?, device.adopt_stream(native)?);
            let (buffer, gate) = (pool.alloc::<u8>(&adopted, LEN)?, Gate::on(&stranger)?);
            fill_natively(device, native, buffer.address(), 1)?;
            drop((adopted, stranger));
            device.backend().destroy_stream(handle)?;
            (gate, buffer)
        };
        drop(buffer);
        ensure_reuse_follows(gate, &other)
    }

    fn random_programs_on_many_streams_keep_their_data(device: &Device) -> Result<()> {
        (0..5).try_for_each(|seed| run_random_program(device, seed, 400).with_context(|| format!("seed {seed}")))
    }
}
