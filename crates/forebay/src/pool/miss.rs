//! Finding memory for a request that its shard's heap could not serve.

use std::cell::Cell;
use std::cmp::Reverse;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use forebay_hal::ErrorKind;
use forebay_heap::{FreeRuns, Run};
use parking_lot::MutexGuard;

use super::books::{Books, Spare};
use super::plan::{Plan, Planner, Round, pieces_to_map};
use super::policy::CROWD;
use super::shard::IN_WINDOW;
use super::survey::{Depth, Survey, Wait};
use super::{Placed, PoolCore, Shard};
use crate::biased::thread_number;
use crate::driver::log_failure;
use crate::order::{Stamp, Stamps};
use crate::{Error, OutOfMemory, Result};

const MOST_FRUITLESS_HOOK_CALLS: u32 = 8;
const MOST_HOLDERS: usize = 5;
/// Keeps the cost of a miss independent of how fragmented the heaps are, until the last round.
const MOST_SURVEYED_RUNS: usize = 1024;

thread_local!(static IN_HOOK: Cell<bool> = const { Cell::new(false) });

struct Request<'a> {
    shard: &'a Shard,
    bytes: u64,
    /// `bytes`, rounded as the heap does.
    len: u64,
    /// Why the driver last said no.
    refusal: Option<forebay_hal::Error>,
}

impl PoolCore {
    pub(super) fn miss(&self, shard: &Shard, bytes: u64) -> Result<Placed> {
        shard.thread.store(thread_number(), Relaxed);
        let len = shard.lock().heap.block_len(bytes);
        let mut request = Request { shard, bytes, len, refusal: None };
        let (mut least_live, mut fruitless) = (u64::MAX, 0);
        loop {
            if let Some(placed) = self.place_or_reclaim(&mut request)? {
                return Ok(placed);
            }
            let report = self.out_of_memory(bytes, request.refusal.take());
            let live = self.context.pools().iter().map(|pool| pool.live()).sum();
            fruitless = if live < least_live { 0 } else { fruitless + 1 };
            least_live = least_live.min(live);
            let is_hopeless = len > self.supply.capacity;
            if is_hopeless || fruitless == MOST_FRUITLESS_HOOK_CALLS || !self.call_hook(&report) {
                self.counters.failures.fetch_add(1, Relaxed);
                return Err(Error::OutOfMemory(Box::new(report)));
            }
        }
    }

    /// Grows until the pool holds `bytes`.
    pub(super) fn reserve(&self, bytes: u64) -> Result<()> {
        self.context.driver.permit("reserve memory")?;
        let mut books = self.books.lock();
        let (missing, room) = (bytes.saturating_sub(self.counters.reserved()), self.room());
        let fits = |multiple: u64| missing.checked_next_multiple_of(multiple).filter(|&bytes| bytes <= room);
        let chunk = fits(self.sizes.alignment).and_then(|len| books.backing.chunk_len(len, 0, room));
        let grown = match (fits(self.sizes.grain).filter(|_| self.sizes.moves_pages), chunk) {
            _ if missing == 0 => return Ok(()),
            (Some(growth), _) => {
                books.policy.note_demand(bytes);
                self.add_pages(&mut books, Run::default(), growth, 0)
            }
            (None, Some(len)) => books.backing.add_chunk(len),
            _ => return Err(Error::OutOfMemory(Box::new(self.out_of_memory(bytes, None)))),
        };
        let run = grown.map_err(|error| match refusal_in(error) {
            Ok(refusal) => Error::OutOfMemory(Box::new(self.out_of_memory(bytes, Some(refusal)))),
            Err(other) => other,
        })?;
        books.spare.push(Spare { run, stamps: Stamps::default(), origin: None });
        Ok(())
    }

