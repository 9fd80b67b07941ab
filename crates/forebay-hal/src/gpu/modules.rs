//! Users' modules and their kernels.

use std::ffi::{CStr, CString, c_int, c_void};

use smallvec::SmallVec;

use super::api::{self, Object, status};
use super::binary::declared_bytes;
use super::streams::native;
use super::table::{Status, output};
use super::{Gpu, Vendor};
use crate::{Address, Error, Result, StreamHandle};
use crate::{
    Compilation, Compiled, KernelHandle, KernelInfo, Kernels, LaunchShape, ModuleHandle, Parameters,
};

/// Makes a call that looks `name` up.
fn find<V: Vendor>(name: &str, call: impl FnOnce(&CStr) -> Status<V>) -> Result<bool> {
    match CString::new(name).map(|name| call(&name)) {
        Ok(answer) if answer.code != status::NOT_FOUND => answer.check().map(|()| true),
        _ => Ok(false),
    }
}

impl<V: Vendor> Gpu<V> {
    /// Lets launches of `function` have all the shared memory there is.
    ///
    /// # Safety
    /// The context is current, and `function` is live.
    unsafe fn prepare_kernel(&self, api: &V, function: Object) -> Result<KernelInfo> {
        // SAFETY: the caller's promise.
        unsafe {
            let of_device = |which| api.attribute(self.context.device, which);
            let extents = |x: u32| Ok::<_, Error>([of_device(x)?, of_device(x + 1)?, of_device(x + 2)?]);
            let of_kernel =
                |which: u32| output(|value| api.function_attribute(value, which, function)).map(|v| v as u32);
            let static_shared_bytes = of_kernel(api::FUNC_SHARED_SIZE_BYTES)?;
            let dynamic = of_device(V::ATTRIBUTES.most_shared_bytes)?.saturating_sub(static_shared_bytes);
            api.allow_dynamic_shared(function, dynamic)?;
            Ok(KernelInfo {
                registers: of_kernel(api::FUNC_NUM_REGS)?,
                local_bytes: of_kernel(api::FUNC_LOCAL_SIZE_BYTES)?,
                static_shared_bytes,
                most_dynamic_shared_bytes: dynamic,
                most_threads: of_kernel(api::FUNC_MAX_THREADS_PER_BLOCK)?,
                fixed_threads: None,
                most_block_extents: extents(V::ATTRIBUTES.most_block_x)?,
                most_grid_extents: extents(V::ATTRIBUTES.most_grid_x)?,
                threads_per_unit: of_device(V::ATTRIBUTES.threads_per_unit)?,
                parameter_bytes: api.parameter_bytes(function),
            })
        }
    }
}

// SAFETY: each method is the driver's call of the same meaning.
unsafe impl<V: Vendor> Kernels for Gpu<V> {
    fn compiler(&self) -> Result<String> {
        self.context.run(|api| api.compiler(self.context.device))
    }

    fn compile(&self, compilation: &Compilation) -> Result<Compiled> {
        self.context.run(|api| api.compile(self.context.device, compilation))
    }

    unsafe fn load_module(&self, binary: &[u8]) -> Result<ModuleHandle> {
        if declared_bytes(binary) > binary.len() as u64 {
            return Err(Error::failed("the binary", format!("it is cut off after {} bytes", binary.len())));
        }
        // The copy is aligned, ends PTX with a zero, and is as long as any magic number.
        let mut image = vec![0u64; binary.len() / 8 + 4];
        let mut log = [0u8; 8192];
        let options = [api::JIT_ERROR_LOG_BUFFER, api::JIT_ERROR_LOG_BUFFER_SIZE_BYTES];
        let mut values = [log.as_mut_ptr() as usize, log.len() - 1];
        // SAFETY: the image has room for the binary, which the caller vouches for, and the log has the stated size.
        let loaded = self.context.run_beside_captures(|api| unsafe {
            image.as_mut_ptr().cast::<u8>().copy_from_nonoverlapping(binary.as_ptr(), binary.len());
            output(|module| {
                api.load_module_with(module, image.as_ptr().cast(), 2, options.as_ptr(), values.as_mut_ptr())
            })
        });
        if let (Ok(module), true) = (&loaded, V::MODULES_BORROW_IMAGES) {
            self.images.lock().insert(*module, image);
        }
        loaded.map(|module| ModuleHandle(module as u64)).map_err(|error| {
            let log = CStr::from_bytes_until_nul(&log).unwrap_or_default().to_string_lossy();
            Error { message: format!("{}\n{log}", error.message).trim_end().to_owned(), ..error }
        })
    }

    unsafe fn unload_module(&self, module: ModuleHandle) -> Result<()> {
        // It is taken first, because a load on another thread may get this handle next.
        let image = self.images.lock().remove(&(module.0 as Object));
        // SAFETY: the caller passes a live module.
        self.context
            .run_beside_captures(|api| unsafe { api.unload_module(module.0 as Object) }.check())
            .inspect_err(|_| std::mem::forget(image))
    }

    unsafe fn kernel(&self, module: ModuleHandle, name: &str) -> Result<Option<(KernelHandle, KernelInfo)>> {
        // SAFETY: the caller passes a live module.
        self.context.run_beside_captures(|api| unsafe {
            let mut function = 0;
            let is_found = find(name, |name| api.function(&mut function, module.0 as Object, name.as_ptr()))?;
            is_found
                .then(|| Ok((KernelHandle(function as u64), self.prepare_kernel(api, function)?)))
                .transpose()
        })
    }

    unsafe fn variable(&self, module: ModuleHandle, name: &str) -> Result<Option<(Address, u64)>> {
        // SAFETY: the caller passes a live module.
        self.context.run_beside_captures(|api| unsafe {
            let (mut start, mut bytes) = (0, 0);
            let is_found =
                find(name, |name| api.variable(&mut start, &mut bytes, module.0 as Object, name.as_ptr()))?;
            Ok(is_found.then_some((Address(start), bytes as u64)))
        })
    }

    unsafe fn resident_blocks(&self, kernel: KernelHandle, threads: u32, shared_bytes: u32) -> Result<u32> {
        // SAFETY: the caller passes a live kernel.
        self.context.run(|api| unsafe {
            output(|blocks| {
                api.resident_blocks(blocks, kernel.0 as Object, threads as c_int, shared_bytes as usize)
            })
            .map(|blocks| blocks as u32)
        })
    }

    unsafe fn launch(
        &self,
        stream: StreamHandle,
        kernel: KernelHandle,
        shape: &LaunchShape,
        parameters: &Parameters,
    ) -> Result<()> {
        let mut values: SmallVec<*const c_void, 16> = SmallVec::new();
        for value in parameters.values() {
            values.push(value.as_ptr().cast());
        }
        // SAFETY: the caller vouches for the kernel and its arguments, which the driver copies.
        self.context.queue(native::<V>(stream), |api, stream| unsafe {
            api.launch_shaped(kernel.0 as Object, shape, stream, &values)
        })
    }
}
