//! Which flag is whose.

use std::cell::Cell;
use std::ptr;

use parking_lot::Mutex;

use super::lock::Flag;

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

/// Null before the thread's first lock.
#[inline(always)]
pub(super) fn current() -> *mut Flag {
    THIS_THREAD.get()
}

/// Null only while the thread is ending.
pub(super) fn current_or_new() -> *mut Flag {
    if THIS_THREAD.get().is_null() && LEASE.try_with(|_| ()).is_ok() {
        // Never wait here: in a forked child the holder may be gone.
        let spare = SPARE_FLAGS.try_lock().and_then(|mut flags| flags.pop());
        THIS_THREAD.set(ptr::from_ref(spare.unwrap_or_else(|| Box::leak(Box::default()))).cast_mut());
    }
    THIS_THREAD.get()
}

/// A number that no other running thread has.
pub(crate) fn thread_number() -> usize {
    current_or_new() as usize
}

/// For a forked child: leaves no thread with a flag that an inherited lock is biased to.
#[cfg(unix)]
pub(crate) fn forget_flags() {
    THIS_THREAD.set(ptr::null_mut());
    if let Some(mut flags) = SPARE_FLAGS.try_lock() {
        flags.clear();
    }
}
