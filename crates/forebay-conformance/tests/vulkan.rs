//! What is particular to wgpu, on the first Vulkan device. `.ci/run` runs these on lavapipe, with and without
//! unified memory.

mod scratch;

use forebay::{
    Batch, Buffer, Device, Error, ErrorLog, Grid, Indirect, Kernel, KernelSource, Layout, Module, Stream,
};
use forebay_conformance::{Gate, Verdict, cases};

const ADD: &str = "@group(0) @binding(0) var<storage, read> x: array<u32>;
@group(0) @binding(1) var<storage, read_write> y: array<u32>;
@group(0) @binding(2) var<uniform> a: u32;
@compute @workgroup_size(64) fn add(@builtin(global_invocation_id) at: vec3u) {
    if at.x < arrayLength(&y) { y[at.x] += a * x[at.x]; }
}";

fn stream() -> Stream {
    Device::open("vulkan").unwrap().stream().unwrap()
}

fn compile(stream: &Stream, text: &str, name: &str) -> forebay::Result<Kernel> {
    Module::compile(stream.device(), &KernelSource::new("mine.wgsl", text))?.kernel(name)
}

#[track_caller]
fn assert_says<T: std::fmt::Debug>(result: forebay::Result<T>, words: &str) {
    let message = result.unwrap_err().to_string();
    assert!(message.contains(words), "{message}");
}

/// More words than one binding holds.
fn beyond_a_binding(stream: &Stream) -> usize {
    stream.device().backend().kernels().unwrap().largest_argument() as usize / 4 + 100_000
}

#[test]
#[ignore = "needs Vulkan"]
fn vulkan_conforms() {
    let device = Device::open("vulkan").unwrap();
    let verdicts = cases().map(|case| (case.name, case.run(&device)));
    let failures = Vec::from_iter(verdicts.filter(|(_, verdict)| !matches!(verdict, Ok(Verdict::Passed))));
    assert!(failures.is_empty(), "{failures:#?}");
    assert!(!device.properties().is_software || !Device::best().unwrap().name().starts_with("vulkan"));
}

#[test]
#[ignore = "needs Vulkan"]
fn built_in_kernels_reach_beyond_one_binding() {
    let stream = stream();
    let (columns, rows) = (1031, beyond_a_binding(&stream) / 1031);
    let values = Vec::from_iter(0..(rows * columns) as u32);
    let (source, mut result) = (stream.upload(&values).unwrap(), stream.alloc::<u32>(values.len()).unwrap());
    let turned = Layout::row_major(&[rows, columns]).permuted(&[1, 0]).unwrap();
    stream.copy_shaped(&mut result, &Layout::row_major(&[columns, rows]), &source, &turned).unwrap();
    let wanted = (0..columns).flat_map(|column| (0..rows).map(move |row| (row * columns + column) as u32));
    assert!(stream.download(&result).unwrap().into_iter().eq(wanted));

    let bytes: &[u8] = bytemuck::cast_slice(&values);
    let (from, mut to, last) =
        (source.cast::<u8>().unwrap(), result.cast_mut::<u8>().unwrap(), 4 * values.len() - 1);
    stream.copy(&mut to.view_mut().slice_mut(1..).unwrap(), &from.slice(..last).unwrap()).unwrap();
    assert!(stream.download(&to).unwrap()[1..] == bytes[..last]);

    stream.fill(&mut to, 7).unwrap();
    let mut batch = Batch::new();
    batch.add_parts(&mut to, from, [(last - 1, 400, 2), (1, last - 3, 1)]).unwrap();
    stream.copy_batch(batch).unwrap();
    let mut count = stream.alloc_zeroed::<u64>(1).unwrap();
    stream.count_differences(&mut count, &to.view().slice(1..).unwrap(), 7).unwrap();
    assert_eq!(stream.download(&count).unwrap(), [2 + u64::from(bytes[last - 3] != 7)]);
    assert_eq!(stream.download(&to.view().slice(last - 2..).unwrap()).unwrap(), [7, 100, 0]);
}

#[test]
#[ignore = "needs Vulkan"]
fn the_hosts_memory_passes_through_scratch_in_parts() {
    scratch::pass_through_scratch(stream().device(), 50 << 20);
}

#[test]
#[ignore = "needs Vulkan"]
fn wrong_arguments_are_refused_and_the_device_goes_on() {
    let stream = stream();
    let (add, x, mut y) = (
        compile(&stream, ADD, "add").unwrap(),
        stream.upload(&[1u32]).unwrap(),
        stream.upload(&[5u32]).unwrap(),
    );
    let (large, one) = (stream.alloc::<u32>(beyond_a_binding(&stream)).unwrap(), Grid::items(1));
    // SAFETY: all but the last are refused, and its arguments are the kernel's.
    unsafe {
        assert_says(stream.launch(&add, one, (&x, &mut y)), "`a` is its parameter 3, and it was given 2");
        assert_says(stream.launch(&add, one, (&x, &y, 1u32)), "it writes `y`, whose argument is not `&mut`");
        assert_says(stream.launch(&add, one, (&x, &mut y, 1u64)), "`a` has 4 bytes, and its argument has 8");
        assert_says(
            stream.launch(&add, one, (1u32, &mut y, 1u32)),
            "`x` is a buffer, and its argument is a value",
        );
        assert_says(
            stream.launch(&add, one, (&x, &mut y, &x)),
            "`a` is a value, and its argument is a buffer",
        );
        assert_says(stream.launch(&add, one, (&large, &mut y, 1u32)), "a binding of this device has at most");
        assert_says(stream.launch(&add, one, (&x, &mut y, 1u32, Indirect(&x))), "no pointers");
        assert_says(
            stream.launch(&add, one.threads(32), (&x, &mut y, 1u32)),
            "its workgroup size is [64, 1, 1]",
        );
        assert_says(stream.launch(&add, Grid::items(1 << 31), (&x, &mut y, 1u32)), "blocks");
        stream.launch(&add, one, (&x, &mut y, 2u32)).unwrap();
    }
    assert_eq!((stream.download(&y).unwrap(), add.info().fixed_threads), (vec![7], Some([64, 1, 1])));
}

