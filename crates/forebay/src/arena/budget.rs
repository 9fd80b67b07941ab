use std::cell::RefCell;
use std::fmt;
use std::ops::Range;
use std::sync::{Arc, Weak};

use parking_lot::{ReentrantMutex, ReentrantMutexGuard};

use super::history::{Covered, History};
use super::layout::{self, Demand, Runs};
use super::names::Names;
use super::scope::{Level, Scope};
use super::{ArenaExhausted, ArenaStats};
use crate::context::Context;
use crate::memory::Block;
use crate::order::{Access, Stamps};
use crate::{Address, Buffer, Error, Pod, Pool, Result, Stream};

/// A fixed budget of memory for a stream of batches. Clones are the same arena.
///
/// Allocating moves a cursor, and calls no allocator. Buffers are permanent, or last for a [`batch`](Self::batch)
/// or a [`scratch`](Scope::scratch) scope inside it. Their memory is reused only behind every stream that
/// touched it, and the host waits for none of that.
///
/// ```
/// let stream = forebay::Device::best()?.stream()?;
/// let arena = forebay::Arena::new(&stream, 1 << 20)?;
/// let mut total = arena.permanent::<u32>(&stream, "total", 4)?;
/// arena.batch(&stream, |batch| {
///     let mut sums = batch.alloc::<u32>("sums", 4)?;
///     batch.scratch(|scratch| {
///         let mut parts = scratch.alloc::<u32>("parts", 1000)?;
///         stream.fill(&mut parts, 7)?;
///         stream.copy(&mut sums, &parts.view().slice(..4)?)
///     })?;
///     stream.copy(&mut total, &sums)
/// })?;
/// assert_eq!(stream.download(&total)?, [7; 4]);
/// # Ok::<(), forebay::Error>(())
/// ```
#[derive(Clone)]
pub struct Arena(pub(super) Arc<Budget>);

pub(super) struct Budget {
    /// Whoever has it has the turn. A thread that asks again inside its own batch gets an error, not a deadlock.
    state: ReentrantMutex<RefCell<State>>,
    memory: Block,
    pub(super) alignment: u64,
    pub(super) pool: Pool,
}

#[derive(Default)]
pub(super) struct State {
    /// Meaningful while a batch is open.
    pub(super) runs: Runs,
    pub(super) covered: Covered,
    /// The first `open` are the batch and its scopes. The others are kept for their storage.
    pub(super) levels: Vec<Level>,
    pub(super) open: usize,
    pub(super) transfer_bytes: u64,
    /// The most that this batch has had besides its transfers.
    pub(super) working_bytes: u64,
    pub(super) demand: Demand,
    pub(super) history: History,
    pub(super) names: Names,
    permanents: Vec<Permanent>,
    /// Above the permanent buffers.
    pub(super) free: Range<u64>,
    pub(super) least_free: u64,
}

struct Permanent {
    start: u64,
    bytes: u64,
    name: u32,
    /// Dead once the buffer has been dropped, and its work has completed.
    buffer: Weak<Arena>,
}

impl Arena {
    /// Takes `budget` bytes, rounded down to its alignment, from the stream's pool.
    pub fn new(stream: &Stream, budget: u64) -> Result<Self> {
        Self::in_pool(stream.pool(), stream, budget)
    }

    /// The same from any pool, and so in any space, or in a [`Region`](crate::Region) of your own.
    pub fn in_pool(pool: &Pool, stream: &Stream, budget: u64) -> Result<Self> {
        const OPERATION: &str = "create an arena";
        stream.permit_now(OPERATION)?;
        stream.driver().require_same(OPERATION, pool.driver())?;
        let alignment = pool.shard(&stream.timeline).alignment;
        let budget = budget - budget % alignment;
        let mut memory = pool.alloc::<u8>(stream, budget as usize)?.named("arena").into_block();
        let (free, mut stamps) = (memory.address.0..memory.address.0 + budget, Stamps::default());
        let mut state = State { free: free.clone(), least_free: budget, ..State::default() };
        memory.move_stamps_to(&mut stamps);
        state.history.add(pool.context(), free, &stamps);
        Ok(Self(Arc::new(Budget {
            state: ReentrantMutex::new(RefCell::new(state)),
            memory,
            alignment,
            pool: pool.clone(),
        })))
    }

    /// Allocates a buffer that outlasts batches, and keeps the arena alive. Dropping it waits for its work, and
    /// its room comes back once all later permanent buffers have been dropped too.
    pub fn permanent<T: Pod>(&self, stream: &Stream, name: &'static str, len: usize) -> Result<Buffer<T>> {
        let (bytes, turn) =
            (Buffer::<T>::checked_bytes(len)?, self.take_turn("allocate a permanent buffer", stream)?);
        let (mut state, shard) = (turn.borrow_mut(), self.0.pool.shard(&stream.timeline));
        shard.require_alignment(align_of::<T>() as u64)?;
        state.runs = [state.free.clone(), 0..0, 0..0];
        let found =
            layout::find(&state.runs, layout::Purpose::Batch, bytes.next_multiple_of(self.0.alignment));
        let (_, addresses) = found.ok_or_else(|| self.0.exhausted(&state, name, bytes))?;
        self.0.context().order_after(&stream.timeline, &state.history.stamps_on(&addresses).0)?;
        let (start, owner) = (addresses.start, Arc::new(self.clone()));
        let weak = Arc::downgrade(&owner);
        let buffer = stream.lend(Address(start), bytes, shard.kind, shard.is_shared, owner)?;
        let name = state.names.add(name, bytes);
        state.permanents.push(Permanent { start, bytes, name, buffer: weak });
        state.free.start = addresses.end;
        state.least_free = state.least_free.min(state.free.end - state.free.start);
        Ok(buffer)
    }

