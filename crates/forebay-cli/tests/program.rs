//! The `forebay` program, run as users run it.

use std::process::{Command, Output};

use serde_json::Value;

const HEADER: &str = "Thread,Time,Action,Pointer,Size,Stream\n";
const SAMPLE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples/llama-generate.csv");

fn forebay(arguments: &[&str]) -> Output {
    Command::new(env!("CARGO_BIN_EXE_forebay")).args(arguments).env_remove("FOREBAY_DEVICE").output().unwrap()
}

fn text(arguments: &[&str]) -> String {
    let output = forebay(arguments);
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

fn json(arguments: &[&str]) -> Value {
    serde_json::from_str(&text(&[arguments, &["--json"]].concat())).unwrap()
}

fn error(arguments: &[&str]) -> String {
    let output = forebay(arguments);
    assert!(!output.status.success() && output.stdout.is_empty(), "{arguments:?} succeeded");
    String::from_utf8(output.stderr).unwrap()
}

fn with_trace<T>(contents: impl AsRef<[u8]>, extra: &[&str], run: fn(&[&str]) -> T) -> T {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, contents).unwrap();
    run(&[&["replay", file.path().to_str().unwrap(), "--backend", "host"], extra].concat())
}

fn counts(report: &Value) -> [u64; 3] {
    ["allocations", "peak_live_bytes", "streams"].map(|key| report[key].as_u64().unwrap())
}

#[test]
fn devices_lists_the_host_and_accounts_for_cuda_and_hip() {
    let report = json(&["devices"]);
    assert!(report["devices"].as_array().unwrap().iter().any(|device| device["name"] == "host"));
    assert!(report.to_string().contains("cuda") && report.to_string().contains("hip"));
}

#[test]
fn a_named_device_never_falls_back() {
    for name in ["cuda:99", "hip:99"] {
        assert!(error(&["selftest", "--backend", name]).contains(&format!("{name} is not available")));
    }
    for name in ["tpu", "host:0", "cuda:-1", ""] {
        assert!(
            error(&["devices", "--backend", name])
                .contains("names are cuda:N, hip:N, metal:N, opencl:N, vulkan:N, host"),
            "{name}"
        );
    }
}

#[test]
fn selftest_counts_its_cases() {
    let report = json(&["selftest", "--backend", "sim", "callback"]);
    assert_eq!((&report["passed"], &report["failed"]), (&3.into(), &0.into()));
    assert!(error(&["selftest", "no such case"]).contains("no case"));
}

#[test]
fn a_real_trace_stays_tight_and_fits_a_close_limit() {
    let report = json(&["replay", SAMPLE, "--backend", "sim"]);
    let [allocations, peak, _] = counts(&report);
    assert_eq!((allocations, peak), (2559, 2879720585));
    assert!(
        report["peak_reserved_bytes"].as_u64().unwrap() <= peak + peak / 50 && report["pages_moved"] != 0
    );
    assert_eq!(report["driver_held_bytes"], report["peak_reserved_bytes"]);

    let limit = peak + peak * 3 / 100;
    assert!(
        json(&["replay", SAMPLE, "--backend", "sim", "--limit", &limit.to_string()])["peak_reserved_bytes"]
            .as_u64()
            <= Some(limit)
    );
    let refusal = error(&["replay", SAMPLE, "--backend", "sim", "--limit", "1.5 GiB"]);
    assert!(
        refusal.contains("out of memory on sim") && refusal.contains("of its 1.5 GiB limit"),
        "{refusal}"
    );
    assert!(error(&["replay", SAMPLE, "--limit", "lots"]).contains("such as 12GiB"));
}

const ROWS: &str = "\
7,16:42:45.001135,free,0x50,1000,0x0
7,16:42:45.001136,allocate,0x10,3000001,0x2a
7,16:42:45.001137,allocate failure,(nil),999999999999,0x2a
8,16:42:45.001138,allocate,(nil),0,0
8,16:42:45.001139,allocate,(nil),0,0
8,16:42:45.001140,allocate,0x20,3,0
8,16:42:45.001141,free,0x10,3000001,0
8,16:42:45.001142,allocate,0x10,2000000,0x2a
";

#[test]
fn logs_with_refusals_empty_blocks_and_a_late_start_replay_verified() {
    let report = with_trace(HEADER.to_owned() + ROWS, &["--verify"], json);
    assert_eq!((counts(&report), &report["verified"]), ([5, 3_000_004, 2], &true.into()));
    assert_eq!([&report["earlier_blocks"], &report["failed_requests"]], [1, 1]);
    assert_eq!(counts(&with_trace(HEADER, &[], json)), [0, 0, 0]);
}

