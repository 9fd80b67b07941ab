//! Devices of OpenCL 1.2 or later, of any platform. A stream is an in-order command queue.

mod api;
mod builtin;
mod device;
mod memory;
mod modules;
mod operation;
mod parts;
mod program;
mod queue;

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use parking_lot::{Mutex, RwLock};

use self::api::{Called, Event, Object};
use self::builtin::Builtin;
use self::device::{CHUNK_ALIGNMENT, DeviceId};
use self::memory::{Base, Chunks, Place, Storage};
use self::operation::Operation;
use self::parts::Parts;
use self::queue::Queue;
use crate::backend::no_managed_memory;
use crate::budget::Budget;
use crate::{
    Address, Backend, Callback, Coherence, Error, EventHandle, Family, Kernels, MemoryInfo, MemoryKind,
};
use crate::{NativeStream, Pattern, Piece, Priority, Properties, Result, ShapedCopy, StreamHandle};

/// The family whose devices are `opencl:0`, `opencl:1` and so on, across all platforms.
pub const FAMILY: Family = Family {
    name: "opencl",
    numbered: true,
    list: || device::find_all()?.into_iter().map(DeviceId::describe).collect(),
    open: |index| Ok(Arc::new(OpenCl::open(index)?)),
};

struct OpenCl {
    id: DeviceId,
    properties: Properties,
    /// A kernel can be given part of a buffer object only from a multiple of this.
    binding_alignment: u64,
    budget: Budget,
    /// They are dropped before their buffers.
    parts: Parts,
    chunks: Chunks,
    builtin: Mutex<Builtin>,
    /// A stream's handle is its `cl_command_queue`. Each has a count of its creation and its adoptions.
    queues: RwLock<HashMap<StreamHandle, (Arc<Queue>, usize)>>,
    /// The ends of destroyed streams.
    orphans: Mutex<Vec<Arc<Event>>>,
    /// For commands that are waited for at once.
    idle: Queue,
    context: Arc<Object>,
}

impl OpenCl {
    fn open(index: usize) -> Result<Self> {
        let id = *device::find_all()?
            .get(index)
            .ok_or_else(|| Error::failed("clGetDeviceIDs", "no such device"))?;
        let platform = id.info(cl3::device::CL_DEVICE_PLATFORM)?.to_ptr();
        let options = [cl3::context::CL_CONTEXT_PLATFORM, platform, 0];
        let made = cl3::context::create_context(&[id.0], options.as_ptr(), None, std::ptr::null_mut());
        // SAFETY: it is a new reference to a context.
        let context =
            Arc::new(unsafe { Object::new("clCreateContext", made, cl3::context::release_context) }?);
        let properties = id.describe()?;
        Ok(Self {
            budget: Budget::new(properties.total_memory),
            properties,
            binding_alignment: u64::from(id.info(cl3::device::CL_DEVICE_MEM_BASE_ADDR_ALIGN)?.to_uint() / 8)
                .max(1),
            parts: Parts::default(),
            chunks: Chunks::default(),
            builtin: Mutex::default(),
            queues: RwLock::default(),
            orphans: Mutex::default(),
            idle: Queue::create(&context, id)?,
            id,
            context,
        })
    }

    fn queue(&self, stream: StreamHandle) -> Result<Arc<Queue>> {
        self.queues
            .read()
            .get(&stream)
            .map(|(queue, _)| Arc::clone(queue))
            .ok_or_else(|| Error::failed("the stream", "it is not of this device"))
    }

    fn add_queue(&self, queue: Queue) -> StreamHandle {
        let handle = StreamHandle(queue.raw() as u64);
        self.queues.write().entry(handle).or_insert((Arc::new(queue), 0)).1 += 1;
        handle
    }

    fn on(&self, stream: StreamHandle, work: impl FnOnce(&mut Operation<'_>) -> Result<()>) -> Result<()> {
        work(&mut Operation::new(self, &*self.queue(stream)?))
    }

    /// The chunk holds zeros.
    fn allocate_on_device(&self, bytes: u64) -> Result<Address> {
        self.budget.spend(bytes, || {
            let storage = Storage::new(&self.context, self.properties.has_pointers, bytes)?;
            // Memory is found at its first use, which must not be where the failure shows.
            // SAFETY: the storage is new, and outlives the wait.
            unsafe { Operation::new(self, &self.idle).fill(storage.start(), bytes, Pattern::ZERO) }?;
            self.idle.end()?.wait().map(|()| self.chunks.add(storage, bytes))
        })
    }

    /// # Safety
    /// As [`Operation::copy`].
    unsafe fn copy_and_wait(&self, stream: StreamHandle, to: Place, from: Place, bytes: u64) -> Result<()> {
        self.on(stream, |operation| {
            // SAFETY: the caller's promise.
            unsafe { operation.copy(to, from, bytes) }.and(operation.queue.end().and_then(|end| end.wait()))
        })
    }
}

/// # Safety
/// `handle` is live for `'a`.
unsafe fn event<'a>(handle: EventHandle) -> &'a Event {
    // SAFETY: `record_event` made the handle from a reference that only `destroy_event` gives back.
    unsafe { &*(handle.0 as *const Event) }
}

// SAFETY: each queue runs in order, the host's steps in it hold it back, and new chunks are filled.
unsafe impl Backend for OpenCl {
    fn properties(&self) -> &Properties {
        &self.properties
    }

