//! NCCL, loaded at run time.

use std::env;
use std::ffi::{CStr, c_char, c_int};
use std::mem::ManuallyDrop;
use std::path::PathBuf;
use std::sync::{Arc, LazyLock};

use forebay::{Address, NativeStream};
use libloading::os::unix::Library;
use parking_lot::Mutex;

use super::cuda::function;
use super::{Comm, CudaContext};
use crate::{Error, ErrorKind, Result};

const FILE: &str = "libnccl.so.2";
const UINT8: c_int = 1;
const IN_PROGRESS: c_int = 7;

#[derive(Clone, Copy)]
#[repr(C)]
struct UniqueId([u8; 128]);

type SendOrReceive = unsafe extern "C" fn(u64, usize, c_int, c_int, usize, usize) -> c_int;

struct Api {
    unique_id: unsafe extern "C" fn(*mut UniqueId) -> c_int,
    init: unsafe extern "C" fn(*mut usize, c_int, UniqueId, c_int) -> c_int,
    destroy: unsafe extern "C" fn(usize) -> c_int,
    abort: unsafe extern "C" fn(usize) -> c_int,
    state: unsafe extern "C" fn(usize, *mut c_int) -> c_int,
    group_start: unsafe extern "C" fn() -> c_int,
    group_end: unsafe extern "C" fn() -> c_int,
    send: SendOrReceive,
    receive: SendOrReceive,
    describe: unsafe extern "C" fn(c_int) -> *const c_char,
}

/// The named file alone, or else the system's, and then the wheel in the active Python environment.
fn candidates() -> Vec<PathBuf> {
    if let Some(named) = env::var_os("FOREBAY_NCCL").filter(|path| !path.is_empty()) {
        return vec![named.into()];
    }
    let prefixes = ["VIRTUAL_ENV", "CONDA_PREFIX"].into_iter().filter_map(env::var_os);
    let pythons =
        prefixes.filter_map(|prefix| PathBuf::from(prefix).join("lib").read_dir().ok()).flatten().flatten();
    let wheels = pythons.map(|python| python.path().join("site-packages/nvidia/nccl/lib").join(FILE));
    [FILE.into()].into_iter().chain(wheels.filter(|path| path.is_file())).collect()
}

static API: LazyLock<Result<Api>> = LazyLock::new(|| {
    // SAFETY: these are the types in nccl.h since 2.7, and the library is never closed.
    unsafe {
        let found = candidates().into_iter().find_map(|path| Library::new(&path).ok());
        let missing =
            || Error::unavailable(format!("cannot load {FILE}; install NCCL, or name it in FOREBAY_NCCL"));
        let library = ManuallyDrop::new(found.ok_or_else(missing)?);
        Ok(Api {
            unique_id: function(&library, "ncclGetUniqueId")?,
            init: function(&library, "ncclCommInitRank")?,
            destroy: function(&library, "ncclCommDestroy")?,
            abort: function(&library, "ncclCommAbort")?,
            state: function(&library, "ncclCommGetAsyncError")?,
            group_start: function(&library, "ncclGroupStart")?,
            group_end: function(&library, "ncclGroupEnd")?,
            send: function(&library, "ncclSend")?,
            receive: function(&library, "ncclRecv")?,
            describe: function(&library, "ncclGetErrorString")?,
        })
    }
});

impl Api {
    fn check(&self, call: &str, status: c_int) -> Result<()> {
        if matches!(status, 0 | IN_PROGRESS) {
            return Ok(());
        }
        // SAFETY: NCCL has a static string for any status.
        let text = unsafe { CStr::from_ptr((self.describe)(status)) }.to_string_lossy();
        Err(Error::new(ErrorKind::Device, format!("{call} failed: {text}")))
    }

