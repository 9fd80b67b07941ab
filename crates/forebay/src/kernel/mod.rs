//! Users' kernels: compiled ones on a device, and closures on the host.

mod arguments;
mod cache;
mod constant;
mod error_log;
mod failure;
mod grid;
mod host;
mod host_arguments;
mod launch;
mod module;
mod source;

pub use arguments::{Arguments, ByValue, Indirect};
pub use cache::folder as cache_folder;
pub use constant::Constant;
pub use error_log::{ErrorLog, KernelError, KernelErrors, Reporter};
pub(crate) use failure::Failure;
pub use grid::Grid;
pub(crate) use host::HostThreads;
pub use host::Items;
pub use host_arguments::{Atomic, HostArguments};
pub use launch::{Kernel, Occupancy};
pub use module::Module;
pub use source::KernelSource;
