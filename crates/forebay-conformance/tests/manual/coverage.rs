//! No block, in any language, is left without a test.

use std::fs;
use std::path::{Path, PathBuf};

const TESTS: [&str; 4] = [
    "crates/forebay-conformance/tests/manual",
    "crates/forebay-python/tests",
    "exchange/core/tests",
    "tests/bindings",
];

fn files_under(path: PathBuf) -> Vec<PathBuf> {
    if path.is_file() {
        return vec![path];
    }
    let entries = fs::read_dir(path).unwrap().map(Result::unwrap);
    entries
        .filter(|entry| entry.file_name() != "__pycache__")
        .flat_map(|entry| files_under(entry.path()))
        .collect()
}

#[test]
fn every_block_is_included_by_a_test() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
    let sources = TESTS.into_iter().flat_map(|folder| files_under(root.join(folder)));
    let sources = String::from_iter(sources.map(|path| fs::read_to_string(path).unwrap()));
    let is_comment = |line: &str| ["//", "# ", "!"].iter().any(|mark| line.trim_start().starts_with(mark));
    let code = String::from_iter(sources.lines().filter(|line| !is_comment(line)));

    let folder = Path::new(forebay_manual::folder!());
    let name = |path: PathBuf| path.strip_prefix(folder).unwrap().to_string_lossy().replace('\\', "/");
    let blocks = Vec::from_iter(files_under(folder.into()).into_iter().map(name));
    assert!(!blocks.is_empty());
    let untested = Vec::from_iter(blocks.iter().filter(|name| !code.contains(&format!("\"{name}\""))));
    assert!(untested.is_empty(), "no test in {TESTS:?} includes {untested:?}");
}
