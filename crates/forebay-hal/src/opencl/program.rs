//! Compiled programs, and launching their kernels.

use std::ffi::CString;
use std::ptr::{null, null_mut};

use cl3::error_codes::{
    CL_BUILD_PROGRAM_FAILURE, CL_COMPILE_PROGRAM_FAILURE, CL_INVALID_COMPILER_OPTIONS,
    CL_INVALID_KERNEL_NAME, CL_LINK_PROGRAM_FAILURE,
};
use cl3::{kernel, program};
use parking_lot::Mutex;

use super::OpenCl;
use super::api::{Called, Object, Raw, api};
use super::memory::Base;
use super::queue::Queue;
use crate::{Compilation, Error, LaunchShape, Result, SourceFile};

fn c_string(text: &str) -> Result<CString> {
    CString::new(text).map_err(|error| Error::failed("the source", error))
}

fn succeeded(status: Option<i32>) -> Result<(), i32> {
    Some(status.unwrap_or(cl3::error_codes::DLOPEN_FUNCTION_NOT_AVAILABLE))
        .filter(|&status| status != 0)
        .map_or(Ok(()), Err)
}

/// `cl3` passes lists of slices as if they were lists of pointers, so calls that take such lists are made directly.
///
/// # Safety
/// `make` is a valid call that returns a new reference to a program.
unsafe fn create(
    call: &'static str,
    make: impl FnOnce(&cl3::OpenClRuntime, *mut i32) -> Option<Raw>,
) -> Result<Object> {
    let mut status = 0;
    let made = make(api()?, &mut status);
    let made = succeeded(made.map(|_| status)).map(|()| made.unwrap_or(null_mut()));
    // SAFETY: the caller's promise.
    unsafe { Object::new(call, made, program::release_program) }
}

/// Each driver has a name of its own for the main file, and not all honour `#line`.
fn with_own_name(log: &str, name: &str, headers: &[SourceFile]) -> String {
    let is_drivers = |file: &str| {
        (file.ends_with(".cl") || ["<kernel>", "<source>", "<stdin>"].contains(&file))
            && !headers.iter().any(|header| file.ends_with(&header.name))
    };
    let rename = |word: &str| match word.split_once(':').filter(|(file, _)| is_drivers(file)) {
        Some((_, place)) => format!("{name}:{place}"),
        None => word.to_owned(),
    };
    log.split_inclusive(char::is_whitespace).map(rename).collect()
}

/// OpenCL takes its options as one text, which drivers split and unquote each in their own way. So a definition with
/// a space or a quote goes in a file of its own, which includes the main one and so leaves its lines their numbers.
fn with_safe_options(compilation: &Compilation) -> Compilation {
    const MAIN: &str = "forebay_main.cl";
    let (mut safe, mut text) = (compilation.clone(), String::new());
    let is_plain =
        |text: &str| !text.contains(|letter: char| letter.is_whitespace() || "\"'\\".contains(letter));
    safe.options.retain(|option| {
        let definition = option.strip_prefix("-D").and_then(|rest| rest.split_once('='));
        let awkward = definition.filter(|(_, value)| !is_plain(value));
        awkward.inspect(|(name, value)| text += &format!("#define {name} {value}\n")).is_none()
    });
    if !text.is_empty() {
        let text = std::mem::replace(&mut safe.main.text, format!("{text}#include \"{MAIN}\"\n"));
        safe.headers.push(SourceFile { name: MAIN.to_owned(), text });
    }
    safe
}

impl OpenCl {
    fn log_of(&self, program: &Object) -> String {
        program::get_program_build_info(program.raw, self.id.0, program::CL_PROGRAM_BUILD_LOG)
            .map(String::from)
            .unwrap_or_default()
    }

