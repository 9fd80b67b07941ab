//! Metal and Vulkan devices, through wgpu. A system has one of the two, and the same code serves both.

mod adapter;
mod arguments;
mod builtin;
mod clock;
mod command;
mod device;
mod host_copies;
mod host_steps;
mod kernel;
mod memory;
mod modules;
mod native;
mod operation;
mod pieces;
mod queue;
mod scratch;
mod stream;
mod transfers;
mod wgsl;

use std::sync::{Arc, Weak};
use std::thread::JoinHandle;
use std::time::Duration;

use parking_lot::Mutex;
#[cfg(target_vendor = "apple")]
use wgpu::hal::api::Metal as Api;
#[cfg(not(target_vendor = "apple"))]
use wgpu::hal::api::Vulkan as Api;

use self::builtin::Builtins;
use self::clock::{Clock, Reading};
use self::command::Command;
use self::device::Device;
use self::memory::{CHUNK_ALIGNMENT, Kind, Place, Storage, WORD};
use self::operation::Operation;
use self::queue::Queue;
use self::scratch::Scratch;
use self::stream::{Point, Step, Stream};
use crate::backend::no_managed_memory;
use crate::budget::Budget;
use crate::chunk_table::ChunkTable;
use crate::{
    Address, Backend, Callback, Coherence, Error, EventHandle, Family, Kernels, MemoryInfo, MemoryKind,
};
use crate::{NativeStream, Pattern, Piece, Priority, Properties, Result, ShapedCopy, StreamHandle, cpu};

/// The family whose devices are `metal:0`, `metal:1` and so on.
pub const METAL: Family = Family {
    name: "metal",
    numbered: true,
    list: || list(wgpu::Backend::Metal),
    open: |index| open(wgpu::Backend::Metal, index),
};

/// The family whose devices are `vulkan:0`, `vulkan:1` and so on: discrete GPUs first, and software last.
pub const VULKAN: Family = Family {
    name: "vulkan",
    numbered: true,
    list: || list(wgpu::Backend::Vulkan),
    open: |index| open(wgpu::Backend::Vulkan, index),
};

fn list(api: wgpu::Backend) -> Result<Vec<Properties>> {
    adapter::find_all(api)?.iter().map(adapter::describe).collect()
}

fn open(api: wgpu::Backend, index: usize) -> Result<Arc<dyn Backend>> {
    let adapter = adapter::find_all(api)?
        .into_iter()
        .nth(index)
        .ok_or_else(|| Error::failed("open", "no such device"))?;
    let properties = adapter::describe(&adapter)?;
    let queue = Arc::new(Queue::new(Device::open(&adapter)?, !properties.is_software));
    let foreign = Place::start_of(Storage::new(&queue.device, Kind::Foreign, WORD)?);
    let (thread, its_queue) =
        (std::thread::Builder::new().name("forebay submitter".to_owned()), Arc::clone(&queue));
    let submitter = thread
        .spawn(move || its_queue.submit_leftovers())
        .map_err(|error| Error::failed("spawn a thread", error))?;
    Ok(Arc::new(WebGpu {
        budget: Budget::new(properties.total_memory),
        properties,
        chunks: ChunkTable::default(),
        foreign,
        scratch: Scratch::default(),
        builtins: Builtins::default(),
        clock: Clock::default(),
        streams: Mutex::default(),
        submitter: Some(submitter),
        queue,
    }))
}

struct WebGpu {
    properties: Properties,
    budget: Budget,
    /// A device chunk has a made-up address, and a pinned one that of its mapping.
    chunks: ChunkTable<Place>,
    foreign: Place,
    scratch: Scratch,
    builtins: Builtins,
    clock: Clock,
    /// A handle is a reference to one of these. So is each step that a stream's thread still holds.
    streams: Mutex<Vec<Weak<Stream>>>,
    submitter: Option<JoinHandle<()>>,
    queue: Arc<Queue>,
}

struct Event {
    point: Point,
    reading: Option<Arc<Reading>>,
}

