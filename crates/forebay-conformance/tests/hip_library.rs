//! AMD's real runtime and compiler, which need no GPU. `.ci/run` runs these with conda-forge's.

use forebay::{Device, Error};
use forebay_hal::hip::Hiprtc;
use forebay_hal::{Compilation, Compiled, SourceFile};

/// Each with its number in a code object's flags, and whether its wavefronts have 32 threads.
const TARGETS: [(&str, u8, bool); 3] =
    [("gfx90a", 0x3F, false), ("gfx942", 0x4C, false), ("gfx1100", 0x41, true)];

fn compile(text: &str, options: &[&str], architecture: &str) -> Compiled {
    let [main, prelude] = [("mine.cu", text), ("forebay_kernel.h", forebay::PRELUDE)]
        .map(|(name, text)| SourceFile { name: name.to_owned(), text: text.to_owned() });
    let options = options.iter().map(ToString::to_string).collect();
    Hiprtc::get()
        .unwrap()
        .compile(&Compilation { main, headers: vec![prelude], options }, architecture)
        .unwrap()
}

fn occurrences(binary: &[u8], text: &[u8]) -> usize {
    binary.windows(text.len()).filter(|window| *window == text).count()
}

/// A table loads whole or not at all, so an answer from the runtime shows that it has every symbol.
#[test]
#[ignore = "needs ROCm's libraries, and no AMD GPU"]
fn the_runtime_has_every_symbol_and_reports_no_device() {
    let Err(Error::Unavailable { device, reason }) = Device::open("hip") else { panic!("hip:0 opened") };
    assert_eq!(device, "hip:0");
    assert!(reason.contains("(error 100)") && reason.contains("no ROCm-capable device"), "{reason}");
}

#[test]
#[ignore = "needs ROCm's libraries"]
fn every_built_in_kernel_compiles_for_both_wavefront_sizes() {
    let ptx = include_str!("../../forebay-hal/kernels/builtin.ptx");
    let on_cuda = ptx.split(".entry ").skip(1).map(|rest| rest.split('(').next().unwrap());
    let names: Vec<_> = on_cuda.chain(["fill_elements"]).collect();
    assert!(names.contains(&"copy_pieces"));
    for (architecture, number, is_narrow) in TARGETS {
        let binary = Hiprtc::get().unwrap().builtin(architecture).unwrap();
        assert_eq!((&binary[..4], binary[48]), (&b"\x7fELF"[..], number));
        for name in &names {
            assert_ne!(
                occurrences(binary, format!("{name}.kd\0").as_bytes()),
                0,
                "{name} for {architecture}"
            );
        }
        let wavefront = [&b".wavefront_size"[..], &[if is_narrow { 32 } else { 64 }]].concat();
        assert_eq!(occurrences(binary, &wavefront), names.len(), "{architecture}");
    }
}

#[test]
#[ignore = "needs ROCm's libraries"]
fn the_prelude_compiles_cleanly() {
    for (architecture, ..) in TARGETS {
        let Compiled { binary, log } = compile(include_str!("../src/kernels.cu"), &[], architecture);
        assert_eq!(log, "");
        assert_ne!(occurrences(&binary.unwrap(), b"axpy.kd"), 0);
    }
}

#[test]
#[ignore = "needs ROCm's libraries"]
fn a_refusal_names_the_users_line_or_option() {
    for (text, options, complaint) in [
        (
            "#include <forebay_kernel.h>\n\nFB_KERNEL void k() { missing = 1; }\n",
            &[][..],
            "mine.cu:3:22: error",
        ),
        ("int x;", &["--no-such-option"], "--no-such-option"),
    ] {
        let Compiled { binary, log } = compile(text, options, "gfx90a");
        assert!(binary.is_none() && log.contains(complaint), "{log}");
    }
}
