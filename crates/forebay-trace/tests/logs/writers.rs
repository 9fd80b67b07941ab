//! Writes the peers' formats.

use std::io::Write;

use flate2::Compression;
use flate2::write::GzEncoder;
use serde_json::{Value, json};

pub const HEADER: &str = "Thread,Time,Action,Pointer,Size,Stream,Name,Pool\n";

pub fn gzipped(file: impl AsRef<[u8]>) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
    encoder.write_all(file.as_ref()).unwrap();
    encoder.finish().unwrap()
}

pub fn pickled(value: &Value) -> Vec<u8> {
    [b"\x80\x04", &opcodes(value)[..], b"."].concat()
}

pub fn opcodes(value: &Value) -> Vec<u8> {
    match value {
        Value::Number(number) => [&b"\x8a\x08"[..], &number.as_i64().unwrap().to_le_bytes()].concat(),
        Value::String(text) => [&b"X"[..], &(text.len() as u32).to_le_bytes(), text.as_bytes()].concat(),
        Value::Array(items) => {
            [&b"]("[..], &items.iter().flat_map(opcodes).collect::<Vec<_>>(), b"e"].concat()
        }
        Value::Object(pairs) => {
            let pairs = pairs.iter().flat_map(|(key, value)| [opcodes(&json!(key)), opcodes(value)].concat());
            [&b"}("[..], &pairs.collect::<Vec<_>>(), b"u"].concat()
        }
        Value::Null | Value::Bool(_) => b"N".to_vec(),
    }
}

pub fn entry(action: &str, address: u64, size: u64) -> Value {
    json!({"action": action, "addr": address, "size": size, "stream": 0, "time_us": 5, "frames": []})
}

pub fn lines(records: impl IntoIterator<Item = Value>) -> String {
    records.into_iter().map(|record| format!("{record}\n")).collect()
}

pub fn new_record(name: &str, size: Option<u64>, strings: Value) -> Value {
    let numbers = size.map_or(json!({}), |size| json!({"size": size}));
    json!({"category": "operation", "name": name, "numeric_args": numbers, "string_args": strings, "tags": {}})
}

/// A call as the old format logs it: before it is made, and again if it has a result.
pub fn old_records(event: &str, payload: Value, result: Option<Value>) -> Vec<Value> {
    let before = json!({"kind": "replay", "uid": 7, "timestamp": 1, "event": event, "payload": payload});
    let mut after = before.clone();
    after["result"] = json!(result);
    [before, after][..1 + usize::from(result.is_some())].to_vec()
}
