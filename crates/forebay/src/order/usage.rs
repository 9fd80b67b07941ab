//! Which streams have touched which bytes of a buffer.

use std::ops::Range;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::{Arc, Weak};

use once_cell::race::OnceBox;
use smallvec::SmallVec;

use super::{Stamp, Stamps, Timeline};
use crate::memory::Keeper;
use crate::slots::Slot;
use crate::sync::{AtomicBool, AtomicU64, Mutex};

/// Beyond this many, the entries of each stream are joined, which can only add waits.
const MOST_ENTRIES: usize = 32;
/// For this many uses after a buffer changes hands between streams, each is marked at once.
const EAGER_USES: u32 = 64;

/// One operation's use of a buffer.
#[derive(Clone, Debug)]
pub(crate) struct Access {
    pub(crate) bytes: Range<u64>,
    pub(crate) is_whole: bool,
    pub(crate) writes: bool,
    /// Whether other threads may be using some of these bytes, so that it supersedes no write of theirs.
    pub(crate) is_hull: bool,
}

/// The uses that later work must follow. The *home* stream is the one that allocated the buffer.
///
/// The borrow rules keep conflicting operations apart, so nothing that one of them must follow
/// changes between [`dependencies`](Self::dependencies) and [`record`](Self::record).
pub(crate) struct Usage {
    /// Counts of the last write, and the last use, of the whole buffer on the home stream.
    written: AtomicU64,
    used: AtomicU64,
    /// Every other use. Most buffers never have one.
    others: OnceBox<Others>,
}

#[derive(Default)]
struct Others {
    /// Whether `entries` has anything to say about a use of the whole buffer on the home stream.
    is_busy: AtomicBool,
    entries: Mutex<Entries>,
    keeper: Mutex<Weak<Keeper>>,
}

#[derive(Default)]
struct Entries {
    list: SmallVec<Entry, 4>,
    eager_uses: u32,
}

#[derive(Clone)]
struct Entry {
    bytes: Range<u64>,
    writes: bool,
    stamp: Stamp,
}

impl Entry {
    fn conflicts_with(&self, access: &Access) -> bool {
        (self.writes || access.writes)
            && self.bytes.start < access.bytes.end
            && access.bytes.start < self.bytes.end
    }
}

impl Usage {
    /// For memory whose earlier users are covered by `count` on the home stream.
    #[inline]
    pub(crate) fn after(count: u64) -> Self {
        Self { written: AtomicU64::new(count), used: AtomicU64::new(count), others: OnceBox::new() }
    }

    /// Undoes [`finish`](Self::finish).
    pub(crate) fn resume(used: u64, others: OtherUses) -> Self {
        Self { others: others.0, ..Self::after(used) }
    }

    /// What the block goes to, for as long as anyone holds that, instead of being freed.
    pub(crate) fn keeper(&self) -> Arc<Keeper> {
        let mut known = self.others.get_or_init(Box::default).keeper.lock();
        let keeper = known.upgrade().unwrap_or_default();
        *known = Arc::downgrade(&keeper);
        keeper
    }

    /// The count of its last use, if all were of the whole buffer on the home stream. It then owns nothing.
    #[inline(always)]
    pub(crate) fn last_if_only_at_home(&mut self) -> Option<u64> {
        self.others.get().is_none().then(|| self.used.load(Relaxed))
    }

    /// Whether all its recent uses were of the whole buffer on the home stream.
    #[inline(always)]
    pub(crate) fn is_quiet(&self) -> bool {
        self.busy().is_none()
    }

