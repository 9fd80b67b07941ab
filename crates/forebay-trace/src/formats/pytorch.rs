//! PyTorch's memory snapshots: each device's history, and its segments as they were at the end.

use std::io::BufRead;

use anyhow::{Context, Result, bail};

use crate::ledger::{Action, Block, Ledger};
use crate::names::Names;
use crate::pickle::{Pickle, Value};
use crate::text::clip;
use crate::{Format, HashMap};

#[rustfmt::skip]
const KEYS: [&str; 16] = [
    "action", "addr", "size", "stream", "frames", "filename", "line", "name", "segments", "device_traces",
    "device", "address", "total_size", "blocks", "requested_size", "state",
];
const MOST_DATA_BYTES: usize = 2 << 30;
const MOST_FRAMES: usize = 24;

struct Reader<'a> {
    pickle: &'a Pickle,
    ledger: Ledger,
    /// Names that are already made, by the list of frames and by the frames in it.
    list_names: HashMap<Value, u32>,
    stack_names: HashMap<&'a [Value], u32>,
}

pub(super) fn read(bytes: impl BufRead) -> Result<Ledger> {
    let (pickle, top) = &Pickle::read(bytes, &KEYS, MOST_DATA_BYTES)?;
    let segments = match (top, pickle.get(*top, "segments")) {
        (_, Some(segments)) => segments,
        // What `torch.cuda.memory_snapshot()` returns.
        (Value::List(_), None) => *top,
        _ => bail!("the pickle is not a memory snapshot: it has no \"segments\""),
    };
    let (list_names, stack_names) = Default::default();
    let mut reader = Reader { pickle, ledger: Ledger::new(Format::PyTorch), list_names, stack_names };
    let histories = pickle.get(*top, "device_traces").map_or(Ok(&[][..]), |list| pickle.list(list))?;
    for (device, &history) in histories.iter().enumerate() {
        let pool = reader.pool(device as u64)?;
        for (place, &entry) in (1..).zip(pickle.list(history)?) {
            reader
                .add_entry(entry, pool, place)
                .with_context(|| format!("device {device}, entry {place}"))?;
        }
    }
    if reader.ledger.events.is_empty() {
        let advice = "call torch.cuda.memory._record_memory_history() first";
        reader.ledger.notes.push(format!("the snapshot has no history, only its live blocks; {advice}"));
    }
    for (place, &segment) in (1..).zip(pickle.list(segments)?) {
        reader.add_segment(segment).with_context(|| format!("segment {place}"))?;
    }
    Ok(reader.ledger)
}

impl<'a> Reader<'a> {
    fn number(&self, dict: Value, key: &str) -> Result<u64> {
        let number = self.pickle.get(dict, key).and_then(|value| self.pickle.number(value));
        number.with_context(|| format!("it has no number {key:?}"))
    }

    fn size(&self, dict: Value, key: &str) -> Result<u64> {
        let size = self.number(dict, key)?;
        i64::try_from(size).map(|_| size).ok().with_context(|| format!("its {key:?} is negative"))
    }

    fn text(&self, dict: Value, key: &str) -> Result<&'a str> {
        let text = self.pickle.get(dict, key).and_then(|value| self.pickle.text(value));
        text.with_context(|| format!("it has no text {key:?}"))
    }

    fn pool(&mut self, device: u64) -> Result<u16> {
        let pool = self.ledger.pool(&format!("cuda:{device}"))?;
        self.ledger.last_reserved.entry(pool).or_default();
        Ok(pool)
    }

    fn add_entry(&mut self, entry: Value, pool: u16, place: u32) -> Result<()> {
        let action = match self.text(entry, "action")? {
            "alloc" => Action::Allocate,
            // Until then another stream may be using the block, and PyTorch counts it too.
            "free_completed" => Action::Free,
            "segment_alloc" | "segment_map" => Action::Reserve,
            "segment_free" | "segment_unmap" => Action::Release,
            "oom" => Action::Fail,
            _ => return Ok(()),
        };
        let (bytes, stream) = (self.size(entry, "size")?, self.number(entry, "stream")?);
        let block = Block { place, pool, bytes, stream, ..Block::default() };
        match action {
            Action::Allocate => {
                let block = Block { pointer: self.number(entry, "addr")?, name: self.name(entry)?, ..block };
                self.ledger.allocate(block)
            }
            Action::Free => self.ledger.free(Block { pointer: self.number(entry, "addr")?, ..block }),
            _ => self.ledger.push(action, block).map(drop),
        }
    }

    /// A live block that the history never mentions was live throughout.
    fn add_segment(&mut self, segment: Value) -> Result<()> {
        let (pool, total) = (self.pool(self.number(segment, "device")?)?, self.size(segment, "total_size")?);
        self.ledger.last_reserved.entry(pool).and_modify(|bytes| *bytes = bytes.saturating_add(total));
        let (mut pointer, stream) = (self.number(segment, "address")?, self.number(segment, "stream")?);
        for &block in self.pickle.list(self.pickle.get(segment, "blocks").context("it has no \"blocks\"")?)? {
            let size = self.size(block, "size")?;
            // Early releases give neither a block's address nor the size that was asked for.
            pointer = self.number(block, "address").unwrap_or(pointer);
            if self.text(block, "state")?.starts_with("active") {
                let (bytes, name) = (self.size(block, "requested_size").unwrap_or(size), self.name(block)?);
                self.ledger.inherit(Block { place: 0, pool, pointer, bytes, stream, name })?;
            }
            pointer = pointer.wrapping_add(size);
        }
        Ok(())
    }

    fn name(&mut self, owner: Value) -> Result<u32> {
        let Some(list @ Value::List(_)) = self.pickle.get(owner, "frames") else { return Ok(Names::NONE) };
        if let Some(&name) = self.list_names.get(&list) {
            return Ok(name);
        }
        let frames = self.pickle.list(list)?;
        let name = match self.stack_names.get(frames) {
            Some(&name) => name,
            None => self.ledger.names.number(&self.describe(frames)?)?,
        };
        self.stack_names.insert(frames, name);
        self.list_names.insert(list, name);
        Ok(name)
    }

    /// A title, then a line a frame. C++ frames are much the same for every block, so Python's are preferred.
    fn describe(&self, frames: &[Value]) -> Result<String> {
        let mut stack = Vec::new();
        for &frame in frames {
            let (file, function) = (self.text(frame, "filename")?, self.text(frame, "name")?);
            stack.push((clip(file, 300), self.number(frame, "line")?, clip(function, 120)));
        }
        let is_python = |file: &str| file.ends_with(".py") || file.starts_with('<');
        if stack.iter().any(|frame| is_python(frame.0)) {
            stack.retain(|frame| is_python(frame.0));
        }
        let Some(innermost) = stack.first() else { return Ok(String::new()) };
        let is_torch = |file: &str| file.split(['/', '\\']).any(|folder| folder == "torch");
        let short = |&(file, line, function): &(&str, u64, &str)| {
            format!("{function} ({}:{line})", file.rsplit(['/', '\\']).next().unwrap_or(file))
        };
        let title = match stack.iter().find(|frame| !is_torch(frame.0)) {
            Some(caller) if caller != innermost => format!("{} from {}", short(innermost), short(caller)),
            _ => short(innermost),
        };
        let lines = stack
            .iter()
            .take(MOST_FRAMES)
            .map(|(file, line, function)| format!("\n{file}:{line} {function}"));
        Ok(lines.fold(title, |text, line| text + &line))
    }
}