#[test]
fn a_run_that_is_recorded_replays_to_the_same_peak() {
    let folder = tempfile::tempdir().unwrap();
    let recording = folder.path().join("run.csv");
    let mut program = Command::new(env!("CARGO_BIN_EXE_forebay"));
    program.args(["replay", SAMPLE, "--backend", "sim", "--json"]).env("FOREBAY_TRACE", &recording);
    let output = program.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let run: Value = serde_json::from_slice(&output.stdout).unwrap();

    let again = json(&["replay", recording.to_str().unwrap(), "--backend", "sim"]);
    let [allocations, peak, streams] = counts(&run);
    // The recorded run made four passes.
    assert_eq!(counts(&again), [4 * allocations, peak, streams]);
    assert_eq!(
        (peak, &again["earlier_blocks"], &again["notes"]),
        (2879720585, &0.into(), &serde_json::json!([]))
    );
}

#[test]
fn a_trace_saved_by_a_spreadsheet_reads_the_same() {
    let clean = HEADER.to_owned() + ROWS;
    let reversed = |line: &str| line.rsplit(',').collect::<Vec<_>>().join(",") + "\n";
    for saved in [
        format!("\u{feff}{}", clean.replace('\n', "\r\n")),
        clean.replace(',', " , ").to_uppercase().replace("(NIL)", "(nil)") + ",,,,,\n\n",
        clean.lines().map(reversed).collect(),
        clean.lines().map(|line| format!("\"{}\",\n", line.replace(',', "\",\""))).collect(),
    ] {
        assert_eq!(counts(&with_trace(&saved, &[], json)), [5, 3_000_004, 2], "{saved}");
    }
}

#[test]
fn a_malformed_trace_is_refused_with_its_line() {
    let live = "1,0,allocate,0x10,64,0x0\n";
    for (rows, complaint) in [
        ("1,0,borrow,0x20,64,0x0\n", "line 3: the action \"borrow\""),
        ("1,0,allocate,0x20,-1,0x0\n", "line 3: the size \"-1\""),
        ("1,0,allocate,0x20,1.2E+10,0x0\n", "line 3: the size \"1.2E+10\""),
        ("\n1,0,allocate,here,64,0x0\n", "line 4: the pointer \"here\""),
        ("1,0,allocate,0x20,6\n", "line 3: 5 fields where the header has 6"),
        ("1,0,allocate,0x20,1,024,0x0\n", "line 3: 7 fields"),
        (live, "line 3: 0x10 is allocated again while live since line 2"),
        ("1,0,free,0x10,65,0x0\n", "line 3: frees 65 bytes, but line 2 allocated 64"),
        ("1,0,free,0x10,64,0x0\n1,0,free,0x10,64,0x0\n", "line 4: 0x10 was already freed on line 3"),
    ] {
        for line_end in ["\n", "\r\n", "\r"] {
            let message = with_trace([HEADER, live, rows].concat().replace('\n', line_end), &[], error);
            assert!(message.contains(complaint), "{message}");
        }
    }
    assert!(with_trace("", &[], error).contains("line 1: the file is empty"));
    assert!(with_trace(live, &[], error).contains("line 1: no column Action"));
    assert!(
        with_trace([HEADER.as_bytes(), b"\xff\n"].concat(), &[], error)
            .contains("line 2: the text is not UTF-8")
    );
    assert!(
        with_trace(HEADER.to_owned() + "1,0,allocate,0x1,18446744073709551612,0\n", &[], error)
            .contains("overflows")
    );
}

