//! The same elements on the host and on the device.

use std::fmt;
use std::ops::{Range, RangeBounds};

use crate::{Batch, Buffer, Error, Location, Pod, Result, Stream, View, ViewMut};

/// Which way [`Stream::refresh`] moves a [`Mirror`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// To the device.
    Input,
    /// To the host.
    Output,
    /// Both ways.
    Both,
}

/// The memory of one side of a [`Mirror`]. A [`Buffer`] and a [`ViewMut`] convert to it.
#[derive(Debug)]
pub enum MirrorSide<'a, T: Pod> {
    /// The mirror's own.
    Owned(Buffer<T>),
    /// Borrowed, as from an arena.
    Borrowed(ViewMut<'a, T>),
}

impl<T: Pod> From<Buffer<T>> for MirrorSide<'_, T> {
    fn from(buffer: Buffer<T>) -> Self {
        Self::Owned(buffer)
    }
}

impl<'a, T: Pod> From<ViewMut<'a, T>> for MirrorSide<'a, T> {
    fn from(view: ViewMut<'a, T>) -> Self {
        Self::Borrowed(view)
    }
}

impl<T: Pod> MirrorSide<'_, T> {
    fn view_mut(&mut self) -> ViewMut<'_, T> {
        match self {
            Self::Owned(buffer) => buffer.view_mut(),
            Self::Borrowed(view) => view.view_mut(),
        }
    }
}

/// A pair of buffers that knows which side is stale, and moves only the elements that are.
///
/// Each accessor queues that move if it must, and returns a view. The host's view is a slice away, and kernels
/// and copies take either. The host's side is allocated on first use, and not at all if the host can address the
/// device's.
///
/// ```
/// use forebay::{Location::{Device, Host}, Mirror, Role};
/// let stream = forebay::Device::best()?.stream()?;
/// let mut values = Mirror::<u32>::new(&stream, Role::Both, 4)?;
/// values.overwrite(&stream, Host)?.into_mut_slice()?.copy_from_slice(&[1, 2, 3, 4]);
/// stream.fill(&mut values.update(&stream, Device, 2..)?, 9)?;
/// assert_eq!(values.read(&stream, Host)?.as_slice()?, [1, 2, 9, 9]);
/// # Ok::<(), forebay::Error>(())
/// ```
pub struct Mirror<'a, T: Pod> {
    role: Role,
    len: usize,
    device: MirrorSide<'a, T>,
    host: Option<MirrorSide<'a, T>>,
    /// Whether the device's side serves the host too.
    is_single: bool,
    stale: Option<(Location, Range<usize>)>,
}

const OPERATION: &str = "use a mirror";

impl<'a, T: Pod> Mirror<'a, T> {
    /// Allocates `len` elements of arbitrary value from the stream's pool.
    pub fn new(stream: &Stream, role: Role, len: usize) -> Result<Self> {
        Ok(Self { stale: None, ..Self::over(role, stream.alloc(len)?) })
    }

    /// A mirror of memory on the device, which holds the present values.
    pub fn over(role: Role, device: impl Into<MirrorSide<'a, T>>) -> Self {
        let mut device = device.into();
        let (len, span) = (device.view_mut().len(), device.view_mut().span());
        let is_single = span.on_host::<T>(false).is_ok();
        Self {
            role,
            len,
            device,
            host: None,
            is_single,
            stale: (!is_single).then_some((Location::Host, 0..len)),
        }
    }

    /// A mirror of two buffers of your own, of which `fresh` holds the present values. Results go straight
    /// into `host` if it is pinned or [registered](Stream::register).
    pub fn pair(
        role: Role,
        host: impl Into<MirrorSide<'a, T>>,
        device: impl Into<MirrorSide<'a, T>>,
        fresh: Location,
    ) -> Result<Self> {
        let (mut host, mut device) = (host.into(), device.into());
        let len = host.view_mut().span().on_host::<T>(true)?.len();
        if len != device.view_mut().len() {
            return Err(Error::invalid(
                OPERATION,
                format!("its sides have {len} and {} elements", device.view_mut().len()),
            ));
        }
        Ok(Self {
            role,
            len,
            device,
            host: Some(host),
            is_single: false,
            stale: Some((other(fresh), 0..len)),
        })
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether there are no elements.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The side that is behind, and the elements that the next move copies to it.
    pub fn stale(&self) -> Option<(Location, Range<usize>)> {
        self.stale.clone()
    }

    /// The present values, to read.
    pub fn read(&mut self, stream: &Stream, at: Location) -> Result<View<'_, T>> {
        self.make_fresh(stream, at)?;
        Ok(View::new(self.side(at).span()))
    }

