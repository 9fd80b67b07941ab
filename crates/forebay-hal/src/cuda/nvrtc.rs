//! NVIDIA's run-time compiler, which comes with a toolkit or a pip wheel and not with the driver.

use std::env;
use std::ffi::{CStr, CString, OsString, c_char, c_int};
use std::fmt;
use std::path::{Path, PathBuf};

use libloading::Library;

use crate::{Compilation, Compiled, Error, Result};

const OVERRIDE: &str = "FOREBAY_NVRTC";
const INVALID_OPTION: u32 = 5;
const COMPILATION_FAILED: u32 = 6;

type Program = usize;

/// A loaded NVRTC. It displays as its name and version.
pub struct Nvrtc {
    library: Library,
    _builtins: Vec<Library>,
    version: (c_int, c_int),
}

/// Calls an entry of NVRTC, whose declaration the argument types repeat, and gives its status.
macro_rules! nvrtc {
    ($library:expr, $symbol:ident($($argument:expr => $type:ty),*)) => {
        $library
            .get::<unsafe extern "C" fn($($type),*) -> u32>(stringify!($symbol))
            .map(|call| call($($argument),*))
            .map_err(|error| Error::failed(stringify!($symbol), error))
    };
}

fn succeeded(status: Result<u32>) -> Result<()> {
    match status? {
        0 => Ok(()),
        code => Err(Error::failed("NVRTC", format!("error {code}"))),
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
    /// The newest one whose output a driver of the major version `driver` accepts.
    pub fn find(driver: u32) -> Result<Self> {
        if let Some(path) = env::var_os(OVERRIDE).filter(|path| !path.is_empty()) {
            return Self::open(Path::new(&path));
        }
        let file = |major: u32| match cfg!(windows) {
            true => format!("nvrtc64_{major}0_0.dll"),
            false => format!("libnvrtc.so.{major}"),
        };
        let mut paths = (12..=driver)
            .rev()
            .flat_map(|major| folders(major).into_iter().map(move |folder| folder.join(file(major))));
        paths.find_map(|path| Self::open(&path).ok()).ok_or_else(|| {
            let wheel = if driver == 12 { "nvidia-cuda-nvrtc-cu12" } else { "nvidia-cuda-nvrtc" };
            let advice =
                format!("install a CUDA toolkit, run `pip install {wheel}`, or set {OVERRIDE} to the file");
            Error::unsupported("find NVRTC", format!("{} is missing; {advice}", file(driver)))
        })
    }

    fn open(path: &Path) -> Result<Self> {
        // SAFETY: files of these names are NVRTC's, whose initialisers have no conditions.
        unsafe {
            let library = Library::new(OsString::from(path))
                .map_err(|error| super::api::load_error("load NVRTC", error))?;
            // NVRTC opens its built-ins by bare name, which finds them only if they are already loaded.
            let beside = entries(path.parent().unwrap_or(path), "libnvrtc-builtins.so.");
            let _builtins =
                beside.into_iter().filter_map(|path| Library::new(OsString::from(path)).ok()).collect();
            let (mut major, mut minor) = (0, 0);
            succeeded(nvrtc!(library, nvrtcVersion(&mut major => *mut c_int, &mut minor => *mut c_int)))?;
            Ok(Self { library, _builtins, version: (major, minor) })
        }
    }

    /// Compiles for a device of this compute capability, such as 90. The result is a cubin, because a driver
    /// refuses PTX that is newer than itself. A device that is newer than the compiler gets PTX.
    pub fn compile(&self, compilation: &Compilation, architecture: u32) -> Result<Compiled> {
        let Compilation { main, headers, options } = compilation;
        let target = self.newest_target(architecture)?;
        let (kind, output) = if target == architecture { ("sm", "CUBIN") } else { ("compute", "PTX") };
        let defaults = [format!("--gpu-architecture={kind}_{target}"), "--no-source-include".to_owned()];
        let file = CStrings::of([&main.text, &main.name])?;
        let options = CStrings::of(defaults.iter().chain(options))?;
        let texts = CStrings::of(headers.iter().map(|header| &header.text))?;
        let names = CStrings::of(headers.iter().map(|header| &header.name))?;
        let mut program: Program = 0;
        // SAFETY: the types are those of `nvrtc.h`, the strings outlive the calls, and the program is destroyed once.
        unsafe {
            succeeded(nvrtc!(self.library, nvrtcCreateProgram(
                &mut program => *mut Program, file.pointers[0] => *const c_char, file.pointers[1] => *const c_char,
                headers.len() as c_int => c_int, texts.pointers.as_ptr() => *const *const c_char,
                names.pointers.as_ptr() => *const *const c_char)))?;
            let status = nvrtc!(self.library, nvrtcCompileProgram(
                program => Program, options.pointers.len() as c_int => c_int,
                options.pointers.as_ptr() => *const *const c_char));
            let compiled = self.read(program, "ProgramLog").and_then(|log| {
                let log = CStr::from_bytes_until_nul(&log).unwrap_or_default().to_string_lossy().into_owned();
                match status {
                    Ok(INVALID_OPTION | COMPILATION_FAILED) => Ok(Compiled { binary: None, log }),
                    Ok(0) => Ok(Compiled { binary: Some(self.read(program, output)?), log }),
                    other => Err(Error::failed("nvrtcCompileProgram", format!("error {}: {log}", other?))),
                }
            });
            _ = nvrtc!(self.library, nvrtcDestroyProgram(&mut program => *mut Program));
            compiled
        }
    }

    fn newest_target(&self, architecture: u32) -> Result<u32> {
        let mut count = 0;
        // SAFETY: the types are those of `nvrtc.h`, and the list has the length that NVRTC gave.
        let known = unsafe {
            succeeded(nvrtc!(self.library, nvrtcGetNumSupportedArchs(&mut count => *mut c_int)))?;
            let mut known = vec![0; count as usize];
            succeeded(nvrtc!(self.library, nvrtcGetSupportedArchs(known.as_mut_ptr() => *mut u32)))?;
            known
        };
        let newest = known.into_iter().filter(|&known| known <= architecture).max();
        newest
            .ok_or_else(|| Error::unsupported("compile", format!("{self} no longer knows sm_{architecture}")))
    }

    /// # Safety
    /// `program` is live, and NVRTC has an output called `kind`.
    unsafe fn read(&self, program: Program, kind: &str) -> Result<Vec<u8>> {
        // SAFETY: both entries take a program and a pointer, and the buffer has the size that NVRTC gave.
        unsafe {
            let call = |suffix: &str, answer: *mut u8| {
                let entry = self.library.get::<unsafe extern "C" fn(Program, *mut u8) -> u32>(&*format!(
                    "nvrtcGet{kind}{suffix}"
                ));
                succeeded(
                    entry.map(|entry| entry(program, answer)).map_err(|error| Error::failed("NVRTC", error)),
                )
            };
            let mut bytes = 0usize;
            call("Size", (&raw mut bytes).cast())?;
            let mut output = vec![0; bytes];
            call("", output.as_mut_ptr()).map(|()| output)
        }
    }
}

impl fmt::Display for Nvrtc {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "NVRTC {}.{}", self.version.0, self.version.1)
    }
}

struct CStrings {
    pointers: Vec<*const c_char>,
    _owners: Vec<CString>,
}

impl CStrings {
    fn of<'a>(texts: impl IntoIterator<Item = &'a String>) -> Result<Self> {
        let owners = texts.into_iter().map(|text| CString::new(text.as_str())).collect::<Result<Vec<_>, _>>();
        let _owners = owners.map_err(|error| Error::failed("the source", error))?;
        Ok(Self { pointers: _owners.iter().map(|text| text.as_ptr()).collect(), _owners })
    }
}
