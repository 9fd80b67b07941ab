//! Checks every row of the tables against AMD's headers, by writing it as an assertion in C++.

use std::ffi::c_void;
use std::mem::offset_of;
use std::process::Command;

use super::api::{self, DeviceProperties, HipCalls};
use super::{Hip, Hiprtc};
use crate::gpu::api::{self as shared, Access, IpcHandle, Location, PageProperties, SharedCalls};
use crate::gpu::rtc::{self, CompilerCalls};

/// Assertions that name one of these are made only of headers from ROCm 6 on. Debian's 5.2 cannot vouch
/// for them: it has another flag and another order of fields for the first two, and lacks the rest.
const CHANGED_SINCE_5_2: [&str; 5] = [
    "hipIpcMemLazyEnablePeerAccess",
    "offsetof(hipMemAllocationProp",
    "R0600",
    "hipDeviceAttributeVirtualMemoryManagementSupported",
    "hipStreamLegacy",
];

pub(crate) trait Table {
    /// Each symbol, with the shapes of its result and its parameters.
    fn signatures() -> Vec<(&'static str, Vec<String>)>;
}

/// A type as `headers.hpp` describes it.
pub(crate) trait Shaped {
    fn shape() -> String;
}

macro_rules! shapes {
    ($($shape:literal for $($type:ty),+;)*) => {
        $($(impl Shaped for $type {
            fn shape() -> String {
                format!("{}<{}, {}>", $shape, size_of::<Self>(), align_of::<Self>())
            }
        })+)*
    };
}

shapes! {
    "Integer" for i8, u8, u16, i32, u32, u64, usize, c_void, unsafe extern "system" fn(*mut c_void);
    "Float" for f32;
    "Record" for IpcHandle, PageProperties, Access, DeviceProperties;
}

impl<T: Shaped> Shaped for *const T {
    fn shape() -> String {
        format!("Pointer<{}>", T::shape())
    }
}

impl<T: Shaped> Shaped for *mut T {
    fn shape() -> String {
        <*const T>::shape()
    }
}

fn signature((symbol, shapes): (&str, Vec<String>)) -> String {
    format!("std::bool_constant<Signature<{}>::fits(&{symbol})>()", shapes.join(", "))
}

fn assertions() -> Vec<String> {
    let signatures = [
        SharedCalls::<Hip>::signatures(),
        HipCalls::<Hip>::signatures(),
        CompilerCalls::<Hiprtc>::signatures(),
    ];
    let constants = [shared::IN_HIP, shared::status::IN_HIP, api::IN_HIP, rtc::IN_HIP].concat();
    let offsets = [
        ("hipMemLocation, type", offset_of!(Location, kind)),
        ("hipMemLocation, id", offset_of!(Location, id)),
        ("hipMemAccessDesc, location", offset_of!(Access, location)),
        ("hipMemAccessDesc, flags", offset_of!(Access, flags)),
        ("hipMemAllocationProp, type", offset_of!(PageProperties, kind)),
        ("hipMemAllocationProp, requestedHandleType", offset_of!(PageProperties, requested_handle_types)),
        ("hipMemAllocationProp, location", offset_of!(PageProperties, location)),
        ("hipMemAllocationProp, win32HandleMetaData", offset_of!(PageProperties, win32_metadata)),
        ("hipMemAllocationProp, allocFlags", offset_of!(PageProperties, flags)),
        ("hipDeviceProp_tR0600, gcnArchName", offset_of!(DeviceProperties, architecture)),
    ];
    (signatures.into_iter().flatten().map(signature))
        .chain(constants.iter().map(|(name, value)| format!("(long long)({name}) == {value}")))
        .chain(offsets.map(|(field, offset)| format!("offsetof({field}) == {offset}")))
        .collect()
}

/// What went wrong, if the assertions do not all hold.
fn complaints(assertions: &[String]) -> Option<String> {
    let mut source = format!("{}\nint main() {{\n", include_str!("headers.hpp"));
    for assertion in assertions {
        let since = if CHANGED_SINCE_5_2.iter().any(|name| assertion.contains(name)) { 6 } else { 5 };
        source += &format!("#if HIP_VERSION_MAJOR >= {since}\nEXPECT(({assertion}));\n#endif\n");
    }
    let folder = tempfile::tempdir().unwrap();
    let (file, program) = (folder.path().join("check.cpp"), folder.path().join("check"));
    std::fs::write(&file, source + "}\n").unwrap();
    let built =
        Command::new("c++").args(["-std=c++17", "-w"]).arg(file).arg("-o").arg(&program).output().unwrap();
    assert!(built.status.success(), "{}", String::from_utf8_lossy(&built.stderr));
    let run = Command::new(program).output().unwrap();
    assert!(run.status.success());
    Some(String::from_utf8(run.stdout).unwrap()).filter(|text| !text.is_empty())
}

#[test]
#[ignore = "needs AMD's headers and a C++ compiler"]
fn every_signature_number_and_layout_agrees_with_amds_headers() {
    assert_eq!(complaints(&assertions()), None);
}

#[test]
#[ignore = "needs AMD's headers and a C++ compiler"]
fn the_check_finds_each_kind_of_mistake() {
    let (int, word) = (u32::shape, u64::shape);
    let mistakes = [
        signature(("hipSetDevice", vec![int(), word()])),
        signature(("hipSetDevice", vec![int(), int(), int()])),
        signature(("hipGetErrorString", vec![int(), int()])),
        signature(("hipGetDevice", vec![int(), <*mut u64>::shape()])),
        signature(("hipEventElapsedTime", vec![int(), <*mut u32>::shape(), word(), word()])),
        signature(("hipIpcGetMemHandle", vec![int(), <*mut Access>::shape(), word()])),
        "(long long)(hipStreamPerThread) == 1".to_owned(),
    ];
    assert_eq!(complaints(&mistakes).unwrap().lines().count(), mistakes.len());
}
