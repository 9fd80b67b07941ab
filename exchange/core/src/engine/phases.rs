//! The order of an exchange. No step blocks, so the caller or a thread of its own can drive it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use forebay::Stream;

use super::transport::Carrier;
use super::{Ends, Engine};
use crate::link::{Comm, Vote};
use crate::{Error, Result, Route};

/// How long a wait spins before it may sleep, and how long it then sleeps.
const SPIN: Duration = Duration::from_micros(200);
const NAP: Duration = Duration::from_micros(50);

pub(super) enum Phase {
    /// Packing is queued. Nothing is sent or written until every rank has accepted its arguments.
    Agreeing(Vote),
    /// Each leg leaves as its packing ends.
    Sending,
    /// All legs have left, and the self copy runs beside them.
    Travelling {
        is_own_queued: bool,
    },
    /// The streams finish. It has the verdict if the ranks have one already.
    Draining(Option<Result<()>>),
    /// Once this vote ends, no rank reads another's memory.
    Closing(Vote),
    Done(Result<()>),
}

impl Phase {
    fn name(&self) -> &'static str {
        match self {
            Self::Agreeing(_) | Self::Closing(_) | Self::Done(_) => "exchange: agree",
            Self::Sending => "exchange: send",
            Self::Travelling { .. } => "exchange: transport",
            Self::Draining(_) => "exchange: drain",
        }
    }
}

/// How to go on when there is nothing to do.
#[derive(Clone, Copy)]
pub(crate) enum Pace<'a> {
    Return,
    /// Wait, and call this meanwhile for as long as it says that it has more to do.
    Wait(&'a dyn Fn() -> bool),
    /// Wait, and leave the core to the caller's work.
    Background,
}

/// After a panic MPI would still hold addresses, and the other ranks would wait for ever.
struct AbortsOnPanic<'a>(&'a Comm, bool);

impl Drop for AbortsOnPanic<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() && !self.1 {
            self.0.abort();
        }
    }
}

impl Engine {
    /// Queues the packing behind the work on `stream`. The last exchange has ended.
    pub(crate) fn begin(&mut self, stream: &Stream, ends: &mut Ends<'_>) {
        self.guarded(|engine| {
            engine.fault = None;
            let prepared = engine.objection.take().map_or_else(|| engine.pack(stream, ends), Err);
            engine.phase = match engine.transport.as_ref().map(|transport| &transport.carrier) {
                Some(Carrier::Nccl(nccl)) => {
                    // Groups must be queued in the same order on all ranks, so this is never left to a thread.
                    let nccl = Arc::clone(nccl);
                    let queued = engine.comm.agree(prepared).and_then(|()| {
                        let queued = engine.queue_nccl(&nccl, ends);
                        engine.comm.agree(queued).inspect_err(|_| nccl.abort())
                    });
                    match queued {
                        Ok(()) if engine.window.is_none() => Phase::Done(Ok(())),
                        Ok(()) => engine.go_ahead(),
                        refused => Phase::Draining(Some(refused)),
                    }
                }
                _ => Phase::Agreeing(Vote::begin(&engine.comm, prepared.as_ref().err())),
            };
        });
    }

    /// Returns whether the exchange has ended.
    pub(crate) fn advance(&mut self, ends: &mut Ends<'_>, pace: Pace<'_>) -> bool {
        self.guarded(|engine| {
            let clock = Arc::clone(&engine.clock);
            while !matches!(engine.phase, Phase::Done(_)) {
                let timed = clock
                    .step(engine.phase.name(), || forebay::Result::<_>::Ok(engine.pass_phase(ends, pace)));
                // The peers need this rank even if its timers fail.
                if !timed.unwrap_or_else(|_| engine.pass_phase(ends, pace)) {
                    return false;
                }
            }
            true
        })
    }

