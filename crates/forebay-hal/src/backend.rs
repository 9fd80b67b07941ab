//! The calls that every back end answers.

use std::time::Duration;

use crate::{
    Address, Advice, ChunkExport, Coherence, Error, EventHandle, Graphs, Kernels, Location, MemoryInfo,
    MemoryKind, NativeStream, PageHandle, Pattern, Piece, Priority, Properties, Result, ShapedCopy,
    StreamHandle,
};

/// Host work in a stream. It does not unwind and does not call the back end.
pub type Callback = Box<dyn FnOnce() + Send>;

/// One open device. Any thread may make any call at any time.
///
/// A call that fails has created and queued nothing. A call that gives something back (`free`,
/// `destroy_*`, `unmap`, `release_*`) consumes it even when it reports an error.
///
/// The caller of each `unsafe` method promises that:
/// - handles came from this back end and have not been given back;
/// - byte counts are not zero, and each range lies in one chunk, in one registered or imported range,
///   or in mapped pages, or anywhere if the device shares the host's memory;
/// - no two accesses to a byte, one of them a write, are left unordered;
/// - memory is given back only after all work on it has completed.
///
/// # Safety
/// Safe code relies on an implementation to run each stream's work in order, to honour every wait,
/// to report nothing complete early, and to return memory that is initialised and nobody else's.
#[expect(clippy::missing_safety_doc, reason = "one contract, stated above, covers every method")]
pub unsafe trait Backend: std::any::Any + Send + Sync {
    /// What the device is.
    fn properties(&self) -> &Properties;
    /// Free and total memory.
    fn memory_info(&self) -> Result<MemoryInfo>;
    /// Waits for all work on the device, including work that others queued.
    fn synchronize_device(&self) -> Result<()>;

    /// Allocates a chunk of any kind but pageable, with a coherence that [`is_coherent`](Self::is_coherent)
    /// allows, or else the driver's default.
    fn allocate(&self, kind: MemoryKind, coherence: Option<Coherence>, bytes: u64) -> Result<Address>;
    /// The most bytes of a chunk, and so of a buffer, where the driver has a limit below its memory.
    fn largest_chunk(&self) -> u64 {
        u64::MAX
    }
    /// Frees a whole chunk. May wait for the whole device.
    unsafe fn free(&self, kind: MemoryKind, chunk: Address, bytes: u64) -> Result<()>;
    /// Whether [`allocate`](Self::allocate) can give chunks of `kind` that are at least this coherent.
    fn is_coherent(&self, kind: MemoryKind, coherence: Coherence) -> bool {
        coherence == Coherence::Coarse || self.is_always_fine(kind)
    }
    /// Whether all memory of `kind` has fine coherence, pages and other allocators' chunks included.
    fn is_always_fine(&self, kind: MemoryKind) -> bool {
        kind != MemoryKind::Device || self.properties().shares_host_memory
    }
    /// Whether [`register`](Self::register) can work. May wait for the whole device.
    fn can_register(&self) -> bool {
        true
    }
    /// Pins writable host memory that overlaps nothing pinned. The device addresses it as the host does.
    unsafe fn register(&self, start: Address, bytes: u64) -> Result<()>;
    /// Undoes one [`register`](Self::register). May wait for the whole device.
    unsafe fn unregister(&self, start: Address, bytes: u64) -> Result<()>;
    /// Sets or unsets a hint about managed memory.
    unsafe fn advise(&self, _start: Address, _bytes: u64, _advice: Advice, _set: bool) -> Result<()> {
        no_managed_memory()
    }
    /// Queues moving managed memory.
    unsafe fn prefetch(
        &self,
        _stream: StreamHandle,
        _start: Address,
        _bytes: u64,
        _to: Location,
    ) -> Result<()> {
        no_managed_memory()
    }
    /// Names a whole device chunk for other processes.
    unsafe fn export_chunk(&self, _chunk: Address) -> Result<ChunkExport> {
        Err(Error::failed("export", "this back end cannot share its memory; use a shared space"))
    }
    /// Maps a chunk that another process exported and keeps alive.
    unsafe fn import_chunk(&self, _export: &ChunkExport) -> Result<Address> {
        Err(Error::failed("import", "this back end cannot map another process's device memory"))
    }
    /// Undoes one [`import_chunk`](Self::import_chunk).
    unsafe fn close_import(&self, _chunk: Address) -> Result<()> {
        Err(Error::failed("close an import", "this back end has none"))
    }
    /// Present exactly when [`Properties::page_granule`] is.
    fn paging(&self) -> Option<&dyn Paging> {
        None
    }
    /// Present if the device runs compiled kernels.
    fn kernels(&self) -> Option<&dyn Kernels> {
        None
    }
    /// Present if the driver has graphs of its own.
    fn graphs(&self) -> Option<&dyn Graphs> {
        None
    }
    /// Present if the driver can tell what other libraries do with their streams.
    fn sharing(&self) -> Option<&dyn crate::Sharing> {
        None
    }
    /// Whether [`set_profiling`](Self::set_profiling) can work.
    fn has_profiler_control(&self) -> bool {
        false
    }
    /// Starts or stops the collection of the vendor's profiler, if one is attached.
    fn set_profiling(&self, _is_on: bool) -> Result<()> {
        Err(Error::unsupported("the profiler", "this back end has none"))
    }

