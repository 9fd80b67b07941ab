//! Redistribution, all-to-all and halo updates across the ranks of an MPI communicator.
//!
//! ```no_run
//! use forebay::Device;
//! use forebay_exchange::{PlanOptions, Ranks, Tile, mpi};
//!
//! let universe = mpi::initialize().expect("MPI starts once");
//! let stream = Device::best()?.stream()?;
//! let ranks = Ranks::new(&universe.world(), stream.device())?;
//!
//! let shape = [64, 48, 32];
//! let from = Tile::slab(&shape, 0, ranks.count(), ranks.rank())?;
//! let to = Tile::slab(&shape, 1, ranks.count(), ranks.rank())?.ordered(&[1, 2, 0]);
//! let mut plan = ranks.redistribute::<f64>(&shape, &[from], &[to], &PlanOptions::default())?;
//!
//! let (input, mut output) = (stream.alloc_zeroed(plan.input_len())?, stream.alloc(plan.output_len())?);
//! plan.run(&stream, &mut output, &input)?;
//! # Ok::<(), forebay_exchange::Error>(())
//! ```
//!
//! A *collective* call is made by every rank, in the same order, and fails with the same error on all or on none.

mod engine;
mod error;
mod geometry;
mod job;
mod link;
mod options;
mod pending;
mod plan;
mod ranks;

#[doc(hidden)]
pub use engine::Copies;
pub use error::{Error, ErrorKind, Result};
pub use geometry::{Ghosts, Holding, MOST_AXES, Schedule, Tile};
pub use mpi;
pub use options::{PlanOptions, Route};
pub use pending::{Failed, Pending};
pub use plan::{Halo, Plan};
pub use ranks::Ranks;
