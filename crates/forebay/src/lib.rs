//! The memory runtime under GPU programs: it allocates, moves and orders device memory.
//!
//! ```
//! use forebay::{Buffer, Device};
//!
//! let device = Device::best()?;
//! let (io, work) = (device.stream()?, device.stream()?);
//!
//! let x: Buffer<f32> = io.upload(&[1.0, 2.0, 3.0])?;
//! let mut y = work.alloc_zeroed::<f32>(5)?;
//! work.copy(&mut y.slice_mut(1..4)?, &x)?; // waits for `io` by itself
//! drop(x); // reused only after the copy has finished with it
//! assert_eq!(work.download(&y)?, [0.0, 1.0, 2.0, 3.0, 0.0]);
//! # Ok::<(), forebay::Error>(())
//! ```
//!
//! Operations are queued on a [`Stream`]. Destinations are `&mut` and sources are `&`, and from
//! that Forebay works out which streams must wait for which. Memory comes from a [`Pool`], or from an
//! [`Arena`] with a fixed budget. A [`Module`] holds kernels, a [`Graph`] replays captured work, and a
//! [`Pipeline`] overlaps the stages of successive batches.

mod arena;
mod biased;
mod context;
mod device;
mod discovery;
mod driver;
mod dump;
mod error;
mod event;
mod files;
mod foreign;
mod graph;
pub mod guest;
mod inspect;
mod kernel;
mod memory;
mod mirror;
mod monitor;
mod order;
mod pipeline;
mod pool;
mod process;
mod queue;
pub mod raw;
mod slots;
mod space;
mod stream;
mod sync;
mod transfer;

pub use arena::{Arena, ArenaExhausted, ArenaStats, NamedMemory, Plan, Planned, Scope, Stage, Stages};
pub use bytemuck::{Pod, Zeroable};
pub use device::Device;
pub use discovery::{Choice, DeviceInfo, Listing};
pub use dump::{Dump, Dumps};
pub use error::{Error, OutOfMemory, Result};
pub use event::Event;
pub use forebay_hal::cpu::HostPages;
pub use forebay_hal::{
    Address, Advice, Coherence, Location, MemoryInfo, MemoryKind, NativeStream, Priority, Properties,
};
pub use forebay_hal::{KernelInfo, Language, PRELUDE};
pub use foreign::Uses;
pub use graph::Graph;
pub use inspect::{
    Corruption, Damage, Holder, LiveBlock, Origin, PoolReport, Report, Tracking, start_trace, stop_trace,
};
pub use kernel::{
    Arguments, Atomic, ByValue, Constant, ErrorLog, Grid, HostArguments, Indirect, Items, Kernel,
    KernelError, KernelErrors, KernelSource, Module, Occupancy, Reporter, cache_folder,
};
pub use memory::{AsView, AsViewMut, Buffer, Export, View, ViewMut};
pub use mirror::{AnyMirror, Mirror, MirrorSide, Role};
pub use monitor::{Activity, Interval, Timer, Timings};
pub use pipeline::{Finished, Job, Pipeline, PipelineOptions};
pub use pool::{Pool, PoolOptions, PoolStats};
pub use process::Barrier;
pub use space::{ChunkSource, Region, Space};
pub use stream::{Stream, StreamOptions};
pub use transfer::{Batch, ConvertTo, Destination, Layout, Source};