    /// Runs `work` with all of the budget that is not permanent. Its buffers begin in the order of `stream`, and
    /// any stream may use them.
    ///
    /// Threads that share the arena take turns at this call, while their queued work overlaps.
    #[inline]
    pub fn batch<R, E: From<Error>>(
        &self,
        stream: &Stream,
        work: impl FnOnce(&Scope<'_>) -> Result<R, E>,
    ) -> Result<R, E> {
        self.batch_in_pipeline(stream, 1, work)
    }

    #[inline]
    pub(crate) fn batch_in_pipeline<R, E: From<Error>>(
        &self,
        stream: &Stream,
        depth: usize,
        work: impl FnOnce(&Scope<'_>) -> Result<R, E>,
    ) -> Result<R, E> {
        let turn = self.take_turn("begin a batch", stream)?;
        {
            let state = &mut *turn.borrow_mut();
            state.runs = state.demand.divide(state.free.clone(), depth as u64, self.0.alignment);
            state.covered.switch_to(stream.timeline.slot);
            (state.transfer_bytes, state.working_bytes) = (0, 0);
        }
        work(&Scope::open(&self.0, &turn, stream, self.0.pool.shard(&stream.timeline)))
    }

    /// Its use so far, by name. It waits for another thread's batch to be queued.
    pub fn stats(&self) -> Result<ArenaStats> {
        if let Some(barrier) = self.0.pool.driver().generation.barrier() {
            return Err(Error::Forbidden { operation: "read an arena's statistics".to_owned(), barrier });
        }
        let turn = self.0.state.lock();
        let mut state = turn.borrow_mut();
        if state.open == 0 {
            state.reclaim_permanents();
        }
        Ok(self.0.stats(&state))
    }

    pub(crate) fn pool(&self) -> &Pool {
        &self.0.pool
    }

    #[inline]
    fn take_turn(
        &self,
        operation: &'static str,
        stream: &Stream,
    ) -> Result<ReentrantMutexGuard<'_, RefCell<State>>> {
        stream.permit_now(operation)?;
        stream.driver().require_same(operation, self.0.pool.driver())?;
        let turn = self.0.state.lock();
        if turn.borrow().open > 0 {
            return Err(Error::invalid(operation, "this thread is inside a batch of the same arena"));
        }
        turn.borrow_mut().reclaim_permanents();
        Ok(turn)
    }
}

impl State {
    #[inline]
    fn reclaim_permanents(&mut self) {
        while let Some(dropped) = self.permanents.pop_if(|permanent| permanent.buffer.strong_count() == 0) {
            // The count was read without ordering, and the buffer's last uses must come before the next.
            std::sync::atomic::fence(std::sync::atomic::Ordering::Acquire);
            self.names.remove(dropped.name, dropped.bytes);
            self.free.start = dropped.start;
        }
    }
}

impl Budget {
    pub(super) fn context(&self) -> &Context {
        self.pool.context()
    }

    fn stats(&self, state: &State) -> ArenaStats {
        let (budget, mut names) = (self.memory.bytes, state.names.all.clone());
        let free_now = if state.open > 0 { layout::lengths(&state.runs).sum() } else { budget };
        names.sort_by_key(|named| std::cmp::Reverse(named.peak_bytes));
        let permanent_bytes = state.free.start - self.memory.address.0;
        ArenaStats { budget, permanent_bytes, peak_bytes: budget - state.least_free.min(free_now), names }
    }

    #[cold]
    pub(super) fn exhausted(&self, state: &State, name: &'static str, asked: u64) -> Error {
        let (free, longest_free) =
            (layout::lengths(&state.runs).sum(), layout::lengths(&state.runs).max().unwrap_or(0));
        let (device, stats) = (self.pool.driver().name.clone(), self.stats(state));
        Error::ArenaExhausted(Box::new(ArenaExhausted { device, name, asked, free, longest_free, stats }))
    }
}

impl Drop for Budget {
    /// The pool then reuses the memory behind all work on it.
    fn drop(&mut self) {
        let Some(home) = self.memory.home().filter(|home| !home.timeline.driver.generation.is_parent())
        else {
            return;
        };
        let access = Access { bytes: 0..self.memory.bytes, is_whole: false, writes: true, is_hull: true };
        for stamp in self.state.get_mut().get_mut().history.stamps_on(&(0..u64::MAX)).0.iter() {
            self.memory.usage.record(home.timeline.slot, &access, stamp, false);
        }
    }
}

impl fmt::Debug for Arena {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Arena({} bytes of {:?})", self.0.memory.bytes, self.0.pool)
    }
}