    /// Counts an operation that has just been queued at home, and [records](Self::record) more such `uses`, each with
    /// whether it writes. It takes plain stores, *before* the tick, of the count that the tick should give.
    ///
    /// A reader may overwrite another thread's higher count here. But then a tick came between its guess and its
    /// own, so it goes on to [`correct`](Self::correct) the count, while its borrow still keeps writers away.
    #[inline(always)]
    pub(crate) fn record_quietly<'a>(home: &Timeline, uses: impl Iterator<Item = (&'a Self, bool)> + Clone) {
        let guess = home.queued() + 1;
        for (usage, writes) in uses.clone() {
            if writes {
                usage.written.store(guess, Release);
            }
            usage.used.store(guess, Release);
        }
        let count = home.tick();
        if count != guess {
            uses.for_each(|(usage, writes)| usage.correct(writes, count));
        }
    }

    #[cold]
    pub(crate) fn correct(&self, writes: bool, count: u64) {
        if writes {
            self.written.store(count, Release);
        }
        self.used.fetch_max(count, AcqRel);
    }

    #[inline(always)]
    fn busy(&self) -> Option<&Others> {
        self.others.get().filter(|others| others.is_busy.load(Acquire))
    }

    /// Adds the stamps on other streams that `access` on `stream` must follow.
    #[inline]
    pub(crate) fn dependencies(&self, home: Slot, stream: Slot, access: &Access, stamps: &mut Stamps) {
        if stream != home {
            let last = if access.writes { &self.used } else { &self.written };
            stamps.add(Stamp { slot: home, count: last.load(Acquire) });
        }
        if let Some(others) = self.busy() {
            let entries = others.entries.lock();
            let conflicts = entries.list.iter().filter(|entry| entry.conflicts_with(access));
            stamps.extend(conflicts.map(|entry| entry.stamp).filter(|stamp| stamp.slot != stream));
        }
    }

    /// Notes an access that was queued behind its dependencies. Returns whether the buffer is
    /// passing between streams, so that an event should be recorded before more work is queued.
    #[inline]
    pub(crate) fn record(&self, home: Slot, access: &Access, stamp: Stamp, waited: bool) -> bool {
        let is_plain = access.is_whole && stamp.slot == home;
        if access.is_whole && access.writes {
            let count = if is_plain { stamp.count } else { 0 };
            self.written.store(count, Release);
            self.used.store(count, Release);
        } else if is_plain {
            self.used.fetch_max(stamp.count, AcqRel);
        }
        (!is_plain || self.busy().is_some()) && self.record_other(home, access, stamp, waited)
    }

    fn record_other(&self, home: Slot, access: &Access, stamp: Stamp, waited: bool) -> bool {
        let (others, is_plain) =
            (self.others.get_or_init(Box::default), access.is_whole && stamp.slot == home);
        let mut entries = others.entries.lock();
        let is_newcomer =
            stamp.slot != home && entries.list.iter().all(|entry| entry.stamp.slot != stamp.slot);
        entries.record(access, stamp, is_plain);
        entries.eager_uses =
            if waited || is_newcomer { EAGER_USES } else { entries.eager_uses.saturating_sub(1) };
        others.is_busy.store(entries.eager_uses > 0 || !entries.list.is_empty(), Release);
        entries.eager_uses > 0
    }

    /// The last count of a use of the whole buffer on the home stream, and all other uses.
    #[inline(always)]
    pub(crate) fn finish(self) -> (u64, OtherUses) {
        (self.used.into_inner(), OtherUses(self.others))
    }
}

pub(crate) struct OtherUses(OnceBox<Others>);

impl OtherUses {
    #[inline(always)]
    pub(crate) fn is_empty(&self) -> bool {
        self.0.get().is_none()
    }

    #[inline]
    pub(crate) fn keeper(&self) -> Option<Arc<Keeper>> {
        // In a forked child the lock's holder may be gone, but nobody else can hold it while the buffer drops.
        self.0.get()?.keeper.try_lock()?.upgrade()
    }

    /// The last count on the home stream, and the last stamp on each other stream.
    pub(crate) fn last_by_stream(&self, home: Slot) -> (u64, Stamps) {
        let (mut at_home, mut elsewhere) = (0, Stamps::default());
        let entries = self.0.get().map(|others| others.entries.lock());
        for Entry { stamp, .. } in entries.iter().flat_map(|entries| &entries.list) {
            if stamp.slot == home { at_home = at_home.max(stamp.count) } else { elsewhere.add(*stamp) }
        }
        (at_home, elsewhere)
    }
}

impl Entries {
    fn record(&mut self, access: &Access, stamp: Stamp, is_plain: bool) {
        // A write follows every use inside it, and a read follows earlier reads of its own stream.
        self.list.retain(|entry| {
            let is_inside = access.bytes.start <= entry.bytes.start && entry.bytes.end <= access.bytes.end;
            let is_earlier_read =
                !entry.writes && entry.stamp.slot == stamp.slot && entry.stamp.count <= stamp.count;
            !(is_inside && (access.writes && !access.is_hull || is_earlier_read))
        });
        if !is_plain {
            self.list.push(Entry { bytes: access.bytes.clone(), writes: access.writes, stamp });
        }
        if self.list.len() > MOST_ENTRIES {
            self.join();
        }
    }

    fn join(&mut self) {
        self.list.sort_unstable_by_key(|entry| (entry.stamp.slot, entry.writes));
        self.list.dedup_by(|entry, kept| {
            let is_alike = (entry.stamp.slot, entry.writes) == (kept.stamp.slot, kept.writes);
            if is_alike {
                kept.bytes = kept.bytes.start.min(entry.bytes.start)..kept.bytes.end.max(entry.bytes.end);
                kept.stamp.count = kept.stamp.count.max(entry.stamp.count);
            }
            is_alike
        });
    }
}
