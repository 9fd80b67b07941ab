//! Giving all ranks the same outcome, without blocking.

use mpi::ffi::{self, MPI_Request};

use super::Comm;
use super::comm::{decode, encode};
use crate::{Error, Result};

const MOST_MESSAGE: usize = 1000;
const REPORT_BYTES: usize = MOST_MESSAGE + 32;
const NOBODY: i32 = i32::MAX;

/// Finds the lowest rank that failed, and then hears its report. It must be polled to its end.
pub(crate) struct Vote {
    request: MPI_Request,
    /// This rank's ballot, and the least of all. MPI holds their address.
    ballots: Box<[i32; 2]>,
    report: Vec<u8>,
    is_reporting: bool,
}

// SAFETY: as for `Comm`.
unsafe impl Send for Vote {}

impl Vote {
    pub(crate) fn begin(comm: &Comm, fault: Option<&Error>) -> Self {
        let report = fault.map(|fault| {
            let message = fault.message[..fault.message.floor_char_boundary(MOST_MESSAGE)].to_owned();
            encode(&Error { kind: fault.kind, rank: fault.rank.or(Some(comm.rank)), message })
        });
        let ballots = Box::new([if fault.is_some() { comm.rank as i32 } else { NOBODY }; 2]);
        // SAFETY: the ballots stay where they are until the request has completed.
        unsafe {
            let (request, report) = (ffi::RSMPI_REQUEST_NULL, report.unwrap_or_default());
            let mut vote = Self { request, ballots, report, is_reporting: false };
            let (mine, kind) = (vote.ballots.as_mut_ptr(), ffi::RSMPI_INT32_T);
            ffi::MPI_Iallreduce(
                mine.cast(),
                mine.add(1).cast(),
                1,
                kind,
                ffi::RSMPI_MIN,
                comm.raw(),
                &mut vote.request,
            );
            vote
        }
    }

    pub(crate) fn poll(&mut self, comm: &Comm) -> Option<Result<()>> {
        let mut is_complete = 0;
        // SAFETY: the request is this vote's own.
        unsafe { ffi::MPI_Test(&mut self.request, &mut is_complete, ffi::RSMPI_STATUS_IGNORE) };
        if is_complete == 0 {
            return None;
        }
        match self.ballots[1] {
            NOBODY => Some(Ok(())),
            _ if self.is_reporting => Some(decode(&self.report).and_then(Err)),
            failed => {
                self.is_reporting = true;
                self.report.resize(REPORT_BYTES, 0);
                let (report, len) = (self.report.as_mut_ptr().cast(), REPORT_BYTES as i32);
                // SAFETY: the report stays where it is until the request has completed.
                unsafe {
                    ffi::MPI_Ibcast(report, len, ffi::RSMPI_UINT8_T, failed, comm.raw(), &mut self.request)
                };
                None
            }
        }
    }
}