    fn place_or_reclaim(&self, request: &mut Request<'_>) -> Result<Option<Placed>> {
        if self.live().saturating_add(request.bytes) > self.ceiling() {
            return Ok(None);
        }
        let mut placed = self.place(request)?;
        // Idle pages have all been offered already. Giving them back helps only to make room for a chunk,
        // or to end a quarantine.
        let is_all_pages = self.sizes.moves_pages && self.ceiling().is_multiple_of(self.sizes.grain);
        let may_trim_help = || self.inspector.checker.is_some() || self.books.lock().backing.has_chunks();
        if placed.is_none() && (!is_all_pages || may_trim_help()) {
            self.trim_to(0)?;
            placed = self.place(request)?;
        }
        if placed.is_none() && request.refusal.is_some() {
            self.rivals().for_each(|pool| log_failure(pool.trim_to(0).map(drop)));
            placed = self.place(request)?;
        }
        Ok(placed)
    }

    /// The device's other pools that draw on the same memory.
    fn rivals(&self) -> impl Iterator<Item = Arc<PoolCore>> {
        let is_on_host = |pool: &PoolCore| pool.context.driver.is_on_host(pool.supply.kind);
        let competes =
            move |pool: &PoolCore| !std::ptr::eq(pool, self) && is_on_host(pool) == is_on_host(self);
        self.context.pools().into_iter().filter(move |pool| competes(pool))
    }

    fn place(&self, request: &mut Request<'_>) -> Result<Option<Placed>> {
        let Request { shard, bytes, len, .. } = *request;
        let mut books = self.books.lock();
        {
            let mut state = shard.lock();
            books.settle(&self.context, shard.timeline.slot, &mut state);
            if let Some(placed) = shard.take_from(&mut state, bytes) {
                return Ok(Some(placed));
            }
        }
        let Books { windows, backing, .. } = &mut *books;
        if let Some(stamps) = windows.close_stale(&self.context, backing) {
            MutexGuard::unlocked(&mut books, || self.context.synchronize_reachable(&stamps))?;
        }
        for round in [Round::Gentle, Round::Firm, Round::Last] {
            let Some((plan, mut held, stamps)) = self.claim(&mut books, request, round)? else { continue };
            match self.carry_out(&mut books, (shard, bytes, len), plan, &mut held, &stamps) {
                Ok(placed) => return Ok(Some(placed)),
                Err(error) => {
                    books.spare.extend(held.iter().map(|run| Spare {
                        run,
                        stamps: stamps.clone(),
                        origin: None,
                    }));
                    request.refusal = Some(refusal_in(error)?);
                }
            }
        }
        Ok(None)
    }

    /// Plans a block, and takes the idle memory in the plan from its holders.
    fn claim(
        &self,
        books: &mut Books,
        request: &Request<'_>,
        round: Round,
    ) -> Result<Option<(Plan, FreeRuns, Stamps)>> {
        let Request { shard: own, bytes, len, .. } = *request;
        let (mut shards, users) = self.shards_to_survey(own, round);
        if round == Round::Gentle && shards.len() > CROWD {
            self.sample_crowd(books, &mut shards, (own, len), users);
        }
        let horizons = self.horizons(books, own, &shards, round)?;
        let wait_for = |stamp: Stamp| {
            let (follows, reach) = horizons.get(stamp.slot as usize).copied().unwrap_or_default();
            match stamp.count {
                count if count <= follows || self.context.is_known_complete(stamp) => Wait::None,
                count if count <= reach.recorded => Wait::Recorded,
                count if count <= reach.late => Wait::Late,
                _ => Wait::Impossible,
            }
        };
        let depth = match round {
            Round::Last => Depth::EVERYTHING,
            _ => Depth { shortest: len.min(self.sizes.small()), most_runs: MOST_SURVEYED_RUNS },
        };
        let survey = Survey::take(&self.context, books, &shards, depth, wait_for);

        // Room for one more block like this lets a stream fill it while another still reads the last.
        let in_flight =
            books.spare.iter().filter(|spare| spare.stamps.iter().any(|stamp| wait_for(stamp) != Wait::None));
        let in_flight: u64 = in_flight.map(|spare| spare.run.len()).sum();
        books.policy.note_demand(self.live() + bytes + in_flight.min(bytes));

        let reserved = self.counters.reserved();
        let planner = Planner {
            books,
            survey: &survey,
            sizes: self.sizes,
            len,
            extra: books.policy.extra_to_take(self.sizes, users),
            reserved,
            slack: books.policy.allowance(self.sizes, users).saturating_sub(reserved),
            room: self.room(),
        };
        let Some(plan) = planner.plan(round) else { return Ok(None) };
        let held = plan.idle_runs(len);
        let stamps = survey.stamps_on(books, &held);
        survey.claim(books, &held);
        Ok(Some((plan, held, stamps)))
    }

