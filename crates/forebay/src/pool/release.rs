//! Giving idle memory back to the driver.

use std::sync::atomic::Ordering::Relaxed;

use forebay_heap::{FreeRuns, Run};

use super::books::Books;
use super::miss::refusal_in;
use super::policy::Policy;
use super::survey::{Depth, Survey, Wait};
use super::{PoolCore, Shard};
use crate::Result;
use crate::context::Context;
use crate::driver::log_failure;
use crate::order::{Stamp, Stamps};

impl Context {
    /// For a call in which the driver takes device memory of its own. If there is none, the pools give
    /// back what is idle, and it is made again.
    pub(crate) fn making_room<T>(&self, mut call: impl FnMut() -> Result<T>) -> Result<T> {
        call().or_else(|error| {
            refusal_in(error)?;
            let pools = self.pools();
            let on_device = pools.iter().filter(|pool| pool.supply.is_the_devices_own());
            on_device.for_each(|pool| log_failure(pool.trim_to(0).map(drop)));
            call()
        })
    }
}

impl PoolCore {
    /// Releases until the pool holds at most `keep`, and waits for work if that is what it takes.
    pub(super) fn trim_to(&self, keep: u64) -> Result<u64> {
        self.context.driver.permit("trim a pool")?;
        self.end_quarantine()?;
        let released = self.release_completed(keep)?;
        if self.counters.reserved() <= keep {
            return Ok(released);
        }
        // No lock is held during these waits, since the work may itself be waiting for an allocation.
        self.context.synchronize_reachable(&self.stamps_on_releasable())?;
        Ok(released + self.release_completed(keep)?)
    }

    pub(crate) fn enforce_retention(&self) -> Result<()> {
        let (retention, reserved) = (self.retention.load(Relaxed), self.counters.reserved());
        if reserved <= retention || reserved.saturating_sub(self.live()) < self.sizes.grain.min(reserved) {
            return Ok(());
        }
        self.context.timelines().try_for_each(|timeline| timeline.poll())?;
        self.release_completed(retention).map(drop)
    }

    fn survey_everything(&self, books: &mut Books) -> Survey<'_> {
        let shards: Vec<&Shard> = self.shards.iter().map(|shard| &**shard).collect();
        let wait_for =
            |stamp: Stamp| if self.context.is_known_complete(stamp) { Wait::None } else { Wait::Late };
        Survey::take(&self.context, books, &shards, Depth::EVERYTHING, wait_for)
    }

    fn stamps_on_releasable(&self) -> Stamps {
        let mut books = self.books.lock();
        let survey = self.survey_everything(&mut books);
        let idle = survey.free(Wait::Late, usize::MAX);
        survey.stamps_on(&books, &idle.iter().flat_map(|run| books.backing.releasable(run)).collect())
    }

    fn release_completed(&self, keep: u64) -> Result<u64> {
        let _releasing = self.releasing.lock();
        let mut books = self.books.lock();
        let before = self.counters.reserved();
        let mut surplus = before.saturating_sub(keep);
        if surplus == 0 {
            return Ok(0);
        }
        let survey = self.survey_everything(&mut books);
        let idle = survey.free(Wait::None, 0);
        let is_surplus = |unit: &Run| {
            let is_wanted = surplus > 0;
            surplus = surplus.saturating_sub(unit.len());
            is_wanted
        };
        let units: Vec<Run> =
            idle.iter().rev().flat_map(|run| books.backing.releasable(run)).take_while(is_surplus).collect();
        survey.claim(&mut books, &units.iter().copied().collect::<FreeRuns>());

        let Books { backing, windows, policy, .. } = &mut *books;
        let (mut chunks, mut outcome) = (Vec::new(), Ok(()));
        for &unit in &units {
            if let Some(chunk) = backing.detach_chunk(unit) {
                chunks.push(chunk);
            } else {
                windows.remove_page(backing, unit);
                outcome = outcome.and(backing.release_page(unit));
            }
        }
        if !units.is_empty() {
            *policy = Policy::default();
        }
        let mut released = before - self.counters.reserved();
        // Freeing a chunk can wait for the whole device, so other threads' misses go on meanwhile.
        drop(books);
        for chunk in chunks {
            released += chunk.bytes;
            outcome = outcome.and(chunk.free(&self.context.driver, &self.supply, &self.counters));
        }
        outcome.map(|()| released)
    }
}
