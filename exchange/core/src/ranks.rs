//! The ranks of a communicator, and making plans for them.

use std::fmt;
use std::marker::PhantomData;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use forebay::{Device, Pod, Pool, Stream};
use mpi::ffi::MPI_Comm;
use mpi::traits::Communicator;
use parking_lot::RwLock;

use crate::engine::Engine;
use crate::error::require;
use crate::link::{Comm, CudaContext, Nccl, Windows, require_running};
use crate::{Error, Ghosts, Halo, Holding, Plan, PlanOptions, Result, Schedule, Tile};

/// What all plans of the same ranks use.
pub(crate) struct Common {
    pub(crate) comm: Comm,
    /// For allocating.
    pub(crate) stream: Stream,
    pub(crate) cuda: Option<Arc<CudaContext>>,
    pub(crate) mpi_takes_device_memory: bool,
    pub(crate) windows: RwLock<Windows>,
    node: Vec<usize>,
    nccl: OnceLock<Result<Arc<Nccl>>>,
}

impl Common {
    /// The ranks that share memory with this one, itself included, in order.
    pub(crate) fn near(&self, among: usize) -> &[usize] {
        let group = self.node.chunks(among).find(|group| group.contains(&self.comm.rank));
        group.filter(|_| Windows::are_possible_on(self.stream.device())).unwrap_or_default()
    }

    /// Collective.
    pub(crate) fn nccl(&self) -> Result<Arc<Nccl>> {
        self.nccl.get_or_init(|| Nccl::connect(&self.comm, self.cuda.as_ref()).map(Arc::new)).clone()
    }
}

impl Drop for Common {
    fn drop(&mut self) {
        self.windows.get_mut().close(&self.comm);
    }
}

/// The ranks of a communicator, each with its device. Their messages never meet the caller's own.
///
/// On a GPU, dropping the last of it and its plans is collective, as `MPI_Comm_free` is.
pub struct Ranks {
    common: Arc<Common>,
    stays_on_its_thread: PhantomData<*const ()>,
}

impl Ranks {
    /// Collective. All devices are of one back end.
    pub fn new(communicator: &impl Communicator, device: &Device) -> Result<Self> {
        // SAFETY: the borrow keeps the communicator alive.
        unsafe { Self::from_raw(communicator.as_raw(), || Ok(device.clone())) }
    }

    /// As [`new`](Self::new), with a device that may fail to open on some rank.
    ///
    /// # Safety
    /// `communicator` is null or live.
    pub unsafe fn from_raw(communicator: MPI_Comm, open: impl FnOnce() -> Result<Device>) -> Result<Self> {
        // SAFETY: the caller's promise.
        let comm = unsafe { Comm::duplicate(communicator) }?;
        let opened =
            open().and_then(|device| Ok((device.stream()?, CudaContext::of(&device)?.map(Arc::new))));
        let (stream, cuda) = comm.agree(opened)?;
        let backend = stream.device().name().split(':').next().unwrap_or_default();
        comm.require_same(&[("the back end", backend.to_owned())])?;
        let common = Common {
            node: comm.node(),
            mpi_takes_device_memory: cuda.as_ref().is_some_and(|context| context.is_known_to_mpi()),
            windows: RwLock::default(),
            nccl: OnceLock::new(),
            comm,
            stream,
            cuda,
        };
        Ok(Self { common: Arc::new(common), stays_on_its_thread: PhantomData })
    }

    /// This rank's number.
    pub fn rank(&self) -> usize {
        self.common.comm.rank
    }

    /// How many ranks there are.
    pub fn count(&self) -> usize {
        self.common.comm.size
    }

    /// This rank's device.
    pub fn device(&self) -> &Device {
        self.common.stream.device()
    }

    /// Collective. Turns any rank's error into the same error on all, for steps of your own such as allocating.
    pub fn agree<V>(&self, outcome: Result<V, impl Into<Error>>) -> Result<V> {
        require_running()?;
        self.common.comm.agree(outcome.map_err(Into::into))
    }

    /// Collective. A plan that moves an array of `shape` from one set of tiles to another.
    ///
    /// Each rank names its own tiles, which lie end to end in its buffers. Each set covers the array exactly once.
    pub fn redistribute<T: Pod + Send>(
        &self,
        shape: &[usize],
        from: &[Tile],
        to: &[Tile],
        options: &PlanOptions,
    ) -> Result<Plan<T>> {
        self.plan("redistribute", &[("the shape", format!("{shape:?}"))], false, options, |comm| {
            let holdings = comm.gather(&Holding { from: from.to_vec(), to: to.to_vec() })?;
            Schedule::redistribution(shape, &holdings, comm.rank)
        })
    }

