//! An exchange that owns its buffers, and what keeps it moving while the caller does other things.

use std::cell::RefCell;
use std::ffi::{c_int, c_void};
use std::sync::{Arc, Once, Weak};
use std::thread::JoinHandle;

use forebay::{Buffer, Pod, Stream};
use mpi::ffi;
use parking_lot::{Condvar, Mutex};

use crate::Result;
use crate::engine::{Ends, Engine, Pace};
use crate::link::require_running;

/// The buffers of a started exchange. One that works in place has no input.
pub(crate) type Held<T> = (Option<Buffer<T>>, Buffer<T>);

pub(crate) struct Job<T> {
    pub(crate) engine: Engine,
    held: Option<Held<T>>,
}

fn ends<T: Pod>((input, output): &mut Held<T>) -> Ends<'_> {
    const ANY: &str = "any elements are bytes";
    let output = output.cast_mut().expect(ANY);
    match input {
        Some(input) => Ends::Apart { input: input.cast().expect(ANY), output },
        None => Ends::InPlace(output),
    }
}

trait Advance {
    /// Returns whether it has ended.
    fn advance(&mut self, pace: Pace<'_>) -> bool;
}

impl<T: Pod> Advance for Job<T> {
    fn advance(&mut self, pace: Pace<'_>) -> bool {
        self.held.as_mut().is_none_or(|held| self.engine.advance(&mut ends(held), pace))
    }
}

/// Started exchanges that have no thread of their own.
type Unattended = Vec<Weak<Mutex<dyn Advance>>>;
thread_local!(static UNATTENDED: RefCell<Unattended> = RefCell::default());

/// Any wait keeps this thread's other exchanges moving, so ranks may finish them in different orders. Returns
/// whether any is left.
pub(crate) fn advance_others() -> bool {
    let advance = |jobs: &RefCell<Unattended>| {
        let mut is_any_left = false;
        jobs.borrow_mut().retain(|job| {
            let Some(job) = job.upgrade() else { return false };
            // The one that is locked is the caller's.
            let Some(mut job) = job.try_lock() else { return true };
            let is_left = !job.advance(Pace::Return);
            is_any_left |= is_left;
            is_left
        });
        is_any_left
    };
    UNATTENDED.try_with(advance).unwrap_or(false)
}

static THREADS: Mutex<usize> = Mutex::new(0);
static THREAD_ENDED: Condvar = Condvar::new();

/// Counts a progress thread while it lives.
struct Counted;

impl Counted {
    fn new() -> Self {
        *THREADS.lock() += 1;
        Self
    }
}

impl Drop for Counted {
    fn drop(&mut self) {
        *THREADS.lock() -= 1;
        THREAD_ENDED.notify_all();
    }
}

/// `MPI_Finalize` first deletes the attributes of `MPI_COMM_SELF`, while MPI still works. That ends the exchanges
/// that were left running.
fn end_all_before_finalize() {
    extern "C" fn on_delete(_: ffi::MPI_Comm, _: c_int, _: *mut c_void, _: *mut c_void) -> c_int {
        while advance_others() {
            std::thread::yield_now();
        }
        THREAD_ENDED.wait_while(&mut THREADS.lock(), |threads| *threads > 0);
        0
    }
    extern "C" fn never_copy(
        _: ffi::MPI_Comm,
        _: c_int,
        _: *mut c_void,
        _: *mut c_void,
        _: *mut c_void,
        copies: *mut c_int,
    ) -> c_int {
        // SAFETY: MPI passes a flag to write.
        unsafe { *copies = 0 };
        0
    }
    static REGISTERED: Once = Once::new();
    // SAFETY: MPI is running, and the callbacks have its types.
    REGISTERED.call_once(|| unsafe {
        let mut key = 0;
        ffi::MPI_Comm_create_keyval(Some(never_copy), Some(on_delete), &mut key, std::ptr::null_mut());
        ffi::MPI_Comm_set_attr(ffi::RSMPI_COMM_SELF, key, std::ptr::null_mut());
    });
}

/// A plan's engine. It owns a started exchange, so that forgetting the caller's guard frees nothing.
pub(crate) struct Runner<T: Pod> {
    pub(crate) job: Arc<Mutex<Job<T>>>,
    thread: Option<JoinHandle<()>>,
}

impl<T: Pod> Runner<T> {
    pub(crate) fn run(&mut self, stream: &Stream, mut ends: Ends<'_>) -> Result<()> {
        self.wait();
        require_running()?;
        let engine = &mut self.job.lock().engine;
        engine.begin(stream, &mut ends);
        engine.advance(&mut ends, Pace::Wait(&advance_others));
        engine.end(stream)
    }

    /// Returns whether it has ended. It does not block.
    pub(crate) fn progress(&mut self) -> bool {
        match &self.thread {
            Some(thread) => thread.is_finished(),
            None if require_running().is_err() => true,
            None => {
                advance_others();
                self.job.lock().advance(Pace::Return)
            }
        }
    }

    /// Ends a started exchange, if there is one, and returns its buffers.
    pub(crate) fn wait(&mut self) -> Option<Held<T>> {
        if let Some(thread) = self.thread.take() {
            // A panic there has aborted the job.
            _ = thread.join();
        }
        let mut job = self.job.lock();
        if job.held.is_some() && require_running().is_ok() {
            job.advance(Pace::Wait(&advance_others));
        }
        job.held.take()
    }
}

impl<T: Pod + Send> Runner<T> {
    pub(crate) fn new(engine: Engine) -> Self {
        Self { job: Arc::new(Mutex::new(Job { engine, held: None })), thread: None }
    }

    /// If MPI has ended, it only keeps the buffers.
    pub(crate) fn start(&mut self, stream: &Stream, held: Held<T>) -> Result<()> {
        self.wait();
        let mut job = self.job.lock();
        let Job { engine, held: slot } = &mut *job;
        let held = slot.insert(held);
        require_running()?;
        end_all_before_finalize();
        engine.begin(stream, &mut ends(held));
        if job.advance(Pace::Return) {
            return Ok(());
        }
        drop(job);
        if mpi::environment::threading_support() == mpi::Threading::Multiple {
            let (job, counted) = (Arc::clone(&self.job), Counted::new());
            let drive = move || {
                job.lock().advance(Pace::Background);
                drop((job, counted));
            };
            self.thread = std::thread::Builder::new().name("forebay exchange".to_owned()).spawn(drive).ok();
        }
        if self.thread.is_none() {
            let job = Arc::downgrade(&self.job);
            UNATTENDED.with_borrow_mut(|jobs| {
                jobs.retain(|other| {
                    other.strong_count() > 0 && !std::ptr::addr_eq(other.as_ptr(), job.as_ptr())
                });
                jobs.push(job);
            });
        }
        Ok(())
    }
}

impl<T: Pod> Drop for Runner<T> {
    fn drop(&mut self) {
        self.wait();
    }
}