    /// OpenCL has no such count, so it knows only Forebay's own chunks.
    fn memory_info(&self) -> Result<MemoryInfo> {
        Ok(self.budget.memory_info())
    }

    fn synchronize_device(&self) -> Result<()> {
        let queues: Vec<_> = self.queues.read().values().map(|(queue, _)| Arc::clone(queue)).collect();
        let mut ends = queues.iter().map(|queue| queue.end()).collect::<Result<Vec<_>>>()?;
        ends.extend(self.orphans.lock().iter().cloned());
        ends.iter().try_for_each(|end| end.wait())
    }

    fn allocate(&self, kind: MemoryKind, _coherence: Option<Coherence>, bytes: u64) -> Result<Address> {
        match kind {
            MemoryKind::Device => self.allocate_on_device(bytes),
            MemoryKind::Managed => no_managed_memory(),
            MemoryKind::Pinned | MemoryKind::Pageable => self.chunks.pin(&self.context, &self.idle, bytes),
        }
    }

    fn largest_chunk(&self) -> u64 {
        let most = self.id.info(cl3::device::CL_DEVICE_MAX_MEM_ALLOC_SIZE);
        // Pinned and shared ones are padded.
        most.map_or(u64::MAX, |bytes| {
            (bytes.to_ulong() / CHUNK_ALIGNMENT).saturating_sub(1) * CHUNK_ALIGNMENT
        })
    }

    unsafe fn free(&self, kind: MemoryKind, chunk: Address, bytes: u64) -> Result<()> {
        if kind != MemoryKind::Device {
            return self.chunks.unpin(&self.idle, chunk);
        }
        if let Base::Buffer(buffer) = self.chunks.place(chunk).base {
            self.parts.forget(buffer);
        }
        self.chunks.remove(chunk);
        self.budget.refund(bytes);
        Ok(())
    }

    /// A kernel never sees the host's memory itself.
    fn is_always_fine(&self, _kind: MemoryKind) -> bool {
        false
    }

    // Copy commands take any of the host's memory, so these two have nothing to do.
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
        Queue::create(&self.context, self.id).map(|queue| self.add_queue(queue))
    }

    unsafe fn destroy_stream(&self, stream: StreamHandle) -> Result<()> {
        // It joins the orphans before it leaves the queues, so that a wait for the device cannot miss it.
        let end = self.queue(stream)?.end().map(|end| {
            let mut orphans = self.orphans.lock();
            orphans.retain(|end| !end.is_complete().unwrap_or(false));
            orphans.push(end);
        });
        let mut queues = self.queues.write();
        let is_last =
            queues.get_mut(&stream).is_some_and(|(_, holders)| std::mem::replace(holders, *holders - 1) == 1);
        let removed = is_last.then(|| queues.remove(&stream));
        drop(queues);
        drop(removed);
        end
    }

    unsafe fn end_adoption(&self, stream: StreamHandle) -> Result<()> {
        // SAFETY: the adoption holds a reference of its own, which this gives back.
        unsafe { self.destroy_stream(stream) }
    }

    unsafe fn adopt_stream(&self, native: NativeStream) -> Result<StreamHandle> {
        if native.0 == 0 {
            return Err(Error::failed("adopt", "OpenCL has no default queue"));
        }
        // SAFETY: the caller passes a live queue.
        unsafe { Queue::adopt(&self.context, native.0 as _) }.map(|queue| self.add_queue(queue))
    }

    fn native_stream(&self, stream: StreamHandle) -> NativeStream {
        self.queue(stream).into_iter().for_each(|queue| queue.is_exposed.store(true, Ordering::SeqCst));
        NativeStream(stream.0 as usize)
    }

    unsafe fn is_idle(&self, stream: StreamHandle) -> Result<bool> {
        self.queue(stream)?.is_idle()
    }

