//! Bytes by name, at a nanosecond or two for each allocation.

use std::collections::HashMap;

use super::NamedMemory;

const RECENT_BITS: u32 = 8;

pub(super) struct Names {
    pub(super) all: Vec<NamedMemory>,
    by_text: HashMap<&'static str, u32>,
    /// By where the name is stored, which is the same at each call from one place.
    recent: [(usize, usize, u32); 1 << RECENT_BITS],
}

impl Default for Names {
    fn default() -> Self {
        Self { all: Vec::new(), by_text: HashMap::new(), recent: [(0, 0, 0); 1 << RECENT_BITS] }
    }
}

impl Names {
    /// Returns the name's index.
    #[inline(always)]
    pub(super) fn add(&mut self, name: &'static str, bytes: u64) -> u32 {
        let start = name.as_ptr() as usize;
        let place = ((start as u64).wrapping_mul(0x9E37_79B9_7F4A_7C15) >> (64 - RECENT_BITS)) as usize;
        if (self.recent[place].0, self.recent[place].1) != (start, name.len()) {
            self.recent[place] = (start, name.len(), self.look_up(name));
        }
        let index = self.recent[place].2;
        let named = &mut self.all[index as usize];
        named.allocations += 1;
        named.live_bytes += bytes;
        named.peak_bytes = named.peak_bytes.max(named.live_bytes);
        index
    }

    #[inline(always)]
    pub(super) fn remove(&mut self, index: u32, bytes: u64) {
        self.all[index as usize].live_bytes -= bytes;
    }

    #[cold]
    fn look_up(&mut self, name: &'static str) -> u32 {
        *self.by_text.entry(name).or_insert_with(|| {
            self.all.push(NamedMemory { name, allocations: 0, live_bytes: 0, peak_bytes: 0 });
            self.all.len() as u32 - 1
        })
    }
}
