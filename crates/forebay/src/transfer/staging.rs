//! Pinned memory that copies of pageable memory pass through. It is bounded, and kept until the device closes.
//!
//! It is not a pool, because the *host* must be able to use a stage at once, and a pool's block is only
//! ready in the order of a stream.

use std::collections::VecDeque;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::driver::{Driver, log_failure};
use crate::memory::Block;
use crate::order::Timeline;
use crate::{Address, MemoryKind, Result, Stream};

struct Class {
    bytes: u64,
    /// How many to allocate at a time, to have in all, and to leave pending on one stream.
    in_chunk: usize,
    most: usize,
    most_for_a_stream: usize,
}

pub(super) const LARGEST_STAGE: u64 = 8 << 20;
const CLASSES: [Class; 3] = [
    Class { bytes: 16 << 10, in_chunk: 128, most: 512, most_for_a_stream: 256 },
    Class { bytes: 512 << 10, in_chunk: 4, most: 64, most_for_a_stream: 16 },
    Class { bytes: LARGEST_STAGE, in_chunk: 1, most: 16, most_for_a_stream: 4 },
];

pub(crate) struct Staging {
    driver: Arc<Driver>,
    shelves: [Mutex<Shelf>; CLASSES.len()],
}

#[derive(Default)]
struct Shelf {
    chunks: Vec<Address>,
    /// The most recently used last, since that may still be in the cache.
    ready: Vec<Address>,
    /// Oldest first.
    pending: VecDeque<Pending>,
}

#[derive(Clone)]
struct Pending {
    address: Address,
    timeline: Arc<Timeline>,
    count: u64,
}

/// Pinned memory that the host may use now. Dropping it gives it back, behind the work then in its stream.
pub(super) struct Stage<'a> {
    pub(super) address: Address,
    pub(super) bytes: u64,
    /// It goes back to a shelf, or else is a graph's.
    class: Option<usize>,
    _kept: Option<Arc<Block>>,
    stream: &'a Stream,
}

impl Shelf {
    fn take_ready(&mut self) -> Option<Address> {
        while let Some(done) =
            self.pending.pop_front_if(|pending| pending.count <= pending.timeline.completed())
        {
            self.ready.push(done.address);
        }
        self.ready.pop()
    }

    fn take_after_polling(&mut self) -> Result<Option<Address>> {
        let mut polled = Vec::new();
        for index in 0..self.pending.len() {
            let Pending { timeline, count, .. } = &self.pending[index];
            if !polled.contains(&timeline.slot) {
                polled.push(timeline.slot);
                timeline.poll()?;
            }
            if *count <= timeline.completed() {
                return Ok(self.pending.remove(index).map(|done| done.address));
            }
        }
        Ok(None)
    }
}

impl Staging {
    pub(crate) fn new(driver: Arc<Driver>) -> Self {
        Self { driver, shelves: Default::default() }
    }
}

impl Stream {
    /// A stage of at least `bytes`, or else the largest. It may wait for one.
    pub(super) fn stage(&self, bytes: u64) -> Result<Stage<'_>> {
        if let Some(lane) = &self.lane {
            let kept = lane.stage(self, bytes)?;
            return Ok(Stage { address: kept.address, bytes, class: None, _kept: Some(kept), stream: self });
        }
        loop {
            match self.look_for_stage(bytes)? {
                Ok(stage) => return Ok(stage),
                Err(Some(Pending { timeline, count, .. })) => timeline.synchronize_to(count)?,
                // Other threads hold them all, each for one wave.
                Err(None) => std::thread::yield_now(),
            }
        }
    }

    /// As [`stage`](Self::stage), without waiting. A caller that holds one must not wait for another.
    pub(super) fn try_stage(&self, bytes: u64) -> Result<Option<Stage<'_>>> {
        self.look_for_stage(bytes).map(Result::ok)
    }

    /// A stage, or else the work to wait for.
    fn look_for_stage(&self, bytes: u64) -> Result<Result<Stage<'_>, Option<Pending>>> {
        let index = CLASSES.iter().position(|class| bytes <= class.bytes).unwrap_or(CLASSES.len() - 1);
        let (class, mut shelf) = (&CLASSES[index], self.device().context.staging.shelves[index].lock());
        let stage = |address| {
            Ok(Ok(Stage { address, bytes: class.bytes, class: Some(index), _kept: None, stream: self }))
        };
        if let Some(address) =
            shelf.take_ready().map_or_else(|| shelf.take_after_polling(), |address| Ok(Some(address)))?
        {
            return stage(address);
        }
        let mut own = shelf.pending.iter().filter(|pending| pending.timeline.slot == self.timeline.slot);
        let has_room =
            shelf.chunks.len() * class.in_chunk < class.most && own.clone().count() < class.most_for_a_stream;
        let oldest = own.next().or(shelf.pending.front()).cloned();
        if !has_room {
            return Ok(Err(oldest));
        }
        let bytes = class.bytes * class.in_chunk as u64;
        let chunk = self.driver().call(format_args!("pin {bytes} bytes for staging"), |backend| {
            backend.allocate(MemoryKind::Pinned, None, bytes)
        })?;
        shelf.chunks.push(chunk);
        shelf.ready.extend((1..class.in_chunk as u64).map(|index| chunk + index * class.bytes));
        stage(chunk)
    }
}

impl Stage<'_> {
    /// Counts the work that has just been queued on the stage, and returns that count. A large stage is soon
    /// wanted again, so it gets an event at once.
    pub(super) fn note_queued(&self, is_awaited: bool) -> Result<u64> {
        let count = self.stream.timeline.tick();
        if is_awaited || self.bytes == LARGEST_STAGE {
            self.stream.timeline.record(false)?;
        }
        Ok(count)
    }

    /// Gives it back when its work is known to have completed.
    pub(super) fn finish(mut self) {
        if let Some(class) = self.class.take() {
            self.stream.device().context.staging.shelves[class].lock().ready.push(self.address);
        }
    }
}

impl Drop for Stage<'_> {
    fn drop(&mut self) {
        let Some(class) = self.class else { return };
        let timeline = Arc::clone(&self.stream.timeline);
        let pending = Pending { address: self.address, count: timeline.queued(), timeline };
        self.stream.device().context.staging.shelves[class].lock().pending.push_back(pending);
    }
}

impl Drop for Staging {
    fn drop(&mut self) {
        let (driver, shelves) =
            (Arc::clone(&self.driver), self.shelves.each_mut().map(|shelf| std::mem::take(shelf.get_mut())));
        self.driver.dispose(move || {
            for (shelf, class) in shelves.into_iter().zip(&CLASSES) {
                let waited = shelf
                    .pending
                    .iter()
                    .try_for_each(|pending| pending.timeline.synchronize_to(pending.count));
                // Memory whose work cannot be waited for stays allocated.
                if waited
                    .or_else(|_| {
                        driver.call_behind_all_work("wait for the device", |backend| {
                            backend.synchronize_device()
                        })
                    })
                    .is_err()
                {
                    continue;
                }
                for chunk in shelf.chunks {
                    // SAFETY: no stream is left to use the chunk, and its work has completed.
                    log_failure(driver.call_behind_all_work("free staging", |backend| unsafe {
                        backend.free(MemoryKind::Pinned, chunk, class.bytes * class.in_chunk as u64)
                    }));
                }
            }
        });
    }
}
