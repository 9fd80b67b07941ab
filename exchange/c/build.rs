//! Gives the library the name that it is installed under.

fn main() {
    if std::env::var("CARGO_CFG_TARGET_OS").as_deref() == Ok("linux") {
        // Its threads, and its hook in MPI, outlive a `dlclose`.
        println!("cargo:rustc-cdylib-link-arg=-Wl,-soname,libforebay_exchange.so,-z,nodelete");
    }
}
