//! A private communicator, and the blocking collectives that planning needs.
//!
//! MPI's own errors are fatal on it. After one, MPI promises nothing, and the other ranks would wait for ever.

use std::mem::ManuallyDrop;

use mpi::collective::SystemOperation;
use mpi::datatype::PartitionMut;
use mpi::ffi::{self, MPI_Comm};
use mpi::raw::FromRaw;
use mpi::topology::SimpleCommunicator;
use mpi::traits::{AsRaw, Communicator, CommunicatorCollectives, Root};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::Vote;
use crate::error::require;
use crate::{Error, Result};

pub(crate) struct Comm {
    inner: ManuallyDrop<SimpleCommunicator>,
    pub(crate) rank: usize,
    pub(crate) size: usize,
}

// SAFETY: a handle is only a name. The public types stay on their thread, and lend it to another only where MPI
// has `MPI_THREAD_MULTIPLE`.
unsafe impl Send for Comm {}
// SAFETY: as above.
unsafe impl Sync for Comm {}

pub(crate) fn require_running() -> Result<()> {
    if mpi::environment::is_initialized() && !mpi::environment::is_finalized() {
        return Ok(());
    }
    Err(Error::unavailable("MPI has not been initialised, or has been finalised"))
}

impl Comm {
    /// # Safety
    /// `raw` is null or a live communicator.
    pub(crate) unsafe fn duplicate(raw: MPI_Comm) -> Result<Self> {
        require_running()?;
        let (mut is_inter, mut is_main, mut copy) = (0, 0, raw);
        // SAFETY: the caller's promise; MPI is running, and the copy is this object's own.
        let inner = unsafe {
            ffi::MPI_Is_thread_main(&mut is_main);
            require!(
                is_main != 0 || mpi::environment::threading_support() >= mpi::Threading::Serialized,
                "MPI's thread level allows calls only from the thread that initialised it"
            );
            require!(raw != ffi::RSMPI_COMM_NULL, "the communicator is null");
            ffi::MPI_Comm_test_inter(raw, &mut is_inter);
            require!(is_inter == 0, "an exchange needs an intracommunicator");
            if ffi::MPI_Comm_dup(raw, &mut copy) != 0 {
                return Err(Error::unavailable("MPI cannot duplicate the communicator"));
            }
            ffi::MPI_Comm_set_errhandler(copy, ffi::RSMPI_ERRORS_ARE_FATAL);
            SimpleCommunicator::from_raw(copy)
        };
        Ok(Self { rank: inner.rank() as usize, size: inner.size() as usize, inner: ManuallyDrop::new(inner) })
    }

    pub(crate) fn raw(&self) -> MPI_Comm {
        self.inner.as_raw()
    }

    /// Every rank's value, or else the error of the lowest that has one.
    pub(crate) fn agree<T>(&self, outcome: Result<T>) -> Result<T> {
        let mut vote = Vote::begin(self, outcome.as_ref().err());
        loop {
            match vote.poll(self) {
                Some(verdict) => return verdict.and(outcome),
                None => std::thread::yield_now(),
            }
        }
    }

    /// Fails unless all ranks give each term the value that rank 0 does.
    pub(crate) fn require_same(&self, terms: &[(&str, String)]) -> Result<()> {
        let (root, mut first) = (self.inner.process_at_rank(0), encode(&terms));
        let mut len = first.len();
        root.broadcast_into(&mut len);
        first.resize(len, 0);
        root.broadcast_into(&mut first[..]);
        self.agree(decode::<Vec<(String, String)>>(&first).and_then(|first| {
            for ((what, mine), (_, theirs)) in terms.iter().zip(first) {
                require!(
                    *mine == theirs,
                    "the ranks disagree on {what}: it is {mine} here and {theirs} on rank 0"
                );
            }
            Ok(())
        }))
    }

    pub(crate) fn gather<T: Serialize + DeserializeOwned>(&self, value: &T) -> Result<Vec<T>> {
        let (mine, mut lens) = (encode(value), vec![0usize; self.size]);
        self.inner.all_gather_into(&mine.len(), &mut lens[..]);
        let total: usize = lens.iter().sum();
        require!(total <= i32::MAX as usize, "the ranks' descriptions have {total} bytes, which is too many");
        let counts: Vec<i32> = lens.iter().map(|&len| len as i32).collect();
        let starts: Vec<i32> =
            counts.iter().scan(0, |end, len| Some(std::mem::replace(end, *end + len))).collect();
        let mut all = vec![0u8; total];
        self.inner.all_gather_varcount_into(
            &mine[..],
            &mut PartitionMut::new(&mut all[..], &counts[..], &starts[..]),
        );
        self.agree(
            starts.iter().zip(lens).map(|(&start, len)| decode(&all[start as usize..][..len])).collect(),
        )
    }

    /// Gives each rank its pair, and returns those that the ranks have for this one.
    pub(crate) fn swap_pairs(&self, pairs: &[[usize; 2]]) -> Vec<[usize; 2]> {
        let mut received = vec![[0; 2]; self.size];
        self.inner.all_to_all_into(pairs.as_flattened(), received.as_flattened_mut());
        received
    }

    /// The greatest of all ranks' values at each index.
    pub(crate) fn greatest(&self, values: &[usize]) -> Vec<usize> {
        let mut greatest = values.to_vec();
        self.inner.all_reduce_into(values, &mut greatest[..], SystemOperation::max());
        greatest
    }

    /// The ranks that can share memory with this one, itself included, in order.
    pub(crate) fn node(&self) -> Vec<usize> {
        let node = self.inner.split_shared(self.rank as i32);
        let mut ranks = vec![0; node.size() as usize];
        node.all_gather_into(&self.rank, &mut ranks[..]);
        ranks
    }

    pub(crate) fn barrier(&self) {
        self.inner.barrier();
    }

    pub(crate) fn abort(&self) -> ! {
        self.inner.abort(1)
    }
}

impl Drop for Comm {
    fn drop(&mut self) {
        if require_running().is_ok() {
            // SAFETY: it is not used again.
            unsafe { ManuallyDrop::drop(&mut self.inner) }
        }
    }
}

pub(super) fn encode(value: &impl Serialize) -> Vec<u8> {
    postcard::to_vec(value).expect("plain data can be written to a vector")
}

pub(super) fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    postcard::from_bytes(bytes).map_err(|_| Error::invalid("the ranks are not making the same call"))
}