    /// The program, unless the source was refused, and the compiler's log.
    pub(super) fn build(&self, compilation: &Compilation) -> Result<(Option<Object>, String)> {
        let Compilation { main, headers, options } = &with_safe_options(compilation);
        let (context, devices) = (self.context.raw, [self.id.0]);
        // Some drivers find a header that they were given only by a name in quotes.
        let quoted = |text: &str| {
            let quote = |text: String, SourceFile { name, .. }: &SourceFile| {
                text.replace(&format!("include <{name}>"), &format!("include \"{name}\""))
            };
            headers.iter().fold(text.to_owned(), quote)
        };
        let source = |text: &str| {
            let text = c_string(&quoted(text))?;
            // SAFETY: there is one text, which ends in a zero byte.
            unsafe {
                create("clCreateProgramWithSource", |api, status| {
                    api.clCreateProgramWithSource(context, 1, &text.as_ptr(), null(), status)
                })
            }
        };
        let (compiled, included) = (
            source(&main.text)?,
            headers.iter().map(|header| source(&header.text)).collect::<Result<Vec<_>>>()?,
        );
        let names = headers.iter().map(|header| c_string(&header.name)).collect::<Result<Vec<_>>>()?;
        let (included, names): (Vec<Raw>, Vec<_>) =
            included.iter().zip(&names).map(|(header, name)| (header.raw, name.as_ptr())).unzip();
        let (options, count) = (c_string(&options.join(" "))?, included.len() as u32);
        let (included, names) =
            if count == 0 { (null(), null()) } else { (included.as_ptr(), names.as_ptr()) };
        let status = api()?.clCompileProgram(
            compiled.raw,
            1,
            devices.as_ptr(),
            options.as_ptr(),
            count,
            included,
            names,
            None,
            null_mut(),
        );
        let log = || with_own_name(&self.log_of(&compiled), &main.name, &compilation.headers);
        match succeeded(status) {
            Err(CL_COMPILE_PROGRAM_FAILURE | CL_BUILD_PROGRAM_FAILURE) => {
                return Ok((None, log()));
            }
            Err(CL_INVALID_COMPILER_OPTIONS) => {
                return Ok((None, format!("{options:?} has an unknown option\n{}", log())));
            }
            other => other.of("clCompileProgram")?,
        }
        let (linked, complaint) = self.link(&compiled)?;
        Ok((linked, log() + &complaint))
    }

    /// The executable, or else why the linker refused. `cl3` drops the program that has those words.
    fn link(&self, compiled: &Object) -> Result<(Option<Object>, String)> {
        const CALL: &str = "clLinkProgram";
        let (context, options, mut status) = (self.context.raw, c"".as_ptr(), 0);
        let made = api()?.clLinkProgram(
            context,
            1,
            &self.id.0,
            options,
            1,
            &compiled.raw,
            None,
            null_mut(),
            &mut status,
        );
        // SAFETY: a program that is returned is a new reference, whatever the status.
        let linked = unsafe {
            Object::new(CALL, made.filter(|made| !made.is_null()).ok_or(status), program::release_program)
        };
        match succeeded(made.map(|_| status)) {
            Err(CL_LINK_PROGRAM_FAILURE | CL_BUILD_PROGRAM_FAILURE) => {
                let log = linked.map(|linked| self.log_of(&linked)).unwrap_or_default();
                Ok((None, format!("it compiles, but does not link\n{log}")))
            }
            other => other.of(CALL).and(linked).map(|linked| (Some(linked), String::new())),
        }
    }

    /// # Safety
    /// `binary` is what this driver made for this device.
    pub(super) unsafe fn load(&self, binary: &[u8]) -> Result<Object> {
        // SAFETY: the caller's promise.
        let loaded = unsafe {
            create("clCreateProgramWithBinary", |api, status| {
                api.clCreateProgramWithBinary(
                    self.context.raw,
                    1,
                    &self.id.0,
                    &binary.len(),
                    &binary.as_ptr(),
                    null_mut(),
                    status,
                )
            })
        }?;
        let built =
            program::build_program(loaded.raw, &[self.id.0], c"", None, null_mut()).of("clBuildProgram");
        built
            .map_err(|error| Error {
                message: format!("{}\n{}", error.message, self.log_of(&loaded)),
                ..error
            })
            .map(|()| loaded)
    }
}

