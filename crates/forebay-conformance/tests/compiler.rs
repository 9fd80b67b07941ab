//! The real NVRTC, which needs no GPU. `.ci/run` runs these with the one from a pip wheel.

use forebay_hal::cuda::Nvrtc;
use forebay_hal::{Compilation, Compiled, SourceFile};

fn compile(text: &str, option: &str, architecture: u32) -> Compiled {
    let file = |name: &str, text: &str| SourceFile { name: name.to_owned(), text: text.to_owned() };
    let (main, headers) = (file("mine.cu", text), vec![file("forebay_kernel.h", forebay::PRELUDE)]);
    Nvrtc::find(13, architecture)
        .unwrap()
        .compile(&Compilation { main, headers, options: vec![option.to_owned()] }, architecture)
        .unwrap()
}

#[test]
#[ignore = "needs NVRTC"]
fn the_prelude_compiles_cleanly_to_a_cubin_or_for_an_unknown_device_to_ptx() {
    let [known, unknown] =
        [90, 990].map(|architecture| compile(include_str!("../src/kernels.cu"), "-DUNUSED=1", architecture));
    assert_eq!([known.log, unknown.log], ["", ""]);
    assert!(known.binary.unwrap().starts_with(b"\x7fELF"));
    assert!(String::from_utf8(unknown.binary.unwrap()).unwrap().contains(".entry axpy"));
}

#[test]
#[ignore = "needs NVRTC 12"]
fn a_device_that_nvrtc_13_has_dropped_gets_nvrtc_12() {
    assert!(compile("", "-DUNUSED=1", 70).binary.unwrap().starts_with(b"\x7fELF"));
}

#[test]
#[ignore = "needs NVRTC"]
fn a_refusal_names_the_users_line_or_option() {
    let wrong = compile(
        "#include <forebay_kernel.h>\r\n\r\nFB_KERNEL void k() { missing = 1; }\r\n",
        "-DUNUSED=1",
        90,
    );
    assert!(
        wrong.binary.is_none() && wrong.log.contains("mine.cu(3): error") && wrong.log.contains("missing"),
        "{}",
        wrong.log
    );
    let option = compile("", "--no-such-option", 90);
    assert!(option.binary.is_none() && option.log.contains("--no-such-option"), "{}", option.log);
}
