//! A lock that costs its usual thread no atomic read-modify-write.
//!
//! An uncontended lock and unlock costs about as much as the rest of an allocation. So a lock that
//! one thread keeps taking is *biased* to it. That thread raises a flag of its own and checks that
//! it is still the owner, with plain stores and loads. Any other thread takes the mutex, clears the
//! owner, has the kernel run a memory barrier on every thread, and waits for the flag to fall.
//! Where the system has no such barrier, the lock is never biased and is a plain mutex.

mod barrier;
mod flags;
mod lock;

pub(crate) use barrier::prepare;
#[cfg(unix)]
pub(crate) use flags::forget_flags;
pub(crate) use flags::thread_number;
pub(crate) use lock::{BiasedGuard, BiasedLock};

/// Locks in a row that win the bias back. Taking it away costs about as much as this many save.
const STREAK_FOR_BIAS: u32 = 1024;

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
