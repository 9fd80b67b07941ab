//! The protocol.

use std::cell::UnsafeCell;
use std::ops::{Deref, DerefMut};
use std::ptr;
use std::sync::atomic::Ordering;

use super::{STREAK_FOR_BIAS, barrier, flags};
use crate::sync::{AtomicPtr, AtomicUsize, Mutex, MutexGuard, yield_now};

/// The address of the lock that a thread is inside by bias, or zero. Flags are never freed, and a
/// lock has none of its own, because a former owner can still write its flag once.
#[derive(Default)]
#[repr(align(128))]
pub(super) struct Flag(AtomicUsize);

/// What an unbiased lock has as its owner. It is no thread's flag, and not null, which is what a
/// thread has before its first lock.
const NOBODY: *mut Flag = ptr::dangling_mut();

struct Streak {
    thread: usize,
    /// Locks by `thread` until it gets the bias. `None` once the lock is retired.
    remaining: Option<u32>,
    is_withheld: bool,
}

#[repr(C)]
pub(crate) struct BiasedLock<T> {
    /// Changes only under `streak`'s mutex.
    owner: AtomicPtr<Flag>,
    streak: Mutex<Streak>,
    value: UnsafeCell<T>,
}

// SAFETY: the protocol lets one thread at a time reach the value.
unsafe impl<T: Send> Sync for BiasedLock<T> {}

impl<T> BiasedLock<T> {
    pub(crate) fn new(value: T) -> Self {
        Self {
            owner: AtomicPtr::new(NOBODY),
            streak: Mutex::new(Streak { thread: 0, remaining: Some(1), is_withheld: false }),
            value: UnsafeCell::new(value),
        }
    }

    /// Runs `action` if the lock is biased to this thread.
    ///
    /// # Safety
    /// This thread holds no guard of this lock, and `action` uses no `BiasedLock`.
    #[inline(always)]
    pub(crate) unsafe fn with_bias<R>(&self, action: impl FnOnce(&mut T) -> R) -> Option<R> {
        struct Lower(&'static Flag);
        impl Drop for Lower {
            #[inline(always)]
            fn drop(&mut self) {
                self.0.0.store(0, Ordering::Release);
            }
        }

        let thread = flags::current();
        // SAFETY: a flag pointer is null or comes from a leaked box.
        let flag = Lower(unsafe { thread.as_ref() }?);
        // An intruder in the last lock that this thread used may see this store instead of that flag's fall.
        flag.0.0.store(ptr::from_ref(self) as usize, Ordering::Release);
        // With the barrier in `lock`, either this load sees the bias gone or `lock` sees the flag.
        barrier::on_this_thread();
        if self.owner.load(Ordering::Acquire) != thread {
            return None;
        }
        // SAFETY: every other thread now waits in `lock` until the flag falls.
        Some(action(unsafe { &mut *self.value.get() }))
    }

    pub(crate) fn lock(&self) -> BiasedGuard<'_, T> {
        let streak = self.streak.lock();
        let owner = self.owner.load(Ordering::Relaxed);
        if owner != NOBODY && owner != flags::current() {
            self.owner.store(NOBODY, Ordering::SeqCst);
            barrier::on_every_thread();
            // SAFETY: an owner other than `NOBODY` comes from a leaked box.
            let flag = unsafe { &*owner };
            while flag.0.load(Ordering::Acquire) == ptr::from_ref(self) as usize {
                yield_now();
            }
        }
        BiasedGuard { lock: self, streak }
    }

    /// Locks, and counts towards a bias to this thread.
    pub(crate) fn lock_as_user(&self) -> BiasedGuard<'_, T> {
        let thread = flags::current_or_new();
        let mut guard = self.lock();
        let Streak { thread: last, remaining: Some(remaining), is_withheld: false } = &mut *guard.streak
        else {
            return guard;
        };
        if std::mem::replace(last, thread as usize) != thread as usize && *remaining != 1 {
            *remaining = STREAK_FOR_BIAS;
        }
        *remaining -= 1;
        if *remaining == 0 {
            *remaining = STREAK_FOR_BIAS;
            if self.owner.load(Ordering::Relaxed) == NOBODY && !thread.is_null() && barrier::prepare() {
                self.owner.store(thread, Ordering::Relaxed);
            }
        }
        guard
    }
}

pub(crate) struct BiasedGuard<'a, T> {
    lock: &'a BiasedLock<T>,
    streak: MutexGuard<'a, Streak>,
}

impl<T> BiasedGuard<'_, T> {
    /// Makes the lock a plain mutex for as long as that is asked.
    pub(crate) fn withhold_bias(&mut self, is_withheld: bool) {
        self.streak.is_withheld = is_withheld;
        if is_withheld {
            self.lock.owner.store(NOBODY, Ordering::Relaxed);
        }
    }

    pub(crate) fn is_bias_withheld(&self) -> bool {
        self.streak.is_withheld
    }

    /// Makes the lock a plain mutex for good.
    pub(crate) fn retire(&mut self) {
        self.streak.remaining = None;
        self.lock.owner.store(NOBODY, Ordering::Relaxed);
    }
}

impl<T> Deref for BiasedGuard<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        // SAFETY: the mutex is held, and the lock is biased to this thread or to none.
        unsafe { &*self.lock.value.get() }
    }
}

impl<T> DerefMut for BiasedGuard<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: the mutex is held, and the lock is biased to this thread or to none.
        unsafe { &mut *self.lock.value.get() }
    }
}
