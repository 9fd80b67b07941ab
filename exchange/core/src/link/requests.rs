//! MPI operations in flight.

use std::ffi::c_int;

use forebay::Address;
use mpi::ffi::{self, MPI_Datatype, MPI_Request};

use super::{Comm, require_running};

/// Messages between two ranks arrive in the order of their sends, so one tag does for all.
const TAG: c_int = 0;

/// Requests, each with a label that comes back when it completes.
pub(crate) struct Requests<L> {
    handles: Vec<MPI_Request>,
    labels: Vec<L>,
    completed: Vec<c_int>,
    open: usize,
}

// SAFETY: as for `Comm`.
unsafe impl<L: Send> Send for Requests<L> {}

impl<L: Copy> Requests<L> {
    pub(crate) fn new() -> Self {
        Self { handles: Vec::new(), labels: Vec::new(), completed: Vec::new(), open: 0 }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.open == 0
    }

    fn add(&mut self, label: L) -> *mut MPI_Request {
        if self.is_empty() {
            self.handles.clear();
            self.labels.clear();
        }
        self.open += 1;
        self.labels.push(label);
        // SAFETY: it is a constant of the library.
        self.handles.push_mut(unsafe { ffi::RSMPI_REQUEST_NULL })
    }

    /// # Safety
    /// MPI can read the bytes, which fit an `int`, and nothing writes or frees them until the request completes.
    pub(crate) unsafe fn send(&mut self, comm: &Comm, peer: usize, from: Address, bytes: usize, label: L) {
        let (count, peer, request) = (bytes as c_int, peer as c_int, self.add(label));
        // SAFETY: the caller's promise.
        unsafe { ffi::MPI_Isend(from.0 as _, count, ffi::RSMPI_UINT8_T, peer, TAG, comm.raw(), request) };
    }

    /// # Safety
    /// MPI can write the bytes, which fit an `int`, and nothing uses or frees them until the request completes.
    pub(crate) unsafe fn receive(&mut self, comm: &Comm, peer: usize, to: Address, bytes: usize, label: L) {
        let (count, peer, request) = (bytes as c_int, peer as c_int, self.add(label));
        // SAFETY: the caller's promise.
        unsafe { ffi::MPI_Irecv(to.0 as _, count, ffi::RSMPI_UINT8_T, peer, TAG, comm.raw(), request) };
    }

    /// Each side is an address, and every rank's count and displacement in units.
    ///
    /// # Safety
    /// As [`send`](Self::send) and [`receive`](Self::receive), and the lists too stay until it completes.
    pub(crate) unsafe fn all_to_all(
        &mut self,
        comm: &Comm,
        unit: &Unit,
        sides: [(Address, &[Vec<c_int>; 2]); 2],
        label: L,
    ) {
        let [(from, [sent, sent_at]), (to, [received, received_at])] = sides;
        // SAFETY: the caller's promise.
        unsafe {
            ffi::MPI_Ialltoallv(
                from.0 as _,
                sent.as_ptr(),
                sent_at.as_ptr(),
                unit.0,
                to.0 as _,
                received.as_ptr(),
                received_at.as_ptr(),
                unit.0,
                comm.raw(),
                self.add(label),
            )
        };
    }

    /// Lets MPI work, and returns the labels of what has completed.
    pub(crate) fn poll(&mut self) -> Vec<L> {
        if self.is_empty() {
            return Vec::new();
        }
        let (len, mut count) = (self.handles.len(), 0);
        self.completed.resize(len, 0);
        let (handles, completed) = (self.handles.as_mut_ptr(), self.completed.as_mut_ptr());
        // SAFETY: both lists have that length. One request is active, so the count is not `MPI_UNDEFINED`.
        unsafe {
            ffi::MPI_Testsome(len as c_int, handles, &mut count, completed, ffi::RSMPI_STATUSES_IGNORE)
        };
        self.open -= count as usize;
        self.completed[..count as usize].iter().map(|&index| self.labels[index as usize]).collect()
    }
}

/// A datatype of some contiguous bytes, which keeps counts and displacements within 32 bits.
pub(crate) struct Unit(MPI_Datatype);

// SAFETY: as for `Comm`.
unsafe impl Send for Unit {}

impl Unit {
    pub(crate) fn new(bytes: c_int) -> Self {
        // SAFETY: MPI is running, and writes the new type's handle.
        unsafe {
            let mut unit = ffi::RSMPI_DATATYPE_NULL;
            ffi::MPI_Type_contiguous(bytes, ffi::RSMPI_UINT8_T, &mut unit);
            ffi::MPI_Type_commit(&mut unit);
            Self(unit)
        }
    }
}

impl Drop for Unit {
    fn drop(&mut self) {
        if require_running().is_ok() {
            // SAFETY: the type is this object's own.
            unsafe { ffi::MPI_Type_free(&mut self.0) };
        }
    }
}
