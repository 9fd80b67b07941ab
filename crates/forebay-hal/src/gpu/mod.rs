//! The one implementation that CUDA and HIP share. What differs between them is behind [`Vendor`].

pub(crate) mod api;
mod binary;
mod builtin;
mod context;
mod device;
mod events;
mod graphs;
mod modules;
mod pages;
mod retired;
pub(crate) mod rtc;
#[cfg(feature = "cuda")]
mod sharing;
mod streams;
pub(crate) mod table;
mod vendor;

use std::collections::HashMap;
use std::ffi::c_void;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Mutex, RwLock};

use self::api::{Object, status};
use self::builtin::Builtin;
use self::context::Context;
use self::events::Events;
use self::retired::Retired;
use self::streams::native;
use self::table::output;
pub(crate) use self::vendor::{Attributes, Memory, Vendor, driver_error, initialise};
use crate::cpu::{HostChunks, HostPages};
use crate::{
    Address, Backend, Callback, Error, EventHandle, Family, MemoryInfo, NativeStream, Paging, Pattern,
    Priority, Properties, Result, StreamHandle,
};
use crate::{Advice, ChunkExport, Coherence, Graphs, Kernels, Location, MemoryKind, Piece, ShapedCopy};

pub(crate) const fn family<V: Vendor>(name: &'static str) -> Family {
    Family {
        name,
        numbered: true,
        list: device::list::<V>,
        open: |index| Ok(Arc::new(Gpu::<V>::open(index)?)),
    }
}

struct Gpu<V: Vendor> {
    properties: Properties,
    events: Events,
    retired: Retired,
    memory: V::Memory,
    /// Loaded on opening, because a load can wait for running work. If that fails, so do only the
    /// calls that need a kernel.
    builtin: Result<Builtin>,
    /// The binaries that loaded modules still read.
    images: Mutex<HashMap<Object, Vec<u64>>>,
    mappings: Mutex<pages::Mappings>,
    has_pages_for_rdma: bool,
    /// Allocations share this lock, and creating a stream owns it, so that the room it has found stays free.
    room: RwLock<()>,
    context: Context<V>,
}

impl<V: Vendor> Gpu<V> {
    fn open(index: usize) -> Result<Self> {
        let api = V::initialised()?;
        let device = device::find(api, index)?;
        let properties = device::describe(api, device)?;
        let context = Context::retain(api, device)?;
        // SAFETY: the context is current.
        let builtin = context
            .run_beside_captures(|api| unsafe { Builtin::load(api, device, properties.compute_units) });
        Ok(Self {
            properties,
            events: Events::default(),
            retired: Retired::default(),
            memory: V::Memory::of(api, device)?,
            builtin,
            images: Mutex::default(),
            mappings: Mutex::default(),
            has_pages_for_rdma: api.has_pages_for_rdma(device)?,
            room: RwLock::default(),
            context,
        })
    }

    /// Only *work* in the legacy stream is documented to wait for other default streams, so a query
    /// or wait through it needs some first.
    ///
    /// # Safety
    /// `stream` is live.
    unsafe fn catch_up_stand_in(&self, stream: StreamHandle) -> Result<()> {
        if !streams::is_out_of_reach(stream) {
            return Ok(());
        }
        // SAFETY: the caller's promise.
        unsafe { self.destroy_event(self.record_event(stream, false)?) }
    }

    fn device_at(&self, location: Location) -> std::ffi::c_int {
        if location == Location::Host { api::DEVICE_CPU } else { self.context.device }
    }

    fn builtin(&self) -> Result<&Builtin> {
        self.builtin.as_ref().map_err(Error::clone)
    }
}

impl<V: Vendor> Drop for Gpu<V> {
    fn drop(&mut self) {
        let spare_events = self.events.drain();
        // SAFETY: nobody else has the spare events, and all work on Forebay's memory has completed.
        _ = self.context.run_beside_captures(|api| unsafe {
            self.retired.destroy_idle(api);
            spare_events.into_iter().for_each(|event| _ = api.destroy_event(event));
            api.unload_module(self.builtin()?.module).check()
        });
    }
}

