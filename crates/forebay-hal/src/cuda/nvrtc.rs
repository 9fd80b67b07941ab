//! NVIDIA's run-time compiler, which comes with a toolkit or a pip wheel and not with the driver.

use std::env;
use std::ffi::{OsString, c_int};
use std::fmt;
use std::path::{Path, PathBuf};

use libloading::Library;

use crate::gpu::rtc::{self, CompilerCalls, Program};
use crate::gpu::table::{Callee, Maker, calls, load_error, output};
use crate::{Compilation, Compiled, Error, Result};

const OVERRIDE: &str = "FOREBAY_NVRTC";
/// The drivers of CUDA 13.0 still run older devices, which only NVRTC 12 compiles for.
const OLDEST_TARGET_OF_13: u32 = 75;

calls! {
    NvrtcCalls {
        version = nvrtcVersion(major: *mut c_int, minor: *mut c_int);
        target_count = nvrtcGetNumSupportedArchs(count: *mut c_int);
        targets = nvrtcGetSupportedArchs(targets: *mut u32);
        ptx_bytes = nvrtcGetPTXSize(program: Program, bytes: *mut usize);
        ptx = nvrtcGetPTX(program: Program, text: *mut u8);
    }
}

/// A loaded NVRTC. It displays as its name and version.
pub struct Nvrtc {
    shared: CompilerCalls<Self>,
    own: NvrtcCalls<Self>,
    version: (c_int, c_int),
    _library: Library,
    _builtins: Vec<Library>,
}

impl Callee for Nvrtc {
    const MAKER: Maker = Maker::Nvidia;
    const VERSIONS: &str = "NVRTC 12.0 or later";

    fn error(call: &'static str, code: u32) -> Error {
        Error::failed(call, format!("error {code}"))
    }
}

fn entries(folder: &Path, prefix: &str) -> Vec<PathBuf> {
    let all = folder.read_dir().into_iter().flatten().flatten();
    all.filter(|entry| entry.file_name().to_string_lossy().starts_with(prefix))
        .map(|entry| entry.path())
        .collect()
}

/// Where toolkits, conda and pip put it. The empty path stands for the system's own search.
fn folders(major: u32) -> Vec<PathBuf> {
    let named =
        |variables: &[&str]| variables.iter().filter_map(env::var_os).map(PathBuf::from).collect::<Vec<_>>();
    let path = env::var_os("PATH").unwrap_or_default();
    let pythons =
        env::split_paths(&path).filter(|bin| bin.join("python3").exists()).map(|bin| bin.join(".."));
    let mut prefixes = named(&["CUDA_HOME", "CUDA_PATH", "VIRTUAL_ENV", "CONDA_PREFIX"]);
    prefixes.extend(
        pythons.chain(["/usr/local/cuda".into()]).chain(env::home_dir().map(|home| home.join(".local"))),
    );

    let mut folders = vec![PathBuf::new()];
    for prefix in prefixes {
        folders.extend(["lib64", "lib", "bin", "bin/x64"].map(|folder| prefix.join(folder)));
        for python in entries(&prefix.join("lib"), "python3") {
            let wheels = ["site-packages", "dist-packages"].map(|site| python.join(site).join("nvidia"));
            let inside = [format!("cu{major}/lib"), "cuda_nvrtc/lib".to_owned()];
            folders.extend(wheels.iter().flat_map(|wheel| inside.iter().map(|folder| wheel.join(folder))));
        }
    }
    folders
}

impl Nvrtc {
    /// The newest one whose output a driver of the major version `driver` accepts, and that still knows this
    /// compute capability.
    pub fn find(driver: u32, architecture: u32) -> Result<Self> {
        if let Some(path) = env::var_os(OVERRIDE).filter(|path| !path.is_empty()) {
            return Self::open(Path::new(&path));
        }
        let file = |major: u32| match cfg!(windows) {
            true => format!("nvrtc64_{major}0_0.dll"),
            false => format!("libnvrtc.so.{major}"),
        };
        let newest = if architecture < OLDEST_TARGET_OF_13 { driver.min(12) } else { driver };
        let mut paths = (12..=newest)
            .rev()
            .flat_map(|major| folders(major).into_iter().map(move |folder| folder.join(file(major))));
        paths.find_map(|path| Self::open(&path).ok()).ok_or_else(|| {
            let wheel = if newest == 12 { "nvidia-cuda-nvrtc-cu12" } else { "nvidia-cuda-nvrtc" };
            let advice =
                format!("install a CUDA toolkit, run `pip install {wheel}`, or set {OVERRIDE} to the file");
            Error::unsupported("find NVRTC", format!("{} is missing; {advice}", file(newest)))
        })
    }

    fn open(path: &Path) -> Result<Self> {
        // SAFETY: files of these names are NVRTC's, whose initialisers have no conditions.
        unsafe {
            let library =
                Library::new(OsString::from(path)).map_err(|error| load_error("cannot load NVRTC", error))?;
            // NVRTC opens its built-ins by bare name, which finds them only if they are already loaded.
            let beside = entries(path.parent().unwrap_or(path), "libnvrtc-builtins.so.");
            let _builtins =
                beside.into_iter().filter_map(|path| Library::new(OsString::from(path)).ok()).collect();
            let (mut major, mut minor) = (0, 0);
            let (shared, own) = (CompilerCalls::load(&library)?, NvrtcCalls::load(&library)?);
            own.version(&mut major, &mut minor).check()?;
            Ok(Self { shared, own, version: (major, minor), _library: library, _builtins })
        }
    }

    /// Compiles for a device of this compute capability, such as 90. The result is a cubin, because a driver
    /// refuses PTX that is newer than itself. A device that is newer than the compiler gets PTX.
    pub fn compile(&self, compilation: &Compilation, architecture: u32) -> Result<Compiled> {
        let target = self.newest_target(architecture)?;
        let kind = if target == architecture { "sm" } else { "compute" };
        let defaults = [format!("--gpu-architecture={kind}_{target}"), "--no-source-include".to_owned()];
        // SAFETY: the program has been compiled, and the buffer has the size that NVRTC gave.
        self.shared.compile(compilation, &defaults, |program| unsafe {
            match target == architecture {
                true => self.shared.machine_code(program),
                false => {
                    rtc::read(|bytes| self.own.ptx_bytes(program, bytes), |text| self.own.ptx(program, text))
                }
            }
        })
    }

    fn newest_target(&self, architecture: u32) -> Result<u32> {
        // SAFETY: the list has the length that NVRTC gave.
        let known = unsafe {
            let mut known = vec![0; output(|count| self.own.target_count(count))? as usize];
            self.own.targets(known.as_mut_ptr()).check()?;
            known
        };
        let newest = known.into_iter().filter(|&known| known <= architecture).max();
        newest
            .ok_or_else(|| Error::unsupported("compile", format!("{self} no longer knows sm_{architecture}")))
    }
}

impl fmt::Display for Nvrtc {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "NVRTC {}.{}", self.version.0, self.version.1)
    }
}
