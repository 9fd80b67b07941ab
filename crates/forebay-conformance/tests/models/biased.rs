//! The biased lock. It guards a cell of loom's, which fails on any two accesses that are not ordered.

#[expect(dead_code, reason = "the models use only part of it")]
#[path = "../../../forebay/src/biased/lock.rs"]
mod lock;

use std::sync::Arc;

use loom::cell::Cell;
use loom::thread;

/// Short, so that a model sees the bias come back.
const STREAK_FOR_BIAS: u32 = 2;

/// `membarrier` and the compiler's fence, as the two full fences that they stand for.
mod barrier {
    use std::cell::Cell;
    use std::sync::atomic::Ordering::SeqCst;

    #[derive(Clone, Copy, PartialEq)]
    pub(super) enum Fence {
        Owners,
        Intruders,
    }

    // All threads of a model run on the thread of its test.
    thread_local!(pub(super) static LEFT_OUT: Cell<Option<Fence>> = const { Cell::new(None) });

    fn run(fence: Fence) {
        if LEFT_OUT.get() != Some(fence) {
            loom::sync::atomic::fence(SeqCst);
        }
    }

    pub(super) fn prepare() -> bool {
        true
    }

    pub(super) fn on_this_thread() {
        run(Fence::Owners);
    }

    pub(super) fn on_every_thread() {
        run(Fence::Intruders);
    }
}

mod flags {
    use std::cell::Cell;

    use super::lock::Flag;

    loom::thread_local!(static THIS_THREAD: Cell<*mut Flag> = Cell::new(std::ptr::null_mut()));

    pub(super) fn current() -> *mut Flag {
        THIS_THREAD.with(Cell::get)
    }

    pub(super) fn current_or_new() -> *mut Flag {
        if current().is_null() {
            THIS_THREAD.with(|flag| flag.set(Box::leak(Box::default())));
        }
        current()
    }
}

#[derive(Clone)]
struct Counter(Arc<lock::BiasedLock<Cell<u32>>>);

fn add_one(count: &mut Cell<u32>) {
    count.set(count.get() + 1);
}

impl Counter {
    /// At zero, and biased to this thread.
    fn new() -> Self {
        let counter = Self(Arc::new(lock::BiasedLock::new(Cell::new(0))));
        drop(counter.0.lock_as_user());
        counter
    }

    /// As a pool's fast path does. Returns whether it had the bias.
    fn add(&self) -> bool {
        // SAFETY: no guard is held, and `add_one` takes no lock.
        let is_biased = unsafe { self.0.with_bias(add_one) }.is_some();
        if !is_biased {
            add_one(&mut self.0.lock_as_user());
        }
        is_biased
    }

    fn intrude(&self) -> thread::JoinHandle<()> {
        let counter = self.clone();
        thread::spawn(move || add_one(&mut counter.0.lock()))
    }

    fn total(&self) -> u32 {
        self.0.lock().get()
    }
}

fn one_intruder() {
    loom::model(|| {
        let counter = Counter::new();
        assert!(counter.add());
        let intruder = counter.intrude();
        counter.add();
        counter.add();
        intruder.join().unwrap();
        assert_eq!(counter.total(), 4);
    });
}

#[test]
fn an_intruder_excludes_the_owner() {
    one_intruder();
}

#[test]
#[should_panic(expected = "Causality violation")]
fn the_owners_fence_is_needed() {
    barrier::LEFT_OUT.set(Some(barrier::Fence::Owners));
    one_intruder();
}

#[test]
#[should_panic(expected = "Causality violation")]
fn the_intruders_fence_is_needed() {
    barrier::LEFT_OUT.set(Some(barrier::Fence::Intruders));
    one_intruder();
}

#[test]
fn a_second_intruder_excludes_the_owner_without_a_fence_of_its_own() {
    loom::model(|| {
        let counter = Counter::new();
        let intruders = [counter.intrude(), counter.intrude()];
        counter.add();
        intruders.into_iter().for_each(|intruder| intruder.join().unwrap());
        assert_eq!(counter.total(), 3);
    });
}

#[test]
fn an_intruder_follows_an_owner_that_has_gone_on_to_another_lock() {
    loom::model(|| {
        let (first, second) = (Counter::new(), Counter::new());
        let intruder = first.intrude();
        first.add();
        assert!(second.add());
        intruder.join().unwrap();
        assert_eq!(first.total(), 2);
    });
}

#[test]
fn the_bias_passes_to_another_thread_and_is_taken_from_it() {
    static HAS_PASSED: std::sync::OnceLock<()> = std::sync::OnceLock::new();
    loom::model(|| {
        let counter = Counter::new();
        let heir = counter.clone();
        let heir = thread::spawn(move || (0..=STREAK_FOR_BIAS).filter(|_| heir.add()).count());
        counter.add();
        if heir.join().unwrap() > 0 {
            _ = HAS_PASSED.set(());
        }
        assert_eq!(counter.total(), STREAK_FOR_BIAS + 2);
    });
    assert!(HAS_PASSED.get().is_some());
}

#[test]
fn an_owner_that_retires_the_lock_is_excluded_by_the_mutex_alone() {
    loom::model(|| {
        let counter = Counter::new();
        let intruder = counter.intrude();
        counter.add();
        counter.0.lock().retire();
        assert!(!counter.add());
        intruder.join().unwrap();
        assert_eq!(counter.total(), 3);
    });
}
