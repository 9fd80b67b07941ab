//! One rank's part in an exchange.

use std::iter::repeat_n;
use std::ops::Range;

use super::tile::{PerAxis, Tile};
use crate::Result;
use crate::error::require;

/// Where a box lies in a buffer, in elements.
#[derive(Clone, Debug)]
pub(crate) struct Place {
    pub(crate) offset: usize,
    pub(crate) strides: PerAxis<usize>,
}

impl Place {
    /// That of `part`, in a tile that is stored from `base` on.
    pub(super) fn within(tile: &Tile, base: usize, part: &[Range<usize>]) -> Self {
        let (mut place, mut stride) = (Self { offset: base, strides: repeat_n(0, part.len()).collect() }, 1);
        for &axis in tile.order().iter().rev() {
            place.strides[axis] = stride;
            place.offset += (part[axis].start - tile.ranges()[axis].start) * stride;
            stride *= tile.ranges()[axis].len();
        }
        place
    }
}

/// A box that is not empty, and its place in the sender's input and in the receiver's output.
#[derive(Clone, Debug)]
pub(crate) struct Piece {
    pub(crate) extents: PerAxis<usize>,
    pub(crate) from: Place,
    pub(crate) to: Place,
}

impl Piece {
    pub(crate) fn len(&self) -> usize {
        self.extents.iter().product()
    }

    /// Its place in a message. The sender's order of axes is kept, so that packing copies long runs.
    pub(crate) fn packed_at(&self, offset: usize) -> Place {
        let mut axes: PerAxis<usize> = (0..self.extents.len()).collect();
        axes.sort_by_key(|&axis| self.from.strides[axis]);
        let (mut strides, mut stride) = (self.extents.clone(), 1);
        for axis in axes {
            strides[axis] = stride;
            stride *= self.extents[axis];
        }
        Place { offset, strides }
    }
}

/// All that one rank sends to another. Both list the pieces in the same order.
#[derive(Clone, Debug)]
pub(crate) struct Message {
    pub(crate) peer: usize,
    pub(crate) pieces: Vec<Piece>,
}

impl Message {
    pub(crate) fn len(&self) -> usize {
        self.pieces.iter().map(Piece::len).sum()
    }
}

/// What one rank sends, receives and keeps. Working it out needs no MPI, so any size of job can be studied.
#[derive(Clone, Debug)]
pub struct Schedule {
    pub(crate) sends: Vec<Message>,
    pub(crate) receives: Vec<Message>,
    pub(crate) own: Vec<Piece>,
    pub(crate) input_len: usize,
    pub(crate) output_len: usize,
}

impl Schedule {
    /// `between` gives the pieces from one rank to another.
    pub(super) fn new(
        (rank, ranks): (usize, usize),
        (input_len, output_len): (usize, usize),
        between: impl Fn(usize, usize) -> Vec<Piece>,
    ) -> Self {
        let messages = |pieces_of: &dyn Fn(usize) -> Vec<Piece>| {
            let all = opponents(rank, ranks).map(|peer| Message { peer, pieces: pieces_of(peer) });
            all.filter(|message| !message.pieces.is_empty()).collect()
        };
        Self {
            sends: messages(&|peer| between(rank, peer)),
            receives: messages(&|peer| between(peer, rank)),
            own: between(rank, rank),
            input_len,
            output_len,
        }
    }

    /// Each entry is a block's place in its sender's input. The output has those that arrive, in rank order.
    pub(crate) fn all_to_all(rank: usize, sent: &[Range<usize>], arriving: &[Range<usize>]) -> Result<Self> {
        let placed = Self::blocks(arriving.iter().map(Range::len))?;
        let total = |blocks: &[Range<usize>]| blocks.last().map_or(0, |block| block.end);
        Ok(Self::new((rank, sent.len()), (total(sent), total(&placed)), |sender, receiver| {
            // A sender has no use for the place at the other end.
            let (from, to) = if receiver == rank {
                (&arriving[sender], placed[sender].start)
            } else {
                (&sent[receiver], 0)
            };
            let place = |offset| Place { offset, strides: [1].into() };
            let piece = || Piece { extents: [from.len()].into(), from: place(from.start), to: place(to) };
            (!from.is_empty()).then(piece).into_iter().collect()
        }))
    }

    /// Blocks of these lengths, end to end.
    pub(crate) fn blocks(counts: impl Iterator<Item = usize>) -> Result<Vec<Range<usize>>> {
        let mut end = 0usize;
        let place = |count| {
            require!(end.checked_add(count).is_some(), "the sum of the counts overflows");
            end += count;
            Ok(end - count..end)
        };
        counts.map(place).collect()
    }

    /// The other ranks that it sends to, in order, each with its number of elements.
    pub fn sends(&self) -> impl Iterator<Item = (usize, usize)> {
        self.sends.iter().map(|message| (message.peer, message.len()))
    }

    /// The number of elements that never leave the rank.
    pub fn kept(&self) -> usize {
        self.own.iter().map(Piece::len).sum()
    }
}

/// The other ranks in the order of a round-robin tournament: in each round both of a pair name each other.
fn opponents(rank: usize, ranks: usize) -> impl Iterator<Item = usize> {
    // An odd number sit in a circle, where each rests once. One more plays whoever rests.
    let circle = ranks - (1 - ranks % 2);
    (0..circle).filter_map(move |round| match (2 * round + circle - rank % circle) % circle {
        _ if rank == circle => Some(round),
        peer if peer == rank => (circle < ranks).then_some(circle),
        peer => Some(peer),
    })
}

#[cfg(test)]
mod tests {
    use super::opponents;

    #[test]
    fn a_tournament_meets_every_other_rank_once_and_in_pairs() {
        for ranks in 1..=33 {
            let mut rounds: Vec<Vec<usize>> =
                (0..ranks).map(|rank| opponents(rank, ranks).collect()).collect();
            if ranks % 2 == 1 {
                rounds.iter_mut().enumerate().for_each(|(rank, peers)| peers.insert(rank, rank));
            }
            for (rank, peers) in rounds.iter().enumerate() {
                assert!((0..ranks).all(|peer| peer == rank || peers.contains(&peer)));
                assert!(peers.iter().enumerate().all(|(round, &peer)| rounds[peer][round] == rank));
            }
        }
    }
}
