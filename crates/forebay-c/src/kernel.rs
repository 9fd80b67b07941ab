//! Modules, their kernels and constants, and error logs.

use std::ffi::{c_char, c_void};
use std::mem::MaybeUninit;

use forebay::{Constant, ErrorLog, Kernel, KernelSource, Module, Stream};

use crate::device::{self, OpenDevice};
use crate::handle::{self, get, get_mut};
use crate::status::{Result, forebay_status, guard};
use crate::values::{Text, array, put, put_text, required};

/// A `forebay_constant`.
pub struct ByteConstant(pub(crate) Constant<u8>);

/// A text that a compiler reads.
#[repr(C)]
pub struct forebay_source_file {
    /// What messages and #include lines call it.
    pub name: Text,
    /// Its contents.
    pub text: Text,
}

/// Kernels as text. They may include forebay_kernel.h.
#[repr(C)]
pub struct forebay_source {
    /// The file to compile.
    pub main: forebay_source_file,
    /// More files that it may include.
    pub headers: *const forebay_source_file,
    /// How many.
    pub header_count: usize,
    /// The compiler's own, such as "-DSIZE=4".
    pub options: *mut Text,
    /// How many.
    pub option_count: usize,
}

/// What a kernel needs, and how it can be launched.
#[repr(C)]
pub struct forebay_kernel_info {
    /// Of each thread, or zero if the driver does not tell.
    pub registers: u32,
    /// Bytes of each thread's stack and spills.
    pub local_bytes: u32,
    /// Bytes of shared memory that each block declares.
    pub static_shared_bytes: u32,
    /// The most that a launch can add to those.
    pub most_dynamic_shared_bytes: u32,
    /// The most threads in a block.
    pub most_threads: u32,
    /// The block size that keeps the most threads resident.
    pub best_threads: u32,
    /// How many such blocks the device runs at once.
    pub resident_blocks: u32,
}

impl forebay_source {
    fn translate(&self) -> Result<KernelSource> {
        // SAFETY: the caller's promise.
        let (headers, options) = unsafe {
            (
                array(self.headers, self.header_count, "the headers")?,
                array(self.options, self.option_count, "the options")?,
            )
        };
        let mut source = KernelSource::new(self.main.name.get("the name")?, self.main.text.get("the text")?);
        for header in headers {
            source = source.header(header.name.get("a header's name")?, header.text.get("a header's text")?);
        }
        options.iter().try_fold(source, |source, option| Ok(source.option(option.get("an option")?)))
    }
}

/// Compiles for the device and loads the result, which is cached on disk. The host runs no compiled kernels.
#[unsafe(no_mangle)]
pub extern "C" fn forebay_module_compile(
    device: *mut OpenDevice,
    source: Option<&forebay_source>,
    module: Option<&mut MaybeUninit<*mut Module>>,
) -> forebay_status {
    guard(|| {
        let source = required(source, "the source")?.translate()?;
        put(module, || handle::create(Module::compile(&device::get(device)?.device, &source)?))
    })
}

/// Loads what a compiler made ahead of time, such as PTX, a cubin or a fatbin. Errors call it `name`.
#[unsafe(no_mangle)]
pub extern "C" fn forebay_module_load(
    device: *mut OpenDevice,
    name: Text,
    binary: *const c_void,
    bytes: usize,
    module: Option<&mut MaybeUninit<*mut Module>>,
) -> forebay_status {
    guard(|| {
        let (device, name) = (&device::get(device)?.device, name.get("the name")?);
        put(module, || {
            // SAFETY: the caller's promise.
            handle::create(unsafe { Module::load(device, name, array(binary.cast(), bytes, "the binary")?) }?)
        })
    })
}

/// The compiler's warnings. Such a text lasts until this thread asks for the next.
#[unsafe(no_mangle)]
pub extern "C" fn forebay_module_log(
    module: *mut Module,
    text: Option<&mut MaybeUninit<*const c_char>>,
) -> forebay_status {
    guard(|| put_text(text, || Ok(get(module)?.log().to_owned())))
}