    /// Creates a stream that is ordered with no other.
    fn create_stream(&self, priority: Priority) -> Result<StreamHandle>;
    /// Destroys a created stream without waiting. Its queued work still runs.
    unsafe fn destroy_stream(&self, stream: StreamHandle) -> Result<()>;
    /// Names a live foreign stream, as the calling thread means it. The handle is never destroyed.
    unsafe fn adopt_stream(&self, native: NativeStream) -> Result<StreamHandle>;
    /// Undoes one [`adopt_stream`](Self::adopt_stream). The stream's owner may have destroyed it already.
    unsafe fn end_adoption(&self, _stream: StreamHandle) -> Result<()> {
        Ok(())
    }
    /// The handle with which the calling thread can queue foreign work on the stream.
    fn native_stream(&self, stream: StreamHandle) -> NativeStream {
        NativeStream(stream.0 as usize)
    }
    /// Whether the stream is recording a graph, so that events and queries must stay away.
    unsafe fn is_capturing(&self, _stream: StreamHandle) -> Result<bool> {
        Ok(false)
    }
    /// Whether all the stream's work is known to have completed.
    unsafe fn is_idle(&self, stream: StreamHandle) -> Result<bool>;
    /// Waits for the stream's work.
    unsafe fn synchronize_stream(&self, stream: StreamHandle) -> Result<()>;
    /// Runs `callback` after the stream's earlier work and before its later work.
    unsafe fn callback(&self, stream: StreamHandle, callback: Callback) -> Result<()>;

    /// Marks the end of the work queued so far. A `timed` event also notes when that is reached.
    unsafe fn record_event(&self, stream: StreamHandle, timed: bool) -> Result<EventHandle>;
    /// Destroys an event without waiting. Waits that are already queued still hold.
    unsafe fn destroy_event(&self, event: EventHandle) -> Result<()>;
    /// Whether the work before the event has completed.
    unsafe fn is_complete(&self, event: EventHandle) -> Result<bool>;
    /// Waits on the host for the event.
    unsafe fn synchronize_event(&self, event: EventHandle) -> Result<()>;
    /// Makes the stream's later work wait for the event. Does not block the host.
    unsafe fn wait_event(&self, stream: StreamHandle, event: EventHandle) -> Result<()>;
    /// The time between two timed events that have completed. `None` if `end` came first.
    unsafe fn elapsed(&self, start: EventHandle, end: EventHandle) -> Result<Option<Duration>>;

