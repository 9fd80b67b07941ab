//! The ways to reach other ranks: MPI, NCCL, and memory that a node's ranks share.

mod comm;
mod cuda;
mod nccl;
mod requests;
mod vote;
mod window;

pub(crate) use comm::{Comm, require_running};
pub(crate) use cuda::CudaContext;
pub(crate) use nccl::{Nccl, Transfer};
pub(crate) use requests::{Requests, Unit};
pub(crate) use vote::Vote;
pub(crate) use window::{Window, Windows};