    /// Waits for `call` to take effect. With `NCCL_COMM_BLOCKING=0` it has only begun, and its stream is still empty.
    ///
    /// # Safety
    /// The communicator is live.
    unsafe fn settle(&self, call: &str, handle: usize) -> Result<()> {
        loop {
            let mut state = 0;
            // SAFETY: the caller's promise.
            self.check("ncclCommGetAsyncError", unsafe { (self.state)(handle, &mut state) })?;
            if state != IN_PROGRESS {
                return self.check(call, state);
            }
            std::thread::yield_now();
        }
    }
}

/// A message's peer, address and bytes.
pub(crate) type Transfer = (usize, Address, usize);

/// One communicator for all plans of the same ranks, so that their groups run in the order of the calls.
pub(crate) struct Nccl {
    api: &'static Api,
    context: Arc<CudaContext>,
    /// `None` once it has been aborted.
    handle: Mutex<Option<usize>>,
}

impl Nccl {
    /// Collective.
    pub(crate) fn connect(comm: &Comm, context: Option<&Arc<CudaContext>>) -> Result<Self> {
        let context = comm.agree(context.ok_or_else(|| Error::unavailable("NCCL needs a CUDA device")))?;
        let api = comm.agree(API.as_ref().map_err(Error::clone))?;
        let mut id = UniqueId([0; _]);
        // SAFETY: it writes one id.
        let status = if comm.rank == 0 { context.run(|| unsafe { (api.unique_id)(&mut id) }) } else { 0 };
        comm.agree(api.check("ncclGetUniqueId", status))?;
        let ids = comm.gather(&if comm.rank == 0 { id.0.to_vec() } else { Vec::new() })?;
        id.0.copy_from_slice(&ids[0]);

        let mut handle = 0;
        // SAFETY: all ranks make this call with one id, each with its device current.
        let status =
            context.run(|| unsafe { (api.init)(&mut handle, comm.size as c_int, id, comm.rank as c_int) });
        let begun = api.check("ncclCommInitRank", status);
        let nccl =
            Self { api, context: Arc::clone(context), handle: Mutex::new(begun.is_ok().then_some(handle)) };
        // SAFETY: the call gave a communicator.
        let settled = begun.and_then(|()| context.run(|| unsafe { api.settle("ncclCommInitRank", handle) }));
        comm.agree(settled).inspect_err(|_| nccl.abort())?;
        Ok(nccl)
    }

    /// Queues all of them as one group, so that none waits for another.
    ///
    /// # Safety
    /// The bytes are device memory that is ordered for these uses on `stream`, and each peer makes the matching call.
    pub(crate) unsafe fn exchange(
        &self,
        stream: NativeStream,
        sends: &[Transfer],
        receives: &[Transfer],
    ) -> Result<()> {
        let (api, handle) = (self.api, self.handle.lock());
        let handle = handle
            .ok_or_else(|| Error::new(ErrorKind::Device, "NCCL was shut down by an earlier failure"))?;
        // SAFETY: the caller's promise; a group that was started is always ended.
        self.context.run(|| unsafe {
            let queue = |name, call: SendOrReceive, transfers: &[Transfer]| {
                transfers.iter().try_for_each(|&(peer, address, bytes)| {
                    api.check(name, call(address.0, bytes, UINT8, peer as c_int, handle, stream.0))
                })
            };
            api.check("ncclGroupStart", (api.group_start)())?;
            let queued =
                queue("ncclSend", api.send, sends).and_then(|()| queue("ncclRecv", api.receive, receives));
            queued.and(api.check("ncclGroupEnd", (api.group_end)()))?;
            api.settle("ncclGroupEnd", handle)
        })
    }

    /// Stops kernels that wait for a rank that has failed.
    pub(crate) fn abort(&self) {
        self.end(self.api.abort);
    }

    fn end(&self, call: unsafe extern "C" fn(usize) -> c_int) {
        if let Some(handle) = self.handle.lock().take() {
            // SAFETY: the communicator is live, and nothing has its handle any more.
            self.context.run(|| unsafe { call(handle) });
        }
    }
}

impl Drop for Nccl {
    fn drop(&mut self) {
        self.end(if std::thread::panicking() { self.api.abort } else { self.api.destroy });
    }
}
