//! Buffers, and views of them.

mod block;
mod buffer;
mod export;
mod home;
mod loan;
mod on_host;
mod view;

pub use block::Use;
pub(crate) use block::{Block, Keeper, Span};
pub use buffer::Buffer;
pub use export::Export;
pub(crate) use export::Origin;
pub(crate) use home::Home;
pub use view::{AsView, AsViewMut, View, ViewMut};
