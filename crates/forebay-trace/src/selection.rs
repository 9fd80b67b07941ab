//! Choosing which of a log's pools to play, and making their events a trace.

use std::cmp::Reverse;

use anyhow::{Result, ensure};

use crate::ledger::{Action, Event, Ledger};
use crate::log::{Format, Log, LoggedPool};
use crate::names::Names;
use crate::text::excerpt;
use crate::{HashMap, TraceBuilder};

impl Ledger {
    /// Inherited blocks come first. Each event has its index.
    fn in_playing_order(&self) -> impl Iterator<Item = (usize, &Event)> {
        let part = |inherited| {
            self.events
                .iter()
                .enumerate()
                .filter(move |(_, event)| (event.action == Action::Inherit) == inherited)
        };
        part(true).chain(part(false))
    }

    /// The groups that allocate, highest peak first. `group_of` takes a pool's name.
    fn ranked(&self, group_of: fn(&str) -> &str) -> Result<Vec<LoggedPool>> {
        let mut names = Names::new("pools", usize::MAX);
        let groups = self.pools.texts().iter().map(|pool| names.number(group_of(pool)));
        let groups = groups.collect::<Result<Vec<_>>>()?;
        let mut live_and_peak = vec![(0u64, None); names.texts().len()];
        for (_, event) in self.in_playing_order() {
            let (live, peak) = &mut live_and_peak[groups[usize::from(event.pool)] as usize];
            *live = match event.action {
                Action::Inherit | Action::Allocate => live.saturating_add(event.bytes),
                Action::Free => live.saturating_sub(event.bytes),
                _ => continue,
            };
            *peak = Some(*live).max(*peak);
        }
        let mut ranked: Vec<_> = (names.texts().iter().zip(live_and_peak))
            .filter_map(|(name, (_, peak))| {
                Some(LoggedPool { name: name.to_string(), peak_live_bytes: peak? })
            })
            .collect();
        ranked.sort_by_key(|pool| Reverse(pool.peak_live_bytes));
        Ok(ranked)
    }

    pub(crate) fn select(mut self, wanted: Option<&str>) -> Result<Log> {
        self.forget_pointers();
        let pools = self.ranked(|pool| pool)?;
        let largest = match self.format {
            // One Forebay pool would serve all the allocators of a resource.
            Format::Umpire => self.ranked(device_of)?.first().map(|resource| resource.name.clone()),
            _ => pools.first().map(|pool| pool.name.clone()),
        };
        let played = wanted.map(str::to_owned).or(largest).unwrap_or_default();
        let is_exact = pools.iter().any(|pool| pool.name == played);
        let is_played = |name: &str| name == played || (!is_exact && device_of(name) == played);
        ensure!(
            wanted.is_none() || pools.iter().any(|pool| is_played(&pool.name)),
            "it has no pool {}; it has {}",
            excerpt(&played),
            LoggedPool::list(&pools)
        );
        let chosen: Vec<_> = self.pools.texts().iter().map(|name| is_played(name)).collect();
        let other_pools = pools.into_iter().filter(|pool| !is_played(&pool.name)).collect();
        Ok(self.into_log(&chosen, played, other_pools))
    }

    /// The log gives the total at its end, so the total at its start is found by undoing each change.
    fn first_reserved(&self, chosen: &[bool]) -> Option<u64> {
        let (&pool, &last) = self.last_reserved.iter().find(|&(&pool, _)| chosen[usize::from(pool)])?;
        let events = self.events.iter().rev().filter(|event| event.pool == pool);
        Some(events.fold(last, |reserved, event| match event.action {
            Action::Reserve => reserved.saturating_sub(event.bytes),
            Action::Release => reserved.saturating_add(event.bytes),
            _ => reserved,
        }))
    }

    fn into_log(self, chosen: &[bool], pool: String, other_pools: Vec<LoggedPool>) -> Log {
        let (mut builder, mut slots) = (TraceBuilder::default(), vec![0; self.events.len()]);
        let (mut step_names, mut streams) = (Vec::new(), HashMap::default());
        let mut original_reserved = Vec::from_iter(self.first_reserved(chosen).map(|bytes| (0, bytes)));
        let (mut earlier_blocks, mut failed_requests) = (0, 0);
        for (index, event) in self.in_playing_order().filter(|(_, event)| chosen[usize::from(event.pool)]) {
            let next = streams.len() as u16;
            let mut stream = || *streams.entry(event.stream).or_insert(next);
            let (step, reserved) =
                (step_names.len(), original_reserved.last().map_or(0, |&(_, bytes)| bytes));
            match event.action {
                Action::Inherit | Action::Allocate => {
                    earlier_blocks += u64::from(event.action == Action::Inherit);
                    slots[index] = builder.allocate(event.bytes, stream());
                    step_names.push(event.link);
                }
                Action::Free => {
                    builder.free(slots[event.link as usize], Some(stream()));
                    step_names.push(Names::NONE);
                }
                Action::Fail => failed_requests += 1,
                Action::Reserve => original_reserved.push((step, reserved.saturating_add(event.bytes))),
                Action::Release => original_reserved.push((step, reserved.saturating_sub(event.bytes))),
            }
        }
        let mut stream_handles = vec![0; streams.len()];
        for (&handle, logged) in &self.streams {
            if let Some(&played) = streams.get(logged) {
                stream_handles[usize::from(played)] = handle;
            }
        }
        let Self { format, names, notes, .. } = self;
        let trace = builder.finish();
        Log {
            trace,
            format,
            pool,
            other_pools,
            earlier_blocks,
            failed_requests,
            notes,
            names,
            stream_handles,
            step_names,
            original_reserved,
        }
    }
}

/// The device or Umpire resource that a pool's name begins with.
fn device_of(pool: &str) -> &str {
    pool.split_once('/').map_or(pool, |(device, _)| device)
}
