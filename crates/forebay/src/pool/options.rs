use crate::{Coherence, Error, Result, Space, Tracking};

/// The least alignment, which keeps vector loads and every primitive type aligned.
pub(super) const LEAST_ALIGNMENT: u64 = 16;
const MOST_ALIGNMENT: u64 = 2 << 20;

/// Options for [`Pool::new`](crate::Pool::new). Sizes are in bytes.
#[derive(Clone, Debug)]
pub struct PoolOptions {
    /// What errors call the pool.
    pub name: String,
    /// What memory it serves. By default, the device's.
    pub space: Space,
    /// What that memory must guarantee. Creating the pool fails if the device cannot.
    pub coherence: Option<Coherence>,
    /// The most that the pool may reserve. By default, all that the device will give.
    pub limit: Option<u64>,
    /// Every buffer begins at a multiple of this power of two, at most 2 MiB. By default, 256.
    pub alignment: u64,
    /// How much to reserve at once, before any allocation.
    pub reserve: u64,
    /// Whenever the host waits for the device, the pool gives back idle memory until it holds no
    /// more than this. By default it keeps everything until it is trimmed or another pool is short.
    pub retention: Option<u64>,
    /// Takes ordinary driver allocations and moves no pages. That wastes more memory, but exporting
    /// buffers and some RDMA libraries need it. Only the device's own space ever moves pages.
    pub plain_chunks: bool,
    /// Which live blocks it lists. `FOREBAY_TRACK` raises that for every pool.
    pub tracking: Tracking,
    /// Check mode, which finds overruns and writes after free. `FOREBAY_CHECK=1` sets it for every pool.
    pub check: bool,
}

impl Default for PoolOptions {
    fn default() -> Self {
        Self {
            name: "unnamed".to_owned(),
            space: Space::Device,
            coherence: None,
            limit: None,
            alignment: 256,
            reserve: 0,
            retention: None,
            plain_chunks: false,
            tracking: Tracking::default(),
            check: false,
        }
    }
}

impl PoolOptions {
    pub(super) fn validate(&self) -> Result<()> {
        let Self { alignment, reserve, .. } = *self;
        let problem = match self.limit {
            _ if !alignment.is_power_of_two() || alignment > MOST_ALIGNMENT => {
                format!("the alignment is {alignment}, and must be a power of two up to {MOST_ALIGNMENT}")
            }
            Some(limit) if reserve > limit => {
                format!("a reserve of {reserve} bytes is over the limit of {limit}")
            }
            _ => return Ok(()),
        };
        Err(Error::invalid("create a pool", problem))
    }

    pub(super) fn block_alignment(&self) -> u64 {
        self.alignment.max(LEAST_ALIGNMENT)
    }
}
