//! Who sends what to whom. Nothing here knows of MPI or of a device.

mod halo;
mod redistribution;
mod schedule;
mod tile;

pub use halo::Ghosts;
pub use redistribution::Holding;
pub use schedule::Schedule;
pub(crate) use schedule::{Message, Piece, Place};
pub use tile::{MOST_AXES, Tile};