    /// The verdict of an exchange that has ended. Later work on `stream` follows all of it.
    pub(crate) fn end(&mut self, stream: &Stream) -> Result<()> {
        let Phase::Done(verdict) = &self.phase else {
            return Err(Error::unavailable("MPI was finalised during the exchange"));
        };
        // Every other way to the end has drained the streams.
        if verdict.is_ok() && self.route() == Some(Route::Nccl) {
            for own in [&self.main, &self.side] {
                stream.follow(own).or_else(|_| own.synchronize())?;
            }
        }
        verdict.clone()
    }

    fn guarded<R>(&mut self, work: impl FnOnce(&mut Self) -> R) -> R {
        let common = Arc::clone(&self.common);
        let _guard = AbortsOnPanic(&common.comm, std::thread::panicking());
        match common.cuda.as_ref().filter(|_| common.mpi_takes_device_memory) {
            Some(context) => context.run(|| work(self)),
            None => work(self),
        }
    }

    /// Returns whether the phase has ended.
    fn pass_phase(&mut self, ends: &mut Ends<'_>, pace: Pace<'_>) -> bool {
        let began = Instant::now();
        loop {
            if let Some(next) = self.poll(ends) {
                self.phase = next;
                return true;
            }
            let has_other_work = match pace {
                Pace::Return => return false,
                Pace::Wait(meanwhile) => meanwhile(),
                Pace::Background => false,
            };
            if began.elapsed() <= SPIN || !(matches!(pace, Pace::Background) || self.copies_need_the_core()) {
                std::thread::yield_now();
            } else if self.awaits_only_host_copies() && !has_other_work {
                // Each nap's end would interrupt them. The next poll sees any failure.
                _ = (self.main.synchronize(), self.side.synchronize());
            } else {
                std::thread::sleep(NAP);
            }
        }
    }

    /// A host stream is a thread, and a rank is often bound to one core.
    fn copies_need_the_core(&self) -> bool {
        self.main.device().properties().shares_host_memory && matches!(self.are_streams_idle(), Ok(false))
    }

    fn awaits_only_host_copies(&self) -> bool {
        matches!(self.phase, Phase::Draining(_)) && self.copies_need_the_core()
    }

    fn are_streams_idle(&self) -> Result<bool> {
        Ok(self.main.is_idle()? && self.side.is_idle()?)
    }

    fn go_ahead(&mut self) -> Phase {
        for place in 0..self.one_way.len() {
            self.post_receive(self.one_way[place]);
        }
        Phase::Sending
    }

    /// Does what can be done now, and returns the next phase if this one is over.
    fn poll(&mut self, ends: &mut Ends<'_>) -> Option<Phase> {
        match &mut self.phase {
            Phase::Agreeing(vote) => Some(match vote.poll(&self.comm)? {
                Ok(()) => self.go_ahead(),
                refused => Phase::Draining(Some(refused)),
            }),
            Phase::Sending => {
                if self.send_what_is_packed() {
                    return Some(Phase::Travelling { is_own_queued: self.route() == Some(Route::Nccl) });
                }
                self.unpack_what_has_come(ends);
                None
            }
            Phase::Travelling { is_own_queued } => {
                if !std::mem::replace(is_own_queued, true) {
                    let queued = self.copy_own(ends);
                    self.note(queued);
                }
                self.unpack_what_has_come(ends);
                self.requests.is_empty().then_some(Phase::Draining(None))
            }
            Phase::Draining(verdict) => {
                let (verdict, idle) = (verdict.clone(), self.are_streams_idle());
                if idle == Ok(false) {
                    return None;
                }
                if idle.is_err() {
                    // A stream that cannot be asked may still be running.
                    _ = (self.main.synchronize(), self.side.synchronize());
                }
                self.note(idle.map(drop));
                Some(verdict.map_or_else(
                    || Phase::Closing(Vote::begin(&self.comm, self.fault.as_ref())),
                    Phase::Done,
                ))
            }
            Phase::Closing(vote) => vote.poll(&self.comm).map(Phase::Done),
            Phase::Done(_) => None,
        }
    }

    pub(super) fn note(&mut self, outcome: Result<()>) {
        self.fault = self.fault.take().or(outcome.err());
    }
}
