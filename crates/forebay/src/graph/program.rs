//! A graph's list of calls, and the one routine that makes them.

use std::cell::RefCell;

use forebay_hal::{Backend, EventHandle, GraphHandle, Priority, Result, StreamHandle};
use smallvec::SmallVec;

use crate::driver::log_failure;
use crate::queue::Call;

pub(super) struct Step {
    /// Zero for the stream that replays, and then the forks in the order of their first steps.
    pub(super) stream: usize,
    /// Earlier steps of other streams that it must follow.
    pub(super) after: SmallVec<usize, 2>,
    pub(super) is_awaited: bool,
    pub(super) call: Box<dyn Call>,
}

#[derive(Default)]
pub(super) struct Program {
    pub(super) steps: Vec<Step>,
    sides: Vec<StreamHandle>,
    pub(super) native: Option<GraphHandle>,
}

/// Events that are destroyed together.
struct Events<'a> {
    backend: &'a dyn Backend,
    all: RefCell<Vec<EventHandle>>,
}

impl<'a> Events<'a> {
    fn new(backend: &'a dyn Backend) -> Self {
        Self { backend, all: RefCell::default() }
    }

    /// # Safety
    /// `stream` is live.
    unsafe fn record(&self, stream: StreamHandle) -> Result<EventHandle> {
        // SAFETY: the caller's promise.
        unsafe { self.backend.record_event(stream, false) }
            .inspect(|&event| self.all.borrow_mut().push(event))
    }
}

impl Drop for Events<'_> {
    fn drop(&mut self) {
        // SAFETY: each is destroyed once.
        self.all
            .take()
            .into_iter()
            .for_each(|event| log_failure(unsafe { self.backend.destroy_event(event) }));
    }
}

impl Program {
    /// Gets it ready to launch. If this fails it can be repeated, and still needs [`destroy`](Self::destroy).
    ///
    /// # Safety
    /// `spare` is a live stream that nothing else uses meanwhile, and the calls' arguments are live.
    pub(super) unsafe fn prepare(
        &mut self,
        backend: &dyn Backend,
        spare: StreamHandle,
        may_be_native: bool,
    ) -> Result<()> {
        for _ in self.sides.len()..self.steps.iter().map(|step| step.stream).max().unwrap_or(0) {
            self.sides.push(backend.create_stream(Priority::Normal)?);
        }
        let Some(graphs) = backend.graphs().filter(|_| may_be_native) else { return Ok(()) };
        if !graphs.allows_rings_of_forks() && self.may_have_ring_of_forks() {
            return Ok(());
        }
        // SAFETY: the caller's promise; a native graph needs no streams of its own.
        unsafe {
            // The back end may give a destroyed event to another thread, which must not happen while it is captured.
            let events = Events::new(backend);
            self.native = Some(graphs.build_graph(spare, &|| self.play(&events, spare))?);
            self.sides.drain(..).for_each(|side| log_failure(backend.destroy_stream(side)));
        }
        Ok(())
    }

    /// In any ring, some fork waits for a later one.
    fn may_have_ring_of_forks(&self) -> bool {
        let mut of_forks = self.steps.iter().filter(|step| step.stream > 0);
        of_forks.any(|step| step.after.iter().any(|&earlier| self.steps[earlier].stream > step.stream))
    }

    /// # Safety
    /// `stream` is live, and is ordered after all that the steps must follow, an earlier launch included.
    #[inline]
    pub(super) unsafe fn launch(&self, backend: &dyn Backend, stream: StreamHandle) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe {
            match self.native.zip(backend.graphs()) {
                Some((graph, graphs)) => graphs.launch_graph(stream, graph),
                None => self.play(&Events::new(backend), stream),
            }
        }
    }

    /// Whatever is queued on `main` afterwards follows every step, even if this fails.
    ///
    /// # Safety
    /// As [`launch`](Self::launch).
    unsafe fn play(&self, recorded: &Events<'_>, main: StreamHandle) -> Result<()> {
        let (backend, mut events) = (recorded.backend, Vec::<(usize, EventHandle)>::new());
        // SAFETY: the caller's promise; the side streams are this program's.
        unsafe {
            let follow = |waiter, other| backend.wait_event(waiter, recorded.record(other)?);
            let forked = self.sides.iter().try_for_each(|&side| follow(side, main));
            let played = forked.and_then(|()| {
                self.steps.iter().enumerate().try_for_each(|(index, step)| {
                    let stream = step.stream.checked_sub(1).map_or(main, |side| self.sides[side]);
                    for &earlier in &step.after {
                        backend.wait_event(
                            stream,
                            events[events.partition_point(|event| event.0 < earlier)].1,
                        )?;
                    }
                    (step.call)(backend, stream)?;
                    events.extend(
                        step.is_awaited
                            .then(|| recorded.record(stream))
                            .transpose()?
                            .map(|event| (index, event)),
                    );
                    Ok(())
                })
            });
            let join = |&side| follow(main, side).or_else(|_| backend.synchronize_stream(side));
            self.sides.iter().map(join).fold(played, Result::and)
        }
    }

    /// # Safety
    /// Its launches have completed.
    pub(super) unsafe fn destroy(&self, backend: &dyn Backend) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe {
            let destroyed = self
                .native
                .zip(backend.graphs())
                .map_or(Ok(()), |(graph, graphs)| graphs.destroy_graph(graph));
            self.sides.iter().map(|&side| backend.destroy_stream(side)).fold(destroyed, Result::and)
        }
    }
}
