//! All that differs between CUDA and HIP.

use std::ffi::{CStr, c_char, c_int, c_uint};
use std::ops::Deref;

use super::api::{DevicePointer, Object, SharedCalls, status};
use super::table::{Callee, Status, output};
use crate::{
    Address, Coherence, Compilation, Compiled, Error, ErrorKind, MemoryKind, Pattern, Piece, Result,
};

/// A driver's numbers for the device attributes that both have.
pub(crate) struct Attributes {
    /// These two are each followed by their Y and Z.
    pub(crate) most_block_x: u32,
    pub(crate) most_grid_x: u32,
    pub(crate) most_shared_bytes: u32,
    pub(crate) compute_units: u32,
    pub(crate) threads_per_unit: u32,
    pub(crate) concurrent_managed_access: u32,
    pub(crate) uses_host_page_tables: u32,
}

/// A loaded driver. It dereferences to the calls that both have.
///
/// The caller of an `unsafe` method promises what [`Backend`](crate::Backend) asks, and that the device's
/// context is current unless the method is about contexts.
pub(crate) trait Vendor: Callee + Deref<Target = SharedCalls<Self>> + Sized + Sync {
    type Memory: Memory<Self>;

    const ATTRIBUTES: Attributes;
    /// Pages are no smaller than this, whatever the driver allows.
    const LEAST_GRANULE: u64;
    /// The default stream that is ordered with every thread's own.
    const STREAM_LEGACY: Object;
    /// What every event is created with.
    const EVENT_FLAGS: c_uint;
    /// Zero unless an event may be recorded again before it has completed.
    const MOST_SPARE_EVENTS: usize;
    /// Whether a launch on a created stream works whichever context is current.
    const STREAMS_CARRY_CONTEXT: bool;
    /// The free bytes without which the driver is not asked for a stream.
    const ROOM_FOR_A_STREAM: u64;
    const DESTROYING_STREAMS_WAITS: bool;
    /// Whether the binary must outlive the module that was loaded from it.
    const MODULES_BORROW_IMAGES: bool;
    const ALLOWS_RINGS_OF_FORKS: bool;
    const HAS_PROFILER_CONTROL: bool;
    /// The built-in kernel for the fills that [`queue_fill`](Self::queue_fill) leaves.
    const FILL_KERNEL: Option<&str>;

    /// The driver, loaded and initialised.
    fn initialised() -> Result<&'static Self>;
    /// Its name and version. One that is too old is an error.
    fn version(&self) -> Result<String>;
    fn architecture(&self, device: c_int) -> Result<String>;
    fn warp_threads(&self, device: c_int) -> Result<u32>;
    fn has_pages(&self, device: c_int) -> Result<bool>;
    /// Whether pages can be made for network cards to reach, as ordinary allocations always are.
    fn has_pages_for_rdma(&self, _device: c_int) -> Result<bool> {
        Ok(false)
    }

    fn attribute(&self, device: c_int, which: u32) -> Result<u32> {
        // SAFETY: the driver checks the device, and each attribute that Forebay names is an `int`.
        output(|value| unsafe { self.device_attribute(value, which, device) }).map(|value| value as u32)
    }

    unsafe fn retain_context(&self, device: c_int) -> Result<Object>;
    unsafe fn release_context(&self, device: c_int);
    fn current_context(&self) -> Result<Object>;
    unsafe fn enter_context(&self, context: Object) -> Status<Self>;
    /// `previous` was current before the matching [`enter_context`](Self::enter_context).
    unsafe fn leave_context(&self, previous: Object) -> Status<Self>;
    unsafe fn require_stream_in(&self, stream: Object, context: Object) -> Result<()>;
    unsafe fn open_peer(&self, peer: Object) -> Status<Self>;
    unsafe fn set_profiling(&self, is_on: bool) -> Result<()>;

