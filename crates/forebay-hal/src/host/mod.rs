//! The CPU as a device. Each stream is a thread, so streams really run at the same time.

#[cfg(target_os = "linux")]
mod pages;
mod queue;

use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use sysinfo::{CpuRefreshKind, System};

use self::queue::Point;
pub(crate) use self::queue::Queue;
use crate::budget::Budget;
use crate::cpu::{self, HostChunks, HostPages, Stores};
use crate::{
    Address, Backend, Callback, Error, EventHandle, Family, MemoryInfo, NativeStream, Paging, Pattern,
    Priority, Properties, Result, StreamHandle,
};
use crate::{Advice, Location, MemoryKind, Piece, ShapedCopy};

/// The family whose one device is `host`.
pub const FAMILY: Family = Family {
    name: "host",
    numbered: false,
    list: || Ok(vec![describe()]),
    open: |_| Ok(Arc::new(Host::open()?)),
};

fn describe() -> Properties {
    let mut system = cpu::system();
    system.refresh_cpu_list(CpuRefreshKind::nothing());
    Properties {
        model: system.cpus().first().map_or("CPU", |cpu| cpu.brand().trim()).to_owned(),
        architecture: std::env::consts::ARCH.to_owned(),
        driver: System::kernel_long_version().unwrap_or_else(|_| std::env::consts::OS.to_owned()),
        compute_units: std::thread::available_parallelism().map_or(1, |threads| threads.get() as u32),
        warp_threads: 1,
        total_memory: cpu::system_memory().total,
        chunk_alignment: HostChunks::ALIGNMENT,
        #[cfg(target_os = "linux")]
        page_granule: Some(pages::GRANULE),
        #[cfg(not(target_os = "linux"))]
        page_granule: None,
        has_pointers: true,
        shares_host_memory: true,
        is_software: false,
        copies_pageable_directly: true,
        has_managed_memory: true,
    }
}

struct Host {
    properties: Properties,
    budget: Arc<Budget>,
    chunks: HostChunks,
    #[cfg(target_os = "linux")]
    pages: pages::PageFile,
    /// A destroyed stream stays here until its thread has run the last task.
    queues: Mutex<Vec<Weak<Queue>>>,
}

impl Host {
    fn open() -> Result<Self> {
        let properties = describe();
        let budget = Arc::new(Budget::new(properties.total_memory));
        Ok(Self {
            #[cfg(target_os = "linux")]
            pages: pages::PageFile::create(Arc::clone(&budget))?,
            properties,
            budget,
            chunks: HostChunks::default(),
            queues: Mutex::default(),
        })
    }
}

/// # Safety
/// `stream` is live for `'a`.
unsafe fn queue<'a>(stream: StreamHandle) -> &'a Arc<Queue> {
    // SAFETY: `create_stream` made the handle from a box that only `destroy_stream` frees.
    unsafe { &*(stream.0 as *const Arc<Queue>) }
}

/// # Safety
/// `event` is live for `'a`.
unsafe fn point<'a>(event: EventHandle) -> &'a Point {
    // SAFETY: `record_event` made the handle from a box that only `destroy_event` frees.
    unsafe { &*(event.0 as *const Point) }
}

/// # Safety
/// As [`cpu::copy`].
unsafe fn copy_now(copy: &ShapedCopy) {
    // SAFETY: the caller's promise.
    unsafe { cpu::copy(copy, Stores::for_result(copy.bytes())) };
}

// SAFETY: each queue's tasks run in order, a point completes only after the tasks before it,
// and chunks and pages come zeroed from the system.
unsafe impl Backend for Host {
    fn properties(&self) -> &Properties {
        &self.properties
    }

    fn memory_info(&self) -> Result<MemoryInfo> {
        let own = self.budget.memory_info();
        Ok(MemoryInfo { free: own.free.min(cpu::system_memory().free), ..own })
    }

    fn synchronize_device(&self) -> Result<()> {
        let ends: Vec<Point> =
            self.queues.lock().iter().filter_map(Weak::upgrade).map(|queue| queue.end()).collect();
        ends.iter().for_each(Point::wait);
        Ok(())
    }

    fn allocate(&self, _kind: MemoryKind, _: Option<crate::Coherence>, bytes: u64) -> Result<Address> {
        self.budget.spend(bytes, || self.chunks.allocate(bytes, HostPages::default()))
    }

    unsafe fn free(&self, _kind: MemoryKind, chunk: Address, bytes: u64) -> Result<()> {
        self.chunks.free(chunk);
        self.budget.refund(bytes);
        Ok(())
    }

    // All memory is equally near to this device, so these four have nothing to do.
    unsafe fn register(&self, _start: Address, _bytes: u64) -> Result<()> {
        Ok(())
    }

    unsafe fn unregister(&self, _start: Address, _bytes: u64) -> Result<()> {
        Ok(())
    }

    unsafe fn advise(&self, _start: Address, _bytes: u64, _advice: Advice, _set: bool) -> Result<()> {
        Ok(())
    }

    unsafe fn prefetch(
        &self,
        _stream: StreamHandle,
        _start: Address,
        _bytes: u64,
        _to: Location,
    ) -> Result<()> {
        Ok(())
    }

    fn paging(&self) -> Option<&dyn Paging> {
        #[cfg(target_os = "linux")]
        return Some(&self.pages);
        #[cfg(not(target_os = "linux"))]
        return None;
    }

    fn create_stream(&self, _priority: Priority) -> Result<StreamHandle> {
        let queue = Arc::new(Queue::default());
        let mut queues = self.queues.lock();
        queues.retain(|queue| queue.strong_count() > 0);
        queues.push(Arc::downgrade(&queue));
        Ok(StreamHandle(Box::into_raw(Box::new(queue)) as u64))
    }