/// It stays loaded until its last kernel, constant and graph are gone.
#[unsafe(no_mangle)]
pub extern "C" fn forebay_module_destroy(module: *mut Module) -> forebay_status {
    guard(|| handle::destroy(module))
}

/// A new handle to the kernel of that name.
#[unsafe(no_mangle)]
pub extern "C" fn forebay_kernel_create(
    module: *mut Module,
    name: Text,
    kernel: Option<&mut MaybeUninit<*mut Kernel>>,
) -> forebay_status {
    guard(|| put(kernel, || handle::create(get(module)?.kernel(name.get("the name")?)?)))
}

/// Describes it, as launched with so much dynamic shared memory.
#[unsafe(no_mangle)]
pub extern "C" fn forebay_kernel_describe(
    kernel: *mut Kernel,
    shared_bytes: u32,
    info: Option<&mut MaybeUninit<forebay_kernel_info>>,
) -> forebay_status {
    guard(|| {
        let kernel = get(kernel)?;
        let (known, best_threads) = (kernel.info(), kernel.best_threads(shared_bytes)?);
        put(info, || {
            Ok(forebay_kernel_info {
                registers: known.registers,
                local_bytes: known.local_bytes,
                static_shared_bytes: known.static_shared_bytes,
                most_dynamic_shared_bytes: known.most_dynamic_shared_bytes,
                most_threads: known.most_threads,
                best_threads,
                resident_blocks: kernel.occupancy(best_threads, shared_bytes)?.blocks,
            })
        })
    })
}

/// Its queued launches still run.
#[unsafe(no_mangle)]
pub extern "C" fn forebay_kernel_destroy(kernel: *mut Kernel) -> forebay_status {
    guard(|| handle::destroy(kernel))
}

/// The one handle to the constant array of that name.
#[unsafe(no_mangle)]
pub extern "C" fn forebay_constant_create(
    module: *mut Module,
    stream: *mut Stream,
    name: Text,
    constant: Option<&mut MaybeUninit<*mut ByteConstant>>,
) -> forebay_status {
    guard(|| {
        put(constant, || {
            handle::create(ByteConstant(get(module)?.constant(&*get(stream)?, name.get("the name")?)?))
        })
    })
}

/// Sets its bytes from `offset` on, after the launches that were given it and before later ones.
#[unsafe(no_mangle)]
pub extern "C" fn forebay_constant_write(
    stream: *mut Stream,
    constant: *mut ByteConstant,
    offset: usize,
    values: *const c_void,
    bytes: usize,
) -> forebay_status {
    guard(|| {
        // SAFETY: the caller's promise.
        let values = unsafe { array(values.cast(), bytes, "the values") }?;
        Ok(get(stream)?.write_constant(&mut get_mut(constant)?.0, offset, values)?)
    })
}

/// Waits for its work.
#[unsafe(no_mangle)]
pub extern "C" fn forebay_constant_destroy(constant: *mut ByteConstant) -> forebay_status {
    guard(|| handle::destroy(constant))
}

/// A list with room for `capacity` errors, which kernels append to with fb_report.
#[unsafe(no_mangle)]
pub extern "C" fn forebay_error_log_create(
    stream: *mut Stream,
    capacity: usize,
    log: Option<&mut MaybeUninit<*mut ErrorLog>>,
) -> forebay_status {
    guard(|| put(log, || handle::create(ErrorLog::new(&*get(stream)?, capacity)?)))
}

/// Waits for the kernels that were given it, and empties it. It is FOREBAY_ERROR_KERNEL if they reported anything.
#[unsafe(no_mangle)]
pub extern "C" fn forebay_error_log_check(stream: *mut Stream, log: *mut ErrorLog) -> forebay_status {
    guard(|| Ok(get_mut(log)?.check(&*get(stream)?)?))
}

/// It does not wait.
#[unsafe(no_mangle)]
pub extern "C" fn forebay_error_log_destroy(log: *mut ErrorLog) -> forebay_status {
    guard(|| handle::destroy(log))
}
