use std::cell::{Cell, RefCell};
use std::fmt::{self, Display};

use super::evidence::keep;
use crate::{AsView, AsViewMut, Buffer, Dump, ErrorLog, Pod, Result, Scope, Stream, ViewMut};

/// One batch of a [`Pipeline`](crate::Pipeline), while its work is being queued.
///
/// It is also the batch's [`Scope`], whose [`stream`](Scope::stream) is the one to compute on.
pub struct Job<'a> {
    pub(super) scope: &'a Scope<'a>,
    pub(super) upload: &'a Stream,
    pub(crate) download: &'a Stream,
    pub(super) log: &'a ErrorLog,
    pub(super) uses_log: &'a Cell<bool>,
    /// Present if a failure is to be dumped.
    pub(super) dump: Option<&'a RefCell<Dump>>,
    pub(super) index: u64,
}

impl<'a> std::ops::Deref for Job<'a> {
    type Target = Scope<'a>;

    fn deref(&self) -> &Scope<'a> {
        self.scope
    }
}

impl Job<'_> {
    /// How many batches came before it.
    pub fn index(&self) -> u64 {
        self.index
    }

    /// Uploads `elements`, beside earlier batches' work. It returns once they have been read.
    /// With [`dumps`](crate::PipelineOptions::dumps), each input of a batch needs a name of its own.
    pub fn input<T: Pod>(&self, name: &'static str, elements: &[T]) -> Result<ViewMut<'_, T>> {
        let kept =
            self.dump.map(|dump| keep(self.upload, name, elements, &mut dump.borrow_mut())).transpose()?;
        let mut input = self.scope.alloc_for_transfer(self.upload, name, elements.len())?;
        match kept {
            Some(kept) => self.upload.copy(&mut input.view_mut().cast_mut()?, &*kept)?,
            None => self.upload.upload_into(&mut input, elements)?,
        }
        Ok(input)
    }

    /// As [`input`](Self::input), from a buffer. A pinned one costs the host no copy, and is not dumped.
    pub fn input_from<T: Pod>(
        &self,
        name: &'static str,
        source: &impl AsView<Element = T>,
    ) -> Result<ViewMut<'_, T>> {
        let mut input = self.scope.alloc_for_transfer(self.upload, name, source.view().len())?;
        self.upload.copy(&mut input, source).map(|()| input)
    }

    /// Allocates a buffer that later batches stay clear of, so that its download does not hold them up.
    pub fn output<T: Pod>(&self, name: &'static str, len: usize) -> Result<ViewMut<'_, T>> {
        self.scope.alloc_for_transfer(self.stream(), name, len)
    }

    /// Queues a download into a new pinned buffer. Return that from the batch, and take its slice then.
    pub fn download<T: Pod>(&self, source: &impl AsView<Element = T>) -> Result<Buffer<T>> {
        let mut result = self.download.device().pinned_pool().alloc(self.download, source.view().len())?;
        self.download_into(&mut result, source).map(|()| result)
    }

    /// Queues a download straight into memory of yours, such as a [registered](Stream::register) buffer. If that
    /// is pageable, this waits for the batch's work instead.
    pub fn download_into<T: Pod>(
        &self,
        destination: &mut impl AsViewMut<Element = T>,
        source: &impl AsView<Element = T>,
    ) -> Result<()> {
        self.download.copy(destination, source)
    }

    /// The batch's own log. Whatever its kernels report there fails it, and no other.
    pub fn error_log(&self) -> &ErrorLog {
        self.uses_log.set(true);
        self.log
    }

    /// Notes a setting, for the dump that is written if the batch fails.
    pub fn setting(&self, key: &str, value: impl Display) -> Result<()> {
        self.dump.map_or(Ok(()), |dump| dump.borrow_mut().set(key, value))
    }
}

impl fmt::Debug for Job<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Job({})", self.index)
    }
}
