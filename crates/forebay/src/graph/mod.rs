//! Capturing work once and replaying it.
//!
//! A capture never puts a stream of the driver's into capture mode while user code runs. It lists the calls,
//! and a driver with graphs is shown the finished list. So pools, events and other threads go on as usual.

mod belongings;
mod capture;
mod held;
mod program;
mod replay;
mod temporaries;

pub(crate) use capture::Lane;
pub use replay::Graph;
