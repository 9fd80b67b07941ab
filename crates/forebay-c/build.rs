//! Gives the library a name of its own, so that programs record that and not the path they were linked with.

fn main() {
    match std::env::var("CARGO_CFG_TARGET_OS").as_deref() {
        // Its threads and exit handlers outlive a `dlclose`.
        Ok("linux") => println!("cargo:rustc-cdylib-link-arg=-Wl,-soname,libforebay.so,-z,nodelete"),
        Ok("macos") => println!("cargo:rustc-cdylib-link-arg=-Wl,-install_name,@rpath/libforebay.dylib"),
        _ => {}
    }
}
