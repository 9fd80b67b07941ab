//! Random layouts, and what they should hold. All ranks draw the same ones from a seed.

use std::ops::Range;

use anyhow::Result;
use fastrand::Rng;
use forebay_exchange::{Plan, PlanOptions, Tile};

use crate::World;

pub fn random_shape(random: &mut Rng) -> Vec<usize> {
    let axes = random.usize(1..=4);
    (0..axes).map(|_| random.usize(1..=[600, 50, 14, 7][axes - 1])).collect()
}

/// Cuts boxes at random places, also at their edges, until there are `count`.
pub fn random_tiles(random: &mut Rng, shape: &[usize], count: usize) -> Vec<Tile> {
    let mut boxes: Vec<Vec<Range<usize>>> = vec![shape.iter().map(|&len| 0..len).collect()];
    while boxes.len() < count {
        let (index, axis) = (random.usize(..boxes.len()), random.usize(..shape.len()));
        let mut back = boxes[index].clone();
        let cut = random.usize(back[axis].start..=back[axis].end);
        (boxes[index][axis].end, back[axis].start) = (cut, cut);
        boxes.push(back);
    }
    random.shuffle(&mut boxes);
    let mut order: Vec<usize> = (0..shape.len()).collect();
    let ordered = boxes.iter().map(|ranges| {
        random.shuffle(&mut order);
        Tile::new(ranges).ordered(&order)
    });
    ordered.collect()
}

/// A rank may get no tile, or several.
pub fn random_share(random: &mut Rng, shape: &[usize], world: &World) -> Vec<Tile> {
    let mut tiles = random_tiles(random, shape, 2 * world.ranks.count());
    tiles.retain(|_| random.usize(..world.ranks.count()) == world.ranks.rank());
    tiles
}

/// The global index of each element, in the order of memory.
pub fn indices(tile: &Tile) -> impl Iterator<Item = Vec<usize>> {
    (0..tile.len()).map(|mut rest| {
        let mut index = vec![0; tile.order().len()];
        for &axis in tile.order().iter().rev() {
            let range = &tile.ranges()[axis];
            (index[axis], rest) = (range.start + rest % range.len(), rest / range.len());
        }
        index
    })
}

/// No two elements of these tests' arrays have the same value.
pub fn value(index: &[usize], salt: u32) -> u32 {
    index.iter().zip([1, 601, 601 * 51, 601 * 51 * 15]).map(|(&at, step)| at as u32 * step).sum::<u32>() * 4
        + (salt << 24)
}

pub fn values(tiles: &[Tile], components: usize, salt: u32) -> Vec<u32> {
    let elements = tiles.iter().flat_map(indices).map(|index| value(&index, salt));
    elements.flat_map(|value| value..value + components as u32).collect()
}

/// A small transposition in which every rank sends to every other.
pub struct Transposition {
    pub plan: Plan<u32>,
    pub input: Vec<u32>,
    pub expected: Vec<u32>,
}

impl Transposition {
    pub fn new(world: &World, options: &PlanOptions) -> Result<Self> {
        let (shape, count, rank) = ([37, 29], world.ranks.count(), world.ranks.rank());
        let [from, to] = [[Tile::pencil(&shape, 1, count, rank)?], [Tile::pencil(&shape, 0, count, rank)?]];
        let plan = world.ranks.redistribute(&shape, &from, &to, options)?;
        Ok(Self { plan, input: values(&from, 1, 1), expected: values(&to, 1, 1) })
    }

    /// The output and the input.
    pub fn buffers(&self, world: &World) -> Result<(forebay::Buffer<u32>, forebay::Buffer<u32>)> {
        Ok((world.stream.alloc_zeroed(self.expected.len())?, world.stream.upload(&self.input)?))
    }

    pub fn check(&mut self, world: &World) -> Result<()> {
        let (mut output, input) = self.buffers(world)?;
        self.plan.run(&world.stream, &mut output, &input)?;
        anyhow::ensure!(world.stream.download(&output)? == self.expected);
        Ok(())
    }
}
