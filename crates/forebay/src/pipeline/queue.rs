use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::fmt::{self, Display};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use super::Job;
use crate::kernel::Failure;
use crate::order::{Stamp, Stamps};
use crate::{Arena, Device, Dump, Dumps, Error, ErrorLog, Result, Stream};

const MOST_DEPTH: usize = 64;
const ERRORS_KEPT: usize = 64;

/// Options for [`Pipeline::new`].
#[derive(Clone, Debug)]
pub struct PipelineOptions {
    /// How many batches may be under way at once, from 1 to 64. By default 4: one for each stage, and one so
    /// that no stage waits for the host.
    pub depth: usize,
    /// Where a failed batch's inputs, settings and error go. Each input then stays in pinned memory until its
    /// batch has finished.
    pub dumps: Option<Dumps>,
}

impl Default for PipelineOptions {
    fn default() -> Self {
        Self { depth: 4, dumps: None }
    }
}

/// A batch whose work has completed.
#[derive(Debug)]
#[non_exhaustive]
#[must_use = "it holds a batch's result, or its error"]
pub struct Finished<R, E = Error> {
    /// How many batches came before it.
    pub index: u64,
    /// What its closure returned, or else the first thing that went wrong in it.
    pub result: Result<R, E>,
    /// If it failed and the pipeline has [`dumps`](PipelineOptions::dumps): the file, or why there is none.
    pub dump: Option<Result<PathBuf>>,
}

/// Runs batches through three streams, so that one is uploaded while another is computed and a third is
/// downloaded. Results come in order. Dropping it abandons those that are still to come.
///
/// ```
/// use forebay::{Arena, Device, Pipeline};
/// let device = Device::best()?;
/// let mut pipeline = Pipeline::new(&Arena::new(&device.stream()?, 1 << 20)?, Default::default())?;
/// let batches = (1..10).map(|len| vec![len as u32; len]);
/// let finished = pipeline.run(batches, |job, values| {
///     let input = job.input("values", &values)?;
///     let mut output = job.output("copies", values.len())?;
///     job.stream().copy(&mut output, &input)?;
///     job.download(&output)
/// });
/// for (len, batch) in (1..).zip(finished) {
///     assert_eq!(batch.result?.as_slice()?, vec![len as u32; len]);
/// }
/// # Ok::<(), forebay::Error>(())
/// ```
pub struct Pipeline<R, E = Error> {
    arena: Arena,
    options: PipelineOptions,
    upload: Stream,
    compute: Stream,
    download: Stream,
    under_way: VecDeque<UnderWay<R, E>>,
    spare_logs: Vec<ErrorLog>,
    submitted: u64,
}

struct UnderWay<R, E> {
    index: u64,
    result: Result<R, E>,
    /// Behind all of its work.
    end: Result<Stamps>,
    log: Option<ErrorLog>,
    failure: Arc<Failure>,
    callback_panicked: Arc<AtomicBool>,
    dump: Dump,
}

impl<R, E: From<Error> + Display> Pipeline<R, E> {
    /// A pipeline whose batches live in `arena`, which other pipelines may share.
    ///
    /// Stages overlap fully once it holds one batch's working memory and `depth` times 9/8 of the largest
    /// inputs and outputs. With less, fewer batches overlap.
    pub fn new(arena: &Arena, options: PipelineOptions) -> Result<Self> {
        if !(1..=MOST_DEPTH).contains(&options.depth) {
            let problem = format!("the depth is {}, and must be from 1 to {MOST_DEPTH}", options.depth);
            return Err(Error::invalid("create a pipeline", problem));
        }
        let device = Device::over(Arc::clone(arena.pool().context()));
        let (mut upload, mut compute, download) = (device.stream()?, device.stream()?, device.stream()?);
        (upload.feeds_pipeline, compute.failure) = (true, Arc::default());
        let spare_logs =
            (0..=options.depth).map(|_| ErrorLog::new(&compute, ERRORS_KEPT)).collect::<Result<_>>()?;
        Ok(Self {
            arena: arena.clone(),
            options,
            upload,
            compute,
            download,
            under_way: VecDeque::new(),
            spare_logs,
            submitted: 0,
        })
    }

