//! Named buffers and settings, kept as safetensors files.

mod contents;
mod folder;

pub use contents::Dump;
pub(crate) use contents::Element;
pub use folder::Dumps;
