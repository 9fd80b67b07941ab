//! A fixed budget, shared out by lifetime.
//!
//! Permanent buffers lie at the bottom. A batch has all the rest: its own buffers grow upward and its scratch
//! downward. Where a buffer lies depends only on the sizes asked for, never on what has completed; the
//! [`History`](history::History) of the bytes says what its stream must wait for.

mod budget;
mod history;
mod layout;
mod names;
mod plan;
mod scope;
mod stats;

pub use budget::Arena;
pub use plan::{Plan, Planned, Stage, Stages};
pub use scope::Scope;
pub use stats::{ArenaExhausted, ArenaStats, NamedMemory};
