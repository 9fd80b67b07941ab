//! The manual's code blocks, for Rust tests. `build.rs` cuts and names them, and `.ci/blocks` finds them for
//! other languages.

use std::path::Path;

use proc_macro::{Literal, TokenStream, TokenTree};

const FOLDER: &str = concat!(env!("OUT_DIR"), "/blocks");

/// `block!("pools/pools.rs");` is that block's statements. Unlike `include!`, it leaves their variables in scope.
#[proc_macro]
pub fn block(name: TokenStream) -> TokenStream {
    let path = Path::new(FOLDER).join(name.to_string().trim_matches('"'));
    let code = std::fs::read_to_string(&path).unwrap_or_else(|error| panic!("{}: {error}", path.display()));
    code.parse().expect("the block is Rust")
}

/// The path of the folder of all blocks.
#[proc_macro]
pub fn folder(_: TokenStream) -> TokenStream {
    TokenTree::from(Literal::string(FOLDER)).into()
}