    /// Makes the block. `held` is memory that is in nobody's books, and includes any growth on return.
    fn carry_out(
        &self,
        books: &mut Books,
        (shard, bytes, len): (&Shard, u64, u64),
        plan: Plan,
        held: &mut FreeRuns,
        stamps: &Stamps,
    ) -> Result<Placed> {
        let in_window = match plan {
            Plan::Run(_) => None,
            Plan::Window { address, .. } => Some(address),
            Plan::Chunk(len) => {
                *held = held.with(books.backing.add_chunk(len)?);
                None
            }
            Plan::Pages { mut stitch, growth, edge } => {
                if growth > 0 {
                    let grown = self.add_pages(books, stitch.last_pages(), growth, len)?;
                    *held = held.with(grown);
                    stitch.add_pages(grown);
                }
                let pieces = pieces_to_map(&stitch, edge.as_ref(), len);
                if edge.is_some() || pieces.len() > 1 {
                    let (address, moved) = books.windows.map(&books.backing, edge.as_ref(), &pieces)?;
                    books.policy.note_moves(moved, books.backing.pages.len() as u64);
                    Some(address)
                } else {
                    None
                }
            }
        };
        let count = self.context.count_after(&shard.timeline, stamps)?;

        let mut state = shard.lock();
        let heap = state.heap.flush();
        let Some(start) = in_window else {
            held.iter().for_each(|run| heap.give(run, count));
            return Ok(shard.take_from(&mut state, bytes).expect("the run just given fits"));
        };
        held.without(books.windows.occupy(start, len)).iter().for_each(|rest| heap.give(rest, count));
        state.has_used_windows = true;
        shard.count_allocation(&mut state, bytes);
        Ok(Placed { id: IN_WINDOW, start, count })
    }

    fn add_pages(&self, books: &mut Books, neighbour: Run, bytes: u64, block: u64) -> Result<Run> {
        let page_len = books.policy.page_len(self.sizes, block, self.ceiling());
        books.backing.add_pages(neighbour, bytes, page_len, self.ceiling())
    }

    fn room(&self) -> u64 {
        self.ceiling().saturating_sub(self.counters.reserved())
    }

    /// Returns whether to try again. A hook's own allocations do not call it.
    fn call_hook(&self, report: &OutOfMemory) -> bool {
        struct Leave;
        impl Drop for Leave {
            fn drop(&mut self) {
                IN_HOOK.set(false);
            }
        }
        let Some(hook) = self.hook.lock().clone().filter(|_| !IN_HOOK.replace(true)) else { return false };
        let _leave = Leave;
        hook(report)
    }

    fn out_of_memory(&self, asked: u64, cause: Option<forebay_hal::Error>) -> OutOfMemory {
        let driver = &self.context.driver;
        let read_memory = || driver.call("read the free memory", |backend| backend.memory_info()).ok();
        let holders = self.inspector.holders().into_iter().filter(|holder| holder.live_bytes > 0);
        let rivals = self.rivals().filter(|pool| self.limit().is_none() && pool.live() > 0);
        let mut other_pools: Vec<_> = rivals.map(|pool| (pool.name.clone(), pool.live())).collect();
        other_pools.sort_by_key(|&(_, live)| Reverse(live));
        other_pools.truncate(MOST_HOLDERS);
        OutOfMemory {
            holders: holders.take(MOST_HOLDERS).collect(),
            other_pools,
            device: driver.name.clone(),
            pool: self.name.clone(),
            asked,
            live: self.live(),
            reserved: self.counters.reserved(),
            limit: self.limit(),
            device_memory: self.supply.is_the_devices_own().then(read_memory).flatten(),
            cause,
        }
    }
}

/// The driver's words if `error` is a want of memory, and otherwise `error`.
pub(super) fn refusal_in(error: Error) -> Result<forebay_hal::Error> {
    match error {
        Error::Driver { cause, .. } if cause.kind == ErrorKind::OutOfMemory => Ok(*cause),
        other => Err(other),
    }
}
