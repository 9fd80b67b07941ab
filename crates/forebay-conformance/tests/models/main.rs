//! Forebay's own source for the biased lock and the timelines, under loom, which explores interleavings and
//! reorderings. The modules here that are not Forebay's stand in for those that its source names.

#![cfg(target_os = "linux")]

mod biased;
mod driver;
#[expect(dead_code, unused_imports, reason = "the models use only part of it")]
#[path = "../../../forebay/src/order/mod.rs"]
mod order;
mod sync;
mod timelines;

use forebay::{Error, Result};

mod memory {
    pub(crate) type Keeper = ();
}

mod slots {
    pub(crate) type Slot = u32;
}
