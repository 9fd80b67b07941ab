//! Arenas and pipelines by address.

use std::cell::RefCell;
use std::sync::Arc;

use super::end::{Elements, End};
use super::entry::Entry;
use super::{allocation, index, set_name};
use crate::driver::log_failure;
use crate::{Address, Arena, Job, MemoryKind, Result, Scope, Stream, ViewMut};

/// The buffers of one [`Scope`], which are raw allocations until this is dropped.
pub struct Loans<'a> {
    scope: &'a Scope<'a>,
    entries: RefCell<Vec<Arc<Entry>>>,
}

impl Loans<'_> {
    /// Runs `work` with the loans of `scope`.
    pub fn of<R>(scope: &Scope<'_>, work: impl FnOnce(&Loans<'_>) -> R) -> R {
        work(&Loans { scope, entries: RefCell::default() })
    }

    /// Their scope.
    pub fn scope(&self) -> &Scope<'_> {
        self.scope
    }

    /// Gives an address to a new buffer of the scope or its job. Work on the scope's stream may use it from now on.
    ///
    /// # Safety
    /// `buffer` is all of a buffer of this scope.
    pub unsafe fn add(&self, name: &str, mut buffer: ViewMut<'_, u8>) -> Result<Address> {
        if buffer.is_empty() {
            return Ok(Address(0));
        }
        let (block, stream) = (buffer.span().block, self.scope.stream());
        if block.home().is_some_and(|home| home.timeline.slot != stream.timeline.slot) {
            stream.foreign(&mut buffer, |_, _| ())?;
        }
        // SAFETY: the scope outlives the loans, whose drop outlasts the entry.
        let entry = unsafe { Entry::borrowing(block, self.scope.pool().core()) };
        entry.set_name(name);
        entry.add_user("allocate", stream)?;
        index::insert(&entry).inspect(|_| self.entries.borrow_mut().push(entry))
    }
}

impl Drop for Loans<'_> {
    fn drop(&mut self) {
        for mut entry in self.entries.take() {
            log_failure(index::remove("end the scope of", &entry));
            // Another thread may be inside a call with it.
            while Arc::get_mut(&mut entry).is_none() {
                std::thread::yield_now();
            }
            entry.stamp_users();
        }
    }
}

/// As [`Arena::permanent`]. A [free](super::free) drops it.
pub fn allocate_permanent(arena: &Arena, stream: &Stream, name: &'static str, bytes: u64) -> Result<Address> {
    let block = arena.permanent::<u8>(stream, name, bytes as usize)?.into_block();
    let address = allocation::keep(block, Some(arena.pool().core()))?;
    set_name(address, name).map(|()| address)
}

/// As [`Job::input`] or [`Job::input_from`], whichever the address calls for.
///
/// # Safety
/// As [`copy`](super::copy).
pub unsafe fn input<'a>(
    job: &'a Job<'_>,
    name: &'static str,
    from: Address,
    bytes: u64,
) -> Result<ViewMut<'a, u8>> {
    if bytes == 0 {
        return job.input(name, &[]);
    }
    match End::at(job.stream(), from, bytes, MemoryKind::Pageable)?.elements(from, bytes)? {
        Elements::View(from) => job.input_from(name, &from),
        // SAFETY: the caller's promise.
        Elements::Host(from) => job.input(name, unsafe { &*from }),
    }
}

/// As [`Job::download_into`], behind all that is queued on the job's stream so far.
///
/// # Safety
/// As [`copy`](super::copy).
pub unsafe fn download(job: &Job<'_>, to: Address, from: Address, bytes: u64) -> Result<()> {
    job.download.follow(job.stream())?;
    // SAFETY: the caller's promise.
    unsafe { super::copy(job.download, to, from, bytes) }
}