    unsafe fn queue_upload(
        &self,
        to: DevicePointer,
        from: *const u8,
        bytes: usize,
        stream: Object,
    ) -> Status<Self>;
    unsafe fn queue_download(
        &self,
        to: *mut u8,
        from: DevicePointer,
        bytes: usize,
        stream: Object,
    ) -> Status<Self>;
    unsafe fn queue_copy(
        &self,
        to: DevicePointer,
        from: DevicePointer,
        bytes: usize,
        stream: Object,
    ) -> Status<Self>;
    /// `contexts` are those of the destination and the source.
    unsafe fn queue_peer_copy(&self, piece: Piece, contexts: [Object; 2], stream: Object) -> Status<Self>;
    /// The name of the call that queued it, or `None` if the driver has none.
    unsafe fn queue_batch(&self, stream: Object, pieces: &[Piece]) -> Option<Result<&'static str>>;
    /// `None`, with nothing queued, if this fill is for the kernel.
    unsafe fn queue_fill(
        &self,
        to: DevicePointer,
        bytes: u64,
        pattern: Pattern,
        stream: Object,
    ) -> Option<Status<Self>>;

    /// As [`Kernels::compiler`](crate::Kernels::compiler).
    fn compiler(&self, device: c_int) -> Result<String>;
    fn compile(&self, device: c_int, compilation: &Compilation) -> Result<Compiled>;
    /// The built-in kernels, as this device loads them.
    fn builtin_image(&self, device: c_int) -> Result<&'static [u8]>;
    unsafe fn allow_dynamic_shared(&self, function: Object, bytes: u32) -> Result<()>;
    /// `None` if the driver does not tell.
    unsafe fn parameter_bytes(&self, function: Object) -> Option<Vec<u32>>;
}

/// How one device gets each kind of chunk. The `unsafe` methods need its context to be current.
pub(crate) trait Memory<V>: Send + Sync + Sized {
    /// The kinds that have fine coherence however they were allocated.
    const ALWAYS_FINE: &[MemoryKind];

    fn of(api: &V, device: c_int) -> Result<Self>;
    fn has_fine_device_memory(&self) -> bool;
    unsafe fn allocate_device(&self, api: &V, coherence: Option<Coherence>, bytes: u64) -> Result<Address>;
    /// Gives a new managed chunk its coherence.
    unsafe fn mark_managed(
        &self,
        api: &V,
        coherence: Option<Coherence>,
        chunk: Address,
        bytes: u64,
    ) -> Result<()>;
    unsafe fn allocate_pinned(&self, api: &V, coherence: Option<Coherence>, bytes: u64) -> Result<Address>;
    /// `chunk` came from [`allocate_pinned`](Self::allocate_pinned), and is no longer used.
    unsafe fn free_pinned(&self, api: &V, chunk: Address) -> Result<()>;
    /// As [`Backend::register`](crate::Backend::register).
    unsafe fn register(&self, api: &V, start: Address, bytes: u64) -> Result<()>;
}

/// Initialises the driver called `name`, which the process `loader` loaded.
pub(crate) fn initialise<V: Vendor>(api: &'static V, name: &str, loader: u32) -> Result<&'static V> {
    if loader != std::process::id() {
        let message = format!("{name} cannot be used in a child forked after it was loaded");
        return Err(Error::failed("initialise the driver", message));
    }
    // SAFETY: it may be called any number of times, from any thread.
    unsafe { api.init(0) }.check().map(|()| api)
}

/// `faults` are the codes after which the device can run nothing more.
///
/// # Safety
/// `text` is null or a string.
pub(crate) unsafe fn driver_error(
    call: &'static str,
    code: u32,
    text: *const c_char,
    faults: &[u32],
) -> Error {
    // SAFETY: the caller's promise.
    let text = if text.is_null() { c"unknown error" } else { unsafe { CStr::from_ptr(text) } };
    let kind = match code {
        status::OUT_OF_MEMORY => ErrorKind::OutOfMemory,
        _ if faults.contains(&code) => ErrorKind::Fault,
        _ => ErrorKind::Failed,
    };
    Error { kind, call, message: format!("{} (error {code})", text.to_string_lossy()) }
}
