//! How many threads a launch has.

use forebay_hal::LaunchShape;

use super::Kernel;
use crate::Result;

/// The threads of a launch. A grid without any queues nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct Grid {
    extent: Extent,
    threads: Option<[u32; 3]>,
    shared_bytes: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Extent {
    Items(u64),
    Blocks([u32; 3]),
    Resident,
}

impl Grid {
    /// A thread for each item, and some more to fill the last block.
    #[inline]
    pub fn items(items: usize) -> Self {
        Self { extent: Extent::Items(items as u64), threads: None, shared_bytes: 0 }
    }

    /// Exactly these blocks of these threads.
    #[inline]
    pub fn blocks(blocks: [u32; 3], threads: [u32; 3]) -> Self {
        Self { extent: Extent::Blocks(blocks), threads: Some(threads), shared_bytes: 0 }
    }

    /// As many blocks as the device runs at once, for a kernel that loops over its items.
    #[inline]
    pub fn resident() -> Self {
        Self { extent: Extent::Resident, threads: None, shared_bytes: 0 }
    }

    /// Makes each block one row of `threads`. By default it has the kernel's fixed size, or else the size
    /// that keeps the most threads resident.
    #[inline]
    pub fn threads(self, threads: u32) -> Self {
        Self { threads: Some([threads, 1, 1]), ..self }
    }

    /// Gives each block dynamic shared memory.
    #[inline]
    pub fn shared_bytes(self, shared_bytes: u32) -> Self {
        Self { shared_bytes, ..self }
    }

    /// `None` if it is empty.
    #[inline(always)]
    pub(super) fn shape(self, kernel: &Kernel) -> Result<Option<LaunchShape>> {
        let (Self { extent, threads, shared_bytes }, info) = (self, kernel.info());
        let threads = threads
            .or(info.fixed_threads)
            .map_or_else(|| kernel.best_threads(shared_bytes).map(|best| [best, 1, 1]), Ok)?;
        let in_block = threads.iter().fold(1u32, |product, &extent| product.saturating_mul(extent));
        let fits = |extents: [u32; 3], most: [u32; 3]| {
            extents.iter().zip(most).all(|(&extent, most)| extent <= most)
        };
        if !fits(threads, info.most_block_extents) {
            return Err(kernel
                .refusal(format_args!("a block is {threads:?}, and at most {:?}", info.most_block_extents)));
        }
        kernel.require_block_fits(in_block, shared_bytes)?;
        let blocks = match extent {
            Extent::Items(items) => {
                [u32::try_from(items.div_ceil(in_block.into())).unwrap_or(u32::MAX), 1, 1]
            }
            Extent::Blocks(blocks) => blocks,
            Extent::Resident => [kernel.occupancy(in_block, shared_bytes)?.blocks, 1, 1],
        };
        if !fits(blocks, info.most_grid_extents.map(|most| most.min(u32::MAX - 1))) {
            return Err(
                kernel.refusal(format_args!("{extent:?} takes over {:?} blocks", info.most_grid_extents))
            );
        }
        Ok((!blocks.contains(&0)).then_some(LaunchShape { blocks, threads, shared_bytes }))
    }
}
