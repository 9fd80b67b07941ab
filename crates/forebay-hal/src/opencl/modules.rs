//! Users' modules and their kernels.

use std::collections::HashMap;
use std::sync::Arc;

use cl3::{device, kernel};
use parking_lot::Mutex;

use super::OpenCl;
use super::api::{Called, Object};
use super::memory::{Base, Place};
use super::operation::Operation;
use super::program::{Argument, Kernel};
use crate::{Address, Backend, Error, Memory, MemoryKind, Passing, Result, StreamHandle};
use crate::{
    Compilation, Compiled, KernelHandle, KernelInfo, Kernels, LaunchShape, ModuleHandle, Parameters,
};

struct Module {
    program: Object,
    kernels: Mutex<HashMap<String, Box<UserKernel>>>,
    /// OpenCL 1.2 has no variables that the host can set, so each constant is a chunk.
    constants: Mutex<HashMap<String, (Address, u64)>>,
}

struct UserKernel {
    kernel: Kernel,
    /// The same, for launches that reach memory without an argument. A kernel keeps its list of that memory beyond
    /// the memory's life, and many drivers refuse an empty list.
    indirect_kernel: Kernel,
    parameters: usize,
    info: KernelInfo,
}

impl OpenCl {
    fn describe_kernel(&self, kernel: Kernel, indirect_kernel: Kernel) -> Result<UserKernel> {
        let of_kernel = |what| {
            kernel::get_kernel_work_group_info(kernel.object.raw, self.id.0, what)
                .of("clGetKernelWorkGroupInfo")
        };
        let small = |value: u64| u32::try_from(value).unwrap_or(u32::MAX);
        let (extents, static_shared_bytes) = (
            self.id.info(device::CL_DEVICE_MAX_WORK_ITEM_SIZES)?.to_vec_size(),
            small(of_kernel(kernel::CL_KERNEL_LOCAL_MEM_SIZE)?.to_ulong()),
        );
        let fixed_threads = match of_kernel(kernel::CL_KERNEL_COMPILE_WORK_GROUP_SIZE)?.to_vec_size()[..] {
            [x, y, z] if x > 0 => Some([x, y, z].map(|extent| small(extent as u64))),
            _ => None,
        };
        let most_threads = small(of_kernel(kernel::CL_KERNEL_WORK_GROUP_SIZE)?.to_size() as u64);
        let info = KernelInfo {
            registers: 0,
            local_bytes: small(of_kernel(kernel::CL_KERNEL_PRIVATE_MEM_SIZE)?.to_ulong()),
            static_shared_bytes,
            // A driver may put the dynamic part at any alignment up to that of `long16`.
            most_dynamic_shared_bytes: small(self.id.info(device::CL_DEVICE_LOCAL_MEM_SIZE)?.to_ulong())
                .saturating_sub(static_shared_bytes.next_multiple_of(128)),
            most_threads: fixed_threads.map_or(most_threads, |fixed| fixed.iter().product()),
            fixed_threads,
            most_block_extents: fixed_threads
                .unwrap_or([0, 1, 2].map(|axis| extents.get(axis).map_or(1, |&extent| small(extent as u64)))),
            most_grid_extents: [i32::MAX as u32; 3],
            threads_per_unit: small(self.id.info(device::CL_DEVICE_MAX_WORK_GROUP_SIZE)?.to_size() as u64),
            parameter_bytes: None,
        };
        let parameters = kernel::get_kernel_info(kernel.object.raw, kernel::CL_KERNEL_NUM_ARGS)
            .of("clGetKernelInfo")?
            .to_uint() as usize;
        Ok(UserKernel { kernel, indirect_kernel, parameters, info })
    }

    /// Runs the kernel with which `FB_CONSTANT` tells its size.
    fn size_of_constant(&self, teller: &Kernel) -> Result<u64> {
        let mut operation = Operation::new(self, &self.idle);
        let (near, far) = (operation.scratch_on_device(8)?, operation.scratch_on_host(8)?);
        let shape = LaunchShape { blocks: [1; 3], threads: [1; 3], shared_bytes: 0 };
        // SAFETY: the kernel writes eight bytes, which are read once they have arrived.
        unsafe {
            teller.launch(&self.idle, &shape, &[Argument::Memory(near.base)], &[])?;
            operation.copy(Place::on_host(far), near, 8)?;
            self.idle.end()?.wait().map(|()| *(far.0 as *const u64))
        }
    }
}

