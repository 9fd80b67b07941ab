//! Ghost cells around each rank's box.

use std::ops::Range;

use super::redistribution::require_cover;
use super::tile::{PerAxis, overlap, product};
use super::{Piece, Place, Schedule, Tile};
use crate::Result;
use crate::error::require;

/// The ghost cells on both sides of one axis.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Ghosts {
    /// How many there are on each side. They may reach past the nearest rank.
    pub width: usize,
    /// Whether the axis wraps around. If not, cells beyond the array's edge are left as they are.
    pub is_periodic: bool,
}

impl Schedule {
    /// The part of `rank` in a halo update, given every rank's tile without its ghost cells.
    pub fn halo(shape: &[usize], tiles: &[Tile], ghosts: &[Ghosts], rank: usize) -> Result<Self> {
        require_cover("halo's", shape, tiles.iter().map(std::slice::from_ref), rank)?;
        require!(ghosts.len() == shape.len(), "{} halo widths for the shape {shape:?}", ghosts.len());
        for (axis, (&len, &Ghosts { width, is_periodic })) in shape.iter().zip(ghosts).enumerate() {
            require!(
                !is_periodic || width <= len,
                "a halo of {width} wraps more than once round axis {axis}, of {len}"
            );
        }
        product(
            shape.iter().zip(ghosts).map(|(len, ghosts)| len.saturating_add(ghosts.width.saturating_mul(2))),
        )?;
        let len = if tiles[rank].is_empty() { 0 } else { padded(&tiles[rank], ghosts).len() };
        Ok(Self::new((rank, tiles.len()), (len, len), |sender, receiver| {
            pieces(shape, ghosts, &tiles[sender], &tiles[receiver])
        }))
    }
}

/// The tile with its ghost cells. Here and below, indices are raised by the width, so that none is negative.
fn padded(tile: &Tile, ghosts: &[Ghosts]) -> Tile {
    let ranges =
        tile.ranges().iter().zip(ghosts).map(|(range, ghosts)| range.start..range.end + 2 * ghosts.width);
    Tile::new(&ranges.collect::<PerAxis<_>>()).ordered(tile.order())
}

/// Where the sender's cells, and their periodic images, fall among the receiver's ghost cells.
fn pieces(shape: &[usize], ghosts: &[Ghosts], sender: &Tile, receiver: &Tile) -> Vec<Piece> {
    if receiver.is_empty() {
        return Vec::new();
    }
    let (source, target) = (padded(sender, ghosts), padded(receiver, ghosts));
    let mut parts = vec![[PerAxis::<Range<usize>>::new(), PerAxis::new()]];
    for (axis, (&len, &Ghosts { width, is_periodic })) in shape.iter().zip(ghosts).enumerate() {
        let raised = |range: &Range<usize>, by: usize| range.start + by..range.end + by;
        let shifts: &[(usize, usize)] = if is_periodic { &[(0, 0), (len, 0), (0, len)] } else { &[(0, 0)] };
        let images = shifts.iter().filter_map(|&(up, down)| {
            let both =
                overlap(&raised(&sender.ranges()[axis], width + up), &raised(&target.ranges()[axis], down))?;
            Some([up, down].map(|by| both.start - by..both.end - by))
        });
        let extended = images.flat_map(|[from, to]| {
            parts.iter().cloned().map(move |mut part| {
                part[0].push(from.clone());
                part[1].push(to.clone());
                part
            })
        });
        parts = extended.collect();
    }
    // A rank's own cells, not shifted, are no ghosts.
    parts.retain(|[from, to]| !(std::ptr::eq(sender, receiver) && from == to));
    let piece = |[from, to]: [PerAxis<Range<usize>>; 2]| Piece {
        extents: from.iter().map(Range::len).collect(),
        from: Place::within(&source, 0, &from),
        to: Place::within(&target, 0, &to),
    };
    parts.into_iter().map(piece).collect()
}
