//! A two-level segregated-fit heap whose metadata lives outside the memory that it manages.

use std::collections::BTreeMap;

use crate::Run;
use crate::class::{CLASSES, ClassSet, class_of};

/// Names a block of one [`Heap`] until the block is freed or withdrawn.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BlockId(pub u32);

/// A block that was just taken.
#[derive(Clone, Copy, Debug)]
pub struct Block {
    /// What to free it by.
    pub id: BlockId,
    /// Its first address.
    pub start: u64,
    /// At least the highest count with which any of its bytes was last freed or given.
    pub count: u64,
}

/// A block that is free now.
#[derive(Clone, Copy, Debug)]
pub struct FreeBlock {
    /// What to withdraw it by.
    pub id: BlockId,
    /// Where it lies.
    pub run: Run,
    /// As [`Block::count`].
    pub count: u64,
}

/// Index of a node that stands for "no node". Writes to it are harmless, which saves branches.
pub(crate) const NONE: u32 = 0;
/// So many nodes stay in the cache in any order.
const FEW_NODES: usize = 2048;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum State {
    #[default]
    Taken,
    Free,
    /// Addresses that this heap does not own.
    Gap,
    /// In the chain of nodes to use next.
    Unused,
}

/// Nodes tile the whole address space, so a neighbour in the list is a neighbour in memory.
/// What a cached take and free touch comes first, so that it seldom spans two cache lines.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub(crate) struct Node {
    pub(crate) start: u64,
    pub(crate) count: u64,
    /// In a node that a directory lists, its note.
    pub(crate) previous_in_class: u32,
    /// Also chains unused nodes, and taken ones that a cache or a directory holds.
    pub(crate) next_in_class: u32,
    pub(crate) len: u64,
    below: u32,
    above: u32,
    region: u32,
    state: State,
}

impl Node {
    fn run(&self) -> Run {
        Run { start: self.start, end: self.start + self.len, region: self.region }
    }

    #[inline]
    fn is_free_in(&self, region: u32) -> bool {
        self.state == State::Free && self.region == region
    }
}

/// Takes and frees blocks in amortised constant time. Memory enters by [`give`](Self::give) and leaves by
/// [`withdraw`](Self::withdraw), in logarithmic time.
///
/// Each free block carries a *count*, which the caller uses to tell when its last use ends.
/// Blocks that merge keep the higher one.
pub struct Heap {
    nodes: Vec<Node>,
    first_unused: u32,
    /// How many at the front of that chain are in the order of their merges, and not of their ids.
    shuffled: usize,
    alignment_bits: u32,
    occupied: ClassSet,
    /// The gap nodes by their start. No two are neighbours.
    gaps: BTreeMap<u64, u32>,
    first_in_class: [u32; CLASSES],
}

impl Heap {
    /// An empty heap. All addresses and lengths must be multiples of `alignment`, a power of two.
    pub fn new(alignment: u64) -> Self {
        assert!(alignment.is_power_of_two());
        let everything = Node { len: u64::MAX, state: State::Gap, ..Node::default() };
        Self {
            nodes: vec![Node::default(), everything],
            first_unused: NONE,
            shuffled: 0,
            alignment_bits: alignment.ilog2(),
            occupied: ClassSet::default(),
            gaps: BTreeMap::from([(0, 1)]),
            first_in_class: [NONE; CLASSES],
        }
    }

    /// Takes `len` bytes, not zero, from the front of a free block that fits them closely.
    ///
    /// It succeeds whenever a block 1/32 longer than `len` is free, and directly after giving or
    /// freeing one that is long enough.
    #[inline]
    pub fn take(&mut self, len: u64) -> Option<Block> {
        debug_assert!(len > 0 && len.trailing_zeros() >= self.alignment_bits);
        let mut class = self.class(len);
        let mut id = self.first_in_class[class];
        if self.node(id).len < len {
            class = self.occupied.first_above(class)? % CLASSES;
            id = self.first_in_class[class];
        }
        self.unlist(id, class);
        let found = self.node(id).len;
        if found > len {
            let rest = self.split(id, len);
            self.list(rest, found - len);
        }
        self.node_mut(id).state = State::Taken;
        Some(self.block(id))
    }

    /// Frees a taken block, and merges it with free neighbours of its region.
    #[inline(always)]
    pub fn free(&mut self, BlockId(mut id): BlockId, count: u64) {
        let node = self.node_mut(id);
        debug_assert!(node.state == State::Taken);
        node.count = count;
        node.state = State::Free;
        let Node { below, above, region, .. } = *node;
        if self.node(above).is_free_in(region) {
            self.unlist(above, self.class(self.node(above).len));
            self.absorb_above(id);
        }
        if self.node(below).is_free_in(region) {
            self.unlist(below, self.class(self.node(below).len));
            self.absorb_above(below);
            id = below;
        }
        self.list(id, self.node(id).len);
    }

