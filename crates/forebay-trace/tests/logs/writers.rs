//! Writes the peers' formats.

use std::collections::HashMap;
use std::io::Write;

use fastrand::Rng;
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

/// With a memo, tuples, and batches of every size, as picklers differ in those.
pub fn pickled_in_any_style(value: &Value, random: &mut Rng) -> Vec<u8> {
    let mut pickler = Pickler { random, file: b"\x80\x04".to_vec(), remembered: 0, shared: HashMap::new() };
    pickler.write(value, false);
    [pickler.file, b".".to_vec()].concat()
}

struct Pickler<'a> {
    random: &'a mut Rng,
    file: Vec<u8>,
    remembered: u32,
    shared: HashMap<Value, u32>,
}

impl Pickler<'_> {
    /// PyTorch shares texts, frames and lists of frames.
    fn write(&mut self, value: &Value, is_in_frames: bool) {
        if let Some(place) = self.shared.get(value).filter(|_| self.random.bool()) {
            return self.file.extend([&b"j"[..], &place.to_le_bytes()].concat());
        }
        let place = match value {
            Value::Array(items) if is_in_frames && self.random.bool() => {
                self.file.push(b'(');
                items.iter().for_each(|item| self.write(item, is_in_frames));
                self.remember(b"t")
            }
            Value::Array(items) => {
                self.container(*b"]ae", items, |this, item| this.write(item, is_in_frames))
            }
            Value::Object(pairs) => self.container(*b"}su", &Vec::from_iter(pairs), |this, (key, value)| {
                this.write(&json!(key), false);
                this.write(value, is_in_frames || *key == "frames");
            }),
            Value::String(_) => self.remember(&opcodes(value)),
            _ => return self.file.extend(opcodes(value)),
        };
        if is_in_frames || value.is_string() {
            self.shared.insert(value.clone(), place);
        }
    }

    fn container<T>(
        &mut self,
        [begin, one, many]: [u8; 3],
        items: &[T],
        write: impl Fn(&mut Self, &T),
    ) -> u32 {
        self.file.push(begin);
        // Python remembers a container before it is filled, and PyTorch's C++ pickler afterwards.
        let early = self.random.bool().then(|| self.remember(b""));
        for batch in items.chunks(self.random.choice([1, 2, 3, 1000]).unwrap()) {
            self.file.extend((batch.len() > 1).then_some(b'('));
            batch.iter().for_each(|item| write(self, item));
            self.file.push(if batch.len() > 1 { many } else { one });
        }
        early.unwrap_or_else(|| self.remember(b""))
    }

    fn remember(&mut self, opcodes: &[u8]) -> u32 {
        self.file.extend([opcodes, b"\x94"].concat());
        self.remembered += 1;
        self.remembered - 1
    }
}

pub fn entry(action: &str, address: u64, size: u64) -> Value {
    json!({"action": action, "addr": address, "size": size, "stream": 0, "time_us": 5, "frames": []})
}

pub fn lines(records: impl IntoIterator<Item = Value>) -> String {
    records.into_iter().map(|record| format!("{record}\n")).collect()
}

/// An allocation of `size`, or else a free, in the current format and the old, spelled as Umpire prints them.
pub fn as_umpire_prints(pointer: &str, size: Option<u64>) -> [String; 2] {
    let strings = format!(r#""string_args":{{"allocator_ref":"0xa","pointer":"{pointer}"}}"#);
    let new = |call: &str| {
        format!(
            r#"{{"category":"operation","name":{call},{strings},"tags":{{"replay":"true"}},"timestamp":10}}"#
        ) + "\n"
    };
    let old = |event: &str, rest: &str| {
        let payload = format!(r#""payload": {{ "allocator_ref": "0xa", {rest} }}"#);
        format!(r#"{{ "kind":"replay", "uid":7, "timestamp":10, "event": "{event}", {payload} }}"#) + "\n"
    };
    let place = format!(r#""memory_ptr": "{pointer}""#);
    let Some(size) = size else { return [new(r#""deallocate""#), old("deallocate", &place)] };
    let request = format!(r#""size": {size}"#);
    [
        new(&format!(r#""allocate","numeric_args":{{"size":{size}}}"#)),
        old("allocate", &request) + &old("allocate", &format!(r#"{request} }}, "result": {{ {place}"#)),
    ]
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
