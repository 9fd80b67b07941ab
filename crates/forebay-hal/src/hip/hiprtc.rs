//! AMD's run-time compiler, which comes with HIP and needs no device.

use std::collections::BTreeMap;

use libloading::Library;
use parking_lot::Mutex;

use super::library;
use crate::gpu::rtc::CompilerCalls;
use crate::gpu::table::{Callee, Maker};
use crate::{Compilation, Compiled, Error, Result};

/// A loaded hiprtc.
pub struct Hiprtc {
    calls: CompilerCalls<Self>,
    /// The built-in kernels for each architecture. Modules borrow them, so they are never freed.
    builtin: Mutex<BTreeMap<String, &'static [u8]>>,
    _library: Library,
}

impl Callee for Hiprtc {
    const MAKER: Maker = Maker::Amd;
    const VERSIONS: &str = super::Hip::VERSIONS;

    fn error(call: &'static str, code: u32) -> Error {
        Error::failed(call, format!("error {code}"))
    }
}

impl Hiprtc {
    /// The one of the same major version as the HIP that Forebay uses.
    pub fn get() -> Result<&'static Self> {
        super::loaded()?.hiprtc.get_or_init(Self::open).as_ref().map_err(Error::clone)
    }

    fn open() -> Result<Self> {
        // SAFETY: a library of this name is hiprtc, and it is kept beside its table.
        unsafe {
            let (library, _) = library::open("libhiprtc", &[super::loaded()?.major])?;
            Ok(Self { calls: CompilerCalls::load(&library)?, builtin: Mutex::default(), _library: library })
        }
    }

    /// Compiles to a code object for an architecture such as `gfx1100` or `gfx90a:sramecc+:xnack-`.
    pub fn compile(&self, compilation: &Compilation, architecture: &str) -> Result<Compiled> {
        let defaults = [format!("--offload-arch={architecture}")];
        // SAFETY: the program has been compiled.
        self.calls.compile(compilation, &defaults, |program| unsafe { self.calls.machine_code(program) })
    }

    /// The built-in kernels. Code objects run on one architecture each, so none is embedded.
    pub fn builtin(&self, architecture: &str) -> Result<&'static [u8]> {
        let mut known = self.builtin.lock();
        if let Some(binary) = known.get(architecture) {
            return Ok(binary);
        }
        let Compiled { binary, log } = self.compile(&crate::builtin::compilation(), architecture)?;
        let binary = binary.ok_or_else(|| Error::failed("compile the built-in kernels", log))?;
        Ok(known.entry(architecture.to_owned()).or_insert(binary.leak()))
    }
}
