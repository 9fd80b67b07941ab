//! Users' modules and their kernels.

use std::borrow::Cow;
use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;

use super::WebGpu;
use super::kernel::{Bound, Code, Kernel};
use super::memory::WORD;
use super::native::{MSL_MARK, Native};
use super::wgsl::{Binding, Entry, Wgsl, with_prelude};
use crate::{Address, Backend, Compilation, Compiled, Error, KernelHandle, KernelInfo, Kernels, Language};
use crate::{LaunchShape, MemoryKind, ModuleHandle, PRELUDE_NAME, Parameters, Result, StreamHandle};

struct Module {
    code: Code,
    entries: Vec<Entry>,
    constants: Arc<Constants>,
    kernels: Mutex<HashMap<String, Box<UserKernel>>>,
}

/// Each is a chunk.
type Constants = HashMap<String, (Address, u64)>;

pub(super) struct UserKernel {
    pub(super) kernel: Kernel,
    constants: Arc<Constants>,
    info: KernelInfo,
}

impl UserKernel {
    pub(super) fn constant(&self, gpu: &WebGpu, name: &str) -> Bound {
        let (chunk, bytes) = self.constants[name];
        Bound { place: gpu.place(chunk), bytes: bytes.next_multiple_of(WORD) }
    }
}

/// The one text that stands for a compilation. Neither language can include a file, so the headers are joined to it.
fn join(Compilation { main, headers, options }: &Compilation) -> Result<String, String> {
    let definitions = options.iter().map(|option| {
        let definition = option.strip_prefix("-D").and_then(|rest| rest.split_once('='));
        definition.ok_or_else(|| {
            format!("{}: WGSL and MSL take definitions, and no option such as {option}", main.name)
        })
    });
    let headers = headers
        .iter()
        .filter(|header| header.name != PRELUDE_NAME)
        .map(|header| format!("{}\n", header.text));
    if main.name.ends_with(".metal") {
        let macros = definitions.map(|found| found.map(|(name, value)| format!("#define {name} {value}\n")));
        let (macros, headers) = (macros.collect::<Result<String, _>>()?, String::from_iter(headers));
        return Ok(format!("{MSL_MARK}{macros}{headers}#line 1 {:?}\n{}", main.name, main.text));
    }
    let constants = definitions.map(|found| found.map(|(name, value)| format!("const {name} = {value};\n")));
    Ok(format!("{}\n{}{}", main.text, constants.collect::<Result<String, _>>()?, String::from_iter(headers)))
}

impl WebGpu {
    /// The code, its entry points and its constants. An error of kind `Failed` is the compiler's message, which
    /// calls the code `name`.
    fn translate(&self, name: &str, binary: &[u8]) -> Result<(Code, Vec<Entry>, Vec<Binding>)> {
        const CALL: &str = "compile";
        if let Some(native) = Native::recognise(binary) {
            return native
                .check(&self.queue.device)
                .map(|()| (Code::Native(Arc::new(native)), Vec::new(), Vec::new()));
        }
        let text = str::from_utf8(binary)
            .map_err(|_| Error::failed(CALL, "it is not WGSL, SPIR-V or a metallib"))?;
        let Wgsl { module, entries, constants } =
            Wgsl::parse(name, &with_prelude(text)).map_err(|log| Error::failed(CALL, log))?;
        let descriptor = wgpu::ShaderModuleDescriptor {
            label: Some(name),
            source: wgpu::ShaderSource::Naga(Cow::Owned(module)),
        };
        let module = self.queue.device.make(CALL, |device| device.create_shader_module(descriptor))?;
        Ok((Code::Checked(module), entries, constants))
    }

    /// # Safety
    /// Their work has completed.
    unsafe fn free_constants(&self, constants: &Constants) -> Result<()> {
        // SAFETY: the caller's promise.
        constants
            .values()
            .map(|&(chunk, bytes)| unsafe { self.free(MemoryKind::Device, chunk, bytes) })
            .fold(Ok(()), Result::and)
    }

    fn describe_kernel(&self, entry: &Entry) -> Result<KernelInfo> {
        let limits = &self.queue.device.limits;
        let (threads_per_unit, most_blocks) =
            (limits.max_compute_invocations_per_workgroup, limits.max_compute_workgroups_per_dimension);
        let most_extents = [
            limits.max_compute_workgroup_size_x,
            limits.max_compute_workgroup_size_y,
            limits.max_compute_workgroup_size_z,
        ];
        let fixed_threads =
            if let [Some(x), Some(y), Some(z)] = entry.threads { Some([x, y, z]) } else { None };
        let fixed_count =
            entry.threads.iter().flatten().fold(1, |count: u32, &extent| count.saturating_mul(extent));
        let spare_bytes = limits.max_compute_workgroup_storage_size.checked_sub(entry.shared_bytes);
        let Some(most_dynamic_shared_bytes) = spare_bytes.filter(|_| fixed_count <= threads_per_unit) else {
            let most = format!(
                "{threads_per_unit} threads and {} shared bytes",
                limits.max_compute_workgroup_storage_size
            );
            return Err(Error::failed("the kernel", format!("a block of this device has at most {most}")));
        };
        Ok(KernelInfo {
            registers: 0,
            local_bytes: 0,
            static_shared_bytes: entry.shared_bytes,
            most_dynamic_shared_bytes,
            most_threads: if fixed_threads.is_some() { fixed_count } else { threads_per_unit },
            fixed_threads,
            most_block_extents: [0, 1, 2].map(|axis| entry.threads[axis].unwrap_or(most_extents[axis])),
            most_grid_extents: [
                if entry.follows_grid() { i32::MAX as u32 } else { most_blocks },
                most_blocks,
                most_blocks,
            ],
            threads_per_unit,
            parameter_bytes: None,
        })
    }
}

