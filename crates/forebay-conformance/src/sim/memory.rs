//! Simulated physical memory and its mappings. Histories are kept by physical byte, so a race is
//! seen through any alias.

use std::collections::BTreeMap;
use std::ops::Range;

use forebay_hal::Address;
use rangemap::RangeMap;

use super::clock::{Clock, History, Moment};

/// What memory holds before its first write, so that missing initialisation shows.
const GARBAGE: u8 = 0xA5;

/// Above every real address.
const FIRST_ADDRESS: u64 = 1 << 58;

/// A breach of the back-end contract, in words.
pub(super) type Breach = String;

/// Physical ranges, in the order of the addresses that led to them.
pub(super) type Extents = Vec<(u64, Range<usize>)>;

#[derive(Default)]
pub(super) struct Memory {
    pub(super) held: u64,
    physical: BTreeMap<u64, Physical>,
    mappings: BTreeMap<u64, Mapping>,
    reservations: BTreeMap<u64, u64>,
    handles: u64,
    top: u64,
}

struct Physical {
    len: u64,
    /// Empty until first used.
    bytes: Vec<u8>,
    /// Where the bytes are instead, if they are real host memory.
    on_host: Option<Address>,
    history: RangeMap<u64, History>,
    mappings: u32,
}

struct Mapping {
    len: u64,
    physical: u64,
    is_chunk: bool,
    uses: Clock,
}

impl Memory {
    /// Its addresses are no other device's, for the first tebibyte that it hands out.
    pub(super) fn without_pointers() -> Self {
        Self { top: Address::make_up(1 << 40).0, ..Self::default() }
    }

    pub(super) fn resources(&self) -> usize {
        self.physical.len() + self.mappings.len() + self.reservations.len()
    }

    /// Ranges are handed out back to back, so that a block that strays across two is caught.
    fn new_addresses(&mut self, bytes: u64, alignment: u64) -> u64 {
        let start = self.top.max(FIRST_ADDRESS).next_multiple_of(alignment);
        self.top = start + bytes;
        start
    }

    pub(super) fn create(&mut self, len: u64) -> u64 {
        let history = RangeMap::from_iter([(0..len, History::default())]);
        self.handles += 1;
        self.held += len;
        self.physical
            .insert(self.handles, Physical { len, bytes: Vec::new(), on_host: None, history, mappings: 0 });
        self.handles
    }

    pub(super) fn release(&mut self, handle: u64, len: u64) -> Result<(), Breach> {
        let physical =
            self.physical.get(&handle).filter(|physical| physical.len == len && physical.mappings == 0);
        physical.ok_or(format!("released page {handle}, which is unknown, of another size, or mapped"))?;
        self.held -= self
            .physical
            .remove(&handle)
            .map_or(0, |physical| if physical.on_host.is_some() { 0 } else { len });
        Ok(())
    }

    pub(super) fn allocate(&mut self, len: u64, alignment: u64) -> u64 {
        let (start, physical) = (self.new_addresses(len, alignment), self.create(len));
        self.insert_mapping(start, physical, true);
        start
    }

    pub(super) fn free(&mut self, start: u64, len: u64, host: &Clock) -> Result<(), Breach> {
        let physical = self.unmap(start, len, true, host)?;
        self.release(physical, len)
    }

    /// Makes real host memory addressable, as a chunk.
    pub(super) fn pin(&mut self, start: Address, len: u64) -> Result<(), Breach> {
        if self.is_any_mapped(start.0, len) {
            return Err(format!("pinned {start:?} twice"));
        }
        let physical = self.create(len);
        self.held -= len;
        self.physical(physical).on_host = Some(start);
        self.insert_mapping(start.0, physical, true);
        Ok(())
    }

    /// Maps the chunk at `start` a second time.
    pub(super) fn import(&mut self, start: u64, alignment: u64) -> Result<u64, Breach> {
        let chunk = self.mappings.get(&start).filter(|mapping| mapping.is_chunk);
        let &Mapping { len, physical, .. } =
            chunk.ok_or(format!("imported {start:#x}, which is not a chunk"))?;
        let alias = self.new_addresses(len, alignment);
        self.insert_mapping(alias, physical, false);
        Ok(alias)
    }

    pub(super) fn close_import(&mut self, start: u64, host: &Clock) -> Result<(), Breach> {
        self.unmap(start, self.mappings.get(&start).map_or(0, |mapping| mapping.len), false, host).map(drop)
    }

    pub(super) fn reserve(&mut self, len: u64, alignment: u64) -> u64 {
        let start = self.new_addresses(len, alignment);
        self.reservations.insert(start, len);
        start
    }

    pub(super) fn unreserve(&mut self, start: u64, len: u64) -> Result<(), Breach> {
        if self.reservations.get(&start) != Some(&len) || self.is_any_mapped(start, len) {
            return Err(format!("released addresses at {start:#x} that are not a whole, empty reservation"));
        }
        self.reservations.remove(&start);
        Ok(())
    }

