//! The moments at which no driver may be called.

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};

/// A state of the process or thread in which Forebay does not call a driver.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Barrier {
    /// The device was opened by a parent process.
    #[error("in a forked child: the device belongs to the parent process")]
    Forked,
    /// The driver may already have shut down.
    #[error("while the process exits")]
    Exiting,
    /// The driver would refuse or deadlock.
    #[error("inside a host callback")]
    InCallback,
}

static FORKS: AtomicU32 = AtomicU32::new(0);
static EXITING: AtomicBool = AtomicBool::new(false);
thread_local!(static IN_CALLBACK: Cell<bool> = const { Cell::new(false) });

/// Tells a process from its forked children without a system call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Generation(u32);

impl Generation {
    pub(crate) fn current() -> Self {
        static WATCHING: std::sync::Once = std::sync::Once::new();
        WATCHING.call_once(|| {
            watch_forks();
            watch_exit();
        });
        Self(FORKS.load(Ordering::Relaxed))
    }

    #[inline]
    pub(crate) fn is_parent(self) -> bool {
        self.0 != FORKS.load(Ordering::Relaxed)
    }

    #[inline]
    pub(crate) fn barrier(self) -> Option<Barrier> {
        if self.is_parent() {
            Some(Barrier::Forked)
        } else if EXITING.load(Ordering::Relaxed) {
            Some(Barrier::Exiting)
        } else {
            IN_CALLBACK.get().then_some(Barrier::InCallback)
        }
    }
}

/// As [`catch_panic`], behind [`Barrier::InCallback`].
pub(crate) fn as_callback(callback: impl FnOnce()) -> Result<(), String> {
    let outer = IN_CALLBACK.replace(true);
    let outcome = catch_panic(callback);
    IN_CALLBACK.set(outer);
    outcome
}

/// Runs the user's code where nothing may unwind. The error is the message of its panic.
pub(crate) fn catch_panic(work: impl FnOnce()) -> Result<(), String> {
    catch_unwind(AssertUnwindSafe(work)).map_err(|panic| {
        let text = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref().copied());
        let message = text.unwrap_or("no message").to_owned();
        // The payload's drop may panic in turn.
        std::mem::forget(catch_unwind(AssertUnwindSafe(|| drop(panic))));
        message
    })
}

/// Exit handlers run newest first, so call this after a driver has installed its own.
pub(crate) fn watch_exit() {
    extern "C" fn at_exit() {
        EXITING.store(true, Ordering::Relaxed);
    }
    // SAFETY: the handler only stores to a static.
    unsafe { libc::atexit(at_exit) };
}

fn watch_forks() {
    #[cfg(unix)]
    {
        extern "C" fn in_child() {
            FORKS.fetch_add(1, Ordering::Relaxed);
            // Inherited pools then leave their fast path, and the slow one sees the fork.
            crate::biased::forget_flags();
        }
        // SAFETY: the handler neither waits nor allocates.
        unsafe { libc::pthread_atfork(None, None, Some(in_child)) };
    }
}
