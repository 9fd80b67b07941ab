//! The spans that have no offset yet, indexed to find the most urgent one inside a range of sections.

use super::problem::Span;

/// A k-d tree over each span's first and end section. Node `i` has the children `2i` and `2i + 1`.
pub struct Waiting<'a> {
    spans: &'a [Span],
    nodes: Vec<Node>,
    /// The node of each span.
    leaves: Vec<u32>,
    /// Nodes looked at so far: the measure of work.
    pub steps: u64,
}

/// Describes the waiting spans below it.
#[derive(Clone, Copy)]
struct Node {
    least_rank: u32,
    latest_first: u32,
    earliest_end: u32,
}

impl Node {
    const EMPTY: Node = Node { least_rank: u32::MAX, latest_first: 0, earliest_end: u32::MAX };

    fn join(self, other: Node) -> Node {
        Node {
            least_rank: self.least_rank.min(other.least_rank),
            latest_first: self.latest_first.max(other.latest_first),
            earliest_end: self.earliest_end.min(other.earliest_end),
        }
    }
}

impl<'a> Waiting<'a> {
    /// Nothing waits until [`Self::refill`].
    pub fn new(spans: &'a [Span]) -> Self {
        let nodes = vec![Node::EMPTY; 2 * spans.len().next_power_of_two()];
        let mut points: Vec<_> =
            (0..).zip(spans).map(|(index, span)| [span.first, span.end, index]).collect();
        arrange(&mut points, nodes.len() / 2, 0);
        let mut leaves = vec![0; spans.len()];
        (nodes.len() as u32 / 2..).zip(points).for_each(|(leaf, [.., index])| leaves[index as usize] = leaf);
        Waiting { spans, nodes, leaves, steps: 0 }
    }

    /// Makes every span wait. Its rank is its position in `order`.
    pub fn refill(&mut self, order: &[u32]) {
        for (least_rank, &index) in (0..).zip(order) {
            let Span { first, end, .. } = self.spans[index as usize];
            let leaf = self.leaves[index as usize] as usize;
            self.nodes[leaf] = Node { least_rank, latest_first: first, earliest_end: end };
        }
        for node in (1..self.nodes.len() / 2).rev() {
            self.nodes[node] = self.nodes[2 * node].join(self.nodes[2 * node + 1]);
        }
    }

    /// Removes the span of least rank that lies within `first..end`, and returns its rank.
    pub fn take_within(&mut self, first: u32, end: u32) -> Option<usize> {
        let mut found = (u32::MAX, 0);
        self.find(1, first, end, &mut found);
        let (rank, mut node) = Some(found).filter(|&(rank, _)| rank != u32::MAX)?;
        self.nodes[node] = Node::EMPTY;
        while node > 1 {
            self.nodes[node / 2] = self.nodes[node].join(self.nodes[node ^ 1]);
            node /= 2;
        }
        Some(rank as usize)
    }

    fn find(&mut self, mut node: usize, first: u32, end: u32, found: &mut (u32, usize)) {
        loop {
            self.steps += 1;
            let Node { least_rank, latest_first, earliest_end } = self.nodes[node];
            if least_rank >= found.0 || latest_first < first || earliest_end > end {
                return;
            }
            if node >= self.nodes.len() / 2 {
                *found = (least_rank, node);
                return;
            }
            let promising = 2 * node + usize::from(self.nodes[2 * node].least_rank != least_rank);
            self.find(promising, first, end, found);
            node = promising ^ 1;
        }
    }
}

/// Puts `points` in the order of a subtree's `width` leaves, splitting on each axis in turn.
fn arrange(points: &mut [[u32; 3]], width: usize, axis: usize) {
    if points.len() <= 2 {
        return;
    }
    let half = width / 2;
    if points.len() > half {
        points.select_nth_unstable_by_key(half, |point| {
            (u64::from(point[axis]) << 32) | u64::from(point[1 - axis])
        });
    }
    points.chunks_mut(half).for_each(|side| arrange(side, half, 1 - axis));
}
