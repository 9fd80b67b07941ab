//! Allocating inside a batch.
//!
//! A scope owns its blocks and lends out views, so forgetting a view cannot hide the work on it.

use std::cell::RefCell;
use std::fmt;
use std::mem::ManuallyDrop;
use std::ptr::NonNull;

use super::budget::{Budget, State};
use super::layout::{self, Purpose, Runs};
use crate::memory::Block;
use crate::order::Stamps;
use crate::pool::Shard;
use crate::{Address, Buffer, Error, Pod, Result, Stream, View, ViewMut};

/// A batch of an [`Arena`](crate::Arena), or a scratch scope inside one. Its buffers cannot outlive it.
pub struct Scope<'a> {
    budget: &'a Budget,
    state: &'a RefCell<State>,
    stream: &'a Stream,
    home: &'a Shard,
    /// Zero for the batch.
    level: usize,
}

#[derive(Default)]
pub(super) struct Level {
    /// It never grows in place, because views point into it.
    slots: Vec<Slot>,
    outgrown: Vec<Vec<Slot>>,
    /// The free runs when it was opened.
    runs: Runs,
}

struct Slot {
    block: ManuallyDrop<Block>,
    name: u32,
    /// The index of its run, or [`QUICK`].
    run: u8,
}

/// In the first run, and with the home of the scope.
const QUICK: u8 = 4;

impl Level {
    #[inline(always)]
    fn push(&mut self, slot: Slot) -> NonNull<Block> {
        if self.slots.len() == self.slots.capacity() {
            self.outgrow();
        }
        let index = self.slots.len();
        self.slots.push(slot);
        // SAFETY: the index has just been filled. No reference to the other slots is made.
        NonNull::from(unsafe { &*(*self.slots.as_ptr().add(index)).block })
    }

    #[cold]
    fn outgrow(&mut self) {
        let roomier = Vec::with_capacity((2 * self.slots.capacity()).max(16));
        self.outgrown.push(std::mem::replace(&mut self.slots, roomier));
    }
}

impl<'a> Scope<'a> {
    #[inline]
    pub(super) fn open(
        budget: &'a Budget,
        cell: &'a RefCell<State>,
        stream: &'a Stream,
        home: &'a Shard,
    ) -> Self {
        let state = &mut *cell.borrow_mut();
        let level = state.open;
        if level == state.levels.len() {
            state.levels.push(Level::default());
        }
        state.levels[level].runs = state.runs.clone();
        state.open += 1;
        Self { budget, state: cell, stream, home, level }
    }

    /// Allocates `len` elements of arbitrary value, until the scope ends.
    ///
    /// The batch can allocate at any time, and a scratch scope while it is the innermost.
    #[inline(always)]
    pub fn alloc<T: Pod>(&self, name: &'static str, len: usize) -> Result<ViewMut<'_, T>> {
        let bytes = Buffer::<T>::checked_bytes(len)?;
        self.home.require_alignment(align_of::<T>() as u64)?;
        let (state, len) = (
            &mut *self.state.borrow_mut(),
            (bytes + self.budget.alignment - 1) & !(self.budget.alignment - 1),
        );
        let (run, is_scratch) = (&mut state.runs[0], self.level > 0);
        let (ref covered, count) = state.covered.ends[usize::from(is_scratch)];
        let start = if is_scratch { run.end.wrapping_sub(len) } else { run.start };
        let is_quick = len <= run.end - run.start && covered.start <= start && start + len < covered.end;
        if !is_quick || is_scratch && self.level + 1 != state.open {
            let purpose = if is_scratch { Purpose::Scratch } else { Purpose::Batch };
            return self.place(state, purpose, self.stream, name, bytes).map(|block| self.lend(block));
        }
        if is_scratch {
            run.end = start
        } else {
            run.start += len
        }
        // SAFETY: the pool keeps the shard, and the bytes have just been taken from a free run.
        let block = unsafe { Block::in_scope(self.home, Address(start), bytes, count) };
        let name = state.names.add(name, bytes);
        Ok(self.lend(state.levels[self.level].push(Slot { block, name, run: QUICK })))
    }

    /// As [`alloc`](Self::alloc), with every byte set to zero.
    pub fn alloc_zeroed<T: Pod>(&self, name: &'static str, len: usize) -> Result<ViewMut<'_, T>> {
        let mut view = self.alloc(name, len)?;
        self.stream.zero(&mut view).map(|()| view)
    }

    /// Allocates, for the batch, a buffer that `stream` uses first and that is uploaded or downloaded.
    pub(crate) fn alloc_for_transfer<T: Pod>(
        &self,
        stream: &Stream,
        name: &'static str,
        len: usize,
    ) -> Result<ViewMut<'_, T>> {
        self.home.require_alignment(align_of::<T>() as u64)?;
        let placed = self.place(
            &mut self.state.borrow_mut(),
            Purpose::Transfer,
            stream,
            name,
            Buffer::<T>::checked_bytes(len)?,
        );
        placed.map(|block| self.lend(block))
    }

    /// Runs `work` with a scope whose memory is free again when it returns. Scopes nest.
    #[inline]
    pub fn scratch<R>(&self, work: impl FnOnce(&Scope<'_>) -> R) -> R {
        work(&Scope::open(self.budget, self.state, self.stream, self.home))
    }

    /// The stream that the batch was begun on.
    pub fn stream(&self) -> &'a Stream {
        self.stream
    }

    pub(crate) fn pool(&self) -> &crate::Pool {
        &self.budget.pool
    }

    #[inline(always)]
    fn lend<T: Pod>(&self, block: NonNull<Block>) -> ViewMut<'_, T> {
        // SAFETY: the block is new, and stays in place until this scope is dropped.
        ViewMut::new(View::new(unsafe { block.as_ref() }.whole()))
    }

