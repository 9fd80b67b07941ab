//! Threads that help the caller with a job of microseconds.
//!
//! Waking a thread takes longer than such a job, so the caller works too and never waits for a helper
//! to arrive, helpers wake each other, and they spin briefly for the next job before they sleep. A
//! general thread pool does none of these. Helpers inherit the CPU affinity of their first user.

use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::sync::{Arc, LazyLock, OnceLock};
use std::thread::Thread;
use std::time::{Duration, Instant};

use parking_lot::RwLock;

/// More than this only queue for the memory bus.
const MOST_THREADS: usize = 16;
/// Long enough to bridge the wait for one wave of a staged copy.
const LINGER: Duration = Duration::from_micros(300);

type Task<'a> = dyn Fn(usize) + Sync + 'a;

struct Job {
    /// Used only by whoever has claimed an index, whom `for_each` waits for.
    task: *const Task<'static>,
    tasks: usize,
    claimed: AtomicUsize,
    finished: AtomicUsize,
}

// SAFETY: the pointer is a shared reference to a `Sync` closure.
unsafe impl Send for Job {}
// SAFETY: as above.
unsafe impl Sync for Job {}

impl Job {
    fn work(&self) {
        for index in std::iter::repeat_with(|| self.claimed.fetch_add(1, Relaxed))
            .take_while(|&index| index < self.tasks)
        {
            // SAFETY: `for_each` does not return before this index has finished.
            unsafe { (*self.task)(index) };
            self.finished.fetch_add(1, Release);
        }
    }
}

static JOBS: RwLock<Vec<Arc<Job>>> = RwLock::new(Vec::new());
/// Counts calls for help. Its low byte is how many helpers the last one wanted.
static CALLS: AtomicU64 = AtomicU64::new(0);
static HELPERS: OnceLock<Vec<Thread>> = OnceLock::new();

/// How many threads a job can have, the caller included.
pub fn threads() -> usize {
    static THREADS: LazyLock<usize> =
        LazyLock::new(|| std::thread::available_parallelism().map_or(1, usize::from).min(MOST_THREADS));
    *THREADS
}

/// Wakes the helpers for a copy of `bytes` that is about to begin.
pub fn wake_helpers(bytes: u64) {
    call_for((bytes.div_ceil(super::share_of(bytes)) as usize).saturating_sub(1));
}

fn call_for(helpers: usize) {
    let helpers = helpers.min(threads() - 1) as u64;
    if helpers == 0 {
        return;
    }
    let all = HELPERS.get_or_init(|| {
        let spawn = |index| {
            std::thread::Builder::new().name("forebay copy".to_owned()).spawn(move || help(index)).ok()
        };
        (0..threads() - 1).map_while(spawn).map(|handle| handle.thread().clone()).collect()
    });
    _ = CALLS.try_update(AcqRel, Acquire, |calls| Some((calls | 0xFF).wrapping_add(1) | helpers));
    all.iter().take(1).for_each(Thread::unpark);
}

fn help(index: usize) {
    let (mut seen, mut last_wanted) = (0, Instant::now());
    loop {
        let calls = CALLS.load(Acquire);
        let wanted = (calls & 0xFF) as usize;
        if std::mem::replace(&mut seen, calls) != calls && index < wanted {
            HELPERS.wait().iter().take(wanted).skip(2 * index + 1).take(2).for_each(Thread::unpark);
            let open_job = || JOBS.read().iter().find(|job| job.claimed.load(Relaxed) < job.tasks).cloned();
            std::iter::from_fn(open_job).for_each(|job| job.work());
            last_wanted = Instant::now();
        } else if last_wanted.elapsed() < LINGER {
            spin_while(|| CALLS.load(Relaxed) == seen);
        } else {
            std::thread::park();
        }
    }
}

/// Spins for a few microseconds at most, then lets any other thread of this core run.
fn spin_while(condition: impl Fn() -> bool) {
    if (0..128).inspect(|_| std::hint::spin_loop()).all(|_| condition()) {
        std::thread::yield_now();
    }
}

/// Runs `task` for each index below `tasks`. It must not panic.
pub(super) fn for_each(tasks: usize, task: &Task<'_>) {
    // In a forked child the lock's holder may be gone. The helpers are too, so working alone loses nothing.
    let jobs = || JOBS.try_write_for(Duration::from_millis(1));
    let Some(mut board) = (tasks > 1 && threads() > 1).then(jobs).flatten() else {
        return (0..tasks).for_each(task);
    };
    // SAFETY: only the lifetime changes, and the job uses the pointer only while this function runs.
    let task = unsafe { std::mem::transmute::<&Task<'_>, *const Task<'static>>(task) };
    let job = Arc::new(Job { task, tasks, claimed: AtomicUsize::new(0), finished: AtomicUsize::new(0) });
    board.retain(|job| job.claimed.load(Relaxed) < job.tasks);
    board.push(Arc::clone(&job));
    drop(board);
    call_for(tasks - 1);
    job.work();
    while job.finished.load(Acquire) < tasks {
        spin_while(|| job.finished.load(Relaxed) < tasks);
    }
}
