//! What carries the legs that are not near, and the staging that they are packed in.

use std::ffi::c_int;
use std::sync::Arc;

use forebay::{Address, Buffer, HostPages, Pool, PoolOptions, Space, Stream};

use super::copies::Leg;
use crate::link::{Nccl, Transfer, Unit};
use crate::ranks::Common;
use crate::{Error, PlanOptions, Result, Route};

/// Each message begins where copies can use their widest unit.
pub(super) const ALIGNMENT: usize = 256;

pub(super) enum Carrier {
    Pairwise {
        most_bytes: usize,
    },
    /// Each table has every rank's count, and every rank's displacement.
    AllToAll {
        unit: Unit,
        sent: [Vec<c_int>; 2],
        received: [Vec<c_int>; 2],
    },
    Nccl(Arc<Nccl>),
}

pub(super) struct Staging {
    pub(super) buffer: Buffer<u8>,
    /// What MPI is given. The engine's events order its accesses, which Forebay does not see.
    pub(super) start: Address,
}

impl Staging {
    fn new(stream: &Stream, space: &Space, bytes: usize) -> Result<Self> {
        let (name, space) = ("exchange staging".to_owned(), space.clone());
        let pool = Pool::new(
            stream.device(),
            PoolOptions { name, space, plain_chunks: true, ..Default::default() },
        )?;
        // The made-up address of an empty buffer could be `MPI_IN_PLACE`.
        let mut buffer = pool.alloc(stream, bytes.max(1))?;
        let start = if pool.is_on_host() {
            Address(buffer.as_mut_slice()?.as_mut_ptr() as u64)
        } else {
            buffer.address()
        };
        Ok(Self { buffer, start })
    }

    /// The leg, in parts of at most `most_bytes`.
    pub(super) fn parts(
        &self,
        leg: &Leg,
        most_bytes: usize,
    ) -> impl Iterator<Item = (Address, usize)> + use<> {
        let (start, bytes) = (self.start + leg.offset as u64, leg.parcel.bytes);
        (0..bytes).step_by(most_bytes).map(move |done| (start + done as u64, most_bytes.min(bytes - done)))
    }

    pub(super) fn transfers(&self, legs: &[Leg]) -> Vec<Transfer> {
        far(legs).map(|leg| (leg.peer, self.start + leg.offset as u64, leg.parcel.bytes)).collect()
    }
}

pub(super) fn far(legs: &[Leg]) -> impl Iterator<Item = &Leg> {
    legs.iter().filter(|leg| !leg.is_near)
}

pub(super) struct Transport {
    pub(super) carrier: Carrier,
    pub(super) outgoing: Staging,
    pub(super) incoming: Staging,
}

impl Transport {
    /// Collective. It places the legs in its staging. `None` if no rank has any for it.
    pub(super) fn new(
        common: &Common,
        options: &PlanOptions,
        sends: &mut [Leg],
        receives: &mut [Leg],
    ) -> Result<Option<Self>> {
        let (comm, stream) = (&common.comm, &common.stream);
        let total = |legs: &[Leg]| far(legs).map(|leg| leg.parcel.bytes).sum::<usize>();
        let most = comm.greatest(&[total(sends).max(total(receives))])[0];
        let nccl = match options.route {
            Some(Route::Nccl) => Some(common.nccl()?),
            None if most > 0 && common.cuda.is_some() => common.nccl().ok(),
            _ => None,
        };
        if most == 0 {
            return Ok(None);
        }
        let is_collective = options.route == Some(Route::AllToAll);
        let space = match () {
            () if stream.device().properties().shares_host_memory => Space::Host(HostPages::default()),
            // Open MPI's nonblocking collectives take no device memory, whatever its sends do.
            () if nccl.is_some() || (common.mpi_takes_device_memory && !is_collective) => Space::Device,
            () => Space::Pinned,
        };
        let unit = if is_collective { most.div_ceil(options.count_limit).next_power_of_two() } else { 1 };
        let stage = |legs: &mut [Leg]| {
            Staging::new(
                stream,
                &space,
                Leg::lay_out(legs.iter_mut().filter(|leg| !leg.is_near), unit.max(ALIGNMENT)),
            )
        };
        let build = || {
            let (outgoing, incoming) = (stage(sends)?, stage(receives)?);
            let carrier = match nccl {
                Some(nccl) => Carrier::Nccl(nccl),
                None if is_collective => Carrier::AllToAll {
                    sent: table(sends, comm.size, unit)?,
                    received: table(receives, comm.size, unit)?,
                    unit: Unit::new(as_count(unit)?),
                },
                None => Carrier::Pairwise { most_bytes: options.count_limit },
            };
            Ok(Some(Self { carrier, outgoing, incoming }))
        };
        comm.agree(build())
    }

    pub(super) fn route(&self) -> Route {
        match self.carrier {
            Carrier::Pairwise { .. } => Route::Pairwise,
            Carrier::AllToAll { .. } => Route::AllToAll,
            Carrier::Nccl(_) => Route::Nccl,
        }
    }
}

fn as_count(count: usize) -> Result<c_int> {
    count.try_into().map_err(|_| Error::invalid("the messages are too long for this `count_limit`"))
}

fn table(legs: &[Leg], ranks: usize, unit: usize) -> Result<[Vec<c_int>; 2]> {
    let (mut counts, mut displacements) = (vec![0; ranks], vec![0; ranks]);
    for leg in far(legs) {
        counts[leg.peer] = as_count(leg.parcel.bytes.div_ceil(unit))?;
        displacements[leg.peer] = as_count(leg.offset / unit)?;
    }
    Ok([counts, displacements])
}
