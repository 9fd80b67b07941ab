//! The committed header is what cbindgen makes of this crate, and Fortran's declarations are what the header has.
//! `FOREBAY_WRITE_HEADERS=1` renews them.

mod fortran;

use std::path::Path;

fn require_current(path: &str, generated: &str) {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join(path);
    if std::env::var_os("FOREBAY_WRITE_HEADERS").is_some() {
        std::fs::write(&path, generated).unwrap();
    }
    let committed = std::fs::read_to_string(&path).unwrap().replace("\r\n", "\n");
    assert!(
        committed == generated,
        "{} is stale; run FOREBAY_WRITE_HEADERS=1 cargo test -p forebay-c",
        path.display()
    );
}

#[test]
fn the_generated_files_are_current() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR"));
    let config = cbindgen::Config::from_file(folder.join("cbindgen.toml")).unwrap();
    let mut header = Vec::new();
    cbindgen::Builder::new()
        .with_config(config)
        .with_src(folder.join("src/lib.rs"))
        .generate()
        .unwrap()
        .write(&mut header);
    // Two renamed types end in a star, and cbindgen puts a space after a type's name.
    let header = String::from_utf8(header).unwrap().replace("char * ", "char *").replace("void * ", "void *");
    require_current("include/forebay.h", &header);
    require_current("fortran/forebay_c.inc", &fortran::declarations(&header));
}