/// # Safety
/// `callback` is a box that `Gpu::callback` made, passed once.
unsafe extern "system" fn run_callback(callback: *mut c_void) {
    // SAFETY: the caller's promise.
    let callback = unsafe { Box::from_raw(callback.cast::<Callback>()) };
    callback();
}

// SAFETY: each method is the driver's call of the same meaning. Device memory holds plain bytes,
// whatever they are.
unsafe impl<V: Vendor> Backend for Gpu<V> {
    fn properties(&self) -> &Properties {
        &self.properties
    }

    fn memory_info(&self) -> Result<MemoryInfo> {
        let (mut free, mut total) = (0, 0);
        // SAFETY: both pointers are valid.
        self.context.run_beside_captures(|api| unsafe { api.memory_info(&mut free, &mut total) }.check())?;
        Ok(MemoryInfo { free: free as u64, total: total as u64 })
    }

    fn synchronize_device(&self) -> Result<()> {
        let _no_capture = graphs::NO_CAPTURE.read();
        // SAFETY: the context is current.
        self.context.run(|api| unsafe { api.synchronize_context() }.check())
    }

    fn allocate(&self, kind: MemoryKind, coherence: Option<Coherence>, bytes: u64) -> Result<Address> {
        let _room = (kind == MemoryKind::Device).then(|| self.room.read());
        // SAFETY: the context is current, and the driver checks the size.
        self.context.run_beside_captures(|api| unsafe {
            match kind {
                MemoryKind::Device => self.memory.allocate_device(api, coherence, bytes),
                MemoryKind::Managed => {
                    let chunk = Address(output(|chunk| {
                        api.allocate_managed(chunk, bytes as usize, api::MEM_ATTACH_GLOBAL)
                    })?);
                    let marked = self.memory.mark_managed(api, coherence, chunk, bytes);
                    marked.map(|()| chunk).inspect_err(|_| _ = api.free(chunk.0))
                }
                MemoryKind::Pinned | MemoryKind::Pageable => {
                    self.memory.allocate_pinned(api, coherence, bytes)
                }
            }
        })
    }

    unsafe fn free(&self, kind: MemoryKind, chunk: Address, _bytes: u64) -> Result<()> {
        // SAFETY: the caller passes a live chunk of this kind.
        self.context.run_beside_captures(|api| unsafe {
            match kind {
                MemoryKind::Device | MemoryKind::Managed => api.free(chunk.0).check(),
                MemoryKind::Pinned | MemoryKind::Pageable => self.memory.free_pinned(api, chunk),
            }
        })
    }

    fn is_coherent(&self, kind: MemoryKind, coherence: Coherence) -> bool {
        coherence == Coherence::Coarse || kind != MemoryKind::Device || self.memory.has_fine_device_memory()
    }

    fn is_always_fine(&self, kind: MemoryKind) -> bool {
        V::Memory::ALWAYS_FINE.contains(&kind)
    }

    fn can_register(&self) -> bool {
        // HIP tells only by doing it.
        let (chunks, bytes) = (HostChunks::default(), HostChunks::ALIGNMENT);
        let Ok(page) = chunks.allocate(bytes, HostPages { huge: false, numa_node: None }) else {
            return false;
        };
        // SAFETY: the page is new, and outlives its registration.
        unsafe {
            let is_registered = self.register(page, bytes).is_ok();
            if is_registered && self.unregister(page, bytes).is_err() {
                std::mem::forget(chunks);
            }
            is_registered
        }
    }

    unsafe fn register(&self, start: Address, bytes: u64) -> Result<()> {
        // SAFETY: the caller vouches for the range.
        self.context.run_beside_captures(|api| unsafe { self.memory.register(api, start, bytes) })
    }

    unsafe fn unregister(&self, start: Address, _bytes: u64) -> Result<()> {
        // SAFETY: the caller passes a registered range.
        self.context.run_beside_captures(|api| unsafe { api.unregister(start.0) }.check())
    }

    unsafe fn advise(&self, start: Address, bytes: u64, advice: Advice, set: bool) -> Result<()> {
        let (to_set, location) = match advice {
            Advice::ReadMostly => (api::MEM_ADVISE_SET_READ_MOSTLY, Location::Device),
            Advice::PreferredLocation(location) => (api::MEM_ADVISE_SET_PREFERRED_LOCATION, location),
            Advice::AccessedBy(location) => (api::MEM_ADVISE_SET_ACCESSED_BY, location),
        };
        let (advice, device) = (to_set + u32::from(!set), self.device_at(location));
        // SAFETY: the caller passes managed memory.
        self.context
            .run_beside_captures(|api| unsafe { api.advise(start.0, bytes as usize, advice, device) }.check())
    }