    unsafe fn destroy_stream(&self, stream: StreamHandle) -> Result<()> {
        // SAFETY: the handle is the box from `create_stream`, given back once.
        unsafe { Box::from_raw(stream.0 as *mut Arc<Queue>) }.close();
        Ok(())
    }

    unsafe fn adopt_stream(&self, native: NativeStream) -> Result<StreamHandle> {
        if native.0 == 0 {
            return Err(Error::failed("adopt", "the host has no default stream"));
        }
        Ok(StreamHandle(native.0 as u64))
    }

    unsafe fn is_idle(&self, stream: StreamHandle) -> Result<bool> {
        // SAFETY: the caller passes a live stream.
        Ok(unsafe { queue(stream) }.end().is_reached())
    }

    unsafe fn synchronize_stream(&self, stream: StreamHandle) -> Result<()> {
        // SAFETY: the caller passes a live stream.
        unsafe { queue(stream) }.drain();
        Ok(())
    }

    unsafe fn callback(&self, stream: StreamHandle, callback: Callback) -> Result<()> {
        // SAFETY: the caller passes a live stream.
        unsafe { queue(stream) }.push(callback)
    }

    unsafe fn record_event(&self, stream: StreamHandle, timed: bool) -> Result<EventHandle> {
        // SAFETY: the caller passes a live stream.
        let queue = unsafe { queue(stream) };
        let point = if timed { queue.timed_end()? } else { queue.end() };
        Ok(EventHandle(Box::into_raw(Box::new(point)) as u64))
    }

    unsafe fn destroy_event(&self, event: EventHandle) -> Result<()> {
        // SAFETY: the handle is the box from `record_event`, given back once.
        drop(unsafe { Box::from_raw(event.0 as *mut Point) });
        Ok(())
    }

    unsafe fn is_complete(&self, event: EventHandle) -> Result<bool> {
        // SAFETY: the caller passes a live event.
        Ok(unsafe { point(event) }.is_reached())
    }

    unsafe fn synchronize_event(&self, event: EventHandle) -> Result<()> {
        // SAFETY: the caller passes a live event.
        unsafe { point(event) }.wait();
        Ok(())
    }

    unsafe fn wait_event(&self, stream: StreamHandle, event: EventHandle) -> Result<()> {
        // SAFETY: the caller passes a live stream and event.
        let (queue, point) = unsafe { (queue(stream), point(event).clone()) };
        if point.is_reached() { Ok(()) } else { queue.push(Box::new(move || point.wait())) }
    }

    unsafe fn elapsed(&self, start: EventHandle, end: EventHandle) -> Result<Option<Duration>> {
        // SAFETY: the caller passes live events.
        match unsafe { (point(start).time(), point(end).time()) } {
            (Some(start), Some(end)) => Ok(end.checked_duration_since(start)),
            _ => Err(Error::failed("elapsed", "both events must be timed and complete")),
        }
    }

    unsafe fn upload(&self, stream: StreamHandle, destination: Address, source: &[u8]) -> Result<()> {
        // SAFETY: after the wait, all work that was ordered before this copy has completed.
        unsafe {
            self.synchronize_stream(stream)?;
            copy_now(&ShapedCopy::flat(Piece {
                to: destination,
                from: Address(source.as_ptr() as u64),
                bytes: source.len() as u64,
            }));
        }
        Ok(())
    }

    unsafe fn download(
        &self,
        stream: StreamHandle,
        destination: *mut u8,
        source: Address,
        bytes: u64,
    ) -> Result<()> {
        // SAFETY: after the wait, all work that was ordered before this copy has completed.
        unsafe {
            self.synchronize_stream(stream)?;
            copy_now(&ShapedCopy::flat(Piece { to: Address(destination as u64), from: source, bytes }));
        }
        Ok(())
    }

    unsafe fn copy(
        &self,
        stream: StreamHandle,
        destination: Address,
        source: Address,
        bytes: u64,
    ) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.copy_shaped(stream, &ShapedCopy::flat(Piece { to: destination, from: source, bytes })) }
    }

    unsafe fn copy_shaped(&self, stream: StreamHandle, copy: &ShapedCopy) -> Result<()> {
        let copy = copy.clone();
        // SAFETY: the caller keeps both sides valid, disjoint and ordered until the task has run.
        unsafe { queue(stream).push_move(copy.bytes(), move || copy_now(&copy)) }
    }

    unsafe fn copy_pieces(&self, stream: StreamHandle, table: &[Piece]) -> Result<()> {
        let (table, bytes) = (table.to_vec(), table.iter().map(|piece| piece.bytes).sum());
        // SAFETY: the caller keeps every piece valid, disjoint and ordered until the task has run.
        unsafe { queue(stream).push_move(bytes, move || cpu::copy_pieces(&table, Stores::for_result(bytes))) }
    }

    unsafe fn fill(
        &self,
        stream: StreamHandle,
        destination: Address,
        bytes: u64,
        pattern: Pattern,
    ) -> Result<()> {
        // SAFETY: the caller keeps the range valid and ordered until the task has run.
        unsafe { queue(stream).push_move(bytes, move || cpu::fill(destination, bytes, pattern)) }
    }

    unsafe fn count_differences(
        &self,
        stream: StreamHandle,
        counter: Address,
        source: Address,
        bytes: u64,
        pattern: Pattern,
    ) -> Result<()> {
        // SAFETY: the caller keeps the range and the aligned counter valid and ordered until the task has run.
        unsafe {
            queue(stream).push_move(bytes, move || {
                let counter = counter.0 as *mut u64;
                *counter = (*counter).wrapping_add(cpu::count_differences(source, bytes, pattern));
            })
        }
    }
}