impl WebGpu {
    #[inline]
    fn place(&self, address: Address) -> Place {
        self.chunks.find(address, Place::plus).unwrap_or_else(|| self.foreign.at(address.0))
    }

    /// # Safety
    /// `handle` is live.
    unsafe fn stream(&self, handle: StreamHandle) -> Arc<Stream> {
        // SAFETY: the handle is a reference that is still held.
        unsafe {
            Arc::increment_strong_count(handle.0 as *const Stream);
            Arc::from_raw(handle.0 as *const Stream)
        }
    }

    /// Queues the steps that `gather` adds, and returns the point behind them.
    ///
    /// # Safety
    /// `stream` is live.
    unsafe fn on(
        &self,
        stream: StreamHandle,
        gather: impl FnOnce(&mut Operation<'_>) -> Result<()>,
    ) -> Result<Point> {
        let mut operation = Operation { gpu: self, steps: Vec::new() };
        gather(&mut operation)?;
        // SAFETY: the caller's promise.
        unsafe { self.stream(stream) }.add(&self.queue, operation.steps)
    }

    /// The chunk holds zeros.
    fn add_chunk(&self, kind: Kind, bytes: u64) -> Result<Address> {
        let padding = if kind == Kind::Pinned { CHUNK_ALIGNMENT } else { 0 };
        let whole = Place::start_of(Storage::new(&self.queue.device, kind, bytes + padding)?);
        match whole.on_host() {
            // SAFETY: the buffer is new.
            Some(mapping) => unsafe { cpu::fill(mapping, whole.storage.bytes, Pattern::ZERO) },
            None => _ = self.queue.push([Command::Clear { to: whole.clone(), bytes: whole.storage.bytes }]),
        }
        if kind != Kind::Pinned {
            return Ok(self.chunks.insert(Address::make_up(bytes), bytes, whole));
        }
        let start = whole.plus(whole.mapped().0.wrapping_neg() % CHUNK_ALIGNMENT);
        Ok(self.chunks.insert(start.mapped(), bytes, start))
    }
}

impl Drop for WebGpu {
    fn drop(&mut self) {
        self.queue.close();
        _ = self.submitter.take().map(JoinHandle::join);
    }
}

/// # Safety
/// `handle` is live for `'a`.
unsafe fn event<'a>(handle: EventHandle) -> &'a Event {
    // SAFETY: `record_event` made the handle from a box that only `destroy_event` frees.
    unsafe { &*(handle.0 as *const Event) }
}

// SAFETY: commands run in the order in which they reach the queue, with barriers. A stream holds its commands back
// until its host steps have run and the points that it waits for are in the queue. New chunks are cleared.
unsafe impl Backend for WebGpu {
    fn properties(&self) -> &Properties {
        &self.properties
    }

    fn memory_info(&self) -> Result<MemoryInfo> {
        Ok(self.budget.memory_info())
    }

    fn synchronize_device(&self) -> Result<()> {
        let ends: Vec<_> =
            self.streams.lock().iter().filter_map(|stream| Some(stream.upgrade()?.end())).collect();
        ends.iter().try_for_each(|end| end.wait(&self.queue))?;
        self.queue.finish().map(|()| self.scratch.trim())
    }

    fn allocate(&self, kind: MemoryKind, _coherence: Option<Coherence>, bytes: u64) -> Result<Address> {
        let of_device = if self.properties.copies_pageable_directly { Kind::Mapped } else { Kind::Device };
        match kind {
            MemoryKind::Device => self.budget.spend(bytes, || self.add_chunk(of_device, bytes)),
            MemoryKind::Managed => no_managed_memory(),
            MemoryKind::Pinned | MemoryKind::Pageable => self.add_chunk(Kind::Pinned, bytes),
        }
    }

    fn largest_chunk(&self) -> u64 {
        // A pinned one is padded.
        (self.queue.device.limits.max_buffer_size / CHUNK_ALIGNMENT - 1) * CHUNK_ALIGNMENT
    }