    /// Collective. A plan that sends `count` elements to every rank.
    pub fn all_to_all<T: Pod + Send>(&self, count: usize, options: &PlanOptions) -> Result<Plan<T>> {
        self.plan("all_to_all", &[("the count", count.to_string())], false, options, |comm| {
            blocks(comm, &vec![count; comm.size])
        })
    }

    /// Collective. A plan that sends `counts[r]` elements to rank `r`. Both buffers have their blocks end to end, in
    /// the order of the ranks, and [`Plan::received_from`] has the counts that arrive.
    pub fn all_to_all_varying<T: Pod + Send>(
        &self,
        counts: &[usize],
        options: &PlanOptions,
    ) -> Result<Plan<T>> {
        self.plan("all_to_all_varying", &[], false, options, |comm| blocks(comm, counts))
    }

    /// Collective. A plan that fills the ghost cells around each rank's `tile`. The tiles cover the array exactly once.
    pub fn halo<T: Pod + Send>(
        &self,
        shape: &[usize],
        tile: &Tile,
        ghosts: &[Ghosts],
        options: &PlanOptions,
    ) -> Result<Halo<T>> {
        let terms = [("the shape", format!("{shape:?}")), ("the ghost cells", format!("{ghosts:?}"))];
        self.plan("halo", &terms, true, options, |comm| {
            Schedule::halo(shape, &comm.gather(tile)?, ghosts, comm.rank)
        })
        .map(Halo)
    }

    /// Collective. A pool of at least `bytes` of the device's memory, which the node's other ranks have mapped.
    /// They read an input from it directly, with no packing. Ranks may ask for different sizes.
    pub fn shareable_pool(&self, bytes: usize) -> Result<Pool> {
        let Common { comm, stream, windows, node, .. } = &*self.common;
        self.begin("shareable_pool", &[])?;
        if !Windows::are_possible_on(self.device()) {
            return self.agree(Err(Error::unavailable(
                "only the host, CUDA and HIP can share memory between ranks",
            )));
        }
        let peers: Vec<usize> = node.iter().copied().filter(|&peer| peer != comm.rank).collect();
        windows.write().pool(comm, stream, bytes, &peers)
    }

    /// Collective. Frees the shared memory of the pools and plans that all ranks have dropped. Making a pool or a
    /// plan does this too.
    pub fn trim(&self) -> Result<()> {
        self.begin("trim", &[])
    }

    fn begin(&self, call: &str, terms: &[(&str, String)]) -> Result<()> {
        require_running()?;
        self.common.comm.require_same(&[&[("the call", call.to_owned())], terms].concat())?;
        self.common.windows.write().sweep(&self.common.comm);
        Ok(())
    }

    fn plan<T: Pod + Send>(
        &self,
        call: &str,
        terms: &[(&str, String)],
        is_in_place: bool,
        options: &PlanOptions,
        schedule: impl FnOnce(&Comm) -> Result<Schedule>,
    ) -> Result<Plan<T>> {
        const { assert!(size_of::<T>() > 0, "elements must have a size") };
        let (comm, element) = (&self.common.comm, size_of::<T>().saturating_mul(options.components));
        let common =
            [("the element's size", format!("{element} bytes")), ("the options", format!("{options:?}"))];
        self.begin(call, &[terms, &common].concat())?;
        comm.agree(options.validate())?;
        let schedule = comm.agree(schedule(comm))?;
        let engine = Engine::new(&self.common, &schedule, element, is_in_place, options)?;
        Ok(Plan::new(engine, &schedule, comm.rank, options.components))
    }
}

/// Collective. Each rank learns only its own blocks, so that no rank holds a table of all pairs.
fn blocks(comm: &Comm, counts: &[usize]) -> Result<Schedule> {
    let placed = || {
        require!(counts.len() == comm.size, "there are {} counts for {} ranks", counts.len(), comm.size);
        Schedule::blocks(counts.iter().copied())
    };
    let sent = comm.agree(placed())?;
    let pairs: Vec<[usize; 2]> = sent.iter().map(|block| [block.start, block.end]).collect();
    let arriving: Vec<Range<usize>> =
        comm.swap_pairs(&pairs).into_iter().map(|[start, end]| start..end).collect();
    Schedule::all_to_all(comm.rank, &sent, &arriving)
}

impl fmt::Debug for Ranks {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Ranks({} of {} on {})", self.rank(), self.count(), self.device().name())
    }
}