    pub(super) fn map(&mut self, start: u64, len: u64, handle: u64) -> Result<(), Breach> {
        let is_whole_page = self.physical.get(&handle).is_some_and(|physical| physical.len == len);
        if !is_whole_page || !self.is_in_one_reservation(start, len) || self.is_any_mapped(start, len) {
            return Err(format!(
                "mapped at {start:#x} a page that is not whole, or addresses that are not vacant"
            ));
        }
        self.insert_mapping(start, handle, false);
        Ok(())
    }

    pub(super) fn unmap(
        &mut self,
        start: u64,
        len: u64,
        is_chunk: bool,
        host: &Clock,
    ) -> Result<u64, Breach> {
        let mapping =
            self.mappings.get(&start).filter(|mapping| (mapping.len, mapping.is_chunk) == (len, is_chunk));
        let mapping =
            mapping.ok_or(format!("gave back {len} bytes at {start:#x} that were not obtained as such"))?;
        if let Some(moment) = host.first_missing(&mapping.uses) {
            return Err(format!("gave back {start:#x} while {moment:?} may still use it"));
        }
        let physical = mapping.physical;
        self.mappings.remove(&start);
        self.physical(physical).mappings -= 1;
        Ok(physical)
    }

    /// Checks an access, adds it to the histories, and returns the physical bytes that it reaches.
    pub(super) fn access(
        &mut self,
        addresses: Range<u64>,
        writes: bool,
        (now, clock): (Moment, &Clock),
        races: &mut Vec<Breach>,
    ) -> Result<Extents, Breach> {
        let Range { start: mut at, end } = addresses;
        let may_span_mappings = self.is_in_one_reservation(at, end - at);
        let mut extents = Extents::new();
        while at < end || extents.is_empty() {
            let found = self
                .mappings
                .range_mut(..=at)
                .next_back()
                .filter(|(start, mapping)| at < *start + mapping.len);
            let Some((&start, mapping)) =
                found.filter(|_| at < end && (may_span_mappings || extents.is_empty()))
            else {
                return Err(format!(
                    "{now:?} reaches {at:#x}, outside its chunk or any mapping, or is empty"
                ));
            };
            mapping.uses.include(now);
            let (handle, offsets) = (mapping.physical, at - start..mapping.len.min(end - start));
            let history = &mut self.physical(handle).history;
            let parts: Vec<_> =
                history.overlapping(&offsets).map(|(part, past)| (part.clone(), past.clone())).collect();
            for (part, mut past) in parts {
                if let Some(other) = past.access(now, clock, writes) {
                    races.push(format!("{now:?} is not ordered after {other:?} at {at:#x}"));
                }
                history.insert(part.start.max(offsets.start)..part.end.min(offsets.end), past);
            }
            at = start + offsets.end;
            extents.push((handle, offsets.start as usize..offsets.end as usize));
        }
        Ok(extents)
    }

    pub(super) fn read(&mut self, extents: &Extents) -> Vec<u8> {
        let mut bytes = Vec::new();
        extents
            .iter()
            .for_each(|(handle, range)| bytes.extend_from_slice(self.bytes(*handle, range.clone())));
        bytes
    }

    pub(super) fn write(&mut self, extents: &Extents, mut bytes: &[u8]) {
        for (handle, range) in extents {
            let (part, rest) = bytes.split_at(range.len());
            self.bytes(*handle, range.clone()).copy_from_slice(part);
            bytes = rest;
        }
    }

    fn bytes(&mut self, handle: u64, range: Range<usize>) -> &mut [u8] {
        let physical = self.physical(handle);
        if let Some(Address(start)) = physical.on_host {
            // SAFETY: pinned memory stays valid until it is unpinned, which its work has completed before.
            return unsafe {
                std::slice::from_raw_parts_mut((start as *mut u8).add(range.start), range.len())
            };
        }
        physical.bytes.resize(physical.len as usize, GARBAGE);
        &mut physical.bytes[range]
    }

    fn physical(&mut self, handle: u64) -> &mut Physical {
        self.physical.get_mut(&handle).expect("memory in use is never released")
    }

    fn insert_mapping(&mut self, start: u64, physical: u64, is_chunk: bool) {
        let len = self.physical(physical).len;
        self.physical(physical).mappings += 1;
        self.mappings.insert(start, Mapping { len, physical, is_chunk, uses: Clock::default() });
    }

    fn is_any_mapped(&self, start: u64, len: u64) -> bool {
        self.mappings.range(..start + len).next_back().is_some_and(|(at, mapping)| at + mapping.len > start)
    }

    fn is_in_one_reservation(&self, start: u64, len: u64) -> bool {
        self.reservations
            .range(..=start)
            .next_back()
            .is_some_and(|(at, reserved)| start + len <= at + reserved)
    }
}