    unsafe fn prefetch(&self, stream: StreamHandle, start: Address, bytes: u64, to: Location) -> Result<()> {
        // SAFETY: the caller passes managed memory.
        self.context.run(|api| unsafe {
            api.prefetch(start.0, bytes as usize, self.device_at(to), native::<V>(stream)).check()
        })
    }

    unsafe fn export_chunk(&self, chunk: Address) -> Result<ChunkExport> {
        let mut handle = api::IpcHandle([0; 64]);
        // SAFETY: the caller passes the start of a live chunk.
        self.context.run_beside_captures(|api| unsafe { api.export_chunk(&mut handle, chunk.0) }.check())?;
        Ok(handle.0)
    }

    unsafe fn import_chunk(&self, export: &ChunkExport) -> Result<Address> {
        // SAFETY: the caller passes the name of a live chunk.
        self.context.run_beside_captures(|api| unsafe {
            output(|chunk| {
                api.import_chunk(chunk, api::IpcHandle(*export), api::IPC_MEM_LAZY_ENABLE_PEER_ACCESS)
            })
            .map(Address)
        })
    }

    unsafe fn close_import(&self, chunk: Address) -> Result<()> {
        // SAFETY: the caller passes an imported chunk that no work uses.
        self.context.run_beside_captures(|api| unsafe { api.close_import(chunk.0) }.check())
    }

    fn paging(&self) -> Option<&dyn Paging> {
        self.properties.page_granule.map(|_| self as &dyn Paging)
    }

    fn kernels(&self) -> Option<&dyn Kernels> {
        Some(self)
    }

    fn graphs(&self) -> Option<&dyn Graphs> {
        Some(self)
    }

    #[cfg(feature = "cuda")]
    fn sharing(&self) -> Option<&dyn crate::Sharing> {
        (self as &dyn std::any::Any).downcast_ref::<Gpu<crate::cuda::Cuda>>().map(|cuda| cuda as _)
    }

    fn has_profiler_control(&self) -> bool {
        V::HAS_PROFILER_CONTROL
    }

    fn set_profiling(&self, is_on: bool) -> Result<()> {
        // SAFETY: the context is current.
        self.context.run(|api| unsafe { api.set_profiling(is_on) })
    }

    fn create_stream(&self, priority: Priority) -> Result<StreamHandle> {
        let _room = self.room.write();
        if self.memory_info()?.free < V::ROOM_FOR_A_STREAM {
            let reason = format!("it needs {} MiB of free memory", V::ROOM_FOR_A_STREAM >> 20);
            return Err(Error::out_of_memory("a new stream", reason));
        }
        // SAFETY: the pointers are valid, and the driver clamps the priority.
        self.context.run(|api| unsafe {
            let (mut least, mut greatest) = (0, 0);
            api.priority_range(&mut least, &mut greatest).check()?;
            let priority = match priority {
                Priority::Low => least,
                Priority::Normal => 0,
                Priority::High => greatest,
            };
            output(|stream| api.create_stream(stream, api::STREAM_NON_BLOCKING, priority))
                .map(streams::handle)
        })
    }

    unsafe fn destroy_stream(&self, stream: StreamHandle) -> Result<()> {
        if V::DESTROYING_STREAMS_WAITS {
            // SAFETY: the caller passes a live stream, and gives it up.
            unsafe { self.retired.add(native::<V>(stream)) };
            return self.context.run_beside_captures(|api| {
                self.retired.destroy_idle(api);
                Ok(())
            });
        }
        // SAFETY: the caller passes a live stream.
        self.context.run(|api| unsafe { api.destroy_stream(native::<V>(stream)) }.check())
    }

    unsafe fn adopt_stream(&self, NativeStream(stream): NativeStream) -> Result<StreamHandle> {
        let stream = if stream == api::STREAM_LEGACY { V::STREAM_LEGACY } else { stream };
        // SAFETY: the caller passes a live stream.
        self.context.run(|api| unsafe { api.require_stream_in(stream, self.context.handle) })?;
        Ok(streams::handle(stream))
    }

