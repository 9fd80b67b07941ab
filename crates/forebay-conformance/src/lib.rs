//! The suite that every back end must pass, and the simulated device.
//!
//! ```
//! let device = forebay::Device::open("host")?;
//! for case in forebay_conformance::cases().take(3) {
//!     assert_eq!(case.run(&device).unwrap(), forebay_conformance::Verdict::Passed);
//! }
//! # Ok::<(), forebay::Error>(())
//! ```

mod axpy;
mod cases;
mod gate;
mod random;
pub mod sim;
mod soak;

pub use axpy::{Axpy, kernel_source};
pub use cases::{Case, Verdict, cases};
pub use gate::Gate;
pub use random::run_random_program;
pub use soak::{Holding, Soak, soak, soak_simulated};
