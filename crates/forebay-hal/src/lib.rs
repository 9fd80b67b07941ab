//! The [`Backend`] trait, and its implementations for CUDA, HIP, Metal, OpenCL, Vulkan and the host.
//!
//! A back end translates calls and decides nothing. Validation, ordering and pooling live above it,
//! in the `forebay` crate.

mod backend;
mod budget;
#[cfg(any(feature = "cuda", feature = "hip", feature = "opencl", feature = "wgpu"))]
mod builtin;
#[cfg(any(feature = "opencl", feature = "wgpu"))]
mod chunk_table;
pub mod cpu;
#[cfg(feature = "cuda")]
pub mod cuda;
mod error;
#[cfg(any(feature = "cuda", feature = "hip"))]
mod gpu;
mod graph;
mod handles;
#[cfg(feature = "hip")]
pub mod hip;
pub mod host;
mod kernel;
mod memory;
pub mod nvtx;
#[cfg(feature = "opencl")]
pub mod opencl;
#[cfg(any(feature = "opencl", feature = "wgpu"))]
mod packing;
mod properties;
mod shape;
mod sharing;
#[cfg(feature = "wgpu")]
pub mod webgpu;

use std::sync::Arc;

pub use backend::{Backend, Callback, Paging};
pub use error::{Error, ErrorKind, Result};
pub use graph::{GraphHandle, Graphs};
pub use handles::{Address, EventHandle, NativeStream, PageHandle, Pattern, Priority, StreamHandle};
pub use kernel::{
    Compilation, Compiled, KernelHandle, KernelInfo, Kernels, Language, LaunchShape, Memory, ModuleHandle,
    PRELUDE, PRELUDE_NAME, Parameters, Passing, SourceFile,
};
pub use memory::{Advice, ChunkExport, Coherence, Location, MemoryKind};
pub use properties::{MemoryInfo, Properties};
pub use shape::{Axis, MOST_AXES, Piece, ShapedCopy, Unit};

pub use sharing::Sharing;

/// A kind of device, such as CUDA, and how to find its devices.
#[derive(Clone, Copy, Debug)]
pub struct Family {
    /// What the names of its devices begin with.
    pub name: &'static str,
    /// Whether device names end in `:N`. If not, the family has one device.
    pub numbered: bool,
    /// Describes each device without opening it. No device is an error that says why.
    pub list: fn() -> Result<Vec<Properties>>,
    /// Opens a device by its index in the list.
    pub open: fn(usize) -> Result<Arc<dyn Backend>>,
}

/// The families in this build, the most preferred first.
pub const FAMILIES: &[Family] = &[
    #[cfg(feature = "cuda")]
    cuda::FAMILY,
    #[cfg(feature = "hip")]
    hip::FAMILY,
    #[cfg(feature = "wgpu")]
    webgpu::METAL,
    #[cfg(feature = "opencl")]
    opencl::FAMILY,
    #[cfg(feature = "wgpu")]
    webgpu::VULKAN,
    host::FAMILY,
];