    /// Has `work` queue the next batch. If `depth` batches are under way, it first waits for the oldest, and
    /// returns that one.
    #[must_use = "it may be an earlier batch's result"]
    pub fn submit(&mut self, work: impl FnOnce(&Job<'_>) -> Result<R, E>) -> Option<Finished<R, E>> {
        let oldest = self.under_way.front().filter(|_| self.under_way.len() >= self.options.depth);
        // It stays in the queue until `work` has returned, so that a panic loses no result.
        let waited = oldest.map(|oldest| self.synchronize(&oldest.end));
        let is_full = waited.is_some();
        if let Some((oldest, Err(error))) = self.under_way.front_mut().zip(waited) {
            oldest.end = Err(error);
        }
        let batch = self.queue(work);
        self.under_way.push_back(batch);
        is_full.then(|| self.wait()).flatten()
    }

    /// Submits a batch for each of `inputs` as the result is iterated, and drains the pipeline at their end.
    pub fn run<I>(
        &mut self,
        inputs: impl IntoIterator<Item = I>,
        mut work: impl FnMut(&Job<'_>, I) -> Result<R, E>,
    ) -> impl Iterator<Item = Finished<R, E>> {
        let mut inputs = inputs.into_iter().fuse();
        std::iter::from_fn(move || {
            inputs.find_map(|input| self.submit(|job| work(job, input))).or_else(|| self.wait())
        })
    }

    /// The oldest batch under way, if it has finished.
    pub fn poll(&mut self) -> Option<Finished<R, E>> {
        let context = self.arena.pool().context();
        let is_pending =
            |stamp: Stamp| context.timeline(stamp.slot).poll().is_ok() && !context.is_known_complete(stamp);
        let is_running = self.under_way.front()?.end.as_ref().is_ok_and(|end| end.iter().any(is_pending));
        if is_running { None } else { self.wait() }
    }

    /// Waits for the oldest batch under way, if there is one.
    pub fn wait(&mut self) -> Option<Finished<R, E>> {
        let UnderWay { index, result, end, log, failure, callback_panicked, mut dump } =
            self.under_way.pop_front()?;
        let ended = self.synchronize(&end);
        let reported = log.filter(|_| ended.is_ok()).map_or(Ok(()), |mut log| {
            let reported = log.take_fetched();
            self.spare_logs.push(log);
            reported
        });
        // What went wrong in its kernels may be why its closure failed.
        let result = failure
            .close(&self.arena.pool().context().failure)
            .and(self.compute.report_panic(&callback_panicked))
            .and(reported)
            .map_err(E::from)
            .and(result)
            .and_then(|result| Ok(ended.map(|()| result)?));
        let dump = result.as_ref().err().zip(self.options.dumps.as_ref()).map(|(error, dumps)| {
            dump.set("forebay.error", error)?;
            dumps.write(&format!("batch-{index}"), &dump)
        });
        Some(Finished { index, result, dump })
    }

    /// Waits for each batch under way, oldest first, as the result is iterated.
    pub fn drain(&mut self) -> impl Iterator<Item = Finished<R, E>> {
        std::iter::from_fn(|| self.wait())
    }

    /// How many batches have been submitted and not yet returned.
    pub fn under_way(&self) -> usize {
        self.under_way.len()
    }

    fn synchronize(&self, end: &Result<Stamps>) -> Result<()> {
        let (context, end) = (self.arena.pool().context(), end.as_ref().map_err(Error::clone)?);
        context.driver.permit("wait for a batch")?;
        context.synchronize(end).and_then(|()| context.after_wait())
    }

    fn queue(&mut self, work: impl FnOnce(&Job<'_>) -> Result<R, E>) -> UnderWay<R, E> {
        let (index, failure, context) =
            (self.submitted, Arc::<Failure>::default(), self.arena.pool().context());
        // If the last closure panicked, its batch never got under way.
        if self.under_way.back().is_none_or(|last| !Arc::ptr_eq(&last.failure, &self.compute.failure)) {
            self.compute.failure.close(&context.failure).unwrap_or_else(|error| context.failure.set(error));
        }
        self.submitted += 1;
        let callback_panicked = Arc::<AtomicBool>::default();
        (self.compute.failure, self.compute.callback_panicked) =
            (Arc::clone(&failure), Arc::clone(&callback_panicked));
        let (dump, uses_log) = (RefCell::new(Dump::new()), Cell::new(false));
        let mut log = self.spare_logs.pop().map_or_else(|| ErrorLog::new(&self.compute, ERRORS_KEPT), Ok);
        let Self { arena, options, upload, compute, download, .. } = &*self;
        let result = arena.batch_in_pipeline(compute, options.depth, |scope| {
            let (log, dump) = (log.as_ref().map_err(Error::clone)?, options.dumps.as_ref().map(|_| &dump));
            work(&Job { scope, upload, download, log, uses_log: &uses_log, dump, index })
        });
        let fetched = log.as_mut().ok().filter(|_| uses_log.get()).map_or(Ok(()), |log| log.fetch(download));
        let mark = |stream: &&Stream| {
            let count = stream.timeline.mark_at_end()?.map_or(0, |mark| mark.count);
            Ok(stream.timeline.stamp(count))
        };
        let end = fetched.and_then(|()| [download, compute, upload].iter().map(mark).collect());
        let log = match log {
            Ok(log) if !uses_log.get() => {
                self.spare_logs.push(log);
                None
            }
            log => log.ok(),
        };
        UnderWay { index, result, end, log, failure, callback_panicked, dump: dump.into_inner() }
    }
}

impl<R, E> Drop for Pipeline<R, E> {
    /// An abandoned batch may have written buffers that outlive it, so its panic goes to the device.
    fn drop(&mut self) {
        let context = self.arena.pool().context();
        if !context.driver.generation.is_parent() {
            let all = self.under_way.iter().map(|batch| &batch.failure).chain([&self.compute.failure]);
            all.filter_map(|failure| failure.close(&context.failure).err())
                .for_each(|error| context.failure.set(error));
        }
    }
}

impl<R, E> fmt::Debug for Pipeline<R, E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "Pipeline({} of {} under way in {:?})",
            self.under_way.len(),
            self.options.depth,
            self.arena
        )
    }
}
