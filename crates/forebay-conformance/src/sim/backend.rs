//! The simulated device's side of the back-end trait.

use std::time::Duration;

use forebay_hal::cpu::HostPages;
use forebay_hal::{
    Address, Backend, Callback, Error, EventHandle, MemoryInfo, NativeStream, PageHandle, Paging, Pattern,
    Priority, Properties, Result, StreamHandle,
};
use forebay_hal::{Advice, ChunkExport, Location, MemoryKind, Piece, ShapedCopy};
use parking_lot::MutexGuard;

use super::clock::Moment;
use super::memory::{Breach, Extents, Memory};
use super::streams::Work;
use super::{Sim, State};

/// An address, a length, and whether it is written.
pub(super) type Access = (Address, u64, bool);

impl State {
    /// Checks the accesses of a new operation, and queues the work that `make` builds from them.
    pub(super) fn queue_many(
        &mut self,
        handle: StreamHandle,
        accesses: impl IntoIterator<Item = Access>,
        make: impl FnOnce(Vec<Extents>) -> Work,
    ) -> Result<usize, Breach> {
        let stream = self.streams.find_undisturbed(handle)?;
        let now = Moment { stream, index: self.streams.end(stream).index + 1 };
        let mut clock = self.streams.all[stream].clock.clone();
        clock.join(&self.host);
        let check = |(Address(start), bytes, writes): Access| {
            self.memory.access(start..start + bytes, writes, (now, &clock), &mut self.violations)
        };
        let extents = accesses.into_iter().map(check).collect::<Result<_, _>>()?;
        clock.include(now);
        self.streams.all[stream].clock = clock;
        self.streams.all[stream].queue.push_back(make(extents));
        Ok(stream)
    }

    fn queue<const N: usize>(
        &mut self,
        handle: StreamHandle,
        accesses: [Access; N],
        make: impl FnOnce([Extents; N]) -> Work,
    ) -> Result<usize, Breach> {
        self.queue_many(handle, accesses, |extents| make(extents.try_into().expect("one for each access")))
    }
}

pub(super) fn on_memory(work: impl FnOnce(&mut Memory) + Send + 'static) -> Work {
    Work::OnMemory(Box::new(work))
}

pub(super) fn require_multiples(of: u64, values: &[u64]) -> Result<(), Breach> {
    let is_aligned = values.iter().all(|value| value.is_multiple_of(of));
    is_aligned.then_some(()).ok_or(format!("{values:?} must be multiples of {of}"))
}

impl Sim {
    fn granule(&self) -> u64 {
        self.properties.page_granule.unwrap_or(1)
    }

    /// A call that is refused unless `bytes` are free.
    pub(super) fn obtain<T>(
        &self,
        name: &'static str,
        bytes: u64,
        obtain: impl FnOnce(&mut State) -> Result<T, Breach>,
    ) -> Result<T> {
        let fits = |state: &State| bytes <= self.properties.total_memory - state.memory.held;
        let obtained = self.call(name, |state| fits(state).then(|| obtain(state)).transpose())?;
        obtained.ok_or_else(|| Error::out_of_memory(name, "out of memory"))
    }

    fn drain(&self, state: &mut MutexGuard<'_, State>, stream: usize) {
        let end = state.end_of(stream);
        self.complete(state, &end);
    }
}

// SAFETY: device memory is simulated, and work on pinned memory runs in order.
unsafe impl Backend for Sim {
    fn properties(&self) -> &Properties {
        &self.properties
    }

    fn memory_info(&self) -> Result<MemoryInfo> {
        let total = self.properties.total_memory;
        self.call("memory_info", |state| Ok(MemoryInfo { free: total - state.memory.held, total }))
    }

    fn synchronize_device(&self) -> Result<()> {
        self.call("synchronize_device", |state| {
            (0..state.streams.all.len()).for_each(|stream| self.drain(state, stream));
            Ok(())
        })
    }

    fn allocate(&self, kind: MemoryKind, _: Option<forebay::Coherence>, bytes: u64) -> Result<Address> {
        if kind == MemoryKind::Device {
            return self.obtain("allocate", bytes, |State { memory, .. }| {
                Ok(Address(memory.allocate(bytes, self.properties.chunk_alignment)))
            });
        }
        let chunk = self.host_chunks.allocate(bytes, HostPages { huge: false, numa_node: None })?;
        self.call("allocate", |state| state.memory.pin(chunk, bytes).map(|()| chunk))
            .inspect_err(|_| self.host_chunks.free(chunk))
    }

    unsafe fn free(&self, _kind: MemoryKind, chunk: Address, bytes: u64) -> Result<()> {
        self.give_back("free", |state| {
            state.memory.free(chunk.0, bytes, &state.host).map(|()| self.host_chunks.free(chunk))
        })
    }

    unsafe fn register(&self, start: Address, bytes: u64) -> Result<()> {
        self.call("register", |state| state.memory.pin(start, bytes))
    }

    unsafe fn unregister(&self, start: Address, bytes: u64) -> Result<()> {
        self.give_back("unregister", |state| state.memory.free(start.0, bytes, &state.host))
    }