    fn native_stream(&self, stream: StreamHandle) -> NativeStream {
        NativeStream(native::<V>(stream))
    }

    unsafe fn is_capturing(&self, stream: StreamHandle) -> Result<bool> {
        self.context.run(|api| {
            let mut capture = api::STREAM_CAPTURE_STATUS_NONE;
            // SAFETY: the caller passes a live stream.
            let answer = unsafe { api.capture_status(native::<V>(stream), &mut capture) };
            // The legacy stream gives this answer while a stream that it is ordered with captures.
            if answer.code == status::STREAM_CAPTURE_IMPLICIT {
                return Ok(true);
            }
            answer.check().map(|()| capture != api::STREAM_CAPTURE_STATUS_NONE)
        })
    }

    unsafe fn is_idle(&self, stream: StreamHandle) -> Result<bool> {
        // SAFETY: the caller passes a live stream.
        unsafe {
            self.catch_up_stand_in(stream)?;
            self.context.run_beside_captures(|api| api.query_stream(native::<V>(stream)).readiness())
        }
    }

    unsafe fn synchronize_stream(&self, stream: StreamHandle) -> Result<()> {
        // SAFETY: the caller passes a live stream.
        unsafe {
            self.catch_up_stand_in(stream)?;
            self.context.run_beside_captures(|api| api.synchronize_stream(native::<V>(stream)).check())
        }
    }

    unsafe fn callback(&self, stream: StreamHandle, callback: Callback) -> Result<()> {
        let callback = Box::into_raw(Box::new(callback));
        // SAFETY: the box goes to `run_callback` if the call succeeds, and is freed here if not.
        unsafe {
            self.context
                .run(|api| api.launch_callback(native::<V>(stream), run_callback, callback.cast()).check())
                .inspect_err(|_| drop(Box::from_raw(callback)))
        }
    }

    unsafe fn record_event(&self, stream: StreamHandle, timed: bool) -> Result<EventHandle> {
        // SAFETY: the caller passes a live stream.
        self.context.run(|api| unsafe { self.events.record(api, native::<V>(stream), timed) })
    }

    unsafe fn destroy_event(&self, event: EventHandle) -> Result<()> {
        let Some(surplus) = self.events.keep::<V>(event) else { return Ok(()) };
        // SAFETY: the caller passes a live event.
        self.context.run(|api| unsafe { api.destroy_event(surplus) }.check())
    }

    unsafe fn is_complete(&self, event: EventHandle) -> Result<bool> {
        // SAFETY: the caller passes a live event.
        self.context.run_beside_captures(|api| unsafe { api.query_event(events::native(event)) }.readiness())
    }

    unsafe fn synchronize_event(&self, event: EventHandle) -> Result<()> {
        // SAFETY: the caller passes a live event.
        self.context
            .run_beside_captures(|api| unsafe { api.synchronize_event(events::native(event)) }.check())
    }

    unsafe fn wait_event(&self, stream: StreamHandle, event: EventHandle) -> Result<()> {
        // SAFETY: the caller passes a live stream and event.
        self.context
            .run(|api| unsafe { api.wait_event(native::<V>(stream), events::native(event), 0) }.check())
    }

    unsafe fn elapsed(&self, start: EventHandle, end: EventHandle) -> Result<Option<Duration>> {
        // SAFETY: the caller passes live events.
        let milliseconds: f32 = self.context.run_beside_captures(|api| unsafe {
            output(|time| api.elapsed(time, events::native(start), events::native(end)))
        })?;
        Ok(Duration::try_from_secs_f64(f64::from(milliseconds) / 1e3).ok())
    }

    unsafe fn upload(&self, stream: StreamHandle, destination: Address, source: &[u8]) -> Result<()> {
        // SAFETY: the wait ends the driver's use of `source`, which may be pinned and so read late.
        self.context.run_beside_captures(|api| unsafe {
            api.queue_upload(destination.0, source.as_ptr(), source.len(), native::<V>(stream)).check()?;
            api.synchronize_stream(native::<V>(stream)).check()
        })
    }

