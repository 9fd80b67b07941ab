//! The one planner: which way a copy travels, from who can address its two ends.

use forebay_hal::cpu::{self, Stores};
use forebay_hal::{Piece, ShapedCopy};

use super::place::Place;
use crate::memory::{Home, Use};
use crate::monitor::Label;
use crate::{Device, Error, MemoryKind, Result, Stream};

/// How much of a copy between unlinked devices is on the host at a time.
const MOST_BOUNCED: u64 = 32 << 20;

/// How a stream can get at a place.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Reach {
    /// Its device can address it.
    Device,
    /// Its device can, and so can the host without moving any page.
    Both,
    /// Only the host can.
    Host,
    /// Neither can: it is in another device's memory.
    Remote,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Route {
    /// Queued on the device, which addresses both ends.
    OnDevice,
    /// Done now, by the host's threads.
    OnHost,
    Upload,
    Download,
    BetweenDevices,
}

fn home<'a>(place: &'a Place<'_>) -> Option<&'a Home> {
    place.used.as_ref()?.span.block.home()
}

/// What timers call a copy.
pub(super) fn direction(to: &Place<'_>, from: &Place<'_>) -> &'static str {
    let is_on_device =
        |place| home(place).is_some_and(|home| matches!(home.kind, MemoryKind::Device | MemoryKind::Managed));
    match (is_on_device(to), is_on_device(from)) {
        (true, true) => "copy",
        (true, false) => "upload",
        (false, true) => "download",
        (false, false) => "copy on the host",
    }
}

impl Stream {
    fn reach(&self, place: &Place<'_>) -> Reach {
        let Some(home) = home(place) else { return Reach::Host };
        match home.kind {
            _ if !std::ptr::eq(&*home.timeline.driver, self.driver()) => {
                if home.is_on_host() {
                    Reach::Host
                } else {
                    Reach::Remote
                }
            }
            _ if self.driver().properties.shares_host_memory => Reach::Both,
            MemoryKind::Pinned => Reach::Both,
            MemoryKind::Pageable => Reach::Host,
            MemoryKind::Device | MemoryKind::Managed => Reach::Device,
        }
    }

    pub(super) fn route(&self, to: &Place<'_>, from: &Place<'_>) -> Result<Route> {
        let is_captured = self.lane.is_some();
        Ok(match (self.reach(to), self.reach(from)) {
            (Reach::Device | Reach::Both, Reach::Device | Reach::Both) => Route::OnDevice,
            // The graph keeps a copy of the slice.
            (Reach::Device | Reach::Both, _) if is_captured && from.used.is_none() => Route::Upload,
            _ if is_captured => {
                let reason = "the device cannot address one end; use a pinned buffer";
                return Err(Error::NotCapturable { operation: "copy", reason });
            }
            (Reach::Remote, _) | (_, Reach::Remote) => Route::BetweenDevices,
            (Reach::Device, Reach::Host) => Route::Upload,
            (Reach::Host, Reach::Device) => Route::Download,
            _ => Route::OnHost,
        })
    }

    /// Fails if the host has been given what a failed host kernel may have written.
    pub(super) fn check_received(&self, route: Route) -> Result<()> {
        if matches!(route, Route::OnDevice | Route::Upload) {
            Ok(())
        } else {
            self.device().context.failure.check()
        }
    }

