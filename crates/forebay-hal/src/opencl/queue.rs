//! A command queue, and the threads that run the host's part of its work.

use std::ptr::null;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use cl3::command_queue::{self, enqueue_barrier_with_wait_list, enqueue_marker_with_wait_list};
use parking_lot::Mutex;

use super::api::{Called, Event, Object, Raw};
use super::device::DeviceId;
use crate::{Callback, Error, Result, host};

/// How long a marker may take to pass through an idle queue.
const MARKER_TIME: Duration = Duration::from_micros(500);

pub(super) struct Queue {
    /// It is taken only by the drop.
    queue: Option<Object>,
    context: Arc<Object>,
    /// The end of Forebay's last command. Its lock keeps the commands of one operation together.
    last: Mutex<Option<Arc<Event>>>,
    /// Whether others may add commands.
    pub(super) is_exposed: AtomicBool,
    helper: Arc<host::Queue>,
    /// A release may wait for commands that a user event holds back, so the thread that sets those makes none.
    releaser: Arc<host::Queue>,
}

impl Queue {
    pub(super) fn create(context: &Arc<Object>, device: DeviceId) -> Result<Self> {
        // SAFETY: the device is the context's.
        unsafe {
            let made = command_queue::create_command_queue(
                context.raw,
                device.0,
                command_queue::CL_QUEUE_PROFILING_ENABLE,
            );
            Self::over(context, made)
        }
    }

    /// # Safety
    /// `raw` is a live queue.
    pub(super) unsafe fn adopt(context: &Arc<Object>, raw: Raw) -> Result<Self> {
        let info = |what| command_queue::get_command_queue_info(raw, what).of("clGetCommandQueueInfo");
        if info(command_queue::CL_QUEUE_CONTEXT)?.to_ptr() as Raw != context.raw
            || info(command_queue::CL_QUEUE_PROPERTIES)?.to_ulong()
                & command_queue::CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE
                != 0
        {
            return Err(Error::failed(
                "adopt",
                "the queue must run in order, in the context of Forebay's own",
            ));
        }
        // SAFETY: the caller's promise.
        unsafe { Self::over(context, command_queue::retain_command_queue(raw).map(|()| raw)) }
            .inspect(|queue| queue.is_exposed.store(true, Ordering::SeqCst))
    }

    /// # Safety
    /// `made` is a new reference to a queue.
    unsafe fn over(context: &Arc<Object>, made: Result<Raw, i32>) -> Result<Self> {
        // SAFETY: the caller's promise.
        let queue =
            Some(unsafe { Object::new("clCreateCommandQueue", made, command_queue::release_command_queue) }?);
        Ok(Self {
            queue,
            context: Arc::clone(context),
            last: Mutex::default(),
            is_exposed: false.into(),
            helper: Arc::default(),
            releaser: Arc::default(),
        })
    }

    pub(super) fn raw(&self) -> Raw {
        self.queue.as_ref().map_or(std::ptr::null_mut(), |queue| queue.raw)
    }

    /// Adds a command, and lets it start.
    ///
    /// # Safety
    /// `command` returns a new reference to its event.
    pub(super) unsafe fn push(
        &self,
        call: &'static str,
        command: impl FnOnce(Raw) -> Result<Raw, i32>,
    ) -> Result<Arc<Event>> {
        let mut last = self.last.lock();
        // SAFETY: the caller's promise.
        let event = Arc::new(unsafe { Event::new(call, command(self.raw())) }?);
        *last = Some(Arc::clone(&event));
        command_queue::flush(self.raw()).of("clFlush").map(|()| event)
    }

    /// An event behind every command so far, which carries a time.
    pub(super) fn mark(&self) -> Result<Arc<Event>> {
        // SAFETY: the queue is live.
        unsafe {
            self.push("clEnqueueMarkerWithWaitList", |queue| enqueue_marker_with_wait_list(queue, 0, null()))
        }
    }

    /// An event behind every command so far, which is new only if it has to be.
    pub(super) fn end(&self) -> Result<Arc<Event>> {
        let last = self.last.lock().clone().filter(|_| !self.is_exposed.load(Ordering::SeqCst));
        last.map_or_else(|| self.mark(), Ok)
    }

