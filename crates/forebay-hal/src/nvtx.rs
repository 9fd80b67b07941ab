//! Named ranges for a profiler that has attached itself to the process, as Nsight and rocprofv3 do.
//!
//! NVTX is a protocol and no library. A tool names itself in an environment variable, is handed tables
//! of empty function slots, and fills in those that it serves.

use std::ffi::{CString, c_char, c_int, c_uint, c_void};
use std::marker::PhantomData;
use std::mem::transmute;
use std::ptr;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicPtr, Ordering};

const VERSION: u32 = 3;
/// The slots of each module, numbered from 1: core, CUDA, OpenCL, the CUDA runtime, domains and locks.
const MODULE_SLOTS: [usize; 6] = [16, 9, 15, 7, 16, 7];
const ROW: usize = 17;
const RANGE_PUSH: usize = 9;
const RANGE_POP: usize = 11;

pub(crate) type Push = unsafe extern "system" fn(*const c_char) -> c_int;
pub(crate) type Pop = unsafe extern "system" fn() -> c_int;
type Slot = AtomicPtr<c_void>;
type Initialise = unsafe extern "system" fn(unsafe extern "system" fn(u32) -> *const c_void) -> c_int;

static SLOTS: [[Slot; ROW]; 6] = [const { [const { Slot::new(ptr::null_mut()) }; ROW] }; 6];
/// A module's table points to its slots. Its first and last entries are null.
static TABLES: LazyLock<[[Option<&Slot>; ROW]; 6]> = LazyLock::new(|| {
    std::array::from_fn(|module| {
        std::array::from_fn(|id| (1..MODULE_SLOTS[module]).contains(&id).then(|| &SLOTS[module][id]))
    })
});

/// `NvtxExportTableCallbacks`
#[repr(C)]
struct Callbacks(usize, unsafe extern "system" fn(c_uint, *mut *const Option<&Slot>, *mut c_uint) -> c_int);

/// `NvtxExportTableVersionInfo`
#[repr(C)]
struct VersionInfo(usize, u32, u32, extern "system" fn(u32));

/// # Safety
/// Each pointer is null or writable.
unsafe extern "system" fn module_table(
    module: c_uint,
    table: *mut *const Option<&Slot>,
    slots: *mut c_uint,
) -> c_int {
    let module = (module as usize).wrapping_sub(1);
    let Some(found) = TABLES.get(module) else { return 0 };
    // SAFETY: the caller's promise.
    let (table, slots) = unsafe { (table.as_mut(), slots.as_mut()) };
    table.into_iter().for_each(|table| *table = found.as_ptr());
    slots.into_iter().for_each(|slots| *slots = MODULE_SLOTS[module] as c_uint);
    1
}

extern "system" fn export_table(id: u32) -> *const c_void {
    extern "system" fn note_tools_version(_: u32) {}
    static CALLBACKS: Callbacks = Callbacks(size_of::<Callbacks>(), module_table);
    static INFO: VersionInfo = VersionInfo(size_of::<VersionInfo>(), VERSION, 0, note_tools_version);
    match id {
        1 => ptr::from_ref(&CALLBACKS).cast(),
        3 => ptr::from_ref(&INFO).cast(),
        _ => ptr::null(),
    }
}

/// Whether a tool is listening, by NVTX or by roctx.
pub fn is_attached() -> bool {
    is_nvtx_attached() || roctx().is_some()
}

fn roctx() -> Option<(Push, Pop)> {
    #[cfg(feature = "hip")]
    return *crate::hip::roctx::RANGES;
    #[cfg(not(feature = "hip"))]
    None
}

fn is_nvtx_attached() -> bool {
    static IS_ATTACHED: LazyLock<bool> = LazyLock::new(|| {
        let Some(path) = std::env::var_os("NVTX_INJECTION64_PATH") else { return false };
        // SAFETY: the variable names an NVTX tool, whose entry has this type. It stays loaded for good.
        unsafe {
            libloading::Library::new(path).is_ok_and(|tool| {
                let tool = std::mem::ManuallyDrop::new(tool);
                tool.get::<Initialise>("InitializeInjectionNvtx2").is_ok_and(|entry| entry(export_table) != 0)
            })
        }
    });
    *IS_ATTACHED
}

fn nvtx() -> Option<(Push, Pop)> {
    let slot = |id: usize| Some(SLOTS[0][id].load(Ordering::Relaxed)).filter(|slot| !slot.is_null());
    let (push, pop) = is_nvtx_attached().then(|| slot(RANGE_PUSH).zip(slot(RANGE_POP)))??;
    // SAFETY: the tool stored `nvtxRangePushA` and `nvtxRangePop` there.
    Some(unsafe { (transmute::<*mut c_void, Push>(push), transmute::<*mut c_void, Pop>(pop)) })
}

/// A range of this thread's time, which ends when it is dropped.
pub struct Range([Option<Pop>; 2], PhantomData<*const ()>);

impl Range {
    /// `None` if no tool wants it.
    pub fn begin(name: &str) -> Option<Range> {
        let tools = [nvtx(), roctx()];
        tools.iter().any(Option::is_some).then(|| {
            let name = CString::new(name.replace('\0', " ")).unwrap_or_default();
            let begin = |(push, pop): (Push, Pop)| {
                // SAFETY: it takes any string, and copies it.
                unsafe { push(name.as_ptr()) };
                pop
            };
            Range(tools.map(|tool| tool.map(begin)), PhantomData)
        })
    }
}

impl Drop for Range {
    fn drop(&mut self) {
        // SAFETY: each ends the range that `begin` pushed on this thread.
        self.0.iter().flatten().for_each(|pop| _ = unsafe { pop() });
    }
}