/// # Safety
/// `handle` is live for `'a`.
unsafe fn module<'a>(handle: ModuleHandle) -> &'a Module {
    // SAFETY: `load_module` made the handle from a box that only `unload_module` frees.
    unsafe { &*(handle.0 as *const Module) }
}

/// # Safety
/// `handle` is live for `'a`.
unsafe fn user_kernel<'a>(handle: KernelHandle) -> &'a UserKernel {
    // SAFETY: it points into a box of its module.
    unsafe { &*(handle.0 as *const UserKernel) }
}

// SAFETY: each launch is a step of its stream, between the copies that it needs.
unsafe impl Kernels for WebGpu {
    fn language(&self) -> Language {
        Language::Wgsl
    }

    fn largest_argument(&self) -> u64 {
        self.queue.device.limits.max_storage_buffer_binding_size / WORD * WORD
    }

    fn compiler(&self) -> Result<String> {
        Ok(format!("naga for {} on {}", self.properties.model, self.properties.driver))
    }

    /// Its output is the checked text, because a pipeline is made only when a launch's shape is known.
    fn compile(&self, compilation: &Compilation) -> Result<Compiled> {
        let refused = |log| Ok(Compiled { binary: None, log });
        match join(compilation)
            .map(|text| self.translate(&compilation.main.name, text.as_bytes()).map(|_| text))
        {
            Ok(Ok(text)) => Ok(Compiled { binary: Some(text.into_bytes()), log: String::new() }),
            Ok(Err(Error { kind: crate::ErrorKind::Failed, message: log, .. })) | Err(log) => refused(log),
            Ok(Err(error)) => Err(error),
        }
    }

    unsafe fn load_module(&self, binary: &[u8]) -> Result<ModuleHandle> {
        let ((code, entries, declared), mut constants) =
            (self.translate("the module", binary)?, Constants::new());
        for Binding { name, bytes, .. } in declared {
            let chunk = self.allocate(MemoryKind::Device, None, bytes);
            // SAFETY: nothing has used them.
            let chunk = chunk.inspect_err(|_| _ = unsafe { self.free_constants(&constants) })?;
            constants.insert(name, (chunk, bytes));
        }
        let module = Module { code, entries, constants: Arc::new(constants), kernels: Mutex::default() };
        Ok(ModuleHandle(Box::into_raw(Box::new(module)) as u64))
    }

    unsafe fn unload_module(&self, module: ModuleHandle) -> Result<()> {
        // SAFETY: the handle is the box from `load_module`, given back once, and its work has completed.
        unsafe { self.free_constants(&Box::from_raw(module.0 as *mut Module).constants) }
    }

    unsafe fn kernel(&self, handle: ModuleHandle, name: &str) -> Result<Option<(KernelHandle, KernelInfo)>> {
        // SAFETY: the caller passes a live module.
        let Module { code, entries, constants, kernels } = unsafe { module(handle) };
        let mut kernels = kernels.lock();
        if !kernels.contains_key(name) {
            let found = match code {
                Code::Native(native) => native.entry(name)?,
                _ => entries.iter().find(|entry| entry.name == name).map(|entry| (entry.clone(), None)),
            };
            let Some((entry, trial)) = found else { return Ok(None) };
            let (info, kernel) = (self.describe_kernel(&entry)?, Kernel::new(code.clone(), entry));
            trial.map(|shape| kernel.pipeline(&self.queue.device, &shape, &[])).transpose()?;
            kernels.insert(
                name.to_owned(),
                Box::new(UserKernel { kernel, constants: Arc::clone(constants), info }),
            );
        }
        Ok(Some((KernelHandle(&raw const *kernels[name] as u64), kernels[name].info.clone())))
    }

    unsafe fn variable(&self, handle: ModuleHandle, name: &str) -> Result<Option<(Address, u64)>> {
        // SAFETY: the caller passes a live module.
        match unsafe { module(handle) } {
            Module { code: Code::Native(_), .. } => {
                Err(Error::unsupported("find a constant", "native code has none; pass a buffer"))
            }
            Module { constants, .. } => Ok(constants.get(name).copied()),
        }
    }

    unsafe fn resident_blocks(&self, kernel: KernelHandle, threads: u32, shared_bytes: u32) -> Result<u32> {
        // SAFETY: the caller passes a live kernel.
        Ok(unsafe { user_kernel(kernel) }.info.estimate_resident_blocks(threads, shared_bytes))
    }

    unsafe fn launch(
        &self,
        stream: StreamHandle,
        kernel: KernelHandle,
        shape: &LaunchShape,
        parameters: &Parameters,
    ) -> Result<()> {
        // SAFETY: the caller vouches for the stream, the kernel, its arguments and their memory.
        unsafe { self.on(stream, |operation| operation.launch_with(user_kernel(kernel), shape, parameters)) }
            .map(drop)
    }
}
