//! libforebay. Each function translates its arguments, makes one call of the `forebay` crate and returns a status.
//!
//! The comments on exported items become those of `forebay.h`. The caller's promise, which every `unsafe` block
//! here leans on, is C's usual one: a pointer that is not null is valid for what its name and count say.
#![expect(non_camel_case_types, reason = "exported types have their C names")]
#![expect(clippy::not_unsafe_ptr_arg_deref, reason = "only C can call these")]

// cbindgen keeps this order.
pub mod status;

pub mod device_info;

pub mod device;

pub mod stream;

pub mod event;

pub mod pool_options;

pub mod pool;

pub mod memory;

pub mod lending;

pub mod transfer;

pub mod kernel;

pub mod launch;

pub mod graph;

pub mod arena;

pub mod mirror;

pub mod pipeline;

pub mod timers;

pub mod inspect;

mod handle;
mod values;