    /// Blocks until the host may use `places`, as if it were this stream's next operation.
    pub(super) fn wait_on_host(&self, places: &[&Place<'_>]) -> Result<()> {
        let mut uses = places.iter().filter_map(|place| place.used).peekable();
        if uses.peek().is_some() && self.timeline.is_exposed() {
            self.drain()?;
        }
        uses.try_for_each(|used| used.wait_on_host())
    }

    /// Makes a copy, or queues it if the device can make it alone.
    ///
    /// # Safety
    /// `copy` reads only bytes of `from` and writes only bytes of `to`, each once, and none that it reads.
    /// Its units are aligned if they convert.
    pub(super) unsafe fn transfer(&self, to: Place<'_>, from: Place<'_>, copy: &ShapedCopy) -> Result<()> {
        self.driver().permit("copy")?;
        let (route, label) = (self.route(&to, &from)?, Label::transfer(direction(&to, &from), copy.bytes()));
        // SAFETY: the caller's promise; each route orders its accesses.
        unsafe {
            match (route, to.used, from.used) {
                (Route::OnDevice, Some(written), Some(read)) => {
                    // A driver's copy between two host addresses blocks the host; a kernel does not.
                    let may_use_engine =
                        self.reach(&to) == Reach::Device || self.reach(&from) == Reach::Device;
                    let uses = [written, read];
                    let _ordered = self.order(label, &uses)?;
                    self.queue_copy(label, copy, may_use_engine)
                }
                (Route::Upload, Some(written), _) => {
                    self.wait_on_host(&[&from]).and_then(|()| self.upload_staged(label, written, copy))
                }
                (Route::Download, _, Some(read)) => {
                    self.wait_on_host(&[&to]).and_then(|()| self.download_staged(label, read, copy))
                }
                (Route::BetweenDevices, ..) => self.transfer_between_devices(to, from, copy),
                _ => self.wait_on_host(&[&to, &from]).map(|()| {
                    self.driver().time_on_host(label, || cpu::copy(copy, Stores::for_result(copy.bytes())));
                }),
            }?;
        }
        self.check_received(route)
    }

    /// A copy engine takes only flat copies, and leaves the multiprocessors free.
    ///
    /// # Safety
    /// As [`Backend::copy_shaped`](forebay_hal::Backend::copy_shaped).
    pub(super) unsafe fn queue_copy(
        &self,
        label: Label<'_>,
        copy: &ShapedCopy,
        may_use_engine: bool,
    ) -> Result<()> {
        if let Some(Piece { to, from, bytes }) = copy.as_flat().filter(|_| may_use_engine) {
            // SAFETY: the caller's promise.
            return self
                .queue(label, move |backend, stream| unsafe { backend.copy(stream, to, from, bytes) });
        }
        let copy = copy.clone();
        // SAFETY: the caller's promise.
        self.queue(label, move |backend, stream| unsafe { backend.copy_shaped(stream, &copy) })
    }

    /// Another device's timelines cannot hold this one's stamps, so the copy has finished on return.
    ///
    /// # Safety
    /// As [`transfer`](Self::transfer).
    unsafe fn transfer_between_devices(
        &self,
        to: Place<'_>,
        from: Place<'_>,
        copy: &ShapedCopy,
    ) -> Result<()> {
        let direct = match (copy.as_flat(), self.reach(&to), self.reach(&from)) {
            (Some(piece), Reach::Device, _) => {
                to.used.zip(home(&from)).map(|(own, peer)| (piece, own, &from, peer, true))
            }
            (Some(piece), _, Reach::Device) => {
                from.used.zip(home(&to)).map(|(own, peer)| (piece, own, &to, peer, false))
            }
            _ => None,
        };
        if let Some((piece, own, remote, peer, is_pull)) = direct {
            self.wait_on_host(&[remote])?;
            // SAFETY: the caller's promise; the remote end is idle, and stays borrowed until the wait.
            if unsafe { self.copy_with_peer(own, peer, piece, is_pull) }? {
                return Ok(());
            }
        }
        let owners_stream = |place: &Place<'_>| {
            let remote = home(place).filter(|_| self.reach(place) == Reach::Remote);
            remote.map(|home| Device::over(home.context.clone()).stream()).transpose()
        };
        let (writer, reader) = (owners_stream(&to)?, owners_stream(&from)?);
        let mut bounce = Vec::<u128>::new();
        bounce
            .try_reserve_exact(copy.bytes().min(MOST_BOUNCED).div_ceil(16) as usize)
            .map_err(|error| Error::invalid("copy", error))?;
        let middle = Place::on_host(bounce.as_mut_ptr());
        copy.parts(MOST_BOUNCED).try_for_each(|part| {
            let (first, second) = part.through(middle.address);
            // SAFETY: the caller's promise; each leg is finished with the bounce buffer on return.
            unsafe {
                reader.as_ref().unwrap_or(self).transfer(middle, from, &first)?;
                writer.as_ref().unwrap_or(self).transfer(to, middle, &second)
            }
        })
    }

    /// Returns `false` if the devices have no direct link.
    ///
    /// # Safety
    /// As [`Backend::copy_with_peer`](forebay_hal::Backend::copy_with_peer), but for the order of `own`.
    unsafe fn copy_with_peer(&self, own: Use<'_>, peer: &Home, piece: Piece, is_pull: bool) -> Result<bool> {
        let (label, uses) = (Label::transfer("copy with a peer", piece.bytes), [own]);
        let ordered = self.order(label, &uses)?;
        // SAFETY: the stream is live.
        unsafe { self.driver().watch_stream(self.handle) }?;
        // SAFETY: the caller's promise.
        let is_linked = self.driver().call(label, |backend| unsafe {
            backend.copy_with_peer(self.handle, &**peer.timeline.driver.backend, piece, is_pull)
        })?;
        drop(ordered);
        if is_linked
            && let Err(error) = self.timeline.synchronize(self.handle)
            && self.device().context.synchronize_device().is_err()
        {
            // Unless a fault has ended the copy, it may still run, and the peer has no stamp for it.
            if !matches!(error, Error::Faulted { .. }) {
                peer.timeline.driver.poison(error.clone());
            }
            return Err(error);
        }
        Ok(is_linked)
    }

    /// A contiguous copy of `bytes`, which may be zero.
    ///
    /// # Safety
    /// Both places have that many bytes, and they are disjoint.
    pub(super) unsafe fn transfer_flat(&self, to: Place<'_>, from: Place<'_>, bytes: u64) -> Result<()> {
        if bytes == 0 {
            return Ok(());
        }
        let piece = Piece { to: to.address, from: from.address, bytes };
        // SAFETY: the caller's promise.
        unsafe { self.transfer(to, from, &ShapedCopy::flat(piece)) }
    }
}
