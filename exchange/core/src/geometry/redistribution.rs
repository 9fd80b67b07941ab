//! From one set of boxes to another.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::tile::product;
use super::{Piece, Place, Schedule, Tile};
use crate::Result;
use crate::error::require;

/// The tiles of one rank before and after a redistribution. Each list lies end to end in its buffer.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Holding {
    /// What the input holds.
    pub from: Vec<Tile>,
    /// What the output holds.
    pub to: Vec<Tile>,
}

impl Schedule {
    /// The part of `rank`, given what every rank holds. It finds overlaps only with that rank's own tiles, which
    /// keeps the work linear in the number of ranks.
    pub fn redistribution(shape: &[usize], holdings: &[Holding], rank: usize) -> Result<Self> {
        require_cover("input", shape, holdings.iter().map(|holding| &holding.from[..]), rank)?;
        require_cover("output", shape, holdings.iter().map(|holding| &holding.to[..]), rank)?;
        let len = |tiles: &[Tile]| tiles.iter().map(Tile::len).sum();
        let lens = (len(&holdings[rank].from), len(&holdings[rank].to));
        Ok(Self::new((rank, holdings.len()), lens, |sender, receiver| {
            let mut pieces = Vec::new();
            for (from, from_base) in with_bases(&holdings[sender].from) {
                for (to, to_base) in with_bases(&holdings[receiver].to) {
                    let Some(part) = from.shared_with(to) else { continue };
                    // Most peers have one piece, and there may be very many peers.
                    pieces.reserve_exact(usize::from(pieces.is_empty()));
                    pieces.push(Piece {
                        extents: part.iter().map(Range::len).collect(),
                        from: Place::within(from, from_base, &part),
                        to: Place::within(to, to_base, &part),
                    });
                }
            }
            pieces
        }))
    }
}

fn with_bases(tiles: &[Tile]) -> impl Iterator<Item = (&Tile, usize)> {
    tiles.iter().scan(0, |base, tile| Some((tile, std::mem::replace(base, *base + tile.len()))))
}

/// Boxes that do not overlap and have as many elements as the array cover it.
pub(super) fn require_cover<'a>(
    side: &str,
    shape: &[usize],
    by_rank: impl ExactSizeIterator<Item = &'a [Tile]> + Clone,
    rank: usize,
) -> Result<()> {
    require!(rank < by_rank.len(), "there is no rank {rank} of {}", by_rank.len());
    let (elements, own) = (product(shape.iter().copied())?, by_rank.clone().nth(rank).unwrap_or_default());
    let mut held = 0u128;
    for (holder, tiles) in by_rank.clone().enumerate() {
        for tile in tiles {
            tile.validate(shape)
                .map_err(|error| crate::Error::invalid(format!("in the {side} of rank {holder}, {error}")))?;
            held += tile.len() as u128;
        }
    }
    for (holder, tiles) in by_rank.enumerate() {
        for (tile, mine) in tiles.iter().flat_map(|tile| own.iter().map(move |mine| (tile, mine))) {
            require!(
                std::ptr::eq(tile, mine) || tile.shared_with(mine).is_none(),
                "the {side} boxes {:?} of rank {rank} and {:?} of rank {holder} overlap",
                mine.ranges(),
                tile.ranges()
            );
        }
    }
    let fault = if held < elements as u128 { "leave a gap" } else { "overlap" };
    require!(
        held == elements as u128,
        "the {side} boxes {fault}: they have {held} elements, and the shape {shape:?} has {elements}"
    );
    Ok(())
}
