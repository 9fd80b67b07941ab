//! Packing, sending, unpacking and the self copy.

use forebay::{Address, Stream};

use super::copies::{Leg, Stage};
use super::transport::{Carrier, Staging, Transport};
use super::{Arrival, Ends, Engine, Notice};
use crate::error::require;
use crate::link::Nccl;
use crate::{Result, Route};

const HAS_TRANSPORT: &str = "a plan with far legs has a transport";
const HAS_WINDOW: &str = "a plan with near legs has a window";

/// Gives `post` the address and bytes of each MPI message that is this leg's alone, alike on both of its ranks.
fn for_each_message(
    leg: &Leg,
    notice: Address,
    transport: Option<&Transport>,
    staging: fn(&Transport) -> &Staging,
    mut post: impl FnMut((Address, usize)),
) {
    match transport {
        _ if leg.is_near => post((notice, size_of::<Notice>())),
        Some(transport @ Transport { carrier: Carrier::Pairwise { most_bytes }, .. }) => {
            staging(transport).parts(leg, *most_bytes).for_each(post);
        }
        _ => {}
    }
}

impl Engine {
    /// Checks the arguments, and queues the packing. It writes only the plan's own memory.
    pub(super) fn pack(&mut self, stream: &Stream, ends: &mut Ends<'_>) -> Result<()> {
        self.unsent.clear();
        let given = [("input", ends.input().len()), ("output", ends.output().len())];
        for ((buffer, bytes), needed) in given.into_iter().zip(self.bytes) {
            require!(bytes == needed, "the {buffer} has {bytes} bytes, and the plan needs {needed}");
        }
        let (main, input) = (&self.main, ends.input());
        main.follow(stream)?;
        self.side.follow(stream)?;

        let in_pool = self.window.as_ref().and_then(|_| self.common.windows.read().locate(input));
        let readable = match in_pool {
            Some(notice) => Some((notice, main.foreign(&input, |_, _| ()).and_then(|()| main.record())?)),
            None => None,
        };
        let is_on_stream = self.route() == Some(Route::Nccl);
        for (index, leg) in self.sends.iter().enumerate() {
            if let Some((notice, written)) = readable.as_ref().filter(|_| leg.is_near) {
                self.notices_out[index] = *notice;
                self.unsent.insert(
                    self.unsent.partition_point(|&(leg, _)| self.sends[leg].is_near),
                    (index, written.clone()),
                );
                continue;
            }
            let mut window = leg.is_near.then(|| self.window.as_ref().expect(HAS_WINDOW).own.lock());
            let staging = match &mut window {
                Some(window) => &mut **window,
                None => &mut self.transport.as_mut().expect(HAS_TRANSPORT).outgoing.buffer,
            };
            let packed = staging.slice_mut(leg.offset..)?;
            main.step("exchange: pack", || {
                leg.parcel.copy(main, (packed, Stage::Packed), (input, Stage::Input))
            })?;
            self.notices_out[index] = [0, leg.offset as u64];
            if leg.is_near || !is_on_stream {
                self.unsent.push_back((index, main.record()?));
            }
        }
        Ok(())
    }

    pub(super) fn post_receive(&mut self, index: usize) {
        let leg = &self.receives[index];
        self.parts_to_come[index] = 0;
        let receive = |(to, bytes)| {
            self.parts_to_come[index] += 1;
            // SAFETY: the last exchange has drained, and these bytes are next used once the request completes.
            unsafe { self.requests.receive(&self.comm, leg.peer, to, bytes, Arrival::Part(index)) }
        };
        let notice = Address(&raw mut self.notices_in[index] as u64);
        for_each_message(leg, notice, self.transport.as_ref(), |transport| &transport.incoming, receive);
    }

