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
    spaces: Vec<Space>,
}

/// The index of each pointer's latest event, in one space of addresses.
#[derive(Default)]
struct Space {
    live: HashMap<u64, u32>,
    freed: HashMap<u64, u32>,
    /// Not yet in `freed`. That map outgrows the CPU's caches, and most logs never need it.
    newly_freed: Vec<(u64, u32)>,
}

impl Space {
    fn latest_free(&mut self, pointer: u64) -> Option<u32> {
        self.freed.extend(std::mem::take(&mut self.newly_freed));
        self.freed.get(&pointer).copied()
    }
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
            spaces: vec![Space::default()],
        }
    }

    pub(crate) fn pool(&mut self, name: &str) -> Result<u16> {
        let pool = self.pools.number(name)? as u16;
        self.spaces.resize_with(self.pools.texts().len(), Space::default);
        Ok(pool)
    }

    /// Umpire's pointers are the process's own, and some of its records name no allocator.
    fn space(&mut self, block: Block) -> &mut Space {
        &mut self.spaces[if self.format == Format::Umpire { 0 } else { block.pool.into() }]
    }

    /// The event that made the block that is live at this one's pointer.
    pub(crate) fn live(&mut self, block: Block) -> Option<Event> {
        let index = *self.space(block).live.get(&block.pointer)?;
        Some(self.events[index as usize])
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

    fn make_live(&mut self, action: Action, block: Block) -> Result<()> {
        let index = self.push(action, block)?;
        self.space(block).live.insert(block.pointer, index);
        Ok(())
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
        self.make_live(Action::Allocate, block)
    }

    /// Counts a block as live from the start, unless the log has spoken of its pointer.
    pub(crate) fn inherit(&mut self, block: Block) -> Result<()> {
        if !self.is_untracked(block)
            && self.live(block).is_none()
            && self.space(block).latest_free(block.pointer).is_none()
        {
            self.make_live(Action::Inherit, block)?;
        }
        Ok(())
    }

    /// A log can begin after its program has, so a pointer that is first seen being freed was live.
    pub(crate) fn free(&mut self, block: Block) -> Result<()> {
        if self.is_untracked(block) {
            return Ok(());
        }
        let (Block { pointer, bytes, .. }, unit) = (block, self.format.place());
        let made = match self.space(block).live.get(&pointer).copied() {
            Some(made) => made,
            None => match self.space(block).latest_free(pointer) {
                Some(free) => {
                    bail!("{pointer:#x} was already freed on {unit} {}", self.events[free as usize].place)
                }
                None => self.push(Action::Inherit, block)?,
            },
        };
        let Event { place, bytes: allocated, .. } = self.events[made as usize];
        ensure!(bytes == allocated, "frees {bytes} bytes, but {unit} {place} allocated {allocated}");
        let index = self.push(Action::Free, Block { name: made, ..block })?;
        // Forebay's blocks can be named after they are made.
        if block.name != Names::NONE {
            self.events[made as usize].link = block.name;
        }
        let space = self.space(block);
        space.live.remove(&pointer);
        space.newly_freed.push((pointer, index));
        Ok(())
    }

    pub(crate) fn note_cut_off(&mut self, line: u32) {
        self.notes.push(format!("line {line} has no line end and seems cut off; it was left out"));
    }

    /// Gives back the memory that only reading needs.
    pub(crate) fn forget_pointers(&mut self) {
        self.spaces = Vec::new();
    }
}
