//! Writes each code block of the README and `docs` to `OUT_DIR/blocks/PAGE/HEADING.EXTENSION`. A heading's
//! second block in the same language is `HEADING-2`.

use std::path::{Path, PathBuf};
use std::{env, fs, io};

/// Commands and data. Any other language counts as code, so a misspelt one cannot escape the tests.
const NOT_CODE: [&str; 6] = ["console", "csv", "json", "sh", "text", "toml"];

fn extension(language: &str) -> &str {
    match language {
        "fortran" => "f90",
        "python" => "py",
        "rust" => "rs",
        other => other,
    }
}

fn slug(title: &str) -> String {
    let words = title.split(|letter: char| !letter.is_alphanumeric()).filter(|word| !word.is_empty());
    Vec::from_iter(words).join("-").to_lowercase()
}

fn cut(page: &str, folder: &Path) -> io::Result<()> {
    fs::create_dir_all(folder)?;
    let (mut lines, mut heading) = (page.lines(), String::new());
    while let Some(line) = lines.next() {
        if line.starts_with('#') {
            heading = slug(line);
        }
        let Some(language) = line.trim().strip_prefix("```") else { continue };
        let block = lines.by_ref().take_while(|line| line.trim() != "```");
        let code = String::from_iter(block.flat_map(|line| [line, "\n"]));
        if !NOT_CODE.contains(&language) {
            let names = [heading.clone()].into_iter().chain((2..).map(|count| format!("{heading}-{count}")));
            let mut paths = names.map(|name| folder.join(name).with_extension(extension(language)));
            fs::write(paths.find(|path| !path.exists()).expect("the names do not end"), code)?;
        }
    }
    Ok(())
}

fn main() -> io::Result<()> {
    let (readme, docs) = ("../../README.md", "../../docs");
    println!("cargo::rerun-if-changed={readme}\ncargo::rerun-if-changed={docs}");
    let blocks = PathBuf::from(env::var_os("OUT_DIR").expect("Cargo sets it")).join("blocks");
    if blocks.exists() {
        fs::remove_dir_all(&blocks)?;
    }
    cut(&fs::read_to_string(readme)?, &blocks.join("readme"))?;
    for entry in fs::read_dir(docs)? {
        let entry = entry?;
        if let Some(name) = entry.file_name().to_string_lossy().strip_suffix(".md") {
            cut(&fs::read_to_string(entry.path())?, &blocks.join(name))?;
        }
    }
    Ok(())
}
