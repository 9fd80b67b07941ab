//! The one mechanism for ordering. Each stream has a [`Timeline`] that counts its work, a [`Stamp`]
//! names a point on one, and a buffer's [`Usage`] holds the stamps that later work must follow.

mod mark;
mod stamp;
mod timeline;
mod usage;

pub(crate) use mark::{Mark, poll_until, wait_within};
pub(crate) use stamp::{Stamp, Stamps};
pub(crate) use timeline::{Reach, Timeline};
pub(crate) use usage::{Access, OtherUses, Usage};
