//! Rust closures as kernels.

use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};

use rayon::{ThreadPool, ThreadPoolBuilder};

use super::host_arguments::Lent;
use super::{Failure, HostArguments};
use crate::foreign::UseList;
use crate::memory::Use;
use crate::monitor::Label;
use crate::process::as_callback;
use crate::{Activity, Error, Result, Stream};

pub(super) const OPERATION: &str = "run the host kernel";
/// Evens out items of unequal cost.
const PARTS_FOR_A_THREAD: usize = 8;

/// How many items a host kernel has, and how many threads share them. A `usize` converts to it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct Items {
    count: usize,
    threads: usize,
}

impl Items {
    /// On every core that the process may use.
    pub fn new(count: usize) -> Self {
        Self { count, threads: usize::MAX }
    }

    /// On at most this many of them. With one, a single call gets all items.
    pub fn on_threads(self, threads: usize) -> Self {
        Self { threads, ..self }
    }
}

impl From<usize> for Items {
    fn from(count: usize) -> Self {
        Self::new(count)
    }
}

/// The threads that help a stream's own. Each device has its own, so a forked child's device gets live ones.
#[derive(Default)]
pub(crate) struct HostThreads(OnceLock<Option<Arc<ThreadPool>>>);

impl HostThreads {
    /// `None` if there is one core, or no thread could be started.
    fn get(&self) -> Option<Arc<ThreadPool>> {
        let start = || {
            let helpers = std::thread::available_parallelism().ok()?.get() - 1;
            let builder =
                ThreadPoolBuilder::new().num_threads(helpers).thread_name(|_| "forebay kernel".to_owned());
            (helpers > 0).then(|| builder.build().ok().map(Arc::new))?
        };
        self.0.get_or_init(start).clone()
    }
}

struct HostKernel {
    name: String,
    items: Items,
    helpers: Option<Arc<ThreadPool>>,
    /// Each item is given to one call.
    body: Box<dyn Fn(Range<usize>) + Send + Sync>,
}

impl HostKernel {
    fn run(&self, failure: &Failure) {
        let Items { count, threads } = self.items;
        let threads =
            self.helpers.as_ref().map_or(1, |helpers| threads.min(helpers.current_num_threads() + 1));
        let parts = if threads == 1 { 1 } else { count.min(threads * PARTS_FOR_A_THREAD) };
        let (next, start) =
            (AtomicUsize::new(0), |part: usize| (count as u128 * part as u128 / parts as u128) as usize);
        let claimed = || {
            std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed)).take_while(|&part| part < parts)
        };
        let work =
            || self.guard(failure, || claimed().for_each(|part| (self.body)(start(part)..start(part + 1))));
        let Some(helpers) = &self.helpers else { return work() };
        helpers.in_place_scope(|scope| {
            (1..threads.min(parts)).for_each(|_| scope.spawn(|_| work()));
            work();
        });
    }

    fn guard(&self, failure: &Failure, work: impl FnOnce()) {
        if let Err(message) = as_callback(work) {
            failure.set(Error::KernelPanicked { kernel: self.name.clone(), message });
        }
    }
}

impl Stream {
    /// Queues a closure as a kernel on the host's cores, in order with the other uses of its
    /// [`HostArguments`]. The host must be able to address them. Each call gets a range of the items.
    ///
    /// It is a [callback](Self::callback) to the stream, so a GPU's stream can have such steps too. If it
    /// panics, waits and downloads on the device fail until [`Device::clear_panic`](crate::Device::clear_panic).
    ///
    /// ```
    /// let stream = forebay::Device::open("host")?.stream()?;
    /// let (x, mut y) = (stream.upload(&[1.0f32, 2.0, 3.0])?, stream.alloc_zeroed::<f32>(3)?);
    /// stream.run("axpy", y.len(), (&x, &mut y), |items, (x, y)| {
    ///     y.iter_mut().zip(&x[items]).for_each(|(y, x)| *y += 2.0 * x);
    /// })?;
    /// assert_eq!(y.as_slice()?, [2.0, 4.0, 6.0]);
    /// # Ok::<(), forebay::Error>(())
    /// ```
    pub fn run<'a, L: Lent>(
        &self,
        name: &str,
        items: impl Into<Items>,
        arguments: impl HostArguments<'a, Lent = L>,
        kernel: impl for<'p> Fn(Range<usize>, L::Part<'p>) + Send + Sync + 'static,
    ) -> Result<()> {
        let (items, mut list) = (items.into(), UseList::new());
        let lent = arguments.lend(items.count, &mut list)?;
        // SAFETY: the body runs in the order of the uses, and each item is given to one call.
        let body = move |items: Range<usize>| kernel(items.clone(), unsafe { lent.part(items) });
        self.run_boxed(name, items, &list, Box::new(body))
    }

    fn run_boxed(
        &self,
        name: &str,
        items: Items,
        uses: &[Use<'_>],
        body: Box<dyn Fn(Range<usize>) + Send + Sync>,
    ) -> Result<()> {
        self.driver().permit(OPERATION)?;
        match items {
            Items { threads: 0, .. } => {
                return Err(Error::invalid(OPERATION, "it needs at least one thread"));
            }
            Items { count: 0, .. } => return Ok(()),
            _ => {}
        }
        let helpers =
            (items.threads.min(items.count) > 1).then(|| self.device().context.host_threads.get()).flatten();
        let kernel = Arc::new(HostKernel { name: name.to_owned(), items, helpers, body });
        let label = Label::over(Activity::Kernel, OPERATION, name, uses);
        let (own, of_replay) = (
            Arc::clone(&self.failure),
            self.lane.as_ref().map(|lane| lane.failure_of_replay(self)).transpose()?,
        );
        self.forgo_native_graph();
        self.enqueue(label, uses, move |backend, stream| {
            let kernel = Arc::clone(&kernel);
            let failure =
                of_replay.as_ref().map_or_else(|| Arc::clone(&own), |failure| Arc::clone(&failure.lock()));
            // SAFETY: the stream is live. Neither the kernel nor its drop unwinds or reaches the back end.
            unsafe {
                backend.callback(
                    stream,
                    Box::new(move || {
                        kernel.run(&failure);
                        _ = as_callback(|| drop(kernel));
                    }),
                )
            }
        })?;
        self.finish_if_debugging(label)
    }
}