#[test]
#[ignore = "needs Vulkan"]
fn sources_that_cannot_be_launched_are_refused_with_the_cause() {
    let stream = stream();
    for (text, cause) in [
        ("\n@group(0) @binding(0) var picture: texture_2d<f32>;", "mine.wgsl:2: only buffers and values"),
        ("@group(3) @binding(0) var<uniform> far: u32;", "mine.wgsl:1: group 0 is for arguments"),
        ("override n = 4u; @compute @workgroup_size(n) fn k() {}", "must be a constant"),
        (
            "var<workgroup> w: array<u32, 99999>; @compute @workgroup_size(1) fn k() { w[0] = 1; }",
            "shared bytes",
        ),
        ("@compute @workgroup_size(1) fn other() {}", "declare it with `@compute`"),
    ] {
        assert_says(compile(&stream, text, "k"), cause);
    }
    let device = stream.device();
    assert_says(
        Module::compile(device, &KernelSource::new("k.wgsl", ADD).option("-O3")),
        "no option such as -O3",
    );
    assert!(matches!(
        Module::compile(device, &KernelSource::new("k.metal", "")),
        Err(Error::Unsupported { .. })
    ));
    let reports =
        compile(&stream, "@compute @workgroup_size(1) fn k() { fb_report(1, 2, 3, 4); }", "k").unwrap();
    let mut log = ErrorLog::new(&stream, 0).unwrap();
    // SAFETY: the first is refused, and the second has the kernel's argument.
    unsafe {
        assert_says(stream.launch(&reports, Grid::items(1), ()), "no error log");
        stream.launch(&reports, Grid::items(3), &log).unwrap();
    }
    assert_says(log.check(&stream), "reported 3 errors");
}

#[test]
#[ignore = "needs Vulkan"]
fn a_kernel_that_writes_whole_words_leaves_the_bytes_behind_its_argument() {
    let stream = stream();
    let (add, x, mut y) = (
        compile(&stream, ADD, "add").unwrap(),
        stream.upload(&[0x0101_0101u32; 2]).unwrap(),
        stream.upload(&[1u8; 8]).unwrap(),
    );
    // SAFETY: the arguments are the kernel's, and it has two words of each.
    unsafe {
        stream.launch(&add, Grid::items(2), (&x, &mut y.slice_mut(..5).unwrap(), 1u32)).unwrap();
        stream.launch(&add, Grid::items(2), (&x, &mut Buffer::<u32>::default(), 1u32)).unwrap();
    }
    assert_eq!(stream.download(&y).unwrap(), [2, 2, 2, 2, 2, 1, 1, 1]);
}

#[test]
#[ignore = "needs Vulkan"]
fn spir_v_loads_and_takes_its_arguments_in_order() {
    let (stream, module) = (stream(), naga::front::wgsl::parse_str(ADD).unwrap());
    let info = naga::valid::Validator::new(Default::default(), Default::default()).validate(&module).unwrap();
    let options = naga::back::spv::Options { fake_missing_bindings: true, ..Default::default() };
    let words = naga::back::spv::write_vec(&module, &info, &options, None).unwrap();
    // SAFETY: each is a compiler's output, or the start of that.
    let load =
        |words: &[u32]| unsafe { Module::load(stream.device(), "add.spv", bytemuck::cast_slice(words)) };
    assert_says(load(&words[..words.len() - 1]), "cut off");
    assert_says(load(&words).unwrap().kernel("ad"), "has no \"ad\"");
    let add = load(&words).unwrap().kernel("add").unwrap();
    let (x, mut y) = (stream.upload(&[3u32; 100]).unwrap(), stream.upload(&[1u32; 100]).unwrap());
    // SAFETY: the arguments are the kernel's.
    unsafe { stream.launch(&add, Grid::items(100), (&x, &mut y, 2u32)) }.unwrap();
    assert_eq!(stream.download(&y).unwrap(), [7; 100]);
}

#[test]
#[ignore = "needs Vulkan"]
fn queued_work_runs_though_nobody_waits_for_it() {
    let (stream, other) = (stream(), stream());
    let (mut buffer, gate) = (stream.alloc::<u32>(1000).unwrap(), Gate::on(&other).unwrap());
    (0..300).for_each(|value| stream.fill(&mut buffer, value).unwrap());
    let (event, start) = (stream.record().unwrap(), std::time::Instant::now());
    while !event.is_complete().unwrap() {
        assert!(start.elapsed().as_secs() < 10, "the last batch was never submitted");
    }
    gate.open().unwrap();
}
