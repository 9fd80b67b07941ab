use std::path::Path;

use forebay_hal::{Compilation, PRELUDE, SourceFile};

use crate::{Error, Result};

const MOST_FILE_BYTES: u64 = 256 << 20;

/// Kernels as text, for [`Module::compile`](crate::Module::compile).
#[derive(Clone, Debug)]
pub struct KernelSource(pub(super) Compilation);

impl KernelSource {
    /// The compiler's messages call it `name`, and count lines from the first of `text`.
    pub fn new(name: impl Into<String>, text: impl Into<String>) -> Self {
        let text: String = text.into();
        Self(Compilation::of(name, text.trim_start_matches('\u{feff}')))
    }

    /// Reads a UTF-8 file of up to 256 MiB.
    pub fn read(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let text = crate::files::read(path, MOST_FILE_BYTES)
            .and_then(|bytes| String::from_utf8(bytes).map_err(std::io::Error::other));
        Ok(Self::new(
            path.display().to_string(),
            text.map_err(|error| Error::file("read the kernel source", path, error))?,
        ))
    }

    /// Adds a file for `#include`, in place of any of that name.
    #[must_use]
    pub fn header(mut self, name: impl Into<String>, text: impl Into<String>) -> Self {
        let header = SourceFile { name: name.into(), text: text.into() };
        self.0.headers.retain(|known| known.name != header.name);
        self.0.headers.push(header);
        self
    }

    /// Defines a macro, which bakes a setting into the kernels.
    #[must_use]
    pub fn define(self, name: &str, value: impl std::fmt::Display) -> Self {
        self.option(format!("-D{name}={value}"))
    }

    /// Adds one of the compiler's own options, such as `--use_fast_math` or `-I/usr/local/cuda/include`.
    #[must_use]
    pub fn option(mut self, option: impl Into<String>) -> Self {
        self.0.options.push(option.into());
        self
    }

    /// Whether the compiler reads nothing but what is here, so that its result can be cached.
    pub(super) fn is_self_contained(&self) -> bool {
        let Compilation { main, headers, options } = &self.0;
        let names_a_header = |rest: &str| {
            let name =
                rest.trim_start().strip_prefix(['"', '<']).and_then(|rest| rest.split(['"', '>']).next());
            headers.iter().any(|header| Some(header.name.as_str()) == name)
        };
        let includes_only_headers = |file: &SourceFile| {
            let directives =
                file.text.split('#').skip(1).filter_map(|after| after.trim_start().strip_prefix("include"));
            // The prelude's one `#include` is for compilers that run ahead of time.
            file.text == PRELUDE || { directives }.all(names_a_header) && !file.text.contains("__has_include")
        };
        let reads_files = |option: &String| {
            option.starts_with("-I")
                || !option.starts_with("-D") && (option.contains("include") || option.contains("pch"))
        };
        headers.iter().chain([main]).all(includes_only_headers) && !options.iter().any(reads_files)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_source_that_reads_no_file_is_self_contained() {
        let with = |text: &str| KernelSource::new("main", text).header("own.h", "int x;");
        assert!(
            with("#include <forebay_kernel.h>\n # include \"own.h\"")
                .define("include", 1)
                .is_self_contained()
        );
        for text in [
            "#include \"/usr/other.h\"",
            "#  include <cuda_fp16.h>",
            "#include NAME",
            "#if __has_include(<a>)",
        ] {
            assert!(!with(text).is_self_contained(), "{text}");
        }
        assert!(!with("").header("own.h", "#include <other.h>").is_self_contained());
        assert!(!with("").option("--pre-include=other.h").is_self_contained());
        assert!(!with("").option("-Ifolder").is_self_contained());
    }
}