    unsafe fn synchronize_stream(&self, stream: StreamHandle) -> Result<()> {
        self.queue(stream)?.end()?.wait()
    }

    unsafe fn callback(&self, stream: StreamHandle, callback: Callback) -> Result<()> {
        self.queue(stream)?.callback(callback)
    }

    unsafe fn record_event(&self, stream: StreamHandle, timed: bool) -> Result<EventHandle> {
        let queue = self.queue(stream)?;
        if timed { queue.mark() } else { queue.end() }.map(|event| EventHandle(Arc::into_raw(event) as u64))
    }

    unsafe fn destroy_event(&self, event: EventHandle) -> Result<()> {
        // SAFETY: the handle is the reference from `record_event`, given back once.
        drop(unsafe { Arc::from_raw(event.0 as *const Event) });
        Ok(())
    }

    unsafe fn is_complete(&self, handle: EventHandle) -> Result<bool> {
        // SAFETY: the caller passes a live event.
        unsafe { event(handle) }.is_complete()
    }

    unsafe fn synchronize_event(&self, handle: EventHandle) -> Result<()> {
        // SAFETY: the caller passes a live event.
        unsafe { event(handle) }.wait()
    }

    unsafe fn wait_event(&self, stream: StreamHandle, handle: EventHandle) -> Result<()> {
        // SAFETY: the caller passes a live event.
        self.queue(stream)?.wait_for(unsafe { event(handle) })
    }

    unsafe fn elapsed(&self, start: EventHandle, end: EventHandle) -> Result<Option<Duration>> {
        let nanoseconds = |handle| {
            // SAFETY: the caller passes live events.
            let time = cl3::event::get_event_profiling_info(
                unsafe { event(handle) }.0.raw,
                cl3::event::CL_PROFILING_COMMAND_END,
            );
            time.of("clGetEventProfilingInfo").map(|time| time.to_ulong())
        };
        Ok(nanoseconds(end)?.checked_sub(nanoseconds(start)?).map(Duration::from_nanos))
    }

    unsafe fn upload(&self, stream: StreamHandle, destination: Address, source: &[u8]) -> Result<()> {
        let from = Place::on_host(Address(source.as_ptr() as u64));
        // SAFETY: the wait ends the driver's use of `source`.
        unsafe { self.copy_and_wait(stream, self.chunks.place(destination), from, source.len() as u64) }
    }

    unsafe fn download(
        &self,
        stream: StreamHandle,
        destination: *mut u8,
        source: Address,
        bytes: u64,
    ) -> Result<()> {
        // SAFETY: the wait ends the driver's use of `destination`.
        unsafe {
            self.copy_and_wait(
                stream,
                Place::on_host(Address(destination as u64)),
                self.chunks.place(source),
                bytes,
            )
        }
    }

    unsafe fn copy(
        &self,
        stream: StreamHandle,
        destination: Address,
        source: Address,
        bytes: u64,
    ) -> Result<()> {
        // SAFETY: the caller vouches for both ranges.
        self.on(stream, |operation| unsafe {
            operation.prepare_to_read([source])?;
            operation.copy(self.chunks.place(destination), self.chunks.place(source), bytes)
        })
    }

    unsafe fn copy_shaped(&self, stream: StreamHandle, copy: &ShapedCopy) -> Result<()> {
        // SAFETY: the caller vouches for both sides.
        self.on(stream, |operation| unsafe {
            operation.prepare_to_read([copy.from()]).and_then(|()| operation.copy_shaped(copy))
        })
    }

    unsafe fn copy_pieces(&self, stream: StreamHandle, table: &[Piece]) -> Result<()> {
        // SAFETY: the caller vouches for the pieces.
        self.on(stream, |operation| unsafe {
            operation.prepare_to_read(table.iter().map(|piece| piece.from))?;
            operation.copy_pieces(table)
        })
    }

    unsafe fn fill(
        &self,
        stream: StreamHandle,
        destination: Address,
        bytes: u64,
        pattern: Pattern,
    ) -> Result<()> {
        // SAFETY: the caller vouches for the range and its alignment.
        self.on(stream, |operation| unsafe { operation.fill(self.chunks.place(destination), bytes, pattern) })
    }

    unsafe fn count_differences(
        &self,
        stream: StreamHandle,
        counter: Address,
        source: Address,
        bytes: u64,
        pattern: Pattern,
    ) -> Result<()> {
        // SAFETY: the caller vouches for the range and the counter.
        self.on(stream, |operation| unsafe {
            operation.prepare_to_read([counter, source])?;
            operation.count_differences(self.chunks.place(counter), self.chunks.place(source), bytes, pattern)
        })
    }
}