    /// Copies from any host memory in stream order, and has finished on return.
    unsafe fn upload(&self, stream: StreamHandle, destination: Address, source: &[u8]) -> Result<()>;
    /// As [`upload`](Self::upload), if the host can write the memory itself with no wait. Otherwise it returns `false`.
    unsafe fn try_upload(
        &self,
        _stream: StreamHandle,
        _destination: Address,
        _source: &[u8],
    ) -> Result<bool> {
        Ok(false)
    }
    /// Writes `bytes` at `destination` in stream order, and has finished on return.
    unsafe fn download(
        &self,
        stream: StreamHandle,
        destination: *mut u8,
        source: Address,
        bytes: u64,
    ) -> Result<()>;
    /// Queues a copy between two ranges that do not overlap.
    unsafe fn copy(
        &self,
        stream: StreamHandle,
        destination: Address,
        source: Address,
        bytes: u64,
    ) -> Result<()>;
    /// As [`copy`](Self::copy), from a pinned chunk to device or managed memory.
    unsafe fn copy_from_stage(
        &self,
        stream: StreamHandle,
        destination: Address,
        source: Address,
        bytes: u64,
    ) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.copy(stream, destination, source, bytes) }
    }
    /// As [`copy`](Self::copy), into a pinned chunk. Both ends lie equally far into a word of four bytes, and the
    /// rest of the destination's first and last word may be overwritten.
    unsafe fn copy_to_stage(
        &self,
        stream: StreamHandle,
        destination: Address,
        source: Address,
        bytes: u64,
    ) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.copy(stream, destination, source, bytes) }
    }
    /// Queues a copy that writes no byte twice, and none that it reads.
    unsafe fn copy_shaped(&self, stream: StreamHandle, copy: &ShapedCopy) -> Result<()>;
    /// Queues many copies, none of which writes a byte that any touches elsewhere. `table` lies in a
    /// pinned chunk, and stays unchanged until they have completed.
    unsafe fn copy_pieces(&self, stream: StreamHandle, table: &[Piece]) -> Result<()>;
    /// Queues a copy between this device and `peer`, which holds the source if `is_pull` and otherwise
    /// the destination. Returns `false`, with nothing queued, if the two have no direct link.
    unsafe fn copy_with_peer(
        &self,
        _stream: StreamHandle,
        _peer: &dyn Backend,
        _piece: Piece,
        _is_pull: bool,
    ) -> Result<bool> {
        Ok(false)
    }
    /// For benchmarks: the time that the driver's own call takes to allocate pinned memory.
    fn time_native_pinning(&self, bytes: u64) -> Result<Duration> {
        let start = std::time::Instant::now();
        let (chunk, time) = (self.allocate(MemoryKind::Pinned, None, bytes)?, start.elapsed());
        // SAFETY: the chunk is new and unused.
        unsafe { self.free(MemoryKind::Pinned, chunk, bytes) }.map(|()| time)
    }
    /// For benchmarks: queues the driver's own best way to copy `pieces`, and returns its name. Their
    /// sources may be pageable on a real device, and stay unchanged until the copies have completed.
    unsafe fn copy_batch_natively(&self, stream: StreamHandle, pieces: &[Piece]) -> Result<&'static str> {
        // SAFETY: the caller's promise.
        unsafe { copy_one_by_one(self, stream, pieces) }
    }
    /// Queues a fill. `destination` and `bytes` are multiples of the pattern's width.
    unsafe fn fill(
        &self,
        stream: StreamHandle,
        destination: Address,
        bytes: u64,
        pattern: Pattern,
    ) -> Result<()>;
    /// Queues work that adds, to the aligned `u64` at `counter`, the number of elements of `source`
    /// that are not `pattern`. `source` and `bytes` are multiples of the pattern's width.
    unsafe fn count_differences(
        &self,
        stream: StreamHandle,
        counter: Address,
        source: Address,
        bytes: u64,
        pattern: Pattern,
    ) -> Result<()>;
}

pub(crate) fn no_managed_memory<T>() -> Result<T> {
    Err(Error::unsupported("managed memory", "this back end has none"))
}

/// # Safety
/// As [`Backend::copy_batch_natively`].
pub(crate) unsafe fn copy_one_by_one(
    backend: &(impl Backend + ?Sized),
    stream: StreamHandle,
    pieces: &[Piece],
) -> Result<&'static str> {
    // SAFETY: the caller's promise.
    let copy = |piece: &Piece| unsafe { backend.copy(stream, piece.to, piece.from, piece.bytes) };
    pieces.iter().try_for_each(copy).map(|()| "a loop of copies")
}

/// Virtual memory: physical pages that can be mapped at any number of addresses.
///
/// Addresses and sizes are multiples of the granule. No call is stream-ordered or waits for work.
///
/// # Safety
/// The contract of [`Backend`] holds here too.
#[expect(clippy::missing_safety_doc, reason = "the contract of `Backend` covers every method")]
pub unsafe trait Paging {
    /// Reserves addresses with no memory behind them.
    fn reserve_addresses(&self, bytes: u64) -> Result<Address>;
    /// Gives back a whole reservation in which nothing is mapped.
    unsafe fn release_addresses(&self, start: Address, bytes: u64) -> Result<()>;
    /// Allocates physical memory.
    fn create_page(&self, bytes: u64) -> Result<PageHandle>;
    /// Gives back a page that is mapped nowhere.
    unsafe fn release_page(&self, page: PageHandle, bytes: u64) -> Result<()>;
    /// Maps a whole page, readable and writable, at reserved addresses that are not in use.
    unsafe fn map(&self, at: Address, page: PageHandle, bytes: u64) -> Result<()>;
    /// Undoes one [`map`](Self::map). The addresses stay reserved.
    unsafe fn unmap(&self, at: Address, bytes: u64) -> Result<()>;
}