    unsafe fn free(&self, kind: MemoryKind, chunk: Address, bytes: u64) -> Result<()> {
        let removed = self.chunks.remove(chunk);
        // A command holds its buffers until it is known to have completed.
        let finished = self.queue.finish();
        drop(removed);
        self.scratch.trim();
        self.budget.refund(if kind == MemoryKind::Device { bytes } else { 0 });
        finished
    }

    fn is_always_fine(&self, _kind: MemoryKind) -> bool {
        false
    }

    // The host copies registered memory in stream order, so these two have nothing to do.
    unsafe fn register(&self, _start: Address, _bytes: u64) -> Result<()> {
        Ok(())
    }

    unsafe fn unregister(&self, _start: Address, _bytes: u64) -> Result<()> {
        Ok(())
    }

    fn kernels(&self) -> Option<&dyn Kernels> {
        Some(self)
    }

    fn create_stream(&self, _priority: Priority) -> Result<StreamHandle> {
        let (stream, mut streams) = (Stream::new(), self.streams.lock());
        if streams.len() == streams.capacity() {
            streams.retain(|stream| stream.strong_count() > 0);
        }
        streams.push(Arc::downgrade(&stream));
        Ok(StreamHandle(Arc::into_raw(stream) as u64))
    }

    unsafe fn destroy_stream(&self, stream: StreamHandle) -> Result<()> {
        // SAFETY: the handle is a reference, given back once.
        drop(unsafe { Arc::from_raw(stream.0 as *const Stream) });
        Ok(())
    }

    unsafe fn adopt_stream(&self, native: NativeStream) -> Result<StreamHandle> {
        let known = self
            .streams
            .lock()
            .iter()
            .find(|stream| stream.as_ptr() as usize == native.0)
            .and_then(Weak::upgrade);
        let stream = known.ok_or_else(|| {
            Error::failed("adopt", "wgpu has no streams, so only Forebay's own can be adopted")
        })?;
        Ok(StreamHandle(Arc::into_raw(stream) as u64))
    }

    unsafe fn end_adoption(&self, stream: StreamHandle) -> Result<()> {
        // SAFETY: the adoption holds a reference of its own, which this gives back.
        unsafe { self.destroy_stream(stream) }
    }

    unsafe fn is_idle(&self, stream: StreamHandle) -> Result<bool> {
        // SAFETY: the caller passes a live stream.
        unsafe { self.stream(stream) }.end().is_reached(&self.queue)
    }

    unsafe fn synchronize_stream(&self, stream: StreamHandle) -> Result<()> {
        // SAFETY: the caller passes a live stream.
        unsafe { self.stream(stream) }.end().wait(&self.queue).map(|()| self.scratch.trim())
    }

    unsafe fn callback(&self, stream: StreamHandle, callback: Callback) -> Result<()> {
        // SAFETY: the caller passes a live stream.
        unsafe { self.stream(stream) }.add(&self.queue, vec![Step::Host(callback)]).map(drop)
    }

    unsafe fn record_event(&self, stream: StreamHandle, timed: bool) -> Result<EventHandle> {
        // SAFETY: the caller passes a live stream.
        let stream = unsafe { self.stream(stream) };
        let event = if timed {
            let reading = self.clock.reading(&self.queue.device)?;
            let command = Command::ReadClock(Arc::clone(&reading), self.empty_dispatch()?);
            Event {
                point: stream.add(&self.queue, vec![Step::Device(vec![command])])?,
                reading: Some(reading),
            }
        } else {
            Event { point: stream.end(), reading: None }
        };
        Ok(EventHandle(Box::into_raw(Box::new(event)) as u64))
    }

    unsafe fn destroy_event(&self, event: EventHandle) -> Result<()> {
        // SAFETY: the handle is the box from `record_event`, given back once.
        drop(unsafe { Box::from_raw(event.0 as *mut Event) });
        Ok(())
    }

    unsafe fn is_complete(&self, handle: EventHandle) -> Result<bool> {
        // SAFETY: the caller passes a live event.
        unsafe { event(handle) }.point.is_reached(&self.queue)
    }

    unsafe fn synchronize_event(&self, handle: EventHandle) -> Result<()> {
        // SAFETY: the caller passes a live event.
        unsafe { event(handle) }.point.wait(&self.queue)
    }

