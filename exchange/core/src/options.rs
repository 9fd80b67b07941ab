use crate::Result;
use crate::error::require;

/// Well within MPI's 32-bit counts, with room for the padding between messages.
const MOST_COUNT: usize = 1 << 30;

/// How blocks travel between ranks that share no memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Route {
    /// MPI messages in tournament order. Each is sent once it is packed, and unpacked once it has arrived.
    Pairwise,
    /// One `MPI_Ialltoallv`.
    AllToAll,
    /// One group of NCCL sends and receives, on a stream. It needs CUDA.
    Nccl,
}

/// How a plan is made. All ranks give the same.
#[derive(Clone, Debug)]
pub struct PlanOptions {
    /// By default NCCL where it works, and otherwise pairwise. A named route never falls back.
    pub route: Option<Route>,
    /// A node's ranks read each other's memory in groups of this many. By default all do, and with 1 none.
    pub share_among: usize,
    /// How many consecutive values of a buffer make one element of the array. By default, 1.
    pub components: usize,
    /// The largest count in one MPI call, from 1 to the default of 2³⁰. Longer messages are split.
    pub count_limit: usize,
}

impl Default for PlanOptions {
    fn default() -> Self {
        Self { route: None, share_among: usize::MAX, components: 1, count_limit: MOST_COUNT }
    }
}

impl PlanOptions {
    pub(crate) fn validate(&self) -> Result<()> {
        require!(self.share_among > 0, "`share_among` must be at least 1");
        require!(self.components > 0, "an element must have a size");
        require!(
            (1..=MOST_COUNT).contains(&self.count_limit),
            "`count_limit` must be from 1 to {MOST_COUNT}"
        );
        Ok(())
    }
}