    unsafe fn advise(&self, _start: Address, _bytes: u64, _advice: Advice, set: bool) -> Result<()> {
        self.call(if set { "set_advice" } else { "unset_advice" }, |_| Ok(()))
    }

    unsafe fn prefetch(&self, stream: StreamHandle, start: Address, bytes: u64, _to: Location) -> Result<()> {
        self.call("prefetch", |state| {
            state.queue(stream, [(start, bytes, false)], |_| on_memory(|_| ())).map(drop)
        })
    }

    /// It can be imported only into this same device.
    unsafe fn export_chunk(&self, chunk: Address) -> Result<ChunkExport> {
        self.call("export_chunk", |_| Ok(std::array::from_fn(|index| chunk.0.to_ne_bytes()[index % 8])))
    }

    unsafe fn import_chunk(&self, export: &ChunkExport) -> Result<Address> {
        let chunk = u64::from_ne_bytes(export.as_chunks().0[0]);
        self.call("import_chunk", |state| {
            state.memory.import(chunk, self.properties.chunk_alignment).map(Address)
        })
    }

    unsafe fn close_import(&self, chunk: Address) -> Result<()> {
        self.give_back("close_import", |state| state.memory.close_import(chunk.0, &state.host))
    }

    fn paging(&self) -> Option<&dyn Paging> {
        self.properties.page_granule.map(|_| self as &dyn Paging)
    }

    fn kernels(&self) -> Option<&dyn forebay_hal::Kernels> {
        Some(self)
    }

    fn sharing(&self) -> Option<&dyn forebay_hal::Sharing> {
        Some(self)
    }

    fn create_stream(&self, _priority: Priority) -> Result<StreamHandle> {
        let room = self.state.lock().room_for_a_stream;
        self.obtain("create_stream", room, |state| Ok(state.streams.create()))
    }

    unsafe fn destroy_stream(&self, stream: StreamHandle) -> Result<()> {
        self.give_back("destroy_stream", |state| state.streams.destroy(stream))
    }

    unsafe fn adopt_stream(&self, native: NativeStream) -> Result<StreamHandle> {
        let stream = StreamHandle(native.0 as u64);
        self.call("adopt_stream", |state| state.streams.find(stream).map(|_| stream))
    }

    unsafe fn is_capturing(&self, stream: StreamHandle) -> Result<bool> {
        self.call("is_capturing", |state| Ok(state.streams.all[state.streams.find(stream)?].is_capturing))
    }

    unsafe fn is_idle(&self, stream: StreamHandle) -> Result<bool> {
        self.call("is_idle", |state| {
            let end = state.end_of(state.streams.find_undisturbed(stream)?);
            Ok(state.query(&end))
        })
    }

    unsafe fn synchronize_stream(&self, stream: StreamHandle) -> Result<()> {
        self.call("synchronize_stream", |state| {
            state.streams.find_undisturbed(stream).map(|stream| self.drain(state, stream))
        })
    }

    unsafe fn callback(&self, stream: StreamHandle, callback: Callback) -> Result<()> {
        self.call("callback", |state| state.queue(stream, [], |[]| Work::Callback(callback)).map(drop))
    }

    unsafe fn record_event(&self, stream: StreamHandle, _timed: bool) -> Result<EventHandle> {
        self.call("record_event", |state| {
            let (handle, event) =
                (state.calls.len() as u64, state.end_of(state.streams.find_undisturbed(stream)?));
            state.events.insert(handle, event);
            Ok(EventHandle(handle))
        })
    }

    unsafe fn destroy_event(&self, event: EventHandle) -> Result<()> {
        self.give_back("destroy_event", |state| state.event(event).map(|_| _ = state.events.remove(&event.0)))
    }

    unsafe fn is_complete(&self, event: EventHandle) -> Result<bool> {
        self.call("is_complete", |state| state.event(event).map(|event| state.query(&event)))
    }

    unsafe fn synchronize_event(&self, event: EventHandle) -> Result<()> {
        self.call("synchronize_event", |state| state.event(event).map(|event| self.complete(state, &event)))
    }

    unsafe fn wait_event(&self, stream: StreamHandle, event: EventHandle) -> Result<()> {
        self.call("wait_event", |state| {
            let event = state.event(event)?;
            if !state.ignores_waits {
                let stream = state.queue(stream, [], |[]| Work::Wait(event.moment))?;
                state.streams.all[stream].clock.join(&event.clock);
            }
            Ok(())
        })
    }

    /// Work takes no time of its own here, so this is the time between the two records.
    unsafe fn elapsed(&self, start: EventHandle, end: EventHandle) -> Result<Option<Duration>> {
        self.call("elapsed", |state| {
            Ok(state.event(end)?.time.checked_duration_since(state.event(start)?.time))
        })
    }