    /// Adds memory as free.
    ///
    /// # Panics
    /// If the heap already owns any of it.
    pub fn give(&mut self, run: Run, count: u64) {
        let gap = self.gaps.range(..=run.start).next_back().map(|(_, &id)| id);
        let mut id = gap.filter(|&id| run.end <= self.node(id).run().end).expect("memory is given once");
        let gap = self.node(id).run();
        if gap.start < run.start {
            id = self.split(id, run.start - gap.start);
        } else {
            self.gaps.remove(&gap.start);
        }
        if run.end < gap.end {
            let rest = self.split(id, run.len());
            self.gaps.insert(run.end, rest);
        }
        let node = self.node_mut(id);
        node.region = run.region;
        node.state = State::Taken;
        self.free(BlockId(id), count);
    }

    /// Removes a block, free or taken, from the heap. Other blocks keep their ids.
    pub fn withdraw(&mut self, BlockId(id): BlockId) -> Run {
        let node = *self.node(id);
        debug_assert!(node.state != State::Gap);
        if node.state == State::Free {
            self.unlist(id, self.class(node.len));
        }
        self.node_mut(id).state = State::Gap;
        if self.node(node.above).state == State::Gap {
            self.gaps.remove(&node.run().end);
            self.absorb_above(id);
        }
        if self.node(node.below).state == State::Gap {
            self.absorb_above(node.below);
        } else {
            self.gaps.insert(node.start, id);
        }
        node.run()
    }

    /// The free blocks, from the largest size class down.
    pub fn free_blocks(&self) -> impl Iterator<Item = FreeBlock> {
        let present = |id: u32| (id != NONE).then_some(id);
        self.occupied
            .descending()
            .flat_map(move |class| {
                std::iter::successors(present(self.first_in_class[class]), move |&id| {
                    present(self.node(id).next_in_class)
                })
            })
            .map(|id| FreeBlock { id: BlockId(id), run: self.node(id).run(), count: self.node(id).count })
    }

    #[inline]
    pub(crate) fn block(&self, id: u32) -> Block {
        Block { id: BlockId(id), start: self.node(id).start, count: self.node(id).count }
    }

    #[inline]
    pub(crate) fn node(&self, id: u32) -> &Node {
        &self.nodes[id as usize]
    }

    #[inline]
    pub(crate) fn node_mut(&mut self, id: u32) -> &mut Node {
        &mut self.nodes[id as usize]
    }

    #[inline]
    fn class(&self, len: u64) -> usize {
        class_of(len >> self.alignment_bits)
    }

    #[inline]
    fn list(&mut self, id: u32, len: u64) {
        let class = self.class(len);
        let next = std::mem::replace(&mut self.first_in_class[class], id);
        self.node_mut(next).previous_in_class = id;
        let node = self.node_mut(id);
        node.previous_in_class = NONE;
        node.next_in_class = next;
        self.occupied.insert(class);
    }

    #[inline]
    fn unlist(&mut self, id: u32, class: usize) {
        let Node { previous_in_class: previous, next_in_class: next, .. } = *self.node(id);
        self.node_mut(next).previous_in_class = previous;
        if previous != NONE {
            self.node_mut(previous).next_in_class = next;
            return;
        }
        self.first_in_class[class] = next;
        if next == NONE {
            self.occupied.remove(class);
        }
    }

    /// Shortens `id` to `len`, and returns a new unlisted node in the same state for the rest.
    #[inline]
    fn split(&mut self, id: u32, len: u64) -> u32 {
        if self.first_unused == NONE {
            self.add_node();
        } else if self.shuffled > self.nodes.len() / 2 + FEW_NODES {
            self.sort_unused();
        }
        self.shuffled = self.shuffled.saturating_sub(1);
        let rest = self.first_unused;
        self.first_unused = self.node(rest).next_in_class;
        let whole = *self.node(id);
        *self.node_mut(rest) = Node { start: whole.start + len, len: whole.len - len, below: id, ..whole };
        self.node_mut(whole.above).below = rest;
        let front = self.node_mut(id);
        front.len = len;
        front.above = rest;
        rest
    }

    /// After most blocks have been freed, this puts the next ones' nodes side by side as their memory is. Its cost is
    /// two nodes read in order for each merge since the last time.
    #[cold]
    fn sort_unused(&mut self) {
        (self.first_unused, self.shuffled) = (NONE, 0);
        for (id, node) in
            self.nodes.iter_mut().enumerate().rev().filter(|(_, node)| node.state == State::Unused)
        {
            node.next_in_class = std::mem::replace(&mut self.first_unused, id as u32);
        }
    }

    #[cold]
    fn add_node(&mut self) {
        self.first_unused = u32::try_from(self.nodes.len()).expect("fewer than 2^32 blocks");
        self.nodes.push(Node::default());
    }

    #[inline]
    fn absorb_above(&mut self, id: u32) {
        let gone = self.node(id).above;
        let Node { len, count, above, .. } = *self.node(gone);
        self.node_mut(gone).next_in_class = std::mem::replace(&mut self.first_unused, gone);
        self.node_mut(gone).state = State::Unused;
        self.shuffled += 1;
        self.node_mut(above).below = id;
        let node = self.node_mut(id);
        node.len += len;
        node.count = node.count.max(count);
        node.above = above;
    }
}
