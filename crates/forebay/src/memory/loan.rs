//! Buffers over memory that Forebay does not own.

use std::collections::BTreeMap;
use std::ptr::NonNull;
use std::sync::Arc;

use parking_lot::Mutex;

use super::block::ON_LOAN;
use super::{Block, Home};
use crate::driver::{Driver, log_failure};
use crate::order::OtherUses;
use crate::{Address, Buffer, Error, MemoryKind, Pod, Result, Stream};

/// The start and end of each range that is registered, on any device. Drivers notice only some overlaps.
static REGISTERED: Mutex<BTreeMap<u64, u64>> = Mutex::new(BTreeMap::new());

#[repr(C)]
pub(super) struct Loan {
    pub(super) home: Home,
    /// Dropped once all work on the memory has completed.
    owner: Box<dyn Send>,
}

impl Loan {
    /// # Safety
    /// `loan` is the box of a block that is being dropped, whose place and finished usage follow.
    #[cold]
    pub(super) unsafe fn end(loan: NonNull<Loan>, start: u64, bytes: u64, used: u64, others: OtherUses) {
        // SAFETY: the caller's promise.
        let Some(others) =
            (unsafe { Block::offer_to_graphs(loan.cast(), ON_LOAN, start, bytes, used, others) })
        else {
            return;
        };
        // SAFETY: the caller's promise.
        let Loan { home, owner } = *unsafe { Box::from_raw(loan.as_ptr()) };
        if home.timeline.driver.generation.is_parent() {
            return std::mem::forget((home, owner));
        }
        let (count, mut stamps) = home.final_stamps(used, &others);
        stamps.add(home.timeline.stamp(count));
        let owner = std::mem::ManuallyDrop::new(owner);
        Arc::clone(&home.timeline.driver).dispose(move || {
            // Memory whose work cannot be waited for is never given back.
            log_failure(
                home.context
                    .synchronize_surely(&stamps)
                    .map(|()| drop(std::mem::ManuallyDrop::into_inner(owner))),
            );
        });
    }
}

/// Keeps a range pinned, and its owner alive until it is not.
struct Registration<O> {
    driver: Arc<Driver>,
    start: Address,
    bytes: u64,
    _owner: O,
}

impl<O> Drop for Registration<O> {
    fn drop(&mut self) {
        // SAFETY: the range is registered, and its work has completed.
        log_failure(self.driver.call_behind_all_work("unregister memory", |backend| unsafe {
            backend.unregister(self.start, self.bytes)
        }));
        REGISTERED.lock().remove(&self.start.0);
    }
}

/// The size of `len` elements at `start`, if they can be there.
pub(super) fn checked_bytes<T>(operation: &'static str, start: Address, len: usize) -> Result<u64> {
    let bytes = (len as u64)
        .checked_mul(size_of::<T>() as u64)
        .filter(|&bytes| bytes <= isize::MAX as u64 && start.0.checked_add(bytes).is_some());
    match bytes.ok_or(Error::SizeOverflow { count: len, element_bytes: size_of::<T>() })? {
        1.. if start.0 == 0 || !start.0.is_multiple_of(align_of::<T>() as u64) => Err(Error::invalid(
            operation,
            format!("{:#x} is null or not aligned for {}", start.0, std::any::type_name::<T>()),
        )),
        bytes => Ok(bytes),
    }
}

impl Stream {
    /// A buffer over memory of your own. Its first use follows the work already in this stream.
    ///
    /// Dropping it waits for its work, and then drops `owner`.
    ///
    /// # Safety
    /// Until then the `len` elements at `start` are initialised memory of `kind` for this stream's device,
    /// and are used only through the buffer.
    pub unsafe fn wrap<T: Pod>(
        &self,
        start: Address,
        len: usize,
        kind: MemoryKind,
        owner: impl Send + 'static,
    ) -> Result<Buffer<T>> {
        self.lend(start, checked_bytes::<T>("wrap memory", start, len)?, kind, false, owner)
    }

    /// As [`wrap`](Self::wrap), for pageable host memory, which stays pinned until the buffer is dropped.
    ///
    /// A range that overlaps a registered one is refused. Ranges may share a page.
    ///
    /// # Safety
    /// As [`wrap`](Self::wrap), and the memory is writable.
    pub unsafe fn register<T: Pod>(
        &self,
        start: *mut T,
        len: usize,
        owner: impl Send + 'static,
    ) -> Result<Buffer<T>> {
        const OPERATION: &str = "register memory";
        let start = Address(start as u64);
        let bytes = checked_bytes::<T>(OPERATION, start, len)?;
        if bytes == 0 {
            return self.lend(start, 0, MemoryKind::Pinned, false, owner);
        }
        self.driver().permit(OPERATION)?;
        let (mut registered, end) = (REGISTERED.lock(), start.0 + bytes);
        if let Some((from, to)) = registered.range(..end).next_back().filter(|&(_, &to)| to > start.0) {
            return Err(Error::invalid(
                OPERATION,
                format!("{:#x}..{end:#x} overlaps {from:#x}..{to:#x}, which is registered", start.0),
            ));
        }
        // SAFETY: the caller's promise, and the check above.
        self.driver().call(format_args!("register {bytes} bytes"), |backend| unsafe {
            backend.register(start, bytes)
        })?;
        registered.insert(start.0, end);
        drop(registered);
        let registration =
            Registration { driver: Arc::clone(&self.timeline.driver), start, bytes, _owner: owner };
        self.lend(start, bytes, MemoryKind::Pinned, false, registration)
    }

    pub(crate) fn lend<T: Pod>(
        &self,
        start: Address,
        bytes: u64,
        kind: MemoryKind,
        is_shared: bool,
        owner: impl Send + 'static,
    ) -> Result<Buffer<T>> {
        self.driver().permit("wrap memory")?;
        let home = Home {
            timeline: Arc::clone(&self.timeline),
            context: Arc::clone(&self.device().context),
            kind,
            is_shared,
        };
        Ok(Buffer::over(Block::on_loan(Loan { home, owner: Box::new(owner) }, start, bytes)))
    }
}
