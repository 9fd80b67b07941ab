//! Users' kernels: compiling, loading and launching them.

use smallvec::SmallVec;

use crate::{Address, Result, StreamHandle};

/// The text of the header that lets one source serve CUDA, HIP and OpenCL. Every compilation can include it.
/// Write it to a file to compile kernels ahead of time.
pub const PRELUDE: &str = include_str!("../kernels/forebay_kernel.h");
/// What an `#include` line calls the [`PRELUDE`].
pub const PRELUDE_NAME: &str = "forebay_kernel.h";

/// What a device compiles.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Language {
    /// CUDA C++, HIP C++ or OpenCL C, all of which the [`PRELUDE`] serves.
    C,
    /// WGSL. Metal also takes MSL.
    Wgsl,
}

/// A back end's name for loaded code.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ModuleHandle(pub u64);

/// A back end's name for one entry point. It lives as long as its module.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct KernelHandle(pub u64);

/// A named text that a compiler reads.
#[derive(Clone, Debug)]
pub struct SourceFile {
    /// What messages and `#include` lines call it.
    pub name: String,
    /// Its contents.
    pub text: String,
}

/// All that a compiler is given.
#[derive(Clone, Debug)]
pub struct Compilation {
    /// The file to compile.
    pub main: SourceFile,
    /// The files that it may include.
    pub headers: Vec<SourceFile>,
    /// The compiler's own options.
    pub options: Vec<String>,
}

impl Compilation {
    /// Of one file, which may include the [`PRELUDE`].
    pub fn of(name: impl Into<String>, text: impl Into<String>) -> Self {
        let prelude = SourceFile { name: PRELUDE_NAME.to_owned(), text: PRELUDE.to_owned() };
        Self {
            main: SourceFile { name: name.into(), text: text.into() },
            headers: vec![prelude],
            options: Vec::new(),
        }
    }
}

/// What came of a compilation.
#[derive(Clone, Debug)]
pub struct Compiled {
    /// What [`Kernels::load_module`] takes. `None` if the source was refused.
    pub binary: Option<Vec<u8>>,
    /// The compiler's errors and warnings.
    pub log: String,
}

/// What a kernel needs, and how it can be launched.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct KernelInfo {
    /// Registers of each thread, or zero if the driver does not tell.
    pub registers: u32,
    /// Bytes of each thread's stack and spills.
    pub local_bytes: u32,
    /// Bytes of shared memory that each block declares.
    pub static_shared_bytes: u32,
    /// The most bytes of shared memory that a launch can add to those.
    pub most_dynamic_shared_bytes: u32,
    /// The most threads in a block.
    pub most_threads: u32,
    /// The threads along each axis of a block, if the kernel was compiled for no others.
    pub fixed_threads: Option<[u32; 3]>,
    /// The most threads along each axis of a block.
    pub most_block_extents: [u32; 3],
    /// The most blocks along each axis of a grid.
    pub most_grid_extents: [u32; 3],
    /// The most threads of any kernel that a compute unit runs at once.
    pub threads_per_unit: u32,
    /// The size of each parameter, if the driver tells.
    pub parameter_bytes: Option<Vec<u32>>,
}

impl KernelInfo {
    /// For a driver that does not tell: it counts only the threads and the shared memory of one largest block.
    #[cfg(any(feature = "opencl", feature = "wgpu"))]
    pub(crate) fn estimate_resident_blocks(&self, threads: u32, shared_bytes: u32) -> u32 {
        let fixed = self.static_shared_bytes;
        let by_memory = (fixed + self.most_dynamic_shared_bytes) / (fixed + shared_bytes).max(1);
        (self.threads_per_unit / threads).min(by_memory)
    }
}

/// The threads of one launch. No extent is zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LaunchShape {
    /// Blocks along each axis.
    pub blocks: [u32; 3],
    /// Threads along each axis of a block.
    pub threads: [u32; 3],
    /// Dynamic shared memory of each block.
    pub shared_bytes: u32,
}

/// How a kernel gets at some memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Passing {
    /// It reads through a parameter.
    Read,
    /// It also writes through that.
    Written,
    /// It appends to an error log, which most back ends pass as a parameter.
    Log,
    /// It is a constant of the module, which some back ends pass after the other arguments.
    Constant,
    /// It follows addresses that it finds elsewhere.
    Indirect,
}

/// Memory that a launch uses, which may be empty.
#[derive(Clone, Copy, Debug)]
pub struct Memory {
    /// Its first byte.
    pub start: Address,
    /// Its length, for back ends that bind memory instead of passing its address.
    pub bytes: u64,
    /// How the kernel gets at it.
    pub passing: Passing,
}

