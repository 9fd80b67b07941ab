//! Buffers, and views of them.

mod block;
mod buffer;
mod view;

pub use block::Use;
pub(crate) use block::{Block, Span};
pub use buffer::Buffer;
pub use view::{AsView, AsViewMut, View, ViewMut};
