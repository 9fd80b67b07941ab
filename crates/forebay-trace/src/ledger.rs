//! What every format is read into: events in order, with each free matched to its allocation.

use anyhow::{Result, bail, ensure};

use crate::HashMap;
use crate::log::Format;
use crate::names::Names;

const MOST_EVENTS: usize = 50_000_000;
const MOST_NAMES: usize = 5_000_000;
const MOST_STREAMS: usize = 4096;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Action {
    /// A block that was live before the log began.
    Inherit,
    Allocate,
    Free,
    Fail,
    /// The original allocator took memory from the driver.
    Reserve,
    Release,
}

#[derive(Clone, Copy)]
pub(crate) struct Event {
    pub action: Action,
    pub bytes: u64,
    /// A block's name, or for a free, the index of the event that made the block.
    pub link: u32,
    pub place: u32,
    pub stream: u16,
    pub pool: u16,
}

/// What a log says of a block.
#[derive(Clone, Copy, Default)]
pub(crate) struct Block {
    /// The line or entry that says it.
    pub place: u32,
    pub pool: u16,
    pub pointer: u64,
    pub bytes: u64,
    pub stream: u64,
    pub name: u32,
}

pub(crate) struct Ledger {
    pub format: Format,
    pub events: Vec<Event>,
    pub names: Names,
    pub pools: Names,
    /// What each pool had reserved when the log ended, where it says.
    pub last_reserved: HashMap<u16, u64>,
    pub notes: Vec<String>,
    /// Each stream's number, by its handle.
    pub streams: HashMap<u64, u16>,
    /// For each space of addresses, the index of each pointer's latest event.
    pointers: Vec<HashMap<u64, u32>>,
}

impl Ledger {
    pub(crate) fn new(format: Format) -> Self {
        Self {
            format,
            events: Vec::new(),
            names: Names::new("names", MOST_NAMES),
            pools: Names::new("pools", u16::MAX.into()),
            last_reserved: HashMap::default(),
            notes: Vec::new(),
            streams: HashMap::default(),
            pointers: vec![HashMap::default()],
        }
    }

    pub(crate) fn pool(&mut self, name: &str) -> Result<u16> {
        let pool = self.pools.number(name)? as u16;
        self.pointers.resize_with(self.pools.texts().len(), HashMap::default);
        Ok(pool)
    }

    /// Umpire's pointers are the process's own, and some of its records name no allocator.
    fn space(&self, pool: u16) -> usize {
        if self.format == Format::Umpire { 0 } else { pool.into() }
    }

    /// The latest event of the block's pointer, and its index.
    fn latest(&self, block: Block) -> Option<(u32, Event)> {
        let index = *self.pointers[self.space(block.pool)].get(&block.pointer)?;
        Some((index, self.events[index as usize]))
    }

    /// The event that made the block that is live at this one's pointer.
    pub(crate) fn live(&self, block: Block) -> Option<Event> {
        self.latest(block).map(|(_, event)| event).filter(|event| event.action != Action::Free)
    }

    /// Adds an event that no other refers to by pointer, and returns its index.
    pub(crate) fn push(&mut self, action: Action, block: Block) -> Result<u32> {
        ensure!(self.events.len() < MOST_EVENTS, "more than {MOST_EVENTS} events");
        let next = self.streams.len() as u16;
        let stream = *self.streams.entry(block.stream).or_insert(next);
        ensure!(self.streams.len() <= MOST_STREAMS, "more than {MOST_STREAMS} streams");
        let Block { bytes, name, place, pool, .. } = block;
        self.events.push(Event { action, bytes, link: name, place, stream, pool });
        Ok(self.events.len() as u32 - 1)
    }

    fn track(&mut self, action: Action, block: Block) -> Result<u32> {
        let (index, space) = (self.push(action, block)?, self.space(block.pool));
        self.pointers[space].insert(block.pointer, index);
        Ok(index)
    }

    /// Empty blocks can all have one pointer, so they cannot be matched, and need not be.
    fn is_untracked(&self, block: Block) -> bool {
        block.bytes == 0 && self.format != Format::Umpire
    }

    pub(crate) fn allocate(&mut self, block: Block) -> Result<()> {
        if self.is_untracked(block) {
            let made = self.push(Action::Allocate, block)?;
            return self.push(Action::Free, Block { name: made, ..block }).map(drop);
        }
        if let Some(Event { place, .. }) = self.live(block) {
            bail!("{:#x} is allocated again while live since {} {place}", block.pointer, self.format.place());
        }
        self.track(Action::Allocate, block).map(drop)
    }

    /// Counts a block as live from the start, unless the log has spoken of its pointer.
    pub(crate) fn inherit(&mut self, block: Block) -> Result<()> {
        if !self.is_untracked(block) && self.latest(block).is_none() {
            self.track(Action::Inherit, block)?;
        }
        Ok(())
    }

    /// A log can begin after its program has, so a pointer that is first seen being freed was live.
    pub(crate) fn free(&mut self, block: Block) -> Result<()> {
        if self.is_untracked(block) {
            return Ok(());
        }
        let (Block { pointer, bytes, .. }, unit) = (block, self.format.place());
        let made = match self.latest(block) {
            None => self.track(Action::Inherit, block)?,
            Some((index, Event { action, place, bytes: allocated, .. })) => {
                ensure!(action != Action::Free, "{pointer:#x} was already freed on {unit} {place}");
                ensure!(bytes == allocated, "frees {bytes} bytes, but {unit} {place} allocated {allocated}");
                index
            }
        };
        self.track(Action::Free, Block { name: made, ..block }).map(drop)
    }

    pub(crate) fn note_cut_off(&mut self, line: u32) {
        self.notes.push(format!("line {line} has no line end and seems cut off; it was left out"));
    }

    /// Gives back the memory that only reading needs.
    pub(crate) fn forget_pointers(&mut self) {
        self.pointers = Vec::new();
    }
}