#[test]
fn replay_says_what_it_played_and_keeps_names_from_steering_the_terminal() {
    let log =
        "Action,Pointer,Size,Stream,Name,Pool\nallocate,1,64,0,\x1b[2Jw,a/\x07\nallocate,1,8,0,,b/\x1b\nallo";
    let printed = with_trace(log, &[], text);
    for words in
        [r#"CSV log, "a/\u{7}""#, r#""b/\u{1b}" (8 B); pick with --pool"#, r#"64 B  "\u{1b}[2Jw""#, "line 4"]
    {
        assert!(printed.contains(words), "{printed}");
    }
    assert!(!printed.contains(['\x1b', '\x07']));
    assert_eq!(counts(&with_trace(log, &["--pool", "b"], json)), [1, 8, 1]);
}

#[test]
fn a_page_shows_the_pools_own_figures_and_replaces_only_a_page() {
    let folder = tempfile::tempdir().unwrap();
    let [log, page] = ["log.csv", "page.html"].map(|name| folder.path().join(name).display().to_string());
    std::fs::write(&log, HEADER.to_owned() + "1,0,allocate,0x10,3145728,0\n").unwrap();
    std::fs::write(&page, "<p>old").unwrap();
    let replay = ["replay", &log, "--backend", "sim", "--html"];

    assert!(error(&[&replay[..], &[&log]].concat()).contains("it exists and is not a page"));
    assert!(error(&[&replay[..], &[&format!("{page}.missing/page.html")]].concat()).contains("cannot write"));
    assert!(error(&[&replay[..], &[&page, "--limit", "1MiB"]].concat()).contains("out of memory"));
    assert_eq!(std::fs::read_to_string(&page).unwrap(), "<p>old");

    let reserved = json(&[&replay[..], &[&page]].concat())["peak_reserved_bytes"].as_u64().unwrap();
    let html = std::fs::read_to_string(&page).unwrap();
    assert!(html.contains("<b>3.0 MiB</b>live"), "{html}");
    assert!(html.contains(&format!("<b>{}</b>reserved by Forebay", bytesize::ByteSize(reserved))), "{html}");
    assert_eq!(folder.path().read_dir().unwrap().count(), 2);
}

#[test]
#[ignore = "needs the peers' logs in ../shared/formats"]
fn the_peers_own_logs_give_their_own_figures() {
    let replay = |name| {
        let path = format!("{}/../../../shared/formats/{name}", env!("CARGO_MANIFEST_DIR"));
        json(&["replay", &path, "--backend", "sim", "--verify"])
    };
    let [rmm, pytorch, umpire] = ["rmm-log.csv", "torch-snapshot.pickle", "umpire.replay"].map(replay);
    assert_eq!((counts(&rmm), &rmm["failed_requests"]), ([60, 146_234_695, 2], &1.into()));
    assert_eq!((counts(&pytorch), &pytorch["earlier_blocks"]), ([71, 165_298_408, 1], &1.into()));
    // The sum of its ten segments, none of which was ever freed.
    assert_eq!(pytorch["original_peak_reserved_bytes"], 228 << 20);
    // 177 allocations, and 27 reallocations that log none.
    assert_eq!((counts(&umpire), &umpire["notes"]), ([204, 372, 1], &serde_json::json!([])));
}

#[test]
fn bench_reports_each_load_beside_its_baseline() {
    let rows = json(&["bench", "pool", "--backend", "host"]);
    let cases: Vec<_> = rows.as_array().unwrap().iter().map(|row| row["case"].as_str().unwrap()).collect();
    assert_eq!(cases, ["hot", "churn-1k", "churn-50k", "8-threads"]);
    let [forebay, baseline, speedup] =
        ["forebay", "baseline", "speedup"].map(|key| rows[0][key].as_f64().unwrap());
    assert!((speedup * forebay / baseline - 1.0).abs() < 1e-9);
    assert_eq!([&rows[0]["group"], &rows[0]["unit"], &rows[0]["baseline_name"]], ["pool", "ns/pair", "mmap"]);
}

#[test]
fn bench_times_and_verifies_chosen_transfers() {
    let rows = json(&[
        "bench",
        "transfer",
        "--backend",
        "host",
        "--only",
        "upload 1001|4 KiB from pinned|5000000x3",
    ]);
    let cases: Vec<_> = rows.as_array().unwrap().iter().map(|row| row["case"].as_str().unwrap()).collect();
    assert_eq!(
        cases,
        ["upload 1001 B at +3", "batch 1000 x 4 KiB from pinned", "permute f64 5000000x3 to 1,0"]
    );
    assert!(error(&["bench", "transfer", "--backend", "host", "--only", "teleport"]).contains("no case"));
}

#[test]
fn exported_loads_replay() {
    let folder = tempfile::tempdir().unwrap();
    json(&["bench", "--backend", "host", "--export-loads", folder.path().to_str().unwrap()]);
    let report = json(&["replay", folder.path().join("hot.0.csv").to_str().unwrap(), "--backend", "host"]);
    assert_eq!(counts(&report), [40_001, 65_536, 1]);
}
