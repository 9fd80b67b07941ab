//! NCCL and a GPU-aware MPI work in the thread's current context, which Forebay otherwise leaves alone.

use std::ffi::c_int;

use forebay::Device;
use libloading::os::unix::Library;

use crate::{Error, ErrorKind, Result};

/// A device's primary context, which the device keeps alive.
pub(crate) struct CudaContext {
    handle: usize,
    push: unsafe extern "C" fn(usize) -> c_int,
    pop: unsafe extern "C" fn(*mut usize) -> c_int,
    _device: Device,
    _driver: Library,
}

/// # Safety
/// `F` is the function's type, and it is called only while the library is open.
pub(super) unsafe fn function<F: Copy>(library: &Library, name: &str) -> Result<F> {
    // SAFETY: the caller's promise.
    unsafe { library.get::<F>(name) }
        .map(|found| *found)
        .map_err(|_| Error::unavailable(format!("{name} is missing")))
}

fn check(call: &str, status: c_int) -> Result<()> {
    if status == 0 {
        Ok(())
    } else {
        Err(Error::new(ErrorKind::Device, format!("{call} gave error {status}")))
    }
}

impl CudaContext {
    /// `None` for a device of another back end.
    pub(crate) fn of(device: &Device) -> Result<Option<Self>> {
        let Some(Ok(ordinal)) = device.name().strip_prefix("cuda:").map(str::parse::<c_int>) else {
            return Ok(None);
        };
        // SAFETY: the driver is loaded already, and these are the types in cuda.h.
        unsafe {
            let driver = Library::new("libcuda.so.1").map_err(Error::unavailable)?;
            let get: unsafe extern "C" fn(*mut c_int, c_int) -> c_int = function(&driver, "cuDeviceGet")?;
            let retain: unsafe extern "C" fn(*mut usize, c_int) -> c_int =
                function(&driver, "cuDevicePrimaryCtxRetain")?;
            let release: unsafe extern "C" fn(c_int) -> c_int =
                function(&driver, "cuDevicePrimaryCtxRelease_v2")?;
            let (push, pop) =
                (function(&driver, "cuCtxPushCurrent_v2")?, function(&driver, "cuCtxPopCurrent_v2")?);
            let (mut number, mut handle) = (0, 0);
            check("cuDeviceGet", get(&mut number, ordinal))?;
            check("cuDevicePrimaryCtxRetain", retain(&mut handle, number))?;
            check("cuDevicePrimaryCtxRelease", release(number))?;
            Ok(Some(Self { handle, push, pop, _device: device.clone(), _driver: driver }))
        }
    }

    /// Runs `calls` with the context current. They run even if it cannot be, since other ranks wait for them.
    pub(crate) fn run<R>(&self, calls: impl FnOnce() -> R) -> R {
        // SAFETY: the context is alive.
        let is_pushed = unsafe { (self.push)(self.handle) } == 0;
        let result = calls();
        if is_pushed {
            // SAFETY: it undoes the push.
            unsafe { (self.pop)(&mut 0) };
        }
        result
    }

    /// Whether MPI says that it takes this device's pointers. Open MPI and MPICH have this extension.
    pub(crate) fn is_known_to_mpi(&self) -> bool {
        // SAFETY: that is the extension's type, and MPI stays loaded.
        unsafe {
            function::<unsafe extern "C" fn() -> c_int>(&Library::this(), "MPIX_Query_cuda_support")
                .is_ok_and(|query| self.run(|| query()) == 1)
        }
    }
}
