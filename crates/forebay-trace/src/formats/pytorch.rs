//! PyTorch's memory snapshots: each device's history, and its segments as they were at the end.

use std::io::Read;

use anyhow::{Context, Result, bail};

use crate::ledger::{Action, Block, Ledger};
use crate::names::Names;
use crate::pickle::{self, Dict, Place, Value, Values, Wanted};
use crate::text::clip;
use crate::{Format, HashMap};

#[rustfmt::skip]
const KEYS: [&str; 16] = [
    "action", "addr", "size", "stream", "frames", "filename", "line", "name", "segments", "device_traces",
    "device", "address", "total_size", "blocks", "requested_size", "state",
];
const WANTED: Wanted<'_> = Wanted { keys: &KEYS, histories: "device_traces", most_bytes: 2 << 30 };
const MOST_FRAMES: usize = 24;

struct Reader {
    ledger: Ledger,
    /// By device.
    pools: HashMap<u64, u16>,
    /// Names that are already made, by their list of frames.
    names: HashMap<Value, u32>,
}

pub(super) fn read(bytes: impl Read) -> Result<Ledger> {
    let (pools, names) = Default::default();
    let mut reader = Reader { ledger: Ledger::new(Format::PyTorch), pools, names };
    let (values, top) = &pickle::read(bytes, &WANTED, |entry, place| reader.add_entry(entry, place))?;
    let segments = match values.dict(*top).get("segments") {
        Some(segments) => segments,
        // What `torch.cuda.memory_snapshot()` returns.
        None if values.is_list(*top) => *top,
        None => bail!("the pickle is not a memory snapshot: it has no \"segments\""),
    };
    // A history that came through the memo, or follows one that did, still has its entries.
    let histories = values.dict(*top).get(WANTED.histories).map_or(Ok(&[][..]), |list| values.list(list))?;
    for (history, &entries) in histories.iter().enumerate() {
        reader.pool(history as u64)?;
        for (entry, &value) in (1..).zip(values.list(entries)?) {
            reader.add_entry(values.dict(value), Place { history, entry })?;
        }
    }
    if reader.ledger.events.is_empty() {
        let advice = "call torch.cuda.memory._record_memory_history() first";
        reader.ledger.notes.push(format!("the snapshot has no history, only its live blocks; {advice}"));
    }
    for (place, &segment) in (1..).zip(values.list(segments)?) {
        reader.add_segment(values.dict(segment)).with_context(|| format!("segment {place}"))?;
    }
    Ok(reader.ledger)
}

#[inline(always)]
fn size(dict: Dict<'_>, key: &str) -> Result<u64> {
    let size = dict.number(key)?;
    i64::try_from(size).map(|_| size).ok().with_context(|| format!("its {key:?} is negative"))
}

impl Reader {
    fn pool(&mut self, device: u64) -> Result<u16> {
        if let Some(&pool) = self.pools.get(&device) {
            return Ok(pool);
        }
        let pool = self.ledger.pool(&format!("cuda:{device}"))?;
        self.ledger.last_reserved.insert(pool, 0);
        self.pools.insert(device, pool);
        Ok(pool)
    }

    fn add_entry(&mut self, entry: Dict<'_>, Place { history, entry: place }: Place) -> Result<()> {
        self.add_event(entry, history as u64, place)
            .with_context(|| format!("device {history}, entry {place}"))
    }

    fn add_event(&mut self, entry: Dict<'_>, device: u64, place: u32) -> Result<()> {
        let action = match entry.text("action")? {
            "alloc" => Action::Allocate,
            // Until then another stream may be using the block, and PyTorch counts it too.
            "free_completed" => Action::Free,
            "segment_alloc" | "segment_map" => Action::Reserve,
            "segment_free" | "segment_unmap" => Action::Release,
            "oom" => Action::Fail,
            _ => return Ok(()),
        };
        let (bytes, stream) = (size(entry, "size")?, entry.number("stream")?);
        let block = Block { place, pool: self.pool(device)?, bytes, stream, ..Block::default() };
        match action {
            Action::Allocate => {
                let block = Block { pointer: entry.number("addr")?, name: self.name(entry)?, ..block };
                self.ledger.allocate(block)
            }
            Action::Free => self.ledger.free(Block { pointer: entry.number("addr")?, ..block }),
            _ => self.ledger.push(action, block).map(drop),
        }
    }

    /// A live block that the history never mentions was live throughout.
    fn add_segment(&mut self, segment: Dict<'_>) -> Result<()> {
        let (pool, total) = (self.pool(segment.number("device")?)?, size(segment, "total_size")?);
        self.ledger.last_reserved.entry(pool).and_modify(|bytes| *bytes = bytes.saturating_add(total));
        let (mut pointer, stream) = (segment.number("address")?, segment.number("stream")?);
        for &block in segment.values.list(segment.get("blocks").context("it has no \"blocks\"")?)? {
            let block = segment.values.dict(block);
            let whole = size(block, "size")?;
            // Early releases give neither a block's address nor the size that was asked for.
            pointer = block.number("address").unwrap_or(pointer);
            if block.text("state")?.starts_with("active") {
                let (bytes, name) = (size(block, "requested_size").unwrap_or(whole), self.name(block)?);
                self.ledger.inherit(Block { place: 0, pool, pointer, bytes, stream, name })?;
            }
            pointer = pointer.wrapping_add(whole);
        }
        Ok(())
    }

    fn name(&mut self, owner: Dict<'_>) -> Result<u32> {
        let Some(frames) = owner.get("frames").filter(|&frames| owner.values.is_list(frames)) else {
            return Ok(Names::NONE);
        };
        if let Some(&name) = self.names.get(&frames) {
            return Ok(name);
        }
        let name = self.ledger.names.number(&describe(owner.values, frames)?)?;
        self.names.insert(frames, name);
        Ok(name)
    }
}

/// A title, then a line a frame. C++ frames are much the same for every block, so Python's are preferred.
fn describe(values: &Values, frames: Value) -> Result<String> {
    let mut stack = Vec::new();
    for frame in values.list(frames)?.iter().map(|&frame| values.dict(frame)) {
        let (file, function) = (frame.text("filename")?, frame.text("name")?);
        stack.push((clip(file, 300), frame.number("line")?, clip(function, 120)));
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
    let lines =
        stack.iter().take(MOST_FRAMES).map(|(file, line, function)| format!("\n{file}:{line} {function}"));
    Ok(lines.fold(title, |text, line| text + &line))
}
