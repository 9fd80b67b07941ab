use std::collections::HashSet;
use std::fmt::{self, Display};
use std::sync::Arc;

use forebay_hal::{Kernels, Language, ModuleHandle};
use parking_lot::Mutex;

use super::{KernelSource, cache};
use crate::context::Context;
use crate::driver::{Driver, log_failure};
use crate::order::Stamps;
use crate::{Device, Error, Result};

/// Kernels that are loaded on a device. Clones are the same module.
///
/// It stays loaded until its last kernel, constant and graph are gone. Whichever goes last waits for the work
/// that is then queued on the device.
#[derive(Clone)]
pub struct Module(pub(super) Arc<Loaded>);

pub(super) struct Loaded {
    pub(super) context: Arc<Context>,
    pub(super) handle: ModuleHandle,
    pub(super) name: String,
    log: String,
    /// The names of the constants that have a [`Constant`](super::Constant) now.
    pub(super) lent: Mutex<HashSet<String>>,
}

impl Driver {
    #[inline]
    pub(super) fn call_kernels<T>(
        &self,
        operation: impl Display,
        call: impl FnOnce(&dyn Kernels) -> forebay_hal::Result<T>,
    ) -> Result<T> {
        self.call(operation, |backend| call(kernels_of(backend)?))
    }
}

#[inline]
pub(super) fn kernels_of(backend: &dyn forebay_hal::Backend) -> forebay_hal::Result<&dyn Kernels> {
    let reason = "it runs no compiled kernels; give closures to `Stream::run`";
    backend.kernels().ok_or_else(|| forebay_hal::Error::unsupported("kernels", reason))
}

impl Device {
    /// Whether it can have a [`Module`]. The host cannot, and runs closures instead.
    pub fn runs_compiled_kernels(&self) -> bool {
        self.backend().kernels().is_some()
    }

    /// What [`Module::compile`] takes here. `None` if it runs no compiled kernels.
    pub fn kernel_language(&self) -> Option<Language> {
        self.backend().kernels().map(Kernels::language)
    }
}

impl Module {
    /// Compiles for `device` and loads the result, which is cached on disk. CUDA needs NVRTC for this.
    pub fn compile(device: &Device, source: &KernelSource) -> Result<Self> {
        let (driver, name) = (&device.context.driver, &source.0.main.name);
        let compiler = driver.call_kernels(format_args!("compile {name}"), |kernels| kernels.compiler())?;
        let compile =
            || driver.call_kernels(format_args!("compile {name}"), |kernels| kernels.compile(&source.0));
        let compiled = match cache::folder().filter(|_| source.is_self_contained()) {
            Some(folder) => cache::get_or_compile(&folder, &compiler, &source.0, compile),
            None => compile(),
        }?;
        let log = compiled.log.trim_end().to_owned();
        match compiled.binary {
            // SAFETY: it is a compiler's whole output.
            Some(binary) => unsafe { Self::load_with_log(device, name, &binary, log) },
            None => Err(Error::Compile { name: name.clone(), log }),
        }
    }

    /// Loads what a compiler made ahead of time: PTX, a cubin or a fatbin on CUDA, a code object on HIP, a metallib
    /// on Metal, SPIR-V on Vulkan. Errors call it `name`.
    ///
    /// # Safety
    /// `binary` is a compiler's output, or the start of that. The driver trusts the sizes inside it.
    pub unsafe fn load(device: &Device, name: &str, binary: &[u8]) -> Result<Self> {
        // SAFETY: the caller's promise.
        unsafe { Self::load_with_log(device, name, binary, String::new()) }
    }

    /// # Safety
    /// As [`load`](Self::load).
    unsafe fn load_with_log(device: &Device, name: &str, binary: &[u8], log: String) -> Result<Self> {
        let context = Arc::clone(&device.context);
        let handle = context.making_room(|| {
            // SAFETY: the caller's promise.
            context.driver.call_behind_all_work(format_args!("load {name}"), |backend| unsafe {
                kernels_of(backend)?.load_module(binary)
            })
        })?;
        Ok(Self(Arc::new(Loaded { context, handle, name: name.to_owned(), log, lent: Mutex::default() })))
    }

    /// The compiler's warnings.
    pub fn log(&self) -> &str {
        &self.0.log
    }
}

impl Context {
    /// Covers all that is queued so far.
    pub(super) fn all_work(&self) -> Stamps {
        self.timelines().map(|timeline| timeline.stamp(timeline.queued())).collect()
    }
}

impl Drop for Loaded {
    fn drop(&mut self) {
        let (context, handle) = (Arc::clone(&self.context), self.handle);
        self.context.driver.dispose(move || {
            // Launches leave no stamp on their module, which would cost each of them a lock.
            let waited = context.synchronize(&context.all_work()).or_else(|error| match error {
                // A wait for the device would spoil that capture, so the module stays.
                Error::Capturing { .. } => Err(error),
                _ => context.synchronize_device(),
            });
            log_failure(waited.and_then(|()| {
                // SAFETY: nothing else has the module, and its launches have completed.
                context
                    .driver
                    .call_kernels("unload a module", |kernels| unsafe { kernels.unload_module(handle) })
            }));
        });
    }
}

impl fmt::Debug for Module {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Module({:?} on {})", self.0.name, self.0.context.driver.name)
    }
}
