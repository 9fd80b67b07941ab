//! Users' modules and their kernels.

use std::ffi::{CStr, CString, c_int, c_void};

use smallvec::SmallVec;

use super::api::{self, Api, Object, attribute, output, status};
use super::streams::native;
use super::{Cuda, Nvrtc};
use crate::{Address, Error, Result, StreamHandle};
use crate::{
    Compilation, Compiled, KernelHandle, KernelInfo, Kernels, LaunchShape, ModuleHandle, Parameters,
};

/// The size that a cubin or fatbin says that it has. The driver takes no length, and trusts this one.
fn declared_bytes(binary: &[u8]) -> u64 {
    let field = |at: usize, width: usize| {
        let Some(bytes) = binary.get(at..at + width) else { return u64::from(u32::MAX) };
        bytes.iter().rfold(0, |value, &byte| value << 8 | u64::from(byte))
    };
    let table_end = |start, entry, count| field(start, 8).saturating_add(field(entry, 2) * field(count, 2));
    match binary {
        [0x7F, b'E', b'L', b'F', ..] => table_end(32, 54, 56).max(table_end(40, 58, 60)),
        [0x50, 0xED, 0x55, 0xBA, ..] => field(6, 2).saturating_add(field(8, 8)),
        _ => 0,
    }
}

/// Makes a call that looks `name` up.
fn find(name: &str, call: impl FnOnce(&CStr) -> api::Status) -> Result<bool> {
    match CString::new(name).map(|name| call(&name)) {
        Ok(answer) if answer.code != status::NOT_FOUND => answer.check().map(|()| true),
        _ => Ok(false),
    }
}

impl Cuda {
    /// Lets launches of `function` have all the shared memory there is, which is not the default.
    ///
    /// # Safety
    /// The context is current, and `function` is live.
    unsafe fn prepare_kernel(&self, api: &Api, function: Object) -> Result<KernelInfo> {
        // SAFETY: the caller's promise.
        unsafe {
            let of_device = |which: u32| {
                output(|value| api.device_attribute(value, which, self.context.device)).map(|v| v as u32)
            };
            let extents = |x: u32| Ok::<_, Error>([of_device(x)?, of_device(x + 1)?, of_device(x + 2)?]);
            let of_kernel =
                |which: u32| output(|value| api.function_attribute(value, which, function)).map(|v| v as u32);
            let static_shared_bytes = of_kernel(api::FUNC_SHARED_SIZE_BYTES)?;
            let dynamic =
                of_device(attribute::MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)?.saturating_sub(static_shared_bytes);
            api.set_function_attribute(function, api::FUNC_MAX_DYNAMIC_SHARED_SIZE_BYTES, dynamic as c_int)
                .check()?;
            Ok(KernelInfo {
                registers: of_kernel(api::FUNC_NUM_REGS)?,
                local_bytes: of_kernel(api::FUNC_LOCAL_SIZE_BYTES)?,
                static_shared_bytes,
                most_dynamic_shared_bytes: dynamic,
                most_threads: of_kernel(api::FUNC_MAX_THREADS_PER_BLOCK)?,
                most_block_extents: extents(attribute::MAX_BLOCK_DIM_X)?,
                most_grid_extents: extents(attribute::MAX_GRID_DIM_X)?,
                threads_per_unit: of_device(attribute::MAX_THREADS_PER_MULTIPROCESSOR)?,
                parameter_bytes: api.parameter_bytes(function),
            })
        }
    }

    fn nvrtc(&self) -> Result<(&Nvrtc, u32)> {
        // SAFETY: the device came from the driver.
        self.context.run(|api| unsafe {
            let capability = |which| output(|value| api.device_attribute(value, which, self.context.device));
            let architecture = capability(attribute::COMPUTE_CAPABILITY_MAJOR)? * 10
                + capability(attribute::COMPUTE_CAPABILITY_MINOR)?;
            let driver = output(|version| api.driver_version(version))? as u32 / 1000;
            Ok((
                self.nvrtc.get_or_init(|| Nvrtc::find(driver)).as_ref().map_err(Error::clone)?,
                architecture as u32,
            ))
        })
    }
}

// SAFETY: each method is the driver's call of the same meaning.
unsafe impl Kernels for Cuda {
    fn compiler(&self) -> Result<String> {
        self.nvrtc().map(|(nvrtc, architecture)| format!("{nvrtc} for sm_{architecture}"))
    }

    fn compile(&self, compilation: &Compilation) -> Result<Compiled> {
        self.nvrtc().and_then(|(nvrtc, architecture)| nvrtc.compile(compilation, architecture))
    }

    unsafe fn load_module(&self, binary: &[u8]) -> Result<ModuleHandle> {
        if declared_bytes(binary) > binary.len() as u64 {
            return Err(Error::failed("the binary", format!("it is cut off after {} bytes", binary.len())));
        }
        // The copy is aligned, and ends PTX with a zero.
        let mut image = vec![0u64; binary.len() / 8 + 1];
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
        loaded.map(|module| ModuleHandle(module as u64)).map_err(|error| {
            let log = CStr::from_bytes_until_nul(&log).unwrap_or_default().to_string_lossy();
            Error { message: format!("{}\n{log}", error.message).trim_end().to_owned(), ..error }
        })
    }

    unsafe fn unload_module(&self, module: ModuleHandle) -> Result<()> {
        // SAFETY: the caller passes a live module.
        self.context.run_beside_captures(|api| unsafe { api.unload_module(module.0 as Object) }.check())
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
        let mut values: SmallVec<[*const c_void; 16]> = SmallVec::new();
        for (_, value) in parameters.iter() {
            values.push(value.as_ptr().cast());
        }
        // SAFETY: the caller vouches for the kernel and its arguments, which the driver copies.
        self.context.queue(native(stream), |api, stream| unsafe {
            api.launch_shaped(kernel.0 as Object, shape, stream, &values)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::declared_bytes;

    #[test]
    fn every_cut_of_a_binary_declares_more_than_it_has() {
        let mut cubin = [b"\x7fELF".as_slice(), &[0; 252]].concat();
        (cubin[40], cubin[58], cubin[60]) = (128, 64, 2);
        let mut fatbin = [[0x50, 0xED, 0x55, 0xBA].as_slice(), &[0; 252]].concat();
        (fatbin[6], fatbin[8]) = (16, 240);
        for binary in [cubin, fatbin] {
            assert_eq!(declared_bytes(&binary), 256);
            assert!((4..256).all(|len| declared_bytes(&binary[..len]) > len as u64));
        }
    }
}