    unsafe fn wait_event(&self, stream: StreamHandle, handle: EventHandle) -> Result<()> {
        // SAFETY: the caller passes a live stream and a live event.
        unsafe { self.stream(stream).add(&self.queue, vec![Step::Wait(event(handle).point.clone())]) }
            .map(drop)
    }

    unsafe fn elapsed(&self, start: EventHandle, end: EventHandle) -> Result<Option<Duration>> {
        // SAFETY: the caller passes live events that have completed.
        let ticks = |handle| unsafe { event(handle).reading.as_ref().map(|reading| reading.ticks()) };
        let (start, end) =
            ticks(start).zip(ticks(end)).ok_or_else(|| Error::failed("elapsed", "an event is not timed"))?;
        Ok(end.checked_sub(start).map(|ticks| {
            Duration::from_nanos((ticks as f64 * self.queue.device.nanoseconds_per_tick()) as u64)
        }))
    }

    unsafe fn upload(&self, stream: StreamHandle, destination: Address, source: &[u8]) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.write(stream, &self.place(destination), source) }
    }

    unsafe fn try_upload(&self, stream: StreamHandle, destination: Address, source: &[u8]) -> Result<bool> {
        let is_words = (destination.0 | source.len() as u64).is_multiple_of(WORD);
        // SAFETY: the caller's promise.
        unsafe {
            let is_ready = self.properties.copies_pageable_directly && is_words && self.is_idle(stream)?;
            is_ready.then(|| self.upload(stream, destination, source)).transpose().map(|_| is_ready)
        }
    }

    unsafe fn download(
        &self,
        stream: StreamHandle,
        destination: *mut u8,
        source: Address,
        bytes: u64,
    ) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.read(stream, Address(destination as u64), &self.place(source), bytes) }
    }

    unsafe fn copy(
        &self,
        stream: StreamHandle,
        destination: Address,
        source: Address,
        bytes: u64,
    ) -> Result<()> {
        let (to, from) = (self.place(destination), self.place(source));
        // SAFETY: the caller vouches for both ranges.
        unsafe { self.on(stream, |operation| operation.copy(&to, &from, bytes)) }.map(drop)
    }

    unsafe fn copy_to_stage(
        &self,
        stream: StreamHandle,
        destination: Address,
        source: Address,
        bytes: u64,
    ) -> Result<()> {
        let (to, from) = (self.place(destination), self.place(source));
        // SAFETY: the caller's promise.
        unsafe { self.on(stream, |operation| operation.copy_words_around(&to, &from, bytes)) }.map(drop)
    }

    unsafe fn copy_shaped(&self, stream: StreamHandle, copy: &ShapedCopy) -> Result<()> {
        let (to, from) = (self.place(copy.to()), self.place(copy.from()));
        // SAFETY: the caller vouches for both sides.
        unsafe { self.on(stream, |operation| operation.copy_shaped(&to, &from, copy)) }.map(drop)
    }

    unsafe fn copy_pieces(&self, stream: StreamHandle, table: &[Piece]) -> Result<()> {
        // SAFETY: the caller vouches for the pieces.
        unsafe { self.on(stream, |operation| operation.copy_table(table)) }.map(drop)
    }

    unsafe fn fill(
        &self,
        stream: StreamHandle,
        destination: Address,
        bytes: u64,
        pattern: Pattern,
    ) -> Result<()> {
        // SAFETY: the caller vouches for the range and its alignment.
        unsafe { self.on(stream, |operation| operation.fill(&self.place(destination), bytes, pattern)) }
            .map(drop)
    }

    unsafe fn count_differences(
        &self,
        stream: StreamHandle,
        counter: Address,
        source: Address,
        bytes: u64,
        pattern: Pattern,
    ) -> Result<()> {
        let (counter, source) = (self.place(counter), self.place(source));
        // SAFETY: the caller vouches for the range and the counter.
        unsafe { self.on(stream, |operation| operation.count_differences(&counter, &source, bytes, pattern)) }
            .map(drop)
    }
}
