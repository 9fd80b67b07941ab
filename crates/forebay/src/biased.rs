//! A lock that costs its usual thread no atomic read-modify-write.
//!
//! An uncontended lock and unlock costs about as much as the rest of an allocation. So a lock that
//! one thread keeps taking is *biased* to it. That thread raises a flag of its own and checks that
//! it is still the owner, with plain stores and loads. Any other thread takes the mutex, clears the
//! owner, has the kernel run a memory barrier on every thread, and waits for the flag to fall.
//! Where the system has no such barrier, the lock is never biased and is a plain mutex.

use std::cell::{Cell, UnsafeCell};
use std::ops::{Deref, DerefMut};
use std::ptr;
use std::sync::atomic::{AtomicPtr, AtomicUsize, Ordering, compiler_fence};

use parking_lot::{Mutex, MutexGuard};

/// Locks in a row that win the bias back. Taking it away costs about as much as this many save.
const STREAK_FOR_BIAS: u32 = 1024;

/// The address of the lock that a thread is inside by bias, or zero. Flags are never freed, and a
/// lock has none of its own, because a former owner can still write its flag once.
#[derive(Default)]
#[repr(align(128))]
struct Flag(AtomicUsize);

/// What an unbiased lock has as its owner. It is no thread's flag, and not null, which is what a
/// thread has before its first lock.
const NOBODY: *mut Flag = ptr::dangling_mut();

static SPARE_FLAGS: Mutex<Vec<&'static Flag>> = Mutex::new(Vec::new());

/// Passes a thread's flag on when the thread ends. The next holder inherits its biases.
struct FlagLease;

impl Drop for FlagLease {
    fn drop(&mut self) {
        // SAFETY: a flag pointer is null or comes from a leaked box.
        if let Some(flag) = unsafe { THIS_THREAD.replace(ptr::null_mut()).as_ref() } {
            SPARE_FLAGS.lock().push(flag);
        }
    }
}

thread_local! {
    static THIS_THREAD: Cell<*mut Flag> = const { Cell::new(ptr::null_mut()) };
    static LEASE: FlagLease = const { FlagLease };
}

/// Null only while the thread is ending.
fn this_threads_flag() -> *mut Flag {
    if THIS_THREAD.get().is_null() && LEASE.try_with(|_| ()).is_ok() {
        // Never wait here: in a forked child the holder may be gone.
        let spare = SPARE_FLAGS.try_lock().and_then(|mut flags| flags.pop());
        THIS_THREAD.set(ptr::from_ref(spare.unwrap_or_else(|| Box::leak(Box::default()))).cast_mut());
    }
    THIS_THREAD.get()
}

/// A number that no other running thread has.
pub(crate) fn thread_number() -> usize {
    this_threads_flag() as usize
}

/// For a forked child: leaves no thread with a flag that an inherited lock is biased to.
#[cfg(unix)]
pub(crate) fn forget_flags() {
    THIS_THREAD.set(ptr::null_mut());
    if let Some(mut flags) = SPARE_FLAGS.try_lock() {
        flags.clear();
    }
}

#[cfg(target_os = "linux")]
mod barrier {
    use rustix::thread::{MembarrierCommand, membarrier};

    /// Quick once it has succeeded. The first call can take milliseconds if other threads exist.
    pub(crate) fn prepare() -> bool {
        membarrier(MembarrierCommand::RegisterPrivateExpedited).is_ok()
    }

    pub(super) fn on_every_thread() {
        // After `prepare`, it fails only while the kernel is short of memory.
        while membarrier(MembarrierCommand::PrivateExpedited).is_err() {
            std::thread::yield_now();
        }
    }
}

#[cfg(not(target_os = "linux"))]
mod barrier {
    pub(crate) fn prepare() -> bool {
        false
    }

    pub(super) fn on_every_thread() {}
}

pub(crate) use barrier::prepare;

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

// SAFETY: the protocol above lets one thread at a time reach the value.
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

        let thread = THIS_THREAD.get();
        // SAFETY: a flag pointer is null or comes from a leaked box.
        let flag = Lower(unsafe { thread.as_ref() }?);
        flag.0.0.store(ptr::from_ref(self) as usize, Ordering::Relaxed);
        // With the barrier in `lock`, either this load sees the bias gone or `lock` sees the flag.
        compiler_fence(Ordering::SeqCst);
        if self.owner.load(Ordering::Acquire) != thread {
            return None;
        }
        // SAFETY: every other thread now waits in `lock` until the flag falls.
        Some(action(unsafe { &mut *self.value.get() }))
    }

    pub(crate) fn lock(&self) -> BiasedGuard<'_, T> {
        let streak = self.streak.lock();
        let owner = self.owner.load(Ordering::Relaxed);
        if owner != NOBODY && owner != THIS_THREAD.get() {
            self.owner.store(NOBODY, Ordering::SeqCst);
            barrier::on_every_thread();
            // SAFETY: an owner other than `NOBODY` comes from a leaked box.
            let flag = unsafe { &*owner };
            while flag.0.load(Ordering::Acquire) == ptr::from_ref(self) as usize {
                std::thread::yield_now();
            }
        }
        BiasedGuard { lock: self, streak }
    }

    /// Locks, and counts towards a bias to this thread.
    pub(crate) fn lock_as_user(&self) -> BiasedGuard<'_, T> {
        let thread = this_threads_flag();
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

#[cfg(test)]
mod tests {
    use std::hint::black_box;

    use super::*;

    fn increment(lock: &BiasedLock<u64>) -> bool {
        let slowly = |count: &mut u64| *count = black_box(black_box(*count) + 1);
        // SAFETY: no guard is held, and the closure takes no lock.
        let biased = unsafe { lock.with_bias(slowly) }.is_some();
        if !biased {
            slowly(&mut lock.lock_as_user());
        }
        biased
    }

    #[test]
    fn no_update_is_lost_while_the_bias_comes_and_goes() {
        let lock = BiasedLock::new(0);
        let (mut own, mut biased) = (0, 0);
        std::thread::scope(|scope| {
            let intruder = scope.spawn(|| {
                for _ in 0..2000 {
                    *lock.lock() += 1;
                    std::thread::sleep(std::time::Duration::from_micros(50));
                }
            });
            while !intruder.is_finished() {
                biased += u64::from(increment(&lock));
                own += 1;
            }
        });
        assert_eq!(*lock.lock(), own + 2000);
        assert_eq!(biased > 0, prepare());
    }

    #[test]
    fn a_retired_lock_is_never_biased_again() {
        let lock = BiasedLock::new(0);
        increment(&lock);
        lock.lock().retire();
        assert!((0..3 * STREAK_FOR_BIAS).all(|_| !increment(&lock)));
    }
}
