//! The one planner: which way a copy travels, from who can address its two ends.

use forebay_hal::cpu::{self, Stores};
use forebay_hal::{Backend, Piece, ShapedCopy, StreamHandle};

use super::place::Place;
use crate::memory::{Home, Use};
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

    pub(super) fn route(&self, to: &Place<'_>, from: &Place<'_>) -> Route {
        match (self.reach(to), self.reach(from)) {
            (Reach::Remote, _) | (_, Reach::Remote) => Route::BetweenDevices,
            (Reach::Device, Reach::Host) => Route::Upload,
            (Reach::Host, Reach::Device) => Route::Download,
            (Reach::Host, _) | (_, Reach::Host) => Route::OnHost,
            _ => Route::OnDevice,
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
        // SAFETY: the caller's promise; each route orders its accesses.
        unsafe {
            match (self.route(&to, &from), to.used, from.used) {
                (Route::OnDevice, Some(written), Some(read)) => {
                    // A driver's copy between two host addresses blocks the host; a kernel does not.
                    let is_dma = self.reach(&to) == Reach::Device || self.reach(&from) == Reach::Device;
                    self.enqueue("copy", copy.bytes(), &[written, read], |backend| {
                        if is_dma {
                            queue_copy(backend, self.handle, copy)
                        } else {
                            backend.copy_shaped(self.handle, copy)
                        }
                    })
                }
                (Route::Upload, Some(written), _) => {
                    self.wait_on_host(&[&from]).and_then(|()| self.upload_staged(written, copy))
                }
                (Route::Download, _, Some(read)) => {
                    self.wait_on_host(&[&to]).and_then(|()| self.download_staged(read, copy))
                }
                (Route::BetweenDevices, ..) => self.transfer_between_devices(to, from, copy),
                _ => self
                    .wait_on_host(&[&to, &from])
                    .map(|()| cpu::copy(copy, Stores::for_result(copy.bytes()))),
            }
        }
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
    /// As [`Backend::copy_with_peer`], but for the order of `own`.
    unsafe fn copy_with_peer(&self, own: Use<'_>, peer: &Home, piece: Piece, is_pull: bool) -> Result<bool> {
        let mut is_linked = false;
        self.enqueue("copy to or from a peer", piece.bytes, &[own], |backend| {
            // SAFETY: the caller's promise.
            is_linked = unsafe {
                backend.copy_with_peer(self.handle, &**peer.timeline.driver.backend, piece, is_pull)
            }?;
            Ok(())
        })?;
        if is_linked {
            self.timeline.synchronize(self.handle).or_else(|_| self.device().context.synchronize_device())?;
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

/// Uses a copy engine where it can, which leaves the multiprocessors free.
///
/// # Safety
/// As [`Backend::copy_shaped`].
pub(super) unsafe fn queue_copy(
    backend: &dyn Backend,
    stream: StreamHandle,
    copy: &ShapedCopy,
) -> forebay_hal::Result<()> {
    // SAFETY: the caller's promise.
    unsafe {
        match copy.as_flat() {
            Some(Piece { to, from, bytes }) => backend.copy(stream, to, from, bytes),
            None => backend.copy_shaped(stream, copy),
        }
    }
}
