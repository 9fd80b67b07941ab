//! OpenCL's reference-counted objects, and its errors.

use std::ffi::c_void;

use cl3::error_codes::{
    CL_INVALID_BUFFER_SIZE, CL_MEM_OBJECT_ALLOCATION_FAILURE, CL_OUT_OF_HOST_MEMORY, CL_OUT_OF_RESOURCES,
    error_text,
};
use cl3::event::{CL_COMPLETE, CL_EVENT_COMMAND_EXECUTION_STATUS};

use crate::{Error, ErrorKind, Result};

pub(super) type Raw = *mut c_void;
type Release = unsafe fn(Raw) -> Result<(), i32>;

pub(super) fn api() -> Result<&'static cl3::OpenClRuntime> {
    cl3::load_library().as_ref().map_err(|error| Error::failed("load OpenCL", error))
}

/// Names the call that a status came from.
pub(super) trait Called<T> {
    fn of(self, call: &'static str) -> Result<T>;
}

impl<T> Called<T> for Result<T, i32> {
    fn of(self, call: &'static str) -> Result<T> {
        self.map_err(|code| {
            let message = format!("{} (error {code})", error_text(code));
            match code {
                CL_MEM_OBJECT_ALLOCATION_FAILURE | CL_OUT_OF_HOST_MEMORY | CL_INVALID_BUFFER_SIZE => {
                    Error::out_of_memory(call, message)
                }
                // From other calls, it is also how some drivers tell of a kernel's fault.
                CL_OUT_OF_RESOURCES if call == "clCreateBuffer" => Error::out_of_memory(call, message),
                _ => Error::failed(call, message),
            }
        })
    }
}

/// One reference to an object.
pub(super) struct Object {
    pub(super) raw: Raw,
    release: Release,
}

// SAFETY: OpenCL's calls are thread-safe, but for setting a kernel's arguments, which happens under a lock.
unsafe impl Send for Object {}
// SAFETY: as above.
unsafe impl Sync for Object {}

impl Object {
    /// # Safety
    /// `made` is a new reference, which `release` gives back.
    pub(super) unsafe fn new(call: &'static str, made: Result<Raw, i32>, release: Release) -> Result<Self> {
        made.of(call).map(|raw| Self { raw, release })
    }
}

impl Drop for Object {
    fn drop(&mut self) {
        // SAFETY: the promise of `new`.
        _ = unsafe { (self.release)(self.raw) };
    }
}

/// The end of a command.
pub(super) struct Event(pub(super) Object);

impl Event {
    /// # Safety
    /// `made` is a new reference to an event.
    pub(super) unsafe fn new(call: &'static str, made: Result<Raw, i32>) -> Result<Self> {
        // SAFETY: the caller's promise.
        unsafe { Object::new(call, made, cl3::event::release_event) }.map(Self)
    }

    /// A command that ended abnormally leaves its context in no defined state.
    fn has_ended(&self) -> Result<bool> {
        match cl3::event::get_event_info(self.0.raw, CL_EVENT_COMMAND_EXECUTION_STATUS)
            .of("clGetEventInfo")?
            .to_int()
        {
            failure @ ..0 => {
                Err(failure).of("a command").map_err(|error| Error { kind: ErrorKind::Fault, ..error })
            }
            status => Ok(status == CL_COMPLETE),
        }
    }

    /// A status alone is no synchronisation point: only a wait shows the command's writes to other queues.
    pub(super) fn is_complete(&self) -> Result<bool> {
        if self.has_ended()? { self.wait().map(|()| true) } else { Ok(false) }
    }

    pub(super) fn wait(&self) -> Result<()> {
        cl3::event::wait_for_events(&[self.0.raw])
            .of("clWaitForEvents")
            .or_else(|error| self.has_ended().and(Err(error)))
    }
}