impl Operation<'_> {
    /// What to pass for `bytes` at `place`. `None` if a kernel can have only a copy of them.
    fn bind(&mut self, place: Place, bytes: u64) -> Result<Option<Base>> {
        Ok(match place.base {
            Base::Shared(_) => Some(Base::Shared(place.pointer() as usize)),
            Base::Buffer(buffer) if place.offset.is_multiple_of(self.device.binding_alignment) => {
                // SAFETY: the region lies in the buffer, and is aligned as the device asks.
                let part = unsafe { self.device.parts.of(buffer, place.offset, bytes) }?;
                part.inspect(|part| self.keep(Arc::clone(part))).map(|part| Base::Buffer(part.raw as usize))
            }
            _ => None,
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

// SAFETY: each launch is a command of the stream's queue, between the copies that it needs.
unsafe impl Kernels for OpenCl {
    fn compiler(&self) -> Result<String> {
        Ok(format!("{} for {}", self.properties.driver, self.properties.model))
    }

    fn compile(&self, compilation: &Compilation) -> Result<Compiled> {
        let (program, log) = self.build(compilation)?;
        let binaries = |program: Object| {
            cl3::program::get_program_info(program.raw, cl3::program::CL_PROGRAM_BINARIES)
                .of("clGetProgramInfo")
        };
        Ok(Compiled {
            binary: program.map(binaries).transpose()?.map(|all| all.to_vec_vec_uchar().concat()),
            log,
        })
    }

    unsafe fn load_module(&self, binary: &[u8]) -> Result<ModuleHandle> {
        // SAFETY: the caller's promise.
        let program = unsafe { self.load(binary) }?;
        let module = Module { program, kernels: Mutex::default(), constants: Mutex::default() };
        Ok(ModuleHandle(Box::into_raw(Box::new(module)) as u64))
    }

    unsafe fn unload_module(&self, module: ModuleHandle) -> Result<()> {
        // SAFETY: the handle is the box from `load_module`, given back once, and its work has completed.
        unsafe {
            let constants = Box::from_raw(module.0 as *mut Module).constants.into_inner();
            constants
                .into_values()
                .map(|(chunk, bytes)| self.free(MemoryKind::Device, chunk, bytes))
                .fold(Ok(()), Result::and)
        }
    }

    unsafe fn kernel(&self, handle: ModuleHandle, name: &str) -> Result<Option<(KernelHandle, KernelInfo)>> {
        // SAFETY: the caller passes a live module.
        let Module { program, kernels, .. } = unsafe { module(handle) };
        let mut kernels = kernels.lock();
        if !kernels.contains_key(name) {
            let found = Kernel::find(program, name)?.zip(Kernel::find(program, name)?);
            let Some((kernel, indirect_kernel)) = found else { return Ok(None) };
            kernels.insert(name.to_owned(), Box::new(self.describe_kernel(kernel, indirect_kernel)?));
        }
        Ok(Some((KernelHandle(&raw const *kernels[name] as u64), kernels[name].info.clone())))
    }

    unsafe fn variable(&self, handle: ModuleHandle, name: &str) -> Result<Option<(Address, u64)>> {
        // SAFETY: the caller passes a live module.
        let Module { program, constants, .. } = unsafe { module(handle) };
        let mut constants = constants.lock();
        if !constants.contains_key(name) {
            let Some(teller) = Kernel::find(program, &format!("fb_size_of_{name}"))? else { return Ok(None) };
            let bytes = self.size_of_constant(&teller)?;
            constants.insert(name.to_owned(), (self.allocate_on_device(bytes)?, bytes));
        }
        Ok(constants.get(name).copied())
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
        // SAFETY: the caller vouches for the kernel, its arguments and their memory.
        self.on(stream, |operation| unsafe {
            let UserKernel { kernel, indirect_kernel, parameters: wanted, .. } = user_kernel(kernel);
            let unpassed = |passing| {
                parameters.unpassed().iter().copied().filter(move |memory| memory.passing == passing)
            };
            let constants = unpassed(Passing::Constant).map(|memory| (&[][..], Some(memory)));
            let given = parameters.sizes().len() + constants.clone().count();
            if *wanted != given && (*wanted != given + 1 || shape.shared_bytes == 0) {
                return Err(Error::failed(
                    "the kernel",
                    format!("it has {wanted} parameters, and was given {given}"),
                ));
            }
            let read = parameters.passed().filter_map(|(_, memory)| memory.filter(|memory| memory.bytes > 0));
            operation.prepare_to_read(read.map(|memory| memory.start))?;
            let (mut arguments, mut indirect, mut to_copy_back) = (Vec::new(), Vec::new(), Vec::new());
            for (value, memory) in parameters.passed().chain(constants) {
                arguments.push(match memory {
                    None => Argument::Value(value),
                    Some(Memory { bytes: 0, .. }) => Argument::Memory(Base::Host),
                    Some(Memory { start, bytes, passing }) => {
                        let far = self.chunks.place(start);
                        Argument::Memory(operation.bind(far, bytes)?.map_or_else(
                            || {
                                let near = operation.bring(far, bytes)?;
                                to_copy_back.extend(
                                    matches!(passing, Passing::Written | Passing::Log)
                                        .then_some((far, near, bytes)),
                                );
                                Ok(near.base)
                            },
                            Ok::<_, Error>,
                        )?)
                    }
                });
            }
            for memory in unpassed(Passing::Indirect).filter(|memory| memory.bytes > 0) {
                let place @ Place { base: Base::Shared(_), .. } = self.chunks.place(memory.start) else {
                    return Err(Error::unsupported(
                        "the kernel",
                        "it can follow addresses only into shared virtual memory",
                    ));
                };
                indirect.push(place.pointer());
            }
            arguments.extend((*wanted > given).then_some(Argument::Local(shape.shared_bytes)));
            let kernel = if indirect.is_empty() { kernel } else { indirect_kernel };
            kernel.launch(operation.queue, shape, &arguments, &indirect)?;
            to_copy_back.into_iter().try_for_each(|(far, near, bytes)| operation.copy(far, near, bytes))
        })
    }
}
