//! The suite that every back end must pass, and the simulated device.
//!
//! ```
//! let device = forebay::Device::open("host")?;
//! for case in forebay_conformance::cases().take(3) {
//!     case.run(&device).unwrap();
//! }
//! # Ok::<(), forebay::Error>(())
//! ```

mod cases;
mod gate;
mod random;
pub mod sim;

pub use cases::{Case, cases};
pub use gate::Gate;
pub use random::run_random_program;
