//! libforebay_exchange. `forebay_exchange.h` describes each function; they only translate.
//!
//! The caller's promise, which every `unsafe` block here leans on, is C's usual one: a pointer that is not null is
//! valid for what its name and count say.

mod boundary;
mod planning;
mod ranks;
mod running;