    /// Returns whether all legs have left. It is not called again after that.
    pub(super) fn send_what_is_packed(&mut self) -> bool {
        while let Some((index, packed)) = self.unsent.front() {
            let (index, is_packed) = (*index, packed.is_complete());
            if matches!(is_packed, Ok(false)) {
                return false;
            }
            if is_packed.is_err() {
                // The packing may still be running.
                _ = self.main.synchronize();
            }
            self.note(is_packed.map(drop).map_err(Into::into));
            self.unsent.pop_front();
            let leg = &self.sends[index];
            // SAFETY: the packing has ended, and these bytes are next written in the next exchange.
            let send = |(from, bytes)| unsafe {
                self.requests.send(&self.comm, leg.peer, from, bytes, Arrival::Nothing)
            };
            let notice = Address(&raw const self.notices_out[index] as u64);
            for_each_message(leg, notice, self.transport.as_ref(), |transport| &transport.outgoing, send);
            if let Some(answer) = self.answers[index] {
                self.post_receive(answer);
            }
        }
        if let Some(Transport { carrier: Carrier::AllToAll { unit, sent, received }, outgoing, incoming }) =
            &self.transport
        {
            let sides = [(outgoing.start, sent), (incoming.start, received)];
            // SAFETY: as for the sends and the receives; the tables never change.
            unsafe { self.requests.all_to_all(&self.comm, unit, sides, Arrival::AllFar) };
        }
        true
    }

    pub(super) fn unpack_what_has_come(&mut self, ends: &mut Ends<'_>) {
        for arrival in self.requests.poll() {
            let queued = match arrival {
                Arrival::Part(index) => {
                    self.parts_to_come[index] -= 1;
                    if self.parts_to_come[index] == 0 { self.unpack(index, ends) } else { Ok(()) }
                }
                Arrival::AllFar => self.unpack_all_far(ends),
                Arrival::Nothing => Ok(()),
            };
            self.note(queued);
        }
    }

    fn unpack_all_far(&self, ends: &mut Ends<'_>) -> Result<()> {
        (0..self.receives.len())
            .filter(|&index| !self.receives[index].is_near)
            .try_for_each(|index| self.unpack(index, ends))
    }

    fn unpack(&self, index: usize, ends: &mut Ends<'_>) -> Result<()> {
        let (leg, windows) = (&self.receives[index], self.common.windows.read());
        let (memory, offset, stage) = match self.notices_in[index] {
            _ if !leg.is_near => (
                self.transport.as_ref().expect(HAS_TRANSPORT).incoming.buffer.view(),
                leg.offset,
                Stage::Packed,
            ),
            [0, offset] => {
                (self.window.as_ref().expect(HAS_WINDOW).of_peer(leg.peer)?, offset as usize, Stage::Packed)
            }
            [pool, offset] => (windows.of_pool(pool)?.of_peer(leg.peer)?, offset as usize, Stage::Input),
        };
        let source = (memory.slice(offset..)?, stage);
        self.main
            .step("exchange: unpack", || leg.parcel.copy(&self.main, (ends.output(), Stage::Output), source))
    }

    pub(super) fn copy_own(&mut self, ends: &mut Ends<'_>) -> Result<()> {
        let Self { own, own_packed, side, .. } = self;
        if own.bytes == 0 {
            return Ok(());
        }
        side.step("exchange: self copy", || match ends {
            Ends::Apart { input, output } => {
                own.copy(side, (output.view_mut(), Stage::Output), (*input, Stage::Input))
            }
            Ends::InPlace(field) => {
                own.copy(side, (own_packed.view_mut(), Stage::Packed), (field.view(), Stage::Input))?;
                own.copy(side, (field.view_mut(), Stage::Output), (own_packed.view(), Stage::Packed))
            }
        })
    }

    /// Queues the group, the self copy beside it, and the unpacking behind it.
    pub(super) fn queue_nccl(&mut self, nccl: &Nccl, ends: &mut Ends<'_>) -> Result<()> {
        let Transport { outgoing, incoming, .. } = self.transport.as_mut().expect(HAS_TRANSPORT);
        let (sends, receives) = (outgoing.transfers(&self.sends), incoming.transfers(&self.receives));
        // An event that was recorded later would put the self copy behind the group.
        let forked = self.side.follow(&self.main);
        self.main.step("exchange: transport", || {
            // SAFETY: both buffers are declared, and all ranks have agreed to go ahead.
            self.main.foreign((&outgoing.buffer, &mut incoming.buffer), |stream, _| unsafe {
                nccl.exchange(stream, &sends, &receives)
            })?
        })?;
        forked?;
        self.copy_own(ends)?;
        self.unpack_all_far(ends)
    }
}
