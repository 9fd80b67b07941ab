//! Plans, which run any number of times on any buffers.

use std::fmt;
use std::marker::PhantomData;

use forebay::{AsView, AsViewMut, Buffer, Pod, Stream};

use crate::engine::{Ends, Engine};
use crate::job::Runner;
use crate::{Error, Pending, Result, Route, Schedule};

/// A redistribution or an all-to-all, from [`Ranks`](crate::Ranks). Its lengths count values of `T`.
pub struct Plan<T: Pod> {
    runner: Runner<T>,
    input_len: usize,
    output_len: usize,
    received: Vec<(usize, usize)>,
    route: Option<Route>,
    shares_memory: bool,
    stays_on_its_thread: PhantomData<*const ()>,
}

impl<T: Pod + Send> Plan<T> {
    pub(crate) fn new(engine: Engine, schedule: &Schedule, rank: usize, components: usize) -> Self {
        let others = schedule.receives.iter().map(|message| (message.peer, message.len()));
        let all = others.chain([(rank, schedule.kept())]).map(|(peer, len)| (peer, len * components));
        let mut received: Vec<_> = all.collect();
        received.sort_unstable();
        Self {
            input_len: schedule.input_len * components,
            output_len: schedule.output_len * components,
            received,
            route: engine.route(),
            shares_memory: engine.shares_memory(),
            runner: Runner::new(engine),
            stays_on_its_thread: PhantomData,
        }
    }

    /// The length of this rank's input.
    pub fn input_len(&self) -> usize {
        self.input_len
    }

    /// The length of this rank's output.
    pub fn output_len(&self) -> usize {
        self.output_len
    }

    /// How much of the output comes from `rank`.
    pub fn received_from(&self, rank: usize) -> usize {
        self.received.binary_search_by_key(&rank, |&(peer, _)| peer).map_or(0, |index| self.received[index].1)
    }

    /// How blocks travel between ranks that share no memory. `None` if no block does.
    pub fn route(&self) -> Option<Route> {
        self.route
    }

    /// Whether any ranks read each other's memory.
    pub fn shares_memory(&self) -> bool {
        self.shares_memory
    }

    /// Makes this rank's next run or start fail with `error` on all ranks, so that none waits for it.
    pub fn refuse_next(&mut self, error: Error) {
        self.runner.job.lock().engine.objection = Some(error);
    }

    /// Collective. Fills `output` from the ranks' inputs, after the work on `stream` and before its later work.
    ///
    /// If a rank's arguments are refused, no rank's output has changed.
    pub fn run(
        &mut self,
        stream: &Stream,
        output: &mut impl AsViewMut<Element = T>,
        input: &impl AsView<Element = T>,
    ) -> Result<()> {
        self.runner
            .run(stream, Ends::Apart { input: input.view().cast()?, output: output.view_mut().cast_mut()? })
    }

    /// Collective. Begins what [`run`](Self::run) does. Work that is queued on `stream` meanwhile runs beside it.
    ///
    /// Its finish returns `(output, input)`, and any error.
    pub fn start<'a>(
        &'a mut self,
        stream: &'a Stream,
        output: Buffer<T>,
        input: Buffer<T>,
    ) -> Pending<'a, T, (Buffer<T>, Buffer<T>)> {
        Pending::start(&mut self.runner, stream, (Some(input), output), |(input, output)| {
            (output, input.unwrap_or_default())
        })
    }
}

impl<T: Pod> fmt::Debug for Plan<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Plan({} to {} values by {:?})", self.input_len, self.output_len, self.route)
    }
}

/// A halo update, from [`Ranks::halo`](crate::Ranks::halo). Its field is a rank's tile with ghost cells on all sides.
#[derive(Debug)]
pub struct Halo<T: Pod>(pub(crate) Plan<T>);

impl<T: Pod + Send> Halo<T> {
    /// The length of this rank's field. It is zero for an empty tile.
    pub fn field_len(&self) -> usize {
        self.0.output_len
    }

    /// As [`Plan::route`].
    pub fn route(&self) -> Option<Route> {
        self.0.route
    }

    /// As [`Plan::refuse_next`].
    pub fn refuse_next(&mut self, error: Error) {
        self.0.refuse_next(error);
    }

    /// Collective. Fills the ghost cells, edges and corners included. It is ordered as [`Plan::run`] is.
    pub fn update(&mut self, stream: &Stream, field: &mut impl AsViewMut<Element = T>) -> Result<()> {
        self.0.runner.run(stream, Ends::InPlace(field.view_mut().cast_mut()?))
    }

    /// Collective. Begins what [`update`](Self::update) does, as [`Plan::start`].
    pub fn start<'a>(&'a mut self, stream: &'a Stream, field: Buffer<T>) -> Pending<'a, T, Buffer<T>> {
        Pending::start(&mut self.0.runner, stream, (None, field), |(_, field)| field)
    }
}
