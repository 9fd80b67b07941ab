//! Umpire's replay logs, old and new: one JSON object a line.
//!
//! Umpire logs a request only at the allocator that the program called, and not what a pool takes from the
//! allocator under it. So the allocators of one resource add up with nothing counted twice.

mod usual;

use std::borrow::Cow;
use std::io::{BufRead, Read};

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde::Deserialize;
use serde_json::Value;

use self::usual::Usual;
use crate::csv_file::{Line, MOST_LINE_BYTES};
use crate::ledger::{Block, Ledger};
use crate::text::{clip, excerpt, parse_pointer};
use crate::{Format, HashMap};

const MOST_ALLOCATORS: usize = 1_000_000;

/// Borrows from the line where it can, which a `Cow` inside an `Option` does not.
#[derive(Deserialize)]
struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
struct Record<'a> {
    #[serde(alias = "event")]
    name: Option<Text<'a>>,
    #[serde(alias = "payload")]
    string_args: Arguments<'a>,
    numeric_args: Numbers,
    tags: Tags<'a>,
    /// Only the old format has these two. It logs a call before it is made, and again with its result.
    kind: Option<Text<'a>>,
    result: Option<Value>,
}

#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
struct Arguments<'a> {
    allocator_ref: Option<Text<'a>>,
    #[serde(alias = "memory_ptr", alias = "current_ptr", alias = "ptr")]
    pointer: Option<Text<'a>>,
    new_ptr: Option<Text<'a>>,
    #[serde(alias = "allocation_name", alias = "allocator_name")]
    name: Option<Text<'a>>,
    arg0: Option<Text<'a>>,
    args: Vec<Value>,
    size: Option<u64>,
}

#[derive(Default, Deserialize)]
struct Numbers {
    size: Option<u64>,
}

#[derive(Default, Deserialize)]
struct Tags<'a> {
    #[serde(borrow)]
    allocator_name: Option<Text<'a>>,
}

fn text<'a>(field: &'a Option<Text<'_>>) -> Option<&'a str> {
    field.as_ref().map(|text| &*text.0)
}

fn address(what: &str, field: Option<&str>) -> Result<u64> {
    parse_pointer(what, field.with_context(|| format!("the record has no {what}"))?)
}

impl Record<'_> {
    fn result(&self, key: &str) -> Option<&str> {
        self.result.as_ref().and_then(|result| result.get(key).unwrap_or(result).as_str())
    }

    fn allocator(&self) -> Result<u64> {
        address("allocator_ref", text(&self.string_args.allocator_ref).or(self.result("allocator_ref")))
    }

    fn pointer(&self) -> Result<u64> {
        address("pointer", text(&self.string_args.pointer).or(self.result("memory_ptr")))
    }

    fn size(&self) -> Result<u64> {
        self.numeric_args.size.or(self.string_args.size).context("the record has no size")
    }
}

struct Reader {
    ledger: Ledger,
    line: u32,
    /// By `allocator_ref`: a block with the allocator's pool and name.
    allocators: HashMap<u64, Block>,
    /// The resource under each allocator's name.
    resources: HashMap<String, String>,
    /// By `allocator_ref`: the pointer and size of a reallocation that has not ended.
    reallocations: HashMap<u64, (u64, u64)>,
    unknown_frees: u64,
    unlogged_frees: u64,
}

pub(super) fn read(mut bytes: impl BufRead) -> Result<Ledger> {
    let mut reader = Reader {
        ledger: Ledger::new(Format::Umpire),
        line: 0,
        allocators: HashMap::default(),
        resources: HashMap::default(),
        reallocations: HashMap::default(),
        unknown_frees: 0,
        unlogged_frees: 0,
    };
    let (mut line, mut has_records) = (Vec::new(), false);
    while bytes.by_ref().take(MOST_LINE_BYTES as u64).read_until(b'\n', &mut line)? > 0 {
        reader.line = reader.line.saturating_add(1);
        let place = Line(reader.line);
        ensure!(
            line.len() < MOST_LINE_BYTES,
            "{place}: it is over the limit of {} MiB",
            MOST_LINE_BYTES >> 20
        );
        if let Some(record) = Usual::of(&line) {
            reader.add_usual(record).context(place)?;
            has_records = true;
        } else {
            match parse(&line) {
                Ok(None) => {}
                Ok(Some(record)) => {
                    reader.add(&record).context(place)?;
                    has_records = true;
                }
                Err(_) if has_records && !line.ends_with(b"\n") => reader.ledger.note_cut_off(place.0),
                Err(error) => return Err(error.context(place)),
            }
        }
        line.clear();
    }
    let Reader { mut ledger, unknown_frees, unlogged_frees, .. } = reader;
    for (count, what) in [
        (unknown_frees, "frees of blocks that the log never made, and so gives no size, were left out"),
        (unlogged_frees, "blocks with no logged free were freed when their address was used again"),
    ] {
        ledger.notes.extend((count > 0).then(|| format!("{what}: {count}")));
    }
    Ok(ledger)
}

