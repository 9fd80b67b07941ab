//! Memory by address alone, for C and for other libraries' allocators.
//!
//! [`allocate`] and [`free`] follow `cudaMallocAsync`'s rules: the memory may be used in the order of the stream that
//! allocated it, until its free in the order of any stream. [`allocate_now`] and [`free_now`] follow `cudaMalloc`'s.
//! Any thread may pass any address, and one that is not live is an [`Error::BadAddress`].
//!
//! ```
//! use forebay::{Device, raw};
//!
//! let stream = Device::best()?.stream()?;
//! let address = raw::allocate(stream.pool(), &stream, 1024)?;
//! assert_eq!(raw::describe(address + 100)?.base, address);
//! // SAFETY: nothing else uses the memory.
//! let mut memory = unsafe { raw::Memory::at(address + 1016, 8) }?;
//! stream.fill(&mut memory, 7)?;
//! assert_eq!(stream.download(&memory)?, [7; 8]);
//! drop(memory);
//! // SAFETY: the address is not used again.
//! unsafe { raw::free(&stream, address) }?;
//! # Ok::<(), forebay::Error>(())
//! ```
//!
//! Where a device has no pointers, an address of its memory is a number that no other device and no host memory has.

mod allocation;
mod batch;
mod end;
mod entry;
mod index;
mod info;
mod memory;
mod mirror;
mod probe;
mod scope;
mod shaped;
mod transfer;
mod work;

pub(crate) use allocation::OtherShards;
pub use allocation::{adopt, allocate, allocate_now, free, free_now, move_to, resize, use_on};
pub use batch::{Piece, copy_batch, copy_parts};
pub use info::{Description, SpaceKind, describe, set_name};
pub use memory::Memory;
pub use mirror::Mirror;
pub use scope::{Loans, allocate_permanent, download, input};
pub use shaped::{Element, Shape, copy_shaped};
pub use transfer::{copy, copy_foreign, fill, fill_foreign};
pub use work::{Argument, callback, launch, replay, run};

use crate::{Address, Error};

#[cold]
fn bad_address(operation: &'static str, Address(address): Address, problem: impl Into<Box<str>>) -> Error {
    Error::BadAddress { operation, address, problem: problem.into() }
}
