use serde_json::{Value, json};

use crate::writers::{lines, new_record, old_records};
use crate::{assert_refused, changes, holders, read, read_pool};

fn make(reference: &str, name: &str, under: Option<&str>) -> Value {
    let kind = if under.is_some() { "make_allocator" } else { "make_memory_resource" };
    let mut record = new_record(kind, None, json!({"allocator_ref": reference, "arg0": under}));
    record["tags"]["allocator_name"] = json!(name);
    record
}

fn allocate(reference: &str, pointer: &str, size: u64) -> Value {
    new_record("allocate", Some(size), json!({"allocator_ref": reference, "pointer": pointer}))
}

fn free(pointer: &str) -> Value {
    new_record("deallocate", None, json!({"allocator_ref": "0xa", "pointer": pointer}))
}

#[test]
fn the_allocators_of_the_largest_resource_are_played_together() {
    let file = lines([
        make("0xa", "HOST", None),
        make("0xb", "DEVICE", None),
        make("0xc", "pool", Some("DEVICE")),
        make("0xd", "safe", Some("pool")),
        allocate("0xa", "0x100", 50),
        allocate("0xc", "0x200", 40),
        new_record(
            "named_allocate",
            Some(30),
            json!({"allocator_ref": "0xd", "pointer": "0x300", "allocation_name": "mesh"}),
        ),
    ]);
    let log = read(&file);
    assert_eq!((&*log.pool, &*log.other_pools[0].name), ("DEVICE", "HOST/HOST"));
    assert_eq!(holders(&log), ["pool 40", "mesh 30"]);
    assert_eq!(changes(&read_pool(&file, "DEVICE/safe")), [30, -30]);
    assert_eq!(changes(&read_pool(&file, "HOST")), [50, -50]);
}

#[test]
fn a_reallocation_counts_once_whether_or_not_it_logs_its_own_calls() {
    let begin =
        |old, size| new_record("reallocate", Some(size), json!({"allocator_ref": "0xa", "current_ptr": old}));
    let end = |new| new_record("reallocate", None, json!({"allocator_ref": "0xa", "new_ptr": new}));
    let calls = [
        vec![begin("0", 4), allocate("0xa", "0x100", 4), end("0x100")],
        vec![begin("0x100", 12), end("0x100")],
        vec![begin("0x100", 36), end("0x200")],
        vec![begin("0x200", 50), allocate("0xa", "0x300", 50), free("0x200"), end("0x300")],
        vec![begin("0x300", 0), free("0x300"), allocate("0xa", "0x900", 0), end("0x900"), free("0x900")],
    ];
    let log = read(lines(calls.concat()));
    assert_eq!((changes(&log), log.notes.len()), (vec![4, -4, 12, -12, 36, 50, -36, -50, 0, 0], 0));
}

#[test]
fn the_old_format_counts_each_call_once() {
    let pointer = |pointer| Some(json!({"memory_ptr": pointer}));
    let pool = json!({"allocator_name": "pool", "args": ["DEVICE", "512"]});
    let calls = [
        old_records("make_memory_resource", json!({"name": "DEVICE"}), Some(json!("0xa"))),
        old_records("make_allocator", pool, Some(json!({"allocator_ref": "0xb"}))),
        old_records("allocate", json!({"allocator_ref": "0xb", "size": 10}), pointer("0x100")),
        old_records("reallocate", json!({"ptr": "0x100", "size": 20}), pointer("0x200")),
        old_records("deallocate", json!({"allocator_ref": "0xb", "memory_ptr": "0x200"}), None),
    ];
    let stray_quote = r#"{ "kind":"replay", "event": "move", "payload": {" "ptr": "0x200" } }"#;
    let log = read(lines(calls.concat()) + stray_quote + "\n");
    assert_eq!(
        (&*log.pool, changes(&log), holders(&log)),
        ("DEVICE", vec![10, -10, 20, -20], vec!["pool 20".into()])
    );
}

#[test]
fn gaps_in_the_log_are_noted() {
    let file =
        lines([free("0x5"), allocate("0xa", "0x1", 8), allocate("0xa", "0x1", 9)]) + "{\"category\":\"op\0\0";
    let log = read(format!("\u{feff}{}", file.replace('\n', "\r\n")));
    assert_eq!(changes(&log), [8, -8, 9, -9]);
    for (note, words) in log.notes.iter().zip(["line 4 has no line end", "never made", "no logged free"]) {
        assert!(note.contains(words), "{note}");
    }
    assert_eq!(log.notes.len(), 3);
}

#[test]
fn a_damaged_record_is_refused_with_its_line() {
    let first = lines([allocate("0xa", "0x1", 8)]);
    let deep = format!("{{\"result\":{}", "[".repeat(100_000));
    for (line, complaint) in [
        ("{\"name\":\"alloc", "line 2: \"{\\\"name\\\":\\\"alloc\" is not one of Umpire's JSON records"),
        ("{\"traceEvents\":[]}", "line 2: the record has no name"),
        (&allocate("0xa", "there", 8).to_string(), "line 2: the pointer \"there\""),
        (&deep, "recursion limit"),
        (&" ".repeat(1 << 20), "line 2: it is over the limit of 1 MiB"),
    ] {
        assert_refused([&first, line, "\n"].concat(), complaint);
    }
}