fn parse(line: &[u8]) -> Result<Option<Record<'_>>> {
    let line = str::from_utf8(line).map_err(|_| anyhow!("the text is not UTF-8"))?.trim_ascii();
    if line.is_empty() {
        return Ok(None);
    }
    match serde_json::from_str(line) {
        Ok(record) => Ok(Some(record)),
        // Old releases write a stray quote in this record. The move's allocation has its own.
        Err(_) if line.contains(r#""event": "move""#) => Ok(None),
        Err(error) => {
            let cause = error.to_string().replace(" at line 1 column", " at column");
            bail!("{} is not one of Umpire's JSON records: {}", excerpt(line), clip(&cause, 120))
        }
    }
}

impl Reader {
    fn add_usual(&mut self, record: Usual) -> Result<()> {
        match record {
            Usual::Allocation { allocator, pointer, bytes } => {
                let block = self.allocator(allocator)?;
                self.allocate(Block { pointer, bytes, ..block })?;
            }
            Usual::Free { pointer } => self.unknown_frees += u64::from(self.free(pointer)?.is_none()),
            Usual::Request => {}
        }
        Ok(())
    }

    fn add(&mut self, record: &Record<'_>) -> Result<()> {
        let (arguments, is_old) = (&record.string_args, record.kind.is_some());
        match text(&record.name).context("the record has no name or event, as Umpire's have")? {
            "deallocate" => self.add_usual(Usual::Free { pointer: record.pointer()? }),
            _ if is_old && record.result.is_none() => Ok(()),
            "make_memory_resource" | "make_allocator" => {
                let name = text(&record.tags.allocator_name).or(text(&arguments.name));
                let under = text(&arguments.arg0).or(arguments.args.first().and_then(Value::as_str));
                self.declare(record.allocator()?, name.context("the record names no allocator")?, under)
                    .map(drop)
            }
            "allocate" | "named_allocate" => {
                let mut block = self.allocator(record.allocator()?)?;
                if let Some(name) = text(&arguments.name) {
                    block.name = self.ledger.names.number(name)?;
                }
                self.allocate(Block { pointer: record.pointer()?, bytes: record.size()?, ..block })
            }
            "reallocate" | "reallocate_ex" if is_old => {
                let new = address("memory_ptr", record.result("memory_ptr"))?;
                self.reallocate(record.pointer()?, new, record.size()?, record.allocator().unwrap_or(0))
            }
            "reallocate" => {
                let allocator = record.allocator()?;
                self.allocator(allocator)?;
                let Some(new) = text(&arguments.new_ptr) else {
                    self.reallocations.insert(allocator, (record.pointer()?, record.size()?));
                    return Ok(());
                };
                let Some((old, bytes)) = self.reallocations.remove(&allocator) else { return Ok(()) };
                self.reallocate(old, parse_pointer("new_ptr", new)?, bytes, allocator)
            }
            _ => Ok(()),
        }
    }

    /// Its pool is named `resource/allocator`.
    fn declare(&mut self, reference: u64, name: &str, under: Option<&str>) -> Result<Block> {
        ensure!(self.allocators.len() < MOST_ALLOCATORS, "more than {MOST_ALLOCATORS} allocators");
        let resource =
            under.and_then(|under| self.resources.get(under)).map_or(name, String::as_str).to_owned();
        let pool = self.ledger.pool(&format!("{resource}/{name}"))?;
        let block = Block { pool, name: self.ledger.names.number(name)?, ..Block::default() };
        self.resources.insert(name.to_owned(), resource);
        self.allocators.insert(reference, block);
        Ok(block)
    }

    /// One that was made before the log began is named by its reference.
    fn allocator(&mut self, reference: u64) -> Result<Block> {
        let known = self.allocators.get(&reference).copied();
        known.map_or_else(|| self.declare(reference, &format!("{reference:#x}"), None), Ok)
    }

    fn allocate(&mut self, block: Block) -> Result<()> {
        // Old releases do not log a free that goes through the resource manager.
        self.unlogged_frees += u64::from(self.free(block.pointer)?.is_some());
        self.ledger.allocate(Block { place: self.line, ..block })
    }

    fn live(&mut self, pointer: u64) -> Option<Block> {
        let block = Block { pointer, place: self.line, ..Block::default() };
        self.ledger.live(block).map(|made| Block {
            pool: made.pool,
            bytes: made.bytes,
            name: made.link,
            ..block
        })
    }

    /// The block that was live there, if any.
    fn free(&mut self, pointer: u64) -> Result<Option<Block>> {
        self.live(pointer).map(|block| self.ledger.free(block).map(|()| block)).transpose()
    }

    /// Most reallocations log an allocation and a free of their own. The host's `realloc` does not.
    fn reallocate(&mut self, old: u64, new: u64, bytes: u64, allocator: u64) -> Result<()> {
        if self.live(new).is_some_and(|block| block.bytes == bytes) {
            return if old == new { Ok(()) } else { self.free(old).map(drop) };
        }
        let block = self.free(old)?.map_or_else(|| self.allocator(allocator), Ok)?;
        self.allocate(Block { pointer: new, bytes, ..block })
    }
}