/// One argument of a kernel.
pub(super) enum Argument<'a> {
    Value(&'a [u8]),
    /// The host stands for a null pointer.
    Memory(Base),
    Local(u32),
}

pub(super) struct Kernel {
    pub(super) object: Object,
    /// Arguments are the kernel's state, from when they are set until the launch is queued.
    launching: Mutex<()>,
}

impl Kernel {
    pub(super) fn find(program: &Object, name: &str) -> Result<Option<Self>> {
        match CString::new(name).map(|name| kernel::create_kernel(program.raw, &name)) {
            Err(_) | Ok(Err(CL_INVALID_KERNEL_NAME)) => Ok(None),
            Ok(made) => Ok(Some(Self {
                // SAFETY: it is a new reference to a kernel.
                object: unsafe { Object::new("clCreateKernel", made, kernel::release_kernel) }?,
                launching: Mutex::new(()),
            })),
        }
    }

    /// `indirect` lists the shared virtual memory that it reaches without an argument.
    ///
    /// # Safety
    /// The arguments are the kernel's, and it may run with them in the order of `queue`.
    pub(super) unsafe fn launch(
        &self,
        queue: &Queue,
        shape: &LaunchShape,
        arguments: &[Argument<'_>],
        indirect: &[Raw],
    ) -> Result<()> {
        let (raw, _launching) = (self.object.raw, self.launching.lock());
        let (local, global) = (
            shape.threads.map(|threads| threads as usize),
            [0, 1, 2].map(|axis| shape.blocks[axis] as usize * shape.threads[axis] as usize),
        );
        // SAFETY: the caller's promise. The driver copies each value.
        unsafe {
            for (index, argument) in (0..).zip(arguments) {
                let set = match *argument {
                    Argument::Value(bytes) => {
                        kernel::set_kernel_arg(raw, index, bytes.len(), bytes.as_ptr().cast())
                    }
                    Argument::Local(bytes) => {
                        kernel::set_kernel_arg(raw, index, bytes.max(1) as usize, null())
                    }
                    Argument::Memory(Base::Host) => {
                        kernel::set_kernel_arg(raw, index, size_of::<Raw>(), null())
                    }
                    Argument::Memory(Base::Buffer(buffer)) => {
                        kernel::set_kernel_arg(raw, index, size_of::<Raw>(), (&raw const buffer).cast())
                    }
                    Argument::Memory(Base::Shared(pointer)) => {
                        kernel::set_kernel_arg_svm_pointer(raw, index, pointer as Raw)
                    }
                };
                set.of("clSetKernelArg").map_err(|error| Error {
                    message: format!("argument {}: {}", index + 1, error.message),
                    ..error
                })?;
            }
            if !indirect.is_empty() {
                kernel::set_kernel_exec_info(
                    raw,
                    kernel::CL_KERNEL_EXEC_INFO_SVM_PTRS,
                    size_of_val(indirect),
                    indirect.as_ptr().cast(),
                )
                .of("clSetKernelExecInfo")?;
            }
            queue.push("clEnqueueNDRangeKernel", |queue| {
                cl3::command_queue::enqueue_nd_range_kernel(
                    queue,
                    raw,
                    3,
                    null(),
                    global.as_ptr(),
                    local.as_ptr(),
                    0,
                    null(),
                )
            })
        }
        .map(drop)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_log_names_the_users_file_and_leaves_headers_alone() {
        let headers = [SourceFile { name: "own.cl".to_owned(), text: String::new() }];
        let log = "<kernel>:3:2: error: a\nerror: /cache/temp_1.cl:4:1: b\n./own.cl:5:1: c";
        assert_eq!(
            with_own_name(log, "k.cu", &headers),
            "k.cu:3:2: error: a\nerror: k.cu:4:1: b\n./own.cl:5:1: c"
        );
    }
}
