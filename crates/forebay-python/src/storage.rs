//! Memory under Python's arrays, which other libraries may use behind Forebay's back.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use forebay::{Address, MemoryKind};
use parking_lot::{RwLock, RwLockReadGuard, RwLockWriteGuard};
use pyo3::exceptions::PyBufferError;
use pyo3::prelude::*;
use smallvec::SmallVec;

use crate::element::Element;
use crate::placement::Placement;
use crate::stream::Queue;

pub(crate) type Bytes = forebay::Buffer<u8>;

pub(crate) struct Storage {
    /// The lock stands for the borrow that Python cannot check.
    memory: RwLock<Bytes>,
    pub(crate) start: Address,
    pub(crate) kind: MemoryKind,
    /// The stream that made it.
    pub(crate) queue: Queue,
    pub(crate) is_read_only: bool,
    /// Whether others can use it, so that Forebay must leave no work on it pending.
    is_shared: AtomicBool,
    /// Whether they can from their streams, so that Forebay must wait for the device before it does.
    is_shared_on_device: AtomicBool,
    /// Whether those streams are unknown, so that the device must be waited for before it is reused.
    has_unknown_users: AtomicBool,
}

fn in_use() -> PyErr {
    PyBufferError::new_err("another thread is using the buffer, and one of the two writes it")
}

impl Storage {
    pub(crate) fn new(queue: &Queue, memory: Bytes, kind: MemoryKind, is_read_only: bool) -> Arc<Self> {
        let (is_shared, is_shared_on_device, has_unknown_users) = Default::default();
        let (start, memory, queue) = (memory.address(), RwLock::new(memory), queue.clone());
        Arc::new(Self {
            memory,
            start,
            kind,
            queue,
            is_read_only,
            is_shared,
            is_shared_on_device,
            has_unknown_users,
        })
    }

    pub(crate) fn is_on_host(&self) -> bool {
        matches!(self.kind, MemoryKind::Pinned | MemoryKind::Pageable)
            || self.queue.opened.device.properties().shares_host_memory
    }

    pub(crate) fn read(&self) -> PyResult<RwLockReadGuard<'_, Bytes>> {
        self.memory.try_read().ok_or_else(in_use)
    }

    pub(crate) fn write(&self) -> PyResult<RwLockWriteGuard<'_, Bytes>> {
        self.memory.try_write().ok_or_else(in_use)
    }

    /// Notes that others can use it, from the host or from streams that have been declared.
    pub(crate) fn share(&self) {
        self.is_shared.store(true, SeqCst);
        self.is_shared_on_device.fetch_or(!self.is_on_host(), SeqCst);
    }

    /// Waits for Forebay's work on it, after which anyone can use it in any way.
    pub(crate) fn share_with_anyone(&self, py: Python<'_>) -> PyResult<()> {
        let (mut memory, stream) = (self.write()?, &self.queue.stream);
        let memory = &mut *memory;
        crate::errors::detached(py, || {
            stream.foreign(memory, |_, _| ()).and_then(|()| stream.synchronize())
        })?;
        self.share();
        // Another library's stream may be copying pinned memory too.
        self.has_unknown_users.store(
            self.kind != MemoryKind::Pageable && !stream.device().properties().shares_host_memory,
            SeqCst,
        );
        Ok(())
    }

    /// Runs `work`, which queues uses of `storages` on `queue`, in order with what others do to them.
    pub(crate) fn in_turn<'a>(
        queue: &Queue,
        storages: impl Iterator<Item = &'a Self> + Clone,
        work: impl FnOnce() -> forebay::Result<()>,
    ) -> forebay::Result<()> {
        let mut awaited = SmallVec::<_, 2>::new();
        for storage in storages.clone().filter(|storage| storage.is_shared_on_device.load(SeqCst)) {
            let device = &storage.queue.opened.device;
            if !awaited.contains(&device) {
                device.synchronize()?;
                awaited.push(device);
            }
        }
        let queued = work();
        if { storages }.any(|storage| storage.is_shared.load(SeqCst)) {
            queue.stream.synchronize().and(queued)
        } else {
            queued
        }
    }
}

impl Drop for Storage {
    fn drop(&mut self) {
        let memory = std::mem::take(self.memory.get_mut());
        crate::frames::with_frames_if_attached(|| {
            if *self.has_unknown_users.get_mut() {
                self.queue.opened.guests.drop_behind_all_work(memory);
            } else {
                drop(memory);
            }
        });
    }
}

/// Elements in a storage.
pub(crate) struct Array {
    pub(crate) storage: Arc<Storage>,
    pub(crate) placement: Placement,
    pub(crate) element: Element,
}

impl Array {
    /// Over another library's memory, which `owner` keeps. Its first use follows the work that is now in `queue`.
    ///
    /// # Safety
    /// The elements are memory of `kind` for the device of `queue`, until `owner` is dropped.
    pub(crate) unsafe fn over(
        queue: &Queue,
        placement: Placement,
        element: Element,
        (kind, is_read_only): (MemoryKind, bool),
        owner: impl Send + 'static,
    ) -> PyResult<Self> {
        let hull = placement
            .checked_hull()
            .ok_or_else(|| PyBufferError::new_err("the array's shape and strides overflow"))?;
        // SAFETY: the caller's promise.
        let memory =
            unsafe { queue.stream.wrap(Address(hull.start), (hull.end - hull.start) as usize, kind, owner) };
        let storage = Storage::new(queue, memory.map_err(crate::errors::exception)?, kind, is_read_only);
        storage.is_shared.store(true, SeqCst);
        Ok(Self { storage, placement, element })
    }
}