#[derive(Clone, Copy, Debug)]
struct Parameter {
    first_word: u32,
    bytes: u32,
    /// `None` for a plain value.
    passing: Option<Passing>,
    /// Of the memory.
    length: u64,
}

/// The arguments of one launch.
#[derive(Clone, Debug)]
pub struct Parameters {
    words: SmallVec<u64, 16>,
    list: SmallVec<Parameter, 12>,
    unpassed: SmallVec<Memory, 1>,
}

impl Default for Parameters {
    /// A constant is built in place. Moving the lists' unused room would cost a third of a launch's overhead.
    #[inline(always)]
    fn default() -> Self {
        const { Self { words: SmallVec::new(), list: SmallVec::new(), unpassed: SmallVec::new() } }
    }
}

impl Parameters {
    /// Adds memory.
    #[inline(always)]
    pub fn push_memory(&mut self, memory: Memory) {
        if matches!(memory.passing, Passing::Constant | Passing::Indirect) {
            return self.unpassed.push(memory);
        }
        let Memory { start, bytes: length, passing } = memory;
        self.list.push(Parameter {
            first_word: self.words.len() as u32,
            bytes: 8,
            passing: Some(passing),
            length,
        });
        self.words.push(start.0);
    }

    /// Adds a plain value.
    #[inline(always)]
    pub fn push_value(&mut self, value: &[u8]) {
        let (first_word, bytes) = (self.words.len() as u32, value.len() as u32);
        self.list.push(Parameter { first_word, bytes, passing: None, length: 0 });
        for part in value.chunks(8) {
            let mut word = [0; 8];
            word[..part.len()].copy_from_slice(part);
            self.words.push(u64::from_ne_bytes(word));
        }
    }

    /// The size of each argument.
    #[inline]
    pub fn sizes(&self) -> impl ExactSizeIterator<Item = u32> {
        self.list.iter().map(|parameter| parameter.bytes)
    }

    /// For each argument, the words that begin with its value or address.
    #[inline]
    pub fn values(&self) -> impl Iterator<Item = &[u64]> {
        self.list.iter().map(|parameter| &self.words[parameter.first_word as usize..])
    }

    /// Each argument's bytes, and its memory if it is any.
    pub fn passed(&self) -> impl Iterator<Item = (&[u8], Option<Memory>)> {
        self.list.iter().zip(self.values()).map(|(parameter, words)| {
            let memory = parameter.passing.map(|passing| Memory {
                start: Address(words[0]),
                bytes: parameter.length,
                passing,
            });
            (&bytemuck::cast_slice(words)[..parameter.bytes as usize], memory)
        })
    }

    /// The constants and the indirect memory.
    pub fn unpassed(&self) -> &[Memory] {
        &self.unpassed
    }
}

/// A device that runs compiled kernels.
///
/// # Safety
/// The contract of [`Backend`](crate::Backend) holds here too.
#[expect(clippy::missing_safety_doc, reason = "the contract of `Backend` covers every method")]
pub unsafe trait Kernels {
    /// What [`compile`](Self::compile) takes.
    fn language(&self) -> Language {
        Language::C
    }
    /// The most bytes of a buffer that is a kernel's argument.
    fn largest_argument(&self) -> u64 {
        u64::MAX
    }
    /// Names the compiler and its target. Under one name, equal compilations give equivalent binaries.
    fn compiler(&self) -> Result<String>;
    /// Compiles. It reads no file of its own accord, unless an option or an `#include` line tells it to.
    fn compile(&self, compilation: &Compilation) -> Result<Compiled>;
    /// Loads a compiler's output. May wait for the whole device.
    unsafe fn load_module(&self, binary: &[u8]) -> Result<ModuleHandle>;
    /// Unloads a module whose launches have completed. May wait for the whole device.
    unsafe fn unload_module(&self, module: ModuleHandle) -> Result<()>;
    /// Finds an entry point.
    unsafe fn kernel(&self, module: ModuleHandle, name: &str) -> Result<Option<(KernelHandle, KernelInfo)>>;
    /// Finds a module's variable: its place in device memory, and its size.
    unsafe fn variable(&self, module: ModuleHandle, name: &str) -> Result<Option<(Address, u64)>>;
    /// How many such blocks a compute unit runs at once.
    unsafe fn resident_blocks(&self, kernel: KernelHandle, threads: u32, shared_bytes: u32) -> Result<u32>;
    /// Queues a kernel with arguments that match its parameters.
    unsafe fn launch(
        &self,
        stream: StreamHandle,
        kernel: KernelHandle,
        shape: &LaunchShape,
        parameters: &Parameters,
    ) -> Result<()>;
}
