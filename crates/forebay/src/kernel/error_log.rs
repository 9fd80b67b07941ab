//! Errors that kernels report. The preludes have the device's side, and the layout.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use forebay_hal::{Parameters, Passing};
use parking_lot::Mutex;

use super::arguments::pass_memory;
use super::host_arguments::Lent;
use super::{Arguments, HostArguments};
use crate::foreign::UseList;
use crate::{Address, Buffer, Error, Result, Stream, Uses};

const MOST_ENTRIES: usize = 1 << 20;
const ENTRIES_IN_MESSAGE: usize = 4;

/// One call of `fb_report` or [`Reporter::report`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct KernelError {
    /// What went wrong, in the kernel's own numbering.
    pub code: u32,
    /// Its details.
    pub values: [u32; 3],
}

/// What [`Error::Reported`] holds.
#[derive(Clone, Debug, Default, thiserror::Error)]
#[non_exhaustive]
pub struct KernelErrors {
    /// As many as the log had room for, in no order.
    pub entries: Vec<KernelError>,
    /// How many more there were.
    pub overflow: u64,
}

/// A list that kernels append errors to. Any number can have it as `&` at once, on any streams.
pub struct ErrorLog {
    /// The header, and then the entries.
    on_device: Buffer<[u32; 4]>,
    fetched: Buffer<[u32; 4]>,
    on_host: Reporter,
}

/// A host kernel's end of an [`ErrorLog`].
#[derive(Clone)]
pub struct Reporter {
    errors: Arc<Mutex<KernelErrors>>,
    capacity: usize,
}

impl Reporter {
    /// Appends an error, or counts it if the log is full.
    pub fn report(&self, code: u32, values: [u32; 3]) {
        let mut errors = self.errors.lock();
        if errors.entries.len() < self.capacity {
            errors.entries.push(KernelError { code, values });
        } else {
            errors.overflow += 1;
        }
    }
}

impl ErrorLog {
    /// An empty log with room for `capacity` errors, at most 2²⁰.
    pub fn new(stream: &Stream, capacity: usize) -> Result<Self> {
        const OPERATION: &str = "create an error log";
        stream.permit_now(OPERATION)?;
        if capacity > MOST_ENTRIES {
            return Err(Error::invalid(OPERATION, format!("it has room for at most {MOST_ENTRIES} errors")));
        }
        let mut on_device = stream.device().pool().alloc(stream, 1 + capacity)?;
        stream.upload_into(&mut on_device.slice_mut(..1)?, &[[0, 0, capacity as u32, 0]])?;
        let fetched = stream.device().pinned_pool().alloc(stream, 1 + capacity)?;
        Ok(Self { on_device, fetched, on_host: Reporter { errors: Arc::default(), capacity } })
    }

    /// Waits for the kernels that were given the log, and empties it. Returns [`Error::Reported`] if they
    /// reported anything.
    pub fn check(&mut self, stream: &Stream) -> Result<()> {
        self.fetch(stream).and_then(|()| self.take_fetched())
    }

    /// Queues the first half of [`check`](Self::check).
    pub(crate) fn fetch(&mut self, stream: &Stream) -> Result<()> {
        const OPERATION: &str = "check an error log";
        stream.permit_now(OPERATION)?;
        // Appending counts as reading, so the copy must wait as a write would.
        let appends = stream.dependencies(OPERATION, &[self.on_device.view().span.write()])?;
        stream.device().context.order_after(&stream.timeline, &appends)?;
        stream.copy(&mut self.fetched, &self.on_device)?;
        stream.zero(&mut self.on_device.cast_mut::<u32>()?.slice_mut(..2)?)
    }

    pub(crate) fn take_fetched(&mut self) -> Result<()> {
        // A host kernel's panic fails `as_slice`, and must not cost the entries.
        let fetched = self.fetched.view().span;
        fetched.read().wait_on_host()?;
        // SAFETY: the copy has completed, and the log is borrowed exclusively.
        let rows: &[[u32; 4]] = unsafe { fetched.on_host(false)?.as_ref() };
        let (&[low, high, ..], entries) = rows.split_first().expect("there is a header");
        let count = u64::from(high) << 32 | u64::from(low);
        let kept = &entries[..count.min(entries.len() as u64) as usize];
        kept.iter().for_each(|&[code, a, b, c]| self.on_host.report(code, [a, b, c]));
        self.on_host.errors.lock().overflow += count - kept.len() as u64;
        fetched.block.home().map_or(Ok(()), |home| home.context.failure.check())?;
        let errors = std::mem::take(&mut *self.on_host.errors.lock());
        if errors.entries.is_empty() && errors.overflow == 0 {
            Ok(())
        } else {
            Err(Error::Reported(Box::new(errors)))
        }
    }
}

impl<'a> Uses<'a> for &'a ErrorLog {
    type Addresses = Address;

    #[inline]
    fn declare(self, list: &mut UseList<'a>) -> Address {
        self.on_device.declare(list)
    }
}

impl<'a> Arguments<'a> for &'a ErrorLog {
    #[inline]
    fn pass(self, list: &mut UseList<'a>, parameters: &mut Parameters) {
        pass_memory(self, Passing::Log, list, parameters);
    }
}

impl<'a> HostArguments<'a> for &'a ErrorLog {
    type Lent = Reporter;

    fn lend(self, _: usize, list: &mut UseList<'a>) -> Result<Reporter> {
        self.declare(list);
        Ok(self.on_host.clone())
    }
}

impl Lent for Reporter {
    type Part<'p> = &'p Reporter;

    unsafe fn part(&self, _: Range<usize>) -> &Reporter {
        self
    }
}

impl fmt::Display for KernelErrors {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (count, shown) =
            (self.entries.len() as u64 + self.overflow, self.entries.len().min(ENTRIES_IN_MESSAGE));
        write!(f, "kernels reported {count} error{}", if count == 1 { "" } else { "s" })?;
        for (index, KernelError { code, values }) in self.entries[..shown].iter().enumerate() {
            write!(f, "{} code {code} with {values:?}", if index == 0 { ":" } else { "," })?;
        }
        if shown > 0 && count > shown as u64 {
            write!(f, " and {} more", count - shown as u64)
        } else {
            Ok(())
        }
    }
}

impl fmt::Debug for ErrorLog {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "ErrorLog(room for {})", self.on_host.capacity)
    }
}