    /// The present values of some elements, to change. The other side becomes stale there.
    pub fn update(
        &mut self,
        stream: &Stream,
        at: Location,
        range: impl RangeBounds<usize>,
    ) -> Result<ViewMut<'_, T>> {
        let whole = self.device.view_mut();
        let part = whole.view().slice(range)?;
        let start = (part.span.offset - whole.span().offset) as usize / size_of::<T>();
        let changed = start..start + part.len();
        self.make_fresh(stream, at)?;
        self.note_changed(at, changed.clone());
        self.side(at).slice_mut(changed)
    }

    /// All elements, to set. Nothing is moved first, so their values are arbitrary.
    pub fn overwrite(&mut self, stream: &Stream, at: Location) -> Result<ViewMut<'_, T>> {
        self.prepare(stream, at)?;
        self.note_changed(at, 0..self.len);
        Ok(self.side(at))
    }

    fn note_changed(&mut self, at: Location, changed: Range<usize>) {
        if !self.is_single && !changed.is_empty() {
            let earlier = self.stale.take().map_or(changed.clone(), |(_, earlier)| earlier);
            self.stale = Some((other(at), earlier.start.min(changed.start)..earlier.end.max(changed.end)));
        }
    }

    fn prepare(&mut self, stream: &Stream, at: Location) -> Result<()> {
        // A replay would repeat a move without the mirror's knowing.
        stream.permit_now(OPERATION)?;
        if at == Location::Host && !self.is_single && self.host.is_none() {
            self.host = Some(stream.device().pinned_pool().alloc(stream, self.len)?.into());
        }
        Ok(())
    }

    fn side(&mut self, at: Location) -> ViewMut<'_, T> {
        self.host.as_mut().filter(|_| at == Location::Host).unwrap_or(&mut self.device).view_mut()
    }

    /// The destination and source of the move that makes `at` fresh.
    fn stale_ends(&mut self, stream: &Stream, at: Location) -> Result<Option<[ViewMut<'_, T>; 2]>> {
        self.prepare(stream, at)?;
        let (Some(host), Some((_, stale))) =
            (&mut self.host, self.stale.clone().filter(|stale| stale.0 == at))
        else {
            return Ok(None);
        };
        let (host, device) =
            (host.view_mut().slice_mut(stale.clone())?, self.device.view_mut().slice_mut(stale)?);
        Ok(Some(if at == Location::Host { [host, device] } else { [device, host] }))
    }

    fn make_fresh(&mut self, stream: &Stream, at: Location) -> Result<()> {
        if let Some([mut to, from]) = self.stale_ends(stream, at)? {
            stream.copy(&mut to, &from)?;
            self.stale = None;
        }
        Ok(())
    }
}

fn other(side: Location) -> Location {
    if side == Location::Host { Location::Device } else { Location::Host }
}

/// A [`Mirror`] of any element type, for [`Stream::refresh`].
pub trait AnyMirror {
    /// Returns whether it added a move.
    #[doc(hidden)]
    fn add_move<'b>(&'b mut self, stream: &Stream, to: Location, batch: &mut Batch<'b>) -> Result<bool>;

    #[doc(hidden)]
    fn note_moved(&mut self);
}

impl<T: Pod> AnyMirror for Mirror<'_, T> {
    fn add_move<'b>(&'b mut self, stream: &Stream, to: Location, batch: &mut Batch<'b>) -> Result<bool> {
        if self.role == if to == Location::Host { Role::Input } else { Role::Output } {
            return Ok(false);
        }
        let Some([to, from]) = self.stale_ends(stream, to)? else { return Ok(false) };
        batch.add(to, View::new(from.span())).map(|()| true)
    }

    fn note_moved(&mut self) {
        self.stale = None;
    }
}

impl Stream {
    /// Brings the side `to` of all `mirrors` up to date with one batch. Their [`Role`]s pick which take part.
    pub fn refresh(&self, to: Location, mirrors: &mut [&mut dyn AnyMirror]) -> Result<()> {
        let mut batch = Batch::with_capacity(mirrors.len());
        let moves = mirrors
            .iter_mut()
            .map(|mirror| mirror.add_move(self, to, &mut batch))
            .collect::<Result<Vec<_>>>()?;
        self.copy_batch(batch)?;
        mirrors.iter_mut().zip(moves).filter(|(_, moves)| *moves).for_each(|(mirror, _)| mirror.note_moved());
        Ok(())
    }
}

impl<T: Pod> fmt::Debug for Mirror<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "Mirror<{}>({}, {:?}, stale: {:?})",
            std::any::type_name::<T>(),
            self.len,
            self.role,
            self.stale
        )
    }
}
