//! Compiling at run time, which NVRTC and hiprtc do by the same calls.

use std::ffi::{CString, c_char, c_int};

use super::table::{Callee, SUCCESS, Status, calls, constants, output};
use crate::{Compilation, Compiled, Error, Result};

pub(crate) type Program = usize;

constants! {
    INVALID_OPTION: u32 = 5 => "HIPRTC_ERROR_INVALID_OPTION";
    COMPILATION_FAILED: u32 = 6 => "HIPRTC_ERROR_COMPILATION";
}

calls! {
    CompilerCalls {
        create = nvrtcCreateProgram | hiprtcCreateProgram(
            program: *mut Program, text: *const c_char, name: *const c_char, headers: c_int,
            texts: *const *const c_char, names: *const *const c_char);
        build = nvrtcCompileProgram | hiprtcCompileProgram(
            program: Program, count: c_int, options: *const *const c_char);
        log_bytes = nvrtcGetProgramLogSize | hiprtcGetProgramLogSize(program: Program, bytes: *mut usize);
        log = nvrtcGetProgramLog | hiprtcGetProgramLog(program: Program, text: *mut u8);
        binary_bytes = nvrtcGetCUBINSize | hiprtcGetCodeSize(program: Program, bytes: *mut usize);
        binary = nvrtcGetCUBIN | hiprtcGetCode(program: Program, binary: *mut u8);
        destroy = nvrtcDestroyProgram | hiprtcDestroyProgram(program: *mut Program);
    }
}

/// Fetches an output with the pair of calls that give its size and its bytes.
pub(crate) fn read<C: Callee>(
    size: impl FnOnce(*mut usize) -> Status<C>,
    contents: impl FnOnce(*mut u8) -> Status<C>,
) -> Result<Vec<u8>> {
    let mut bytes = vec![0; output(size)?];
    if !bytes.is_empty() {
        contents(bytes.as_mut_ptr()).check()?;
    }
    Ok(bytes)
}

impl<C: Callee> CompilerCalls<C> {
    /// # Safety
    /// `program` has been compiled.
    pub(crate) unsafe fn machine_code(&self, program: Program) -> Result<Vec<u8>> {
        // SAFETY: the caller's promise, and the buffer has the size that the compiler gave.
        unsafe { read(|bytes| self.binary_bytes(program, bytes), |binary| self.binary(program, binary)) }
    }

    /// Compiles with `defaults` before the user's options. If that succeeds, `fetch` gets the program.
    pub(crate) fn compile(
        &self,
        Compilation { main, headers, options }: &Compilation,
        defaults: &[String],
        fetch: impl FnOnce(Program) -> Result<Vec<u8>>,
    ) -> Result<Compiled> {
        let file = CStrings::of([&main.text, &main.name])?;
        let options = CStrings::of(defaults.iter().chain(options))?;
        let texts = CStrings::of(headers.iter().map(|header| &header.text))?;
        let names = CStrings::of(headers.iter().map(|header| &header.name))?;
        let (text, name, count) = (file.pointers[0], file.pointers[1], headers.len() as c_int);
        // SAFETY: the strings outlive the calls, the log has the size that was given, and the program is destroyed once.
        unsafe {
            let mut program = output(|program| {
                self.create(program, text, name, count, texts.pointers.as_ptr(), names.pointers.as_ptr())
            })?;
            let status = self.build(program, options.pointers.len() as c_int, options.pointers.as_ptr());
            let log = read(|bytes| self.log_bytes(program, bytes), |text| self.log(program, text));
            let compiled = log.and_then(|log| {
                let log = String::from_utf8_lossy(&log).trim_end_matches('\0').to_owned();
                match status.code {
                    INVALID_OPTION | COMPILATION_FAILED => Ok(Compiled { binary: None, log }),
                    SUCCESS => Ok(Compiled { binary: Some(fetch(program)?), log }),
                    code => Err(Error::failed("the compiler", format!("error {code}: {log}"))),
                }
            });
            _ = self.destroy(&mut program);
            compiled
        }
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
