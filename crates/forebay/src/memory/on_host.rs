//! Buffers as slices, for memory that the host can address.

use std::ptr::NonNull;

use super::{Span, Use};
use crate::{Buffer, Error, Pod, Result, View, ViewMut};

impl Span<'_> {
    /// Its elements, if the host can address them. It does not wait.
    pub(crate) fn on_host<T>(self, may_be_shared: bool) -> Result<NonNull<[T]>> {
        let problem = match self.block.home() {
            Some(home) if !home.is_on_host() => "it is in device memory; download it, or use a mirror",
            Some(home) if home.is_shared && !may_be_shared => {
                "another process can write it; use `as_shared_slice`, or copy it"
            }
            _ => {
                let start = NonNull::new(self.address().0 as *mut T).filter(|_| self.bytes > 0);
                let len = self.bytes as usize / size_of::<T>();
                return Ok(NonNull::slice_from_raw_parts(start.unwrap_or(NonNull::dangling()), len));
            }
        };
        Err(Error::invalid("take a slice of a buffer", problem))
    }
}

/// Waits until the host may make the use, and returns its elements.
fn elements<T>(used: Use<'_>, may_be_shared: bool) -> Result<NonNull<[T]>> {
    let elements = used.span.on_host(may_be_shared)?;
    used.wait_on_host()?;
    used.span.block.home().map_or(Ok(()), |home| home.context.failure.check()).map(|()| elements)
}

impl<'a, T: Pod> View<'a, T> {
    /// Waits for queued writes, and lends the elements to the host. It refuses device memory, unless
    /// that is the host's, and memory that is shared with other processes.
    pub fn as_slice(self) -> Result<&'a [T]> {
        // SAFETY: no write is pending, and none can be queued while the view's borrow lasts.
        elements(self.span.read(), false).map(|elements| unsafe { elements.as_ref() })
    }

    /// As [`as_slice`](Self::as_slice), also for memory that is shared with other processes.
    ///
    /// # Safety
    /// No other process writes these elements while the slice lives.
    pub unsafe fn as_shared_slice(self) -> Result<&'a [T]> {
        // SAFETY: as in `as_slice`, with the caller's promise.
        elements(self.span.read(), true).map(|elements| unsafe { elements.as_ref() })
    }
}

impl<'a, T: Pod> ViewMut<'a, T> {
    /// Waits for all queued uses, and lends the elements to the host. It refuses what
    /// [`View::as_slice`] does.
    pub fn into_mut_slice(self) -> Result<&'a mut [T]> {
        // SAFETY: no use is pending, and none can be queued while the view's exclusive borrow lasts.
        elements(self.span().write(), false).map(|mut elements| unsafe { elements.as_mut() })
    }

    /// As [`into_mut_slice`](Self::into_mut_slice), also for memory that is shared with other processes.
    ///
    /// # Safety
    /// No other process uses these elements while the slice lives.
    pub unsafe fn into_shared_mut_slice(self) -> Result<&'a mut [T]> {
        // SAFETY: as in `into_mut_slice`, with the caller's promise.
        elements(self.span().write(), true).map(|mut elements| unsafe { elements.as_mut() })
    }
}

impl<T: Pod> Buffer<T> {
    /// See [`View::as_slice`].
    pub fn as_slice(&self) -> Result<&[T]> {
        self.view().as_slice()
    }

    /// See [`ViewMut::into_mut_slice`].
    pub fn as_mut_slice(&mut self) -> Result<&mut [T]> {
        self.view_mut().into_mut_slice()
    }
}
