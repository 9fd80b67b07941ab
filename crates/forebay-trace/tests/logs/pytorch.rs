use serde_json::{Value, json};

use crate::writers::{entry, opcodes, pickled, pickled_in_any_style};
use crate::{assert_refused, changes, holders, read, read_pool};

/// Its history begins after a block of 300 bytes and one of 50 were made in a segment of 1,000.
pub fn snapshot() -> Value {
    let mut made = entry("alloc", 0x9000, 700);
    made["frames"] = json!([
        {"filename": "??", "line": 0, "name": "torch::unwind::unwind()"},
        {"filename": "lib/torch/nn/linear.py", "line": 134, "name": "forward"},
        {"filename": "src/job.py", "line": 7, "name": "train"},
    ]);
    let history = json!([
        entry("segment_map", 0x9000, 2000),
        made,
        entry("free_requested", 0x1000, 300),
        entry("alloc", 0xa000, 5),
        entry("free_completed", 0x1000, 300),
        {"action": "oom", "size": 1u64 << 40, "stream": 0, "device_free": 9},
        entry("free_completed", 0x9000, 700),
        entry("segment_unmap", 0x9000, 1500),
        entry("snapshot", 0, 0),
    ]);
    let block = |address, asked, state| json!({"address": address, "size": 512, "requested_size": asked, "state": state});
    let segment = |device, total, blocks: &[Value]| json!({"device": device, "address": 0x1000, "total_size": total, "stream": 0, "blocks": blocks});
    let segments = [
        segment(1, 1000, &[block(0x1000, 300, "inactive"), block(0x1200, 50, "active_pending_free")]),
        segment(1, 500, &[block(0xa000, 5, "active_allocated")]),
        segment(0, 512, &[block(0x1000, 9, "active_allocated")]),
    ];
    json!({"segments": segments, "device_traces": [[], history]})
}

#[test]
fn blocks_from_before_the_history_are_live_from_the_start() {
    let log = read(pickled(&snapshot()));
    assert_eq!(changes(&log), [300, 50, 700, 5, -300, -700, -50, -5]);
    assert_eq!((&*log.pool, log.earlier_blocks, log.failed_requests), ("cuda:1", 2, 1));
    assert_eq!(log.original_peak_reserved_bytes(), Some(3000));
}

#[test]
fn another_device_can_be_picked() {
    let log = read_pool(pickled(&snapshot()), "cuda:0");
    assert_eq!((changes(&log), log.original_peak_reserved_bytes()), (vec![9, -9], Some(512)));
}

#[test]
fn a_holder_is_a_python_stack_titled_with_the_programs_own_frame() {
    let largest = &read(pickled(&snapshot())).holders(1)[0];
    let title = "forward (linear.py:134) from train (job.py:7)";
    assert_eq!(largest.name, format!("{title}\nlib/torch/nn/linear.py:134 forward\nsrc/job.py:7 train"));
}

#[test]
fn bare_segments_give_their_live_blocks_and_advice() {
    let log = read(pickled(&snapshot()["segments"]));
    assert_eq!(holders(&log), ["unnamed, 50 B each 50", "unnamed, 5 B each 5"]);
    assert!(log.notes[0].contains("_record_memory_history"));
}

#[test]
fn a_pickle_that_calls_code_is_refused() {
    for call in
        [&b"cbuiltins\nprint\n)R"[..], b"\x8c\x08builtins\x8c\x05print\x93)R", b"N)R", b"NQ", b"\x82\x01"]
    {
        assert_refused([b"\x80\x04", call, b"."].concat(), "asks to run Python code");
    }
}

#[test]
fn a_pickle_that_is_cut_anywhere_is_refused() {
    let file = pickled(&snapshot());
    for length in 1..file.len() {
        assert_refused(&file[..length], "the pickle is cut off");
    }
}

#[test]
fn a_pickle_of_something_else_is_refused_with_the_place() {
    assert_refused(pickled(&json!({"weights": [1]})), "not a memory snapshot");
    let mut snapshot = snapshot();
    snapshot["device_traces"][1][3]["size"] = json!(-5);
    assert_refused(pickled(&snapshot), "device 1, entry 4: its \"size\" is negative");
    snapshot["device_traces"][1][3] = entry("alloc", 0x9000, 5);
    assert_refused(pickled(&snapshot), "entry 4: 0x9000 is allocated again while live since entry 2");
}

