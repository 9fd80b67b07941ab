//! A schedule's pieces as the transfer planner takes them.

use std::ops::Range;

use forebay::{Layout, Stream, View, ViewMut};

use crate::geometry::{Message, Piece, Place};
use crate::{Result, Schedule};

/// The caller's buffers, as bytes.
pub(crate) enum Ends<'a> {
    Apart { input: View<'a, u8>, output: ViewMut<'a, u8> },
    InPlace(ViewMut<'a, u8>),
}

impl Ends<'_> {
    pub(super) fn input(&self) -> View<'_, u8> {
        match self {
            Self::Apart { input, .. } => *input,
            Self::InPlace(field) => field.view(),
        }
    }

    pub(super) fn output(&mut self) -> ViewMut<'_, u8> {
        let (Self::Apart { output, .. } | Self::InPlace(output)) = self;
        output.view_mut()
    }
}

/// A box of bytes. A copy declares only its hull, so that it waits for no work on the rest of the buffer.
struct Strided {
    hull: Range<usize>,
    layout: Layout,
}

impl Strided {
    fn new(extents: &[usize], place: &Place, element: usize) -> Result<Self> {
        let reach: usize = extents.iter().zip(&place.strides).map(|(len, stride)| (len - 1) * stride).sum();
        let strides: Vec<usize> =
            place.strides.iter().map(|stride| stride.saturating_mul(element)).chain([1]).collect();
        Ok(Self {
            hull: place.offset.saturating_mul(element)..(place.offset + reach + 1).saturating_mul(element),
            layout: Layout::strided(&[extents, &[element]].concat(), &strides)?,
        })
    }
}

/// Where a piece is on its way.
#[derive(Clone, Copy)]
pub(super) enum Stage {
    Input,
    Packed,
    Output,
}

/// Pieces that travel together, each at its three stages.
pub(super) struct Parcel {
    pieces: Vec<[Strided; 3]>,
    pub(super) bytes: usize,
}

impl Parcel {
    pub(super) fn new(pieces: &[Piece], element: usize) -> Result<Self> {
        let mut len = 0;
        let stages = |piece: &Piece| {
            let packed = piece.packed_at(len);
            len += piece.len();
            let at = |place| Strided::new(&piece.extents, place, element);
            Ok([at(&piece.from)?, at(&packed)?, at(&piece.to)?])
        };
        Ok(Self { pieces: pieces.iter().map(stages).collect::<Result<_>>()?, bytes: len * element })
    }

    pub(super) fn copy(
        &self,
        stream: &Stream,
        (mut destination, to): (ViewMut<'_, u8>, Stage),
        (source, from): (View<'_, u8>, Stage),
    ) -> Result<()> {
        self.pieces.iter().try_for_each(|stages| {
            let (to, from) = (&stages[to as usize], &stages[from as usize]);
            let written = destination.view_mut().slice_mut(to.hull.clone())?;
            Ok(stream.copy_shaped::<u8, u8>(
                written,
                &to.layout,
                source.slice(from.hull.clone())?,
                &from.layout,
            )?)
        })
    }
}

/// A message to or from one peer.
pub(super) struct Leg {
    pub(super) peer: usize,
    pub(super) parcel: Parcel,
    /// Whether it goes through shared memory, and not the transport.
    pub(super) is_near: bool,
    /// Where it lies packed: in the sender's window if it is near, and otherwise in this rank's staging.
    pub(super) offset: usize,
}

impl Leg {
    /// Lays the legs end to end, each at a multiple of `alignment`, and returns the bytes that they take.
    pub(super) fn lay_out<'a>(legs: impl Iterator<Item = &'a mut Leg>, alignment: usize) -> usize {
        legs.fold(0, |end, leg| {
            leg.offset = end;
            end.saturating_add(leg.parcel.bytes.next_multiple_of(alignment))
        })
    }
}

/// Every copy of one rank's exchange. It is public only so that planning can be measured without launching the ranks.
pub struct Copies {
    pub(super) sends: Vec<Leg>,
    pub(super) receives: Vec<Leg>,
    pub(super) own: Parcel,
}

impl Copies {
    /// For elements of `element` bytes. `near` lists, in order, the peers that share memory with this rank.
    pub fn new(schedule: &Schedule, element: usize, near: &[usize]) -> Result<Self> {
        let leg = |&Message { peer, ref pieces }: &Message| {
            let is_near = near.binary_search(&peer).is_ok();
            Ok(Leg { peer, parcel: Parcel::new(pieces, element)?, is_near, offset: 0 })
        };
        let legs = |messages: &[Message]| messages.iter().map(leg).collect::<Result<Vec<_>>>();
        Ok(Self {
            sends: legs(&schedule.sends)?,
            receives: legs(&schedule.receives)?,
            own: Parcel::new(&schedule.own, element)?,
        })
    }
}
