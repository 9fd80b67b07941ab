//! Carrying out a schedule: what a plan owns, and the steps of one exchange.

mod copies;
mod phases;
mod steps;
mod transport;

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

pub use copies::Copies;
pub(crate) use copies::Ends;
use copies::{Leg, Parcel};
use forebay::{Buffer, Event, Stream};
pub(crate) use phases::Pace;
use phases::Phase;
use transport::{ALIGNMENT, Transport};

use crate::error::require;
use crate::geometry::Message;
use crate::link::{Comm, Requests, Window};
use crate::ranks::Common;
use crate::{Error, PlanOptions, Result, Route, Schedule};

/// Leaves room to pad every message.
const MOST_BYTES: usize = usize::MAX / 8;

/// Tells a near peer where to read: a shareable pool's number or zero for the plan's window, and an offset.
type Notice = [u64; 2];

/// What the completion of a request means.
#[derive(Clone, Copy)]
enum Arrival {
    Nothing,
    /// A part of this leg, or its notice, has come.
    Part(usize),
    /// All legs that are not near have come.
    AllFar,
}

pub(crate) struct Engine {
    /// The plan's own, so that several plans can be in flight.
    comm: Comm,
    /// Packs and unpacks.
    main: Stream,
    /// Makes the self copy.
    side: Stream,
    /// Stays empty, so that its steps time the host's phases.
    clock: Arc<Stream>,
    /// The bytes of the input and of the output.
    bytes: [usize; 2],
    sends: Vec<Leg>,
    receives: Vec<Leg>,
    /// For each send, the receive from the same peer, which is posted right behind it. Posted sooner, it would let the
    /// peer's data fill a connection ahead of its consent to this rank's, and the two directions would take turns.
    answers: Vec<Option<usize>>,
    /// The other receives.
    one_way: Vec<usize>,
    own: Parcel,
    /// A halo's own cells pass through here, since one copy cannot read and write the same buffer.
    own_packed: Buffer<u8>,
    window: Option<Window>,
    transport: Option<Transport>,

    phase: Phase,
    /// The caller's reason to refuse the next exchange.
    pub(crate) objection: Option<Error>,
    /// The first failure since the ranks agreed to go ahead. The messages still flow, so that no peer waits.
    fault: Option<Error>,
    /// The legs that are still to be sent, each with the end of its packing.
    unsent: VecDeque<(usize, Event)>,
    requests: Requests<Arrival>,
    /// These have an entry for each leg. MPI holds the addresses of the notices.
    notices_out: Vec<Notice>,
    notices_in: Vec<Notice>,
    parts_to_come: Vec<usize>,

    /// It comes last: the window must be closed before this goes.
    common: Arc<Common>,
}

impl Engine {
    /// Collective. All memory that an exchange needs is allocated here.
    pub(crate) fn new(
        common: &Arc<Common>,
        schedule: &Schedule,
        element: usize,
        is_in_place: bool,
        options: &PlanOptions,
    ) -> Result<Self> {
        let (all, device) = (&common.comm, common.stream.device());
        let prepare = || {
            let sent = schedule.sends.iter().map(Message::len).fold(0, usize::saturating_add);
            let len = schedule.input_len.max(schedule.output_len).max(sent);
            require!(
                len.saturating_mul(element) <= MOST_BYTES,
                "the size of {len} elements of {element} bytes overflows"
            );
            let copies = Copies::new(schedule, element, common.near(options.share_among))?;
            let (main, side, clock) = (device.stream()?, device.stream()?, device.stream()?);
            let own_packed = side.alloc(if is_in_place { copies.own.bytes } else { 0 })?;
            Ok((copies, own_packed, main, side, clock))
        };
        let (Copies { mut sends, mut receives, own }, own_packed, main, side, clock) = all.agree(prepare())?;
        let window = open_window(common, &mut sends, &mut receives);
        let transport = Transport::new(common, options, &mut sends, &mut receives)?;
        let mut by_peer: BTreeMap<_, _> = receives.iter().map(|leg| leg.peer).zip(0..).collect();
        let answers = sends.iter().map(|leg| by_peer.remove(&leg.peer)).collect();
        Ok(Self {
            // SAFETY: the communicator is live.
            comm: all.agree(unsafe { Comm::duplicate(all.raw()) })?,
            main,
            side,
            clock: Arc::new(clock),
            bytes: [schedule.input_len * element, schedule.output_len * element],
            own,
            own_packed,
            window,
            transport,
            phase: Phase::Done(Ok(())),
            objection: None,
            fault: None,
            unsent: VecDeque::new(),
            requests: Requests::new(),
            notices_out: vec![[0; 2]; sends.len()],
            notices_in: vec![[0; 2]; receives.len()],
            parts_to_come: vec![0; receives.len()],
            sends,
            receives,
            answers,
            one_way: by_peer.into_values().collect(),
            common: Arc::clone(common),
        })
    }

    pub(crate) fn route(&self) -> Option<Route> {
        self.transport.as_ref().map(Transport::route)
    }

    pub(crate) fn shares_memory(&self) -> bool {
        self.window.is_some()
    }
}

/// Collective. Where the ranks cannot map each other's memory, all legs are left to the transport.
fn open_window(common: &Common, sends: &mut [Leg], receives: &mut [Leg]) -> Option<Window> {
    let bytes = Leg::lay_out(sends.iter_mut().filter(|leg| leg.is_near), ALIGNMENT);
    let peers: Vec<usize> = receives.iter().filter(|leg| leg.is_near).map(|leg| leg.peer).collect();
    let is_wanted = common.comm.greatest(&[bytes])[0] > 0;
    let window = is_wanted
        .then(|| common.windows.write().open(&common.comm, &common.stream, bytes, &peers).ok())
        .flatten();
    if window.is_none() {
        sends.iter_mut().chain(receives).for_each(|leg| leg.is_near = false);
    }
    window
}

impl Drop for Engine {
    fn drop(&mut self) {
        // NCCL's communicator may be destroyed next. A device that cannot be waited for runs nothing more.
        _ = self.main.synchronize();
    }
}