    pub(super) fn is_idle(&self) -> Result<bool> {
        let last = self.last.lock().clone();
        if !last.map_or(Ok(true), |last| last.is_complete())? {
            return Ok(false);
        }
        if !self.is_exposed.load(Ordering::SeqCst) {
            return Ok(true);
        }
        let (marker, start) = (self.mark()?, Instant::now());
        while !marker.is_complete()? && start.elapsed() < MARKER_TIME {
            std::thread::yield_now();
        }
        marker.is_complete()
    }

    pub(super) fn wait_for(&self, event: &Event) -> Result<()> {
        // SAFETY: both are live, and of one context.
        unsafe {
            self.push("clEnqueueBarrierWithWaitList", |queue| {
                enqueue_barrier_with_wait_list(queue, 1, &event.0.raw)
            })
        }
        .map(drop)
    }

    /// OpenCL's own callbacks must not block, and hold nothing back. So the helper runs it, and the queue waits
    /// for an event that the helper sets.
    pub(super) fn callback(&self, callback: Callback) -> Result<()> {
        // SAFETY: the context is live.
        let done = Arc::new(unsafe {
            Event::new("clCreateUserEvent", cl3::event::create_user_event(self.context.raw))
        }?);
        // The thread must exist before the queue depends on it.
        self.helper.push(Box::new(|| ()))?;
        let (mut before, to_set) = (None, Arc::clone(&done));
        // SAFETY: the queue and the event are live.
        unsafe {
            self.push("clEnqueueBarrierWithWaitList", |queue| {
                let marker = enqueue_marker_with_wait_list(queue, 0, null())?;
                before = Event::new("clEnqueueMarkerWithWaitList", Ok(marker)).ok();
                let (barrier, before) =
                    (enqueue_barrier_with_wait_list(queue, 1, &done.0.raw)?, before.take());
                // Under the queue's lock, so that the helper gets its tasks in the queue's order.
                _ = self.helper.push(Box::new(move || {
                    let is_reached = before.is_some_and(|before| before.wait().is_ok());
                    is_reached.then(callback);
                    _ = cl3::event::set_user_event_status(
                        to_set.0.raw,
                        if is_reached { cl3::event::CL_COMPLETE } else { -1 },
                    );
                }));
                Ok(barrier)
            })
        }
        .map(drop)
    }

    /// Drops `owned` behind the commands so far. It leaks if those cannot be waited for.
    pub(super) fn keep_until_done(&self, owned: impl Send + 'static) {
        let (owned, event) = (std::mem::ManuallyDrop::new(owned), self.last.lock().clone());
        _ = self.releaser.push(Box::new(move || {
            if event.is_none_or(|event| event.wait().is_ok()) {
                drop(std::mem::ManuallyDrop::into_inner(owned));
            }
        }));
    }
}

impl Drop for Queue {
    /// Some drivers wait for a queue's commands when it is released.
    fn drop(&mut self) {
        if !self.is_idle().unwrap_or(true) {
            let queue = self.queue.take();
            self.keep_until_done((queue, Arc::clone(&self.context)));
        } else {
            // What is left releases events and scratch, which must not happen while the process exits.
            self.helper.drain();
            self.releaser.drain();
        }
        self.helper.close();
        self.releaser.close();
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc::{Receiver, Sender, channel};

    use super::*;

    /// As a driver's release that waits for the queue. It tells whether that wait ended.
    struct WaitsWhenDropped(Receiver<()>, Sender<bool>);

    impl Drop for WaitsWhenDropped {
        fn drop(&mut self) {
            _ = self.1.send(self.0.recv_timeout(Duration::from_secs(10)).is_ok());
        }
    }

    #[test]
    #[ignore = "needs OpenCL"]
    fn a_release_that_waits_for_a_later_callback_is_no_deadlock() {
        let device = super::super::OpenCl::open(0).unwrap();
        let ((callback_ran, later_work), (wait_ended, verdict)) = (channel(), channel());
        device.idle.keep_until_done(WaitsWhenDropped(later_work, wait_ended));
        device.idle.callback(Box::new(move || _ = callback_ran.send(()))).unwrap();
        assert!(verdict.recv().unwrap());
        device.idle.end().unwrap().wait().unwrap();
    }
}