    unsafe fn download(
        &self,
        stream: StreamHandle,
        destination: *mut u8,
        source: Address,
        bytes: u64,
    ) -> Result<()> {
        // SAFETY: the wait ends the driver's use of `destination`.
        self.context.run_beside_captures(|api| unsafe {
            api.queue_download(destination, source.0, bytes as usize, native::<V>(stream)).check()?;
            api.synchronize_stream(native::<V>(stream)).check()
        })
    }

    unsafe fn copy(
        &self,
        stream: StreamHandle,
        destination: Address,
        source: Address,
        bytes: u64,
    ) -> Result<()> {
        // SAFETY: the caller vouches for both ranges.
        self.context.run(|api| unsafe {
            api.queue_copy(destination.0, source.0, bytes as usize, native::<V>(stream)).check()
        })
    }

    unsafe fn copy_from_stage(
        &self,
        stream: StreamHandle,
        destination: Address,
        source: Address,
        bytes: u64,
    ) -> Result<()> {
        // SAFETY: the caller vouches for both ranges.
        self.context.run(|api| unsafe {
            api.queue_upload(destination.0, source.0 as *const u8, bytes as usize, native::<V>(stream))
                .check()
        })
    }

    unsafe fn copy_shaped(&self, stream: StreamHandle, copy: &ShapedCopy) -> Result<()> {
        // SAFETY: the caller vouches for both sides.
        self.context.run(|api| unsafe { self.builtin()?.copy_shaped(api, native::<V>(stream), copy) })
    }

    unsafe fn copy_pieces(&self, stream: StreamHandle, table: &[Piece]) -> Result<()> {
        // SAFETY: the caller vouches for the table and its pieces.
        self.context.run(|api| unsafe { self.builtin()?.copy_pieces(api, native::<V>(stream), table) })
    }

    unsafe fn copy_with_peer(
        &self,
        stream: StreamHandle,
        peer: &dyn Backend,
        piece: Piece,
        is_pull: bool,
    ) -> Result<bool> {
        let Some(other) = (peer as &dyn std::any::Any).downcast_ref::<Self>() else {
            return Ok(false);
        };
        let (own, peer) = (&self.context, &other.context);
        let contexts = if is_pull { [own.handle, peer.handle] } else { [peer.handle, own.handle] };
        // SAFETY: both contexts are retained, and the caller vouches for both ranges.
        own.run_beside_captures(|api| unsafe {
            if own.device != peer.device {
                let can_access = output(|answer| api.can_access_peer(answer, own.device, peer.device))? != 0;
                let enable = || {
                    matches!(
                        api.open_peer(peer.handle).code,
                        status::SUCCESS | status::PEER_ACCESS_ALREADY_ENABLED
                    )
                };
                // Peer access covers chunks, and no pages.
                if !(can_access && enable() && other.admit(own.device).is_ok()) {
                    return Ok(false);
                }
            }
            api.queue_peer_copy(piece, contexts, native::<V>(stream)).check().map(|()| true)
        })
    }

    fn time_native_pinning(&self, bytes: u64) -> Result<Duration> {
        // SAFETY: the chunk is new and unused when it is freed.
        self.context.run_beside_captures(|api| unsafe {
            let start = std::time::Instant::now();
            let (chunk, time) =
                (output(|chunk| api.allocate_pinned(chunk, bytes as usize, 0))?, start.elapsed());
            api.free_pinned(chunk).check().map(|()| time)
        })
    }

    unsafe fn copy_batch_natively(&self, stream: StreamHandle, pieces: &[Piece]) -> Result<&'static str> {
        // SAFETY: the caller's promise.
        self.context.run(|api| unsafe {
            match api.queue_batch(native::<V>(stream), pieces) {
                Some(call) => call,
                None => crate::backend::copy_one_by_one(self, stream, pieces),
            }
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
        self.context.run(|api| unsafe {
            match api.queue_fill(destination.0, bytes, pattern, native::<V>(stream)) {
                Some(status) => status.check(),
                None => self.builtin()?.fill(api, native::<V>(stream), destination, bytes, pattern),
            }
        })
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
        self.context.run(|api| unsafe {
            self.builtin()?.count_differences(api, native::<V>(stream), counter, source, bytes, pattern)
        })
    }
}
