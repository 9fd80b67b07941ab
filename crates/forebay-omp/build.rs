//! libomp keeps this library's entries for the life of the process, and programs record its name.

fn main() {
    if std::env::var("CARGO_CFG_TARGET_OS").is_ok_and(|system| system == "linux") {
        println!("cargo:rustc-cdylib-link-arg=-Wl,-soname,libforebay_omp.so,-z,nodelete");
    }
}