    #[inline(never)]
    fn place(
        &self,
        state: &mut State,
        purpose: Purpose,
        stream: &Stream,
        name: &'static str,
        bytes: u64,
    ) -> Result<NonNull<Block>> {
        const OPERATION: &str = "allocate scratch";
        stream.driver().permit(OPERATION)?;
        if purpose == Purpose::Scratch && self.level + 1 != state.open {
            return Err(Error::invalid(
                OPERATION,
                format!("{name:?} is for a scope that has another open inside it"),
            ));
        }
        let len = bytes.next_multiple_of(self.budget.alignment);
        let found = layout::find(&state.runs, purpose, len).or_else(|| {
            state.join_untouched_runs();
            layout::find(&state.runs, purpose, len)
        });
        let Some((run, addresses)) = found else {
            // With other slots it would have fitted, so later batches get those.
            let (transfers, working) = (state.transfer_bytes, state.taken_bytes() - state.transfer_bytes);
            match purpose {
                _ if len > layout::lengths(&state.runs).sum() => {}
                Purpose::Transfer => state.demand.note(transfers + len, working),
                _ => state.demand.note(transfers, working + len),
            }
            return Err(self.budget.exhausted(state, name, bytes));
        };
        let (stamps, around) = state.history.stamps_on(&addresses);
        let count = self.budget.context().count_after(&stream.timeline, &stamps)?;
        match purpose {
            Purpose::Scratch => state.runs[run].end = addresses.start,
            _ => state.runs[run].start = addresses.end,
        }
        match purpose {
            Purpose::Transfer => state.transfer_bytes += len,
            _ => state.covered.ends[usize::from(purpose == Purpose::Scratch)] = (around, count),
        }
        // SAFETY: the pool keeps the shard, and the bytes have just been taken from a free run.
        let block = unsafe {
            Block::in_scope(self.budget.pool.shard(&stream.timeline), Address(addresses.start), bytes, count)
        };
        let name = state.names.add(name, bytes);
        Ok(state.levels[self.level].push(Slot { block, name, run: run as u8 }))
    }
}

impl State {
    /// Gives up slots that this batch has not used to the free bytes just below them.
    fn join_untouched_runs(&mut self) {
        for (lower, upper) in layout::NEIGHBOURS {
            let joined = self.runs[upper].clone();
            if self.runs[lower].end == joined.start && joined == self.levels[0].runs[upper] {
                for runs in
                    self.levels[..self.open].iter_mut().map(|level| &mut level.runs).chain([&mut self.runs])
                {
                    (runs[lower].end, runs[upper].start) = (joined.end, joined.end);
                }
            }
        }
    }

    fn taken_bytes(&self) -> u64 {
        self.free.end - self.free.start - layout::lengths(&self.runs).sum::<u64>()
    }
}

impl Drop for Scope<'_> {
    fn drop(&mut self) {
        let state = &mut *self.state.borrow_mut();
        state.least_free = state.least_free.min(layout::lengths(&state.runs).sum());
        state.working_bytes = state.working_bytes.max(state.taken_bytes() - state.transfer_bytes);
        let (level, mut stamps) = (&mut state.levels[self.level], <[Stamps; 3]>::default());
        let mut last_use = None;
        for slots in level.outgrown.iter_mut().chain([&mut level.slots]) {
            for Slot { block, name, run } in slots {
                state.names.remove(*name, block.bytes);
                match block.usage.last_if_only_at_home().filter(|_| *run == QUICK) {
                    Some(count) => last_use = last_use.max(Some(count)),
                    None => block.move_stamps_to(&mut stamps[usize::from(*run % QUICK)]),
                }
            }
        }
        level.slots.clear();
        level.outgrown.clear();
        let timeline = &self.stream.timeline;
        stamps[0].extend(last_use.map(|count| timeline.stamp(timeline.past_unseen_work(count))));
        for ((now, before), stamps) in state.runs.iter_mut().zip(&level.runs).zip(&stamps) {
            let taken = match self.level {
                0 => before.start..now.start,
                _ => std::mem::replace(&mut now.end, before.end)..before.end,
            };
            if !taken.is_empty() {
                state.covered.note(self.level > 0, &taken, stamps);
                state.history.add(self.budget.context(), taken, stamps);
            }
        }
        state.open -= 1;
        if self.level == 0 {
            state.demand.note(state.transfer_bytes, state.working_bytes);
        }
    }
}

impl fmt::Debug for Scope<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Scope(level {} on {:?})", self.level, self.stream)
    }
}
