//! Arenas and their scopes.

use std::ffi::{c_char, c_void};
use std::mem::MaybeUninit;
use std::thread::{self, ThreadId};

use forebay::raw::{self, Loans};
use forebay::{Arena, Job, Scope, Stream, ViewMut};

use crate::device_info::FOREBAY_NAME_BYTES;
use crate::handle::{self, Held, get};
use crate::pool::NamedPool;
use crate::status::{FOREBAY_ERROR_HANDLE, Failure, Result, call_back, forebay_status, guard};
use crate::values::{Slot, Text, User, field, nth, put, put_pointer, required};

/// Allocates from `scope` and queues work on `stream`. Both handles end when it returns, and the scope's is for this
/// thread alone. The call that it was given to passes a failure on.
pub type forebay_scope_work =
    Option<extern "C" fn(scope: *mut OpenScope, stream: *mut Stream, user: User) -> forebay_status>;

/// An arena's use. Sizes are in bytes.
#[repr(C)]
pub struct forebay_arena_stats {
    /// Its size.
    pub budget: u64,
    /// What no batch can have.
    pub permanent_bytes: u64,
    /// The most that permanent memory and one batch have taken.
    pub peak_bytes: u64,
    /// How many names it has seen.
    pub names: usize,
}

/// The allocations of one name in an arena.
#[repr(C)]
pub struct forebay_named_memory {
    /// What they were allocated as.
    pub name: [c_char; FOREBAY_NAME_BYTES],
    /// How many there have been.
    pub allocations: u64,
    /// Their size now.
    pub live_bytes: u64,
    /// The most that that has been.
    pub peak_bytes: u64,
}

/// A `forebay_scope`.
pub struct OpenScope<'a> {
    loans: &'a Loans<'a>,
    job: Option<&'a Job<'a>>,
    thread: ThreadId,
}

impl<'a> OpenScope<'a> {
    /// Runs `work` with handles to `scope` and its stream.
    pub(crate) fn run(
        scope: &Scope<'_>,
        job: Option<&Job<'_>>,
        work: forebay_scope_work,
        user: User,
    ) -> Result {
        let work = required(work, "the work")?;
        Loans::of(scope, |loans| {
            let open = OpenScope { loans, job, thread: thread::current().id() };
            handle::lend(&open, |open| {
                handle::lend(scope.stream(), |stream| call_back(|| work(open, stream, user)))
            })
        })
    }

    pub(crate) fn get(scope: *const Self) -> Result<Held<Self, 1>> {
        let open = Some(get(scope)?).filter(|open| open.thread == thread::current().id());
        open.ok_or_else(|| {
            Failure::new(FOREBAY_ERROR_HANDLE, "a scope is only for the thread that it was given to")
        })
    }

    pub(crate) fn job(&self) -> Result<&'a Job<'a>> {
        self.job.ok_or_else(|| Failure::argument("the scope is not that of a pipeline's batch"))
    }

    /// `allocate` gives a new buffer of the scope.
    pub(crate) fn put_buffer(
        scope: *const Self,
        name: &Text,
        pointer: Slot<'_, *mut c_void>,
        allocate: impl for<'b> FnOnce(&'b Self, &'static str) -> Result<ViewMut<'b, u8>>,
    ) -> Result {
        let (open, name) = (Self::get(scope)?, name.lasting_name()?);
        // SAFETY: the buffer is all of one of this scope's.
        put_pointer(pointer, || Ok(unsafe { open.loans.add(name, allocate(&open, name)?) }?))
    }
}

/// Takes a fixed budget from `pool`, or from the stream's if that is null.
#[unsafe(no_mangle)]
pub extern "C" fn forebay_arena_create(
    stream: *mut Stream,
    pool: *mut NamedPool,
    budget: u64,
    arena: Option<&mut MaybeUninit<*mut Arena>>,
) -> forebay_status {
    guard(|| {
        let stream = get(stream)?;
        let pool = if pool.is_null() { stream.pool().clone() } else { get(pool)?.pool.clone() };
        put(arena, || handle::create(Arena::in_pool(&pool, &stream, budget)?))
    })
}

/// Its memory goes back to the pool once its permanent allocations and pipelines are gone too.
#[unsafe(no_mangle)]
pub extern "C" fn forebay_arena_destroy(arena: *mut Arena) -> forebay_status {
    guard(|| handle::destroy(arena))
}

/// Allocates, in stream order, memory that outlasts batches. Freeing it waits for its work.
#[unsafe(no_mangle)]
pub extern "C" fn forebay_arena_alloc(
    arena: *mut Arena,
    stream: *mut Stream,
    name: Text,
    bytes: usize,
    pointer: Option<&mut MaybeUninit<*mut c_void>>,
) -> forebay_status {
    guard(|| {
        put_pointer(pointer, || {
            Ok(raw::allocate_permanent(&*get(arena)?, &*get(stream)?, name.lasting_name()?, bytes as u64)?)
        })
    })
}

/// Runs `work` with all of the budget that is not permanent. It does not wait: the memory is reused in order.
#[unsafe(no_mangle)]
pub extern "C" fn forebay_arena_batch(
    arena: *mut Arena,
    stream: *mut Stream,
    work: forebay_scope_work,
    user: User,
) -> forebay_status {
    guard(|| get(arena)?.batch(&*get(stream)?, |scope| OpenScope::run(scope, None, work, user)))
}

/// Allocates, in the order of the scope's stream, until the scope ends. It is not to be freed.
#[unsafe(no_mangle)]
pub extern "C" fn forebay_scope_alloc(
    scope: *mut OpenScope,
    name: Text,
    bytes: usize,
    pointer: Option<&mut MaybeUninit<*mut c_void>>,
) -> forebay_status {
    guard(|| {
        OpenScope::put_buffer(scope, &name, pointer, |open, name| {
            Ok(open.loans.scope().alloc(name, bytes)?)
        })
    })
}

/// Runs `work` with a scope inside this one, whose memory is free again when it returns.
#[unsafe(no_mangle)]
pub extern "C" fn forebay_scope_scratch(
    scope: *mut OpenScope,
    work: forebay_scope_work,
    user: User,
) -> forebay_status {
    guard(|| {
        OpenScope::get(scope)?.loans.scope().scratch(|scratch| OpenScope::run(scratch, None, work, user))
    })
}

/// Reads its use so far.
#[unsafe(no_mangle)]
pub extern "C" fn forebay_arena_read_stats(
    arena: *mut Arena,
    stats: Option<&mut MaybeUninit<forebay_arena_stats>>,
) -> forebay_status {
    guard(|| {
        let forebay::ArenaStats { budget, permanent_bytes, peak_bytes, names, .. } = get(arena)?.stats()?;
        put(stats, || Ok(forebay_arena_stats { budget, permanent_bytes, peak_bytes, names: names.len() }))
    })
}

/// Reads the use of one name. The largest peak comes first.
#[unsafe(no_mangle)]
pub extern "C" fn forebay_arena_read_name(
    arena: *mut Arena,
    index: usize,
    named: Option<&mut MaybeUninit<forebay_named_memory>>,
) -> forebay_status {
    guard(|| {
        let forebay::NamedMemory { name, allocations, live_bytes, peak_bytes, .. } =
            *nth(&get(arena)?.stats()?.names, index)?;
        put(named, || Ok(forebay_named_memory { name: field(name), allocations, live_bytes, peak_bytes }))
    })
}