#[test]
fn nesting_lengths_and_the_memo_are_bounded() {
    for (body, complaint) in [
        (b"(".repeat(100_000), "nested more than 64 deep"),
        ([b"]".repeat(100_000), b"a".repeat(99_999)].concat(), "nested more than 64 deep"),
        ([b"N".to_vec(), b"\x85".repeat(100_000)].concat(), "nested more than 64 deep"),
        (b"Nr\xff\xff\xff\xff".to_vec(), "its memo is out of order"),
        (b"j\xff\xff\xff\x7f".to_vec(), "it refers to nothing"),
        (b"\x8d\xff\xff\xff\xff\xff\xff\xff\x7f".to_vec(), "a text over the limit of 16.0 MiB"),
        // A list that holds itself.
        (b"]\x94h\x00a".to_vec(), "a value inside itself"),
        // 2^60 leaves, were references copied.
        (
            (0..60).fold(b"N\x94".to_vec(), |body, at| [&body[..], &[b'h', at, 0x86, 0x94]].concat()),
            "segment 1",
        ),
    ] {
        assert_refused([b"\x80\x04", &body[..], b"."].concat(), complaint);
    }
}

fn with_histories(parts: &[&[u8]]) -> Vec<u8> {
    let key = |text| opcodes(&json!(text));
    [&b"\x80\x04}("[..], &key("segments"), b"]", &key("device_traces"), &parts.concat(), b"u."].concat()
}

#[test]
fn a_history_that_is_repeated_through_the_memo_is_refused() {
    let note = opcodes(&entry("annotate", 0, 0));
    assert_refused(with_histories(&[b"]]}\x94", &note[1..], b"ah\x00aa"]), "repeats its history");
    assert_refused(with_histories(&[b"]]\x94", &note, b"aah\x00a"]), "repeats its history");
    let tuples = with_histories(&[b"((", &note.repeat(1000), b"t\x94", &b"h\x00".repeat(1000), b"t"]);
    assert_refused(tuples, "repeats its lists");
}

#[test]
fn entries_never_go_to_another_device() {
    let made = [1, 2].map(|address| opcodes(&entry("alloc", address, 8))).concat();
    let sharing_an_empty_list = read(with_histories(&[b"](]\x94h\x00](", &made, b"ee"]));
    assert_eq!((&*sharing_an_empty_list.pool, sharing_an_empty_list.trace.allocations), ("cuda:2", 2));
    assert_refused(with_histories(&[b"]](", &made, b"e\x86"]), "a tuple where a snapshot has a list");
    assert_refused(with_histories(&[b"](](", &made, b"te"]), "a tuple where a snapshot has a list");
}

#[test]
fn every_style_of_pickling_gives_the_same_log() {
    let summary = |file| {
        let log = read(file);
        let stacks = Vec::from_iter(log.holders(9).into_iter().map(|holder| holder.name));
        (changes(&log), stacks, log.original_peak_reserved_bytes(), log.pool)
    };
    let mut snapshot = snapshot();
    let frames = &snapshot["device_traces"][1][1]["frames"];
    let recursive = json!([frames[1], frames[2], frames[1], frames[2], frames[2]]);
    for entry in [1, 3] {
        snapshot["device_traces"][1][entry]["frames"] = recursive.clone();
    }
    for seed in 0..200 {
        let file = pickled_in_any_style(&snapshot, &mut fastrand::Rng::with_seed(seed));
        assert_eq!(summary(file), summary(pickled(&snapshot)), "seed {seed}");
    }
}

#[test]
fn a_text_longer_than_a_read_stays_whole() {
    let mut snapshot = snapshot();
    snapshot["device_traces"][1][1]["frames"][2]["filename"] = json!("j".repeat(300_000));
    assert_eq!(holders(&read(pickled(&snapshot)))[0], "forward (linear.py:134) 700");
}