    unsafe fn upload(&self, stream: StreamHandle, destination: Address, source: &[u8]) -> Result<()> {
        let bytes = source.to_vec();
        self.call("upload", |state| {
            let access = [(destination, bytes.len() as u64, true)];
            let write = |[to]: [Extents; 1]| on_memory(move |memory| memory.write(&to, &bytes));
            state.queue(stream, access, write).map(|stream| self.drain(state, stream))
        })
    }

    unsafe fn download(
        &self,
        stream: StreamHandle,
        destination: *mut u8,
        source: Address,
        bytes: u64,
    ) -> Result<()> {
        let (sender, receiver) = std::sync::mpsc::channel();
        self.call("download", |state| {
            let send = |[from]: [Extents; 1]| on_memory(move |memory| _ = sender.send(memory.read(&from)));
            state.queue(stream, [(source, bytes, false)], send).map(|stream| self.drain(state, stream))
        })?;
        let read = receiver.try_recv().expect("the stream has drained");
        // SAFETY: the caller passes room for `bytes`, which is how many were read.
        unsafe { destination.copy_from_nonoverlapping(read.as_ptr(), read.len()) };
        Ok(())
    }

    unsafe fn copy(
        &self,
        stream: StreamHandle,
        destination: Address,
        source: Address,
        bytes: u64,
    ) -> Result<()> {
        let copy = |[to, from]: [Extents; 2]| {
            on_memory(move |memory| {
                let bytes = memory.read(&from);
                memory.write(&to, &bytes);
            })
        };
        self.call("copy", |state| {
            state.queue(stream, [(destination, bytes, true), (source, bytes, false)], copy).map(drop)
        })
    }

    unsafe fn copy_shaped(&self, stream: StreamHandle, copy: &ShapedCopy) -> Result<()> {
        self.call("copy_shaped", |state| state.queue_shaped(stream, copy))
    }

    unsafe fn copy_pieces(&self, stream: StreamHandle, table: &[Piece]) -> Result<()> {
        self.call("copy_pieces", |state| state.queue_pieces(stream, table))
    }

    /// Its only peer is itself, opened a second time.
    unsafe fn copy_with_peer(
        &self,
        stream: StreamHandle,
        peer: &dyn Backend,
        piece: Piece,
        _is_pull: bool,
    ) -> Result<bool> {
        if !std::ptr::addr_eq(self, peer) {
            return Ok(false);
        }
        // SAFETY: the caller's promise.
        unsafe { self.copy(stream, piece.to, piece.from, piece.bytes) }.map(|()| true)
    }

    unsafe fn fill(
        &self,
        stream: StreamHandle,
        destination: Address,
        bytes: u64,
        pattern: Pattern,
    ) -> Result<()> {
        let fill = |[to]: [Extents; 1]| {
            on_memory(move |memory| {
                let mut filled = vec![0; bytes as usize];
                pattern.fill(&mut filled);
                memory.write(&to, &filled);
            })
        };
        self.call("fill", |state| {
            require_multiples(pattern.width(), &[destination.0, bytes])?;
            state.queue(stream, [(destination, bytes, true)], fill).map(drop)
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
        let count = |[counter, from]: [Extents; 2]| {
            on_memory(move |memory| {
                let before = u64::from_ne_bytes(memory.read(&counter).try_into().expect("eight bytes"));
                let after = before.wrapping_add(pattern.count_differences(&memory.read(&from)));
                memory.write(&counter, &after.to_ne_bytes());
            })
        };
        self.call("count_differences", |state| {
            require_multiples(pattern.width(), &[source.0, bytes]).and(require_multiples(8, &[counter.0]))?;
            state.queue(stream, [(counter, 8, true), (source, bytes, false)], count).map(drop)
        })
    }
}

// SAFETY: all memory is simulated.
unsafe impl Paging for Sim {
    fn reserve_addresses(&self, bytes: u64) -> Result<Address> {
        self.call("reserve_addresses", |state| {
            require_multiples(self.granule(), &[bytes])
                .map(|()| Address(state.memory.reserve(bytes, self.granule())))
        })
    }

    unsafe fn release_addresses(&self, start: Address, bytes: u64) -> Result<()> {
        self.give_back("release_addresses", |state| state.memory.unreserve(start.0, bytes))
    }

    fn create_page(&self, bytes: u64) -> Result<PageHandle> {
        self.obtain("create_page", bytes, |State { memory, .. }| {
            require_multiples(self.granule(), &[bytes]).map(|()| PageHandle(memory.create(bytes)))
        })
    }

    unsafe fn release_page(&self, page: PageHandle, bytes: u64) -> Result<()> {
        self.give_back("release_page", |state| state.memory.release(page.0, bytes))
    }

    unsafe fn map(&self, at: Address, page: PageHandle, bytes: u64) -> Result<()> {
        self.call("map", |state| {
            require_multiples(self.granule(), &[at.0]).and_then(|()| state.memory.map(at.0, bytes, page.0))
        })
    }

    unsafe fn unmap(&self, at: Address, bytes: u64) -> Result<()> {
        self.give_back("unmap", |state| state.memory.unmap(at.0, bytes, false, &state.host).map(drop))
    }
}
