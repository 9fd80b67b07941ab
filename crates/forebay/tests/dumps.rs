//! Dumps as files.

use std::fs;

use forebay::{Device, Dump, Dumps};

fn sample() -> Dump {
    let (stream, mut dump) = (Device::open("host").unwrap().stream().unwrap(), Dump::new());
    dump.add(&stream, "hits \"x\"", &stream.upload(&[[1u16, 2, 3], [4, 5, 6]]).unwrap()).unwrap();
    dump.add_slice("charges", &[0.5f32, f32::INFINITY]).unwrap();
    dump.add_slice::<i64>("nothing", &[]).unwrap();
    dump.set("run", "007,\n\"µ\"").unwrap();
    dump
}

fn assert_is_sample(dump: &Dump) {
    assert_eq!(Vec::from_iter(dump.names()), ["charges", "hits \"x\"", "nothing"]);
    assert_eq!(Vec::from_iter(dump.settings()), [("run", "007,\n\"µ\"")]);
    assert_eq!(dump.get::<[u16; 3]>("hits \"x\"").unwrap(), [[1, 2, 3], [4, 5, 6]]);
    assert_eq!(dump.get::<f32>("charges").unwrap(), [0.5, f32::INFINITY]);
    assert_eq!(dump.get::<i64>("nothing").unwrap(), [0; 0]);
}

fn refusal<T>(result: forebay::Result<T>) -> String {
    result.err().expect("it is refused").to_string()
}

#[test]
fn a_dump_comes_back_whole_and_only_as_its_own_types() {
    let folder = tempfile::tempdir().unwrap();
    let mut dump =
        Dump::open(Dumps::new(folder.path().join("new")).write("first", &sample()).unwrap()).unwrap();
    assert_is_sample(&dump);
    assert!(refusal(dump.get::<u32>("charges")).contains("is F32 of shape [2], not u32"));
    assert!(refusal(dump.get::<[u16; 2]>("hits \"x\"")).contains("shape [2, 6]"));
    assert!(refusal(dump.get::<f32>("charge")).contains("only [\"charges\""));
    assert!(refusal(dump.setting::<u32>("run")).contains("invalid digit"));
    assert!(refusal(dump.add_slice("charges", &[1u8])).contains("taken"));
}

#[test]
fn a_dump_of_format_1_opens() {
    assert_is_sample(
        &Dump::open(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/format-1.safetensors")).unwrap(),
    );
}

#[test]
fn a_cut_or_damaged_dump_is_refused_or_read_without_a_panic() {
    let folder = tempfile::tempdir().unwrap();
    let path = Dumps::new(folder.path()).write("whole", &sample()).unwrap();
    let (whole, mut random) = (fs::read(&path).unwrap(), fastrand::Rng::with_seed(1));
    let open = |bytes: &[u8]| fs::write(&path, bytes).map(|()| Dump::open(&path)).unwrap();
    (0..whole.len())
        .for_each(|len| assert!(refusal(open(&whole[..len])).contains("it is cut off"), "at {len}"));
    assert!(refusal(open(b"id,lower,upper,size\n")).contains("not a safetensors file"));
    let newer = whole.windows(10).position(|text| text == b"format\":\"1").unwrap() + 9;
    assert!(
        refusal(open(&[&whole[..newer], b"2", &whole[newer + 1..]].concat())).contains("its format is \"2\"")
    );
    for _ in 0..2000 {
        let mut damaged = whole.clone();
        damaged[random.usize(..whole.len())] = *random.choice(b"0123456789,[]-U").unwrap();
        if let Ok(charges) = open(&damaged).and_then(|dump| dump.get::<f32>("charges")) {
            assert_eq!(charges.len(), 2);
        }
    }
}

#[test]
fn writers_share_a_quota_and_leave_no_partial_file() {
    let folder = tempfile::tempdir().unwrap();
    let bytes = fs::metadata(Dumps::new(folder.path()).write("batch", &sample()).unwrap()).unwrap().len();
    fs::create_dir(folder.path().join(".dumps.partial")).unwrap();
    fs::write(folder.path().join(".dumps.partial/left by a killed writer"), "half").unwrap();
    let dumps = Dumps { most_bytes: 5 * bytes - 1, ..Dumps::new(folder.path()) };
    let outcomes = std::thread::scope(|scope| {
        [(); 8].map(|()| scope.spawn(|| dumps.write("batch", &sample()))).map(|writer| writer.join().unwrap())
    });
    assert!(
        outcomes
            .iter()
            .filter_map(|outcome| outcome.as_ref().err())
            .all(|error| error.to_string().contains("quota"))
    );
    assert!(refusal(dumps.write("../outside", &Dump::new())).contains("label"));
    let mut names: Vec<_> =
        fs::read_dir(folder.path()).unwrap().map(|entry| entry.unwrap().file_name()).collect();
    names.sort();
    assert_eq!(names[0], ".dumps.lock");
    assert_eq!(
        names[1..],
        ["1", "2", "3", "4"].map(|number| std::ffi::OsString::from(format!("batch-{number}.safetensors")))
    );
    names[1..].iter().for_each(|name| assert_is_sample(&Dump::open(folder.path().join(name)).unwrap()));
}
