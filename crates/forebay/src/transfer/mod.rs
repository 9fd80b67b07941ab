//! Moving data. Every copy becomes a [`ShapedCopy`](forebay_hal::ShapedCopy) or a list of pieces, and
//! [`route`] decides how it travels.

mod batch;
mod fill;
mod flat;
mod layout;
mod managed;
mod place;
mod resize;
mod route;
mod staged;
mod staging;
mod wave;

pub use batch::Batch;
pub use layout::{ConvertTo, Layout};
pub use place::{Destination, Source};
pub(crate) use staging::Staging;

use crate::{Error, Result};

#[inline]
fn require_same_len(operation: &'static str, destination: usize, from: usize) -> Result<()> {
    if destination == from { Ok(()) } else { Err(Error::LengthMismatch { operation, destination, from }) }
}
