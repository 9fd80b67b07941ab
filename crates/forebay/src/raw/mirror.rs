//! A mirror whose sides are raw allocations.

use std::ops::Range;
use std::sync::Arc;

use super::{Memory, allocate, bad_address, index};
use crate::driver::log_failure;
use crate::order::Timeline;
use crate::{Address, AnyMirror, Error, Location, Result, Role, Stream, View, ViewMut};

const OPERATION: &str = "mirror";

/// As [`crate::Mirror`], with addresses for views. One on the device may be used in the order of the stream that
/// asked for it, and one on the host at once, both until the mirror's next call.
pub struct Mirror {
    /// It borrows the sides, and so is dropped first.
    mirror: crate::Mirror<'static, u8>,
    /// The device's, and then the host's if that is another.
    sides: Vec<Memory>,
    owns_sides: bool,
    /// Of the stream that last asked for an address.
    last_user: Option<Arc<Timeline>>,
}

/// # Safety
/// The view is dropped before `side`.
unsafe fn unbounded(side: &Memory) -> ViewMut<'static, u8> {
    // SAFETY: the caller's promise; the block is behind an `Arc`, so it stays in place when `side` moves.
    ViewMut::new(View::new(unsafe { &*std::ptr::from_ref(side) }.span()))
}

impl Mirror {
    /// Allocates `bytes` of arbitrary value from the stream's pool, and from the pinned pool if the host needs its own.
    pub fn new(stream: &Stream, role: Role, bytes: u64) -> Result<Self> {
        stream.permit_now(OPERATION)?;
        let mut new = Self::empty(role);
        new.owns_sides = true;
        for pool in [stream.pool(), stream.device().pinned_pool()] {
            if bytes > 0 && new.sides.first().is_none_or(|device| device.span().on_host::<u8>(false).is_err())
            {
                let address = allocate(pool, stream, bytes)?;
                // SAFETY: the memory is new.
                new.sides.push(unsafe { Memory::at(address, bytes) }?);
            }
        }
        new.over_sides(role, Location::Device)
    }

    /// As [`crate::Mirror::pair`], of two allocations that stay the caller's to free.
    ///
    /// # Safety
    /// The sides are used only through addresses that the mirror gives.
    pub unsafe fn pair(
        role: Role,
        host: Address,
        device: Address,
        bytes: u64,
        fresh: Location,
    ) -> Result<Self> {
        let mut new = Self::empty(role);
        if host.0.abs_diff(device.0) < bytes {
            return Err(Error::invalid(OPERATION, "the sides overlap"));
        }
        for address in [device, host].into_iter().filter(|_| bytes > 0) {
            // SAFETY: the caller's promise.
            let side = unsafe { Memory::at(address, bytes) }?;
            if side.is_in_scope() {
                return Err(bad_address(OPERATION, address, "a mirror would outlive its arena's scope"));
            }
            new.sides.push(side);
        }
        new.over_sides(role, fresh)
    }

    fn empty(role: Role) -> Self {
        let mirror = crate::Mirror::over(role, crate::Buffer::default());
        Self { mirror, sides: Vec::new(), owns_sides: false, last_user: None }
    }

    fn over_sides(mut self, role: Role, fresh: Location) -> Result<Self> {
        // SAFETY: the mirror is dropped before the sides.
        unsafe {
            match &self.sides[..] {
                [device, host] => {
                    self.mirror = crate::Mirror::pair(role, unbounded(host), unbounded(device), fresh)?
                }
                [single] => self.mirror = crate::Mirror::over(role, unbounded(single)),
                _ => {}
            }
        }
        Ok(self)
    }

    /// As [`crate::Mirror::stale`].
    pub fn stale(&self) -> Option<(Location, Range<usize>)> {
        self.mirror.stale()
    }

    /// As [`crate::Mirror::read`].
    pub fn read(&mut self, stream: &Stream, at: Location) -> Result<Address> {
        self.access(stream, at, |mirror| mirror.read(stream, at).map(drop))
    }

    /// As [`crate::Mirror::update`]. The address is that of the whole side.
    pub fn update(&mut self, stream: &Stream, at: Location, changed: Range<usize>) -> Result<Address> {
        self.access(stream, at, |mirror| mirror.update(stream, at, changed).map(drop))
    }

    /// As [`crate::Mirror::overwrite`].
    pub fn overwrite(&mut self, stream: &Stream, at: Location) -> Result<Address> {
        self.access(stream, at, |mirror| mirror.overwrite(stream, at).map(drop))
    }

    /// As [`Stream::refresh`].
    pub fn refresh(stream: &Stream, to: Location, mirrors: &mut [&mut Self]) -> Result<()> {
        mirrors.iter_mut().try_for_each(|mirror| mirror.pass_to(stream))?;
        let mut inner: Vec<&mut dyn AnyMirror> = mirrors.iter_mut().map(|raw| &mut raw.mirror as _).collect();
        stream.refresh(to, &mut inner)
    }

    fn access(
        &mut self,
        stream: &Stream,
        at: Location,
        declare: impl FnOnce(&mut crate::Mirror<'static, u8>) -> Result<()>,
    ) -> Result<Address> {
        self.pass_to(stream)?;
        declare(&mut self.mirror)?;
        let side = if at == Location::Host { self.sides.last_mut() } else { self.sides.first_mut() };
        let Some(side) = side else { return Ok(Address(0)) };
        match at {
            Location::Host => side.span().write().wait_on_host()?,
            Location::Device => {
                stream.foreign(&mut *side, |_, _| ())?;
                side.entry.add_user(OPERATION, stream)?;
                self.last_user = Some(Arc::clone(&stream.timeline));
            }
        }
        Ok(side.address())
    }

    /// Whatever has been queued since the device's side was last given out counts as a use of it.
    fn pass_to(&mut self, stream: &Stream) -> Result<()> {
        stream.permit_now(OPERATION)?;
        if let Some((device, last)) = self.sides.first().zip(self.last_user.take()) {
            device.entry.stamp(&last);
        }
        Ok(())
    }
}

impl Drop for Mirror {
    fn drop(&mut self) {
        for Memory { entry, .. } in
            self.sides.iter().filter(|side| !side.entry.home().timeline.driver.generation.is_parent())
        {
            entry.stamp_users();
            if self.owns_sides {
                log_failure(index::remove(OPERATION, entry));
            }
        }
    }
}
