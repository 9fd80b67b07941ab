//! Placement on plain integers. This crate knows no device and touches none of the memory it places.
//!
//! - [`Heap`] is a constant-time segregated-fit heap, and [`CachedHeap`] puts recent small blocks in front.
//! - A [`Directory`] finds its taken blocks by address.
//! - [`FreeRuns`] joins free memory from several heaps into one picture.
//! - [`Stitch`] picks idle pages of a [`PageMap`] for a block that fits no run, and a [`Window`]
//!   remembers them side by side, so that a later block can use the same mapping.
//! - [`plan`] gives offsets in one block to buffers whose [`Lifetime`]s are known beforehand.

#![forbid(unsafe_code)]

mod cached;
mod class;
mod directory;
mod heap;
mod pages;
mod plan;
mod runs;
mod stitch;
mod window;

pub use cached::CachedHeap;
pub use directory::Directory;
pub use heap::{Block, BlockId, FreeBlock, Heap};
pub use pages::PageMap;
pub use plan::{Effort, Lifetime, Placement, PlanError, plan};
pub use runs::{FreeRuns, Run};
pub use stitch::Stitch;
pub use window::{Side, Window};
